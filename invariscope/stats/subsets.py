"""How the match between layers and subjects changes on subsets of the stimuli: without one of them, or on a half."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import squareform

from invariscope.io.progress import progress
from invariscope.io.threads import in_parallel
from invariscope.stats.arrays import Floats, Integers, Mask
from invariscope.stats.similarity import Pairs, score, upper

MOST_RESCORED = 100
"""With up to so many images or categories, each subset is scored anew. With more, first derivatives stand in."""


class SubsetScores(NamedTuple):
    """Each layer's score against each subject. All three arrays begin with the axes (layers, subjects)."""

    whole: Floats
    left_out: Floats
    """The scores without each image or category in turn."""
    on_halves: Floats


def subset_scores(layers: Pairs, subjects: Pairs, cases: Integers, halves: Sequence[Mask]) -> SubsetScores:
    """Score every layer against every subject: on all stimuli, without each case in turn, and on some halves.

    Args:
        layers, subjects: their distances.
        cases: for each stimulus, the image or category with which it is left out. They are numbered from 0.
        halves: masks of the cases.
    """
    whole = score(layers, subjects)
    n_cases = int(cases.max()) + 1
    subsets = _rescored if n_cases <= MOST_RESCORED else _linearised
    values = subsets(layers, subjects, cases, np.reshape(halves, (-1, n_cases)).astype(bool))
    return SubsetScores(whole, values[..., :n_cases], values[..., n_cases:])


def _rescored(layers: Pairs, subjects: Pairs, cases: Integers, halves: Mask) -> Floats:
    """Compute the (layers, subjects, cases + halves) scores exactly, by scoring each subset anew."""
    subsets = np.vstack([~np.eye(halves.shape[1], dtype=bool), halves])[:, cases]
    scores = in_parallel(lambda kept: score(layers, subjects, upper(np.outer(kept, kept))), subsets, threads=4)
    return np.stack(list(progress(scores, "Intervals", len(subsets))), -1)


def _linearised(layers: Pairs, subjects: Pairs, cases: Integers, halves: Mask) -> Floats:
    """Approximate the (layers, subjects, cases + halves) scores, as the infinitesimal jackknife does (Jaeckel, 1972).

    To the first order, the score on a subset is the whole score plus the mean influence of the subset's pairs.
    """
    in_halves = halves[:, cases].T.astype(float)
    is_within_a_case = cases[:, None] == cases

    def sums_by_subset(pair_values: Floats) -> Floats:
        """Add up a value for each pair over the pairs of each subset."""
        square = squareform(pair_values, checks=False)
        of_stimulus = square.sum(1) - square.sum(1, where=is_within_a_case) / 2
        of_halves = np.einsum("ih,ih->h", in_halves, square @ in_halves) / 2
        return np.concatenate([pair_values.sum() - np.bincount(cases, of_stimulus), of_halves])

    counts: dict[bytes, Floats] = {}  # the number of pairs in each subset, for each pattern of missing pairs

    def of_one_match(rows: tuple[int, int]) -> Floats:
        """Approximate one layer's scores against one subject."""
        present = layers.present[rows[0]] & subjects.present[rows[1]]
        pattern = np.packbits(present).tobytes()
        if pattern not in counts:
            counts[pattern] = sums_by_subset(present.astype(float))
        influences = np.zeros(len(present))
        with np.errstate(invalid="ignore", divide="ignore"):
            value, influences[present] = _influences(layers, subjects, rows, present)
            return np.where(counts[pattern] >= 3, value + sums_by_subset(influences) / counts[pattern], np.nan)

    shape = len(layers.values), len(subjects.values)
    matches = list(itertools.product(range(shape[0]), range(shape[1])))
    values = progress(in_parallel(of_one_match, matches, threads=4), "Intervals", len(matches))
    return np.reshape(list(values), (*shape, -1))


def _influences(layers: Pairs, subjects: Pairs, rows: tuple[int, int], present: Mask) -> tuple[float, Floats]:
    """Compute one layer's score against one subject, and the influence on it of each pair that is `present`.

    A pair's influence is how fast the score rises with that pair's share of all pairs. The influences average to 0.
    """
    layer, subject = rows
    if present.sum() < 3:
        return np.nan, np.zeros(present.sum())
    if layers.method == "kendall":
        concordance = _concordance(layers.levels[layer][present], subjects.levels[subject][present])
        return float(concordance.mean()), 2 * (concordance - concordance.mean())
    x, x_spread = _z_scores(layers.transformed(layer, present))
    y, y_spread = _z_scores(subjects.transformed(subject, present))
    r = float(np.mean(x * y))
    influences = x * y - r * (x**2 + y**2) / 2
    if layers.method == "spearman":  # a pair also raises the rank of every pair above it
        influences += _sums_above(layers.levels[layer][present], y - r * x) / x_spread
        influences += _sums_above(subjects.levels[subject][present], x - r * y) / y_spread
    return r, influences - influences.mean()


def _z_scores(values: Floats) -> tuple[Floats, float]:
    """Standardise some values, and also give their standard deviation."""
    centred = values - values.mean(dtype=float)
    spread = np.sqrt(np.mean(centred**2))
    return centred / spread, float(spread)


def _sums_above(levels: NDArray[np.int32], values: Floats) -> Floats:
    """For each pair, add up the values of the pairs at higher levels, and half of those at its own level."""
    by_level = np.bincount(levels, values)
    return np.asarray((by_level.sum() - by_level.cumsum() + by_level / 2)[levels])


def _concordance(x: NDArray[np.int32], y: NDArray[np.int32]) -> Floats:
    """Compute, for each entry, the mean over all others of sign(x − their x) · sign(y − their y).

    Two different levels of y agree in their highest bits, and then differ in one bit, which says which is larger. So
    for each bit, the entries that agree above it need only be counted by their x.
    """
    totals = np.zeros(len(x))
    span = int(x.max()) + 1
    for bit in range(int(y.max()).bit_length()):
        starts = (y >> (bit + 1)).astype(np.int64) * span
        keys = starts + x
        has_bit = (y >> bit) % 2 == 1
        for sign, own in ((1, has_bit), (-1, ~has_bit)):
            others = np.sort(keys[~own])
            with_lower_x = others.searchsorted(keys[own]) - others.searchsorted(starts[own])
            with_higher_x = others.searchsorted(starts[own] + span) - others.searchsorted(keys[own] + 1)
            totals[own] += sign * (with_lower_x - with_higher_x)
    return totals / (len(x) - 1)
