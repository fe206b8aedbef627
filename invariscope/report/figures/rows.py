"""Draws a chart of lines that lies on its side: a row for each label, as for models in order."""

import matplotlib.figure
import numpy as np
from matplotlib.artist import Artist
from matplotlib.lines import Line2D

from invariscope.report.charts import Lines
from invariscope.report.figures.layout import finish, inches
from invariscope.report.figures.lines import HATCHING, line_settings
from invariscope.report.styles import GREY, short

_INCHES_A_ROW = 0.2
_LABEL_POINTS = 8


def draw_rows(chart: Lines, title: str) -> matplotlib.figure.Figure:
    """Draw the chart's values along the horizontal axis, with its first label at the top."""
    labels = [short(label, 40) for label in chart.x.labels]
    width = max(4.6, 3.2 + max(inches(label, _LABEL_POINTS) for label in labels))
    figure = matplotlib.figure.Figure(figsize=(width, 1.1 + _INCHES_A_ROW * len(labels)), layout="constrained")
    panel = figure.subplots()
    legend: dict[str, Artist] = {}
    for curve in chart.curves:
        style = curve.style
        (line,) = panel.plot(
            curve.y,
            curve.x,
            **line_settings(style),
            marker="" if len(curve.x) > 1 and style.dash != "none" else "o",
            markersize=2.5 * style.width,
            zorder=3,
        )
        if curve.low is not None and curve.high is not None:
            panel.hlines(curve.x, curve.low, curve.high, color=style.colour, linewidth=1)
        if curve.is_in_legend:
            legend[curve.label] = line
    for span in chart.ranges:
        legend[span.label] = panel.axvspan(span.start, span.stop, edgecolor=span.colour, **HATCHING)
    if any(curve.low is not None and np.isfinite(curve.low).any() for curve in chart.curves):
        legend[chart.interval] = Line2D([], [], color=GREY, linewidth=1)
    panel.set_yticks(list(chart.x.ticks), labels, size=_LABEL_POINTS)
    panel.set_ylim(chart.x.high, chart.x.low)
    panel.set_xlabel(chart.y.title)
    return finish(figure, title, legend, [chart.caption] if chart.caption else [])
