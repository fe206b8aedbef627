"""`invariscope decode`: how well a label can be read out of each layer, on held-out images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from invariscope.analysis.base import Analysis, Findings
from invariscope.analysis.holding_out import (
    check_classes_are_trained,
    check_no_sources_are_shared,
    generalises_over,
    hold_out,
    methods_sentences,
    references_for,
)
from invariscope.analysis.readouts import Classifiers, find_pictures, read_out_every_layer
from invariscope.config.analyses import ReadoutOptions
from invariscope.config.fields import option
from invariscope.config.values import Distinct, Name
from invariscope.errors import InputError, notify, series, some
from invariscope.io.frames import Row
from invariscope.report.answers import place
from invariscope.report.charts import ColourScale, Figure, HeatMap, MapAxis, PageSection
from invariscope.report.curves import chart_choice_of
from invariscope.report.styles import SHARES, with_caveats
from invariscope.representations.collection import Representations
from invariscope.representations.models import MeasuredModel
from invariscope.scores.descriptions import LABELLING, Caption, Reference, ScoreTable, Statistic
from invariscope.scores.ranking import WITHIN_FOLDS
from invariscope.scores.scores import Scores, best_key
from invariscope.stats import influence, ridge
from invariscope.stats.accuracy import balanced_accuracy
from invariscope.stats.arrays import Integers
from invariscope.store.records import Key

_TABLE = ScoreTable(
    "decoding",
    "Reading out the label",
    "The share of held-out images whose label a linear read-out gets right, averaged over the labels.",
    columns=(*Key._fields, "depth", "by", "accuracy", "ci_low", "ci_high", "chance", "n_images", "n_classes"),
    value="accuracy",
)
_MOST_MAPPED_CLASSES = 200
_MOST_COUNTED_CLASSES = 30
"""With more classes than these, the confusions are not charted, or their counts are not written in the cells."""


class DecodeOptions(ReadoutOptions):
    """The options of `decode`."""

    by: Distinct[Name] = option(["category"], "COLUMN", "the labels to read out (default: category)", "+")


@dataclass(kw_only=True)
class _Task(Classifiers):
    """The classifiers of one column of labels, with the names of that column and of its classes."""

    by: str
    names: list[str]


def decode(layers: Representations, options: DecodeOptions) -> Findings:
    """Fit a read-out of each labelling to each layer, and score it on held-out images."""
    pictures = find_pictures(layers, "decode")
    tasks = [_task(by, layers, pictures, options) for by in options.by]
    read_out_every_layer(layers, tasks, "Decoding")
    slices = [_scores(task, options) for task in tasks]
    jackknife = influence.METHODS.format(cases=generalises_over(options))
    choice = [WITHIN_FOLDS] if any(each.has_choice for each in slices) else []
    return Findings(
        scores=[Scores.stack(slices)],
        tables={
            "predictions": [row for task in tasks for row in _prediction_rows(task, layers.stimuli.ids)],
            "folds": [{**row, "by": task.by} for task in tasks for row in task.held.rows(layers)],
        },
        sections=partial(_confusions, tasks, layers.models),
        methods=_methods(tasks, options),
        statistics_methods=[f"{jackknife}. The intervals had the form of Wilson's.", *choice],
        citations=references_for(options),
    )


def _task(by: str, layers: Representations, pictures: Integers, options: DecodeOptions) -> _Task:
    """Read one labelling, and make its folds. Refuse folds that leave a class with nothing to learn from."""
    names, codes = labelling = layers.labellings.get("--by", by)
    if len(names) < 2:
        raise InputError(f"--by {by} has one value, so there is nothing to decode. Choose another column.")
    held = hold_out(layers, options, np.where(codes >= 0, pictures, -1), codes)
    labels = codes[held.images]
    check_classes_are_trained(held, by, labelling, options)
    check_no_sources_are_shared(layers, held, by, labelling, options)
    if untested := [names[k] for k in np.setdiff1d(labels, labels[held.split.folds >= 0])]:
        notify(f"The test set lacks these values of {by}, so the accuracy is a mean over the others: {some(untested)}.")
    return _Task(labels, held, partial(balanced_accuracy, labels=labels, split=held.split), by=by, names=names)


def _scores(task: _Task, options: DecodeOptions) -> Scores:
    """Hand over each layer's accuracy for one labelling, with the level of chance and each model's held-out score."""
    n_classes = len(task.names)
    n_images = int((task.held.split.folds >= 0).sum())
    chance = Reference("Chance", 1 / n_classes, words=f"chance for {n_classes} labels")
    question = f"How well can {' or '.join(options.by)} be read out of each model?"
    best_at = f"tells the values of {task.by} apart best at"
    return Scores.of(
        _TABLE,
        Statistic("balanced accuracy", 0, 1, words="a linear read-out's accuracy, averaged over the labels"),
        task.estimates,
        Caption(f"new {generalises_over(options)}", best_at, [chance], [task.held.sentence], question=question),
        at={LABELLING: task.by},
        shared_cells={"chance": 1 / n_classes, "n_images": n_images, "n_classes": n_classes},
        held_out=task.held_out(options.seed),
    )


def _prediction_rows(task: _Task, ids: Sequence[str]) -> list[Row]:
    """List what each layer's read-out took each held-out image for."""
    return [
        key._asdict() | {"by": task.by, "id": ids[row], "label": task.names[label], "predicted": task.names[predicted]}
        for key, predictions in task.predictions.items()
        for row, label, predicted in zip(task.held.images, task.labels, predictions, strict=True)
        if predicted >= 0
    ]


def _confusions(tasks: Sequence[_Task], models: Sequence[MeasuredModel]) -> list[PageSection]:
    """Chart the confusions of the best layer of each model and kind of features."""
    chart_choices = []
    figures = []
    for task in tasks:
        if not (len(task.names) <= _MOST_MAPPED_CLASSES):
            continue
        when = {LABELLING.title: [task.by]} if len(tasks) > 1 else {}
        for model, kind in [(each, kind) for each in models for kind in each.info.kinds]:
            signed_scores: Mapping[Key, float] = {
                key: each.value for key, each in task.estimates.items() if key.features == kind
            }
            if key := best_key(signed_scores, model.label):
                chart = _confusion_map(task, key)
                chart_choices.append(
                    chart_choice_of(chart, model, kind, when, f"{task.by}, at its best layer, {key.layer}")
                )
                if not model.is_control:
                    title = with_caveats(f"Confusions of {task.by}: {model.label}, {place(key)}", [model])
                    figures.append(Figure(f"confusions-{task.by}-{model.label}-{kind}", title, [chart]))
    note = "What each label is taken for. A number counts the images, and a colour gives their share of the row."
    return [PageSection("Confusions", note, chart_choices, figures)]


def _confusion_map(task: _Task, key: Key) -> HeatMap:
    """Count how often each true label was taken for each other by one layer's read-out."""
    names = task.names
    counts = np.zeros((len(names), len(names)), int)
    tested = task.predictions[key] >= 0
    np.add.at(counts, (task.labels[tested], task.predictions[key][tested]), 1)
    texts = [[str(count or "") for count in row] for row in counts] if len(names) <= _MOST_COUNTED_CLASSES else []
    axes = MapAxis(names, "True label"), MapAxis(names, "Predicted label")
    scale = ColourScale("Share of the row's images", SHARES, 0, 1)
    return HeatMap("", counts / counts.sum(1, keepdims=True).clip(1), *axes, scale, texts=texts, is_square=True)


def _methods(tasks: Sequence[_Task], options: DecodeOptions) -> list[str]:
    """Describe the read-out for the methods paragraph."""
    decoded = series(f"{task.by} ({len(task.names)} classes)" for task in tasks)
    return [
        f"From each layer we decoded {decoded}, by regressing the one-hot labels with one penalty and choosing the "
        "largest prediction. Every class weighed the same in the fit.",
        *methods_sentences(tasks[0].held, options, is_stratified=True),
        ridge.METHODS,
        "Accuracy was the mean over classes of the share of held-out images that were right.",
    ]


DECODE = Analysis("decoding", DecodeOptions, decode, files=["decoding.csv", "predictions.csv", "folds.csv"])
