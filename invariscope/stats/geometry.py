"""A layer's features as points in space, from its saved matrix: distances, coordinates and dimension."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from invariscope.stats.arrays import Floats

DIMENSION_COLUMNS = ("plain", "corrected")
NARROW = 2**13
"""Up to this many features, the arithmetic is float64: pooled layers correlate at 0.999 and differ beyond."""
_STRIP_VALUES = 2**20
_SAME = 1e-12
"""A variance below this share of the largest is rounding."""
_SAME_DISTANCE = 1e-14
"""Squared distances below this share of the squared lengths are rounding."""


class Geometry(NamedTuple):
    """All that fixes the distances between N images' features, which a run with matrices saves."""

    correlation: Floats
    mean: Floats
    norm: Floats
    width: int

    @classmethod
    def of_features(cls, features: Floats) -> "Geometry":
        """Compute it from (N, D) features. A row that is constant or not finite has no correlation."""
        mean = features.mean(1)
        centred = features - mean[:, None]
        norm = np.linalg.norm(centred, axis=1)
        norm[~(np.ptp(features, axis=1) > 0)] = np.nan
        unit_rows = centred / norm[:, None]
        return cls((unit_rows @ unit_rows.T).clip(-1, 1), mean, norm, features.shape[1])

    def gram(self) -> Floats:
        """Compute the (N, N) inner products of the features, which are not centred."""
        about_the_means = np.nan_to_num(self.correlation * np.outer(self.norm, self.norm))
        return np.asarray(about_the_means + self.width * np.outer(self.mean, self.mean))

    @property
    def finite(self) -> bool:
        """Whether all images' features are finite. One whose features are all equal has no correlation, yet counts."""
        return bool(np.isfinite(self.mean).all())

    def half_distances(self, rows: slice = slice(None)) -> Floats:
        """Compute half the squared distance from each of some rows to every image, as (rows, N).

        Unlike inner products, distances lose no digits to a large mean.
        """
        norm = np.nan_to_num(self.norm)
        lengths = np.outer(norm[rows], norm)
        values = np.subtract(1, np.nan_to_num(self.correlation[rows], nan=1))
        values *= lengths
        values += (norm[rows, None] - norm) ** 2 / 2 + self.width / 2 * (self.mean[rows, None] - self.mean) ** 2
        values[values < _SAME_DISTANCE * lengths] = 0
        return np.asarray(values)

    def coincide(self) -> NDArray[np.bool]:
        """Find which images have the same features, to within rounding. Wide layers are multiplied in float32."""
        half = self.half_distances()
        typical = half.mean()
        squares = np.nan_to_num(self.norm)[:, None] ** 2
        share, rounding = (1e-10, 1e-12) if self.width <= NARROW else (1e-5, 1e-6)
        return np.asarray(half <= np.clip(rounding * squares, share * typical, 1e-3 * typical))

    def is_blurred(self) -> bool:
        """Say whether the rounding of float32 products swamps the distances, as it can in a run of an earlier release.

        True distances give a Gram matrix with no negative eigenvalue.
        """
        if self.width <= NARROW or not np.nanmin(self.correlation, initial=1) > 0.999:
            return False
        variances = np.linalg.eigvalsh(self.centred_gram())
        return bool(variances[0] < -1e-3 * variances[-1])

    def centred_gram(self) -> Floats:
        """Compute the (N, N) inner products of the features, after each feature is centred over the images."""
        gram = -self.half_distances()
        gram -= gram.mean(0)
        gram -= gram.mean(1, keepdims=True)
        return gram


def coordinates(images: Geometry) -> Floats:
    """Compute the images' principal-component scores, as (N, components), with the largest component first.

    Each component's sign is chosen so that its largest score is positive.
    """
    variances, axes = np.linalg.eigh(images.centred_gram())
    count = min(int((variances > _SAME * variances[-1]).sum()), len(variances) - 1, images.width)
    scores = axes[:, ::-1][:, :count] * np.sqrt(variances[::-1][:count])
    return np.asarray(scores * np.sign(scores[abs(scores).argmax(0), np.arange(count)]))


def dimension(images: Geometry, omit: bool = False) -> tuple[float | None, float | None]:
    """Compute the participation ratio, and the unbiased one of Chun, Canatar, Chung and Lee (2026).

    Either is None where the images are too few or all alike. With `omit`, images without a correlation are left out.
    """
    if omit and not (has := np.isfinite(images.norm)).all():
        images = Geometry(images.correlation[np.ix_(has, has)], images.mean[has], images.norm[has], images.width)
    if not images.finite:
        return np.nan, np.nan
    # Both ratios follow from three sums of the half squared distances: of all, of their squares, and of each row's
    # sum squared. `top` and `bottom` are the unbiased estimates of (Σλ)² and of Σλ², for the variances λ.
    n = len(images.mean)
    step = max(1, _STRIP_VALUES // max(1, n))
    total = 0.0
    squares = 0.0
    by_row = 0.0
    for start in range(0, n, step):
        half = images.half_distances(slice(start, start + step))
        total = total + half.sum()
        squares = squares + np.vdot(half, half)
        by_row = by_row + (half.sum(1) ** 2).sum()
    if not total:
        return None, None
    plain = float((total / n) ** 2 / (squares - 2 * by_row / n + (total / n) ** 2))
    if n < 4:
        return plain, None
    top = (total**2 - 4 * by_row + 2 * squares) / (n * (n - 1) * (n - 2) * (n - 3))
    bottom = (squares + total**2 / ((n - 1) * (n - 2)) - 2 * by_row / (n - 2)) / (n * (n - 3))
    return plain, float(top / bottom) if bottom > _SAME * squares / n**2 else None
