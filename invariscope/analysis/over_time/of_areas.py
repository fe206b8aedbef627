"""A brain area's own statistic over time, such as its invariance: its clusters, its peak, its answer and its chart."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from invariscope.analysis.base import Findings
from invariscope.analysis.brain_words import generalises_to
from invariscope.analysis.over_time import words
from invariscope.analysis.over_time.charts import AreaChart, areas_sections
from invariscope.analysis.over_time.courses import (
    CLUSTERS,
    N_FLIPS,
    Course,
    OfSubjects,
    Whose,
    grid_of,
    tables_of,
    tested_over_subjects,
)
from invariscope.report.answers import MOST_ROWS, Answer, Question, value_and_interval
from invariscope.report.styles import short
from invariscope.representations.recordings import BrainData
from invariscope.representations.times import Times
from invariscope.scores.descriptions import TIME
from invariscope.stats.arrays import Mask, mean_of_present
from invariscope.store.records import BRAIN, WHOLE

_MOST_COLUMNS = 4


class AreaStatistic(NamedTuple):
    """What is tested of each area."""

    name: str
    """Its name within a sentence."""
    subjects: pd.DataFrame
    """A numeric table with each subject's value as `score`, beside `by`, `group`, `subject` and `time`."""
    chance: Mapping[str, float]
    """By labelling, the value with nothing to find."""
    thin: Mapping[str, Mask] | None = None
    """By area, the times that have too few data to be a peak."""


def courses_of_areas(statistic: AreaStatistic, kind: str, times: Times, n_flips: int, seed: int) -> list[Course]:
    """Average each area's subjects under each labelling, and test those areas that have enough."""
    courses = []
    own_maps = []
    for (by, area), rows in statistic.subjects.groupby(["by", "group"], sort=False):
        names = rows["subject"].unique().tolist()
        scores = grid_of(rows, "score", times, subject=names)[:, None]
        own_maps.append(OfSubjects(names, scores, scores - statistic.chance[str(by)]))
        whose = Whose(BRAIN, kind, str(by))
        courses.append(
            Course(
                whose,
                [str(area)],
                np.full(1, np.nan),
                times,
                mean_of_present(scores),
                (statistic.thin or {}).get(str(area)),
            )
        )
    return tested_over_subjects(courses, own_maps, n_flips, seed)


def findings_of_areas(
    statistic: AreaStatistic,
    courses: Sequence[Course],
    charts: Sequence[AreaChart],
    question: str,
    notes: Sequence[str],
    n_flips: int = N_FLIPS,
) -> Findings:
    """Give the areas' clusters, peaks, charts and answer. Without a test, the answer lists the first chart's values."""
    tested = {course.layers[0] for course in courses if course.clusters}
    methods = []
    if tested:
        n_subjects = statistic.subjects.loc[statistic.subjects["group"].isin(tested), "subject"].nunique()
        what = f"each area's {statistic.name} against chance over time"
        methods = words.flips_in_methods(what, "times", "all areas and labellings", n_subjects, n_flips)
        methods.append(words.peaks_in_methods("each area", "the subjects"))
        answer = Answer([_of_clusters(statistic.name, courses, question)])
    else:
        most = int(statistic.subjects.groupby(["by", "group"])["subject"].nunique().max())
        answer = listed_over_time(
            charts[0], courses[0].times, question, [words.too_few_subjects(statistic.name, most), *notes]
        )
    return Findings(
        timed_tables=tables_of(courses),
        sections=partial(areas_sections, charts, courses[0].times),
        answer=answer,
        statistics_methods=methods,
        citations=words.CITATIONS if tested else (),
    )


def _of_clusters(statistic: str, courses: Sequence[Course], question: str) -> Question:
    """Give each area's heaviest cluster and its peak."""
    has_labellings = len({course.whose.group for course in courses}) > 1
    rows = []
    for course in courses:
        peak = course.peak(0)
        ends = [end for end in (peak or ())[1:] if end is not None]
        whose = [short(course.whose.group) if has_labellings else "", _name(course.layers[0], "")]
        of_peak = [course.times.written(peak[0]), _span(course.times, *ends)] if peak else ["", ""]
        rows.append([*whose, *words.largest_cluster(course), *of_peak])
    sentences = [f"No cluster of {statistic} has p below 0.05."]
    if clear := [course for course in courses if course.has_peak.any()]:
        leader = max(clear, key=lambda course: course.clusters.masses[0] if course.clusters else 0)
        by = f" by {short(leader.whose.group)}" if has_labellings else ""
        area = _name(leader.layers[0], "the brain")
        sentences = [f"In {area}, the {statistic}{by} lies above chance, {words.in_a_cluster(leader)}."]
        sentences.append(words.ENDS_ARE_NOT_TESTED)
    sentences += [words.untested_in_words(courses), "Clusters and peaks are for new subjects on these images."]
    header = ["label", "brain area", "largest cluster", "p", "peak", "95% interval"]
    return Question.of(question, header, rows, sentences, f"{CLUSTERS}.csv")


def listed_over_time(chart: AreaChart, times: Times, question: str, sentences: Sequence[str]) -> Answer:
    """List the first few areas' values with their intervals at evenly spaced times, under the first labelling."""
    every = -(-len(times.values) // MOST_ROWS)
    shown = times.values[(len(times.values) - 1) % every // 2 :: every]
    first = chart.rows[chart.rows["by"] == chart.rows["by"].iloc[0]]
    by_area = {str(area): rows.set_index(TIME).reindex(shown) for area, rows in first.groupby("area", sort=False)}
    columns = [[times.written(time) for time in shown]]
    header = ["time"]
    for area, rows in list(by_area.items())[:_MOST_COLUMNS]:
        cells = [value_and_interval(*row) for row in rows[["value", "low", "high"]].itertuples(index=False)]
        columns += map(list, zip(*cells, strict=True))
        header += [_name(area, chart.title.lower()), "95% interval"]
    rows_shown = [list(row) for row in zip(*columns, strict=True)]
    found = Question.of(question, header, rows_shown, sentences, f"{chart.table}.csv")
    if every > 1 or len(by_area) > _MOST_COLUMNS or len(first) < len(chart.rows):
        found = found._replace(footnote=f"This is a selection. {chart.table}.csv has all rows.")
    return Answer([found])


def _span(times: Times, low: float, high: float) -> str:
    """Write the ends of a peak's interval. Where they are one time, that is all that the recording can resolve."""
    return times.written(low, high) if low < high else "within one step"


def interval_in_words(cases: str, brain: BrainData) -> str:
    """Say what the areas' bands speak of."""
    scopes = {generalises_to(cases, len(subjects)) for subjects in brain.by_area.values()}
    return f"95% interval at each time, for {scopes.pop() if len(scopes) == 1 else f'new {cases}'}"


def _name(area: str, without_areas: str) -> str:
    return without_areas if area == WHOLE else short(area)
