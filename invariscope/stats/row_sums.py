"""Covariances and correlations over the units, added up a block of units at a time.

A recording can have far more units than fit in memory several times over. Each block is a (stimuli, units) array, with
NaN where there is no response.
"""

from typing import Any

import numpy as np

from invariscope.stats.arrays import Floats, mean_of_present
from invariscope.stats.condensed import STRIP_VALUES

LEAST_UNITS = 3


class _Shifted:
    """Takes from each row its mean in the first block, so that a large offset costs the sums no digits."""

    def __init__(self) -> None:
        self.shifts = np.empty((0, 1))

    def __call__(self, block: Floats) -> Floats:
        if not len(self.shifts):
            self.shifts = np.nan_to_num(mean_of_present(block.T))[:, None]
        return block - self.shifts


class RowCovariances:
    """The covariance of each row of one array with the same row of another, over the units that both have.

    Attributes:
        n_units: how many units that is for each row.
    """

    def __init__(self) -> None:
        self._shifted = _Shifted(), _Shifted()
        self._sums: Any = 0
        self.n_units: Any = 0

    def add(self, first: Floats, second: Floats) -> None:
        """Take the same block of units of both arrays."""
        x = self._shifted[0](first)
        y = self._shifted[1](second)
        products = x * y
        has_both = ~np.isnan(products)
        self._sums = self._sums + np.array([values.sum(1, where=has_both) for values in (x, y, products)])
        self.n_units = self.n_units + has_both.sum(1)

    def means(self) -> Floats:
        """Give the mean of each row of the first array."""
        return np.asarray(self._sums[0] / self.n_units.clip(1) + self._shifted[0].shifts[:, 0])

    def result(self) -> Floats:
        """Give each row's covariance."""
        with np.errstate(invalid="ignore", divide="ignore"):
            mean_x, mean_y, mean_product = self._sums / self.n_units
        return np.asarray(mean_product - mean_x * mean_y)


class RowCorrelations:
    """The correlation of each row of one array with every row of another, over the units that both rows have."""

    def __init__(self) -> None:
        self._shifted = _Shifted(), _Shifted()
        # Each sum broadcasts to (rows, rows). They stay small as long as no value is missing.
        self._sums: list[Any] = [0] * 5
        self._products: Any = 0

    def add(self, down: Floats, across: Floats) -> None:
        """Take the same block of units of both arrays."""
        x = self._shifted[0](down)
        y = x if across is down else self._shifted[1](across)
        has_x = ~np.isnan(x)
        has_y = ~np.isnan(y)
        x[~has_x] = 0
        y[~has_y] = 0
        if (has_x == has_x[:, :1]).all() and (has_y == has_y[:, :1]).all():  # each row is whole, or wholly missing
            in_x = 1 if has_x.all() else has_x[:, :1]
            in_y = 1 if has_y.all() else has_y[:, 0]
            of_x = [x.sum(1, keepdims=True) * in_y, np.square(x).sum(1, keepdims=True) * in_y]
            of_y = [in_x * y.sum(1), in_x * np.square(y).sum(1)]
            n_shared = x.shape[1] * in_x * in_y
        else:
            weights_x = has_x.astype(float)
            weights_y = has_y.astype(float)
            of_x = [x @ weights_y.T, np.square(x) @ weights_y.T]
            of_y = [weights_x @ y.T, weights_x @ np.square(y).T]
            n_shared = weights_x @ weights_y.T
        self._sums = [total + term for total, term in zip(self._sums, (n_shared, *of_x, *of_y), strict=True)]
        self._products += x @ y.T

    def result(self) -> Floats:
        """Turn the sums into the (rows, rows) correlations, once.

        Rows that share under three units, or are constant on those, get NaN.
        """
        correlations: Floats = self._products
        step = max(1, STRIP_VALUES // len(correlations))
        for rows in (slice(start, start + step) for start in range(0, len(correlations), step)):
            n_shared, sum_x, squares_x, sum_y, squares_y = (
                each[rows] if np.ndim(each) == 2 else each for each in self._sums
            )
            with np.errstate(invalid="ignore", divide="ignore"):
                spread_x = squares_x - sum_x**2 / n_shared
                spread_y = squares_y - sum_y**2 / n_shared
                values = (correlations[rows] - sum_x * sum_y / n_shared) / np.sqrt(spread_x * spread_y)
            is_defined = (n_shared >= LEAST_UNITS) & (spread_x > 1e-12 * squares_x) & (spread_y > 1e-12 * squares_y)
            correlations[rows] = np.where(is_defined, values, np.nan).clip(-1, 1)
        return correlations
