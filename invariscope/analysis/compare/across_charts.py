"""Charts of the tolerance between each two levels: a curve over their distance if they are numbers, or else a map."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from invariscope.analysis.variations import Variation
from invariscope.report.answers import number
from invariscope.report.charts import (
    Axis,
    ChartChoice,
    ColourScale,
    Curve,
    Figure,
    HeatMap,
    Lines,
    MapAxis,
    PageSection,
    Style,
)
from invariscope.report.curves import Models, chart_choice_of, described, layer_curve
from invariscope.report.styles import DEPTH_KEY, SEQUENTIAL, short, with_caveats
from invariscope.scores.descriptions import LABELLING
from invariscope.stats.across import TOLERANCE
from invariscope.store.records import BRAIN, WHOLE

_TABLE = "tolerance_across"
_MOST_MAPPED_PAIRS = 120
_MOST_WRITTEN_CELLS = 300
_AREA_COLOURS = ("#000000", "#D55E00", "#CC79A7", "#E69F00", "#882255", "#999999")
"""None of them is among the colours of depth."""
_NOTE = "The table has each value's interval."


def levels_section(
    of_layers: pd.DataFrame, of_areas: pd.DataFrame, variations: Sequence[Variation], models: Models
) -> PageSection:
    """Chart each model and kind of features.

    The brain's areas are drawn with each. The rows are those of two levels.
    """
    by_label = {model.label: model for model in models}
    chart_choices = []
    figures = []
    for variation in variations:
        when: Mapping[str, Sequence[str]] = {LABELLING.title: [variation.by]} if len(variations) > 1 else {}
        layers, areas = (rows[rows["by"] == variation.by] for rows in (of_layers, of_areas))
        title = f"Tolerance of {variation.label}"
        stem = f"tolerance-levels-{variation.by}" if len(variations) > 1 else "tolerance-levels"
        if layers.empty and (chart := _chart(layers, areas, variation)):
            chart_choices.append(ChartChoice(chart, f"the brain, {variation.label}", when))
            figures.append(Figure(stem, title, [chart]))
        for (label, kind), rows in layers.groupby(["model", "features"], sort=False):
            model = by_label[str(label)]
            if not (chart := _chart(rows, areas, variation)):
                continue
            chart_choices.append(chart_choice_of(chart, model, str(kind), when, variation.label))
            if not model.is_control:
                heading = with_caveats(f"{title}: {described(model.label, str(kind))}", [model])
                figures.append(Figure(f"{stem}-{label}-{kind}", heading, [chart]))
    return PageSection("Tolerance between two levels", _NOTE, chart_choices, figures)


def _chart(layers: pd.DataFrame, areas: pd.DataFrame, variation: Variation) -> Lines | HeatMap | None:
    """Chart one model's layers with the areas. There is no chart without any value, or for very many named levels."""
    rows = pd.concat([layers, areas])
    if rows[TOLERANCE].isna().all():
        return None
    return _map(rows, variation) if variation.numbers is None else _over_distance(layers, areas, variation)


def _area_name(area: object) -> str:
    return "Brain" if area == WHOLE else f"Brain, {area}"


def _over_distance(layers: pd.DataFrame, areas: pd.DataFrame, variation: Variation) -> Lines:
    """Give each layer and each area a curve, of its mean tolerance for the pairs of levels at each distance."""
    assert variation.numbers is not None
    numbers = dict(zip(variation.levels.names, variation.numbers.tolist(), strict=True))

    def by_distance(rows: pd.DataFrame) -> tuple[list[float], list[float]]:
        """List the distances in some rows, and the mean tolerance at each."""
        distances = [float(f"{each:.10g}") for each in rows["level_b"].map(numbers) - rows["level_a"].map(numbers)]
        means = rows[TOLERANCE].groupby(np.array(distances)).mean()
        return means.index.tolist(), means.tolist()

    curves = [
        layer_curve(str(layer), float(rows["depth"].iloc[0]), *by_distance(rows))
        for layer, rows in layers.groupby("layer", sort=False)
    ]
    for position, (area, rows) in enumerate(areas.groupby("layer", sort=False)):
        style = Style(_AREA_COLOURS[position % len(_AREA_COLOURS)], "dashed", 1.6, marker="open")
        distances, means = by_distance(rows)
        curves.append(Curve(_area_name(area), style, np.array(distances), np.array(means)))
    axis = Axis(f"Difference in {short(variation.across)}")
    caption = "Each point is the mean over the pairs of levels that lie so far apart."
    values = np.concatenate([curve.y for curve in curves])
    y_axis = Axis("Tolerance", min(0, np.nanmin(values)) - 0.03, max(1, np.nanmax(values)) + 0.03)
    return Lines("", axis, y_axis, curves, key=DEPTH_KEY if len(layers) else None, caption=caption)


def _map(rows: pd.DataFrame, variation: Variation) -> HeatMap | None:
    """Give each layer and each area a row, and each two levels a column."""
    places = {name: position for position, name in enumerate(variation.levels.names)}
    levels = list(zip(rows["level_a"], rows["level_b"], strict=True))
    pairs = sorted(set(levels), key=lambda pair: (places[pair[0]], places[pair[1]]))
    if len(pairs) > _MOST_MAPPED_PAIRS:
        return None
    is_area = (rows["model"] == BRAIN) & rows["depth"].isna()
    whose = rows["layer"].where(~is_area, rows["layer"].map(_area_name)).tolist()
    names = list(dict.fromkeys(whose))
    values = np.full((len(names), len(pairs)), np.nan)
    values[list(map(names.index, whose)), list(map(pairs.index, levels))] = rows[TOLERANCE]
    texts = [["" if np.isnan(value) else number(value) for value in row] for row in values]
    across = MapAxis([f"{short(a, 11)} – {short(b, 11)}" for a, b in pairs], f"Levels of {short(variation.across)}")
    return HeatMap(
        "",
        values,
        MapAxis(names),
        across,
        ColourScale("Tolerance", SEQUENTIAL, 0, 1),
        texts=texts if values.size <= _MOST_WRITTEN_CELLS else (),
        table=_TABLE,
        rows=rows.index.tolist(),
    )
