"""What a chart shows, as plain records. `figures/` draws them for print, and `page/` hands them to the browser.

A record settles every colour, dash, label and unit, so the two renderers decide nothing but the layout. There are
three kinds of chart, `Lines`, `HeatMap` and `Sheet`, and the page also has a `Browser` of channels. A `PageSection`
gathers the charts that answer one question.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from invariscope.stats.arrays import Floats

MODEL_MENU = "Model"
FEATURES_MENU = "Features"
RANKED_MENU = "Ranked for"
ALL_MODELS = ""
"""The entry of the menu of models that shows them together. No model has this label."""

Dash = Literal["solid", "dashed", "dotted", "long-dashed", "dash-dotted", "none"]
PictureData = NDArray[np.uint8] | bytes
"""A picture, as an (H, W, 3) array or as a JPEG or PNG file."""


class Style(NamedTuple):
    """How a curve is drawn."""

    colour: str
    dash: Dash = "solid"
    width: float = 1.3
    """The width of the line in print, in points."""
    opacity: float = 1
    marker: Literal["filled", "open", "none"] = "filled"
    fill: float = 0
    """The opacity of the area inside the curve, which then is the outline of a shape."""


class Axis(NamedTuple):
    """One axis of a chart of lines."""

    title: str
    low: float | None = None
    high: float | None = None
    """An end that is None follows the data."""
    ticks: Sequence[float] = ()
    labels: Sequence[str] = ()
    """The text at each of the `ticks`. Without any, the axis is numbered."""
    is_whole: bool = False
    """Whether only whole numbers make sense, as for epochs."""


@dataclass(frozen=True)
class Curve:
    """A line through some points, with an interval at each if it has `low` and `high`."""

    label: str
    style: Style
    x: Floats
    y: Floats
    names: Sequence[str] = ()
    """What each point is, such as its layer."""
    low: Floats | None = None
    high: Floats | None = None
    rows: Sequence[int] = ()
    """The rows of the chart's table that the points come from."""
    is_in_legend: bool = True

    @property
    def has_one_interval(self) -> bool:
        """Whether just one point has an interval. That is drawn as a bar, since a band would have no width."""
        return self.low is not None and np.isfinite(self.low).sum() == 1


class Span(NamedTuple):
    """A marked stretch of an axis."""

    label: str
    start: float
    stop: float
    colour: str
    opacity: float = 1


class ColourScale(NamedTuple):
    """Colours that run evenly from the value `low` to the value `high`."""

    title: str
    colours: Sequence[str]
    low: float
    high: float


class Sample(NamedTuple):
    """The values whose distribution a shape outlines.

    They are not drawn, but a reader of the page can download them.
    """

    label: str
    """The label of that shape's curve."""
    layer: str
    channels: Sequence[str]
    values: Floats
    """One row, with a value for each channel."""


@dataclass(frozen=True)
class Lines:
    """Curves on one pair of axes."""

    title: str
    x: Axis
    y: Axis
    curves: Sequence[Curve]
    table: str = ""
    """The name of the table that the curves' `rows` refer to."""
    interval: str = ""
    """Says what the curves' `low` and `high` are."""
    has_bars: bool = False
    """Whether intervals are drawn as bars. Otherwise they are shaded bands."""
    ranges: Sequence[Span] = ()
    """Stretches of the vertical axis, such as a noise ceiling. They are hatched, so as not to pass for intervals."""
    steps: Sequence[Span] = ()
    """Stretches of the horizontal axis, which are shaded."""
    key: ColourScale | None = None
    """Explains the colours of the curves that are not in the legend."""
    caption: str = ""
    """Says what the chart leaves out."""
    is_sideways: bool = False
    """Whether the axis `x` runs down the page, so that each of its labels is written level, in a row of its own."""
    samples: Sequence[Sample] = ()


class MapAxis(NamedTuple):
    """The rows, or the columns, of a heat map."""

    names: Sequence[str]
    title: str = ""
    shows_names: bool = True
    """Whether the names are written along the axis. If not, the page gives them on pointing."""
    edges: Sequence[float] = ()
    """The boundaries of groups of cells, counted in cells, from 0 to the number of cells."""
    groups: Sequence[str] = ()
    """The name of each group, if they are to be written."""
    pictures: Sequence[PictureData | None] = ()
    """The image that each cell stands for."""
    bounds: Floats | None = None
    """If the axis is numbered, as time is, the edges of its cells. The page shows the column that is pointed at."""


@dataclass(frozen=True)
class HeatMap:
    """A matrix of values in colour."""

    title: str
    values: Floats
    down: MapAxis
    across: MapAxis
    scale: ColourScale
    other_scale: ColourScale | None = None
    """A scale that a reader of the page may switch to."""
    texts: Sequence[Sequence[str]] = ()
    """What is written in each cell."""
    is_square: bool = False
    table: str = ""
    rows: Sequence[int] = ()
    """The rows of `table` that the values come from. Without a table, the page offers the matrix itself."""
    caption: str = ""
    outline: Curve | None = None
    """A line over the cells of a map with `bounds`. Its `y` counts the rows, and NaN breaks it."""


class Picture(NamedTuple):
    """One picture of a sheet."""

    caption: str
    pixels: PictureData
    is_marked: bool = False
    """Whether it gets a frame, which warns a reader."""


@dataclass(frozen=True)
class Sheet:
    """Pictures in named rows."""

    title: str
    rows: Sequence[tuple[str, Sequence[Picture]]]
    shows_captions: bool = True
    caption: str = ""
    can_be_enlarged: bool = False
    """Whether a reader of the page can enlarge a picture beside the first of its row, and step along the row."""


@dataclass(frozen=True)
class Browser:
    """Lets a reader of the page pick one channel of a layer, and see its numbers and the images that drive it.

    A chart for each channel would make the page huge. So the two charts here lack the `y` of some curves, which the
    page takes from `values`.
    """

    names: Sequence[str]
    facts: Mapping[str, Floats]
    """Each channel's numbers, by what they are called."""
    lists: Sequence[tuple[str, Sequence[int]]]
    """Named lists of channels to pick from. The page opens on the first channel of the first."""
    pictures: Sequence[tuple[str, PictureData | None]]
    strongest: Floats
    """The positions in `pictures` of the images that drive each channel most, as (channels, 8). It is NaN for none."""
    strengths: Floats
    """How far each of those responses lies above the channel's mean, in standard deviations."""
    values: Floats | None = None
    """Each channel's tolerance to each view, as (channels, views)."""
    profile: Lines | None = None
    """Its last curve shows the chosen channel: its `rows` give the columns of `values`, and −1 stands for 1."""
    scatter: Lines | None = None
    """Its curves show the channels that their `rows` give, with their `values` in `column`."""
    column: int = 0
    caption: str = ""
    doubts: Sequence[str] = ()
    """For each channel, why its tolerance is not to be trusted, or an empty text. The lists mark such a channel."""


Chart = Lines | HeatMap | Sheet | Browser


class ChartChoice(NamedTuple):
    """A chart of the page, and the choices for which it is shown."""

    chart: Chart
    shows: str
    """Says whose chart it is, such as `vit, raw features`."""
    when: Mapping[str, Sequence[str]]
    """The entries for which it is shown, by the name of each menu that matters to it."""
    is_preferred: bool = False
    """Whether its entry is the one that its section's own menu opens on."""


class Figure(NamedTuple):
    """A figure for print: one chart, or several of one kind side by side."""

    name: str
    """The name of its files."""
    title: str
    charts: Sequence[Chart | None]
    """None leaves a place in the grid empty."""
    columns: int = 3
    shares_y: bool = True


@dataclass(frozen=True)
class PageSection:
    """One section of the page, with a chart for each choice of its menus, and the same charts arranged for print."""

    title: str
    note: str = ""
    chart_choices: Sequence[ChartChoice] = field(default_factory=list)
    figures: Sequence[Figure] = field(default_factory=list)
