"""Charts of one quantity over the layers of some models."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from invariscope.config.sources import KINDS
from invariscope.errors import series
from invariscope.report.charts import (
    ALL_MODELS,
    FEATURES_MENU,
    MODEL_MENU,
    Axis,
    Chart,
    ChartChoice,
    Curve,
    Figure,
    Lines,
    PageSection,
    Span,
)
from invariscope.report.styles import (
    DEPTH_KEY,
    KIND_NAMES,
    depth_style,
    entries_for,
    epoch_title,
    model_style,
    reference_style,
    short,
    with_caveats,
)
from invariscope.representations.models import MeasuredModel, checkpoints, families
from invariscope.scores.descriptions import Reference
from invariscope.stats.arrays import Floats

Models = Sequence[MeasuredModel]
DEPTH_AXIS = Axis("Relative depth", -0.03, 1.03)
MOST_BANDS = 2
"""The most models in one chart whose intervals are shaded. The bands of more would merge, so they get bars."""
_STEPS = {"attends": ("Attention", "#000000", 0.11), "subsamples": ("Subsampling", "#3C8DDE", 0.25)}


class Quantity(NamedTuple):
    """A column of a table that is to be drawn."""

    table: str
    column: str
    axis: Axis
    interval: str = ""
    """Says what the interval is. If it is empty, no interval is drawn."""
    uses_sem: bool = False
    """Whether the interval is the value ± the column `sem` instead."""
    ceiling: str = ""
    """A column with the highest value that each point could have, which is drawn too."""
    ends: tuple[str, str] = ("ci_low", "ci_high")
    """The columns that hold the ends of the interval."""
    ceiling_words: str = ""


class _Points(NamedTuple):
    """One model's values for one kind of features, layer by layer."""

    layers: list[str]
    y: Floats
    low: Floats | None
    high: Floats | None
    rows: list[int]


class LayerCurves:
    """Makes the charts of a quantity that has one value for each model, kind of features and layer.

    Args:
        quantity: what is drawn.
        rows: some rows of its numeric table, whose index still counts the rows of the whole table.
        models: all models of the report. Those without rows are left out.
        references: values to read the curves against.
    """

    def __init__(
        self, quantity: Quantity, rows: pd.DataFrame, models: Models, references: Sequence[Reference] = ()
    ) -> None:
        self.quantity = quantity
        self._references = references
        self._points = _points(quantity, rows)
        self._ceilings = _points(Quantity("", quantity.ceiling, quantity.axis), rows) if quantity.ceiling else {}
        self.models = [model for model in models if any(label == model.label for label, _ in self._points)]

    def kinds(self, models: Models) -> list[str]:
        """List the kinds of features for which these models have values. Controls and `pixels` count last."""
        networks = [model for model in models if not model.info.is_pixel_baseline]
        foremost = [model for model in networks if not model.is_control] or networks or models
        return [kind for kind in (*KINDS, "") if any((model.label, kind) in self._points for model in foremost)]

    def families(self) -> dict[str, list[MeasuredModel]]:
        """Group the models by network, each group with its controls. If only controls have values, each is alone."""
        return families(self.models) or {model.label: [model] for model in self.models}

    def over_layers(self, family: Models, kind: str) -> Lines:
        """Chart models of one network over its named layers. A class token's curve is dashed beside the patches'."""
        names = [layer.name for layer in family[-1].info.layers]
        axis = Axis("Layer", -0.5, len(names) - 0.5, range(len(names)), names)
        drawn = [(model, kind, model.label) for model in family]
        if kind != "cls":
            drawn += [(model, "cls", f"{model.label}, class token") for model in family if not model.is_control]
        return self._chart(drawn, axis, kind)

    def over_depth(self, models: Models, kind: str) -> Lines:
        """Chart any models over their relative depth, and say which of them lack this kind of features."""
        chart = self._chart([(model, kind, model.label) for model in models], DEPTH_AXIS, kind)
        lacking = [model.label for model in models if not model.is_control and not self._points_of(model, kind)]
        if not lacking:
            return chart
        return replace(chart, caption=f"Not shown, for lack of {_a_kind(kind)}: {series(map(short, lacking))}.")

    def kinds_together(self, family: Models, kinds: Sequence[str]) -> Lines:
        """Chart two kinds of features of one network on the same axes. The second is dash-dotted."""
        axis = self.over_layers(family, kinds[0]).x
        networks = [model for model in family if not model.info.is_pixel_baseline]
        drawn = [(model, kind, f"{model.label}, {kind}") for model in networks for kind in kinds]
        drawn += [(model, "raw", model.label) for model in family if model.info.is_pixel_baseline]
        chart = self._chart(drawn, axis, "")
        second = {f"{model.label}, {kinds[1]}" for model in networks}
        curves = [
            replace(curve, style=curve.style._replace(dash="dash-dotted")) if curve.label in second else curve
            for curve in chart.curves
        ]
        return replace(chart, curves=curves)

    def with_steps(self, family: Models, name: str) -> Lines:
        """Chart one network over its depth, and shade the steps that attend or subsample, unless all do the same."""
        chart = self.over_depth(family, "")
        drawn = {layer for curve in chart.curves for layer in curve.names}
        layers = [layer for layer in family[-1].info.layers if layer.name in drawn and layer.depth > layer.step_from]
        if len({layer.step for layer in layers}) < 2:
            return replace(chart, title=short(name))
        steps = [
            Span(_STEPS[layer.step][0], layer.step_from, layer.depth, *_STEPS[layer.step][1:])
            for layer in layers
            if layer.step
        ]
        return replace(chart, title=short(name), steps=steps)

    def over_epochs(self, family: Models, kind: str) -> Lines:
        """Chart the checkpoints of one training, with a curve for each layer."""
        by_layer = defaultdict(list)
        for label, epoch in sorted(checkpoints(family).items(), key=lambda item: item[1]):
            if points := self._points.get((label, kind)):
                for name, value, row in zip(points.layers, points.y, points.rows, strict=True):
                    by_layer[name].append((epoch, value, row))
        curves = []
        for layer in family[-1].info.layers:
            if layer.name in by_layer:
                epochs, values, rows = zip(*by_layer[layer.name], strict=True)
                curves.append(layer_curve(layer.name, layer.depth, epochs, values, list(map(str, epochs)), rows))
        axis = Axis(epoch_title(family), is_whole=True)
        return Lines(_kind_title(kind), axis, self.quantity.axis, curves, self.quantity.table, key=DEPTH_KEY)

    def chart_choices(self, when: Mapping[str, Sequence[str]] | None = None, entry: str = "") -> list[ChartChoice]:
        """Make the page's charts: of all models together, and of each with its controls.

        `when` has the further choices that these rows belong to, and `entry` names them.
        """
        chart_choices = []
        for kind in self.kinds(self.models):
            choices = {MODEL_MENU: [ALL_MODELS], FEATURES_MENU: [kind] if kind else KINDS, **(when or {})}
            chart_choices.append(
                ChartChoice(self.over_depth(self.models, kind), described("All models", kind, entry), choices)
            )
        for model in self.models:
            family = [*(other for other in self.models if model.label in other.info.control_for), model]
            for kind in self.kinds([model]):
                chart = self.over_layers(family, kind)
                chart_choices.append(chart_choice_of(chart, model, kind, when, entry))
        return chart_choices

    def family_figures(self, stem: str, title: str = "") -> list[Figure]:
        """Make a figure for each network, with a panel for pooled and one for raw features."""
        figures = []
        for name, family in self.families().items():
            kinds = [kind for kind in self.kinds(family) if kind != "cls"] or ["cls"]
            heading = with_caveats(f"{title}: {name}" if title else name, family)
            figures.append(Figure(f"{stem}-{name}", heading, [self.over_layers(family, kind) for kind in kinds]))
        return figures

    def joint_figure(self, name: str, title: str) -> Figure:
        """Make the figure of all models, with a panel for each kind of features."""
        charts = [self.over_depth(self.models, kind) for kind in self.kinds(self.models)]
        return Figure(name, with_caveats(title, self.models), charts)

    def training_section(
        self, title: str, stem: str, when: Mapping[str, Sequence[str]] | None = None, entry: str = ""
    ) -> PageSection:
        """Make the charts over the epochs of each training. There are none unless some models are checkpoints."""
        chart_choices = []
        figures = []
        for name, family in self.families().items():
            if labels := list(checkpoints(family)):
                charts = {kind: self.over_epochs(family, kind) for kind in self.kinds(family)}
                figures.append(Figure(f"{stem}-epochs-{name}", with_caveats(name, family), list(charts.values())))
                for kind, chart in charts.items():
                    choices = {MODEL_MENU: labels, FEATURES_MENU: [kind], **(when or {})}
                    chart_choices.append(
                        ChartChoice(chart, described(f"{labels[0]} to {labels[-1]}", kind, entry), choices)
                    )
        return PageSection(f"{title} over training", "There is a curve for each layer.", chart_choices, figures)

    def step_section(self, title: str, note: str, name: str) -> PageSection:
        """Make the charts of a quantity of the feature maps, whose scale differs from network to network."""
        chart_choices = []
        for model in self.models:
            family = [*(other for other in self.models if model.label in other.info.control_for), model]
            chart_choices.append(chart_choice_of(self.with_steps(family, model.label), model, ""))
        charts = [self.with_steps(family, network) for network, family in self.families().items()]
        return PageSection(
            title, note, chart_choices, [Figure(name, with_caveats(title, self.models), charts, shares_y=False)]
        )

    def _points_of(self, model: MeasuredModel, kind: str) -> _Points | None:
        """Look up a model's values. Those of `pixels` stand for every kind of features."""
        return self._points.get((model.label, "raw" if kind and model.info.is_pixel_baseline else kind))

    def _chart(self, drawn: Sequence[tuple[MeasuredModel, str, str]], axis: Axis, kind: str) -> Lines:
        """Make a chart with a curve for each model, kind of features and label that has values."""
        n_main = len({model.label for model, _, _ in drawn if not model.is_control})  # the same in each panel
        drawn = [
            (model, series_kind, label) for model, series_kind, label in drawn if self._points_of(model, series_kind)
        ]
        drawn = [each for each in drawn if each[1] == kind or not kind or not each[0].info.is_pixel_baseline]
        main = list(dict.fromkeys(model.label for model, _, _ in drawn if not model.is_control))
        has_bars = n_main > MOST_BANDS
        curves = []
        for model, series_kind, label in sorted(drawn, key=lambda each: each[0].is_control):
            curve = self._curve(model, series_kind, label, axis, is_alone=len(drawn) == 1)
            is_level = len(curve.x) > len(curve.rows)
            curve = replace(curve, is_in_legend=not model.copy)
            if (
                (model.is_control and n_main > 1)
                or model.copy
                or (model.baseline and n_main)
                or (has_bars and is_level)
            ):  # more intervals could not be read
                curve = replace(curve, low=None, high=None)
            elif has_bars and curve.low is not None:
                curve = replace(curve, x=curve.x + _dodge(main.index(model.label), len(main), axis))
            curves.append(curve)
            tops = self._ceilings.get((model.label, series_kind))
            if tops and np.isfinite(tops.y).any() and not (model.is_control or is_level or has_bars):
                style = curve.style._replace(dash="dotted", width=1, marker="none" if len(tops.y) > 1 else "open")
                curves.append(Curve(f"{label}: {self.quantity.ceiling_words}", style, curve.x, tops.y, tops.layers))
        lines, ranges = reference_marks(self._references, axis)
        curves += lines
        interval = self.quantity.interval if any(curve.low is not None for curve in curves) else ""
        return Lines(
            _kind_title(kind), axis, self.quantity.axis, curves, self.quantity.table, interval, has_bars, ranges
        )

    def _curve(self, model: MeasuredModel, kind: str, label: str, axis: Axis, is_alone: bool) -> Curve:
        """Make one model's curve. Beside other models, `pixels` has no depth, and is a level line."""
        points = self._points_of(model, kind)
        style = model_style(model, kind)
        assert points
        if model.info.is_pixel_baseline and not is_alone:
            low, high = (None if ends is None else ends[[0, 0]] for ends in (points.low, points.high))
            x = np.array([axis.low, axis.high], float)
            style = style._replace(marker="none")
            return Curve(label, style, x, points.y[[0, 0]], points.layers * 2, low, high, points.rows)
        places = {layer.name: layer.depth for layer in model.info.layers}
        places |= dict(zip(axis.labels, axis.ticks, strict=True))
        if len(points.layers) == 1:
            style = style._replace(marker="open" if kind == "cls" else "filled")
        x = np.array([places[layer] for layer in points.layers], float)
        return Curve(label, style, x, points.y, points.layers, points.low, points.high, points.rows)


def layer_curve(
    layer: str,
    depth: float,
    x: Sequence[float] | Floats,
    y: Sequence[float] | Floats,
    names: Sequence[str] = (),
    rows: Sequence[int] = (),
) -> Curve:
    """Make one layer's curve, coloured by its depth, for a chart that has a curve for each layer."""
    style = depth_style(depth)._replace(marker="filled" if len(x) < 20 else "none")
    return Curve(layer, style, np.asarray(x, float), np.asarray(y, float), names, rows=rows, is_in_legend=False)


def reference_marks(references: Sequence[Reference], axis: Axis) -> tuple[list[Curve], list[Span]]:
    """Turn references into level lines along a whole axis, or into hatched ranges if they have two ends."""
    ends = np.array([axis.low, axis.high], float)
    single = [each for each in references if each.high is None]
    lines = [Curve(line.label, reference_style(n), ends, np.full(2, line.low)) for n, line in enumerate(single)]
    return lines, [Span(each.label, each.low, each.high, "#999999") for each in references if each.high is not None]


def chart_choice_of(
    chart: Chart, model: MeasuredModel, kind: str, when: Mapping[str, Sequence[str]] | None = None, entry: str = ""
) -> ChartChoice:
    """Offer a chart of one model and one kind of features on the page. `entry` names the further choices in `when`."""
    choices = {MODEL_MENU: [model.label], FEATURES_MENU: entries_for(model, kind), **(when or {})}
    return ChartChoice(chart, described(model.label, kind, entry), choices)


def described(whose: str, kind: str, entry: str = "") -> str:
    """Say what a chart shows, such as `vit, raw features, rotate 90°`."""
    return ", ".join(filter(None, [whose, KIND_NAMES.get(kind), entry]))


def _kind_title(kind: str) -> str:
    return KIND_NAMES.get(kind, "").capitalize()


def _a_kind(kind: str) -> str:
    """Name a kind of features as the object of a sentence."""
    return "a class token" if kind == "cls" else KIND_NAMES.get(kind, "feature maps")


def _dodge(position: int, count: int, axis: Axis) -> float:
    """Find how far to move one of several curves sideways, so that their bars do not cover each other."""
    assert axis.low is not None
    assert axis.high is not None
    return (position - (count - 1) / 2) * min(0.008, 0.03 / count) * (axis.high - axis.low)


def _points(quantity: Quantity, rows: pd.DataFrame) -> dict[tuple[str, str], _Points]:
    """Sort a table's rows by model and kind of features. A table of the feature maps has the kind ""."""
    y = rows[quantity.column].to_numpy(float)
    layers = rows["layer"].to_numpy()
    index = rows.index.to_numpy()
    low = high = np.full(len(y), np.nan)
    if quantity.uses_sem:
        low, high = y - rows["sem"].to_numpy(float), y + rows["sem"].to_numpy(float)
    elif quantity.interval:
        low, high = (rows[end].to_numpy(float) for end in quantity.ends)
    positions = defaultdict(list)
    kinds = rows["features"] if "features" in rows else [""] * len(rows)
    for position, key in enumerate(zip(rows["model"], kinds, strict=True)):
        positions[key].append(position)
    points = {}
    for key, indices in positions.items():
        lows, highs = (low[indices], high[indices]) if np.isfinite(low[indices]).any() else (None, None)
        points[key] = _Points(layers[indices].tolist(), y[indices], lows, highs, index[indices].tolist())
    return points
