"""One subject's brain area as a representation, of which the same can be asked as of a layer."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from invariscope.errors import InputError, counted, notify
from invariscope.representations.base import ALL, NoiseInPatterns, Representation
from invariscope.representations.recordings import Recording
from invariscope.stats.arrays import Floats, Integers, mean_of_present
from invariscope.stats.geometry import Geometry
from invariscope.stats.noise import TrialNoise, means_of
from invariscope.store.records import Key

_LEAST_UNITS = 3


class RecordedArea(Representation):
    """One subject's data for one area. Its model is `brain`, its features are its kind, and its layer is the area.

    Args:
        recording: one subject's data for one group.
        kind: `responses`, `similarity` or `distance`. Responses become Pearson correlations.
        positions: the stimuli that the matrix has rows for. Those that this recording lacks are NaN.
        zscore: whether each unit's responses are first scaled over the stimuli.

    Attributes:
        whole: the matrix from all repeats together: of distances if that is its kind, and otherwise of similarities.
    """

    depth = np.nan
    omits = True

    def __init__(self, recording: Recording, kind: str, positions: Integers, zscore: bool) -> None:
        self.key = Key("brain", kind, recording.area)
        self.recording = recording
        self.kind = kind
        self._places = np.searchsorted(positions, recording.stimuli)
        self._count = len(positions)
        if kind != "responses":
            self.whole = self.of_matrix(mean_of_present(recording.repeats))
            return
        means = np.hstack([recording.means(block).mean for block in recording.blocks()])
        self._units = np.asarray(~np.isnan(means).all(0))
        if zscore and (flat := self._units & ~(np.fmax.reduce(means) > np.fmin.reduce(means))).any():
            notify(
                f"{recording.path}: left out {counted(int(flat.sum()), 'constant unit')}, which --zscore cannot scale."
            )
            self._units &= ~flat
        if self._units.sum() < _LEAST_UNITS:
            raise InputError(f"{recording.path} has {counted(int(self._units.sum()), 'unit')}. A correlation needs 3.")
        means = means[:, self._units]
        self._centre = mean_of_present(means) if zscore else 0
        self._scale = np.sqrt(mean_of_present((means - self._centre) ** 2)) if zscore else 1
        if not zscore and (same := int((np.fmax.reduce(means, 1) == np.fmin.reduce(means, 1)).sum())):
            notify(f"{recording.path}: {same} stimuli have the same response in every unit, and so no correlation.")
        scaled = (means - self._centre) / self._scale
        self.whole = self.of_means(scaled, scaled)
        self._variance_over_units = mean_of_present((scaled.T - mean_of_present(scaled.T)) ** 2)

    def correlation(self, among: Any = ALL) -> Floats:
        """Give the correlations of the mean responses, or the similarities as they are, or 1 less the distances."""
        matrix = self.whole[among][:, among]
        return np.asarray(1 - matrix if self.kind == "distance" else matrix)

    def geometry(self) -> Geometry:
        """Describe the mean responses as points in space. A stimulus that lacks any of them is not finite."""
        if self.kind != "responses":
            raise InputError(f"{self.recording.path} holds {self.kind} data, which give no inner products.")
        means = np.hstack([self.recording.means(block).mean for block in self.recording.blocks()])
        features = np.full((self._count, int(self._units.sum())), np.nan)
        features[self._places] = (means[:, self._units] - self._centre) / self._scale
        return Geometry.of_features(features)

    def noise(self) -> NoiseInPatterns | None:
        """Estimate the noise for the stimuli at `positions`. Without repeated responses there is no estimate."""
        recording = self.recording
        if self.kind != "responses" or len(recording.trial_stimuli()) == len(self._places):
            return None
        stimuli = recording.trial_stimuli()
        repeats = recording.trial_repeats()
        # A correlation ignores what all units do together, so that part of each trial's noise is taken off first.
        sums, counts = np.zeros((2, len(stimuli)))
        for trials in self.scaled_trials():
            residuals = trials - means_of(trials, stimuli, len(self._places)).mean[stimuli]
            sums += np.nansum(residuals, 1)
            counts += np.isfinite(residuals).sum(1)
        shared = (sums / counts.clip(1))[:, None]
        of_noise = np.zeros(len(self._places))
        n_units = np.zeros(len(self._places))
        products = np.zeros((len(self._places),) * 2)
        for trials in self.scaled_trials():
            noise = TrialNoise(trials - shared, stimuli, repeats, len(self._places))
            products += noise.shared_by_baselines()
            variances = noise.variances()
            of_noise += np.nansum(variances, 1)
            n_units += np.isfinite(variances).sum(1)
        if not n_units.any():
            return None
        reliabilities = np.full(self._count, np.nan)
        with np.errstate(invalid="ignore", divide="ignore"):
            reliabilities[self._places] = 1 - of_noise / n_units / self._variance_over_units
            lengths = np.sqrt(n_units * self._variance_over_units)
            return NoiseInPatterns(reliabilities, self.placed(products / np.outer(lengths, lengths)))

    def scaled_trials(self) -> Iterator[Floats]:
        """Yield the (trials, units) responses of a block of the units that count, on the scale of the correlations."""
        centres, scales = np.full((2, len(self._units)), np.nan)
        centres[self._units] = self._centre
        scales[self._units] = self._scale
        for block in self.recording.blocks():
            yield ((self.recording.trials(block) - centres[block]) / scales[block])[:, self._units[block]]

    def of_matrix(self, matrix: Floats) -> Floats:
        """Bring one of the recording's own matrices into the order of `positions`."""
        order = np.argsort(self.recording.positions)
        return self.placed(matrix[np.ix_(order, order)])

    def of_means(self, down: Floats, across: Floats) -> Floats:
        """Correlate two (stimuli, units) sets of scaled means by row, into a matrix in the order of `positions`."""
        return self.placed(_correlate(down, across))

    def placed(self, matrix: Floats) -> Floats:
        """Spread a matrix of the recorded stimuli over all `positions`, with NaN for the stimuli that it lacks."""
        if len(self._places) == self._count:
            return matrix
        placed = np.full((self._count, self._count), np.nan)
        placed[np.ix_(self._places, self._places)] = matrix
        return placed


def _correlate(down: Floats, across: Floats) -> Floats:
    """Correlate each row of one with each of the other, over the units that both have. NaN for fewer than three."""
    x, y = (rows - mean_of_present(rows.T)[:, None] for rows in (down, across))
    for centred, rows in ((x, down), (y, across)):
        centred[np.fmax.reduce(rows, 1) == np.fmin.reduce(rows, 1)] = np.nan
    with np.errstate(invalid="ignore", divide="ignore"):
        if all((np.isnan(rows) == np.isnan(rows[:, :1])).all() for rows in (x, y)):
            x, y = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (x, y))
            return np.asarray(x @ y.T).clip(-1, 1)
        has_x, has_y = (np.isfinite(rows).astype(float) for rows in (x, y))
        x, y = np.nan_to_num(x), np.nan_to_num(y)
        shared = has_x @ has_y.T
        sum_x = x @ has_y.T
        sum_y = has_x @ y.T
        squares_x = x**2 @ has_y.T
        squares_y = has_x @ y.T**2
        spread_x = squares_x - sum_x**2 / shared
        spread_y = squares_y - sum_y**2 / shared
        defined = (shared >= _LEAST_UNITS) & (spread_x > 1e-12 * squares_x) & (spread_y > 1e-12 * squares_y)
        return np.where(defined, (x @ y.T - sum_x * sum_y / shared) / np.sqrt(spread_x * spread_y), np.nan).clip(-1, 1)
