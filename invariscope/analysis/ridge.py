"""Ridge regression with an intercept, from the features' Gram matrix alone, and its folds.

It equals scikit-learn's `RidgeCV` on the features themselves. One eigendecomposition serves every penalty and target.
"""

from typing import NamedTuple

import numpy as np

from invariscope.analysis.labellings import Labelling, Labellings
from invariscope.analysis.scores import Mask
from invariscope.errors import InputError, some
from invariscope.store.records import Floats, Integers

MAX_IMAGES = 20_000
PENALTIES = np.logspace(-4, 4, 17)
"""Times the features' variance, summed over the features."""
METHODS = (
    "The fit was ridge regression with an intercept on all features, solved exactly from their Gram matrix. In each "
    "fold, the penalty was chosen by leave-one-out squared error within the training images, from 17 values between "
    "10⁻⁴ and 10⁴ times the features' total variance."
)


class Fit(NamedTuple):
    predictions: Floats
    """(held-out images, targets)."""
    penalties: Floats


class Ridge:
    """For one fold of images whose features have this Gram matrix."""

    def __init__(self, gram: Floats, held_out: Mask) -> None:
        self.training = training = ~held_out
        self.penalties = PENALTIES * (np.trace(gram) / len(gram) - gram.mean())
        inner, outer = gram[np.ix_(training, training)], gram[np.ix_(held_out, training)]
        centre = inner.mean(0)
        for block in (inner, outer):
            block -= centre
            block -= block.mean(1, keepdims=True)
        # The intercept's direction becomes the largest, and is dropped. Among many zeros it could not be told apart.
        inner += 2 * (np.trace(inner) + self.penalties[0]) / len(inner)
        variances, axes = np.linalg.eigh(inner)
        self._axes = np.ascontiguousarray(axes[:, :-1])
        self._inverses = 1 / (variances[:-1].clip(0) + self.penalties[:, None])
        self._leverage = self._inverses @ np.square(self._axes).T
        self._outer = outer @ self._axes

    def fit(self, targets: Floats, together: bool = False) -> Fit:
        """Of (all images, targets), only the training images' are read. `together`, targets share one penalty."""
        own = targets[self.training]
        mean = own.mean(0)
        rotated = self._axes.T @ (own - mean)
        errors = np.empty((len(self.penalties), own.shape[1]))
        for error, inverse, leverage in zip(errors, self._inverses, self._leverage, strict=True):
            duals = self._axes @ (inverse[:, None] * rotated)
            error[:] = leverage**-2 @ np.square(duals, out=duals)
        best = np.full(own.shape[1], errors.sum(1).argmin()) if together else errors.argmin(0)
        return Fit(self._outer @ (self._inverses[best].T * rotated) + mean, self.penalties[best])


def make_folds(folds: str, columns: Labellings, used: Mask, seed: int, strata: Integers | None = None) -> Labelling:
    """From a column; or so many, by a seeded shuffle that spreads each stratum evenly. −1 for images not `used`."""
    if not folds.lstrip("-").isdecimal():
        names, codes = columns.get("--folds", folds)
        if lacking := [columns.run.ids[row] for row in np.flatnonzero(used & (codes < 0))]:
            raise InputError(f"--folds: the column {folds!r} is empty for {some(lacking)}. Fill it.")
        if len(np.unique(codes[used])) < 2:
            raise InputError(
                f"--folds: the column {folds!r} has one value. Name another, or a number such as --folds 2."
            )
        return Labelling(names, np.where(used, codes, -1))
    if not 2 <= int(folds) <= used.sum():
        raise InputError(
            f"--folds {folds}: {used.sum()} images are too few, or the folds are. Pass from --folds 2 to {used.sum()}."
        )
    order = np.random.default_rng(seed).permutation(np.flatnonzero(used))
    order = order if strata is None else order[np.argsort(strata[order], kind="stable")]
    codes = np.full(len(used), -1)
    codes[order] = np.arange(len(order)) % int(folds)
    return Labelling([str(fold) for fold in range(int(folds))], codes)


def folds_sentence(folds: str, seed: int, stratified: bool) -> str:
    if not folds.isdecimal():
        return f"The folds were given by the column {folds!r}, and each was held out in turn."
    return (
        f"Images were split at random (seed {seed}) into {folds} folds{', stratified by label' * stratified}, each "
        "held out in turn."
    )
