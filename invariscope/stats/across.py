"""Tolerance across a variation that the stimuli themselves have, such as an object's position."""

from typing import NamedTuple

import numpy as np

from invariscope.stats.arrays import Floats, Integers
from invariscope.stats.estimates import Estimate
from invariscope.stats.invariance import ROUNDING, block_sums, is_clearly_positive

LevelPair = tuple[int, int]
TOLERANCE = "tolerance"
"""The name of this statistic, in tables and in sentences."""
POOLED: LevelPair = (-1, -1)
"""Stands for all pairs of different levels together."""


class ToleranceOfLevels(NamedTuple):
    """How alike one object is at two levels, beside how alike two objects are there."""

    same: float
    different: float
    estimate: Estimate | None
    """(same − different) / (identical − different), for new objects. None unless the images are clearly told apart."""


def tolerances_across(
    matrix: Floats, objects: Integers, levels: Integers, reliabilities: Floats | None = None
) -> dict[LevelPair, ToleranceOfLevels]:
    """Compute the tolerance for all different levels together, and for each two levels a ≤ b that some object has.

    In the pooled value, two levels weigh in `different` as much as they do in `same`. Where objects lack levels, the
    two means would otherwise be over other levels, and a layer that knows only the level could seem tolerant.

    Args:
        matrix: the (N, N) correlations. Those that are NaN are left out.
        objects, levels: those of each image, counted from 0.
        reliabilities: the share of each image's response that is no noise. Without them, `identical` is 1.
    """
    is_present = ~np.isnan(matrix) & ~np.eye(len(matrix), dtype=bool)
    same_sums, different_sums = _sums_by_levels(np.where(is_present, matrix, 0), objects, levels)
    n_same, n_different = _sums_by_levels(is_present.astype(float), objects, levels)
    first, second = np.nonzero(np.triu((n_same[0] > 0) & (n_different[0] > 0)))
    if not (is_across := first != second).any():
        return {}
    # From here on, an array has a column for each two levels. Its row 0 has all objects, and row k + 1 lacks object k.
    n_same = n_same[:, first, second]
    n_different = n_different[:, first, second]
    weights = np.where(n_different > 0, n_same, 0) * is_across

    def with_pooled(values: Floats) -> Floats:
        """Put a column for all different levels before the others."""
        pooled = (weights * values).sum(1, where=weights > 0) / weights.sum(1)
        return np.column_stack([pooled, values])

    with np.errstate(invalid="ignore", divide="ignore"):
        same = with_pooled(same_sums[:, first, second] / n_same)
        different = with_pooled(different_sums[:, first, second] / n_different)
        identical = np.ones(same.shape)
        if reliabilities is not None:
            roots = _means_by_level(np.sqrt(reliabilities.clip(0, 1)), objects, levels)
            identical = with_pooled(roots[:, first] * roots[:, second])
            by_level = _means_by_level(reliabilities, objects, levels)
            of_first, of_second = (with_pooled(by_level[:, side]) for side in (first, second))
        values = (same - different) / (identical - different)
    has_both, has_either = (
        np.column_stack([has[:, is_across].any(1), has])
        for has in (n_same[1:] < n_same[0], n_different[1:] < n_different[0])
    )
    found = {}
    for column, pair in enumerate([POOLED, *zip(first.tolist(), second.tolist(), strict=True)]):
        cases = has_either[:, column]
        rows = np.r_[True, cases]
        gap = identical[rows, column] - different[rows, column]
        is_defined = gap[0] > ROUNDING
        if is_defined and reliabilities is not None:
            # The roots of pure noise's reliabilities have a mean above 0, so the reliabilities are tested too.
            sides = of_first[rows, column], of_second[rows, column]
            is_defined = all(map(is_clearly_positive, (gap, *sides, np.mean(sides, 0) - different[rows, column])))
        estimate = Estimate(
            float(values[0, column]), values[1:][cases, column], cases=cases, degrees=int(has_both[:, column].sum()) - 1
        )
        found[pair] = ToleranceOfLevels(
            float(same[0, column]), float(different[0, column]), estimate if is_defined else None
        )
    return found


def _sums_by_levels(matrix: Floats, objects: Integers, levels: Integers) -> tuple[Floats, Floats]:
    """Add up a symmetric matrix for each two levels: over the pairs of one object, and over the pairs of two.

    Both results are (1 + objects, levels, levels), first with all objects and then without each in turn.
    """
    n_levels = int(levels.max()) + 1
    cells, cell_of_image = np.unique(objects * n_levels + levels, return_inverse=True)
    cell_objects, cell_levels = np.divmod(cells, n_levels)
    sums = block_sums(matrix, cell_of_image, len(cells))
    is_same = cell_objects[:, None] == cell_objects
    same, different = np.zeros((2, 1 + objects.max() + 1, n_levels, n_levels))
    for by_object, is_counted in ((same, is_same), (different, ~is_same)):
        by_object[1 + cell_objects, cell_levels] = (sums * is_counted) @ np.eye(n_levels)[cell_levels]
    # An object takes with it the pairs in which it stands first, and those in which it stands second.
    return same.sum(0) - same, different.sum(0) - different - different.swapaxes(1, 2)


def _means_by_level(values: Floats, objects: Integers, levels: Integers) -> Floats:
    """Average a value of each image at each level, as (1 + objects, levels): over all objects, then without each."""
    is_known = np.isfinite(values)
    sums, counts = np.zeros((2, 1 + objects.max() + 1, levels.max() + 1))
    np.add.at(sums, (1 + objects[is_known], levels[is_known]), values[is_known])
    np.add.at(counts, (1 + objects[is_known], levels[is_known]), 1)
    return np.asarray((sums.sum(0) - sums) / (counts.sum(0) - counts))
