"""The colours, dashes and names that every chart shares, in print and on the page."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from invariscope.config.sources import KINDS
from invariscope.io.privacy import file_name
from invariscope.report.charts import ColourScale, Dash, Style
from invariscope.representations.models import MeasuredModel, checkpoints
from invariscope.stats.arrays import Floats

# Okabe and Ito's colours, then Paul Tol's muted ones: both are made for colour-blind readers.
PALETTE = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"),
    *("#332288", "#882255", "#999933", "#44AA99", "#AA4499", "#117733"),
)
GREY = "#666666"
WARNING = "#D55E00"
# Even steps of viridis (van der Walt and Smith), and of Brewer's red-to-blue and blue scales.
SEQUENTIAL = ("#440154", "#472d7b", "#3b528b", "#2c728e", "#21918c", "#28ae80", "#5ec962", "#addc30", "#fde725")
DIVERGING = ("#053061", "#2a71b2", "#6bacd1", "#c2ddec", "#f7f7f7", "#fbccb4", "#e48066", "#ba2832", "#67001f")
SHARES = ("#ffffff", "#c6dbef", "#6baed6", "#2171b5", "#08306b")
DEPTH_KEY = ColourScale("Relative depth", SEQUENTIAL[:-1], 0, 1)

KIND_NAMES = {"pooled": "pooled features", "raw": "raw features", "cls": "class token"}
_REFERENCE_DASHES: tuple[Dash, ...] = ("long-dashed", "dash-dotted")


class PlotOptions(NamedTuple):
    """The user's options for charts."""

    band: str = "ci"
    """What the bands of a run's curves show: `ci` or `sem`."""
    matrix_range: tuple[float, float] | None = None
    """Fixes the colours of correlation matrices to this range."""


def model_style(model: MeasuredModel, kind: str = "") -> Style:
    """Style a model's curve. A model keeps its colour, a class token is dashed, and a control is thin and pale."""
    colour = GREY if model.number is None else PALETTE[model.number % len(PALETTE)]
    dash: Dash = "dotted" if model.info.is_pixel_baseline else "dashed" if kind == "cls" else "solid"
    if model.baseline:  # only its colour tells it from other baselines
        return Style(colour, dash, width=1.6, marker="none")
    if model.is_control and model.info.is_pixel_baseline:
        return Style(colour, dash, width=1.1, opacity=0.7, marker="none")
    if model.is_control:
        return Style(colour, dash, width=0.9, opacity=0.55, marker="none")
    return Style(colour, dash, marker="open" if kind == "cls" else "filled")


def reference_style(position: int) -> Style:
    """Style the first, second or later line of reference in a chart, such as chance or a ceiling."""
    shade = "#000000" if position < len(_REFERENCE_DASHES) else GREY
    return Style(shade, _REFERENCE_DASHES[position % len(_REFERENCE_DASHES)], width=1, marker="none")


def depth_style(depth: float) -> Style:
    """Style the curve of one layer, in a chart that has a curve for each."""
    return Style(colour_at(DEPTH_KEY, depth), width=1)


def colour_at(scale: ColourScale, value: float) -> str:
    """Find the colour, as `#rrggbb`, that a scale gives to a value."""
    stops = np.linspace(scale.low, scale.high, len(scale.colours))
    channels = np.array([list(bytes.fromhex(colour[1:])) for colour in scale.colours])
    return "#" + bytes(round(float(np.interp(value, stops, channel))) for channel in channels.T).hex()


def text_colour_on(scale: ColourScale, value: float) -> str:
    """Choose black or white, whichever can be read better on the colour of that value."""
    if np.isnan(value):  # such a cell is grey
        return "#000000"
    red, green, blue = bytes.fromhex(colour_at(scale, value)[1:])
    return "#000000" if 0.299 * red + 0.587 * green + 0.114 * blue > 135 else "#ffffff"


def fixed_scale(title: str, limits: tuple[float, float]) -> ColourScale:
    """Make a scale between given limits. If they lie evenly about 0, its colours diverge from there."""
    return ColourScale(title, DIVERGING if limits[0] == -limits[1] else SEQUENTIAL, *limits)


def own_scale(title: str, matrix: Floats) -> ColourScale:
    """Make a scale that spans a square matrix's own values. Its diagonal is left out, as 1s would flatten the rest."""
    values = matrix[~np.eye(len(matrix), dtype=bool) & np.isfinite(matrix)]
    if not len(values) or np.ptp(values) <= 1e-9:
        return ColourScale(title, SEQUENTIAL, -1, 1)
    return ColourScale(title, SEQUENTIAL, float(values.min()), float(values.max()))


def entries_for(model: MeasuredModel, kind: str) -> tuple[str, ...]:
    """List the entries of the menu of features under which one of a model's charts is shown. `pixels` serves all."""
    return KINDS if model.info.is_pixel_baseline or not kind else (kind,)


def epoch_title(family: Sequence[MeasuredModel]) -> str:
    """Name the axis over a training's checkpoints. It says `Epoch` only if their files do."""
    names = [file_name(model.record["weights"]).lower() for model in family if model.label in checkpoints(family)]
    are_epochs = all(re.search(r"epoch|(?<![a-z])ep?[-_]?\d", name) for name in names)
    return "Epoch" if are_epochs else "Checkpoint (epoch or step, as its file is numbered)"


def with_caveats(title: str, models: Sequence[MeasuredModel]) -> str:
    """Add to a figure's title what a reader must know before trusting it."""
    caveats = []
    if any(model.stimuli.is_synthetic for model in models):
        caveats.append("synthetic stimuli")
    if all(model.info.untrained for model in [model for model in models if not model.is_control] or models):
        caveats.append("untrained weights")
    return f"{short(title, 110)} ({', '.join(caveats)})" if caveats else short(title, 110)


def short(text: str, most: int = 32) -> str:
    """Put a text on one line, and cut out its middle if it has more than so many characters."""
    text = " ".join(text.split())
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2) + 1 :]}"
