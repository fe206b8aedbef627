"""`encode` for a recording over time. Each time has read-outs of its own."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from invariscope.analysis.base import Findings
from invariscope.analysis.encode.responses import MEAN_R, TABLE, EncodeOptions, FoldFits, encode_responses
from invariscope.analysis.holding_out import HoldOut
from invariscope.analysis.over_time.best_times import N_CANDIDATES, BestTimes
from invariscope.analysis.over_time.charts import Shown
from invariscope.analysis.over_time.courses import N_FLIPS, courses_of_layers
from invariscope.analysis.over_time.each_time import at_each_time
from invariscope.analysis.over_time.of_layers import by_flipping_signs, findings_of_layers
from invariscope.errors import notify, some
from invariscope.io.frames import numeric
from invariscope.representations.collection import Representations
from invariscope.representations.recordings import BrainData
from invariscope.representations.units import Subject
from invariscope.scores.ranking import WITHIN_FOLDS
from invariscope.stats.arrays import Integers
from invariscope.stats.choosing import BestInEachFold, chosen_in_folds
from invariscope.stats.estimates import Estimate
from invariscope.stats.predictivity import EncodedFold, mean_over_subjects, subject_scores
from invariscope.stats.ridge import KeptSolvers

_SHOWN = Shown(TABLE.name, "Predicting the responses over time", "time", MEAN_R.title, {"Noise ceiling": ["ceiling"]})
_CHOICE = [
    f"{WITHIN_FOLDS} Each unit's error was divided by its variance for that choice.",
    f"The time was chosen together with the layer, and the errors were drawn for each model's {N_CANDIDATES} highest "
    "scores.",
]


def encode_over_time(layers: Representations, brain: BrainData, pictures: Integers, options: EncodeOptions) -> Findings:
    """Fit every time alone, and choose each model's layer and time within each fold."""
    assert brain.times
    solvers = KeptSolvers(layers.work.spare_bytes // 2)
    best: dict[str, BestTimes] = defaultdict(partial(BestTimes, brain.times))
    chosen: dict[tuple[str, str], BestInEachFold[FoldFits]] = defaultdict(BestInEachFold)
    # By time, the areas and subjects in which some unit varies.
    responding = {
        time: {(each.area, each.subject) for each in at_time.recordings if each.varies()}
        for time, at_time in zip(brain.times.values.tolist(), brain.at_times, strict=True)
    }
    everyone = set[tuple[str, str]]().union(*responding.values())

    def analyse(at_time: BrainData, time: float) -> Findings:
        """Fit one time, and keep what the ranking needs of it."""
        present = responding[time]
        if silent := [each for each in at_time.recordings if (each.area, each.subject) not in present]:
            notify(
                f"Left out, since no unit varies: {some(f'subject {each.subject} ({each.area})' for each in silent)}."
            )
            kept = [each for each in at_time.recordings if (each.area, each.subject) in present]
            at_time = replace(at_time, recordings=kept)
        # A time that lacks one of an area's subjects is not chosen for that area.
        lacking = {area for area, _ in everyone - present}
        whole_areas = [area for area in at_time.by_area if area not in lacking]
        choices = {(model.label, area): chosen[model.label, area] for model in layers.models for area in whole_areas}
        found = encode_responses(layers, at_time, pictures, options, solvers, choices)
        for of_area in found.scores[0].slices():
            best[of_area.group].add(of_area, time, found.tables["subjects"])
        return found

    found = at_each_time(layers, brain, options, analyse)
    ranked = []
    for area, of_area in best.items():
        held_out: dict[str, Estimate | None] = {}
        for model, candidates in of_area.candidates.items():
            estimate = _held_out(chosen[model, area])
            held_out[model] = estimate and chosen_in_folds(
                estimate, [each.estimate for each in candidates], options.seed
            )
        ranked += [of_area.scores(held_out, layers.models)] if held_out else []
    courses = courses_of_layers(numeric(found.timed_tables[TABLE.name]), brain.times)
    tested = by_flipping_signs(courses, numeric(found.timed_tables["subjects"]), N_FLIPS, options.seed)
    question = "When does each model predict the recorded units?"
    of_layers = findings_of_layers(tested, ranked, _SHOWN, question, layers.models)
    sentences = [sentence for sentence in found.statistics_methods if not sentence.startswith(WITHIN_FOLDS)]
    return replace(found, statistics_methods=sentences).then(of_layers, Findings(statistics_methods=_CHOICE))


def _held_out(chosen: Mapping[int, FoldFits]) -> Estimate | None:
    """Score the fits that the folds have chosen. There is no score if their times differ in how they were split."""
    if not chosen:
        return None
    held, *others = (each.held for each in chosen.values())
    if not all(
        np.array_equal(held.images, each.images) and np.array_equal(held.split.folds, each.split.folds)
        for each in others
    ):
        return None
    by_subject: dict[str, dict[int, tuple[Subject, EncodedFold]]] = defaultdict(dict)
    for fold, of_fold in sorted(chosen.items()):
        for subject, fit in of_fold.fits.items():
            by_subject[subject.recording.subject][fold] = subject, fit
    means = [_of_subject(folds, held) for folds in by_subject.values()]
    return None if None in means else mean_over_subjects([mean for mean in means if mean])


def _of_subject(folds: Mapping[int, tuple[Subject, EncodedFold]], held: HoldOut) -> Estimate | None:
    """Score one subject's units that vary at all the chosen times. Each image responds as at the time of its fold."""
    subjects = [subject for subject, _ in folds.values()]
    if not (units := sorted(set.intersection(*(set(subject.units) for subject in subjects)))):
        return None
    responses = np.full((len(held.images), len(units)), np.nan)
    for fold, (subject, _) in folds.items():
        is_tested = held.split.folds == fold
        responses[is_tested] = subject.standardised(held.images)[np.ix_(is_tested, _places(units, subject))]
    rows, columns = map(np.arange, responses.shape)
    recording = subjects[0].recording
    recording = replace(recording, repeats=[responses], rows=rows, positions=held.images, sessions=None)
    joined = Subject(replace(recording, columns=columns, units=units), keep=True)
    fits = {fold: fit.of_units(_places(joined.units, subject)) for fold, (subject, fit) in folds.items()}
    return subject_scores(fits, joined, held.images, held.split).mean


def _places(units: Sequence[str], subject: Subject) -> Integers:
    """Find where a subject has each of some units."""
    places = {unit: position for position, unit in enumerate(subject.units)}
    return np.array([places[unit] for unit in units])
