"""Brain data that are distances or similarities, as symmetric matrices."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import squareform

from invariscope.errors import InputError
from invariscope.readers.brain.axes import Axes, is_symmetric, side_of
from invariscope.readers.brain.brain_file import BrainFile, Label
from invariscope.stats.arrays import Floats, mean_of_present


def as_squares(file: BrainFile, values: NDArray[Any], axes: Axes, labels: dict[int, list[Label]]) -> Floats:
    """Turn square or condensed matrices into symmetric square ones. NaN in one triangle takes the other's value."""
    path = file.path
    shape = file.values.shape
    values = values.astype(float)
    if np.isinf(values).any():
        raise InputError(f"{path} holds infinite values. Write NaN where there is no value.")
    if "pair" in axes.names:
        if not (side := side_of(values.shape[-1])):
            raise InputError(
                f"{path} has the shape {shape}: neither square, nor N(N−1)/2 pairs. Check --kind; in a table, "
                "head a column of ids or row numbers 'id'."
            )
        return np.where(np.eye(side), np.nan, np.apply_along_axis(squareform, -1, values))
    if values.shape[-1] != values.shape[-2]:
        raise InputError(f"{path} has the shape {shape}, and a matrix of pairs must be square. Check --kind.")
    down, across = (labels[axis] for axis, name in enumerate(axes.names) if name == "stimulus")
    names = (
        [[name.casefold() for name in side_label.values] for side_label in side if not side_label.closed]
        for side in (down, across)
    )
    for rows, columns in itertools.product(*names):
        if sorted(rows) == sorted(columns) and len(set(rows)) == len(rows):
            values = values[..., [columns.index(name) for name in rows]]
            break
    if all(label.role == "counter" and label.counts_up for label in down):
        down += across
    if not is_symmetric(values, (-1, -2)):
        raise InputError(
            f"{path} holds a matrix that is not symmetric. Check --kind; fill both triangles, or write NaN in one; "
            "for condensed matrices, name the axes, such as --axes subject pair."
        )
    return mean_of_present(np.stack([values, values.swapaxes(-1, -2)]))


def check_diagonal(path: Path, matrices: Floats, kind: str) -> None:
    """Refuse matrices in which the stimuli are least like themselves, since the other kind would flip the sign."""
    side = matrices.shape[-1]
    is_distance = kind == "distance"
    diagonal = np.diagonal(matrices, axis1=-1, axis2=-2)
    beyond = (diagonal[..., None] - matrices)[..., ~np.eye(side, dtype=bool)] * (1 if is_distance else -1)
    known = diagonal[~np.isnan(diagonal)]
    beyond = beyond[~np.isnan(beyond)]
    if len(beyond) and (np.allclose(known, is_distance, atol=1e-6) or (side > 4 and np.mean(beyond > 0) > 0.95)):
        other = "similarity" if is_distance else "distance"
        raise InputError(
            f"--kind {kind} does not fit {path}: its diagonal ({known.mean():.3g} on average) is that of a "
            f"{other}.\nPass --kind {other}. If it is a {kind} whose diagonal was overwritten, pass --ignore-diagonal."
        )
