"""One subject's distances between every two stimuli, as `--distance` and `--method` ask for them."""

import numpy as np

from invariscope.analysis.compare.options import CompareOptions
from invariscope.errors import InputError, counted, notify
from invariscope.representations.recorded_area import RecordedArea
from invariscope.stats import distances
from invariscope.stats.arrays import Floats, Integers
from invariscope.stats.invariance import block_means
from invariscope.stats.similarity import upper


def subject_distances(subject: RecordedArea, categories: Integers | None, options: CompareOptions) -> Floats:
    """Give the distance of each pair of stimuli or, if each one's category is given, of each pair of categories."""
    if subject.kind != "responses" or options.distance_used == "correlation":
        return subject.distances() if categories is None else upper(block_means(1 - subject.correlation(), categories))
    is_plain = options.distance_used == "euclidean"
    square = subject.placed(distances.euclidean(subject.scaled_means()) if is_plain else _crossnobis(subject, options))
    return upper(square if categories is None else block_means(square, categories))


def _crossnobis(subject: RecordedArea, options: CompareOptions) -> Floats:
    """Whiten the trials as `--noise` asks, and cross-validate the distances between their repeats."""
    recording = subject.recording
    whose = f"Subject {recording.subject} ({recording.area})"
    stimuli, folds, count = recording.trial_stimuli(), recording.trial_repeats(), len(recording.stimuli)
    if len(np.unique(folds * count + stimuli)) == count:
        raise InputError(
            f"--distance crossnobis needs responses to the same stimuli in several repeats, and {recording.path} has "
            f"none for subject {recording.subject}. Name their axis or column repeat, or pass --distance euclidean."
        )
    blocks = subject.scaled_trials()
    n_units = []
    if options.noise_used != "none":

        def scaled(trials: Floats) -> Floats:
            """Scale one block, and count the units that stay."""
            found = distances.by_noise_of_each(trials, stimuli, count)
            n_units.append(found.shape[1])
            return found

        blocks = (block for block in map(scaled, blocks) if block.size)
    if options.noise_used == "shrinkage" and (listed := list(blocks)):
        trials = np.hstack(listed)
        del listed
        was_shown = np.isfinite(trials).any(1)
        if np.isnan(trials[was_shown]).any():
            raise InputError(
                f"--noise shrinkage needs all units in the same trials, and {recording.path} has trials that only some "
                "of them have. Pass --noise diagonal."
            )
        stimuli, folds, trials = stimuli[was_shown], folds[was_shown], trials[was_shown]
        blocks = iter([distances.by_shrunk_noise(trials, stimuli, count)])
    found = distances.crossnobis(blocks, stimuli, folds, count)
    if n_units and (n_lost := subject.n_units - sum(n_units)):
        notify(f"{whose}: crossnobis leaves out {counted(n_lost, 'unit')} whose repeats show no noise to scale by.")
    if n_single := int(subject.has_stimulus.sum() - np.isfinite(np.diagonal(found)).sum()):
        notify(f"{whose}: crossnobis has no distances for {n_single:,} of the stimuli, which lack a second repeat.")
    return found
