"""Recordings as matrices of pairs, for `compare`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from invariscope.analysis.brain.recordings import Recording, mean_of_present, means_of
from invariscope.errors import InputError, counted, notify
from invariscope.store.records import Floats, Integers

HALVINGS = 10


class Matrices:
    """One recording's distances if that is its kind, else its similarities, between the stimuli at `positions`."""

    def __init__(self, recording: Recording, kind: str, positions: Integers, zscore: bool) -> None:
        self.recording, self.kind, self.zscore = recording, kind, zscore
        self._places, self._count = np.searchsorted(positions, recording.stimuli), len(positions)
        if kind != "responses":
            self.whole = self._of_matrices(np.arange(len(recording.repeats)))
            return
        path, means = recording.path, np.hstack([recording.means(block).mean for block in recording.blocks()])
        self._units = ~np.isnan(means[~np.isnan(means).all(1)]).any(0)
        if gappy := int((~self._units & ~np.isnan(means).all(0)).sum()):
            notify(f"{path}: left out {counted(gappy, 'unit')} without a response to some stimulus.")
        if zscore and (flat := self._units & ~(mean_of_present(abs(means - mean_of_present(means))) > 0)).any():
            notify(f"{path}: left out {counted(int(flat.sum()), 'constant unit')}, which --zscore cannot scale.")
            self._units &= ~flat
        if self._units.sum() < 3:
            raise InputError(
                f"{path} has {self._units.sum()} units with a response to every stimulus. A correlation needs 3."
            )
        means = means[:, self._units]
        self._centre = mean_of_present(means) if zscore else 0
        self._scale = np.sqrt(mean_of_present((means - self._centre) ** 2)) if zscore else 1
        if same := int((np.ptp(means, axis=1) == 0).sum()) * (not zscore):
            notify(f"{path}: {same} stimuli have the same response in every unit, and so no correlation.")
        self.whole = self._of_means(means)

    def halves(self, seed: int) -> Iterator[tuple[Floats, Floats]]:
        """The same from seeded halves of the repeats; none without repeats."""
        rng, recording = np.random.default_rng(seed), self.recording
        if self.kind != "responses":
            count = len(recording.repeats)
            for _ in range(HALVINGS if count > 2 else count - 1):
                first, second = np.array_split(rng.permutation(count), 2)
                yield self._of_matrices(first), self._of_matrices(second)
            return
        stimuli = recording.trial_stimuli()
        if np.bincount(stimuli).max() < 2:
            return
        trials = recording.trials()[:, self._units]
        shown = ~np.isnan(trials).all(1)
        trials, stimuli = trials[shown], stimuli[shown]
        for _ in range(HALVINGS if np.bincount(stimuli).max() > 1 else 0):
            side = np.empty(len(stimuli), bool)
            side[np.lexsort([rng.random(len(stimuli)), stimuli])] = np.arange(len(stimuli)) % 2
            one, other = (means_of(trials[half], stimuli[half], len(self._places)).mean for half in (side, ~side))
            # A unit that misses a trial may have no response in one half.
            units = ~np.isnan(one + other)[~np.isnan(one + other).all(1)].any(0)
            yield self._of_means(one, units), self._of_means(other, units)

    def _of_matrices(self, repeats: Integers) -> Floats:
        order = np.argsort(self.recording.positions)
        return self._placed(mean_of_present([self.recording.repeats[n] for n in repeats])[np.ix_(order, order)])

    def _of_means(self, means: Floats, units: Any = slice(None)) -> Floats:
        means = ((means - self._centre) / self._scale)[:, units]
        if means.shape[1] < 3:
            return self._placed(np.full((len(means),) * 2, np.nan))
        means[np.ptp(means, axis=1) == 0] = np.nan
        return self._placed(np.asarray(np.corrcoef(means)))

    def _placed(self, matrix: Floats) -> Floats:
        if len(self._places) == self._count:
            return matrix
        placed = np.full((self._count, self._count), np.nan)
        placed[np.ix_(self._places, self._places)] = matrix
        return placed
