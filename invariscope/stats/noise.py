"""How much of the differences between mean responses is trial noise, as the repeats tell it.

A trial is its stimulus's response, plus the baseline of its repeat, plus noise of its own. This is a two-way analysis
of variance. A baseline that all stimuli share moves all of their means alike, and so is no noise. Where stimuli have
different repeats, the baselines move their means apart, and that counts.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from invariscope.stats.arrays import Floats, Integers, Mask

_NEGLIGIBLE = 0.01
"""Baselines whose variance is below this share of one trial's change no ceiling."""


class Means(NamedTuple):
    """Responses averaged over their repeats. Both arrays are (stimuli, units)."""

    mean: Floats
    """It is NaN where there is no response."""
    trials: Floats


def means_of(trials: Floats, stimuli: Integers, count: int) -> Means:
    """Average (trials, units) responses by stimulus. `stimuli` gives each trial's number, out of `count`."""
    present = ~np.isnan(trials)
    number = _sums_by(stimuli, count, present.astype(float))
    with np.errstate(invalid="ignore", divide="ignore"):
        return Means(_sums_by(stimuli, count, np.where(present, trials, 0)) / number, number)


def _sums_by(groups: Integers, count: int, values: Floats) -> Floats:
    """Add up the rows of `values` by their groups, of which there are `count`."""
    members = scipy.sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))), (count, len(groups)))
    return np.asarray(members @ values)


class _Baselines(NamedTuple):
    """The repeats' baselines in some units that have the same trials."""

    units: Integers
    shares: Floats
    """The (stimuli, repeats) share of each repeat in each stimulus's mean."""
    values: Floats
    """The fitted (repeats, units) baselines."""
    covariance: Floats
    """The (repeats, repeats) covariance of their errors, for trials whose noise has a variance of 1."""
    unknown: Floats
    """Projects onto the differences between repeats that no stimulus links, and that no fit can therefore find."""
    variance: Floats
    """The variance of each unit's baselines, which stands in for those differences."""


class TrialNoise:
    """The noise in some units' trials.

    Args:
        trials: (trials, units) responses, with NaN where there is none.
        stimuli, repeats: the number of each trial's stimulus and of its repeat, each counted from 0.
        n_stimuli: how many stimuli there are.

    Attributes:
        means: the mean responses.
        residuals: the (trials, units) noise that neither the stimulus nor the baseline explains, scaled up for the
            degrees of freedom that the baselines took.
        of_one_trial: the variance of one trial in each unit. It is NaN for a unit whose repeats do not tell it.
    """

    def __init__(self, trials: Floats, stimuli: Integers, repeats: Integers, n_stimuli: int) -> None:
        self.means = means_of(trials, stimuli, n_stimuli)
        self.residuals = trials - self.means.mean[stimuli]
        self.of_one_trial = np.full(trials.shape[1], np.nan)
        self._baselines: list[_Baselines] = []
        by_pattern: dict[bytes, list[int]] = {}
        for unit, pattern in enumerate(np.packbits(~np.isnan(trials.T), 1)):
            by_pattern.setdefault(pattern.tobytes(), []).append(unit)
        for units in by_pattern.values():
            self._fit_baselines(np.array(units), stimuli, repeats)
        squares = _sums_by(stimuli, n_stimuli, np.nan_to_num(self.residuals) ** 2)
        number = self.means.trials
        with np.errstate(invalid="ignore", divide="ignore"):
            self._of_means = np.where(number == 1, self.of_one_trial, squares / (number * (number - 1)))
        self._of_means[:, np.isnan(self.of_one_trial)] = np.nan

    def _fit_baselines(self, units: Integers, stimuli: Integers, repeats: Integers) -> None:
        """Fit the baselines of some units that have the same trials, by least squares, and take them off."""
        rows = np.flatnonzero(~np.isnan(self.residuals[:, units[0]]))
        counts = np.zeros((len(self.means.mean), int(repeats.max()) + 1))
        np.add.at(counts, (stimuli[rows], repeats[rows]), 1)
        shares = counts / counts.sum(1, keepdims=True).clip(1)
        information = np.diag(counts.sum(0)) - counts.T @ shares
        covariance = np.linalg.pinv(information, rtol=1e-10, hermitian=True)
        known = covariance @ information
        n_known = round(np.trace(known))
        degrees = len(rows) - np.count_nonzero(counts.sum(1))
        if degrees <= n_known:  # with so few repeats, baselines cannot be told from noise, and count as noise
            covariance, known, n_known = 0 * covariance, np.eye(len(known)), 0
        if not degrees:
            return
        residuals = self.residuals[np.ix_(rows, units)]
        values = covariance @ _sums_by(repeats[rows], len(known), residuals)
        residuals -= values[repeats[rows]] - (shares @ values)[stimuli[rows]]
        residuals *= np.sqrt(degrees / (degrees - n_known))
        self.residuals[np.ix_(rows, units)] = residuals
        self.of_one_trial[units] = np.square(residuals).sum(0) / degrees
        variance = (np.square(values).sum(0) - self.of_one_trial[units] * np.trace(covariance)) / max(1, n_known)
        self._baselines.append(_Baselines(units, shares, values, covariance, np.eye(len(known)) - known, variance))

    def linked_stimuli(self) -> Integers:
        """Number the sets of stimuli that shared repeats link. The baselines of two such sets cannot be compared.

        All stimuli are one set if the baselines vary too little to matter.
        """
        variances = np.concatenate([each.variance for each in self._baselines])
        if variances.mean() <= _NEGLIGIBLE * np.nanmean(self.of_one_trial):
            return np.zeros(len(self.means.mean), int)
        shares = scipy.sparse.csr_array(np.any([each.shares for each in self._baselines], 0))
        graph = scipy.sparse.block_array([[None, shares], [shares.T, None]])
        return np.asarray(connected_components(graph)[1][: shares.shape[0]], int)

    def draw_unknown_offsets(self, rng: np.random.Generator) -> Floats:
        """Draw (stimuli, units) offsets like those between sets of stimuli that no repeat links."""
        offsets = np.zeros(self.means.mean.shape)
        for each in self._baselines:
            baselines = rng.standard_normal(each.values.shape) * np.sqrt(each.variance.clip(0))
            offsets[:, each.units] = _centred(each.shares) @ each.unknown @ baselines
        return offsets

    def offsets(self) -> Floats:
        """Compute how far the baselines move each stimulus's mean from those of the others, as (stimuli, units)."""
        offsets = np.zeros(self.means.mean.shape)
        for baselines in self._baselines:
            shares = _centred(baselines.shares)
            offsets[:, baselines.units] = shares @ baselines.values
        return offsets

    def variances(self, among: Mask | slice = slice(None)) -> Floats:
        """Estimate the variance that noise gives each mean response, as (stimuli, units).

        Only the stimuli that `among` picks are set against each other, and have rows. A stimulus that was shown once
        takes the variance of one trial from the others.
        """
        variances = self._of_means[among].copy()
        for units, shares, values, covariance, unknown, variance in self._baselines:
            shares = _centred(shares[among])
            from_the_fit = np.outer(((shares @ covariance) * shares).sum(1), self.of_one_trial[units])
            from_unlinked_repeats = np.outer(((shares @ unknown) * shares).sum(1), variance)
            variances[:, units] += np.square(shares @ values) - from_the_fit + from_unlinked_repeats
        return variances


def _centred(shares: Floats) -> Floats:
    """Take from each stimulus's (stimuli, repeats) shares the mean of all that have any trial."""
    was_shown = shares.any(1, keepdims=True)
    return np.asarray((shares - shares.sum(0) / max(1, was_shown.sum())) * was_shown)
