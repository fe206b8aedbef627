"""Curves over layers and over depth. Tables have `value`, `low` and `high`: see `shown.curves`."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from invariscope.report.figures.style import short, styled
from invariscope.report.shown import GREY, Levels, ShownModel, caveats, checkpoints, epoch_title, families

Legend = dict[str, Any]
DEPTH_COLOURS = ListedColormap(colormaps["viridis"](np.linspace(0, 0.92, 256)))

_TITLES = {"pooled": "Pooled features", "raw": "Raw features", "cls": "Class token"}
_SPANS = {"attends": ("#000000", 0.11, "Attention"), "subsamples": ("#3C8DDE", 0.25, "Subsampling")}
_MOST_TICKS = 120
_MOST_NAMED_LAYERS = 8
_BAND = ""
"""The band's key in a legend until it gets its name. No model has this label."""


@styled
def layer_figure(
    table: pd.DataFrame, name: str, family: Sequence[ShownModel], measure: str, band: str, levels: Levels | None = None
) -> Figure:
    """One network over its layers: a panel for each kind of features, with the class token dashed beside."""
    layers = [layer.name for layer in family[-1].info.layers]
    kinds = _panels(table, family)
    figure, panels = _layer_panels(layers, len(kinds), measure)
    legend: Legend = {}
    for panel, kind in zip(panels, kinds, strict=True):
        panel.set_title(_TITLES[kind])
        _levels(panel, levels or {}, legend)
        for model in family:
            _curve(panel, _rows(table, model, kind), model, layers, legend, model.label)
            if kind != "cls" and not model.quiet:
                _curve(panel, _rows(table, model, "cls"), model, layers, legend, f"{model.label}, class token", "--")
    return _finish(figure, name, family, legend, band)


@styled
def pooled_and_raw_figure(table: pd.DataFrame, name: str, family: Sequence[ShownModel], band: str) -> Figure:
    layers = [layer.name for layer in family[-1].info.layers]
    figure, (panel,) = _layer_panels(layers, 1, "Pair invariance")
    legend: Legend = {}
    for model in family:
        for kind, line in (("pooled", "-"), ("raw", "-.")):
            if kind in model.info.kinds:
                _curve(panel, _rows(table, model, kind), model, layers, legend, f"{model.label}, {kind}", line)
    return _finish(figure, name, family, legend, band)


@styled
def depth_figure(
    table: pd.DataFrame,
    models: Sequence[ShownModel],
    measure: str,
    band: str,
    levels: Levels | None = None,
    title: str = "All models",
) -> Figure:
    kinds = _panels(table, models)
    figure = Figure(figsize=(0.9 + 3.4 * len(kinds), 3.0), layout="constrained")
    legend: Legend = {}
    panels = figure.subplots(1, len(kinds), sharey=True, squeeze=False)[0]
    for panel, kind in zip(panels, kinds, strict=True):
        panel.set(title=_TITLES[kind], xlabel="Relative depth", xlim=(-0.03, 1.03))
        _levels(panel, levels or {}, legend)
        for model in models:
            _curve(panel, _rows(table, model, kind), model, None, legend, model.label, crowd=len(models))
    panels[0].set_ylabel(measure)
    return _finish(figure, title, models, legend, band)


@styled
def step_figure(
    table: pd.DataFrame, value: str, models: Sequence[ShownModel], measure: str, bottom: float | None = None
) -> Figure:
    """Over depth, with the steps that attend or subsample shaded. A panel a network, since their scales differ."""
    groups = {name: family for name, family in families(models).items() if (table["model"] == family[-1].label).any()}
    figure, panels = panel_grid(len(groups))
    legend: Legend = {}
    for panel, (name, family) in zip(panels, groups.items(), strict=True):
        panel.set(title=short(name), xlabel="Relative depth", ylabel=measure, xlim=(-0.03, 1.03))
        for layer in family[-1].info.layers:
            if layer.step:
                colour, alpha, label = _SPANS[layer.step]
                panel.axvspan(layer.step_from, layer.depth, facecolor=(colour, alpha), edgecolor="white", zorder=0)
                legend[label] = Patch(color=colour, alpha=alpha, linewidth=0)
        for model in family:
            own = table[table["model"] == model.label]
            named = legend if len(family) > 1 else {}
            _curve(panel, own.assign(value=own[value], low=np.nan, high=np.nan), model, None, named, model.label)
        panel.set_ylim(bottom=bottom)
    return _finish(figure, measure, models, legend, "")


@styled
def panels_figure(
    tables: Mapping[str, pd.DataFrame],
    kind: str,
    models: Sequence[ShownModel],
    measure: str,
    levels: Levels,
    band: str,
    title: str,
) -> Figure:
    """All models over depth, with a panel for each table."""
    figure, panels = panel_grid(len(tables), 4, measure)
    legend: Legend = {}
    for panel, (name, table) in zip(panels, tables.items(), strict=True):
        panel.set(title=short(name), xlabel="Relative depth", xlim=(-0.03, 1.03))
        _levels(panel, levels, legend)
        for model in models:
            _curve(panel, _rows(table, model, kind), model, None, legend, model.label, crowd=len(models))
    return _finish(figure, title, models, legend, band)


@styled
def epoch_figure(table: pd.DataFrame, family: Sequence[ShownModel], measure: str, title: str) -> Figure:
    """A training's checkpoints, with a curve for each layer."""
    epochs = checkpoints(family)
    rows = table[table["model"].isin(epochs)].assign(epoch=table["model"].map(epochs))
    kinds = dict(iter(rows.sort_values("epoch", kind="stable").groupby("features", sort=False)))
    figure, panels = panel_grid(len(kinds), shared=measure)
    for panel, (kind, own) in zip(panels, kinds.items(), strict=True):
        panel.set(title=_TITLES[str(kind)], xlabel=epoch_title(family))
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        by_depth(panel, own, "epoch", "value")
    return titled(figure, title, family, depth_bar=True)


@styled
def training_figure(table: pd.DataFrame, measure: str, title: str, models: Sequence[ShownModel]) -> Figure:
    """A measure over the steps of a fit, with a curve for each layer. Each value of `panel` gets a panel."""
    groups = dict(iter(table.sort_values("step", kind="stable").groupby("panel", sort=False)))
    figure, panels = panel_grid(len(groups), 4, measure)
    for panel, (name, rows) in zip(panels, groups.items(), strict=True):
        panel.set(title=short(str(name)), xlabel="Training step")
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        by_depth(panel, rows, "step", "value")
    layers = next(iter(groups.values()))["layer"].unique()
    if len(layers) > _MOST_NAMED_LAYERS:
        return titled(figure, title, models, depth_bar=True)
    return _finish(figure, title, models, dict(zip(layers, panels[0].lines, strict=True)), "")


def panel_grid(count: int, most: int = 3, shared: str = "") -> tuple[Figure, list[Axes]]:
    """So many panels, in rows of at most `most`. `shared` names a vertical axis that they have in common."""
    columns = max(1, min(most, count))
    rows = max(1, math.ceil(count / columns))
    width, height = (2.3, 1.9) if shared and count > 2 else (3.2, 2.4)
    figure = Figure(figsize=(max(4.6, 0.9 + width * columns), 0.4 + height * rows), layout="constrained")
    panels = list(figure.subplots(rows, columns, sharey=bool(shared), squeeze=False).flat)
    for panel in panels[::columns]:
        panel.set_ylabel(shared)
    for panel in panels[count:]:
        panel.remove()
    return figure, panels[:count]


def by_depth(panel: Axes, rows: pd.DataFrame, x: str, y: str) -> None:
    """A curve for each layer, coloured by its depth."""
    for _, own in rows.groupby("layer", sort=False):
        colour = DEPTH_COLOURS(float(own["depth"].iloc[0]))
        panel.plot(own[x], own[y], color=colour, linewidth=1, marker="o", markersize=2.5 * (len(own) < 20))


def titled(figure: Figure, title: str, models: Sequence[ShownModel], depth_bar: bool = False) -> Figure:
    """With what a reader must know of these models, and on request the key to `by_depth`."""
    notes = caveats(models)
    text = short(title, 110) + (f" ({', '.join(notes)})" if notes else "")
    figure.suptitle(textwrap.fill(text, int(13 * figure.get_figwidth())), wrap=False, size=9.5)
    if depth_bar:
        shrink = min(1, 2.4 / figure.get_figheight())
        figure.colorbar(ScalarMappable(cmap=DEPTH_COLOURS), ax=figure.axes, label="Relative depth", shrink=shrink)
    return figure


def _panels(table: pd.DataFrame, models: Sequence[ShownModel]) -> list[str]:
    present = set(table[table["model"].isin([model.label for model in models if not model.quiet])]["features"])
    return [kind for kind in ("pooled", "raw") if kind in present] or ["cls" if "cls" in present else "raw"]


def _rows(table: pd.DataFrame, model: ShownModel, kind: str) -> pd.DataFrame:
    """`pixels` has raw features only, and is the baseline for each kind."""
    kind = "raw" if model.flat else kind
    return table[(table["model"] == model.label) & (table["features"] == kind)]


def _layer_panels(layers: Sequence[str], count: int, measure: str) -> tuple[Figure, list[Axes]]:
    """Panels stand side by side, or above each other where there are many layers."""
    names = [short(name, 24) for name in layers]
    width, longest = min(max(3.3, 0.135 * len(layers)), 0.135 * _MOST_TICKS), max(map(len, names))
    upright = longest * len(layers) > 13 * width
    rows, columns = (count, 1) if width > 4 else (1, count)
    height = 0.7 + 2.2 * rows + (0.06 * longest if upright else 0)
    figure = Figure(figsize=(0.9 + width * columns, height), layout="constrained")
    grid = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False)
    every = math.ceil(len(layers) / _MOST_TICKS)
    for panel in grid[-1]:
        panel.set_xticks(range(0, len(layers), every), names[::every], rotation=90 if upright else 0)
        panel.set(xlabel="Layer", xlim=(-0.5, len(layers) - 0.5))
    for panel in grid[:, 0]:
        panel.set_ylabel(measure)
    return figure, list(grid.flat)


def _curve(
    panel: Axes,
    rows: pd.DataFrame,
    model: ShownModel,
    layers: Sequence[str] | None,
    legend: Legend,
    label: str,
    line: str = "-",
    crowd: int = 1,
) -> None:
    """Over `layers`, or else over depth. Controls are thin and pale."""
    if rows.empty:
        return
    style: dict[str, Any] = {"color": model.colour, "linestyle": line, "linewidth": 1.3}
    if model.quiet:
        style |= {"linewidth": 0.9, "alpha": 0.6, "zorder": 1}
        if model.flat:
            style["linestyle"] = ":"
            if rows["low"].notna().any():
                panel.axhspan(rows["low"].iloc[0], rows["high"].iloc[0], color=model.colour, alpha=0.06, linewidth=0)
            legend[model.label] = panel.axhline(rows["value"].iloc[0], **style)
            return
    x = rows["depth"] if layers is None else [layers.index(name) for name in rows["layer"]]
    size = 0 if model.quiet and len(rows) > 1 else 2 if len(rows) > 30 else 3.2
    face = model.colour if line == "-" else "white"
    (legend[label],) = panel.plot(
        x, rows["value"], marker="o", markersize=size, markerfacecolor=face, markeredgewidth=0.8, **style
    )
    if rows["low"].notna().any():
        legend.setdefault(_BAND, Patch(color=GREY, alpha=0.2, linewidth=0))
        if len(rows) == 1:
            panel.vlines(x, rows["low"], rows["high"], color=model.colour, alpha=0.25, linewidth=8)
        alpha = (0.16 if crowd < 5 else 0.09) * (0.4 if model.quiet else 1)
        panel.fill_between(x, rows["low"], rows["high"], color=model.colour, alpha=alpha, linewidth=0)


def _levels(panel: Axes, levels: Levels, legend: Legend) -> None:
    for position, (name, (low, high)) in enumerate(levels.items()):
        if high is None:
            legend[name] = panel.axhline(low, color="black", linewidth=1, linestyle=(0, (6, 2, *[1, 2] * position)))
        else:
            hatched = {
                "facecolor": "none",
                "edgecolor": "#999999",
                "hatch": "///",
                "linewidth": 0.6,
            }  # unlike an interval
            legend[name] = panel.axhspan(low, high, **hatched)  # type: ignore[arg-type]


def _finish(figure: Figure, title: str, models: Sequence[ShownModel], legend: Legend, band: str) -> Figure:
    titled(figure, title, models)
    if _BAND in legend:
        legend[band] = legend.pop(_BAND)
    legend = dict(sorted(legend.items(), key=lambda entry: -entry[1].get_zorder()))  # models before their controls
    if legend:
        labels = [short(label, 64) for label in legend]
        width, height = figure.get_size_inches()
        columns = max(1, min(len(labels), int(width / (0.6 + 0.062 * max(map(len, labels))))))
        figure.set_size_inches(width, height + 0.17 * math.ceil(len(labels) / columns))
        handles: list[Line2D | Patch] = list(legend.values())
        figure.legend(handles, labels, loc="outside lower center", ncols=columns, handlelength=2.6)
    return figure
