"""What the analyses that fit a read-out share: Gram matrices, copies of images, and a classifier for each layer."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from invariscope.analysis.holding_out import HoldOut
from invariscope.config.analyses import BaselineOptions
from invariscope.errors import InputError, counted, notify, some
from invariscope.readers.baselines import with_baselines
from invariscope.representations.base import Representation
from invariscope.representations.collection import Representations
from invariscope.scores.ranking import held_out_in_folds
from invariscope.stats import ridge
from invariscope.stats.accuracy import ClassifiedFold, Gain, classify, predictions_of
from invariscope.stats.arrays import Floats, Integers
from invariscope.stats.choosing import BestInEachFold
from invariscope.stats.devices import Device
from invariscope.stats.estimates import Estimate, Refits
from invariscope.store.records import Key

Result = TypeVar("Result")
Folds = dict[int, ClassifiedFold]
_OF_ANY_WORK = 250e6
"""The bytes of the blocks of units, whose sizes do not grow with the data."""
_SQUARES_AT_ONCE = 6
"""How many N×N matrices a fit holds at most: the Gram matrix, its fold, and the decomposition with its workspace."""
_FLOPS_OF_A_CPU = 1e11


def with_baselines_of(layers: Representations, options: BaselineOptions) -> Representations:
    """Add the baselines to the layers that are read out. Refuse at once any that has no features for every image."""
    layers = with_baselines(layers, options.baselines or (), "--baselines")
    for layer in layers:
        if layers.model_of(layer.key).baseline:
            layer.geometry()
    return layers


def plan_read_outs(layers: Representations, n_targets: int, n_folds: int = 5, kept_bytes: float = 0) -> None:
    """Choose the device, and refuse read-outs that do not fit the memory. `kept_bytes` are held beside the fits."""
    n_images = len(layers.stimuli.ids)
    flops = max(1, len(layers.with_matrices)) * n_folds * n_images**2 * (10 * n_images + 15 * n_targets)
    layers.work.plan(_OF_ANY_WORK + _SQUARES_AT_ONCE * 8 * n_images**2 + kept_bytes, flops / _FLOPS_OF_A_CPU)


def fit_every_layer(
    layers: Representations, activity: str, fit: Callable[[Floats], Result], classes: Collection[type]
) -> Iterator[tuple[Key, Result]]:
    """Yield what `fit` makes of each layer's centred Gram matrix. Refuse if no layer has one that can be read out.

    `classes` are those of the records in its result, and `activity` names the progress bar.
    """

    def compute(some_layers: Sequence[Representation]) -> list[Result | None]:
        return [None if (gram := layer.centred_gram()) is None else fit(gram) for layer in some_layers]

    has_any = False
    for layer, result in layers.work.each(activity, layers.with_matrices, compute, classes=classes):
        if result is not None:
            has_any = True
            yield layer.key, result
    if not has_any:
        raise InputError("No layer is left to read out: the features of each are constant or not finite.")


def find_pictures(layers: Representations, analysis: str) -> Integers:
    """Give each image the number of the first image that no layer tells from it. Copies then share their number.

    This is the first step of a read-out, so it also refuses runs that `analysis` cannot take.
    """
    layers.require_image_matrices(analysis, ridge.MAX_IMAGES)
    ids = layers.stimuli.ids
    same = None
    # A baseline may tell two copies of one picture apart, as their labels can differ.
    of_pictures = (layer.geometry() for layer in layers.with_matrices if not layers.model_of(layer.key).baseline)
    for geometry in (each for each in of_pictures if each.finite):
        same = geometry.coincide() if same is None else same & geometry.coincide()
        if same.sum() == len(ids):  # each image coincides only with itself
            break
    pictures = np.arange(len(ids)) if same is None else same.argmax(1)
    if len(ids) > 1 and not pictures.any():
        raise InputError("No layer tells any two images apart, so nothing can be read out. Choose other --layers.")
    if copies := [f"{ids[row]} of {ids[first]}" for row, first in enumerate(pictures.tolist()) if first != row]:
        notify(
            f"A picture never trains the read-out that predicts its copy. There are {counted(len(copies), 'copy')}: "
            f"{some(copies, 3)}."
        )
    return pictures


@dataclass
class Classifiers:
    """The classifiers of one labelling, one for each layer that has been read out so far."""

    labels: Integers
    """The class of each image of `held`. The predictions cover the same images."""
    held: HoldOut
    accuracy: Callable[[Mapping[int, ClassifiedFold]], Estimate]
    """Estimates the accuracy of some folds' predictions."""
    gains: Sequence[Gain] = ()
    """What that accuracy gains from each right decision, unless it is the balanced one."""
    predictions: dict[Key, Integers] = field(default_factory=dict)
    estimates: dict[Key, Estimate] = field(default_factory=dict)
    _chosen: dict[str, BestInEachFold[ClassifiedFold]] = field(default_factory=dict)

    def fit(self, gram: Floats, device: Device) -> Sequence[Folds]:
        """Fit one layer, whose Gram matrix covers all the run's images, in every fold. A subclass may add more fits."""
        return [self.classified(gram, self.gains, device)]

    def classified(self, gram: Floats, gains: Sequence[Gain], device: Device) -> Folds:
        """Fit every fold once, and find how the training images sway a score with these gains."""
        images = self.held.images
        own = gram if len(images) == len(gram) else gram[np.ix_(images, images)]
        return classify(own, self.labels, self.held.split, gains, device)

    def add(self, key: Key, fits: Sequence[Folds]) -> None:
        """Note one layer's predictions and accuracy from what `fit` gave."""
        folds = fits[0]
        split = self.held.split
        self.predictions[key] = predictions_of(folds, split)
        self.estimates[key] = self.accuracy(folds)
        for fold, fit in folds.items():
            self._chosen.setdefault(key.model, BestInEachFold()).offer(fold, fit, fit.error)

    def held_out(self, seed: int) -> dict[str, Estimate]:
        """Estimate each model's accuracy when its layer is chosen within each fold, on the training images."""
        chosen = {model: self.accuracy(folds) for model, folds in self._chosen.items()}
        return held_out_in_folds(self.estimates, chosen, seed)


def read_out_every_layer(layers: Representations, labellings: Sequence[Classifiers], activity: str) -> None:
    """Fit the classifiers of each labelling to each layer, with a progress bar that names the activity."""

    def fit(gram: Floats) -> list[Sequence[Folds]]:
        return [classifiers.fit(gram, layers.work.device) for classifiers in labellings]

    for key, by_labelling in fit_every_layer(layers, activity, fit, [ClassifiedFold, Refits]):
        for classifiers, fits in zip(labellings, by_labelling, strict=True):
            classifiers.add(key, fits)
