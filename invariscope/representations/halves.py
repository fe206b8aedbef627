"""Copies of a recording's matrix that are like those from two halves of its trials, for the noise ceiling.

The two halves are the means plus and minus a draw of noise as large as the means' own. They then have independent noise
of twice the variance, also for an odd number of repeats and for a stimulus that was shown once.
"""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from invariscope.errors import notify
from invariscope.representations.recorded_area import RecordedArea
from invariscope.stats.arrays import Floats, Integers, Mask, mean_of_present
from invariscope.stats.noise import SharedByBaselines, TrialNoise, means_of
from invariscope.stats.row_sums import RowCorrelations, RowCovariances

HALVINGS = 10
_LEAST_REPEATED = 4
_MOST_RESIDUALS = 500
_N_KINDS = 5
_CELLS_AT_ONCE = 10**7


class NoisyMatrices(NamedTuple):
    """The fields of `NoisyCopies` as square matrices, before they become distances."""

    adjusted: Floats
    halves: Iterator[tuple[Floats, Floats]]
    kinds: Floats


def noisy_matrices(subject: RecordedArea, seed: int) -> NoisyMatrices | None:
    """Make the matrices from which a subject's noise ceiling follows. There are none without repeats."""
    if subject.kind == "responses":
        return _of_responses(subject, seed)
    return _of_matrices(subject, np.random.default_rng(seed))


def _of_matrices(subject: RecordedArea, rng: np.random.Generator) -> NoisyMatrices | None:
    """Make them for data that are repeated matrices. A pair with only one value borrows the others' noise."""
    if len(subject.recording.repeats) < 2:
        return None
    repeats = subject.matrices()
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
            yield mean + noise, mean - noise

    return NoisyMatrices(subject.whole, halves(), np.log2(number.clip(1)) // 1)


def _of_responses(subject: RecordedArea, seed: int) -> NoisyMatrices | None:
    """Make them for data that are responses.

    Noise shrinks a correlation, and the more so for a weak response or for few trials. Both halves would show that
    alike, though it is no signal. So each correlation is divided by its attenuation, as Spearman (1904) proposed.
    """
    recording = subject.recording
    count = len(recording.stimuli)
    if len(recording.trial_stimuli()) == count:
        return None
    design = _Design.of(subject)
    n_repeated = np.count_nonzero(design.n_trials > 1)
    if n_repeated < _LEAST_REPEATED:
        if n_repeated:
            notify(f"{recording.path}: too few stimuli have repeats for a noise ceiling, which is left empty.")
        return None

    def read_blocks() -> Iterator[_Block]:
        return (_Block(trials, design, seed, position) for position, trials in enumerate(subject.scaled_trials()))

    blocks = list(read_blocks()).__iter__ if len(recording.blocks()) == 1 else read_blocks
    whole = _Copy()
    of_baselines = SharedByBaselines(count, are_offsets_off=True)
    reliabilities = _Reliabilities()
    for block in blocks():
        whole.add(block.means, block.means)
        of_baselines.add(block.noise)
        reliabilities.add(block)
    shared = of_baselines.result() / subject.n_units
    roots = reliabilities.roots(design.n_trials.clip(1))
    attenuation = subject.placed(np.outer(roots, roots))

    def halves() -> Iterator[tuple[Floats, Floats]]:
        """Yield both halves of each draw. One reading of the trials serves as many draws as take little memory."""
        at_once = max(1, _CELLS_AT_ONCE // count**2)
        for first in range(0, HALVINGS, at_once):
            copies = {draw: (_Copy(), _Copy()) for draw in range(first, min(first + at_once, HALVINGS))}
            for block in blocks():
                for draw, (plus, minus) in copies.items():
                    down, across = block.draw(HALVINGS + draw)
                    plus.add(block.means + down, block.means + across)
                    minus.add(block.means - down, block.means - across)
            for both in copies.values():
                one, other = (subject.placed(copy.without(2 * shared)) / attenuation for copy in both)
                yield one, other

    kinds = np.searchsorted(np.nanquantile(attenuation, np.arange(1, _N_KINDS) / _N_KINDS), attenuation).astype(float)
    return NoisyMatrices(subject.placed(whole.without(shared)) / attenuation, halves(), kinds)


class _Copy:
    """The correlations between two sets of mean responses, added up over the blocks of units."""

    def __init__(self) -> None:
        self._correlations = RowCorrelations()
        self._variances = RowCovariances(), RowCovariances()

    def add(self, down: Floats, across: Floats) -> None:
        """Take one block of units of both sets."""
        self._correlations.add(down, across)
        for variances, means in zip(self._variances, (down, across), strict=True):
            variances.add(means, means)

    def without(self, shared: Floats) -> Floats:
        """Give the correlations without a covariance that the stimuli share through their repeats."""
        with np.errstate(invalid="ignore", divide="ignore"):
            spreads = np.sqrt(np.outer(*(variances.result() for variances in self._variances)))
            return np.asarray(self._correlations.result() - shared / spreads)


class _Design(NamedTuple):
    """Which trials a recording has, over all its units."""

    was_shown: Mask
    """Whether any unit has a response in each trial. The stimuli and the repeats are of just those trials."""
    stimuli: Integers
    repeats: Integers
    n_trials: Floats
    """The most trials that any unit has of each stimulus."""
    has_single_trials: bool
    """Whether some unit has some stimulus only once."""

    @classmethod
    def of(cls, subject: RecordedArea) -> Self:
        """Read through the trials once."""
        recording = subject.recording
        stimuli = recording.trial_stimuli()
        was_shown = np.full(len(stimuli), False)
        n_trials = np.zeros(len(recording.stimuli))
        has_single_trials = False
        for trials in subject.scaled_trials():
            number = means_of(trials, stimuli, len(n_trials)).trials
            was_shown |= ~np.isnan(trials).all(1)
            n_trials = np.maximum(n_trials, number.max(1))
            has_single_trials |= bool((number == 1).any())
        return cls(was_shown, stimuli[was_shown], recording.trial_repeats()[was_shown], n_trials, has_single_trials)


class _Block:
    """Some units' mean responses, and draws of noise like theirs.

    Attributes:
        means: the (stimuli, units) means, without what the repeats' baselines add to them.
    """

    def __init__(self, trials: Floats, design: _Design, seed: int, position: int) -> None:
        self.noise = TrialNoise(trials[design.was_shown], design.stimuli, design.repeats, len(design.n_trials))
        self.means = self.noise.means.mean - self.noise.offsets()
        self._design = design
        self._seed = seed
        self._position = position
        self._residuals = self.noise.draw_residuals(np.random.default_rng([seed, 1, position]))

    def draw(self, number: int) -> tuple[Floats, Floats]:
        """Make the draw with that number, as a (stimuli, units) array for the rows and one for the columns.

        It combines the trials in the same way in every block, so that units which share their noise still do.
        """
        design = self._design
        rng = np.random.default_rng([self._seed, 2, number])
        errors = self.noise.draw_errors_of_offsets(np.random.default_rng([self._seed, 3, number, self._position]))
        if not design.has_single_trials:
            drawn = _contrast(self._residuals, design.stimuli, len(design.n_trials), rng) + errors
            return drawn, drawn
        # A pair's two stimuli borrow from different ones: from the same, they would seem to share signal.
        pools = np.array_split(rng.permutation(np.flatnonzero(design.n_trials > 1)), 2)
        down, across = (self._borrowed(pool, rng) + errors for pool in pools)
        return down, across

    def _borrowed(self, pool: Integers, rng: np.random.Generator) -> Floats:
        """Draw noise for all stimuli, as random mixtures of the residuals of a pool of repeated ones.

        The pool is resampled with replacement, so that the draws differ as much as so few stimuli leave open.
        """
        number = self.noise.means.trials
        stimuli = self._design.stimuli
        times = np.bincount(rng.choice(pool, len(pool)), minlength=len(number))
        rows = rng.permutation(np.arange(len(stimuli)).repeat(times[stimuli]))[:_MOST_RESIDUALS]
        with np.errstate(invalid="ignore", divide="ignore"):
            of_rows = number[stimuli[rows]]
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


class _Reliabilities:
    """Estimates, for each stimulus, the share of its mean responses' variance over the units that is signal."""

    def __init__(self) -> None:
        self._total = RowCovariances()
        self._of_draws = [RowCovariances() for _ in range(HALVINGS)]
        self._with_draws = [RowCovariances() for _ in range(HALVINGS)]

    def add(self, block: _Block) -> None:
        """Take one block of units, with its draws of noise."""
        self._total.add(block.means, block.means)
        for number in range(HALVINGS):
            drawn, _ = block.draw(number)
            self._of_draws[number].add(drawn, drawn)
            self._with_draws[number].add(drawn, block.means)

    def roots(self, n_trials: Floats) -> Floats:
        """Give the root of each stimulus's share."""
        total = self._total.result()
        noise = mean_of_present([each.result() for each in self._of_draws])
        products = [each.result() for each in self._with_draws]
        # A mean over the units has this share of one unit's variance. It is more than 1 / units if they share noise.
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
