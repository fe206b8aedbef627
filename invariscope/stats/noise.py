"""How much of the differences between mean responses is trial noise, as the repeats tell it.

A trial is its stimulus's response, plus the baseline of its repeat, plus noise of its own. This is a two-way analysis
of variance. A baseline that all stimuli share moves all of their means alike, and so is no noise. Where stimuli have
different repeats, the baselines move their means apart, and that counts.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse

from invariscope.stats.arrays import Floats, Integers, Mask

_MOST_WAITING_REPEATS = 1000


class Means(NamedTuple):
    """Responses averaged over their repeats. Both arrays are (stimuli, units)."""

    mean: Floats
    """It is NaN where there is no response."""
    trials: Floats


def means_of(trials: Floats, stimuli: Integers, count: int) -> Means:
    """Average (trials, units) responses by stimulus. `stimuli` gives each trial's number, out of `count`."""
    is_missing = np.isnan(trials)
    if is_missing.any():
        number = _sums_by(stimuli, count, (~is_missing).astype(float))
        trials = np.where(is_missing, 0, trials)
    else:
        number = np.bincount(stimuli, minlength=count).astype(float)[:, None].repeat(trials.shape[1], 1)
    with np.errstate(invalid="ignore", divide="ignore"):
        return Means(_sums_by(stimuli, count, trials) / number, number)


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
        of_one_trial: the variance of one trial in each unit. It is NaN for a unit whose repeats do not tell it.
    """

    def __init__(self, trials: Floats, stimuli: Integers, repeats: Integers, n_stimuli: int) -> None:
        self.means = means_of(trials, stimuli, n_stimuli)
        self._residuals = trials - self.means.mean[stimuli]
        self.of_one_trial = np.full(trials.shape[1], np.nan)
        self._baselines: list[_Baselines] = []
        self._stimuli = stimuli
        self._repeats = repeats
        self._lost = np.ones(trials.shape[1])  # makes up for the degrees of freedom that each unit's baselines take
        by_pattern: dict[bytes, list[int]] = {}
        for unit, pattern in enumerate(np.packbits(~np.isnan(trials.T), 1)):
            by_pattern.setdefault(pattern.tobytes(), []).append(unit)
        for units in by_pattern.values():
            self._fit_baselines(np.array(units), stimuli, repeats)
        squares = _sums_by(stimuli, n_stimuli, np.nan_to_num(self._residuals) ** 2) * self._lost
        number = self.means.trials
        with np.errstate(invalid="ignore", divide="ignore"):
            self._of_means = np.where(number == 1, self.of_one_trial, squares / (number * (number - 1)))
        self._of_means[:, np.isnan(self.of_one_trial)] = np.nan

    def _fit_baselines(self, units: Integers, stimuli: Integers, repeats: Integers) -> None:
        """Fit the baselines of some units that have the same trials, by least squares, and take them off."""
        rows = np.flatnonzero(~np.isnan(self._residuals[:, units[0]]))
        counts = np.zeros((len(self.means.mean), int(repeats.max()) + 1))
        np.add.at(counts, (stimuli[rows], repeats[rows]), 1)
        shares = counts / counts.sum(1, keepdims=True).clip(1)
        information = np.diag(counts.sum(0)) - counts.T @ shares
        covariance = np.linalg.pinv(information, rtol=1e-10, hermitian=True)
        known = covariance @ information
        n_known = round(np.trace(known))
        degrees = len(rows) - np.count_nonzero(counts.sum(1))
        if degrees <= n_known:  # with so few repeats, baselines cannot be told from noise, and count as noise
            covariance = 0 * covariance
            known = np.eye(len(known))
            n_known = 0
        if not degrees:
            return
        residuals = self._residuals[np.ix_(rows, units)]
        values = covariance @ _sums_by(repeats[rows], len(known), residuals)
        residuals -= values[repeats[rows]] - (shares @ values)[stimuli[rows]]
        self._lost[units] = degrees / (degrees - n_known)
        self._residuals[np.ix_(rows, units)] = residuals
        self.of_one_trial[units] = np.square(residuals).sum(0) / (degrees - n_known)
        variance = (np.square(values).sum(0) - self.of_one_trial[units] * np.trace(covariance)) / max(1, n_known)
        self._baselines.append(_Baselines(units, shares, values, covariance, np.eye(len(known)) - known, variance))

    def baselines(self) -> Floats:
        """Give the fitted baseline of each trial, as (trials, units)."""
        baselines = np.zeros(self._residuals.shape)
        for each in self._baselines:
            baselines[:, each.units] = each.values[self._repeats]
        return baselines

    def errors_of_means(self) -> Floats:
        """Give the (trials, units) noise, scaled so that a stimulus's squares add up to the variance of its mean."""
        number = self.means.trials
        return np.asarray(self._residuals * np.sqrt(self._lost / (number * (number - 1)).clip(1))[self._stimuli])

    def draw_residuals(self, rng: np.random.Generator) -> Floats:
        """Give each trial's noise about its stimulus's mean, as (trials, units).

        The fit of the baselines took some noise with it, which would make the trials of one repeat seem unlike each
        other. A draw of as much is put back.
        """
        residuals = self._residuals.copy()
        for each in self._baselines:
            errors = self._draw_baselines(each.covariance, each.units, rng)
            residuals[:, each.units] += errors[self._repeats] - (each.shares @ errors)[self._stimuli]
        return residuals

    def draw_errors_of_offsets(self, rng: np.random.Generator) -> Floats:
        """Draw (stimuli, units) errors like those of `offsets`, which also lack the baselines that no fit can find.

        A few repeats say little of one unit's baselines, so their variance is pooled over the units.
        """
        errors = np.zeros(self.means.mean.shape)
        ratio = max(0, sum(each.variance.sum() for each in self._baselines)) / np.nansum(self.of_one_trial).clip(1e-300)
        for each in self._baselines:
            baselines = self._draw_baselines(each.covariance + ratio * each.unknown, each.units, rng)
            errors[:, each.units] = _centred(each.shares) @ baselines
        return errors

    def _draw_baselines(self, covariance: Floats, units: Integers, rng: np.random.Generator) -> Floats:
        """Draw (repeats, units) baselines with this covariance, times the variance of one trial in each unit."""
        drawn = rng.multivariate_normal(np.zeros(len(covariance)), covariance, len(units), check_valid="ignore")
        return np.asarray(drawn.T * np.sqrt(self.of_one_trial[units]))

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

    def covariances_of_baselines(self, are_offsets_off: bool) -> Iterator[tuple[Floats, Floats]]:
        """Yield, for each set of units with the same trials, how the baselines reach the means, and how they covary.

        The first is (stimuli, repeats). The second is (repeats, repeats), summed over those units. Means that have
        their `offsets` taken off still share the errors of those.
        """
        for units, shares, values, covariance, unknown, variance in self._baselines:
            of_errors = covariance * self.of_one_trial[units].sum()
            of_known = of_errors if are_offsets_off else values @ values.T - of_errors
            yield _centred(shares), of_known + unknown * variance.sum()


class SharedByBaselines:
    """Estimates what the baselines add to the product of every two stimuli's means, summed over blocks of units.

    Stimuli that were shown in the same repeats share their baselines, and so seem more alike than they are.
    """

    def __init__(self, n_stimuli: int, are_offsets_off: bool = False) -> None:
        self._are_offsets_off = are_offsets_off
        self._products = np.zeros((n_stimuli, n_stimuli))
        self._waiting: dict[bytes, tuple[Floats, Floats]] = {}

    def add(self, noise: TrialNoise) -> None:
        """Take one block. Units with the same trials are added up first, and share one large product."""
        for shares, covariance in noise.covariances_of_baselines(self._are_offsets_off):
            if abs(shares).max() > 1e-12:
                self._waiting.setdefault(shares.tobytes(), (shares, 0 * covariance))[1][:] += covariance
            if len(self._waiting) * shares.shape[1] > _MOST_WAITING_REPEATS:
                self.result()

    def result(self) -> Floats:
        """Give the (stimuli, stimuli) sums so far."""
        if self._waiting:
            left = np.hstack([shares @ covariance for shares, covariance in self._waiting.values()])
            self._products += left @ np.hstack([shares for shares, _ in self._waiting.values()]).T
            self._waiting.clear()
        return self._products


def _centred(shares: Floats) -> Floats:
    """Take from each stimulus's (stimuli, repeats) shares the mean of all that have any trial."""
    was_shown = shares.any(1, keepdims=True)
    return np.asarray((shares - shares.sum(0) / max(1, was_shown.sum())) * was_shown)
