"""What a layer's distances explain of a subject's beyond some other predictors, from all their correlations."""

from typing import NamedTuple

import numpy as np

from invariscope.stats.arrays import Floats

_NOTHING_LEFT = 1e-9
"""A share of the variance below this is rounding."""


class Beyond(NamedTuple):
    """The partial correlation, and the shares of the subject's variance. Each is (layers, subjects, subsets)."""

    partial: Floats
    unique: Floats
    """What only the layer explains."""
    shared: Floats
    """What both explain. It is negative where each explains more beside the other than alone."""
    others: Floats
    """What only the other predictors explain."""


def beyond(plain: Floats, layers_with_others: Floats, others_with_subjects: Floats, among_others: Floats) -> Beyond:
    """Take the other predictors out of both sides. Each argument has correlations, and ends in an axis of subsets.

    The partial correlation is NaN where the others leave nothing of the layer or of the subject.
    """
    among = np.moveaxis(among_others, -1, 0)
    # On a subset, a predictor may be constant, and then takes nothing out.
    inverse = np.linalg.pinv(np.nan_to_num(among), 1e-10, hermitian=True)
    of_layers, of_subjects = np.nan_to_num(layers_with_others), np.nan_to_num(others_with_subjects)
    left_of_layers = 1 - np.einsum("lkv,vkj,ljv->lv", of_layers, inverse, of_layers)[:, None]
    explained = np.einsum("ksv,vkj,jsv->sv", of_subjects, inverse, of_subjects)
    products = plain - np.einsum("lkv,vkj,jsv->lsv", of_layers, inverse, of_subjects, optimize=True)
    is_left = left_of_layers > _NOTHING_LEFT
    unique = products**2 / np.where(is_left, left_of_layers, np.inf)
    lengths = np.where(is_left & (1 - explained > _NOTHING_LEFT), left_of_layers * (1 - explained), np.nan)
    return Beyond((products / np.sqrt(lengths)).clip(-1, 1), unique, plain**2 - unique, explained + unique - plain**2)


def repeating(correlations: Floats) -> list[int]:
    """List the predictors of which one follows from the others, given their (predictors, predictors) correlations."""
    variances, axes = np.linalg.eigh(correlations)
    return np.flatnonzero((abs(axes[:, variances < 1e-6]) > 1e-3).any(1)).tolist()
