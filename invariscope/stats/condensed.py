"""Symmetric matrices that are stored as their pairs: the values above the diagonal, row by row, as SciPy has them.

With 20,000 stimuli there are 200 million pairs. So nothing here makes an index for each pair, or a copy of a square.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from invariscope.stats.arrays import Floats, Integers
from invariscope.stats.devices import Array, namespace

STRIP_VALUES = 2**19
"""Large arrays are worked on in parts of about so many values, which stay in a processor's cache."""


def side_of(n_pairs: int) -> int:
    """Find the side of the square matrix that has so many pairs above its diagonal. It is 0 if there is none."""
    side = (1 + math.isqrt(1 + 8 * n_pairs)) // 2
    return side if side * (side - 1) // 2 == n_pairs else 0


def parts_of(array: Array) -> list[slice]:
    """Cut the first axis of an array into parts of the size that suits its device."""
    step = values_at_once(array)
    return [slice(start, start + step) for start in range(0, len(array), step)]


def values_at_once(array: Array) -> int:
    """Choose the size of a part. A GPU needs larger ones to be busy."""
    return STRIP_VALUES if namespace(array) is np else 8 * STRIP_VALUES


def _first_pair(row: Any, side: int) -> Any:
    """Give the position of a row's first pair among all pairs."""
    return row * (2 * side - row - 1) // 2


class Strip(NamedTuple):
    """Some rows of the matrix, from the first one's cell on the diagonal to their right end."""

    rows: slice
    pairs: slice
    """Where their pairs lie among all pairs."""
    is_pair: Array
    """Marks the (rows, columns) cells that lie above the diagonal."""

    def filled(self, values: Array) -> Array:
        """Lay the values of its pairs out as a rectangle, with 0 on and below the diagonal."""
        rectangle = namespace(values).zeros(self.is_pair.shape, dtype=values.dtype, device=values.device)
        rectangle[self.is_pair] = values
        return rectangle


def strips_of(pairs: Array) -> Iterator[Strip]:
    """Cut the upper triangle of the matrix with these pairs into strips."""
    xp = namespace(pairs)
    side = side_of(len(pairs))
    start = 0
    while start < side - 1:
        stop = min(side - 1, start + max(1, values_at_once(pairs) // (side - start)))
        columns = xp.arange(side - start, dtype=xp.int32, device=pairs.device)
        of_pairs = slice(_first_pair(start, side), _first_pair(stop, side))
        yield Strip(slice(start, stop), of_pairs, columns[: stop - start, None] < columns)
        start = stop


def square_of(pairs: Array) -> Array:
    """Make the symmetric matrix with these pairs, and with 0 on its diagonal."""
    side = side_of(len(pairs))
    square = namespace(pairs).zeros((side, side), dtype=pairs.dtype, device=pairs.device)
    for strip in strips_of(pairs):
        rectangle = strip.filled(pairs[strip.pairs])
        square[strip.rows.start :, strip.rows] = rectangle.T
        square[strip.rows, strip.rows.start :] += rectangle
    return square


def pairs_among(matrix: NDArray[Any], rows: Integers) -> Floats:
    """Give the pairs of some rows of a matrix, in their order. The matrix may be square, or itself stored as pairs.

    The row −1 stands for a stimulus that the matrix lacks, whose pairs are NaN.
    """
    side = len(matrix) if matrix.ndim == 2 else side_of(len(matrix))
    is_whole = np.array_equal(rows, np.arange(side))
    if is_whole and matrix.ndim == 1:
        return matrix.astype(float)
    matrix = np.asarray(matrix)
    count = len(rows)
    pairs = np.empty(count * (count - 1) // 2)
    for position, row in enumerate(rows[:-1].tolist()):
        own = pairs[_first_pair(position, count) : _first_pair(position + 1, count)]
        columns = rows[position + 1 :]
        if is_whole:
            own[:] = matrix[row, position + 1 :]
            continue
        if matrix.ndim == 2:
            own[:] = matrix[row][columns]
        else:
            low, high = np.minimum(row, columns), np.maximum(row, columns)
            own[:] = matrix.take(_first_pair(low, side) + high - low - 1, mode="clip")
        own[(columns < 0) | (row < 0)] = np.nan
    return pairs
