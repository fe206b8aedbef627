"""Copies of a recording's matrix that are like those from two halves of its trials, for the noise ceiling.

The two halves are the means plus and minus a draw of noise as large as the means' own. They then have independent noise
of twice the variance, also for an odd number of repeats and for a stimulus that was shown once.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from invariscope.errors import notify
from invariscope.representations.recorded_area import RecordedArea
from invariscope.stats.arrays import Floats, Integers, mean_of_present
from invariscope.stats.noise import TrialNoise, means_of

HALVINGS = 10
_LEAST_REPEATED = 4
_MOST_RESIDUALS = 500
_N_KINDS = 5


class NoisyMatrices(NamedTuple):
    """The fields of `NoisyCopies` as square matrices, before they become distances."""

    adjusted: Floats
    halves: Iterator[tuple[Floats, Floats]]
    kinds: Floats


def noisy_matrices(subject: RecordedArea, seed: int) -> NoisyMatrices | None:
    """Make the matrices from which a subject's noise ceiling follows. There are none without repeats."""
    rng = np.random.default_rng(seed)
    return _of_responses(subject, rng) if subject.kind == "responses" else _of_matrices(subject, rng)


def _of_matrices(subject: RecordedArea, rng: np.random.Generator) -> NoisyMatrices | None:
    """Make them for data that are repeated matrices. A pair with only one value borrows the others' noise."""
    repeats = subject.recording.repeats
    shape = repeats[0].shape
    trials = np.reshape(repeats, (len(repeats), -1))
    stimuli = np.zeros(len(repeats), int)
    mean, number = (values.reshape(shape) for values in means_of(trials, stimuli, 1))
    is_repeated = (number > 1) & ~np.eye(shape[0], dtype=bool)
    if not is_repeated.any():
        return None

    def halves() -> Iterator[tuple[Floats, Floats]]:
        """Yield the mean plus and minus each draw of noise."""
        for _ in range(HALVINGS):
            noise = _contrast(trials, stimuli, 1, rng).reshape(shape)
            of_one_trial = np.nanvar((noise * np.sqrt(number))[is_repeated])
            borrowed = np.triu(rng.normal(size=shape) * np.sqrt(of_one_trial / number.clip(1)))
            noise = np.where(np.isnan(noise), borrowed + borrowed.T, noise)
            yield subject.of_matrix(mean + noise), subject.of_matrix(mean - noise)

    return NoisyMatrices(subject.whole, halves(), subject.of_matrix(np.log2(number.clip(1)) // 1))


def _of_responses(subject: RecordedArea, rng: np.random.Generator) -> NoisyMatrices | None:
    """Make them for data that are responses.

    Noise shrinks a correlation, and the more so for a weak response or for few trials. Both halves would show that
    alike, though it is no signal. So each correlation is divided by its attenuation, as Spearman (1904) proposed.
    """
    recording = subject.recording
    stimuli = recording.trial_stimuli()
    count = len(recording.stimuli)
    if len(stimuli) == count:
        return None
    trials = np.hstack(list(subject.scaled_trials()))
    was_shown = ~np.isnan(trials).all(1)
    noise = TrialNoise(trials[was_shown], stimuli[was_shown], recording.trial_repeats()[was_shown], count)
    n_repeated = np.count_nonzero(noise.means.trials.max(1) > 1)
    if n_repeated < _LEAST_REPEATED:
        if n_repeated:
            notify(f"{recording.path}: too few stimuli have repeats for a noise ceiling, which is left empty.")
        return None
    draws = _NoiseDraws(noise, stimuli[was_shown], rng)
    means = noise.means.mean - noise.offsets()
    roots = _roots_of_reliabilities(means, noise.means.trials.max(1).clip(1), draws)
    attenuation = subject.placed(np.outer(roots, roots))

    in_whole = noise.shared_by_baselines(are_offsets_off=True) / trials.shape[1]
    in_halves = 2 * in_whole

    def corrected(down: Floats, across: Floats, shared: Floats) -> Floats:
        """Correlate two sets of means, without what they share through their repeats and without the attenuation."""
        spreads = [np.sqrt(mean_of_present((rows.T - mean_of_present(rows.T)) ** 2)) for rows in (down, across)]
        with np.errstate(invalid="ignore", divide="ignore"):
            return (subject.of_means(down, across) - subject.placed(shared / np.outer(*spreads))) / attenuation

    halves = (
        (corrected(means + down, means + across, in_halves), corrected(means - down, means - across, in_halves))
        for down, across in draws
    )
    kinds = np.searchsorted(np.nanquantile(attenuation, np.arange(1, _N_KINDS) / _N_KINDS), attenuation).astype(float)
    return NoisyMatrices(corrected(means, means, in_whole), halves, kinds)


class _NoiseDraws:
    """Draws of noise like that of the mean responses. Each is a (stimuli, units) array for rows and for columns."""

    def __init__(self, noise: TrialNoise, stimuli: Integers, rng: np.random.Generator) -> None:
        self._noise = noise
        self._stimuli = stimuli
        self._rng = rng
        self._residuals = noise.draw_residuals(rng)

    def __iter__(self) -> Iterator[tuple[Floats, Floats]]:
        """Yield HALVINGS new draws."""
        noise = self._noise
        number = self._noise.means.trials
        rng = self._rng
        for _ in range(HALVINGS):
            if (number == 1).any():
                # A pair's two stimuli borrow from different ones: from the same, they would seem to share signal.
                pools = np.array_split(rng.permutation(np.flatnonzero(number.max(1) > 1)), 2)
                down, across = map(self._borrowed, pools)
            else:
                down = across = _contrast(self._residuals, self._stimuli, len(number), rng)
            errors = noise.draw_errors_of_offsets(rng)
            yield down + errors, across + errors

    def _borrowed(self, pool: Integers) -> Floats:
        """Draw noise for all stimuli, as random mixtures of the residuals of a pool of repeated ones.

        The pool is resampled with replacement, so that the draws differ as much as so few stimuli leave open.
        """
        number = self._noise.means.trials
        rng = self._rng
        times = np.bincount(rng.choice(pool, len(pool)), minlength=len(number))
        rows = rng.permutation(np.arange(len(self._stimuli)).repeat(times[self._stimuli]))[:_MOST_RESIDUALS]
        with np.errstate(invalid="ignore", divide="ignore"):
            of_rows = number[self._stimuli[rows]]
            residuals = self._residuals[rows] * np.sqrt(of_rows / (of_rows - 1))
            mixtures = rng.normal(size=(len(number), len(rows))) @ np.nan_to_num(residuals)
            return np.asarray(mixtures / np.sqrt(np.isfinite(residuals).sum(0) * np.where(number > 0, number, np.nan)))


def _contrast(trials: Floats, stimuli: Integers, count: int, rng: np.random.Generator) -> Floats:
    """Draw noise like that of the means, as the difference between two random halves of each stimulus's trials."""
    side = np.empty(len(stimuli), bool)
    side[np.lexsort([rng.random(len(stimuli)), stimuli])] = np.arange(len(stimuli)) % 2
    one, other = (means_of(trials[half], stimuli[half], count) for half in (side, ~side))
    return np.asarray(
        (one.mean - other.mean) * np.sqrt(one.trials * other.trials) / (one.trials + other.trials).clip(1)
    )


def _roots_of_reliabilities(means: Floats, n_trials: Floats, draws: _NoiseDraws) -> Floats:
    """Estimate, for each row of (stimuli, units) means, the root of the share of its variance that is signal."""
    patterns = means.T - mean_of_present(means.T)
    total = mean_of_present(patterns**2)
    noises = []
    products = []
    for down, _ in draws:
        drawn = down.T - mean_of_present(down.T)
        noises.append(mean_of_present(drawn**2))
        products.append(mean_of_present(drawn * patterns))
    noise = mean_of_present(noises)
    # A mean over the units has this share of one unit's variance. It is more than 1 / units if they share their noise.
    share = np.nansum(np.square(products)) / HALVINGS / max(np.nansum(total * noise), 1e-300)
    of_one_trial = noise * n_trials
    signal = _shrunk(total - noise, 4 * share * total * noise)
    noise = _shrunk(of_one_trial, 2 * share * of_one_trial**2 / (n_trials - 1).clip(1)) / n_trials
    with np.errstate(invalid="ignore"):
        return np.asarray(np.sqrt(signal / (signal + noise)).clip(0.01))


def _shrunk(variances: Floats, errors: Floats) -> Floats:
    """Shrink some estimated variances towards their mean, by empirical Bayes. `errors` has each estimate's variance.

    None ends below its own standard error, which keeps it positive.
    """
    spread = max(float(np.nanvar(variances) - np.nanmean(errors)), 0)
    trust = spread / (spread + errors).clip(1e-300)
    shrunk = np.nanmean(variances) + trust * (variances - np.nanmean(variances))
    return np.asarray(np.maximum(shrunk, np.sqrt(trust * errors)))
