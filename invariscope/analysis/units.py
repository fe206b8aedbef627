"""Units' mean responses, their ceilings, and their scores on held-out images."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from invariscope.analysis import ridge
from invariscope.analysis.brain.recordings import Recording, mean_of_present
from invariscope.analysis.scores import Mask
from invariscope.errors import InputError, counted, notify, some
from invariscope.store.records import Floats, Integers


class Subject:
    """One recording's mean responses, for the images and the units that can be scored."""

    def __init__(self, recording: Recording, keep: bool) -> None:
        self.recording, self._kept = recording, dict[int, Floats]() if keep else None
        self._shown = np.any([~np.isnan(recording.means(block).mean).all(1) for block in recording.blocks()], 0)
        self.images: Integers = recording.stimuli[self._shown]
        if not len(self.images):
            raise InputError(f"{recording.path} has no response of subject {recording.subject}. Remove that subject.")
        parts = []
        for block in recording.blocks():
            mean, error = (values[self._shown] for values in recording.means(block))
            with np.errstate(invalid="ignore", divide="ignore"):
                total = np.square(mean - mean.mean(0)).sum(0) / (len(mean) - 1)
                ceiling = np.sqrt(np.maximum(0, 1 - mean_of_present(error) / total))
            parts.append(
                (
                    np.isnan(mean).any(0),
                    np.isnan(mean).all(0),
                    np.ptp(mean, axis=0) <= 1e-12 * abs(mean).max(0),
                    ceiling,
                )
            )
        gappy, absent, constant, ceilings = map(np.concatenate, zip(*parts, strict=True))
        for lost, why in (
            (gappy & ~absent, "without a response to some image"),
            (constant, "whose response is constant"),
        ):
            if lost.any():
                notify(
                    f"{recording.path}: left out {counted(int(lost.sum()), 'unit')} {why}: "
                    f"{some(np.array(recording.units)[lost])}."
                )
        self._usable = ~gappy & ~constant
        if not self._usable.any():
            raise InputError(
                f"{recording.path}: subject {recording.subject} has no unit that varies, with a response to every "
                "image."
            )
        self.units: list[str] = np.array(recording.units)[self._usable].tolist()
        self.ceilings: Floats = ceilings[self._usable]

    def blocks(self) -> Iterator[Floats]:
        """(images, some units)."""
        for block in self.recording.blocks():
            if self._kept is not None and block.start in self._kept:
                yield self._kept[block.start]
                continue
            values = self.recording.means(block).mean[self._shown][:, self._usable[block]]
            if self._kept is not None:
                self._kept[block.start] = values
            yield values


class Scores(NamedTuple):
    units: Floats
    penalties: Floats
    """(folds, units)."""
    left_out: Floats
    """The mean over units, without each group of images."""


def fold_scores(predicted: Floats, measured: Floats, stays: Mask) -> Floats:
    """(len(stays), units): Pearson's r on the images that stay. NaN where either side is constant there."""
    weights, count = stays.astype(float), stays.sum(1, keepdims=True)
    floors = [1e-20 * np.square(values).sum(0) for values in (predicted, measured)]
    x, y = (values - values.mean(0) for values in (predicted, measured))
    with np.errstate(invalid="ignore", divide="ignore"):
        sum_x, sum_y = weights @ x, weights @ y
        spreads = [weights @ values**2 - sums**2 / count for values, sums in ((x, sum_x), (y, sum_y))]
        varies = np.all([s > floor + 1e-12 * s[0] for s, floor in zip(spreads, floors, strict=True)], 0)
        return np.where(varies, (weights @ (x * y) - sum_x * sum_y / count) / np.sqrt(spreads[0] * spreads[1]), np.nan)


def score_subjects(
    gram: Floats, subjects: Sequence[Any], folds: Integers, stays: Mask, done: Any = str
) -> list[Scores]:
    """Of subjects who saw the same images. The first row of `stays` keeps them all. `done` hears of each block."""
    sums = [np.zeros((len(stays), len(subject.units))) for subject in subjects]
    counts = [np.zeros(each.shape, np.int16) for each in sums]
    penalties: list[list[Floats]] = [[] for _ in subjects]
    for held_out in (folds == fold for fold in np.unique(folds)):
        solver = ridge.Ridge(gram, held_out)
        for subject, total, count, chosen in zip(subjects, sums, counts, penalties, strict=True):
            start = 0
            for responses in subject.blocks():
                fit, units = solver.fit(responses), slice(start, start := start + responses.shape[1])
                r = fold_scores(fit.predictions, responses[held_out], stays[:, held_out])
                total[:, units] += np.nan_to_num(r)
                count[:, units] += ~np.isnan(r)
                chosen.append(fit.penalties)
                done(responses.shape[1])
    scores = []
    for total, count, chosen in zip(sums, counts, penalties, strict=True):
        with np.errstate(invalid="ignore"):
            total /= count
        left_out = np.array([mean_of_present(np.where(np.isnan(row), total[0], row)) for row in total[1:]])
        scores.append(Scores(total[0].copy(), np.concatenate(chosen).reshape(-1, total.shape[1]), left_out))
    return scores
