"""The variables of .npy, .npz and MATLAB files."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hdf5storage
import numpy as np
from numpy.typing import NDArray

from invariscope.errors import InputError, blaming, nearest, some

ARRAY_SUFFIXES = (".npy", ".npz", ".mat")


@dataclass(frozen=True)
class Variable:
    name: str
    """A struct's field is `variable.field`."""
    values: NDArray[Any]
    stacked: int = 0
    """How many leading axes are those of a MATLAB struct or cell array."""


def read_variable(
    path: Path,
    key: str | None,
    suits: Callable[[NDArray[Any]], bool],
    advice: str = "Pick one with --key.",
    prefer: Callable[[str], bool] | None = None,
) -> Variable:
    """The variable or field called `key`, or else the only one that suits. A .npy is mapped, not loaded."""
    with blaming(f"Cannot read {path}", "It must hold plain arrays of numbers or text, and be whole."):
        variables = _read(path)
    if key is None or path.suffix.lower() == ".npy":
        found = [variable for variable in variables if suits(variable.values)]
    else:
        found = [v for v in variables if v.name == key]
        found = found or [v for v in variables if key in v.name.split(".") and suits(v.values)]
        if not any(key in (v.name, *v.name.split(".")) for v in variables):
            raise InputError(f"{path} has no variable {key!r}. {nearest(key, (v.name for v in variables))}")
    found = [variable for variable in found if prefer and prefer(variable.name)] or found
    if len(found) == 1 and suits(found[0].values):
        return found[0]
    listing = some((f"{v.name} {v.values.shape} {v.values.dtype}" for v in found or variables), 8)
    if len(found) > 1:
        raise InputError(f"{path} holds several arrays that could be meant: {listing}.\n{advice}")
    raise InputError(f"{path} holds no array of the right type and number of axes. It has: {listing}.")


def is_numeric(values: NDArray[Any]) -> bool:
    return values.dtype.kind in "biuf" and values.size > 0


def read_names(path: Path, key: str | None = None) -> list[str]:
    """A vector of labels or ids, as text."""
    advice = "Save the labels in a file of their own."
    values = read_variable(path, key, lambda values: np.squeeze(values).ndim == 1, advice).values
    return [as_name(value) for value in values.ravel().tolist()]


def as_name(value: object) -> str:
    """MATLAB's 3.0 is the label 3."""
    if isinstance(value, float):
        if not math.isfinite(value):
            raise InputError(f"A label or id is {value}. Give every row one.")
        return str(int(value)) if value.is_integer() else str(value)
    return (value.decode() if isinstance(value, bytes) else str(value)).strip()


def _read(path: Path) -> list[Variable]:
    if path.suffix.lower() == ".npy":
        return [Variable(path.stem, np.load(path, mmap_mode="r"))]
    if path.suffix.lower() == ".npz":
        with np.load(path) as archive:
            return [Variable(name, archive[name]) for name in archive.files]
    contents = hdf5storage.loadmat(str(path), appendmat=False)
    return [found for name, value in contents.items() if not name.startswith("__") for found in _unpack(name, value)]


def _unpack(name: str, value: Any) -> list[Variable]:
    """Structs become one variable a field; cells of one shape are stacked along the cell array's axes."""
    if isinstance(value, dict):
        return [variable for field in value for variable in _unpack(f"{name}.{field}", value[field])]
    if not isinstance(value, np.ndarray):
        return []
    if value.dtype.names:
        return _unpack(name, {field: value[field] for field in value.dtype.names})
    if value.dtype != object:
        return [Variable(name, value)]
    cells = list(value.flat)
    if len(cells) == 1:
        return _unpack(name, cells[0])
    if not all(isinstance(cell, np.ndarray) for cell in cells) or len({cell.shape for cell in cells}) != 1:
        return [Variable(name, value)]
    axes = [length for length in value.shape if length > 1]
    return [Variable(name, np.stack(cells).reshape(*axes, *cells[0].shape), len(axes))]
