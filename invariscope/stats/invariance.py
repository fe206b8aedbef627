"""Pair invariance and its interval, from the small matrices."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from invariscope.stats.arrays import Floats, Integers, Mask
from invariscope.stats.estimates import Estimate

RELATIVE_COLUMNS = ("relative", "relative_low", "relative_high")
INVARIANCE_COLUMNS = (
    *("mean", "sem", "ci_low", "ci_high", "n_images", "n_categories", "within", "between", "auc"),
    *RELATIVE_COLUMNS,
)
_STRIP_VALUES = 2**20
ROUNDING = 1e-5
"""Correlations are exact only to about this much."""


class Summary(NamedTuple):
    """One layer's mean invariance over all pairs of categories, with its standard error and its 95% interval."""

    mean: float
    sem: float
    ci_low: float | None
    ci_high: float | None
    """Both ends of the interval are None if there are fewer than three categories."""


def block_sums(matrix: Floats, codes: Integers, count: int) -> Floats:
    """Sum an (N, N) matrix over each block of two categories, as (count, count).

    A row with a negative code is left out.
    """
    rows = np.flatnonzero(codes >= 0)
    members = scipy.sparse.csr_array((np.ones(len(rows)), (codes[rows], rows)), shape=(count, len(codes)))
    sums: Floats = members @ (members @ matrix).T
    return sums


def block_means(matrix: Floats, codes: Integers) -> Floats:
    """Average an (N, N) matrix over each block of two categories, skipping its diagonal and any NaN.

    The result has a row and a column only for the codes that occur.
    """
    _, codes = np.unique(codes, return_inverse=True)
    members = scipy.sparse.csc_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
    sums, counts = np.zeros((2, members.shape[0], members.shape[0]))
    step = max(1, _STRIP_VALUES // len(codes))
    for rows in (slice(start, start + step) for start in range(0, len(codes), step)):
        present = ~np.isnan(matrix[rows])
        np.fill_diagonal(present[:, rows], False)
        for total, values in ((sums, np.where(present, matrix[rows], 0)), (counts, present.astype(np.float64))):
            np.add.at(total, codes[rows], (members @ values.T).T)
    return np.asarray(sums / np.where(counts > 0, counts, np.nan))


def to_correlation(products: Floats) -> Floats:
    """Turn the (N, N) inner products of centred rows into their correlations, in place."""
    length = np.sqrt(np.diagonal(products))
    for row, row_length in zip(products, length, strict=True):  # one product, so that R stays exactly symmetric
        row /= row_length * length
    np.fill_diagonal(products.clip(-1, 1, out=products), np.where(np.isnan(length), np.nan, 1))
    return products


def category_means(sums: Floats, codes: Integers, valid: NDArray[np.bool], omit: bool) -> tuple[Floats, Integers]:
    """Turn the (K, K) block sums of the valid images' correlations into means, in place, and count each category.

    R_AA leaves out each image's 1 with itself, so it is NaN for a category of one image. Unless `omit` is set, an image
    that is not valid makes its whole category NaN.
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
    """Compute (R_AA + R_BB) / 2 − R_AB for every two categories, from their (K, K) mean correlations."""
    half = np.diagonal(categories) / 2
    return half + half[:, None] - categories


def pairs_of_defined(categories: Floats) -> Floats:
    """Compute the pair invariances of just those categories whose mean correlation R_AA is defined."""
    used = ~np.isnan(np.diagonal(categories))
    return pair_invariance(categories[np.ix_(used, used)])


def mean_invariance(pairs: Floats) -> Estimate:
    """Average (K, K) pair invariances, whose diagonal is 0, and repeat that without each category in turn."""
    count = len(pairs)
    total = pairs.sum() / 2
    n_pairs = count * (count - 1) / 2
    without_each = (total - pairs.sum(1)) / (n_pairs - (count - 1)) if count > 2 else np.empty(0)
    return Estimate(float(total / n_pairs) if count > 1 else np.nan, without_each)


def summarise(pairs: Floats) -> Summary:
    """Reduce (K, K) pair invariances to one summary."""
    if len(pairs) < 2:
        return Summary(np.nan, np.nan, None, None)
    values = pairs[np.triu(np.ones(pairs.shape, bool), 1)]
    mean, low, high = mean_invariance(pairs).with_interval(-2, 2)
    return Summary(mean, float(values.std() / np.sqrt(len(values))), low, high)


def within_and_between(means: Floats) -> tuple[Floats, Floats]:
    """Average (K, K) mean correlations within and between the categories.

    Each result has 1 + K values: that of all categories, and then that without each in turn.
    """
    count = len(means)
    diagonal = np.diagonal(means)
    with_others = means.sum(1) - diagonal
    n_kept = count - np.r_[0, np.ones(count)]
    with np.errstate(invalid="ignore", divide="ignore"):
        within = (diagonal.sum() - np.r_[0, diagonal]) / n_kept
        between = (with_others.sum() - 2 * np.r_[0, with_others]) / (n_kept * (n_kept - 1))
    return within, np.where(n_kept > 1, between, np.nan)


class Corrected(NamedTuple):
    """The invariance of responses that may be noisy. Its estimates leave out each category in turn."""

    difference: float
    """within − between."""
    mean: Estimate | None
    """(within − between) / identical, the pair invariance without noise. It is None unless there is clear signal."""
    relative: Estimate | None
    """(within − between) / (identical − between). It is None unless the responses clearly tell the images apart."""
    identical: float


def is_clearly_positive(values: Floats) -> bool:
    """Say whether the interval of the first value lies above 0. The others are its jackknife's values.

    Where those are too few for an interval, the value itself decides.
    """
    value, low, _ = Estimate(float(values[0]), values[1:]).with_interval()
    return (value if low is None else low) > 0


def corrected_invariance(
    means: Floats, reliabilities: Floats | None = None, categories: Integers | None = None
) -> Corrected:
    """Set (K, K) mean correlations against `identical`, which is how well an image correlates with itself.

    Noise shrinks a pair's correlation by the root of both images' reliabilities. So `identical` is the square of the
    mean of those roots. Without `reliabilities` it is 1. Categories that have no R_AA are left out.

    Args:
        means: the mean correlations within and between the categories.
        reliabilities: the share of each image's response that is no noise, or NaN for an image that has none.
        categories: each of those images' row in `means`.
    """
    used = ~np.isnan(np.diagonal(means))
    within, between = within_and_between(means[np.ix_(used, used)])
    identical = reliability = np.ones(len(within))

    def averaged(values: Floats) -> Floats:
        """Average a value of each image over all the categories, and then without each in turn."""
        assert categories is not None
        is_known = np.isfinite(values)
        sums = np.bincount(categories[is_known], values[is_known], len(means))[used]
        counts = np.bincount(categories[is_known], minlength=len(means))[used]
        return np.asarray((sums.sum() - np.r_[0, sums]) / (counts.sum() - np.r_[0, counts]))

    def estimate(values: Floats) -> Estimate:
        """Make an estimate of a value for all categories, which the values without each follow."""
        return Estimate(float(values[0]), values[1:]).among(used)

    def is_positive(values: Floats) -> bool:
        """Say whether something lies above 0, and for noisy responses whether its whole interval does."""
        return bool(values[0] > 0) if reliabilities is None else is_clearly_positive(values)

    with np.errstate(invalid="ignore", divide="ignore"):
        if reliabilities is not None:
            identical = averaged(np.sqrt(reliabilities.clip(0, 1))) ** 2
            reliability = averaged(reliabilities)
        difference = within - between
        # The roots of pure noise's reliabilities have a mean above 0, so the reliabilities themselves are tested too.
        has_signal = is_positive(reliability)
        tells_images_apart = has_signal and is_positive(identical - between) and is_positive(reliability - between)
        return Corrected(
            float(difference[0]),
            estimate(difference / identical) if has_signal else None,
            estimate(difference / (identical - between)) if tells_images_apart else None,
            float(identical[0]),
        )


def relative_cells(means: Floats, sizes: Integers) -> dict[str, float | None]:
    """Compute a layer's (within − between) / (1 − between) and its interval, from its (K, K) mean correlations.

    The cells are empty where the images differ by no more than rounding could cause.
    """
    means = means[np.ix_(sizes > 1, sizes > 1)]
    if len(means) < 2 or np.isnan(means).any():
        return dict.fromkeys(RELATIVE_COLUMNS, np.nan)
    relative = corrected_invariance(means).relative
    if relative is None or 1 - within_and_between(means)[1][0] <= ROUNDING:
        return dict.fromkeys(RELATIVE_COLUMNS)
    return dict(zip(RELATIVE_COLUMNS, relative.with_interval(high=1), strict=True))


def invariance_row(means: Floats, sizes: Integers, auc: float | None) -> dict[str, float | None]:
    """Compute the cells of invariance.csv from (K, K) mean correlations. Categories of one image are left out."""
    used = sizes > 1
    summary = summarise(pair_invariance(means[np.ix_(used, used)]))
    within = float(np.diagonal(means)[used].mean()) if used.sum() > 1 else np.nan
    counts = {"n_images": int(sizes[used].sum()), "n_categories": int(used.sum())}
    parts = {"within": within, "between": within - summary.mean, "auc": auc}
    return {**summary._asdict(), **counts, **parts, **relative_cells(means, sizes)}


def invariance_on_halves(means: Floats, sizes: Integers, halves: Sequence[Mask]) -> Floats:
    """Compute the mean invariance of each half, which is a mask of the categories. It is NaN without two of them."""
    used = sizes > 1
    members = np.array(halves, float)[:, used]
    counts = members.sum(1)
    sums = np.einsum("ha,ha->h", members @ pair_invariance(means[np.ix_(used, used)]), members)
    return np.asarray(sums / np.where(counts > 1, counts * (counts - 1), np.nan))


def auc(matrix: Floats, codes: Integers, omit: bool) -> float:
    """Compute the chance that a pair of images of one category is more alike than a pair of two. Ties count half."""
    has = ~np.isnan(np.diagonal(matrix))
    counted = has if omit else np.full(len(codes), True)
    rows = np.flatnonzero(counted & (np.bincount(codes, counted)[codes] > 1))
    if not has[rows].all() or len(np.unique(codes[rows])) < 2:
        return np.nan

    def pairs(within: bool) -> Iterator[Floats]:
        """Yield the correlations of the pairs within categories, or else between them, a strip of rows at a time."""
        step = max(1, _STRIP_VALUES // len(rows))
        for start in range(0, len(rows), step):
            down, across = rows[start : start + step, None], rows[start:]
            wanted = (down < across) & ((codes[down] == codes[across]) == within)
            yield matrix[down[:, 0]][:, across][wanted].round(12)

    inside = np.concatenate(list(pairs(within=True)))
    inside.sort()
    below = 0
    count = 0
    for between in map(np.sort, pairs(within=False)):
        below += int(np.searchsorted(inside, between, "left").sum() + np.searchsorted(inside, between, "right").sum())
        count += len(between)
    return 1 - below / (2 * count * len(inside))


def invariance_weights(codes: Integers) -> Floats:
    """Give the weight of each pair of images in the mean invariance, in the order of `upper`.

    The mean invariance is a weighted sum of the pairs' correlations, so shuffling the labels only shuffles the weights.
    """
    n_categories = len(np.unique(codes))
    size = np.bincount(codes)[codes]
    within = 2 / (n_categories * size * (size - 1))
    scale = -2 / (n_categories * (n_categories - 1))
    return np.concatenate(
        [
            np.where(codes[row + 1 :] == codes[row], within[row], scale / (size[row] * size[row + 1 :]))
            for row in range(len(codes))
        ]
    )
