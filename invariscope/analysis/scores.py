"""How alike two sets of distances are. Each function takes rows of pairs: (rows, pairs)."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple, Self, TypeVar

import numpy as np
import scipy.stats
from numpy.typing import NDArray

from invariscope.io.threads import in_parallel
from invariscope.store.records import Floats

Value = TypeVar("Value", bound=np.generic)
Mask = NDArray[np.bool]
_FLAT = 1e-7


def upper(matrices: NDArray[Value]) -> NDArray[Value]:
    """The pairs above the diagonal, in SciPy's order."""
    return matrices[..., np.triu(np.ones(matrices.shape[-2:], bool), 1)]


def is_constant(pairs: Floats) -> bool:
    """Equal to within rounding, which a ranking would blow up into a result."""
    values = pairs[~np.isnan(pairs)]
    return len(values) < 2 or float(np.ptp(values)) <= _FLAT * float(abs(values).max())


class Pairs:
    """Rows of distances, sorted once so that any subset of the pairs can be ranked quickly."""

    def __init__(self, values: Floats, method: str) -> None:
        self.values, self.method = values, method
        self.present: Mask = ~np.isnan(values)
        patterns: dict[bytes, list[int]] = {}
        for row, present in enumerate(self.present):
            patterns.setdefault(np.packbits(present).tobytes(), []).append(row)
        self.alike = list(patterns.values())
        """The rows, grouped by which pairs they have."""

    @cached_property
    def levels(self) -> list[NDArray[np.intp]]:
        """Each value's place among its row's distinct values."""
        return list(in_parallel(lambda row: np.unique(row, return_inverse=True)[1], self.values))

    def transformed(self, row: int, keep: Mask) -> Floats:
        """The kept pairs' values, or for a rank method their ranks, ties averaged."""
        if self.method == "pearson":
            return np.asarray(self.values[row, keep])
        levels = self.levels[row][keep]
        counts = np.bincount(levels)
        return np.asarray((counts.cumsum() - (counts - 1) / 2)[levels])

    def standardised(self, rows: list[int], keep: Mask) -> Floats:
        """Centred and of length 1; NaN for a row that is constant."""
        values = np.array([self.transformed(row, keep) for row in rows])
        flat = np.ptp(values, axis=1) == 0
        values -= values.mean(1, keepdims=True)
        values /= np.where(flat, np.nan, np.linalg.norm(values, axis=1))[:, None]
        return values


class Ranked(NamedTuple):
    """A whole row in ascending order, from which a few pairs can be taken without ranking the rest anew."""

    order: NDArray[np.intp]
    place: NDArray[np.intp]
    """Each pair's, in that order."""
    values: Floats
    """Centred: the ranks, or for `pearson` the values."""
    before: Floats
    """The sum of the values before each place, and of all."""
    squares: float
    ties: NDArray[np.int32] | None
    """For ranks: at each place, where its run of equal values starts and stops."""

    @classmethod
    def of(cls, row: Floats, method: str) -> Self:
        order, place = np.argsort(row), np.empty(len(row), np.intp)
        place[order] = np.arange(len(row))
        values, ties = row[order], None
        if method != "pearson":
            runs = np.r_[0, np.flatnonzero(np.diff(values)) + 1, len(values)].astype(np.int32)
            ties = np.repeat(np.c_[runs[:-1], runs[1:]], np.diff(runs), 0)
            values = (ties[:, 0] + ties[:, 1]) / 2
        values -= values.mean()
        return cls(order, place, values, np.append(0, values.cumsum()), float(np.square(values).sum()), ties)

    def standardised(self, gone: NDArray[np.intp]) -> Floats:
        """The rest, centred and of length 1, with 0 for the pairs that are gone. NaN if it is constant."""
        places = np.sort(self.place[gone])
        edges, shifts = self._shifts(places)
        values = self.values + np.repeat(shifts, np.diff(edges))
        values[places] = 0
        return values / self._length(float(np.einsum("i,i", values, values)))

    def score(self, weights: Floats, gone: NDArray[np.intp]) -> float:
        """The inner product of `standardised` with weights that are 0 for the pairs that are gone."""
        weights, places = weights.take(self.order, mode="clip"), np.sort(self.place[gone])
        if self.ties is None:  # what is left of raw values may be too small to find by subtraction
            return float(np.einsum("i,i", self.standardised(gone), weights))
        edges, shifts = self._shifts(places)
        lost = self.values[places] + shifts[np.searchsorted(edges, places, "right") - 1]
        added = shifts * (2 * np.diff(self.before[edges]) + shifts * np.diff(edges))
        product = np.einsum("i,i", self.values, weights) + (shifts * np.add.reduceat(weights, edges[:-1])).sum()
        squares = self.squares + added.sum() - np.square(lost).sum()
        if squares < 1e-6 * self.squares:  # so little is left that the subtraction's rounding would show
            return float(np.einsum("i,i", self.standardised(gone), weights))
        return float(product / self._length(squares))

    def _shifts(self, places: NDArray[np.intp]) -> tuple[NDArray[np.intp], Floats]:
        """The edges of stretches of the row, and what each must add to be centred without the pairs at `places`."""
        count = len(self.values)
        if self.ties is None:
            return np.array([0, count]), self.values[places].sum(keepdims=True) / (count - len(places))
        # A pair that goes lowers the ranks above it by 1, and those tied with it by a half.
        edges, times = np.unique(np.append(self.ties.take(places, 0), [0, count]), return_counts=True)
        return edges.astype(np.intp), (len(places) + 1 - times[:-1].cumsum()) / 2

    def _length(self, squares: float) -> float:
        return float(squares**0.5) if squares > (1e-9 * (self.values[-1] - self.values[0])) ** 2 else np.nan


def score(left: Pairs, right: Pairs, keep: Mask | None = None) -> Floats:
    """(left rows, right rows), each on the kept pairs that both have. NaN where those are fewer than 3."""
    scores = np.full((len(left.values), len(right.values)), np.nan)
    for rows in left.alike:
        for columns in right.alike:
            both = left.present[rows[0]] & right.present[columns[0]] & (True if keep is None else keep)
            if both.sum() < 3:
                continue
            if left.method == "kendall":
                block = np.array([[tau_a(left.levels[a][both], right.levels[b][both]) for b in columns] for a in rows])
            else:
                own = left.standardised(rows, both)
                block = own @ (own if rows is columns else right.standardised(columns, both)).T
            scores[np.ix_(rows, columns)] = block
    return scores.clip(-1, 1)


def tau_a(x: NDArray[np.integer], y: NDArray[np.integer]) -> float:
    """Kendall's tau-a of two rows of levels. SciPy's tau-b has the same numerator."""
    total = len(x) * (len(x) - 1) / 2
    untied = [total - float((counts * (counts - 1)).sum()) / 2 for counts in (np.bincount(x), np.bincount(y))]
    if not all(untied):
        return 0.0
    return float(scipy.stats.kendalltau(x, y, method="asymptotic").statistic * np.sqrt(untied[0] * untied[1]) / total)


def noise_ceiling(subjects: Pairs) -> tuple[float, float]:
    """Each subject against the pool of the others, and against the pool of all."""
    count = len(subjects.values)
    pooled = np.zeros(subjects.values.shape)
    most = subjects.present.sum(1).max()
    for row, present in enumerate(subjects.present):
        own = subjects.transformed(row, present)
        if subjects.method == "pearson":
            pooled[row, present] = (own - own.mean()) / own.std()
        else:  # a subject with fewer pairs has its ranks stretched to the others' range
            pooled[row, present] = (own - 0.5) * (most / len(own))
    ends = []
    for row in range(count):
        others = np.arange(count) != row
        with np.errstate(invalid="ignore"):
            pools = np.array(
                [pooled[members].sum(0) / subjects.present[members].sum(0) for members in (others, slice(None))]
            )
        ends.append(score(Pairs(subjects.values[[row]], subjects.method), Pairs(pools, subjects.method))[0])
    low, high = np.mean(ends, 0)
    return float(low), float(high)


def repeats_ceiling(whole: Floats, halves: Iterable[Floats], precision: Floats, method: str) -> float | None:
    """Estimate what the noiseless distances would score against `whole`, from pairs of rows with twice its noise.

    The root of the halves' agreement is how well a half follows the noiseless distances. A half is `whole` with more
    noise, so dividing by how well it follows `whole` gives the ceiling. Noise shrinks correlations, and the more so for
    fewer trials. That is no signal, though both halves show it, so pairs of each `precision` are taken apart.
    """
    has, linear = ~np.isnan(whole), "pearson" if method == "pearson" else "spearman"
    kinds = [has & (precision == each) for each in np.unique(precision[has])]
    every = (Pairs(np.vstack([whole, both]), linear) for both in halves)
    if not (found := [[score(rows, rows, kind)[[1, 0, 0], [2, 1, 2]] for kind in kinds] for rows in every]):
        return None
    means = np.mean(found, 0).T
    agreement, *likeness = means if method == "pearson" else _r_from_rho(means)
    ceilings = (np.sqrt(agreement.clip(0)) / np.mean(likeness, 0).clip(1e-9)).clip(0, 1)
    if not (known := np.isfinite(ceilings)).any():
        return None
    values = Pairs(whole[None], linear).transformed(0, has)
    spreads, sizes = np.array([(values[kind[has]].std(), kind.sum()) for kind in kinds])[known].T
    ceiling = float(np.average(ceilings[known] * spreads, weights=sizes) / values.std())
    by_method = {"spearman": 6 / np.pi * np.arcsin(ceiling / 2), "kendall": 2 / np.pi * np.arcsin(min(1, ceiling))}
    return float(by_method.get(method, ceiling))


def _r_from_rho(rho: Floats) -> Floats:
    """Only Pearson's r multiplies along a chain. For normal values, it and the rank correlations give each other."""
    return 2 * np.sin(np.pi * rho / 6)


def u_centred(gram: Floats) -> Floats:
    """The pairs of a Gram matrix, centred so that two such rows' inner product is the unbiased HSIC, up to scale."""
    count = len(gram)
    hollow = gram - np.diag(np.diagonal(gram))
    sums = hollow.sum(1) / (count - 2)
    return upper(hollow - sums - sums[:, None] + sums.sum() / (count - 1))


def cka(left: Floats, right: Floats) -> Floats:
    """Of rows from `u_centred`."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(left @ right.T / np.outer(np.linalg.norm(left, axis=1), np.linalg.norm(right, axis=1)))
