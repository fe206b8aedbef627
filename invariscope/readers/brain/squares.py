"""Brain data that are distances or similarities, as symmetric matrices. Large ones stay in their file."""

import itertools
import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from invariscope.errors import InputError
from invariscope.readers.brain.axes import Axes, is_symmetric
from invariscope.readers.brain.brain_file import BrainFile, Label
from invariscope.stats.arrays import Floats, mean_of_present
from invariscope.stats.condensed import pairs_among, side_of

_ROWS_AT_ONCE = 256
_MOST_CHECKED = 64
"""Of more matrices than these, a sample shows whether their diagonals fit their kind."""


def as_symmetric(file: BrainFile, values: NDArray[Any], axes: Axes, labels: dict[int, list[Label]]) -> NDArray[Any]:
    """Check square or condensed matrices, and make square ones symmetric.

    NaN in one triangle takes the other's value.
    """
    path = file.path
    shape = file.values.shape
    if any(np.isinf(end.reduce(values, None)) for end in (np.fmin, np.fmax)):
        raise InputError(f"{path} holds infinite values. Write NaN where there is no value.")
    if "pair" in axes.names:
        if not side_of(values.shape[-1]):
            raise InputError(
                f"{path} has the shape {shape}: neither square, nor N(N−1)/2 pairs. Check --kind; in a table, "
                "head a column of ids or row numbers 'id'."
            )
        return values
    if values.shape[-1] != values.shape[-2]:
        raise InputError(f"{path} has the shape {shape}, and a matrix of pairs must be square. Check --kind.")
    down, across = (labels[axis] for axis, name in enumerate(axes.names) if name == "stimulus")
    names = (
        [[name.casefold() for name in side_label.values] for side_label in side if not side_label.closed]
        for side in (down, across)
    )
    for rows, columns in itertools.product(*names):
        if sorted(rows) == sorted(columns) and len(set(rows)) == len(rows):
            places = {name: position for position, name in enumerate(columns)}
            values = values if rows == columns else values[..., [places[name] for name in rows]]
            break
    if all(label.role == "counter" and label.counts_up for label in down):
        down += across
    if is_symmetric(values, (-1, -2), is_exact=True):
        return values
    if not is_symmetric(values, (-1, -2)):
        raise InputError(
            f"{path} holds a matrix that is not symmetric. Check --kind; fill both triangles, or write NaN in one; "
            "for condensed matrices, name the axes, such as --axes subject pair."
        )
    symmetric = np.empty(values.shape)
    for index in np.ndindex(values.shape[:-2]):
        for strip in (slice(start, start + _ROWS_AT_ONCE) for start in range(0, values.shape[-1], _ROWS_AT_ONCE)):
            symmetric[index][strip] = mean_of_present([values[index][strip], values[index].T[strip]])
    return symmetric


def without_diagonal(matrices: NDArray[Any]) -> Floats:
    """Keep only the pairs of some square matrices."""
    leading = matrices.shape[:-2]
    every = np.arange(matrices.shape[-1])
    return np.reshape([pairs_among(matrices[index], every) for index in np.ndindex(leading)], (*leading, -1))


def check_diagonal(path: Path, matrices: NDArray[Any], kind: str) -> None:
    """Refuse matrices in which the stimuli are least like themselves, since the other kind would flip the sign."""
    side = matrices.shape[-1]
    places = list(np.ndindex(matrices.shape[:-2]))
    if len(places) > _MOST_CHECKED:
        matrices = np.array([matrices[place] for place in places[:: math.ceil(len(places) / _MOST_CHECKED)]])
    is_distance = kind == "distance"
    diagonal = np.diagonal(matrices, axis1=-1, axis2=-2).astype(float)
    rows = np.arange(0, side, math.ceil(side / _ROWS_AT_ONCE))  # a sample shows as much as all would
    beyond = (diagonal[..., rows, None] - matrices[..., rows, :])[..., rows[:, None] != np.arange(side)] * (
        1 if is_distance else -1
    )
    known = diagonal[~np.isnan(diagonal)]
    beyond = beyond[~np.isnan(beyond)]
    if len(beyond) and (np.allclose(known, is_distance, atol=1e-6) or (side > 4 and np.mean(beyond > 0) > 0.95)):
        other = "similarity" if is_distance else "distance"
        raise InputError(
            f"--kind {kind} does not fit {path}: its diagonal ({known.mean():.3g} on average) is that of a "
            f"{other}.\nPass --kind {other}. If it is a {kind} whose diagonal was overwritten, pass --ignore-diagonal."
        )
