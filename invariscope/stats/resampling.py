"""Leaving stimuli out, and turning shuffled statistics into p-values."""

import warnings

import numpy as np

from invariscope.stats.arrays import Floats, Integers, Mask

MOST_GROUPS = 100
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


def p_values(shuffles: Floats) -> Floats:
    """Compute each column's one-sided p-value from (1 + shuffles, columns) values, whose first row was observed."""
    return np.where(np.isnan(shuffles[0]), np.nan, (~(shuffles < shuffles[0] - _TIE)).mean(0))


def family_p_values(shuffles: Floats) -> Floats:
    """Correct the p-values for all columns together, by the maximum statistic of Westfall and Young.

    Each column is standardised by its own shuffles. Its p is how often the greatest of all columns reaches it.
    """
    scaled = standardised(shuffles)
    return p_of_greatest(scaled[0], np.fmax.reduce(scaled, 1), p_values(shuffles))


def standardised(shuffles: Floats) -> Floats:
    """Standardise each column of (1 + shuffles, columns) values. One that does not vary becomes NaN."""
    mean, deviation = (np.nanmean, np.nanstd) if np.isnan(shuffles).any() else (np.mean, np.std)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        spread = deviation(shuffles, 0)
        return np.asarray((shuffles - mean(shuffles, 0)) / np.where(spread > _TIE, spread, np.nan))


def p_of_greatest(observed: Floats, greatest: Floats, p: Floats) -> Floats:
    """Say how often each shuffle's `greatest` standardised value reaches each observed one, and at least its own p."""
    n_below = np.searchsorted(np.sort(greatest), observed - _TIE)
    return np.asarray(np.maximum(p, np.where(np.isnan(observed), 1, (len(greatest) - n_below) / len(greatest))))


def holm(p: Floats) -> Floats:
    """Adjust p-values for their number by Holm's method. Those that are NaN stay so, and do not count."""
    order = np.argsort(p)[: int((~np.isnan(p)).sum())]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.minimum(1, np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)))
    return adjusted
