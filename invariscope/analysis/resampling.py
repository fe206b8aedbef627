"""Leaving stimuli out, and shuffling them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np
from tqdm.auto import tqdm

from invariscope.analysis.scores import Mask, Pairs, score, tau_a, upper
from invariscope.store.records import Floats, Integers

T = TypeVar("T")

MOST_GROUPS = 100
_VALUES_AT_ONCE = 4_000_000
# A shuffle that changes nothing must count as reaching the observed value, whatever the rounding.
_TIE = 1e-9


def progress(items: Iterable[T], title: str) -> Iterable[T]:
    """A bar, for work that takes more than two seconds."""
    return tqdm(items, title, delay=2, mininterval=0.5, leave=False)


def leave_out_groups(units: Integers, seed: int) -> list[Mask]:
    """Which stimuli stay when each unit is left out; past MOST_GROUPS units, each seeded group of them."""
    distinct, groups = np.unique(units, return_inverse=True)
    if len(distinct) > MOST_GROUPS:
        groups = (np.random.default_rng(seed).permutation(len(distinct)) % MOST_GROUPS)[groups]
    return [groups != group for group in range(groups.max() + 1)]


def jackknife(layers: Pairs, subjects: Pairs, stays: Sequence[Mask]) -> Floats:
    """(groups, layers): the mean score over subjects without each group."""
    return np.array(
        [score(layers, subjects, upper(np.outer(stay, stay))).mean(1) for stay in progress(stays, "Intervals")]
    )


def shuffled_pairs(count: int, permutations: int, seed: int, most: int = 1000) -> Iterator[Integers]:
    """Batches of (shuffles, pairs): where each pair's value comes from, once the stimuli are shuffled."""
    first, second = np.triu_indices(count, 1)
    place = np.zeros((count, count), np.intp)
    place[first, second] = place[second, first] = np.arange(len(first))
    above = first * count + second
    rng = np.random.default_rng(seed)
    size = max(1, min(most, _VALUES_AT_ONCE // len(first)))
    for start in progress(range(0, permutations, size), "Permutations"):
        orders = (rng.permutation(count) for _ in range(min(size, permutations - start)))
        yield np.array([place[order].take(order, 1).take(above) for order in orders])


def p_values(observed: Floats, shuffled: Iterable[Floats]) -> Floats:
    """One-sided, from batches of (shuffles, rows)."""
    reached, total = np.ones(len(observed)), 1
    for batch in shuffled:
        reached += (~(batch < observed - _TIE)).sum(0)
        total += len(batch)
    return np.where(np.isnan(observed), np.nan, reached / total)


def weighted_test(rows: Floats, weights: Floats, count: int, permutations: int, seed: int) -> Floats:
    """p for each row's weighted sum of pairs. Shuffling the one vector of weights serves all rows."""
    return p_values(rows @ weights, (weights[source] @ rows.T for source in shuffled_pairs(count, permutations, seed)))


def score_test(layers: Floats, subjects: Floats, method: str, count: int, permutations: int, seed: int) -> Floats:
    """p for each layer's mean score. The layers have every pair of the `count` stimuli; subjects may lack some."""
    left, right = Pairs(layers, method), Pairs(subjects, method)
    everything, every_layer = left.present[0], list(range(len(layers)))
    if method == "kendall":

        def taus(source: Integers) -> list[float]:
            brains = [
                (present[source], levels[source]) for present, levels in zip(right.present, right.levels, strict=True)
            ]
            return [float(np.mean([tau_a(own[has], other[has]) for has, other in brains])) for own in left.levels]

        batches = (
            np.array([taus(source) for source in batch]) for batch in shuffled_pairs(count, permutations, seed, 10)
        )
        return p_values(np.array(taus(np.arange(len(everything)))), batches)

    # Subjects with the same pairs share one vector of weights, and their gaps move with it.
    values = left.standardised(every_layer, everything)
    weights = np.zeros((len(right.alike), len(everything)))
    for row, members in zip(weights, right.alike, strict=True):
        present = right.present[members[0]]
        row[present] = right.standardised(members, present).sum(0) / len(subjects)
    if right.present.all():
        return weighted_test(values, weights[0], count, permutations, seed)
    squares = np.square(values)

    def means(sources: Integers) -> Floats:
        total = np.zeros((len(sources), len(layers)))
        for row, members in zip(weights, right.alike, strict=True):
            has = right.present[members[0]][sources].astype(float)
            spread = has @ squares.T - np.square(has @ values.T) / has[0].sum()
            total += row[sources] @ values.T / np.sqrt(np.where(spread > 0, spread, np.nan))
        return total

    return p_values(means(np.arange(len(everything))[None])[0], map(means, shuffled_pairs(count, permutations, seed)))


def holm(p: Floats) -> Floats:
    """Adjusted over the values that are not NaN."""
    order = np.argsort(p)[: int((~np.isnan(p)).sum())]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.minimum(1, np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)))
    return adjusted
