"""Charts over time: each model's map of layers × times beside its layers' curves, and the brain areas' own curves."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from invariscope.analysis.base import TableReader
from invariscope.analysis.brain_words import AREA
from invariscope.analysis.over_time.courses import Course, by_map, grid_of
from invariscope.report.charts import (
    Axis,
    Chart,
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
from invariscope.report.curves import Models, chart_choice_of, described, reference_marks
from invariscope.report.page import MAX_TABLE_ROWS
from invariscope.report.styles import (
    DEPTH_KEY,
    DIVERGING,
    GREY,
    PALETTE,
    depth_style,
    model_style,
    reference_style,
    short,
    with_caveats,
)
from invariscope.representations.times import SAMPLES, Times
from invariscope.scores.descriptions import LABELLING, Reference
from invariscope.stats.arrays import Floats, Integers, Mask
from invariscope.store.records import WHOLE

_MOST_PRINTED_AREAS = 6
_MOST_BANDS = 4
_OUTLINED = "Cluster with p < 0.05"


class Shown(NamedTuple):
    """How the layers' scores over time are shown."""

    table: str
    title: str
    stem: str
    """The beginning of the figures' file names."""
    statistic: str
    """The score's name on an axis."""
    ceilings: Mapping[str, Sequence[str]]
    """By its label, the column of each noise ceiling, or the two columns of its ends."""


class AreaChart(NamedTuple):
    """One statistic of the brain areas over time."""

    title: str
    stem: str
    table: str
    rows: pd.DataFrame
    """Numeric, with the columns `by`, `area`, `time`, `value`, `low` and `high`."""
    interval: str = ""
    references: Mapping[str, Reference] | None = None
    """By labelling, the value with nothing to find."""
    courses: Sequence[Course] = ()
    """Those whose clusters are marked."""
    note: str = ""
    caption: str = ""


def layers_sections(courses: Sequence[Course], shown: Shown, models: Models, read: TableReader) -> list[PageSection]:
    """Chart each map and its curves. In print, each model and kind of features has one figure with all its areas."""
    table = read(shown.table)
    rows = dict(by_map(table))
    name = shown.table if len(table) <= MAX_TABLE_ROWS else ""  # a longer one would swell the page
    limit = max(1e-3, *(float(np.nanmax(abs(course.values), initial=0)) for course in courses))
    scale = ColourScale(shown.statistic, DIVERGING, -limit, limit)
    by_label = {model.label: model for model in models}
    has_areas = len({course.whose.group for course in courses}) > 1
    maps: list[ChartChoice] = []
    curves: list[ChartChoice] = []
    printed: dict[tuple[str, str], list[Chart | None]] = defaultdict(list)
    for course in courses:
        label, kind, area = course.whose
        model = by_label[label]
        entry = "" if area == WHOLE else area
        pixels = [
            Curve(other.label, model_style(other), each.times.values, each.values[0], _names(each.times))
            for each in courses
            if each.whose.group == area and model.is_compared_with(other := by_label[each.whose.model])
            if other.info.is_pixel_baseline
        ]
        linked = rows[course.whose].index.tolist() if name else []
        heat_map = replace(_map(course, scale), title=short(entry), table=name, rows=linked)
        lines = _curves(course, rows[course.whose], shown, pixels, name)
        for chart_choices, chart in ((maps, heat_map), (curves, lines)):
            chart_choices.append(chart_choice_of(chart, model, kind, {AREA.title: [area]} if has_areas else {}, entry))
        if not (model.info.is_pixel_baseline and model.is_control) and not model.copy:
            printed[label, kind] += [heat_map, lines]
    figures = []
    for (label, kind), charts in printed.items():
        rest = f", in the first {_MOST_PRINTED_AREAS} areas" if len(charts) > 2 * _MOST_PRINTED_AREAS else ""
        title = with_caveats(f"{shown.title}: {described(label, kind)}{rest}", [by_label[label]])
        figures.append(Figure(f"{shown.stem}-{label}-{kind}", title, charts[: 2 * _MOST_PRINTED_AREAS], columns=2))
    return [
        PageSection(shown.title, "Point at a time to see the layers' scores then.", maps, figures),
        PageSection(f"{shown.title}, layer by layer", "Each curve is one layer, coloured by its depth.", curves),
    ]


def _names(times: Times) -> list[str]:
    return [times.written(time) for time in times.values.tolist()]


def _time_axis(times: Times) -> Axis:
    return Axis(times.title, float(times.values[0]), float(times.values[-1]), is_whole=times.unit == SAMPLES)


def _bounds(times: Times) -> Floats:
    """Give the edges of the times' cells, which lie halfway between two times."""
    values = times.values
    margin = np.diff(values).min() / 2
    return np.hstack([values[0] - margin, (values[1:] + values[:-1]) / 2, values[-1] + margin])


def _map(course: Course, scale: ColourScale) -> HeatMap:
    """Make the map of one model's scores, with a line around its clusters."""
    bounds = _bounds(course.times)
    across = MapAxis(_names(course.times), course.times.title, bounds=bounds)
    chart = HeatMap("", course.values, MapAxis(course.layers, "Layer"), across, scale)
    grey = " A grey cell has no score." if np.isnan(course.values).any() else ""
    if not course.clusters:
        return replace(chart, caption="These scores were not tested, for lack of subjects." + grey)
    if not course.has_peak.any():
        return replace(chart, caption="A map without an outline has no cluster with p < 0.05." + grey)
    outline = Curve(_OUTLINED, Style("#000000", width=0.9, marker="none"), *_outline(course.clusters.is_clear, bounds))
    return replace(chart, outline=outline, caption="An outline does not show when an effect begins or ends." + grey)


def _outline(is_inside: Mask, bounds: Floats) -> tuple[Floats, Floats]:
    """Trace the border between the cells inside and those outside. NaN lifts the pen between two straight pieces."""
    padded = np.pad(is_inside, 1)
    columns, tops, bottoms = _stretches(np.diff(padded, axis=1).T)
    upright = np.array([[bounds[columns], bounds[columns]], [tops - 0.5, bottoms - 0.5]])
    rows, lefts, rights = _stretches(np.diff(padded, axis=0))
    level = np.array([[bounds[lefts], bounds[rights]], [rows - 0.5, rows - 0.5]])
    x, y = np.concatenate([upright, level], -1)
    lift = np.full(x.shape[1], np.nan)
    return np.vstack([x, lift]).T.ravel(), np.vstack([y, lift]).T.ravel()


def _stretches(is_border: Mask) -> tuple[Integers, Integers, Integers]:
    """Give the row, the start and the stop of each stretch of marked cells. The rows have one cell of padding."""
    rows, changes = np.nonzero(np.diff(is_border))
    return rows[::2], changes[::2], changes[1::2]


def _curves(course: Course, rows: pd.DataFrame, shown: Shown, others: Sequence[Curve], table: str) -> Lines:
    """Chart each layer's score over time, with the noise ceilings."""
    times = course.times
    names = _names(times)
    curves = [_zero(times), *_ceilings(rows[rows["layer"] == course.layers[0]], shown, times)]
    indices = {layer: of_layer.index.tolist() for layer, of_layer in rows.groupby("layer")} if table else {}
    width = 1.1 if len(course.layers) <= 20 else 0.6
    for layer, depth, values in zip(course.layers, course.depths, course.values, strict=True):
        style = depth_style(depth)._replace(marker="none", width=width)
        curves.append(Curve(layer, style, times.values, values, names, rows=indices.get(layer, ()), is_in_legend=False))
    key = DEPTH_KEY if len(course.layers) > 1 else None
    return Lines("", _time_axis(times), Axis(shown.statistic), [*curves, *others], table, key=key)


def _zero(times: Times) -> Curve:
    return Curve("0", Style(GREY, width=0.5, marker="none"), times.values[[0, -1]], np.zeros(2), is_in_legend=False)


def _ceilings(rows: pd.DataFrame, shown: Shown, times: Times) -> list[Curve]:
    """Draw each noise ceiling that one layer's rows have: a range as a shaded shape, and a single value as a line."""
    curves = []
    for position, (label, columns) in enumerate(shown.ceilings.items()):
        low, *high = (grid_of(rows, column, times) for column in columns)
        if not (is_known := np.isfinite(low)).any():
            continue
        if high:
            shape = Style(GREY, width=0.4, opacity=0.5, marker="none", fill=0.15)
            _, starts, stops = _stretches(np.pad(is_known, 1)[None])
            for part in map(slice, starts, stops):
                x, y = times.values[part], np.r_[low[part], high[0][part][::-1]]
                curves.append(Curve(label, shape, np.r_[x, x[::-1]], y, is_in_legend=bool(part.start == starts[0])))
        else:
            # A value between two gaps would not show as a line.
            style = reference_style(position)._replace(marker="none" if is_known.all() else "open")
            curves.append(Curve(label, style, times.values, low, _names(times)))
    return curves


def areas_sections(charts: Sequence[AreaChart], times: Times, _: TableReader) -> list[PageSection]:
    """Chart some statistics of the areas over time. Each labelling has a figure of its own."""
    sections = []
    for chart in charts:
        by_labelling = {str(by): rows for by, rows in chart.rows.groupby("by", sort=False)}
        chart_choices = []
        figures = []
        for position, (by, rows) in enumerate(by_labelling.items()):
            if rows["value"].notna().any():
                lines = _of_areas(chart, by, rows, times)
                when = {LABELLING.title: [by]} if len(by_labelling) > 1 else {}
                chart_choices.append(ChartChoice(lines, f"the brain, by {by}", when))
                title = short(f"{chart.title} over time, by {by}", 110)
                figures.append(Figure(f"{chart.stem}-{by}" if position else chart.stem, title, [lines]))
        sections.append(PageSection(f"{chart.title} over time, in the brain", chart.note, chart_choices, figures))
    return sections


def _of_areas(chart: AreaChart, by: str, rows: pd.DataFrame, times: Times) -> Lines:
    """Chart each area under one labelling. A thick line under the curves marks the times of its clusters."""
    areas = rows["area"].unique().tolist()
    values, lows, highs = (grid_of(rows, column, times, area=areas) for column in ("value", "low", "high"))
    has_bands = bool(chart.interval) and len(areas) <= _MOST_BANDS and bool(np.isfinite(lows).any())
    drawn = [values, lows, highs] if has_bands else [values]
    reference = chart.references[by] if chart.references else None
    bottom = float(np.nanmin([*(np.nanmin(each) for each in drawn), reference.low if reference else 0]))
    step = 0.04 * (float(np.nanmax(drawn)) - bottom)
    is_clear = {
        course.layers[0]: course.clusters.is_clear[0]
        for course in chart.courses
        if course.clusters and course.whose.group == by and course.has_peak.any()
    }
    curves = [] if reference else [_zero(times)]
    for position, area in enumerate(areas):
        style = Style(PALETTE[position % len(PALETTE)], marker="filled" if len(times.values) <= 30 else "none")
        ends = (lows[position], highs[position]) if has_bands and np.isfinite(lows[position]).any() else (None, None)
        label = "Brain" if area == WHOLE else area
        curves.append(Curve(label, style, times.values, values[position], _names(times), *ends))
        if area in is_clear:
            height = np.where(np.repeat(is_clear[area], 2), bottom - step * (1 + [*is_clear].index(area)), np.nan)
            x = np.repeat(_bounds(times), 2)[1:-1]
            mark = style._replace(width=2.5, marker="none")
            curves.append(Curve(f"{label}: {_OUTLINED.lower()}", mark, x, height, is_in_legend=False))
    axis = _time_axis(times)._replace(low=float(_bounds(times)[0]), high=float(_bounds(times)[-1]))
    lines, _ = reference_marks([reference] if reference else [], axis)
    captions = ["Thick lines under the curves mark clusters with p < 0.05."] if is_clear else []
    captions += ["A time without a point has no value."] if np.isnan(values).any() else []
    captions += [chart.caption] if chart.caption else []
    interval = chart.interval if has_bands else ""
    return Lines("", axis, Axis(chart.title), [*curves, *lines], interval=interval, caption=" ".join(captions))
