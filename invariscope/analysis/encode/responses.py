"""Fits a read-out of each recorded unit to each layer, and scores it on held-out images."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from invariscope.analysis.base import Findings
from invariscope.analysis.brain_words import AREA, generalises_to
from invariscope.analysis.encode.unit_tables import ByUnit, Fitted, subject_rows, unit_arrays, unit_rows
from invariscope.analysis.encode.words import readout_methods, statistics_methods
from invariscope.analysis.holding_out import HoldOut, generalises_over, hold_out, references_for
from invariscope.analysis.readouts import fit_every_layer
from invariscope.analysis.refitting import saved_model
from invariscope.config.analyses import BaselineOptions, BrainOptions, DeviceOptions, ReadoutOptions
from invariscope.config.fields import option
from invariscope.errors import InputError, counted, notify
from invariscope.io import progress
from invariscope.io.frames import Row
from invariscope.representations.collection import Representations
from invariscope.representations.recordings import BrainData
from invariscope.representations.units import Subject
from invariscope.scores.descriptions import Caption, Reference, ScoreTable, Statistic
from invariscope.scores.ranking import held_out_in_folds
from invariscope.scores.scores import Scores
from invariscope.stats.arrays import Floats, Integers, mean_of_present
from invariscope.stats.choosing import BestInEachFold
from invariscope.stats.influence import Influence
from invariscope.stats.predictivity import (
    LEAST_FOLD,
    BestForEachUnit,
    EncodedFold,
    Folds,
    SubjectScores,
    can_score,
    encode_folds,
    mean_over_subjects,
    subject_scores,
)
from invariscope.stats.ridge import KeptSolvers
from invariscope.stats.splits import Cases
from invariscope.store.records import WHOLE, Key

TABLE = ScoreTable(
    "encoding",
    "Predicting the responses",
    "The correlation between each unit's predicted and measured responses to held-out images, averaged over the units.",
    columns=(
        *Key._fields,
        "depth",
        "group",
        "score",
        "ci_low",
        "ci_high",
        "ceiling",
        "normalised",
        "n_units",
        "n_images",
    ),
)
MEAN_R = Statistic(
    "mean r", -1, 1, words="the correlation between a unit's predicted and measured responses, averaged over the units"
)
_QUESTION = "How well does each model predict the recorded units?"
_KEPT_BYTES = 2**28
"""Mean responses of up to this size stay in memory. Larger ones are averaged anew for each fit, block by block."""

Chosen = Mapping[str, Sequence[SubjectScores]]
"""Holds, for each model, the scores of each subject when the layer is chosen within each fold."""


class EncodeOptions(DeviceOptions, ReadoutOptions, BaselineOptions, BrainOptions):
    """The options of `encode`."""

    save_model: bool = option(False, "", "also save the best layer's fit, so that the folder is a --model for `run`")


class FoldFits(NamedTuple):
    """One layer's fits in one fold, for all subjects of one area."""

    fits: Mapping[Subject, EncodedFold]
    held: HoldOut


Choices = Mapping[tuple[str, str], BestInEachFold[FoldFits]]
"""Holds, for each model and area, the fits that each fold has chosen so far."""


def encode_responses(
    layers: Representations,
    brain: BrainData,
    pictures: Integers,
    options: EncodeOptions,
    solvers: KeptSolvers | None = None,
    of_all_times: Choices | None = None,
) -> Findings:
    """Encode the responses at one time.

    Args:
        layers, brain, options: what is fitted, and how.
        pictures: for each image of the run, a number that its copies share.
        solvers: the decompositions that earlier times have made.
        of_all_times: is offered the fits of its models and areas too, so that a time is chosen with the layer.
    """
    ids = layers.stimuli.ids
    keep = brain.bytes_of_means <= min(_KEPT_BYTES, layers.work.spare_bytes)
    subjects = [Subject(recording, keep) for recording in brain.recordings]
    images = np.unique(np.concatenate([subject.images for subject in subjects]))
    pictures = np.where(np.isin(np.arange(len(ids)), images), pictures, -1)
    held = hold_out(layers, options, pictures)
    _check_folds(subjects, held, options)
    fitted, held_out, by_unit = _fit(layers, subjects, held, solvers or KeptSolvers(), of_all_times)
    parts = _scored_together(held, options)
    n_folds = 1 if held.split.is_grouped else len(held.split.fold_numbers()) // len(parts)
    ceilings = [subject.ceilings(parts, n_folds) for subject in subjects]
    scores = [_scores(area, subjects, ceilings, fitted, held_out, held, options) for area in brain.by_area]
    unit_scores = {model: [of_subject.units for of_subject in each] for model, each in held_out.items()}
    model = (
        saved_model(layers, scores, subjects, held, unit_scores, options.out)
        if options.save_model and options.out
        else Findings()
    )
    return Findings(
        scores=[Scores.stack(scores)],
        tables={
            "units": unit_rows(subjects, ceilings, fitted, by_unit, layers),
            "subjects": subject_rows(subjects, fitted, layers),
            "folds": held.rows(layers),
        },
        arrays={"encoding": unit_arrays(subjects, fitted)},
        methods=readout_methods(scores, brain, held, options),
        statistics_methods=statistics_methods(scores, brain.most_subjects, options),
        citations=references_for(options),
    ).then(model)


def _check_folds(subjects: Sequence[Subject], held: HoldOut, options: EncodeOptions) -> None:
    """Refuse folds of which one has too few of a subject's pictures for a correlation."""
    for subject in subjects:
        split = held.split.among(np.searchsorted(held.images, subject.images))
        if not split.fold_numbers() or not all(can_score(split, fold) for fold in split.fold_numbers()):
            count = len(np.unique(split.pictures))
            most = count // LEAST_FOLD
            advice = f"Pass --folds {min(5, most)}." if most > 1 else "It takes more pictures."
            if options.test or options.sources:
                advice = "Choose another --test." if options.test else "Pass fewer --folds, or other --groups."
            whose = f" of subject {subject.recording.subject}" if len(subjects) > 1 else ""
            raise InputError(
                f"{count} pictures{whose} are too few for these folds: a correlation needs {LEAST_FOLD} in each that "
                f"is held out, and as many others to train on.\n{advice}"
            )


def _scored_together(held: HoldOut, options: EncodeOptions) -> list[Integers]:
    """List the sets of images within which the responses vary as they do for the score, by their rows in the run.

    Those are the folds that a column names. Random folds are all like the whole, and those of `--groups` are pooled.
    """
    if held.split.is_grouped or options.folds.isdecimal():
        return [held.images[held.split.folds >= 0]]
    return [held.images[held.split.folds == fold] for fold in held.split.fold_numbers()]


def _fit(
    layers: Representations,
    subjects: Sequence[Subject],
    held: HoldOut,
    solvers: KeptSolvers,
    of_all_times: Choices | None,
) -> tuple[Fitted, Chosen, ByUnit]:
    """Score every unit of every subject on each layer.

    Returns:
        The layers' scores; each model's with a layer that is chosen within each fold for each brain area; and the same
        with a layer for each unit.
    """
    n_units = sum(len(subject.units) for subject in subjects)
    fitted = {}
    held_out = {}
    by_unit = {}
    areas = defaultdict(list)
    for position, subject in enumerate(subjects):
        areas[subject.recording.area].append(position)

    def scored(position: int, folds: Folds) -> SubjectScores:
        return subject_scores(folds, subjects[position], held.images, held.split)

    def fit(gram: Floats) -> list[Folds]:
        """Fit all units to one layer."""
        with progress.share_bar(n_units, desc="This layer", delay=5, leave=False) as bar:
            return encode_folds(gram, subjects, held.images, held.split, bar.update, layers.work.device, solvers)

    by_layer = fit_every_layer(layers, "Encoding", fit, [EncodedFold, Influence, Cases])
    for model, of_model in itertools.groupby(by_layer, lambda pair: pair[0].model):
        chosen = {area: BestInEachFold[dict[int, EncodedFold]]() for area in areas}
        by_kind: dict[str, list[BestForEachUnit]] = defaultdict(lambda: [BestForEachUnit() for _ in subjects])
        for key, by_subject in of_model:
            for best, folds in zip(by_kind[key.features], by_subject, strict=True):
                best.offer(folds)
            fitted[key] = [scored(position, folds) for position, folds in enumerate(by_subject)]
            for (area, members), fold in itertools.product(areas.items(), held.split.fold_numbers()):
                if fits := {member: by_subject[member][fold] for member in members if fold in by_subject[member]}:
                    error = float(mean_of_present([fit.error for fit in fits.values()]))
                    chosen[area].offer(fold, fits, error)
                    if of_all_times and (model, area) in of_all_times:
                        of_fold = FoldFits({subjects[member]: fit for member, fit in fits.items()}, held)
                        of_all_times[model, area].offer(fold, of_fold, error)
        held_out[model] = [
            scored(n, {fold: fits[n] for fold, fits in chosen[subject.recording.area].items() if n in fits})
            for n, subject in enumerate(subjects)
        ]
        for kind, choices in by_kind.items():
            by_unit[model, kind] = [
                best.scores(subject, held.images, held.split) for best, subject in zip(choices, subjects, strict=True)
            ]
    if any(np.isnan(scores.units).any() for each in fitted.values() for scores in each):
        notify(
            "Some units have too few images, or vary in no fold in which their prediction does. They have no score, "
            "and are left out of the mean."
        )
    return fitted, held_out, by_unit


def _scores(
    area: str,
    subjects: Sequence[Subject],
    ceilings: Sequence[Floats],
    fitted: Fitted,
    held_out: Chosen,
    held: HoldOut,
    options: EncodeOptions,
) -> Scores:
    """Hand over each layer's mean score for one brain area, with the area's noise ceiling if it has one."""
    members = {position: subject for position, subject in enumerate(subjects) if subject.recording.area == area}
    estimates = {key: mean_over_subjects([each[position].mean for position in members]) for key, each in fitted.items()}
    chosen = {model: mean_over_subjects([each[n].mean for n in members]) for model, each in held_out.items()}
    n_units = sum(len(subject.units) for subject in members.values())
    shown = np.concatenate([subject.images for subject in members.values()])
    n_images = len(np.intersect1d(shown, held.images[held.split.folds >= 0]))
    ceiling = float(np.mean([mean_of_present(ceilings[position]) for position in members]))
    details: dict[Key, Row] = {key: {"ceiling": None, "normalised": None} for key in estimates}
    references = []
    notes = [held.sentence, "There is no noise ceiling: it takes repeats in every subject."]
    if not np.isnan(ceiling):
        for key, estimate in estimates.items():
            details[key] = {"ceiling": ceiling, "normalised": estimate.value / ceiling if ceiling else np.nan}
        references = [Reference("Noise ceiling", ceiling, words=f"the noise ceiling of the {counted(n_units, 'unit')}")]
        notes = [held.sentence]
    best_at = f"predicts {'the responses' if area == WHOLE else area} best at"
    return Scores.of(
        TABLE,
        MEAN_R,
        estimates,
        Caption(
            generalises_to(generalises_over(options), len(members)), best_at, references, notes, question=_QUESTION
        ),
        at={AREA: area},
        shared_cells={"n_units": n_units, "n_images": n_images},
        cells=details,
        held_out=held_out_in_folds(estimates, chosen, options.seed),
    )
