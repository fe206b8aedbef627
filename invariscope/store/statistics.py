"""Pair invariance and its interval, from the small matrices."""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from scipy.special import stdtrit

from invariscope.store.records import Floats, Integers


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


def summarise(pairs: Floats) -> Summary:
    """A layer's value from its K×K pair invariances, whose diagonal is 0."""
    count = len(pairs)
    if count < 2:
        return Summary(np.nan, np.nan, None, None)
    n_pairs = count * (count - 1) / 2
    values = pairs[np.triu(np.ones(pairs.shape, bool), 1)]
    mean, sem = float(values.mean()), float(values.std() / np.sqrt(n_pairs))
    if count < 3:
        return Summary(mean, sem, None, None)
    without_each = (values.sum() - pairs.sum(1)) / (n_pairs - (count - 1))
    return Summary(mean, sem, *interval(mean, without_each))


def interval(value: float, left_out: Floats, subjects: Floats | None = None) -> tuple[float, float]:
    """A 95% interval from the jackknife's estimates, and from the subjects' own values where there are several."""
    parts = [((len(left_out) - 1) * float(np.var(left_out)), len(left_out) - 1)]
    if subjects is not None and len(subjects) > 1:
        parts.append((float(np.var(subjects, ddof=1)) / len(subjects), len(subjects) - 1))
    variance = sum(part for part, _ in parts)
    if variance == 0:
        return value, value
    freedom = 1 / sum((part / variance) ** 2 / degrees for part, degrees in parts)  # Welch–Satterthwaite
    half = float(stdtrit(freedom, 0.975)) * variance**0.5
    return value - half, value + half
