"""Pair invariance and its interval, from the small matrices."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from scipy.special import stdtrit

from invariscope.store.records import Floats, Integers

INVARIANCE_COLUMNS = ("mean", "sem", "ci_low", "ci_high", "n_images", "n_categories", "within", "between", "auc")
_STRIP_VALUES = 2**20


class Refits(NamedTuple):
    """How a read-out's score depends on the pictures that trained it, which a jackknife of its predictions misses."""

    effects: Floats
    """How the score changes when each of the jackknife's groups is left out of the fits."""
    pairs: Floats
    """For a sample of pictures, the part of one's effect (column) that acts through another's prediction (row).

    They are weighted so that sums of their products stand for all pairs.
    """

    def added_variance(self, left_out: Floats) -> float:
        """Find what the fits add to the variance of the jackknife with these values.

        A picture changes the score as a test image and as a training image, so the variance is about the sum of the
        squares of both changes together. That counts each pair of pictures twice, and the surplus is taken off.
        """
        tested = left_out - left_out.mean()
        squares, mutual = float(np.vdot(self.pairs, self.pairs)), float(np.vdot(self.pairs, self.pairs.T))
        return max(float(self.effects @ (2 * tested + self.effects)) - squares - mutual, mutual, 0)


class Estimate(NamedTuple):
    """A value, with what its interval is made from."""

    value: float
    left_out: Floats | None
    """The jackknife's values; None where the interval is not to generalise over stimuli."""
    subjects: Floats | None = None
    units: NDArray[np.bool] | None = None
    """Which images or categories were there to leave out, if not all."""
    refits: Refits | None = None
    ends: Callable[[float, float, float], tuple[float, float]] | None = None
    """Makes the interval from the value, its variance and Student's t, where value ± t · error would not do."""

    def among(self, units: NDArray[np.bool]) -> "Estimate":
        return self._replace(units=units)

    def for_every_unit(self) -> Floats:
        """`left_out`, with the value itself for an image or a category that it never had."""
        assert self.left_out is not None
        if self.units is None:
            return self.left_out
        values = np.full(len(self.units), self.value)
        values[self.units] = self.left_out if len(self.left_out) else np.nan
        return values

    def minus(self, other: "Estimate") -> "Estimate":
        """The paired difference."""
        left_out = None
        if self.left_out is not None and other.left_out is not None:
            alike = np.array_equal(self.units, other.units)  # type: ignore[arg-type]
            left_out = self.left_out - other.left_out if alike else self.for_every_unit() - other.for_every_unit()
        subjects = None if self.subjects is None or other.subjects is None else self.subjects - other.subjects
        refits = self.refits and other.refits and Refits(*map(np.subtract, self.refits, other.refits))
        return Estimate(self.value - other.value, left_out, subjects, refits=refits)

    def with_interval(self, low: float = -np.inf, high: float = np.inf) -> tuple[float, float | None, float | None]:
        """The value and its 95% interval, which ends where the statistic's range does. None for too few stimuli."""
        if self.left_out is not None and (len(self.left_out) < 3 or not np.isfinite(self.left_out).all()):
            return self.value, *[np.nan if np.isnan(self.value) and len(self.left_out) > 2 else None] * 2  # type: ignore[return-value]
        start, end = (self.ends or _symmetric)(self.value, *self._variance_and_t())
        return self.value, max(start, low), min(end, high)

    def _variance_and_t(self) -> tuple[float, float]:
        """Add up the jackknife's variance, and that of the subjects' own values where there are several."""
        parts = []
        if self.left_out is not None:
            added, degrees = self.refits.added_variance(self.left_out) if self.refits else 0, len(self.left_out) - 1
            parts.append((degrees * float(np.var(self.left_out)) + added, degrees))
        if self.subjects is not None and len(self.subjects) > 1:
            parts.append((float(np.var(self.subjects, ddof=1)) / len(self.subjects), len(self.subjects) - 1))
        variance = sum(part for part, _ in parts)
        if variance == 0:
            return 0, float(stdtrit(np.inf, 0.975))
        freedom = 1 / sum((part / variance) ** 2 / degrees for part, degrees in parts)  # Welch–Satterthwaite
        return variance, float(stdtrit(freedom, 0.975))


def _symmetric(value: float, variance: float, t: float) -> tuple[float, float]:
    return value - t * variance**0.5, value + t * variance**0.5


class Summary(NamedTuple):
    mean: float
    sem: float
    ci_low: float | None
    ci_high: float | None
    """None for fewer than three categories."""


def block_sums(matrix: Floats, codes: Integers, count: int) -> Floats:
    """The sum over each A × B block. A row whose code is negative is left out, whatever it holds."""
    rows = np.flatnonzero(codes >= 0)
    members = scipy.sparse.csr_array((np.ones(len(rows)), (codes[rows], rows)), shape=(count, len(codes)))
    sums: Floats = members @ (members @ matrix).T
    return sums


def block_means(matrix: Floats, codes: Integers) -> Floats:
    """The mean over each A × B block, of the pairs of different images that have a value. Only the codes that occur."""
    _, codes = np.unique(codes, return_inverse=True)
    present = ~np.isnan(matrix) & ~np.eye(len(matrix), dtype=bool)
    sums, counts = (
        block_sums(values, codes, codes.max() + 1)
        for values in (np.where(present, matrix, 0), present.astype(np.float64))
    )
    return sums / np.where(counts > 0, counts, np.nan)


def to_correlation(products: Floats) -> Floats:
    """Inner products of centred rows to R, in place."""
    length = np.sqrt(np.diagonal(products))
    for row, own in zip(products, length, strict=True):  # one product, so that R stays exactly symmetric
        row /= own * length
    np.fill_diagonal(products.clip(-1, 1, out=products), np.where(np.isnan(length), np.nan, 1))
    return products


def category_means(sums: Floats, codes: Integers, valid: NDArray[np.bool], omit: bool) -> tuple[Floats, Integers]:
    """Block sums of R over the valid images to means, in place, and the categories' sizes.

    R_AA leaves out each image's 1 with itself; for one image it is NaN. Unless `omit`, an image that is not valid
    makes its category NaN.
    """
    sizes = np.bincount(codes[valid] if omit else codes, minlength=len(sums))
    counts = np.where(sizes > 0, sizes, np.nan)
    if not omit:
        counts[codes[~valid]] = np.nan
    within = (np.diagonal(sums) - counts) / np.where(sizes > 1, counts * (counts - 1), np.nan)
    sums /= counts
    sums /= counts[:, None]
    np.fill_diagonal(sums, within)
    return sums.clip(-1, 1, out=sums), sizes


def pair_invariance(categories: Floats) -> Floats:
    """(R_AA + R_BB) / 2 − R_AB, as a symmetric matrix."""
    half = np.diagonal(categories) / 2
    return half + half[:, None] - categories


def mean_invariance(pairs: Floats) -> Estimate:
    """From K×K pair invariances, whose diagonal is 0, leaving out each category."""
    count = len(pairs)
    total, n_pairs = pairs.sum() / 2, count * (count - 1) / 2
    without_each = (total - pairs.sum(1)) / (n_pairs - (count - 1)) if count > 2 else np.empty(0)
    return Estimate(float(total / n_pairs) if count > 1 else np.nan, without_each)


def summarise(pairs: Floats, bounded: bool = True) -> Summary:
    """A layer's value from its K×K pair invariances, which are `bounded` if they come from correlations."""
    if len(pairs) < 2:
        return Summary(np.nan, np.nan, None, None)
    values = pairs[np.triu(np.ones(pairs.shape, bool), 1)]
    mean, low, high = mean_invariance(pairs).with_interval(*(-2, 2) * bounded)
    return Summary(mean, float(values.std() / np.sqrt(len(values))), low, high)


def invariance_row(means: Floats, sizes: Integers, auc: float | None) -> tuple[float | None, ...]:
    """INVARIANCE_COLUMNS, from the K×K means. Categories of one image are left out."""
    used = sizes > 1
    means = means[np.ix_(used, used)]
    summary = summarise(pair_invariance(means))
    within = float(np.diagonal(means).mean()) if len(means) > 1 else np.nan
    return *summary, int(sizes[used].sum()), int(used.sum()), within, within - summary.mean, auc


def auc(matrix: Floats, codes: Integers, omit: bool) -> float:
    """The chance that a pair within a category is more alike than a pair between two; ties count half."""
    has = ~np.isnan(np.diagonal(matrix))
    counted = has if omit else np.full(len(codes), True)
    rows = np.flatnonzero(counted & (np.bincount(codes, counted)[codes] > 1))
    if not has[rows].all() or len(np.unique(codes[rows])) < 2:
        return np.nan

    def pairs(within: bool) -> Iterator[Floats]:
        step = max(1, _STRIP_VALUES // len(rows))
        for start in range(0, len(rows), step):
            down, across = rows[start : start + step, None], rows[start:]
            wanted = (down < across) & ((codes[down] == codes[across]) == within)
            yield matrix[down[:, 0]][:, across][wanted].round(12)

    inside = np.concatenate(list(pairs(within=True)))
    inside.sort()
    below, count = 0, 0
    for between in map(np.sort, pairs(within=False)):
        below += int(np.searchsorted(inside, between, "left").sum() + np.searchsorted(inside, between, "right").sum())
        count += len(between)
    return 1 - below / (2 * count * len(inside))
