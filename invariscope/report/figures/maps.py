"""Draws heat maps: one with named rows and columns, or a grid of small ones."""

import math
from collections.abc import Sequence
from typing import Literal

import matplotlib.figure
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from invariscope.report.charts import Figure, HeatMap, MapAxis
from invariscope.report.figures.layout import colours_of, finish, inches, place, wrapped
from invariscope.report.styles import short, text_colour_on
from invariscope.stats.arrays import Floats

_MOST_NAMES = 110
_MOST_NAMED_GROUPS = 16
_TICK_POINTS = 6.5


def draw_map(chart: HeatMap, title: str) -> matplotlib.figure.Figure:
    """Draw one heat map with the names of its rows and columns. Groups of them are named on the far sides."""
    n_rows, n_columns = chart.values.shape
    cell = 0.3 if chart.texts else 0.1 if chart.across.groups else 0.17
    width = float(np.clip(cell * n_columns, 2.2, 12))
    height = width if chart.is_square else float(np.clip(0.9 * min(cell, 0.17) * n_rows, 1.2, 12))
    beside, below = (_widest(axis.names, 24) + _widest(axis.groups, 40) for axis in (chart.down, chart.across))
    names_lie_flat = _widest(chart.across.names, 24) < width / n_columns
    figure = matplotlib.figure.Figure(
        figsize=(max(4.6, width + beside + 1.5), height + below + 1.0), layout="constrained"
    )
    panel = figure.add_subplot(xlabel=chart.across.title, ylabel=chart.down.title)
    panel.set_box_aspect(1 if chart.is_square else None)
    _draw_cells(panel, chart)
    for axis, names in ((panel.xaxis, chart.across.names), (panel.yaxis, chart.down.names)):
        every = math.ceil(len(names) / _MOST_NAMES)
        axis.set_ticks(range(0, len(names), every), [short(name, 24) for name in names[::every]])
    panel.tick_params("x", labelrotation=0 if names_lie_flat else 90)
    if chart.down.groups:
        right = panel.secondary_yaxis("right")
        top = panel.secondary_xaxis("top")
        right.set_yticks(_centres(chart.down), [short(name, 40) for name in chart.down.groups])
        top.set_xticks(_centres(chart.across), [short(name, 40) for name in chart.across.groups], rotation=90)
        for far_side in (right, top):
            far_side.tick_params(length=0)
    for (row, column), text in np.ndenumerate(np.array(chart.texts, object, ndmin=2)):
        colour = text_colour_on(chart.scale, float(chart.values[row, column]))
        panel.text(column, row, text, ha="center", va="center", size=7, color=colour)
    extend: Literal["min", "neither"] = "min" if (chart.values < chart.scale.low - 1e-6).any() else "neither"
    shrink = min(1, 2.2 / height)
    figure.colorbar(colours_of(chart.scale), ax=panel, label=chart.scale.title, shrink=shrink, aspect=14, extend=extend)
    return finish(figure, f"{title}. {chart.caption}" if chart.caption else title)


def draw_map_grid(charts: Sequence[HeatMap | None], record: Figure) -> matplotlib.figure.Figure:
    """Draw square maps of the same images in a grid. Where their scales differ, each panel gives its own ends."""
    drawn = [chart for chart in charts if chart]
    groups = drawn[0].down.groups
    scale = drawn[0].scale
    names = [short(name, 20) for name in groups] if len(groups) <= _MOST_NAMED_GROUPS else []
    has_one_scale = all(chart.scale == scale for chart in drawn)
    side = 2.8 if len(charts) == 1 else max(1.25, 0.11 * len(names))
    margin = 0.3 + _widest(names, 20)
    gap = 0.1
    head = 0.26 if has_one_scale else 0.38
    rows = math.ceil(len(charts) / record.columns)
    width = max(4.6, margin + record.columns * (side + gap) + 0.95)
    title = wrapped(record.title, width - 0.2, 9)
    top = 0.2 + 0.15 * len(title.splitlines()) + head
    figure = matplotlib.figure.Figure(figsize=(width, top + rows * (side + head) - head + margin - 0.1))
    for position, chart in enumerate(charts):
        if chart:
            row, column = divmod(position, record.columns)
            panel = place(figure, margin + column * (side + gap), top + row * (side + head), side, side)
            _draw_cells(panel, chart)
            panel.set_title(chart.title if has_one_scale else f"{chart.title}\n{_ends(chart)}", size=7.5, pad=3, y=1)
            across, down = (names if is_at_edge else [] for is_at_edge in (row == rows - 1, column == 0))
            panel.set_xticks(_centres(chart.across)[: len(across)], across, rotation=90)
            panel.set_yticks(_centres(chart.down)[: len(down)], down)
    bar = place(figure, margin + record.columns * (side + gap) + 0.05, top, 0.1, side)
    key = figure.colorbar(colours_of(scale), bar, label=scale.title)
    if not has_one_scale:
        key.set_ticks([scale.low, scale.high], labels=["panel's\nlowest", "panel's\nhighest"])
    figure.suptitle(title, y=1 - 0.08 / figure.get_figheight(), size=9)
    return figure


def _draw_cells(panel: Axes, chart: HeatMap) -> None:
    """Colour the cells, and rule the boundaries between groups of them."""
    colours = colours_of(chart.scale)
    (n_rows, n_columns) = chart.values.shape
    panel.imshow(
        chart.values, colours.cmap, vmin=chart.scale.low, vmax=chart.scale.high, interpolation="nearest", aspect="auto"
    )
    rules = [[(edge - 0.5, -0.5), (edge - 0.5, n_rows - 0.5)] for edge in chart.across.edges[1:-1]]
    rules += [[(-0.5, edge - 0.5), (n_columns - 0.5, edge - 0.5)] for edge in chart.down.edges[1:-1]]
    width = 0.6 if chart.down.shows_names else 0.3
    panel.add_collection(LineCollection(rules, colors="black", linewidths=width), autolim=False)
    panel.tick_params(length=0, labelsize=_TICK_POINTS)
    panel.spines[:].set(visible=True, linewidth=0.4)


def _centres(axis: MapAxis) -> Floats:
    """Find the middle of each group of cells."""
    edges = np.asarray(axis.edges, float)
    return np.asarray((edges[1:] + edges[:-1]) / 2 - 0.5)


def _ends(chart: HeatMap) -> str:
    """Write the ends of a chart's colour scale, with enough digits to tell them apart."""
    low, high = chart.scale.low, chart.scale.high
    digits = max(2, 1 - math.floor(math.log10(high - low)))
    return f"{low:.{digits}f} to {high:.{digits}f}".replace("-", "−")


def _widest(names: Sequence[str], most_letters: int) -> float:
    """Measure, in inches, the longest of some tick labels once it is cut to so many letters."""
    return inches(max((short(name, most_letters) for name in names), key=len, default=""), _TICK_POINTS + 0.5)
