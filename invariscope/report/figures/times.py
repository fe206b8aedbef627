"""Draws maps of layers × times, each beside the curves of its layers."""

import math
from collections.abc import Sequence

import matplotlib.figure
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from invariscope.report.charts import HeatMap, Lines
from invariscope.report.figures.layout import colours_of, finish
from invariscope.report.figures.lines import draw_panel, line_settings
from invariscope.report.styles import short

_WIDTH = 7.6
_ROW_INCHES = 2.3
_MOST_NAMES = 16


def draw_maps_over_time(maps: Sequence[HeatMap], curves: Sequence[Lines], title: str) -> matplotlib.figure.Figure:
    """Draw a row for each map and its curves. All maps have one scale of colours, and all curves one axis."""
    figure = matplotlib.figure.Figure(figsize=(_WIDTH, 0.7 + _ROW_INCHES * len(maps)), layout="constrained")
    grid = figure.subplots(len(maps), 2, squeeze=False, sharex="col", sharey=False)
    legend: dict[str, Artist] = {}
    for (left, right), heat_map, lines in zip(grid, maps, curves, strict=True):
        legend |= _draw_map(left, heat_map) | draw_panel(right, lines, _WIDTH / 2)
        right.set_ylabel(lines.y.title)
        if right is not grid[0, 1]:
            right.sharey(grid[0, 1])
    grid[0, 1].autoscale(axis="y")
    for panel in grid[:-1].flat:
        panel.set_xlabel("")
    how = {"shrink": 0.9 / len(maps), "aspect": 18, "pad": 0.03}
    figure.colorbar(colours_of(maps[0].scale), ax=grid[:, 0], label=maps[0].scale.title, **how)  # type: ignore[arg-type]
    if key := curves[0].key:
        figure.colorbar(colours_of(key), ax=grid[:, 1], label=key.title, **how)  # type: ignore[arg-type]
    captions = list(dict.fromkeys(chart.caption for chart in maps if chart.caption))
    return finish(figure, title, legend, captions) if legend else finish(figure, ". ".join([title, *captions]))


def _draw_map(panel: Axes, chart: HeatMap) -> dict[str, Artist]:
    """Draw one map with its first layer at the top, and return its entries of the legend."""
    assert chart.across.bounds is not None
    names = chart.down.names
    scale = chart.scale
    edges = np.arange(len(names) + 1) - 0.5
    panel.pcolormesh(
        chart.across.bounds,
        edges,
        chart.values,
        cmap=colours_of(scale).cmap,
        vmin=scale.low,
        vmax=scale.high,
        rasterized=True,
    )
    shown = np.unique(
        np.linspace(0, len(names) - 1, math.ceil(len(names) / math.ceil(len(names) / _MOST_NAMES))).round()
    )
    panel.set_yticks(shown, [short(names[int(position)], 24) for position in shown])
    panel.set(title=chart.title, xlabel=chart.across.title, ylabel=chart.down.title, ylim=edges[[-1, 0]])
    panel.set_xlim(*chart.across.bounds[[0, -1]])
    panel.spines[:].set(visible=True, linewidth=0.4)
    if not (outline := chart.outline):
        return {}
    return {outline.label: panel.plot(outline.x, outline.y, **line_settings(outline.style), clip_on=False)[0]}
