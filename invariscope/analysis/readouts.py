"""What the analyses that fit a read-out share: Gram matrices, copies of images, and a classifier for each layer."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from invariscope.analysis.holding_out import HoldOut
from invariscope.errors import InputError, counted, notify, some
from invariscope.io import progress
from invariscope.representations.collection import Representations
from invariscope.scores.ranking import held_out_in_folds
from invariscope.stats import ridge
from invariscope.stats.accuracy import ClassifiedFold, Gain, classify, predictions_of
from invariscope.stats.arrays import Floats, Integers
from invariscope.stats.choosing import BestInEachFold
from invariscope.stats.estimates import Estimate
from invariscope.store.records import Key


def gram_matrices(layers: Representations) -> Iterator[tuple[Key, Floats | None]]:
    """Yield each layer's centred Gram matrix, or None if nothing can be read out of it. Refuse if that is so of all."""
    has_any = False
    for layer in layers.with_matrices:
        gram = layer.centred_gram()
        has_any |= gram is not None
        yield layer.key, gram
    if not has_any:
        raise InputError("No layer is left to read out: the features of each are constant or not finite.")


def find_pictures(layers: Representations, analysis: str) -> Integers:
    """Give each image the number of the first image that no layer tells from it. Copies then share their number.

    This is the first step of a read-out, so it also refuses runs that `analysis` cannot take.
    """
    layers.require_image_matrices(analysis, ridge.MAX_IMAGES)
    ids = layers.stimuli.ids
    same = None
    for geometry in (each for each in (layer.geometry() for layer in layers.with_matrices) if each.finite):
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

    def read_out(self, key: Key, gram: Floats) -> None:
        """Fit one layer, whose Gram matrix covers all the run's images, in every fold."""
        images = self.held.images
        split = self.held.split
        folds = classify(gram[np.ix_(images, images)], self.labels, split, self.gains)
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
    grams = gram_matrices(layers)
    for key, gram in progress.bar(grams, total=len(layers.with_matrices), desc=activity, bar_format=progress.SHARE):
        if gram is not None:
            for classifiers in labellings:
                classifiers.read_out(key, gram)
