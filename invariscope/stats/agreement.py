"""Accuracy, error consistency and bias of some decisions, with intervals. docs/behaviour.md has the definitions.

Each statistic is a function of counts that add up over the images. So leaving out a group of images, for the jackknife,
or taking half of them, for choosing a layer, is only a sum.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from invariscope.stats.accuracy import Gain, interval_of_shares
from invariscope.stats.arrays import Floats, Integers, Mask
from invariscope.stats.estimates import Estimate
from invariscope.stats.splits import Split


class Trials(NamedTuple):
    """People's trials. Each array has a number for each trial."""

    subject: Integers
    image: Integers
    condition: Integers
    response: Integers
    """The position of the response among the classes, or −1 for none."""


class Tally(NamedTuple):
    """The counts that a statistic follows from."""

    image: Integers
    """The image that each row of `counts` is about."""
    cell: Integers
    """Which rows are added up together, such as those of one subject in one condition."""
    counts: Floats
    score: Callable[[Floats], Floats]
    """Turns (…, cells, counts) sums into (…, subjects) values. A statistic without subjects has one."""

    def sums(self, groups: Integers, n_groups: int) -> Floats:
        """Add up the counts as (groups, cells, counts), given each image's group."""
        n_cells = int(self.cell.max(initial=0)) + 1
        places = groups[self.image] * n_cells + self.cell
        sums = [np.bincount(places, column, n_groups * n_cells) for column in self.counts.T]
        return np.stack(sums, -1).reshape(n_groups, n_cells, -1).astype(float)

    def values(self) -> Floats:
        """Compute each subject's value on all the images."""
        return self.score(self.sums(np.zeros(self.image.max(initial=0) + 1, int), 1)[0])

    def estimate(self, split: Split) -> Estimate:
        """Estimate the mean over subjects, leaving out each of the split's groups of images in turn."""
        ways = []
        for cases in split.cases:
            sums = self.sums(cases.groups[cases.of_picture[split.pictures]], int(cases.groups.max()) + 1)
            own = self.score(sums.sum(0))
            without = self.score(sums.sum(0) - sums)
            if (is_defined := np.isfinite(own)).any():
                own = own[is_defined]
                without = without[:, is_defined]
            if len(is_defined) > 1:  # a subject who saw only that group keeps their value
                without = np.where(np.isnan(without), own, without)
            degrees = min(cases.degrees, int(np.count_nonzero(sums[..., 0].sum(1))) - 1)
            ways.append(Estimate.of_subjects(own, without.T, degrees))
        return Estimate.in_all_ways(ways)

    def on_halves(self, split: Split, halves: Sequence[Mask]) -> Floats:
        """Compute the (subjects, halves) values on each half, which is a mask of the split's groups of images."""
        cases = split.cases[0]
        sums = self.sums(cases.groups[cases.of_picture[split.pictures]], int(cases.groups.max()) + 1)
        return np.transpose([self.score(sums[half].sum(0)) for half in halves])


def mean_of_defined(values: Floats) -> float:
    """Average the values that are not NaN. It is NaN if all are."""
    return float(values[np.isfinite(values)].mean()) if np.isfinite(values).any() else np.nan


def share(images: Integers, counts: Mask, hits: Mask, subjects: Integers | None = None) -> Tally:
    """Tally the share of `hits` among the rows that count, for each subject if there are any."""
    cells = np.zeros(len(images), int) if subjects is None else subjects
    return Tally(images, cells, np.c_[counts, counts & hits].astype(float), _ratio)


@np.errstate(invalid="ignore")
def _ratio(sums: Floats) -> Floats:
    return sums[..., 1] / sums[..., 0]


def estimate_share(tally: Tally, split: Split) -> Estimate:
    """Estimate a share of images. Its interval has the form of Wilson's, and so has a width even at 0 and at 1."""
    estimate = tally.estimate(split)
    pictures = split.pictures[tally.image[tally.counts[:, 0] > 0]]
    if not len(pictures):
        return estimate
    n_cases = min(len(np.unique(cases.of_picture[pictures])) for cases in split.cases)
    counts = np.array([len(np.unique(pictures))]), np.array([n_cases])
    return estimate._replace(ends=partial(interval_of_shares, np.array([estimate.value]), *counts))


def kappa_of(sums: Floats, at_most: bool = False) -> Floats:
    """Compute Cohen's κ from (…, 4) counts: of the trials, and of those that one, the other and both got right.

    It is NaN without trials, and where both are always right or both always wrong, since chance alone then makes them
    agree. `at_most` gives the highest κ that their two accuracies allow.
    """
    total, first, second, both = np.moveaxis(sums, -1, 0)
    disagreements = abs(first - second) if at_most else first + second - 2 * both
    with np.errstate(invalid="ignore", divide="ignore"):
        by_chance = (first * (total - second) + second * (total - first)) / total
        return np.asarray(1 - disagreements / by_chance)


def error_consistency(trials: Trials, were_right: Mask, is_right: Mask, at_most: bool = False) -> Tally:
    """Tally κ between each subject and an observer, within each condition and then averaged over the conditions.

    `were_right` has a value for each trial, and the observer's `is_right` one for each image.
    """
    keys, cells = np.unique(trials.subject * (trials.condition.max() + 1) + trials.condition, return_inverse=True)
    starts = np.unique(keys // (trials.condition.max() + 1), return_index=True)[1]

    def score(sums: Floats) -> Floats:
        """Average each subject's κ over the conditions in which it is defined."""
        kappas = kappa_of(sums, at_most)
        with np.errstate(invalid="ignore"):
            totals = np.add.reduceat(np.nan_to_num(kappas), starts, -1)
            return np.asarray(totals / np.add.reduceat(np.isfinite(kappas), starts, -1, dtype=float))

    own = is_right[trials.image]
    return Tally(trials.image, cells, np.c_[np.ones(len(own)), were_right, own, were_right & own], score)


def gains_of_kappa(trials: Trials, were_right: Mask, decisions: Integers, right: Integers) -> list[Gain]:
    """Find how much the mean κ over subjects rises if the observer gets one image right, and not wrong."""
    tally = error_consistency(trials, were_right, decisions == right)
    sums = tally.sums(np.zeros(len(right), int), 1)[0][tally.cell]
    if_wrong = sums - tally.counts * [0, 0, 1, 1]
    if_right = if_wrong + np.c_[np.zeros((len(sums), 2)), np.ones(len(sums)), were_right]
    n_conditions = np.bincount(trials.subject[np.unique(tally.cell, return_index=True)[1]])
    rises = np.nan_to_num(kappa_of(if_right) - kappa_of(if_wrong)) / (len(n_conditions) * n_conditions[trials.subject])
    return [Gain(right, np.bincount(trials.image, rises, len(right)).astype(float))]


def gains_of_bias(bias: Tally, right: Integers, other: Integers) -> list[Gain]:
    """Find how much a read-out's bias changes with each decision for the `right` class, and for the `other` one.

    `other` is −1 where an image does not count. The read-out never gives a class past the last that is ever right.
    """
    n_decisions, n_right = bias.counts.sum(0)
    share = n_right / max(n_decisions, 1)
    step = 1 / max(n_decisions, 1)
    can_follow_other = (other >= 0) & (other <= right.max())
    return [
        Gain(right, np.where(other >= 0, (1 - share) * step, 0)),
        Gain(np.where(can_follow_other, other, right), np.where(can_follow_other, -share * step, 0)),
    ]


def between_people(trials: Trials, were_right: Mask) -> tuple[Floats, Floats]:
    """Compute κ between every two subjects, on the images that both saw, within conditions and then averaged.

    Returns:
        The (subjects, subjects) values, which are NaN on the diagonal and for two whose κ is nowhere defined; and the
        number of pairs of trials that each κ of one condition rests on.
    """
    shape = int(trials.subject.max()) + 1, int(trials.image.max()) + 1
    totals = np.zeros((shape[0],) * 2)
    counts = np.zeros((shape[0],) * 2)
    sizes = []
    for condition in np.unique(trials.condition):
        rows = trials.condition == condition
        places = trials.subject[rows], trials.image[rows]
        seen, right = (sparse.csr_array((v, places), shape) for v in (np.ones(rows.sum()), 1.0 * were_right[rows]))
        sums = np.stack(
            [(a @ b.T).toarray() for a, b in ((seen, seen), (right, seen), (seen, right), (right, right))], -1
        )
        shared = (sums[..., 0] > 0) & ~np.eye(shape[0], dtype=bool)
        kappas = np.where(shared, kappa_of(sums), np.nan)
        totals += np.nan_to_num(kappas)
        counts += np.isfinite(kappas)
        sizes.append(sums[shared, 0])
    return np.where(counts > 0, totals / counts.clip(1), np.nan), np.concatenate(sizes)
