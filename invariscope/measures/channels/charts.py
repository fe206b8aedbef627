"""The charts of single channels: each layer's distribution, and one property against tolerance."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from invariscope.config.transforms import View
from invariscope.errors import series
from invariscope.measures.channels.by_layer import (
    LEAST_FIT_SCORE,
    MOST_KURTOSIS,
    TOLERANCE_IN_WORDS,
    WITHOUT_GAINS,
    LayerChannels,
)
from invariscope.measures.tolerance.views import middle_levels_in_words, middle_views, unchanged_views
from invariscope.report.charts import Axis, ChartChoice, Curve, Figure, Lines, PageSection, Sample, Style
from invariscope.report.curves import chart_choice_of
from invariscope.report.styles import GREY, model_style, short, with_caveats
from invariscope.stats.arrays import Floats, mean_of_present

VIEW_MENU = "View"
RESPONSE_MENU = "Response"
TOLERANCE_AXIS = Axis("Tolerance (by r and gain)", high=1.03)
_POORLY_FITTED = f"held-out score below {LEAST_FIT_SCORE}"
_MOST_PANELS = 12
_HALF_WIDTH = 0.42
_SHAPES = "A shape's width shows how many channels have that value, and a dot is their median."

SomeLayers = Sequence[LayerChannels]
Values = Callable[[LayerChannels], Floats]
"""Gives one number for each channel of a layer."""


class _Property(NamedTuple):
    """A column of the table `channels` whose distribution is charted."""

    name: str
    title: str
    axis: Axis
    values: Values
    note: str


_SELECTIVITY = _Property(
    "selectivity",
    "Category selectivity of single channels",
    Axis("Category selectivity"),
    lambda layer: layer.column("selectivity"),
    "The share of a channel's variance that the categories explain. It is 0 on average if they explain none.",
)
_SPARSENESS = _Property(
    "sparseness",
    "Sparseness of single channels",
    Axis(f"Excess kurtosis, cut off at {MOST_KURTOSIS}"),
    lambda layer: np.minimum(layer.column("kurtosis"), MOST_KURTOSIS),
    "A channel that responds to only a few images has a high kurtosis. Normally distributed responses have 0.",
)


def summary_views(layers: SomeLayers) -> list[View]:
    """Pick the middle level of each transform that these layers saw, among the views that change some image."""
    models = {layer.model.label: layer.model for layer in layers}
    unchanged = {label: unchanged_views(model.measurements) for label, model in models.items()}
    return middle_views(view for layer in layers for view in layer.views if view not in unchanged[layer.model.label])


def distribution_sections(layers: SomeLayers) -> list[PageSection]:
    """Chart how tolerance, selectivity and sparseness are distributed over each layer's channels."""
    groups: dict[tuple[str, str], list[LayerChannels]] = {}
    for layer in layers:
        groups.setdefault((layer.model.label, layer.response), []).append(layer)
    properties = [_property_section(each, list(groups.values()), layers) for each in (_SELECTIVITY, _SPARSENESS)]
    return [_tolerance_section(list(groups.values()), layers), *properties]


def _tolerance_section(groups: Sequence[SomeLayers], layers: SomeLayers) -> PageSection:
    """Chart the distributions of tolerance. In print, each transform is shown at its middle level."""
    chart_choices = []
    figures = []

    def charts(shown: SomeLayers, views: Sequence[View]) -> list[Lines]:
        """Make a chart of these layers for each view."""
        values = (partial(LayerChannels.tolerance_to, view=view) for view in views)
        return [
            _distributions(shown, layers, each, TOLERANCE_AXIS, view.label)
            for each, view in zip(values, views, strict=True)
        ]

    def for_print(shown: SomeLayers) -> list[Lines]:
        """Make a chart of these layers for the middle level of each transform, and say so."""
        note = middle_levels_in_words(view for layer in shown for view in layer.views)
        return [replace(each, caption=f"{each.caption} {note}".strip()) for each in charts(shown, summary_views(shown))]

    for group in groups:
        if not group[0].views:
            continue
        model = group[0].model
        response = group[0].response
        views = group[0].views
        chart_choices += [
            _chart_choice(chart, group[0], view) for chart, view in zip(charts(group, views), views, strict=True)
        ]
        if not model.is_control and (printed := summary_views(group)):
            title = with_caveats(f"Tolerance of single channels: {model.label}, {response} responses", [model])
            name = f"channel-tolerance-{model.label}-{response}"
            figures.append(Figure(name, title, for_print(group), columns=4))
            figures += [_scatter_figure(group, printed)] if response == "pooled" else []
    for response in dict.fromkeys(layer.response for layer in layers):
        main = [each for each in layers if each.views and not each.model.is_control]
        # A layer without positions has one response, which stands beside both of another layer's.
        shown = [each for each in main if each.response == response or not _has_centre(each, main)]
        if len({each.model.label for each in shown}) > 1 and len(shown) <= _MOST_PANELS:
            title = with_caveats(f"Tolerance of single channels: {response} responses", [each.model for each in shown])
            if summary_views(shown):
                figures.append(Figure(f"channel-tolerance-all-models-{response}", title, for_print(shown)))
    note = (
        "A channel's r correlates its responses to the images with those to a view, and its gain is the ratio of their "
        f"spreads. {TOLERANCE_IN_WORDS}"
    )
    return PageSection("Tolerance of single channels", note, chart_choices, figures)


def _has_centre(layer: LayerChannels, layers: SomeLayers) -> bool:
    """Say whether this layer's channels also have a response at the centre."""
    return any((each.model, each.layer, each.response) == (layer.model, layer.layer, "centre") for each in layers)


def _property_section(shown: _Property, groups: Sequence[SomeLayers], layers: SomeLayers) -> PageSection:
    """Chart the distributions of one property, with a figure for each model and a panel for each response."""
    chart_choices = []
    printed = dict[str, list[Lines]]()
    for group in groups:
        if any(np.isfinite(shown.values(layer)).any() for layer in group):
            chart = _distributions(
                group, layers, shown.values, shown.axis, f"{group[0].response.capitalize()} responses"
            )
            chart_choices.append(_chart_choice(chart, group[0]))
            if not group[0].model.is_control:
                printed.setdefault(group[0].model.label, []).append(chart)
    models = {layer.model.label: layer.model for layer in layers}
    figures = [
        Figure(f"channel-{shown.name}-{label}", with_caveats(f"{shown.title}: {label}", [models[label]]), charts)
        for label, charts in printed.items()
    ]
    return PageSection(shown.title, shown.note, chart_choices, figures)


def _chart_choice(chart: Lines, layer: LayerChannels, view: View | None = None) -> ChartChoice:
    """Offer a chart on the page, for one model, one response and perhaps one view."""
    when = {RESPONSE_MENU: [layer.response]} | ({VIEW_MENU: [view.label]} if view else {})
    return chart_choice_of(
        chart, layer.model, "", when, f"{layer.response} responses" + (f", {view.label}" if view else "")
    )


def _distributions(shown: SomeLayers, layers: SomeLayers, values: Values, axis: Axis, title: str) -> Lines:
    """Chart each shown layer's distribution as a shape around its place on the axis.

    The left half shows the same layer of the untrained twin, or else the poorly fitted channels, if there are any.
    """
    shapes: list[Curve] = []
    medians: list[Curve] = []
    samples: list[Sample] = []
    for position, layer in enumerate(shown):
        own = values(layer)
        is_poor = layer.is_poorly_fitted
        label = layer.model.label
        halves = [(label, model_style(layer.model).colour, np.where(is_poor, np.nan, own))]
        twins = (each for each in layers if each.model.info.untrained and layer.model.is_compared_with(each.model))
        if twin := next((each for each in twins if (each.layer, each.response) == (layer.layer, layer.response)), None):
            halves.append((twin.model.label, GREY, values(twin)))
        elif is_poor.any():
            halves.append((f"{label}, {_POORLY_FITTED}", GREY, np.where(is_poor, own, np.nan)))
        for side, (name, colour, of_channels) in zip((1, -1), halves, strict=False):
            if len(numbers := of_channels[np.isfinite(of_channels)]):
                samples.append(Sample(name, layer.layer, layer.names, of_channels[None]))
                x, y = _outline(numbers, is_whole=len(halves) == 1)
                style = Style(colour, width=0.6, marker="none", fill=0.3)
                is_new = name not in [s.label for s in shapes]
                shapes.append(Curve(name, style, (position + side * x).round(2), y.round(3), is_in_legend=is_new))
                x, y = np.array([position + side * 0.06 * (len(halves) - 1)]), np.median(numbers, keepdims=True)
                medians.append(
                    Curve(name, Style(colour, "none"), x, y, [f"median of {layer.layer}"], is_in_legend=False)
                )
    is_one_model = len({layer.model.label for layer in shown}) == 1
    names = [layer.layer if is_one_model else f"{short(layer.model.label, 14)} {layer.layer}" for layer in shown]
    x_axis = Axis("Layer", -0.5, len(shown) - 0.5, range(len(shown)), names)
    lacks_gains = axis is TOLERANCE_AXIS and any(layer.lacks_gains for layer in shown)
    caption = f"{_SHAPES} {WITHOUT_GAINS}" if lacks_gains else _SHAPES
    return Lines(short(title), x_axis, axis, [*shapes, *medians], caption=caption, samples=samples)


def _outline(numbers: Floats, is_whole: bool) -> tuple[Floats, Floats]:
    """Trace a histogram that stands on its side, from the lowest value to the highest. A whole one is mirrored."""
    n_bins = min(16, math.ceil(len(numbers) ** 0.5))
    counts, edges = np.histogram(numbers, np.linspace(numbers.min(), numbers.max() + 1e-9, n_bins + 1))
    x = np.r_[0, counts / counts.max() * _HALF_WIDTH, 0]
    y = np.r_[edges[0], (edges[:-1] + edges[1:]) / 2, edges[-1]]
    return (np.r_[x, -x[::-1]], np.r_[y, y[::-1]]) if is_whole else (x, y)


def scatter_chart(layer: LayerChannels, tolerance: Floats | None) -> Lines:
    """Chart each channel's tolerance against its selectivity, or without categories its score or its sparseness.

    Without `tolerance` the curves have no `y`, which the page's browser fills in.
    """
    choices = [
        (_SELECTIVITY.axis, layer.column("selectivity")),
        (Axis("Held-out score (r)"), layer.column("fit_score")),
        (_SPARSENESS.axis, _SPARSENESS.values(layer)),
    ]
    axis, x = next((choice for choice in choices if np.isfinite(choice[1]).any()), choices[-1])
    style = Style(model_style(layer.model).colour, "none", width=1, opacity=0.6 if len(x) < 600 else 0.35)
    is_poor = layer.is_poorly_fitted
    is_sparse = layer.is_sparse & ~layer.is_poorly_fitted
    parts = [
        ("a channel", style, ~is_poor & ~is_sparse),
        (f"kurtosis above {MOST_KURTOSIS}", style._replace(marker="open", opacity=0.8), is_sparse),
        (_POORLY_FITTED, style._replace(colour=GREY, marker="open", opacity=0.8), is_poor),
    ]
    curves = [
        Curve(label, own_style, x[which], np.empty(0) if tolerance is None else tolerance[which], rows=rows)
        for label, own_style, which in parts
        if (rows := np.flatnonzero(which).tolist())
    ]
    return Lines(short(layer.layer), axis, TOLERANCE_AXIS, curves)


def _scatter_figure(layers: SomeLayers, views: Sequence[View]) -> Figure:
    """Make the figure with a scatter chart for each layer, or for evenly spaced ones if there are many."""
    model = layers[0].model
    caption = f"Tolerance is each channel's mean over {series(view.label for view in views)}."
    charts = [
        replace(scatter_chart(layer, mean_of_present([layer.tolerance_to(view) for view in views])), caption=caption)
        for layer in layers[:: -math.ceil(len(layers) / _MOST_PANELS)][::-1]
    ]
    title = with_caveats(f"Single channels of {model.label}, pooled responses", [model])
    return Figure(f"channel-scatter-{model.label}", title, charts, columns=3 if len(charts) < 7 else 4)
