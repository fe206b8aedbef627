"""The part of the trial noise that only scales a response pattern, as arousal does. A correlation ignores that part.

Counting it as noise would make an image seem less like itself than it is. Where all images share most of their pattern,
as spike counts do, a gain that varies by 30% would then raise the relative invariance by a quarter.
"""

import numpy as np

from invariscope.stats.arrays import Floats, Integers, Mask, mean_of_present

_LEAST_ALIGNMENT = 0.5
"""A stimulus's gain is read from the pattern that all stimuli share, so its own must correlate this much with that."""
_STANDARD_ERRORS = 3


class SharedGain:
    """Adds up, a block of units at a time, how far each trial's noise lies along its stimulus's pattern.

    A trial's gain is read from the mean pattern of all stimuli, which unlike its own stimulus's has almost no noise.

    Args:
        stimuli: the number of each trial's stimulus.
    """

    def __init__(self, stimuli: Integers) -> None:
        self._stimuli = stimuli
        self._of_trials = np.zeros((4, len(stimuli)))
        self._of_stimuli = np.zeros((3, stimuli.max() + 1))

    def add(self, errors: Floats, patterns: Floats) -> None:
        """Take a block of units.

        Args:
            errors: (trials, units) noise, scaled so that a stimulus's squares add up to the variance of its mean.
            patterns: the (stimuli, units) mean responses, less each stimulus's mean over all units.
        """
        shared = np.nan_to_num(mean_of_present(patterns))
        lengths_of_shared = np.isfinite(patterns) @ np.square(shared)
        patterns = np.nan_to_num(patterns)
        errors = np.nan_to_num(errors)
        along_own = errors * patterns[self._stimuli]
        of_one_unit = (along_own * errors) @ shared, np.square(errors) @ np.square(shared)
        self._of_trials += [along_own.sum(1), errors @ shared, *of_one_unit]
        self._of_stimuli += [np.square(patterns).sum(1), patterns @ shared, lengths_of_shared]

    def noise_of(self, noise: Floats, is_repeated: Mask) -> Floats:
        """Give the part of each stimulus's `noise` that is gain. Both are summed over the units.

        It is 0 unless the trials clearly have a gain. A stimulus that was not repeated takes the others' share.
        """
        along_own, along_shared, own_of_one_unit, shared_of_one_unit = self._of_trials
        length, alignment, length_of_shared = self._of_stimuli
        # The products of one unit with itself are left out, so that noise which is independent between units gives 0.
        mixed = np.bincount(self._stimuli, along_own * along_shared - own_of_one_unit)
        squares = np.bincount(self._stimuli, along_shared**2 - shared_of_one_unit)
        is_aligned = alignment > _LEAST_ALIGNMENT * np.sqrt(length * length_of_shared)
        is_measured = is_aligned & is_repeated & (noise > 0)
        if is_measured.sum() < _STANDARD_ERRORS:
            return np.zeros(len(noise))
        with np.errstate(invalid="ignore", divide="ignore"):
            of_gain = np.where(is_measured, 2 * mixed / alignment - squares * length / alignment**2, 0)
        shares = of_gain[is_measured] / noise[is_measured]
        if not shares.mean() > _STANDARD_ERRORS * shares.std(ddof=1) / np.sqrt(len(shares)):
            return np.zeros(len(noise))
        return np.where(is_repeated, of_gain, is_aligned * noise * of_gain.sum() / noise[is_measured].sum())
