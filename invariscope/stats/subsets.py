"""How the match between layers and subjects changes on subsets of the stimuli: without one of them, or on a half."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from invariscope.io.progress import progress
from invariscope.io.threads import blas_on_one_thread, in_parallel
from invariscope.stats.arrays import Floats, Integers, Mask
from invariscope.stats.condensed import parts_of, strips_of
from invariscope.stats.devices import Array, beside, namespace, on_host
from invariscope.stats.rdms import Rdm, as_pairs, correlate
from invariscope.stats.similarity import Pairs, score

_N_BINS = 2**12
"""How a pair shifts the ranks of the others changes smoothly with its own rank, and is tabulated at so many ranks."""
LEAST_VALUES_FOR_THREADS = 2**15
"""With fewer, threads would only wait for each other."""
MOST_RESCORED = 100
"""With up to so many images or categories, each subset is scored anew. With more, first derivatives stand in."""


class SubsetScores(NamedTuple):
    """Each layer's score against each subject. All three arrays begin with the axes (layers, subjects)."""

    whole: Floats
    left_out: Floats
    """The scores without each image or category in turn."""
    on_halves: Floats

    def of_layer(self, position: int) -> "SubsetScores":
        """Take one layer's scores, which begin with the axis of the subjects."""
        return SubsetScores(*(each[position] for each in self))

    def joined(self) -> Floats:
        """Put all scores along one last axis of subsets, of which the first is the whole."""
        return np.concatenate([self.whole[..., None], self.left_out, self.on_halves], -1)


class LayersOnSubsets:
    """Scores some layers against any subjects: on all stimuli, without each case in turn, and on some halves.

    Args:
        layers: their distances.
        cases: for each stimulus, the image or category with which it is left out. They are numbered from 0.
        halves: masks of the cases.
        keeps_bytes: the memory in which the layers' ranks on the subsets may be kept for further subjects.

    Attributes:
        keeps_ranks: whether any are kept, so that it pays to use this again.
    """

    def __init__(self, layers: Sequence[Rdm], cases: Integers, halves: Sequence[Mask], keeps_bytes: int = 0) -> None:
        self._layers = layers
        self._cases = cases
        self._n_cases = int(cases.max()) + 1
        self._masks = np.reshape(halves, (-1, self._n_cases)).astype(bool)
        keeps_bytes -= 20 * len(layers) * len(layers[0].values)  # which the layers themselves take
        self.keeps_ranks = self._n_cases <= MOST_RESCORED and keeps_bytes > 0
        self._pairs = cache(partial(as_pairs, layers, keeps_bytes))

    def scores(self, subjects: Sequence[Rdm]) -> SubsetScores:
        """Score every layer against each of these subjects."""
        layers = self._layers
        n_cases = self._n_cases
        if n_cases <= MOST_RESCORED:
            values = _rescored(self._pairs(), as_pairs(subjects), self._cases, self._masks)
            return SubsetScores(correlate(layers, subjects), values[..., :n_cases], values[..., n_cases:])
        subsets = _Subsets(self._cases, self._masks, layers[0].values)
        matches = [(layer, subject) for layer in layers for subject in subjects]
        threads = 4 if namespace(layers[0].values) is np else 1
        found = in_parallel(lambda match: _linearised(*match, subsets), matches, threads)
        values = np.reshape(list(progress(found, "Intervals", len(matches))), (len(layers), len(subjects), -1))
        return SubsetScores(values[..., 0], values[..., 1 : 1 + n_cases], values[..., 1 + n_cases :])


def _rescored(layers: Pairs, subjects: Pairs, cases: Integers, halves: Mask) -> Floats:
    """Compute the (layers, subjects, cases + halves) scores exactly, by scoring each subset anew."""
    subsets = np.vstack([~np.eye(halves.shape[1], dtype=bool), halves])[:, cases]
    above = np.triu(np.ones((len(cases), len(cases)), bool), 1)
    threads = 4 if layers.values.size + subjects.values.size > LEAST_VALUES_FOR_THREADS else 1
    with blas_on_one_thread() if threads > 1 else nullcontext():
        scores = in_parallel(lambda kept: score(layers, subjects, np.outer(kept, kept)[above]), subsets, threads)
        return np.stack(list(progress(scores, "Intervals", len(subsets))), -1)


class _Subsets:
    """Adds up a value of each pair over all pairs, over those without each case, and over those within each half."""

    def __init__(self, cases: Integers, halves: Mask, like: Array) -> None:
        self._cases = cases
        self._like = like
        xp = namespace(like)
        # The first column stands for all stimuli.
        self._members = xp.astype(beside(like, np.c_[np.ones(len(cases)), halves[:, cases].T]), like.dtype)
        self._shared_cases = beside(like, cases) if len(np.unique(cases)) < len(cases) else None
        self._counts: dict[bytes, Floats] = {}

    def sums(self, values_of: Callable[[slice], Array]) -> Floats:
        """Give the 1 + cases + halves sums. `values_of` gives the values of a range of the pairs."""
        xp = namespace(self._like)
        of_stimuli = xp.zeros(len(self._cases), dtype=xp.float64, device=self._like.device)
        totals = xp.zeros(self._members.shape[1], dtype=xp.float64, device=self._like.device)
        for strip in strips_of(self._like):
            rectangle = strip.filled(values_of(strip.pairs))
            columns = slice(strip.rows.start, None)
            by_row = xp.astype(rectangle @ self._members[columns], xp.float64)
            totals += xp.sum(by_row * self._members[strip.rows], axis=0)
            of_stimuli[strip.rows] += by_row[:, 0]
            if (cases := self._shared_cases) is not None:  # a pair within one case goes only once
                rectangle = rectangle * (cases[strip.rows, None] != cases[columns])
            of_stimuli[columns] += self._members[strip.rows, 0] @ rectangle
        whole, *of_halves = on_host(totals)
        return np.concatenate([[whole], whole - np.bincount(self._cases, on_host(of_stimuli)), of_halves])

    def counts(self, rdm: Rdm) -> Floats:
        """Count an RDM's pairs in each subset."""
        if (pattern := rdm.pattern) not in self._counts:
            self._counts[pattern] = self.sums(rdm.presence)
        return self._counts[pattern]


def _linearised(layer: Rdm, subject: Rdm, subsets: _Subsets) -> Floats:
    """Score one layer against one subject, and approximate that on each subset, as the infinitesimal jackknife does.

    To the first order, the score on a subset is the whole score plus the mean influence of the subset's pairs (Jaeckel,
    1972). A pair's influence is how fast the score rises with that pair's share of all pairs.
    """
    x, y = layer.among(subject.present), subject.among(layer.present)
    counts = subsets.counts(x)
    if x.n_pairs < 3 or (x.method != "kendall" and np.isnan(x.spread * y.spread)):
        return np.full(len(counts), np.nan)
    value, influences = (_influences_on_tau if x.method == "kendall" else _influences_on_r)(x, y)
    sums = subsets.sums(influences if x.present is None else lambda pairs: influences(pairs) * x.presence(pairs))
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(counts >= 3, value + (sums / counts - sums[0] / counts[0]), np.nan)


def _influences_on_r(x: Rdm, y: Rdm) -> tuple[float, Callable[[slice], Array]]:
    """Correlate two RDMs of the same pairs. Also give a function for their influences, up to a constant."""
    xp = namespace(x.values)
    r = float(correlate([x], [y])[0, 0])
    sides = [(x, y), (y, x)] if x.method == "spearman" else []
    n_pairs = x.n_pairs

    def bins_of(rdm: Rdm, pairs: slice) -> Array:
        return xp.astype(rdm.values[pairs] * (_N_BINS / n_pairs) + _N_BINS / 2, xp.int64)

    # A pair also raises the rank of every pair above it, which counts by what those leave unexplained.
    tables = []
    for own, other in sides:
        by_bin = xp.zeros(_N_BINS + 1, dtype=xp.float64, device=x.values.device)
        for pairs in parts_of(x.values):
            residuals = other.values[pairs] * (1 / other.spread) - own.values[pairs] * (r / own.spread)
            by_bin += xp.bincount(bins_of(own, pairs), xp.astype(residuals, xp.float64), _N_BINS + 1)
        above = xp.sum(by_bin) - xp.cumulative_sum(by_bin) + by_bin / 2
        tables.append(xp.astype(above / own.spread, x.values.dtype))

    def influences(pairs: slice) -> Array:
        """Compute the influences of a range of the pairs."""
        u, v = (rdm.values[pairs] * (1 / rdm.spread) for rdm in (x, y))
        values = u * v - (u * u + v * v) * (r / 2)
        for (own, _), table in zip(sides, tables, strict=True):
            values += table.take(bins_of(own, pairs))
        return values

    return r, influences


def _influences_on_tau(x: Rdm, y: Rdm) -> tuple[float, Callable[[slice], Array]]:
    """Do the same for Kendall's tau, which is computed on the CPU."""
    xp = namespace(x.values)
    both = as_pairs([x, y])
    present = both.present[0]
    concordance = np.zeros(len(present))
    concordance[present] = _concordance(*(levels[present] for levels in both.levels))
    value = float(concordance[present].mean())
    return value, lambda pairs: xp.astype(beside(x.values, 2 * (concordance[pairs] - value)), x.values.dtype)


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
