"""The units of a recording that can be scored: their mean responses, and their noise ceilings."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from invariscope.errors import NoSignalError, counted, notify, some
from invariscope.representations.recordings import Recording
from invariscope.stats.arrays import Floats, Integers, Mask
from invariscope.stats.ceilings import unit_ceilings
from invariscope.stats.predictivity import LEAST_FOLD


class Cohort:
    """Units that have responses to the same images, and so are fitted together.

    Attributes:
        images: their places in the run.
        units: their places among the subject's.
    """

    def __init__(self, recording: Recording, shown: Mask, units: Integers, keep: bool) -> None:
        self._recording = recording
        self._shown = shown
        self._kept = dict[int, Floats]() if keep else None
        self.images: Integers = recording.stimuli[shown]
        self.units = units

    def ceilings(self, parts: Sequence[Integers], n_folds: int = 1) -> Floats:
        """Estimate what each unit's noiseless responses would score, as a mean over these parts of the images."""
        masks = [np.isin(self._recording.stimuli, part) & self._shown for part in parts]
        masks = [mask for mask in masks if mask.sum() >= LEAST_FOLD]
        if not masks or len(self._recording.trial_stimuli()) == len(self._shown):
            return np.full(len(self.units), np.nan)
        return np.concatenate(
            [unit_ceilings(self._recording.noise(block), masks, n_folds) for block in self._recording.blocks()]
        )

    def blocks(self) -> Iterator[tuple[Integers, Floats]]:
        """Yield some of the units at a time, with their (images, units) mean responses."""
        for block in self._recording.blocks():
            if self._kept is None or (values := self._kept.get(block.start)) is None:
                values = self._recording.means(block).mean[self._shown]
            if self._kept is not None:
                self._kept[block.start] = values
            yield self.units[block], values


class Subject:
    """One recording's units. With `keep`, their mean responses stay in memory."""

    def __init__(self, recording: Recording, keep: bool) -> None:
        self.recording = recording
        parts = [_describe(recording.means(block).mean) for block in recording.blocks()]
        shown, varies = map(np.concatenate, zip(*parts, strict=True))
        if (constant := ~varies & shown.any(1)).any():
            notify(
                f"{recording.path}: left out {counted(int(constant.sum()), 'unit')} whose response is constant: "
                f"{some(np.array(recording.units)[constant])}."
            )
        if not varies.any():
            raise NoSignalError(
                f"{recording.path}: subject {recording.subject} has no unit whose response varies. Remove that subject."
            )
        self.units: list[str] = np.array(recording.units)[varies].tolist()
        patterns, pattern_of_unit = np.unique(shown[varies], axis=0, return_inverse=True)
        self.cohorts = []
        for number, pattern in enumerate(np.unpackbits(patterns, 1, len(recording.stimuli)).astype(bool)):
            units = np.flatnonzero(pattern_of_unit == number)
            of_cohort = replace(recording, columns=recording.columns[varies][units])
            self.cohorts.append(Cohort(of_cohort, pattern, units, keep))
        self.images: Integers = np.unique(np.concatenate([cohort.images for cohort in self.cohorts]))

    def ceilings(self, parts: Sequence[Integers], n_folds: int = 1) -> Floats:
        """Estimate each unit's noise ceiling, for a score that is averaged over these parts of the run's images.

        Each part is scored in `n_folds` random folds.
        """
        ceilings = np.empty(len(self.units))
        for cohort in self.cohorts:
            ceilings[cohort.units] = cohort.ceilings(parts, n_folds)
        return ceilings

    def standardised(self, images: Integers) -> Floats:
        """Give the (images, units) mean responses as z-scores, with NaN for those that it lacks."""
        values = np.full((len(images), len(self.units)), np.nan)
        for cohort in self.cohorts:
            for units, means in cohort.blocks():
                values[np.ix_(np.searchsorted(images, cohort.images), units)] = (means - means.mean(0)) / means.std(0)
        return values


def _describe(means: Floats) -> tuple[NDArray[np.uint8], Mask]:
    """Find from (images, units) mean responses which images each unit has, as bits, and whether its response varies."""
    highest = np.fmax.reduce(means)
    lowest = np.fmin.reduce(means)
    return np.packbits(~np.isnan(means).T, 1), highest - lowest > 1e-12 * np.maximum(highest, -lowest)
