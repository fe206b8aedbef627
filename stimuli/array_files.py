"""The variables of .npy, .npz and MATLAB files."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io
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
    if h5py.is_hdf5(path):
        with h5py.File(path) as file:
            contents = {name: _from_hdf5(file[name]) for name in file if not name.startswith("#")}
    else:
        contents = {name: value for name, value in scipy.io.loadmat(path).items() if not name.startswith("__")}
    return [variable for name, value in contents.items() for variable in _unpack(name, value)]


def _from_hdf5(node: Any) -> Any:
    """A v7.3 variable in the form that `loadmat` gives for v5, with a dict for a struct."""
    if isinstance(node, h5py.Group):
        return {field: _from_hdf5(child) for field, child in node.items()}
    values = np.asarray(node).T
    if h5py.check_ref_dtype(node.dtype):
        cells = np.empty(values.shape, object)
        for index, reference in np.ndenumerate(values):
            cells[index] = _from_hdf5(node.file[reference])
        return cells
    if node.attrs.get("MATLAB_empty"):
        return np.empty(0)
    if node.attrs.get("MATLAB_class") == b"char":
        return np.array(["".join(map(chr, row)) for row in np.atleast_2d(values)])
    return values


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
