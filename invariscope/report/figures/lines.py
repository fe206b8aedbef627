"""Draws charts of lines, side by side in one figure."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib.figure
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from invariscope.report.charts import Axis, Curve, Dash, Figure, Lines, Style
from invariscope.report.figures.layout import colours_of, finish
from invariscope.report.styles import GREY, short

DASHES: dict[Dash, Any] = {
    "solid": "-",
    "dashed": "--",
    "dotted": ":",
    "long-dashed": (0, (8, 3)),
    "dash-dotted": "-.",
    "none": "none",
}
HATCHING: dict[str, Any] = {"facecolor": "none", "hatch": "///", "linewidth": 0.6}
_MOST_TICKS = 120
_INCHES_A_TICK = 0.135
_INCHES_A_LETTER = 0.065


def draw_lines(charts: Sequence[Lines], record: Figure) -> matplotlib.figure.Figure:
    """Draw each chart as a panel, under one title and with one legend."""
    is_small = record.shares_y and len(charts) > 3
    labels = [short(label, 24) for chart in charts for label in chart.x.labels]
    n_ticks = min(_MOST_TICKS, max(len(chart.x.labels) for chart in charts))
    width = max(2.3 if is_small else 2.7 if len(charts) > 2 else 3.3, _INCHES_A_TICK * n_ticks)
    columns = 1 if width > 4 else min(record.columns, len(charts))
    rows = math.ceil(len(charts) / columns)
    label_inches = _INCHES_A_LETTER * max((len(label) for label in labels if _stand_upright(labels, width)), default=0)
    widths = [width] * columns
    if columns > 1 and rows == 1 and charts[0].x.labels and charts[0].x.title != charts[1].x.title:
        widths[0] = min(width, max(1.1, 0.55 * len(charts[0].x.labels)))  # such as a few areas beside many layers
    size = max(4.6, 0.9 + sum(widths)), 0.4 + (1.9 if is_small else 2.5) * rows + label_inches
    figure = matplotlib.figure.Figure(figsize=size, layout="constrained")
    grid = figure.subplots(rows, columns, sharey=record.shares_y, squeeze=False, width_ratios=widths)
    legend: dict[str, Artist] = {}
    for position, panel in enumerate(grid.flat):
        if position >= len(charts):
            panel.remove()
            continue
        chart = charts[position]
        for label, handle in draw_panel(panel, chart, widths[position % columns]).items():
            legend.setdefault(label, handle)
        if position % columns == 0 or not record.shares_y:
            panel.set_ylabel(chart.y.title)
        if columns == 1 and position + 1 < len(charts) and charts[position + 1].x == chart.x:
            panel.set_xlabel("")
            panel.tick_params(labelbottom=False)
    for chart, panel in zip(charts, grid.flat, strict=False):  # only now, since panels that share it must all be drawn
        panel.set_ylim(chart.y.low, chart.y.high, auto=None)
    for chart in charts:
        if chart.interval:
            bar = Line2D([], [], color=GREY, marker="|", markersize=9, linestyle="none")
            are_bars = chart.has_bars or all(curve.low is None or curve.has_one_interval for curve in chart.curves)
            legend[chart.interval] = bar if are_bars else Patch(color=GREY, alpha=0.2, linewidth=0)
    if key := charts[0].key:
        figure.colorbar(colours_of(key), ax=figure.axes, label=key.title, shrink=min(1, 2.4 / size[1]))
    return finish(figure, record.title, legend, list(dict.fromkeys(chart.caption for chart in charts if chart.caption)))


def _stand_upright(labels: Sequence[str], width: float) -> bool:
    """Say whether the distinct labels of an axis so many inches wide would collide if they lay flat."""
    return _INCHES_A_LETTER * (1 + max(map(len, labels), default=0)) * len(set(labels)) > width


def draw_panel(panel: Axes, chart: Lines, width: float) -> dict[str, Artist]:
    """Draw one chart, and return its entries of the legend."""
    panel.set_title(chart.title)
    _draw_x_axis(panel, chart.x, width)
    legend: dict[str, Artist] = {}
    for curve in chart.curves:
        line = _draw_shape(panel, curve) if curve.style.fill else _draw_curve(panel, curve, chart.has_bars)
        if curve.is_in_legend:
            legend[short(curve.label, 160)] = line
    for span in chart.ranges:
        legend[span.label] = panel.axhspan(span.start, span.stop, edgecolor=span.colour, **HATCHING)
    for span in chart.steps:
        panel.axvspan(span.start, span.stop, facecolor=(span.colour, span.opacity), edgecolor="white", zorder=0)
        legend[span.label] = Patch(color=span.colour, alpha=span.opacity, linewidth=0)
    return legend


def _draw_x_axis(panel: Axes, axis: Axis, width: float) -> None:
    """Set the title, the ticks and the ends of a panel's horizontal axis."""
    panel.set_xlabel(axis.title)
    if axis.labels:
        every = math.ceil(len(axis.labels) / _MOST_TICKS)
        labels = [short(label, 24) for label in axis.labels[::every]]
        panel.set_xticks(list(axis.ticks[::every]), labels, rotation=90 if _stand_upright(labels, width) else 0)
    elif axis.is_whole:
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    if axis.low is not None and axis.high is not None:
        panel.set_xlim(axis.low, axis.high)


def _draw_shape(panel: Axes, curve: Curve) -> Artist:
    """Draw a curve as the outline of a filled shape, and return that shape."""
    style = curve.style
    colours: dict[str, Any] = {"facecolor": (style.colour, style.fill), "edgecolor": (style.colour, style.opacity)}
    return panel.fill(curve.x, curve.y, **colours, linewidth=style.width)[0]


def line_settings(style: Style) -> dict[str, Any]:
    """Give matplotlib's settings for a style's colour, dash and width, and for the fill of its markers."""
    return {
        "color": style.colour,
        "linestyle": DASHES[style.dash],
        "linewidth": style.width,
        "markerfacecolor": "white" if style.marker == "open" else style.colour,
    }


def _draw_curve(panel: Axes, curve: Curve, has_bars: bool) -> Line2D:
    """Draw one curve with its intervals, and return its line."""
    style = curve.style
    (line,) = panel.plot(
        curve.x,
        curve.y,
        **line_settings(style),
        alpha=style.opacity,
        marker="" if style.marker == "none" else "o",
        markersize=style.width * (1.6 if len(curve.x) > 30 else 2.5),
        markeredgewidth=0.8,
        zorder=2 + style.opacity,
    )
    if curve.low is not None and curve.high is not None:
        if has_bars or curve.has_one_interval:
            panel.vlines(curve.x, curve.low, curve.high, color=style.colour, alpha=0.6 * style.opacity, linewidth=0.8)
        else:
            alpha = 0.16 * style.opacity**1.5
            has = np.isfinite(curve.low)
            panel.fill_between(
                curve.x[has], curve.low[has], curve.high[has], color=style.colour, alpha=alpha, linewidth=0
            )
    return line
