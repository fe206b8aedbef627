"""`decode` on held-out images: in folds, or in a fixed test set."""

import numpy as np

from invariscope.analysis.base import Findings
from invariscope.analysis.decode.areas import DecodedAreas, area_findings, key_of
from invariscope.analysis.decode.confusions import confusions
from invariscope.analysis.decode.tasks import ACCURACY, TABLE, DecodeOptions, DecodingTask, read_out_everything
from invariscope.analysis.holding_out import (
    check_classes_are_trained,
    check_no_sources_are_shared,
    generalises_over,
    hold_out,
    methods_sentences,
    references_for,
)
from invariscope.errors import InputError, notify, some
from invariscope.io.frames import Row
from invariscope.representations.collection import Representations
from invariscope.representations.labellings import Labelling
from invariscope.representations.recordings import BrainData
from invariscope.scores.areas import AreaScore
from invariscope.scores.descriptions import LABELLING, Caption, Reference
from invariscope.scores.ranking import WITHIN_FOLDS
from invariscope.scores.scores import Scores
from invariscope.stats import influence, ridge
from invariscope.stats.accuracy import mean_accuracy
from invariscope.stats.arrays import Integers


def decode_held_out(
    layers: Representations, brain: BrainData | None, pictures: Integers, options: DecodeOptions
) -> Findings:
    """Fit a read-out of each labelling to each layer and each brain area, and score it on held-out images."""
    tasks = [_task(by, layers, pictures, options) for by in options.by]
    read_out_everything(layers, brain, tasks, options)
    slices = [_scores(task, options) for task in tasks] if layers.models else []
    jackknife = influence.METHODS.format(cases=generalises_over(options))
    choice = [WITHIN_FOLDS] if any(each.has_choice for each in slices) else []
    return Findings(
        scores=[Scores.stack(slices)] if slices else [],
        tables={
            "predictions": [row for task in tasks for row in _prediction_rows(task, layers, bool(brain))],
            "folds": [{**row, "by": task.by} for task in tasks for row in task.held.rows(layers)],
        },
        methods=[*methods_sentences(tasks[0].held, options, is_stratified=True), ridge.METHODS],
        statistics_methods=[f"{jackknife}. The intervals had the form of Wilson's.", *choice],
        citations=references_for(options),
    ).then(
        area_findings([_decoded_areas(task, options) for task in tasks], layers.models, options),
        Findings(sections=lambda _: confusions(tasks, layers.models)),
    )


def _task(by: str, layers: Representations, pictures: Integers, options: DecodeOptions) -> DecodingTask:
    """Read one labelling, and make its folds. Refuse folds that leave a class with nothing to learn from."""
    of_all = layers.labellings.get("--by", by)
    images = np.flatnonzero((of_all.codes >= 0) & (pictures >= 0))
    codes = np.full(len(pictures), -1)
    names, codes[images] = of_all.among(images)  # a recording may lack some classes
    labelling = Labelling(names, codes)
    if len(names) < 2:
        raise InputError(f"--by {by} has one value, so there is nothing to decode. Choose another column.")
    held = hold_out(layers, options, np.where(codes >= 0, pictures, -1), codes)
    labels = codes[held.images]
    check_classes_are_trained(held, by, labelling, options)
    check_no_sources_are_shared(layers, held, by, labelling, options)
    if untested := [names[k] for k in np.setdiff1d(labels, labels[held.split.folds >= 0])]:
        notify(f"The test set lacks these values of {by}, so the accuracy is a mean over the others: {some(untested)}.")
    return DecodingTask.of(by, names, labels, held)


def _scores(task: DecodingTask, options: DecodeOptions) -> Scores:
    """Hand over each layer's accuracy for one labelling, with the level of chance and each model's held-out score."""
    chance = Reference("Chance", task.chance, words=f"chance for {len(task.names)} labels")
    question = f"How well can {' or '.join(options.by)} be read out of each model?"
    best_at = f"tells the values of {task.by} apart best at"
    return Scores.of(
        TABLE,
        ACCURACY,
        task.estimates,
        Caption(f"new {generalises_over(options)}", best_at, [chance], [task.held.sentence], question=question),
        at={LABELLING: task.by},
        shared_cells=_shared_cells(task),
        held_out=task.held_out(options.seed),
    )


def _shared_cells(task: DecodingTask) -> Row:
    return {"chance": task.chance, "n_images": int((task.held.split.folds >= 0).sum()), "n_classes": len(task.names)}


def _decoded_areas(task: DecodingTask, options: DecodeOptions) -> DecodedAreas:
    """Average each area's accuracy for one labelling over its subjects."""
    areas = []
    for area, fits in task.areas.items():
        by_subject = {subject: fit.accuracy for subject, fit in fits.items()}
        areas.append(AreaScore(area, by_subject, mean_accuracy(list(by_subject.values()))))
    return DecodedAreas(task.by, areas, task.areas, _shared_cells(task), generalises_over(options))


def _prediction_rows(task: DecodingTask, layers: Representations, has_subjects: bool) -> list[Row]:
    """List what each layer's read-out, and each subject's, took each held-out image for."""
    read_outs = [(key, None, predictions) for key, predictions in task.predictions.items()]
    of_areas = [
        (key_of(area), each, fit.predictions) for area, fits in task.areas.items() for each, fit in fits.items()
    ]
    ids = layers.stimuli.ids
    rows: list[Row] = []
    for key, subject, predictions in [*read_outs, *of_areas]:
        last_cells = {"depth": layers.depths.get(key[::2])} | ({"subject": subject} if has_subjects else {})
        for row, label, predicted in zip(task.held.images, task.labels, predictions, strict=True):
            if predicted >= 0:
                labels = {"label": task.names[label], "predicted": task.names[predicted]}
                rows.append({**key._asdict(), "by": task.by, "id": ids[row], **labels, **last_cells})
    return rows
