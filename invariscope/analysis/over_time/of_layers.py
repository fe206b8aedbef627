"""When each model matches the brain: the findings that follow from the layers' scores at all times."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from invariscope.analysis.base import Findings
from invariscope.analysis.brain_words import AREA
from invariscope.analysis.over_time import words
from invariscope.analysis.over_time.best_times import TABLE as BEST_TIMES
from invariscope.analysis.over_time.charts import Shown, layers_sections
from invariscope.analysis.over_time.courses import (
    CLUSTERS,
    Course,
    OfSubjects,
    by_map,
    grid_of,
    tables_of,
    tested_over_subjects,
)
from invariscope.report.answers import Answer, Question, main_models, name_of
from invariscope.report.curves import Models
from invariscope.report.styles import short
from invariscope.scores.ranking import verdict_on
from invariscope.scores.scores import Scores
from invariscope.stats.clusters import fishers_z
from invariscope.store.records import WHOLE

FAMILY = "all maps of the same model"
SLOPE = "The slope of those times over the layers' relative depth was fitted by least squares, in each resample too."
_DIRECTIONS = {"higher": "later", "lower": "earlier", "unclear": "unclear"}


class Tested(NamedTuple):
    """The maps of all models, with how they were tested."""

    courses: Sequence[Course]
    methods: Sequence[str]
    scope: str
    """A sentence that says what the clusters and the intervals speak of."""


def by_flipping_signs(
    courses: Sequence[Course], subjects: pd.DataFrame, n_flips: int, seed: int, are_correlations: bool = True
) -> Tested:
    """Test some maps over the subjects. `subjects` is the numeric table of their own scores."""
    rows = dict(by_map(subjects))
    own_maps = []
    for course in courses:
        names = rows[course.whose]["subject"].unique().tolist()
        scores = grid_of(rows[course.whose], "score", course.times, subject=names, layer=course.layers)
        own_maps.append(OfSubjects(names, scores, fishers_z(scores) if are_correlations else scores))
    courses = tested_over_subjects(courses, own_maps, n_flips, seed)
    flipped = {name for course, own in zip(courses, own_maps, strict=True) if course.clusters for name in own.names}
    if not flipped:
        return Tested(courses, [], "")
    what = "each map of layers × times" + (", with the subjects' scores as Fisher's z," if are_correlations else "")
    methods = words.flips_in_methods(what, "layers and times", FAMILY, len(flipped), n_flips)
    methods += [words.peaks_in_methods("each layer", "the subjects"), SLOPE]
    return Tested(courses, methods, "Clusters and slopes are for new subjects on these images.")


def findings_of_layers(
    tested: Tested, ranked: Sequence[Scores], shown: Shown, question: str, models: Models
) -> Findings:
    """Give the clusters, the peaks, the maps and the answer. `ranked` has each area's scores at the best times."""
    return Findings(
        timed_tables=tables_of(tested.courses),
        sections=partial(layers_sections, tested.courses, shown, models),
        answer=_answer(tested, question, models),
        statistics_methods=tested.methods,
        citations=words.CITATIONS if tested.methods else (),
    ).then(Findings([Scores.stack(ranked)] if ranked else [], contrasts=[], only_shown=[BEST_TIMES.name]))


def _answer(tested: Tested, question: str, models: Models) -> Answer:
    """Give each model's heaviest cluster in each area, and whether its deeper layers peak later."""
    if not any(course.clusters for course in tested.courses):
        return Answer(remarks=[words.too_few_subjects("match over time")])
    names = {model.label: name_of(model) for model in main_models(models)}
    best: dict[tuple[str, str], Course] = {}
    for course in sorted(tested.courses, key=lambda each: -np.nanmax(each.values, initial=-1)):
        if course.whose.model in names:
            best.setdefault(course.whose[::2], course)
    rows = [_row(course, names) for course in best.values()]
    leader = next((course for course in best.values() if course.has_peak.any()), None)
    has_any = any(course.has_peak.any() for course in tested.courses if course.whose.model in names)
    sentences = _of_leader(leader, names) if leader else [] if has_any else ["No cluster has p below 0.05."]
    sentences += [words.untested_in_words(tested.courses), tested.scope]
    header = ["brain area", "model", "features", "largest cluster", "p", "deeper layers peak", "slope", "95% interval"]
    opens_on = {AREA.title: leader.whose.group} if leader else {}
    return Answer([Question.of(question, header, rows, sentences, f"{CLUSTERS}.csv")], opens_on=opens_on)


def _row(course: Course, names: Mapping[str, str]) -> list[str]:
    """Make one map's row of the answer."""
    model, features, area = course.whose
    of_slope = ["", "", ""]
    if slope := course.slope():
        value, low, high = map(words.significant, slope)
        of_slope = [_DIRECTIONS[verdict_on(*slope)], value, f"{low} to {high}"]
    return ["" if area == WHOLE else short(area), names[model], features, *words.largest_cluster(course), *of_slope]


def _of_leader(course: Course, names: Mapping[str, str]) -> list[str]:
    """Describe the best map that has a cluster."""
    where = "" if course.whose.group == WHOLE else f" in {short(course.whose.group)}"
    sentences = [
        f"For {names[course.whose.model]}{where}, the scores lie above chance, {words.in_a_cluster(course)}.",
        words.ENDS_ARE_NOT_TESTED,
    ]
    if slope := course.slope():
        direction = _DIRECTIONS[verdict_on(*slope)]
        verb = "do not clearly peak later or earlier" if direction == "unclear" else f"peak {direction}"
        unit = f", in {course.times.unit}," if course.times.unit else ""
        sentences.append(
            f"The deeper layers of {names[course.whose.model]} {verb}. "
            f"The slope is the change in the peak's time{unit} from depth 0 to 1."
        )
    elif len(course.layers) > 1:
        sentences.append("There is no slope of the peaks over depth: it takes three layers with an interval.")
    return sentences
