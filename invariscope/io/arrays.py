"""The variables of .npy, .npz and MATLAB files."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hdf5storage
import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from invariscope.errors import InputError, blaming, nearest, some
from invariscope.io.tables import as_name

ARRAY_SUFFIXES = (".npy", ".npz", ".mat")
_HANDLE = 0xDD000000
"""The first number of what a v7.3 file holds in place of an object."""


@dataclass(frozen=True)
class Variable:
    name: str
    """A struct's field is `variable.field`."""
    values: NDArray[Any]
    stacked: int = 0
    """How many leading axes are those of a MATLAB struct or cell array."""
    closed: str = ""
    """For a variable that cannot be read, why, and how to save it. `values` then has only its shape, or is empty."""


def read_variables(path: Path) -> list[Variable]:
    """A .npy is mapped, not loaded. No pickle is ever opened."""
    with blaming(f"Cannot read {path}", "It must hold plain arrays of numbers or text, and be whole."):
        if path.suffix.lower() == ".npy":
            return [Variable(path.stem, np.load(path, mmap_mode="r"))]
        if path.suffix.lower() == ".npz":
            with np.load(path) as archive:
                return [_entry(archive, name) for name in archive.files]
        with warnings.catch_warnings(action="ignore"):  # of MATLAB's objects, which `_unpack` names
            contents = hdf5storage.loadmat(str(path), appendmat=False)
        return [found for name in contents if not name.startswith("__") for found in _unpack(name, contents[name])]


def pick_variable(
    path: Path,
    variables: Sequence[Variable],
    key: str | None,
    suits: Callable[[Variable], bool],
    advice: str = "Pick one with --key.",
) -> Variable:
    """The variable or field called `key`, or else the only one that suits."""
    if key is None or path.suffix.lower() == ".npy":
        found = [variable for variable in variables if suits(variable)]
    else:
        found = [v for v in variables if v.name == key]
        found = found or [v for v in variables if key in v.name.split(".") and suits(v)]
        if not any(key in (v.name, *v.name.split(".")) for v in variables):
            raise InputError(f"{path} has no variable {key!r}. {nearest(key, (v.name for v in variables if suits(v)))}")
    if len(found) == 1 and suits(found[0]):
        return found[0]
    listing = some((f"{v.name} {v.closed or f'{v.values.shape} {v.values.dtype}'}" for v in found or variables), 8)
    if len(found) > 1:
        raise InputError(f"{path} holds several arrays that could be meant: {listing}.\n{advice}")
    raise InputError(f"{path} holds no array of the right type and number of axes. It has: {listing}.")


def is_numeric(values: NDArray[Any]) -> bool:
    return values.dtype.kind in "biuf" and values.size > 0


def read_names(path: Path) -> list[str]:
    """A vector of labels or ids, as text."""

    def is_vector(variable: Variable) -> bool:
        return np.squeeze(variable.values).ndim == 1 and variable.values.dtype != object

    found = pick_variable(path, read_variables(path), None, is_vector, "Save the labels in a file of their own.")
    return [as_name(value) for value in found.values.ravel().tolist()]


def _entry(archive: Any, name: str) -> Variable:
    with archive.zip.open(f"{name}.npy") as file:
        first_version = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(file)
    if dtype.hasobject:
        why = "(pickled, and so never opened: save text with dtype=str)"
        return Variable(name, np.broadcast_to(np.array(None), shape), closed=why)
    return Variable(name, archive[name])


def _unpack(name: str, value: Any) -> list[Variable]:
    """Structs become one variable a field; cells of one shape are stacked along the cell array's axes."""
    if isinstance(value, dict):
        return [variable for field in value for variable in _unpack(f"{name}.{field}", value[field])]
    if not isinstance(value, np.ndarray):
        return []
    if type(value).__name__ == "MatlabOpaque" or (value.dtype == np.uint32 and _HANDLE in value.flat[:1]):
        why = "(a MATLAB string, categorical or table, which only MATLAB reads: save them with cellstr)"
        return [Variable(name, np.empty(0, object), closed=why)]
    if value.dtype.names:
        return _unpack(name, {field: value[field] for field in value.dtype.names})
    if value.dtype != object:
        return [Variable(name, value)]
    cells = list(value.flat)
    if len(cells) == 1:
        return _unpack(name, cells[0])
    if all(
        isinstance(cell, np.ndarray | str) and np.asarray(cell).dtype.kind == "U" and np.size(cell) < 2
        for cell in cells
    ):
        texts = ["".join(np.ravel(cell)) for cell in cells]
        return [Variable(name, np.reshape(texts, value.shape))]
    if not all(isinstance(cell, np.ndarray) for cell in cells) or len({cell.shape for cell in cells}) != 1:
        return [Variable(name, value)]
    axes = [length for length in value.shape if length > 1]
    return [Variable(name, np.stack(cells).reshape(*axes, *cells[0].shape), len(axes))]
