"""One subject's brain area as a representation, of which the same can be asked as of a layer."""

import itertools
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from invariscope.errors import InputError, NoSignalError, counted, notify
from invariscope.representations.base import ALL, NoiseInPatterns, Representation, square_among
from invariscope.representations.recordings import BLOCK_VALUES, BrainData, Recording
from invariscope.stats.arrays import Floats, Integers, mean_of_present
from invariscope.stats.condensed import pairs_among, parts_of, square_of
from invariscope.stats.gain import SharedGain
from invariscope.stats.geometry import Geometry
from invariscope.stats.noise import SharedByBaselines, TrialNoise, means_of
from invariscope.stats.row_sums import LEAST_UNITS, RowCorrelations, RowCovariances
from invariscope.store.records import BRAIN, Key


class TooFewUnitsError(NoSignalError):
    """A recording has too few units for a correlation."""


class RecordedArea(Representation):
    """One subject's data for one area. Its model is `brain`, its features are its kind, and its layer is the area.

    Args:
        recording: one subject's data for one group.
        kind: `responses`, `similarity` or `distance`. Responses become Pearson correlations.
        positions: the stimuli that the matrix has rows for. Those that this recording lacks are NaN.
        zscore: whether each unit's responses are first scaled over the stimuli.

    Attributes:
        has_stimulus: whether it has any data for each of the stimuli at `positions`.
        is_repeated: whether it has any of those stimuli more than once.
        n_repeats: for responses, the mean number of trials behind a unit's mean response to a stimulus.
    """

    depth = np.nan
    omits = True

    def __init__(self, recording: Recording, kind: str, positions: Integers, zscore: bool) -> None:
        self.key = Key(BRAIN, kind, recording.area)
        self.recording = recording
        self.kind = kind
        self._places = np.searchsorted(positions, recording.stimuli)
        self.positions = positions
        self._lacks_noise_estimate: bool | None = None
        self._count = len(positions)
        self.is_repeated = np.full(self._count, kind != "responses" and len(recording.repeats) > 1)
        if kind != "responses":
            self.has_stimulus = np.isin(np.arange(self._count), self._places)
            return
        self._units = np.zeros(len(recording.columns), bool)
        self._centres = np.zeros(len(self._units))
        self._scales = np.ones(len(self._units))
        n_trials = 0.0
        variances = RowCovariances()
        n_constant = 0
        for block in recording.blocks():
            means, trials = recording.means(block)
            self._units[block] = ~np.isnan(means).all(0)
            self.is_repeated[self._places] |= (trials > 1).any(1)
            if zscore:
                is_constant = self._units[block] & ~(np.fmax.reduce(means) > np.fmin.reduce(means))
                n_constant += int(is_constant.sum())
                self._units[block] &= ~is_constant
                self._centres[block] = mean_of_present(means)
                self._scales[block] = np.sqrt(mean_of_present((means - self._centres[block]) ** 2))
            if self._units[block].any():
                scaled = self._scaled(means, block)
                n_trials += float(trials[:, self._units[block]].sum())
                variances.add(scaled, scaled)
        if n_constant:
            notify(f"{recording.path}: left out {counted(n_constant, 'constant unit')}, which --zscore cannot scale.")
        if self.n_units < LEAST_UNITS:
            raise TooFewUnitsError(f"{recording.path} has {counted(self.n_units, 'unit')}. A correlation needs 3.")
        self._mean_over_units = variances.means()
        self._variance_over_units = variances.result()
        self._units_by_stimulus = variances.n_units
        self.has_stimulus = np.isin(np.arange(self._count), self._places[variances.n_units > 0])
        self.n_repeats = n_trials / float(variances.n_units.sum())

    @cached_property
    def whole(self) -> Floats:
        """The matrix from all repeats together: of distances if that is its kind, and otherwise of similarities."""
        if self.kind != "responses":
            return mean_of_present(self.matrices())
        correlations = RowCorrelations()
        blocks = self.scaled_means()
        at_once = max(1, self._count**2 // BLOCK_VALUES)  # a product of few units would not repay its large result
        while some := list(itertools.islice(blocks, at_once)):
            means = np.hstack(some)
            correlations.add(means, means)
        own = correlations.result()
        if same := int((np.isnan(np.diagonal(own)) & (self._units_by_stimulus >= LEAST_UNITS)).sum()):
            notify(
                f"{self.recording.path}: {same} stimuli have the same response in every unit, and so no correlation."
            )
        return self.placed(own)

    @property
    def n_units(self) -> int:
        """The number of units that count. Data that are no responses have none."""
        return int(self._units.sum()) if self.kind == "responses" else 0

    @property
    def holds_correlations(self) -> bool:
        """Whether its matrix is on the scale of correlations, on which an image's likeness to itself is 1."""
        if self.kind == "similarity":
            return bool(np.nanmax(abs(self.whole)) <= 1 + 1e-6)
        return self.kind == "responses"

    def correlation(self, among: Any = ALL) -> Floats:
        """Give the correlations of the mean responses, or the similarities as they are, or 1 less the distances."""
        rows = np.arange(self._count)[among]
        matrix = square_among(self.whole, rows)
        return np.asarray(1 - matrix if self.kind == "distance" else matrix)

    def geometry(self) -> Geometry:
        """Describe the mean responses as points in space. A stimulus that lacks any of them is not finite."""
        if self.kind != "responses":
            raise InputError(f"{self.recording.path} holds {self.kind} data, which give no inner products.")
        features = np.full((self._count, self.n_units), np.nan)
        features[self._places] = np.hstack(list(self.scaled_means()))
        return Geometry.of_features(features)

    def filled_gram(self, classes: Integers) -> tuple[Floats, int]:
        """Compute the inner products of the centred mean responses, for a read-out. Also count the units in them.

        A response that is missing takes its unit's mean. A unit that lacks a whole class is left out, since its gaps
        alone would give that class away. `classes` has that of each stimulus at `positions`, or −1 for none.
        """
        own = classes[self._places]
        is_counted = self.has_stimulus[self._places] & (own >= 0)
        members = (np.unique(own[is_counted])[:, None] == own).astype(float)
        gram = np.zeros((len(own), len(own)))
        n_units = 0
        n_filled = 0
        for means in self.scaled_means():
            means = means[:, (members @ np.isfinite(means) > 0).all(0)]
            n_units += means.shape[1]
            n_filled += int(np.isnan(means[is_counted]).sum())
            centred = np.nan_to_num(means - mean_of_present(means))
            gram += centred @ centred.T
        whose = f"Subject {self.recording.subject} ({self.recording.area})"
        if n_units < self.n_units:
            notify(f"{whose}: left out {counted(self.n_units - n_units, 'unit')} without any response to some class.")
        if n_filled:
            notify(f"{whose}: each unit's mean stands in for its missing responses, which are {n_filled:,} in all.")
        return self.placed(gram), n_units

    def noise(self) -> NoiseInPatterns | None:
        """Estimate the noise for the stimuli at `positions`. Without repeated responses there is no estimate."""
        return self._noise

    @cached_property
    def _noise(self) -> NoiseInPatterns | None:
        """The estimate, which takes two more readings of the trials."""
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
        of_baselines = SharedByBaselines(len(self._places))
        gain = SharedGain(stimuli)
        for trials in self.scaled_trials():
            noise = TrialNoise(trials - shared, stimuli, repeats, len(self._places))
            gain.add(noise.errors_of_means(), noise.means.mean - self._mean_over_units[:, None])
            of_baselines.add(noise)
            variances = noise.variances()
            of_noise += np.nansum(variances, 1)
            n_units += np.isfinite(variances).sum(1)
        if not n_units.any():
            return None
        if (of_noise <= 1e-20 * n_units * np.nan_to_num(self._variance_over_units)).all():
            notify(f"{recording.path}: its repeats are exact copies of each other, so they show no trial noise.")
        of_noise -= gain.noise_of(of_noise, self.is_repeated[self._places])
        reliabilities = np.full(self._count, np.nan)
        with np.errstate(invalid="ignore", divide="ignore"):
            reliabilities[self._places] = 1 - of_noise / n_units / self._variance_over_units
            lengths = np.sqrt(n_units * self._variance_over_units)
            shared_part = of_baselines.result()
            shared_part /= lengths
            shared_part /= lengths[:, None]
        return NoiseInPatterns(reliabilities, self.placed(shared_part))

    def scaled_trials(self) -> Iterator[Floats]:
        """Yield the (trials, units) responses of a block of the units that count, on the scale of the correlations."""
        return (self._scaled(self.recording.trials(block), block) for block in self._blocks())

    def scaled_means(self) -> Iterator[Floats]:
        """Yield the (recorded stimuli, units) mean responses in the same way."""
        return (self._scaled(self.recording.means(block).mean, block) for block in self._blocks())

    def _blocks(self) -> list[slice]:
        return [block for block in self.recording.blocks() if self._units[block].any()]

    def _scaled(self, values: Floats, block: slice) -> Floats:
        """Keep those of a block's units that count, and scale their responses as `--zscore` asks."""
        counts = self._units[block]
        kept = values if counts.all() else values[:, counts]
        return np.asarray((kept - self._centres[block][counts]) / self._scales[block][counts])

    def matrices(self) -> list[Floats]:
        """Give each repeat of data that are matrices as a square, in the order of `positions`."""
        rows = self._rows_by_position()
        squares = [square_of(pairs_among(repeat, rows)) for repeat in self.recording.repeats]
        for square, repeat in zip(squares, self.recording.repeats, strict=True):
            diagonal = np.diagonal(repeat)[rows] if repeat.ndim == 2 else np.nan
            np.fill_diagonal(square, np.where(rows < 0, np.nan, diagonal))
        return squares

    def distances(self) -> Floats:
        """Give the distance of each pair of the stimuli at `positions`. Matrices need no square for this."""
        if self.kind == "responses":
            pairs = pairs_among(self.whole, np.arange(self._count))
        else:
            pairs, *others = (pairs_among(repeat, self._rows_by_position()) for repeat in self.recording.repeats)
            for part in parts_of(pairs) if others else ():
                pairs[part] = mean_of_present([each[part] for each in (pairs, *others)])
        return pairs if self.kind == "distance" else np.subtract(1, pairs, out=pairs)

    def _rows_by_position(self) -> Integers:
        """Give, for each stimulus at `positions`, its row in the recording's matrices, or −1 if it has none."""
        rows = np.full(self._count, -1)
        rows[self._places] = self.recording.rows[np.argsort(self.recording.positions)]
        return rows

    def forget_matrices(self) -> None:
        """Free the memory of what has been computed. It is computed again if it is asked for."""
        if "_noise" in vars(self):
            self._lacks_noise_estimate = self._noise is None
        for name in ("whole", "_noise"):
            vars(self).pop(name, None)

    @property
    def has_noise_estimate(self) -> bool:
        """Whether `noise` gives an estimate. That is remembered when the estimate itself is forgotten."""
        return self.noise() is not None if self._lacks_noise_estimate is None else not self._lacks_noise_estimate

    def placed(self, matrix: Floats) -> Floats:
        """Spread a matrix of the recorded stimuli over all `positions`, with NaN for the stimuli that it lacks."""
        if len(self._places) == self._count:
            return matrix
        placed = np.full((self._count, self._count), np.nan)
        placed[np.ix_(self._places, self._places)] = matrix
        return placed


def recorded_areas(brain: BrainData, zscore: bool) -> Iterator[list[RecordedArea]]:
    """Yield the subjects of one area after the other, so that only one area's matrices are in memory at a time."""
    positions = brain.positions
    refusals = []
    for recordings in brain.by_area.values():
        subjects = []
        for recording in recordings:
            try:
                subjects.append(RecordedArea(recording, brain.kind, positions, zscore))
            except TooFewUnitsError as refusal:
                refusals.append(refusal)
                if len(refusals) == len(brain.recordings):
                    raise
                notify(f"Subject {recording.subject} ({recording.area}) is left out, since it has under 3 units.")
        if subjects:
            yield subjects
