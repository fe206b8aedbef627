"""Leaving stimuli out, and shuffling them."""

import itertools
import math
import warnings
from collections.abc import Iterator

import numpy as np

from invariscope.io.progress import progress
from invariscope.stats.arrays import Floats, Integers, Mask
from invariscope.stats.similarity import Pairs, tau_a

MOST_GROUPS = 100
_VALUES_AT_ONCE = 10_000_000
_CROSSED_FROM = 300_000_000
_CROSSED_BYTES = 400_000_000
# A shuffle that changes nothing must count as reaching the observed value, whatever the rounding.
_TIE = 1e-9


def jackknife_groups(cases: Integers, seed: int) -> Integers:
    """Number what the jackknife leaves out in turn: each case or, past MOST_GROUPS cases, seeded groups of them."""
    distinct, groups = np.unique(cases, return_inverse=True)
    if len(distinct) > MOST_GROUPS:
        groups = (np.random.default_rng(seed).permutation(len(distinct)) % MOST_GROUPS)[groups]
    return groups


def leave_out_groups(cases: Integers, seed: int) -> list[Mask]:
    """List, for each group that the jackknife leaves out in turn, a mask of the stimuli that stay."""
    groups = jackknife_groups(cases, seed)
    return [groups != group for group in range(groups.max() + 1)]


def strata_of(categories: Integers) -> Integers:
    """Number the strata of a study whose images are drawn anew within their categories.

    One image tells nothing about the spread within its category. So the categories of one image form one stratum, or
    if there is only one such image, it joins the smallest category.
    """
    _, strata, sizes = np.unique(categories, return_inverse=True, return_counts=True)
    is_alone = sizes[strata] == 1
    joined = np.argsort(sizes, kind="stable")[min(1, len(sizes) - 1)]
    return np.unique(np.where(is_alone, joined, strata), return_inverse=True)[1]


def within_strata(left_out: Floats, strata: Integers) -> Floats:
    """Turn (…, cases) jackknife values into those of a stratified jackknife, with cases − strata degrees of freedom.

    A new study has as many images of each category. So what all images of one category share does not vary.
    """
    sizes = np.bincount(strata)
    if len(sizes) == 1:
        return left_out
    by_stratum = np.add.reduceat(left_out[..., np.argsort(strata)], sizes.cumsum() - sizes, -1) / sizes
    deviations = (left_out - by_stratum[..., strata]) * np.sqrt(sizes / (sizes - 1))[strata]
    return np.asarray(left_out.mean(-1, keepdims=True) + deviations * np.sqrt(1 - 1 / len(strata)))


def shuffled_pairs(count: int, permutations: int, seed: int, most: int = 1000) -> Iterator[Integers]:
    """Yield, in batches of (shuffles, pairs), which pair's value each pair gets when `count` stimuli are shuffled.

    The very first shuffle changes nothing, so there are 1 + `permutations` in all.
    """
    first, second = np.triu_indices(count, 1)
    place = np.zeros((count, count), np.int32)
    place[first, second] = place[second, first] = np.arange(len(first))
    above = np.triu(np.ones((count, count), bool), 1)
    rng = np.random.default_rng(seed)
    orders = itertools.chain([np.arange(count)], (rng.permutation(count) for _ in range(permutations)))
    size = max(1, min(most, _VALUES_AT_ONCE // len(first)))
    for _ in progress(range(0, permutations + 1, size), "Permutations"):
        yield np.array([place[order].take(order, 1)[above] for order in itertools.islice(orders, size)])


def p_values(shuffles: Floats) -> Floats:
    """Compute each column's one-sided p-value from (1 + shuffles, columns) values, whose first row was observed."""
    return np.where(np.isnan(shuffles[0]), np.nan, (~(shuffles < shuffles[0] - _TIE)).mean(0))


def family_p_values(shuffles: Floats) -> Floats:
    """Correct the p-values for all columns together, by the maximum statistic of Westfall and Young.

    Each column is standardised by its own shuffles. Its p is how often the greatest of all columns reaches it.
    """
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        spread = np.nanstd(shuffles, 0)
        scaled = (shuffles - np.nanmean(shuffles, 0)) / np.where(spread > _TIE, spread, np.nan)
        greatest = np.nanmax(scaled, 1)
    return np.asarray(np.maximum(p_values(shuffles), (~(greatest[:, None] < scaled[0] - _TIE)).mean(0)))


def weighted_shuffles(rows: Floats, weights: Floats, count: int, permutations: int, seed: int) -> Floats:
    """Compute each row's weighted sum of pairs, as observed and under shuffles of the stimuli.

    Shuffling a row's stimuli gives the same sum as shuffling those of the weights the other way. So the one vector of
    weights is shuffled, and that serves all rows.

    With many pairs even that is slow. Then the rows are also shuffled, a few times, and each of those is combined with
    each of a smaller number of shuffles of the weights. Every combination is itself a random shuffle, any two are
    independent, and the observed one is exchangeable with each. So the test stays exact, and its p is as precise.

    Args:
        rows: (rows, pairs) values.
        weights: (pairs,), which add up to 0.
        count: the number of stimuli.
        permutations, seed: how many shuffles to draw, and from which seed.

    Returns:
        (1 + permutations, rows) sums, beginning with the observed ones.
    """
    total = permutations + 1
    ways = 1
    if total * len(weights) > _CROSSED_FROM:
        most = min(math.isqrt(total // len(rows)), _CROSSED_BYTES // (4 * rows.size))
        ways = max((n for n in range(1, most + 1) if total % n == 0), default=1)
    if ways > 1:
        rows = (rows - rows.mean(1, keepdims=True)).astype(np.float32)
        weights = weights.astype(np.float32)
        sources = itertools.chain.from_iterable(shuffled_pairs(count, ways - 1, seed + 1))
        crossed = np.empty((ways, *rows.shape), np.float32)
        for copy, source in zip(crossed, sources, strict=True):
            rows.take(source, 1, copy, mode="clip")
        rows = crossed.reshape(-1, len(weights))
    weights = weights.astype(rows.dtype)
    sums = [weights[source] @ rows.T for source in shuffled_pairs(count, total // ways - 1, seed)]
    return np.concatenate(sums, dtype=float).reshape(total, -1)


def score_shuffles(left: Pairs, right: Pairs, count: int, permutations: int, seed: int) -> Floats:
    """Compute each layer's mean score over the subjects, as observed and under shuffles of the `count` stimuli.

    The layers in `left` must have every pair, while the subjects in `right` may lack some. The result has the shape (1
    + permutations, layers), and begins with the observed scores.
    """
    layers = left.values
    subjects = right.values
    everything = left.present[0]
    every_layer = list(range(len(layers)))
    if left.method == "kendall":

        def taus(source: Integers) -> list[float]:
            """Compute each layer's mean Kendall's tau under one shuffle of the subjects' pairs."""
            brains = [
                (present[source], levels[source]) for present, levels in zip(right.present, right.levels, strict=True)
            ]
            return [
                float(np.mean([tau_a(layer_levels[has], other[has]) for has, other in brains]))
                for layer_levels in left.levels
            ]

        return np.array([taus(source) for batch in shuffled_pairs(count, permutations, seed, 10) for source in batch])

    # Subjects with the same pairs share one vector of weights, and their gaps move with it.
    values = left.standardised(every_layer, everything)
    weights = np.zeros((len(right.alike), len(everything)))
    for row, members in zip(weights, right.alike, strict=True):
        present = right.present[members[0]]
        row[present] = right.standardised(members, present).sum(0) / len(subjects)
    if right.present.all():
        return weighted_shuffles(values, weights[0], count, permutations, seed)
    squares = np.square(values)

    def means(sources: Integers) -> Floats:
        """Compute each layer's mean correlation under a batch of shuffles, on just the pairs that a subject has."""
        total = np.zeros((len(sources), len(layers)))
        for row, members in zip(weights, right.alike, strict=True):
            has = right.present[members[0]][sources].astype(float)
            spread = has @ squares.T - np.square(has @ values.T) / has[0].sum()
            total += row[sources] @ values.T / np.sqrt(np.where(spread > 0, spread, np.nan))
        return total

    return np.concatenate([means(sources) for sources in shuffled_pairs(count, permutations, seed)])


def holm(p: Floats) -> Floats:
    """Adjust p-values for their number by Holm's method. Those that are NaN stay so, and do not count."""
    order = np.argsort(p)[: int((~np.isnan(p)).sum())]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.minimum(1, np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)))
    return adjusted
