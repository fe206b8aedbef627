"""Squared distances between the responses to every two stimuli: plain, or cross-validated between the repeats.

Both are means over the units, as in rsatoolbox, and are added up a block of units at a time.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import scipy.linalg

from invariscope.stats.arrays import Floats, Integers, mean_of_present
from invariscope.stats.noise import TrialNoise, means_of


def euclidean(blocks: Iterable[Floats]) -> Floats:
    """Average the squared differences of (stimuli, units) mean responses, over the units that both stimuli have."""
    squares: Any = 0
    n_units: Any = 0
    for means in blocks:
        has = np.isfinite(means).astype(float)
        centred = np.nan_to_num(means - mean_of_present(means))
        if has.all():
            own, n_shared = np.square(centred).sum(1, keepdims=True), means.shape[1]
        else:
            own, n_shared = np.square(centred) @ has.T, has @ has.T
        squares += own + own.T - 2 * (centred @ centred.T)
        n_units = n_units + n_shared
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(np.maximum(squares, 0) / np.where(n_units > 0, n_units, np.nan))


def crossnobis(blocks: Iterable[Floats], stimuli: Integers, folds: Integers, count: int) -> Floats:
    """Multiply the differences between two stimuli's responses in different folds, whose noise is independent.

    The distance is K_ii + K_jj − 2 K_ij, with K_ij the mean product of stimulus i in one fold with stimulus j in
    another. For complete repeats that is the mean over all pairs of folds. A stimulus in just one fold gets NaN.

    Args:
        blocks: (trials, units) whitened responses, with NaN for the missing ones.
        stimuli, folds: the stimulus and the fold of each trial.
        count: the number of stimuli.
    """
    cells, cell_of_trial = np.unique(folds * count + stimuli, return_inverse=True)
    of_cells = cells % count
    by_fold = np.split(np.arange(len(cells)), np.flatnonzero(np.diff(cells // count)) + 1)
    total = np.zeros((count, count))
    n_units = np.zeros((count, count))
    for trials in blocks:
        # Where repeats are unequal, the baselines of a unit and of its folds would not cancel, so they are taken off.
        if len(cells) < count * len(by_fold) or np.isnan(trials).any():
            trials = trials - TrialNoise(trials, stimuli, folds, count).baselines()
        means = means_of(trials - mean_of_present(trials), cell_of_trial, len(cells)).mean
        patterns, pattern_of_unit = np.unique(np.packbits(np.isfinite(means), 0), axis=1, return_inverse=True)
        for number in range(patterns.shape[1]):
            alike = means[:, pattern_of_unit.ravel() == number]
            sums = _across_folds(np.nan_to_num(alike), of_cells, by_fold, count)
            n_products = _across_folds(np.isfinite(alike[:, :1]).astype(float), of_cells, by_fold, count)
            products = sums / np.where(n_products > 0, n_products, np.nan)
            distances = np.diagonal(products) + np.diagonal(products)[:, None] - 2 * products
            total += np.nan_to_num(distances)
            n_units += np.isfinite(distances) * alike.shape[1]
    return np.asarray(total / np.where(n_units > 0, n_units, np.nan))


def _across_folds(values: Floats, stimuli: Integers, by_fold: Iterable[Integers], count: int) -> Floats:
    """Add up, for each two stimuli, the inner products of their rows that lie in different folds."""
    totals = np.zeros((count, values.shape[1]))
    within = np.zeros((count, count))
    for rows in by_fold:
        own, shown = values[rows], stimuli[rows]
        totals[shown] += own
        within[np.ix_(shown, shown) if len(shown) < count else ...] += own @ own.T
    return totals @ totals.T - within


def _residuals(trials: Floats, stimuli: Integers, count: int) -> tuple[Floats, Floats]:
    """Take from each trial its stimulus's mean. Also give each unit's degrees of freedom."""
    means = means_of(trials, stimuli, count)
    return trials - means.mean[stimuli], (means.trials - 1).clip(0).sum(0)


def by_noise_of_each(trials: Floats, stimuli: Integers, count: int) -> Floats:
    """Divide each unit's responses by the standard deviation of its noise. A unit without any noise is left out."""
    residuals, degrees = _residuals(trials, stimuli, count)
    spread = np.sqrt(np.nansum(np.square(residuals), 0) / degrees.clip(1))
    has_noise = spread > 1e-12 * np.fmax.reduce(abs(trials))
    return np.asarray(trials[:, has_noise] / spread[has_noise])


def by_shrunk_noise(scaled: Floats, stimuli: Integers, count: int) -> Floats:
    """Whiten the complete trials that `by_noise_of_each` has scaled, by the correlations of their noise.

    Those are shrunk towards 0 by Schäfer and Strimmer's (2005) rule. All follows from the singular values of the
    residuals, so that many units need no matrix of units × units.
    """
    residuals, (degrees, *_) = _residuals(scaled, stimuli, count)
    n_trials = len(scaled)
    own_squares = np.square(residuals)
    of_products = float(np.square(own_squares.sum(1)).sum() - np.square(own_squares).sum())
    of_diagonal = float(np.square(own_squares.sum(0)).sum())
    del own_squares
    _, sizes, axes = scipy.linalg.svd(residuals, full_matrices=False, overwrite_a=True, check_finite=False)
    # These two are the sums, over all pairs of different units, of the squared correlations and of their variances.
    squares = (float((sizes**4).sum()) - of_diagonal) / (n_trials - 1) ** 2
    variances = n_trials / degrees**2 * (of_products / (n_trials - 1) - squares)
    shrinkage = float(np.clip(variances / squares, 1e-9, 1)) if squares > 0 else 1.0
    factors = np.sqrt(shrinkage / (shrinkage + (1 - shrinkage) * sizes**2 / degrees)) - 1
    return np.asarray((scaled + (scaled @ axes.T * factors) @ axes) / np.sqrt(shrinkage))
