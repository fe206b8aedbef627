"""`encode --save-model`: refits the best layer on all training images, so that it can run as a model of the units."""

import pkgutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from invariscope.analysis.base import Findings
from invariscope.analysis.holding_out import HoldOut
from invariscope.config.fitted_record import WEIGHTS
from invariscope.errors import InputError, counted, notify, some
from invariscope.report.answers import Answer, number, place
from invariscope.representations.base import LayerRepresentation
from invariscope.representations.collection import Representations
from invariscope.representations.units import Subject
from invariscope.scores.scores import Scores
from invariscope.stats.arrays import Arrays, Floats, mean_of_present
from invariscope.stats.ridge import Ridge
from invariscope.store.records import Key

_MAKE_FILES = "invariscope.pipeline.fitted_weights:fitted_files"
"""The step that needs PyTorch. It is named and not imported, so that `encode` otherwise does without."""


class DualForm(NamedTuple):
    """A read-out whose weights are still written as a weighted sum of the images' features."""

    run: Path
    """The folder of the run that measured the layer."""
    key: Key
    """The layer, as its own run names it."""
    coefficients: Floats
    """The (images, units) weight of each image's features, in the run's order. Each column sums to 0."""
    intercepts: Floats
    """Each unit's response to the mean of all images' features."""
    predictions: Floats
    """The (images, units) predictions of the fit, less the intercepts. The saved model must give these."""
    names: list[str]
    scores: Floats
    description: str


class FittedFiles(NamedTuple):
    """The content of a fitted model's files."""

    arrays: Arrays
    others: Mapping[str, bytes | Path]


def saved_model(
    layers: Representations,
    scores: Sequence[Scores],
    subjects: Sequence[Subject],
    held: HoldOut,
    unit_scores: Mapping[str, Sequence[Floats]],
    folder: Path,
) -> Findings:
    """Refit the best layer, and hand over the files of its model.

    Args:
        layers: all that were fitted.
        scores: of each brain area.
        subjects: whose units are predicted.
        held: how the images were held out.
        unit_scores: by model and subject, each unit's score with the layer chosen within each fold.
        folder: where the model will lie.
    """
    key = _best_layer(layers, scores)
    layer = layers.by_key[key]
    unit_score = np.concatenate(unit_scores[key.model])
    gram = layer.centred_gram()
    names = _unit_names(subjects)
    is_scored = np.isfinite(unit_score)
    assert gram is not None
    if not is_scored.all():
        notify(f"The saved model leaves out the units that have no score: {some(names[~is_scored])}.")
    coefficients, intercepts = _refit(gram, subjects, held, is_scored)
    units = counted(int(is_scored.sum()), "recorded unit")
    description = (
        f"This is a model of {units}, and its invariances are the model's, which the units themselves need not share. "
        f"It predicts them by ridge regression from {place(key)} of {key.model}, with a mean held-out r of "
        f"{number(unit_score[is_scored].mean(), 3)}."
    )
    if not isinstance(layer, LayerRepresentation):
        raise InputError(f"--save-model: {key.model} is no network, and so cannot be run on new images.")
    run = layer.model.measurements.run_with(key.features, key.layer)
    key_in_run = key._replace(model=layer.model.record["label"])
    order = np.argsort(layer.image_order)
    coefficients = coefficients[:, is_scored]
    about = names[is_scored].tolist(), unit_score[is_scored], description
    files: FittedFiles = pkgutil.resolve_name(_MAKE_FILES)(
        DualForm(run, key_in_run, coefficients[order], intercepts[is_scored], gram[order] @ coefficients, *about),
        folder,
    )
    return Findings(
        arrays={Path(WEIGHTS).stem: files.arrays},
        files=files.others,
        answer=Answer(
            remarks=[f"This folder is now a --model, which predicts the {units} from {place(key)} of {key.model}."]
        ),
        methods=[f"For the saved model, {place(key)} of {key.model} was fitted again on all of the training images."],
    )


def _best_layer(layers: Representations, scores: Sequence[Scores]) -> Key:
    """Find the layer with the best mean score over the brain areas. A control is taken only if there is no other."""
    signed_scores = {
        key: float(mean_of_present([each.signed_scores[key] for each in scores])) for key in scores[0].estimates
    }
    if not (keys := [key for key, merit in signed_scores.items() if np.isfinite(merit)]):
        raise InputError("--save-model: no layer has a score, so there is no model to save.")
    return max(keys, key=lambda key: (not layers.model_of(key).is_control, signed_scores[key]))


def _unit_names(subjects: Sequence[Subject]) -> np.ndarray[tuple[int], np.dtype[np.object_]]:
    """Name every unit. Its area and its subject come before its own name, if there are several."""
    parts = [(each.recording.area, each.recording.subject, unit) for each in subjects for unit in each.units]
    shown = [position for position in (0, 1) if len({part[position] for part in parts}) > 1]
    return np.array(["/".join([*(part[position] for position in shown), part[2]]) for part in parts], object)


def _refit(
    gram: Floats, subjects: Sequence[Subject], held: HoldOut, is_wanted: np.ndarray[tuple[int], np.dtype[np.bool]]
) -> tuple[Floats, Floats]:
    """Fit each wanted unit on all images that it has, except for a test set. Give the coefficients and intercepts."""
    coefficients = np.zeros((len(gram), len(is_wanted)))
    intercepts = np.zeros(len(is_wanted))
    first = 0
    has_test_set = bool((held.split.folds < 0).any())
    for subject in subjects:
        for cohort in subject.cohorts:
            if not is_wanted[first + cohort.units].any():
                continue
            split = held.split.among(np.searchsorted(held.images, cohort.images))
            shown = np.ix_(*[cohort.images] * 2)
            trains = split.sides(0)[1] if has_test_set else np.full(len(cohort.images), True)
            solver = Ridge(gram[shown], np.zeros_like(trains), split.pictures, trains=trains, sources=split.sources)
            for units, responses in cohort.blocks():
                duals, intercepts[first + units] = solver.dual_form(gram[shown], responses)
                coefficients[np.ix_(cohort.images, first + units)] = duals
        first += len(subject.units)
    return coefficients, intercepts
