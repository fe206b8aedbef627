"""`compare` for a recording over time: the layers' match, and the areas' own invariance and tolerance, at each time."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from invariscope.analysis.base import Findings
from invariscope.analysis.brain_words import values_of
from invariscope.analysis.compare.across import TABLE as TOLERANCE_TABLE
from invariscope.analysis.compare.across import TolerancesAcross
from invariscope.analysis.compare.area_by_area import area_by_area
from invariscope.analysis.compare.brain_invariance import LOWER_BOUNDS, NO_LABELS, SIDE_BY_SIDE, AreaInvariances
from invariscope.analysis.compare.brain_match import TABLE, BrainMatch
from invariscope.analysis.compare.brain_match_words import choice_in_words
from invariscope.analysis.compare.layer_matches import LayerMatches
from invariscope.analysis.compare.options import CompareOptions
from invariscope.analysis.compare.shuffled_times import ShuffledTimes
from invariscope.analysis.over_time.best_times import N_CANDIDATES, BestTimes
from invariscope.analysis.over_time.charts import AreaChart, Shown, areas_sections
from invariscope.analysis.over_time.courses import courses_of_layers
from invariscope.analysis.over_time.each_time import at_each_time
from invariscope.analysis.over_time.of_areas import (
    AreaStatistic,
    courses_of_areas,
    findings_of_areas,
    interval_in_words,
    listed_over_time,
)
from invariscope.analysis.over_time.of_layers import Tested, by_flipping_signs, findings_of_layers
from invariscope.analysis.over_time.thin_times import thin_times
from invariscope.analysis.variations import ALL_LEVELS
from invariscope.errors import NoSignalError
from invariscope.io.frames import numeric
from invariscope.measures.invariance.scores import RELATIVE_INVARIANCE
from invariscope.report.styles import short
from invariscope.representations.collection import Representations
from invariscope.representations.recordings import BrainData
from invariscope.representations.times import Times
from invariscope.scores.descriptions import TIME
from invariscope.scores.scores import Scores
from invariscope.stats.across import TOLERANCE
from invariscope.stats.arrays import Floats, Mask
from invariscope.stats.choosing import chosen_on_other_half
from invariscope.stats.clusters import LEAST_SUBJECTS_FOR_FLIPS
from invariscope.stats.estimates import Estimate
from invariscope.stats.invariance import RELATIVE_COLUMNS
from invariscope.store.records import Key

_CEILINGS = {
    "Noise ceiling (subjects)": ("ceiling_low", "ceiling_high"),
    "Noise ceiling (repeats)": ("ceiling_repeats",),
}
_LOWER_BOUNDS = "Where a subject lacks repeats, its trial noise stays in, and the value is a lower bound."
_UNDEFINED = "{} is undefined where the responses do not clearly tell the {} apart."
_UNCORRECTED = "uncorrected pair invariance"


def compare_over_time(
    layers: Representations, measured: Representations, brain: BrainData, options: CompareOptions
) -> list[Findings]:
    """Analyse each time alone. What is measured of the layers alone does not depend on the time, and is done once.

    `measured` are the layers that have an invariance and a tolerance.
    """
    assert brain.times
    thin = thin_times(brain)
    match = _MatchOverTime(layers, brain, brain.times, options, thin) if layers.models else None
    no_layers = layers.without_layers()
    # Without a run, TolerancesAcross is left to refuse data that have no tolerance.
    has_own_tolerance = options.across and (not match or (brain.kind != "distance" and brain.rows_are == "image"))
    of_layers = [TolerancesAcross(measured, brain, options).findings()] if options.across and layers.models else []

    def analyse(at_time: BrainData, time: float) -> Findings:
        """Match the layers to one time's data, and measure its areas."""
        matching = match.start(at_time) if match else None
        invariances = AreaInvariances(no_layers, at_time, options)
        across = TolerancesAcross(no_layers, at_time, options) if has_own_tolerance else None
        area_by_area(at_time, options, invariances, across, matching)
        steps = [invariances.findings(), *([across.findings()] if across and across.has_areas else [])]
        if match and matching:
            steps.insert(0, match.finish(matching, time))
        if not any(step.tables for step in steps):
            raise NoSignalError(NO_LABELS)
        return Findings().then(*steps)

    found = at_each_time(layers, brain, options, analyse)
    tables = dict(found.timed_tables)
    steps = [match.findings(tables)] if match else []
    cases = "subjects" if options.leave_out == "subjects" else values_of(options.by or ["category"])
    interval = interval_in_words(cases, brain)
    if "areas" in tables:
        steps.append(_invariance(tables, brain.kind, brain.times, options, interval, thin))
        rows = AreaInvariances(measured, brain, options).layer_rows(tables["areas"]["by"].unique())
        of_layers.append(Findings(tables={SIDE_BY_SIDE: rows}))
    if TOLERANCE_TABLE.name in tables:
        has_repeats = LOWER_BOUNDS not in found.methods
        steps.insert(0, _tolerance(numeric(tables[TOLERANCE_TABLE.name]), brain.times, options, interval, has_repeats))
    return [replace(found, timed_tables=tables), *steps, *of_layers]


class _MatchOverTime:
    """Keeps, of each time's match, what the tests and the ranking over all times need."""

    def __init__(
        self, layers: Representations, brain: BrainData, times: Times, options: CompareOptions, thin: Mapping[str, Mask]
    ) -> None:
        self._thin = thin
        self._layers = layers
        self._brain = brain
        self._times = times
        self._options = options
        self._matches = LayerMatches(layers, brain, options)
        self._flips_signs = min(map(len, brain.by_area.values())) >= LEAST_SUBJECTS_FOR_FLIPS
        self._shuffled = ShuffledTimes(times, options, thin, follows_clusters=not (self._flips_signs or options.beyond))
        self._best: dict[str, BestTimes] = defaultdict(partial(BestTimes, times))
        self._on_halves: dict[str, Mapping[Key, Floats]] = {}

    def start(self, at_time: BrainData) -> BrainMatch:
        """Set up one time's match. It chooses no layers, since they are chosen together with the time."""

        def note(area: str, _: Mapping[Key, Estimate], on_halves: Mapping[Key, Floats]) -> dict[str, Estimate | None]:
            """Keep an area's scores on the halves for that choice."""
            self._on_halves[area] = on_halves
            return {}

        return BrainMatch(self._layers, at_time, self._options, self._matches, note)

    def finish(self, match: BrainMatch, time: float) -> Findings:
        """Take one time's scores, and give its findings."""
        plain, leading = match.scores()
        for of_area in leading.slices():
            if not self._thin[area := of_area.group][np.searchsorted(self._times.values, time)]:
                self._best[area].add(of_area, time, match.subject_rows, self._on_halves[area])
        self._described = leading.table, leading.statistic, leading.slices()[0].caption.question
        return match.findings((self._shuffled.add(plain, leading, time), leading))

    def findings(self, tables: dict[str, pd.DataFrame]) -> Findings:
        """Correct the p-values in these tables over all times, and give the clusters, the peaks and the ranking."""
        options = self._options
        tables[TABLE.name] = self._shuffled.with_corrected_p(tables[TABLE.name])
        table, statistic, question = self._described
        courses = courses_of_layers(numeric(tables[table.name]), self._times, self._thin)
        if self._flips_signs:
            subjects = numeric(tables["subjects"])
            subjects["score"] = subjects.get("partial", subjects["score"]) - subjects.get("chance", 0)
            if options.beyond:  # what it names has no partial score
                subjects = subjects.merge(numeric(tables[table.name])[list(Key._fields)].drop_duplicates())
            is_correlation = not options.method_used.form
            tested = by_flipping_signs(courses, subjects, options.permutations, options.seed, is_correlation)
        else:
            tested = Tested(courses, [], "") if options.beyond else self._shuffled.tested(courses)
        ranked = [self._ranked(best) for best in self._best.values() if best.candidates]
        shown = Shown(
            table.name, f"{table.title}, over time", "time", statistic.title, _CEILINGS if table == TABLE else {}
        )
        when = (
            question.replace("What does each model explain", "When does each model explain something")
            if options.beyond
            else "When is each model like the brain?"
        )
        over_all = Findings(
            statistics_methods=[
                f"p_family and p_adjusted were also corrected for all {len(self._times.values):,} times."
            ]
        )
        found = findings_of_layers(tested, ranked, shown, when, self._layers.models)
        return over_all.then(found, Findings(statistics_methods=self._choice_in_words()))

    def _ranked(self, best: BestTimes) -> Scores:
        """Choose each model's layer and time on one half of the data, and score them on the other."""
        held_out = {
            model: chosen_on_other_half(
                [each.estimate for each in own], np.array([each.on_halves for each in own]), self._options.seed
            )
            for model, own in best.candidates.items()
        }
        return best.scores(held_out, self._layers.models)

    def _choice_in_words(self) -> Sequence[str]:
        """Describe that choice for the methods."""
        return [
            *choice_in_words(self._brain, self._options),
            f"The time was chosen together with the layer. The errors were drawn for each model's {N_CANDIDATES} "
            "highest scores, and for those that were its highest on some half.",
        ]


def _invariance(
    tables: Mapping[str, pd.DataFrame],
    kind: str,
    times: Times,
    options: CompareOptions,
    interval: str,
    thin: Mapping[str, Mask],
) -> Findings:
    """Test and chart the areas' invariance. The test takes the uncorrected one, which alone exists at every time."""
    subjects = numeric(tables["brain_invariance"]).rename(columns={"uncorrected": "score"})
    subjects = subjects if options.by else subjects.assign(by="category")
    areas = numeric(tables["areas"])
    asked = list(dict.fromkeys([*(by for by in options.by or () if by in set(areas["by"])), *areas["by"]]))
    subjects, areas = (
        table.sort_values("by", key=lambda by: by.map(asked.index), kind="stable") for table in (subjects, areas)
    )
    statistic = AreaStatistic(_UNCORRECTED, subjects, dict.fromkeys(asked, 0), thin)
    courses = courses_of_areas(statistic, kind, times, options.permutations, options.seed)
    relative = AreaChart(
        RELATIVE_INVARIANCE.title,
        "invariance-over-time",
        "areas",
        areas.rename(columns=dict(zip(RELATIVE_COLUMNS, ("value", "low", "high"), strict=True))),
        interval,
        note="It has a value only where the responses clearly tell the images apart.",
        caption=_LOWER_BOUNDS if areas["identical"].isna().any() else "",
    )
    means = subjects.groupby(["by", "group", TIME], sort=False, as_index=False)[["score"]].mean()
    uncorrected = AreaChart(
        _UNCORRECTED.capitalize(),
        "uncorrected-invariance-over-time",
        "brain_invariance",
        means.rename(columns={"group": "area", "score": "value"}).assign(low=np.nan, high=np.nan),
        courses=courses,
        note="Trial noise stays in, so this also rises as the responses grow more reliable.",
    )
    charts = [uncorrected]
    notes = ["The intervals are not corrected for the number of times."]
    if areas["relative"].notna().any():
        charts.insert(0, relative)
        notes += [
            _UNDEFINED.format("Relative invariance", "images") if areas["relative"].isna().any() else "",
            relative.caption,
        ]
    question = f"When does the brain itself group the images by {short(asked[0])}?"
    return findings_of_areas(statistic, courses, charts, question, notes, options.permutations)


def _tolerance(
    table: pd.DataFrame, times: Times, options: CompareOptions, interval: str, has_repeats: bool
) -> Findings:
    """List and chart the areas' pooled tolerance."""
    names = {"layer": "area", TOLERANCE: "value", "ci_low": "low", "ci_high": "high"}
    rows = table[table["level_a"] == ALL_LEVELS].rename(columns=names)
    title = f"Tolerance across {options.across}"
    chart = AreaChart(
        title,
        "tolerance-over-time",
        TOLERANCE_TABLE.name,
        rows,
        interval,
        note=TOLERANCE_TABLE.note,
        caption="" if has_repeats else _LOWER_BOUNDS,
    )
    question = f"How tolerant is the brain to a change of {short(str(options.across))}, at each time?"
    sentences = ["Tolerance is not tested over time.", _UNDEFINED.format("It", "objects"), chart.caption]
    return Findings(
        sections=partial(areas_sections, [chart], times), answer=listed_over_time(chart, times, question, sentences)
    )
