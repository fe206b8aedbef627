"""The page's browser of single channels."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from invariscope.config.transforms import View
from invariscope.errors import series
from invariscope.measures.channels.by_layer import LayerChannels, doubted_channels
from invariscope.measures.channels.charts import RESPONSE_MENU, TOLERANCE_AXIS, VIEW_MENU, scatter_chart
from invariscope.measures.tolerance.charts import level_axis
from invariscope.report.charts import Browser, ChartChoice, Curve, Lines, PageSection, PictureData, Style
from invariscope.report.curves import chart_choice_of
from invariscope.report.matrices import icons_of
from invariscope.report.styles import GREY, PALETTE
from invariscope.representations.origins import StimulusSet
from invariscope.stats.arrays import Arrays, Floats, Integers, Mask

_LAYER_MENU = "Channels of"
_N_LISTED = 8
_MOST_PICTURES = 1200
"""The most pictures in the browser, to keep the page small. The images that drive the fewest channels get a name."""
_FACTS = {
    "mean": "mean",
    "sd": "SD",
    "selectivity": "category selectivity",
    "kurtosis": "kurtosis",
    "fit_score": "held-out score",
}
Pictures = tuple[Integers, list[tuple[str, PictureData | None]]]
"""Some images' rows, in rising order, and each one's name and picture."""


def browser_section(layers: Sequence[LayerChannels]) -> PageSection:
    """Make a browser for each model, layer, response and view."""
    layers = [layer for layer in layers if layer.model.stimuli.has_pictures]
    strongest = {layer: _strongest_of(layer) for layer in layers}
    pictures = {
        stimuli: _pictures(stimuli, [strongest[each] for each in layers if each.model.stimuli is stimuli])
        for stimuli in dict.fromkeys(layer.model.stimuli for layer in layers)
    }
    last = {layer.model.label: layer.layer for layer in layers}
    chart_choices = [
        chart_choice._replace(is_preferred=layer.layer == last[layer.model.label])
        for layer in layers
        for chart_choice in _chart_choices(layer, _browser(layer, strongest[layer], pictures[layer.model.stimuli]))
    ]
    note = "Type a channel's name, or pick one from a list or from the cloud of points."
    return PageSection("One channel at a time", note, chart_choices)


def _strongest_of(layer: LayerChannels) -> Arrays:
    """Read the (channels, 8) rows of the images that drive each channel most, and the responses to them."""
    arrays = layer.model.measurements.arrays_of_maps(layer.layer)
    return {name: arrays[f"strongest_{name}"][int(layer.response == "centre")] for name in ("images", "responses")}


def _pictures(stimuli: StimulusSet, strongest: Sequence[Arrays]) -> Pictures:
    """List every image that drives some channel. Those that drive most channels get a picture."""
    icons = icons_of(stimuli)
    uses = Counter(row for each in strongest for row in each["images"].ravel().tolist() if row >= 0)
    pictured = set([row for row, _ in uses.most_common() if row in icons][:_MOST_PICTURES])
    return np.array(sorted(uses), int), [
        (stimuli.ids[row], icons[row] if row in pictured else None) for row in sorted(uses)
    ]


def _browser(layer: LayerChannels, strongest: Arrays, pictures: Pictures) -> Browser:
    """Make the part of a layer's browser that is the same for every view."""
    facts = {title: layer.column(name) for name, title in _FACTS.items() if layer.rows[name].notna().any()}
    places = np.where(strongest["images"] >= 0, np.searchsorted(pictures[0], strongest["images"]), np.nan)
    with np.errstate(invalid="ignore", divide="ignore"):
        strengths = (strongest["responses"] - layer.column("mean")[:, None]) / layer.column("sd")[:, None]
    column, title = ("selectivity", "Most selective") if "category selectivity" in facts else ("kurtosis", "Sparsest")
    lists = [(title, _highest(layer.column(column), np.full(len(layer.rows), True)))]
    return Browser(layer.names, facts, lists, pictures[1], places, strengths)


def _chart_choices(layer: LayerChannels, browser: Browser) -> Iterator[ChartChoice]:
    """Yield a layer's browser for each view, with that view's lists of channels. Without views there is just one."""
    when: Mapping[str, Sequence[str]] = {_LAYER_MENU: [layer.layer], RESPONSE_MENU: [layer.response]}
    entry = f"{layer.layer}, {layer.response} responses"
    if not layer.views:
        yield chart_choice_of(browser, layer.model, "", when, entry)
        return
    doubted = doubted_channels(layer)
    doubts = [
        " and ".join(reason for reason in doubted if doubted[reason][channel]) for channel in range(len(layer.rows))
    ]
    caption = f"A star marks a channel with {series(doubted, 'or')}, whose tolerance is unreliable." if doubted else ""
    scatter = scatter_chart(layer, None)
    browser = replace(browser, values=layer.tolerance, scatter=scatter, caption=caption, doubts=doubts)
    profiles = {name: _profile(layer, name) for name in dict.fromkeys(view.transform for view in layer.views)}
    is_trusted = ~layer.is_sparse & ~layer.is_poorly_fitted
    for column, view in enumerate(layer.views):
        r = layer.tolerance[:, column]
        lists = [
            ("Most tolerant", _highest(r, is_trusted)),
            ("Least tolerant", _highest(-r, is_trusted)),
            *browser.lists,
        ]
        of_view = replace(browser, lists=lists, profile=profiles[view.transform], column=column)
        yield chart_choice_of(of_view, layer.model, "", {**when, VIEW_MENU: [view.label]}, f"{entry}, {view.label}")


def _highest(values: Floats, is_trusted: Mask) -> list[int]:
    """List the few channels with the highest values, and further ones until as many that are trusted are listed."""
    order = [int(channel) for channel in np.argsort(-values, kind="stable") if np.isfinite(values[channel])]
    trusted = [channel for channel in order if is_trusted[channel]]
    return list(dict.fromkeys([*order[:_N_LISTED], *trusted[:_N_LISTED]]))


def _profile(layer: LayerChannels, transform: str) -> Lines:
    """Chart the layer's median tolerance over a transform's levels, with an empty curve for the chosen channel."""
    own: dict[View, int] = {view: column for column, view in enumerate(layer.views) if view.transform == transform}
    axis, views = level_axis(list(own))
    columns = [own.get(view, -1) for view in views]
    x = np.arange(len(views), dtype=float)
    with_neutral = np.c_[layer.tolerance, np.ones(len(layer.rows))][:, columns]
    medians = np.array([np.median(r[np.isfinite(r)]) if np.isfinite(r).any() else np.nan for r in with_neutral.T])
    curves = [
        Curve("The layer's median", Style(GREY, "dashed", marker="none"), x, medians, axis.labels),
        Curve("", Style(PALETTE[1], width=1.6), x, np.empty(0), axis.labels, rows=columns),
    ]
    return Lines("", axis, TOLERANCE_AXIS, curves)
