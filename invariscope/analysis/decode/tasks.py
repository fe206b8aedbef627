"""The options of `decode`, and one labelling's classifiers: for each layer, and for each subject's brain areas."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from invariscope.analysis.holding_out import HoldOut
from invariscope.analysis.readouts import Classifiers, read_out_every_layer
from invariscope.config.analyses import AreaOptions, BaselineOptions, DeviceOptions, ReadoutOptions
from invariscope.config.fields import option
from invariscope.config.values import Distinct, Name
from invariscope.errors import NoSignalError, notify
from invariscope.io import progress
from invariscope.representations.collection import Representations
from invariscope.representations.recorded_area import RecordedArea, recorded_areas
from invariscope.representations.recordings import BrainData
from invariscope.scores.descriptions import ScoreTable, Statistic
from invariscope.stats.accuracy import balanced_accuracy, classify, predictions_of
from invariscope.stats.arrays import Floats, Integers, Mask
from invariscope.stats.devices import Device
from invariscope.stats.estimates import Estimate
from invariscope.stats.splits import Split, can_leave_out_sources
from invariscope.store.records import Key

TABLE = ScoreTable(
    "decoding",
    "Reading out the label",
    "The share of held-out images whose label a linear read-out gets right, averaged over the labels.",
    columns=(*Key._fields, "depth", "by", "accuracy", "ci_low", "ci_high", "chance", "n_images", "n_classes"),
    value="accuracy",
)
ACCURACY = Statistic("balanced accuracy", 0, 1, words="a linear read-out's accuracy, averaged over the labels")


class DecodeOptions(DeviceOptions, ReadoutOptions, BaselineOptions, AreaOptions):
    """The options of `decode`."""

    by: Distinct[Name] = option(["category"], "COLUMN", "the labels to read out (default: category)", "+")


class SubjectFit(NamedTuple):
    """What was read out of one subject's brain area."""

    predictions: Integers
    """The class that each of the task's images was given, or −1 if it was not tested in this subject."""
    accuracy: Estimate
    n_units: int
    n_repeats: float
    """The mean number of trials behind a unit's mean response to an image."""


@dataclass(kw_only=True)
class DecodingTask(Classifiers):
    """The classifiers of one column of labels, with the names of that column and of its classes."""

    by: str
    names: list[str]
    areas: dict[str, dict[str, SubjectFit]] = field(default_factory=dict)
    """By area and subject, what has been read out of the brain so far."""

    @classmethod
    def of(cls, by: str, names: list[str], labels: Integers, held: HoldOut) -> Self:
        return cls(labels, held, partial(balanced_accuracy, labels=labels, split=held.split), by=by, names=names)

    @property
    def chance(self) -> float:
        return 1 / len(self.names)

    def read_out_subject(self, subject: RecordedArea, gram: Floats, has: Mask, n_units: int, device: Device) -> bool:
        """Fit one subject's area in the layers' folds, unless it lacks too many images. Say whether it was fitted.

        `gram` and `has` cover the task's images. `has` marks those that the subject saw.
        """
        rows = np.flatnonzero(has)
        labels = self.labels[rows]
        split = self.held.split.among(rows)
        gram = gram[np.ix_(rows, rows)]
        if not (self._can_fit(labels, split) and np.ptp(gram) > 0):
            return False
        folds = classify(gram, labels, split, device=device)
        predictions = np.full(len(has), -1)
        predictions[rows] = predictions_of(folds, split)
        fit = SubjectFit(predictions, balanced_accuracy(folds, labels, split), n_units, subject.n_repeats)
        self.areas.setdefault(subject.recording.area, {})[subject.recording.subject] = fit
        return True

    def _can_fit(self, labels: Integers, split: Split) -> bool:
        """Say whether some of the images pose the whole task: all its classes train each fold, and are tested."""
        if set(labels[split.folds >= 0]) != set(self.labels[self.held.split.folds >= 0]):
            return False
        sides = [split.sides(fold)[1] for fold in split.fold_numbers()]
        return all(
            set(labels[trains]) == set(self.labels) and can_leave_out_sources(split.sources[trains]) for trains in sides
        )


def read_out_everything(
    layers: Representations, brain: BrainData | None, tasks: Sequence[DecodingTask], options: DecodeOptions
) -> None:
    """Fit each task to each subject's brain areas, and to each layer."""
    if brain:
        subjects = (subject for of_area in recorded_areas(brain, options.zscore) for subject in of_area)
        for subject in progress.progress(subjects, "Decoding the brain", len(brain.recordings)):
            for by in options.by:
                classes = layers.labellings.get("--by", by).codes[brain.positions]
                _read_out_subject(
                    subject, classes, brain.positions, [task for task in tasks if task.by == by], layers.work.device
                )
        if not any(task.areas for task in tasks):
            raise NoSignalError("No subject has varying responses to every label, on both sides of each fold.")
    if layers.models:
        read_out_every_layer(layers, tasks, "Decoding")


def _read_out_subject(
    subject: RecordedArea, classes: Integers, positions: Integers, tasks: Sequence[DecodingTask], device: Device
) -> None:
    """Fit the tasks of one labelling to one subject's area. `classes` has the label of each stimulus at `positions`."""
    gram, n_units = subject.filled_gram(classes)
    for task in tasks:
        rows = np.searchsorted(positions, task.held.images)
        if not task.read_out_subject(subject, gram[np.ix_(rows, rows)], subject.has_stimulus[rows], n_units, device):
            recording = subject.recording
            notify(
                f"Subject {recording.subject} ({recording.area}) is left out wherever it lacks varying responses to "
                f"some value of {task.by}, among the images that train or those that are tested."
            )
