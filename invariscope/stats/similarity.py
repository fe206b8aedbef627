"""How alike two sets of distances are. Each function takes rows of pairs: (rows, pairs)."""

from collections.abc import Iterable
from functools import cached_property
from typing import TypeVar

import numpy as np
import scipy.stats
from numpy.typing import NDArray

from invariscope.io.threads import in_parallel
from invariscope.stats.arrays import Floats, Integers, Mask

Value = TypeVar("Value", bound=np.generic)
_FLAT = 1e-7
_MANY_VALUES = 2**24
_VALUES_IN_THE_CACHE = 2**16


def upper(matrices: NDArray[Value]) -> NDArray[Value]:
    """Take the values above the diagonal of square matrices, in the order of SciPy's condensed distances."""
    return matrices[..., np.triu(np.ones(matrices.shape[-2:], bool), 1)]


def is_constant(pairs: Floats) -> bool:
    """Say whether some values are all equal to within rounding, which ranking them would blow up into a result."""
    low, high = (float(end.reduce(pairs, None, initial=np.nan)) for end in (np.fmin, np.fmax))
    return not high - low > _FLAT * max(-low, high)


def group_by_defined_images(masks: Iterable[Mask]) -> list[tuple[Mask, list[int]]]:
    """Group some layers by which images have a correlation in them. Give each group's mask and its positions."""
    groups: dict[bytes, tuple[Mask, list[int]]] = {}
    for position, is_defined in enumerate(masks):
        groups.setdefault(is_defined.tobytes(), (is_defined, []))[1].append(position)
    return list(groups.values())


def _dtype_for(n_values: int) -> type[np.float64]:
    return np.float32 if n_values > _MANY_VALUES else np.float64  # type: ignore[return-value]


def row_products(left: Floats, right: Floats) -> Floats:
    """Compute the inner product of each left with each right row in float64, without a float64 copy of either."""
    parts = (slice(start, start + 2**14) for start in range(0, left.shape[1], 2**14))
    return np.sum([np.asarray(left[:, part], float) @ np.asarray(right[:, part], float).T for part in parts], 0)  # type: ignore[no-any-return]


class Pairs:
    """Rows of distances, sorted once so that any subset of the pairs can be ranked quickly. `Rdm` serves large ones.

    The ranks of subsets are kept while they take at most `keeps_bytes`, which pays where the rows meet many others.
    """

    def __init__(self, values: Floats, method: str, keeps_bytes: int = 0) -> None:
        self._subsets: dict[tuple[int, bytes], Floats] = {}
        self._free_bytes = keeps_bytes
        self.values = values
        self.method = method
        self.present: Mask = ~np.isnan(values)
        if self.present.all():
            self.present = np.broadcast_to(True, values.shape)  # which takes no memory
        patterns: dict[bytes, list[int]] = {}
        for row, present in enumerate(self.present):
            patterns.setdefault(np.packbits(present).tobytes(), []).append(row)
        self.alike = list(patterns.values())
        """The rows, grouped by which pairs they have."""

    @cached_property
    def levels(self) -> list[NDArray[np.int32]]:
        """For each row, the position of each of its values among the row's sorted distinct values."""
        return list(in_parallel(_levels, self.values))

    def standardised(self, rows: list[int], keep: Mask) -> Floats:
        """Give some rows' values at the kept pairs, or their ranks, centred and of length 1. A constant row is NaN."""
        key = rows[0], np.packbits(keep).tobytes()
        if key in self._subsets:
            return self._subsets[key]
        positions = np.flatnonzero(keep)  # NumPy picks by positions several times faster than by a mask
        found = np.empty((len(rows), len(positions)), _dtype_for(len(rows) * len(positions)))
        step = max(1, _VALUES_IN_THE_CACHE // len(positions))
        for start in range(0, len(rows), step):
            centred = self._centred(rows[start : start + step], positions)
            lengths = np.sqrt(np.einsum("ij,ij->i", centred, centred))
            np.divide(centred, np.where(lengths > 0, lengths, np.nan)[:, None], out=found[start : start + step])
        if found.nbytes <= self._free_bytes:
            self._free_bytes -= found.nbytes
            self._subsets[key] = found
        return found

    def _centred(self, rows: list[int], positions: Integers) -> Floats:
        """Give some rows' values at some pairs less their mean. A rank method takes ranks, with ties averaged."""
        if self.method == "pearson":
            values = np.array([self.values[row].take(positions) for row in rows], float)
            values -= values[:, :1].copy()  # so that a constant row is exactly 0
            return np.asarray(values - values.mean(1, keepdims=True))
        n_levels = self.values.shape[1]
        levels = np.array([self.levels[row].take(positions) for row in rows], np.intp)
        levels += n_levels * np.arange(len(rows))[:, None]
        counts = np.bincount(levels.ravel(), minlength=n_levels * len(rows)).reshape(len(rows), -1)
        twice_the_ranks = 2 * counts.cumsum(1) - counts - len(positions)
        return np.asarray(twice_the_ranks.take(levels), float)


def _levels(row: Floats) -> NDArray[np.int32]:
    """Give the position of each value among the row's sorted distinct values."""
    return np.unique(row, return_inverse=True)[1].astype(np.int32)


def score(left: Pairs, right: Pairs, keep: Mask | None = None) -> Floats:
    """Score each left row against each right row, on the kept pairs that both have. With under 3 of those, give NaN."""
    scores = np.full((len(left.values), len(right.values)), np.nan)
    for rows in left.alike:
        for columns in right.alike:
            both = left.present[rows[0]] & right.present[columns[0]] & (True if keep is None else keep)
            if both.sum() < 3:
                continue
            if left.method == "kendall":
                block = np.array([[tau_a(left.levels[a][both], right.levels[b][both]) for b in columns] for a in rows])
            else:
                left_rows = left.standardised(rows, both)
                block = row_products(left_rows, left_rows if rows is columns else right.standardised(columns, both))
            scores[np.ix_(rows, columns)] = block
    return scores.clip(-1, 1)


def tau_a(x: NDArray[np.integer], y: NDArray[np.integer]) -> float:
    """Compute Kendall's tau-a of two rows of ranks, from SciPy's tau-b, which has the same numerator."""
    total = len(x) * (len(x) - 1) / 2
    untied = [total - float((counts * (counts - 1)).sum()) / 2 for counts in (np.bincount(x), np.bincount(y))]
    if not all(untied):
        return 0.0
    return float(scipy.stats.kendalltau(x, y, method="asymptotic").statistic * np.sqrt(untied[0] * untied[1]) / total)
