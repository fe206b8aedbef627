"""Charts of brain areas beside the networks' layers, on one axis."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from invariscope.report.charts import (
    ALL_MODELS,
    MODEL_MENU,
    Axis,
    ChartChoice,
    Curve,
    Figure,
    Lines,
    PageSection,
    Span,
    Style,
)
from invariscope.report.curves import LayerCurves, Models, Quantity, chart_choice_of, described, reference_marks
from invariscope.report.styles import GREY, short, with_caveats
from invariscope.scores.areas import AreaScore
from invariscope.scores.descriptions import LABELLING, Reference
from invariscope.store.records import BRAIN, WHOLE

_MOST_GUIDES = 6
"""The most areas whose means are ruled across all panels."""
_OF_SUBJECT = Style(GREY, width=0.6, opacity=0.55, marker="none")
_OF_MEAN = Style("#000000", width=1.5)
_OF_GUIDE = Style(GREY, width=0.4, opacity=0.4, marker="none")


class AreasAndLayers(NamedTuple):
    """What is drawn for one labelling."""

    rows: pd.DataFrame
    """The areas' and the layers' rows of the numeric table."""
    areas: Sequence[AreaScore]
    generalises_to: str
    """What the areas' intervals speak of."""
    references: Sequence[Reference] = ()


def areas_section(
    title: str, note: str, stem: str, quantity: Quantity, by_labelling: Mapping[str, AreasAndLayers], models: Models
) -> PageSection:
    """Chart the areas beside each network. The figure of the first labelling and kind of features is called `stem`."""
    chart_choices = []
    figures = []
    for position, (labelling, drawn) in enumerate(by_labelling.items()):
        if all(area.estimate is None for area in drawn.areas):
            continue
        when = {LABELLING.title: [labelling]} if len(by_labelling) > 1 else {}
        name = f"{stem}-{labelling}" if position else stem
        heading = f"{title}, by {labelling}"
        areas = _areas_chart(quantity, drawn)
        curves = LayerCurves(quantity, drawn.rows, models, drawn.references)
        if not curves.models:
            chart_choices.append(ChartChoice(areas, f"the brain, by {labelling}", when))
            figures.append(Figure(name, heading, [areas]))
            continue
        chart_choices.append(ChartChoice(areas, f"the brain, by {labelling}", {MODEL_MENU: [ALL_MODELS], **when}))
        for model in curves.models:
            family = [*(other for other in curves.models if model.label in other.info.control_for), model]
            for kind in curves.kinds([model]):
                chart = _on_one_axis(areas, curves.over_layers(family, kind), drawn)
                chart_choices.append(chart_choice_of(chart, model, kind, when, f"beside the brain, by {labelling}"))
        for n, kind in enumerate([kind for kind in curves.kinds(curves.models) if kind != "cls"] or ["cls"]):
            panels = [areas] + [
                _panel(curves, family, kind, short(network), has_class_token=n == 0)
                for network, family in curves.families().items()
                if kind in curves.kinds(family)
            ]
            panels = [_with_guides(panel, drawn.areas) for panel in panels]
            titled = with_caveats(described(heading, kind), curves.models)
            figures.append(Figure(f"{name}-{kind}" if n else name, titled, panels, columns=4))
    return PageSection(f"{title}, in the brain", note, chart_choices, figures)


def _panel(curves: LayerCurves, family: Models, kind: str, title: str, has_class_token: bool) -> Lines:
    """Chart one network for print. Its controls lose their bands, which would hide its own."""
    chart = curves.over_layers(family, kind)
    controls = {model.label for model in family if model.is_control}
    tokens = set() if has_class_token else {f"{model.label}, class token" for model in family}
    shown = [
        replace(curve, low=None, high=None) if curve.label in controls and len(controls) < len(family) else curve
        for curve in chart.curves
        if curve.label not in tokens
    ]
    return replace(chart, title=title, curves=shown)


def _areas_chart(quantity: Quantity, drawn: AreasAndLayers) -> Lines:
    """Chart each area's mean with its interval, and a thin line for each subject."""
    names = ["all units" if area.area == WHOLE else area.area for area in drawn.areas]
    axis = Axis("Brain area", -0.5, len(names) - 0.5, range(len(names)), names)
    x = np.arange(len(names), dtype=float)
    curves = []
    subjects = list(dict.fromkeys(subject for area in drawn.areas for subject in area.by_subject))
    for position, subject in enumerate(subjects if len(subjects) > 1 else []):
        y = np.array([area.by_subject[subject].value if subject in area.by_subject else np.nan for area in drawn.areas])
        style = _OF_SUBJECT._replace(marker="filled") if np.isnan(y).any() or len(y) == 1 else _OF_SUBJECT
        labels = [f"{name}, subject {subject}" for name in names]
        curves.append(Curve("Single subjects", style, x, y, labels, is_in_legend=position == 0))
    rows = drawn.rows[drawn.rows["model"] == BRAIN]
    rows = rows.iloc[pd.Index(rows["layer"]).get_indexer(pd.Index([area.area for area in drawn.areas]))]
    y, low, high = (rows[column].to_numpy(float) for column in (quantity.column, *quantity.ends))
    is_lower_bound = np.array([area.is_lower_bound for area in drawn.areas])
    label = f"Mean of {len(subjects)} subjects" if len(subjects) > 1 else "Brain"
    if len({len(area.by_subject) for area in drawn.areas if area.estimate}) > 1:
        label = "Mean of the subjects"
    bounds = f"{label}: a lower bound, for lack of repeats", _OF_MEAN._replace(marker="open", dash="dotted")
    for (text, style), wanted in (((label, _OF_MEAN), ~is_lower_bound), (bounds, is_lower_bound)):
        if (has := wanted & np.isfinite(y)).any():
            lows, highs = (low[has], high[has]) if np.isfinite(low[has]).any() else (None, None)
            curves.append(
                Curve(text, style, x[has], y[has], np.array(names)[has].tolist(), lows, highs, rows.index[has].tolist())
            )
    lines, ranges = reference_marks(drawn.references, axis)
    interval = f"Brain: 95% interval for {drawn.generalises_to}" if np.isfinite(low).any() else ""
    empty = [area.name for area in drawn.areas if area.estimate is None]
    caption = f"Without a value: {', '.join(map(short, empty))}." if empty else ""
    if len(names) == 1:
        axis = axis._replace(title="")
    return Lines("Brain", axis, quantity.axis, curves + lines, quantity.table, interval, True, ranges, caption=caption)


def _with_guides(chart: Lines, areas: Sequence[AreaScore]) -> Lines:
    """Rule a faint line at each area's mean, by which the eye can carry it from one panel to the next."""
    if len(areas) > _MOST_GUIDES:
        return chart
    ends = np.array([chart.x.low, chart.x.high], float)
    guides = [
        Curve(area.name, _OF_GUIDE, ends, np.full(2, area.estimate.value), is_in_legend=False)
        for area in areas
        if area.estimate
    ]
    return replace(chart, curves=[*guides, *chart.curves])


def _on_one_axis(areas: Lines, layers: Lines, drawn: AreasAndLayers) -> Lines:
    """Put the areas to the left of one network's layers, for the page, which shows one chart at a time."""
    shift = -len(drawn.areas) - 0.5
    axis = Axis(
        "Brain area, and layer",
        shift - 0.5,
        layers.x.high,
        [*(tick + shift for tick in areas.x.ticks), *layers.x.ticks],
        [*areas.x.labels, *layers.x.labels],
    )
    lines, _ = reference_marks(drawn.references, axis)
    n_lines = len(lines)
    of_areas = [replace(curve, x=curve.x + shift) for curve in areas.curves[: len(areas.curves) - n_lines]]
    curves = [*of_areas, *layers.curves[: len(layers.curves) - n_lines], *lines]
    interval = f"95% interval, in the brain for {drawn.generalises_to}" if areas.interval else layers.interval
    caption = f"The layers have a {layers.interval}." if areas.interval and layers.interval else ""
    return replace(
        layers,
        x=axis,
        curves=curves,
        interval=interval,
        has_bars=True,
        steps=[Span("Brain areas", shift - 0.5, -1, "#000000", 0.05)],
        caption=f"{caption} {areas.caption}".strip(),
    )
