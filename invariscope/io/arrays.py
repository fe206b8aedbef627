"""The variables of .npy, .npz, MATLAB and HDF5 files."""

import re
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import hdf5storage
import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from invariscope.errors import InputError, as_input_error, nearest, some
from invariscope.io.names import composed
from invariscope.io.tables import as_name

HDF5_SUFFIXES = (".h5", ".hdf5", ".nc")
ARRAY_SUFFIXES = (".npy", ".npz", ".mat", *HDF5_SUFFIXES)
_MOST_LOADED = 5_000_000
_ONLY_A_LENGTH = "not a netCDF variable"
"""netCDF marks with these words a dataset that only gives an axis its length."""
_HANDLE = 0xDD000000
"""The first number of what a v7.3 file holds in place of an object."""


@dataclass(frozen=True)
class Variable:
    """One named array in a file."""

    name: str
    """Its name. A struct's field is `variable.field`, and a dataset in an HDF5 group is `group/dataset`."""
    values: NDArray[Any]
    """Its values. A large HDF5 dataset stays in its file, and is read when it is indexed."""
    stacked: int = 0
    """How many leading axes are those of a MATLAB struct or cell array."""
    closed: str = ""
    """Says why the variable cannot be read, and how to save it instead. `values` then has at most its shape."""
    dimensions: tuple[str, ...] = ()
    """The name of each of its axes, where the file has them, as netCDF does."""
    unit: str = ""
    """The unit of its values, if the file states it."""

    @property
    def n_axes(self) -> int:
        """The number of its axes that are longer than 1."""
        return sum(length > 1 for length in self.values.shape)

    @property
    def holder(self) -> str:
        """The name of the struct or the group that it lies in. It is empty for a variable at the top."""
        return re.sub(r"[./]?[^./]*$", "", self.name)


def read_variables(path: Path) -> list[Variable]:
    """List the variables in an array file. A .npy file is mapped and not loaded, and no pickle is ever opened."""
    with as_input_error(f"Cannot read {path}", "It must hold plain arrays of numbers or text, and be whole."):
        if path.suffix.lower() == ".npy":
            return [Variable(path.stem, np.load(path, mmap_mode="r"))]
        if path.suffix.lower() == ".npz":
            with np.load(path) as archive:
                return [_entry(archive, name) for name in archive.files]
        if path.suffix.lower() in HDF5_SUFFIXES:
            return _datasets(h5py.File(path))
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
    """Pick the variable or field called `key`, or else the only one that `suits`.

    Refuse if there are none or several.
    """
    if key is None or path.suffix.lower() == ".npy":
        found = [variable for variable in variables if suits(variable)]
    else:
        inside = [v for v in variables if re.search(rf"(^|[./]){re.escape(key.strip('/'))}($|[./])", composed(v.name))]
        if not inside:
            raise InputError(f"{path} has no variable {key!r}. {nearest(key, (v.name for v in variables if suits(v)))}")
        found = [v for v in inside if composed(v.name) == key.strip("/")] or list(filter(suits, inside))
    if len(found) == 1 and suits(found[0]):
        return found[0]
    listing = some((f"{v.name} {v.closed or f'{v.values.shape} {v.values.dtype}'}" for v in found or variables), 8)
    if len(found) > 1:
        raise InputError(f"{path} holds several arrays that could be meant: {listing}.\n{advice}")
    raise InputError(f"{path} holds no array of the right type and number of axes. It has: {listing}.")


def is_numeric(values: NDArray[Any]) -> bool:
    """Say whether an array holds at least one real number or boolean."""
    return values.dtype.kind in "biuf" and values.size > 0


def read_names(path: Path, counts: Collection[int]) -> list[str]:
    """Read a file's vector of labels or ids as text. Of several vectors, take the one whose length is in `counts`."""
    variables = read_variables(path)
    vectors = [variable for variable in variables if variable.n_axes == 1 and variable.values.dtype != object]
    fitting = {variable.name for variable in [v for v in vectors if v.values.size in counts] or vectors}
    advice = "Save the right one in a file of its own."
    found = pick_variable(path, variables, None, lambda variable: variable.name in fitting, advice)
    return [as_name(value) for value in found.values.ravel().tolist()]


def _datasets(file: Any) -> list[Variable]:
    """List the datasets and top-level attributes of an HDF5 or netCDF-4 file. It closes when none needs it any more."""
    names: list[str] = []
    file.visit(names.append)
    datasets = {name: node for name in names if isinstance(node := file[name], h5py.Dataset) and node.shape is not None}
    found = [
        Variable(name, _values_of(node), dimensions=_dimensions_of(node), unit=_unit_of(node))
        for name, node in datasets.items()
        if _ONLY_A_LENGTH not in str(node.attrs.get("NAME"))
    ]
    return found + [Variable(name, np.asarray(value)) for name, value in file.attrs.items() if name[:1] != "_"]


def _unit_of(dataset: Any) -> str:
    """Read netCDF's attribute for a dataset's unit."""
    unit = dataset.attrs.get("units")
    return as_name(unit) if isinstance(unit, str | bytes) else ""


def _dimensions_of(dataset: Any) -> tuple[str, ...]:
    """Name a dataset's axes, if each has a dimension scale as in netCDF. A scale lies along its own dimension."""
    if dataset.is_scale and dataset.ndim == 1:
        return (dataset.name.rpartition("/")[2],)
    if not all(len(scales) for scales in dataset.dims):
        return ()
    return tuple(scales[0].name.rpartition("/")[2] for scales in dataset.dims)


def write_labelled_array(array: Any, path: Path) -> None:
    """Save an xarray DataArray in an HDF5 file as netCDF would, with its dimensions' names and its coordinates."""
    # The levels of a MultiIndex are coordinates already. The index itself holds tuples, also once it is squeezed.
    stacked = {name for name, index in array.indexes.items() if index.nlevels > 1 and name in array.dims}
    coordinates = {
        str(name): values
        for name, values in array.coords.items()
        if name not in stacked and values.to_numpy().size and not isinstance(values.to_numpy().flat[0], tuple)
    }
    data_name = next(name for name in ("data", "values", "data_values") if name not in {*coordinates, *array.dims})
    with h5py.File(path, "w") as file:
        for name, values in (coordinates | {data_name: array}).items():
            plain, unit = values.to_numpy(), values.attrs.get("units")
            if plain.dtype.kind == "m":
                plain, unit = plain / np.timedelta64(1, "s"), "s"
            if plain.dtype == object:  # A missing text becomes an empty one, and a missing number NaN.
                is_text = any(isinstance(value, str) for value in plain.flat)
                plain = np.array(np.where(values.isnull(), "" if is_text else np.nan, plain).tolist())
            if plain.dtype.kind not in "biuf":
                plain = plain.astype(str).astype(h5py.string_dtype())
            file[name.replace("/", " ")] = plain
            if isinstance(unit, str):
                file[name.replace("/", " ")].attrs["units"] = unit
        for dimension, length in array.sizes.items():
            if dimension in coordinates:
                file[dimension].make_scale()
            else:
                file.create_dataset(dimension, (length,), "f4").make_scale(_ONLY_A_LENGTH)
        for name, values in (coordinates | {data_name: array}).items():
            for axis, dimension in enumerate(values.dims):
                if dimension != name:
                    file[name.replace("/", " ")].dims[axis].attach_scale(file[dimension])


def _values_of(dataset: Any) -> Any:
    """Give a dataset's values, with text decoded, and with netCDF's marks for missing and packed numbers applied."""
    if h5py.check_string_dtype(dataset.dtype):
        return np.array([as_name(text) for text in np.ravel(dataset[()]).tolist()], str).reshape(dataset.shape)
    missing = [value for name in ("_FillValue", "missing_value") for value in np.ravel(dataset.attrs.get(name, []))]
    scale = dataset.attrs.get("scale_factor", 1)
    offset = dataset.attrs.get("add_offset", 0)
    if np.isfinite(missing).any() or (scale, offset) != (1, 0):
        return np.where(np.isin(values := dataset[()], missing), np.nan, values * np.float64(scale) + offset)
    return dataset if dataset.size > _MOST_LOADED else np.asarray(dataset[()])


def _entry(archive: Any, name: str) -> Variable:
    """Read one array of an .npz file. For one that is pickled, read only its shape."""
    with archive.zip.open(f"{name}.npy") as file:
        first_version = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(file)
    if dtype.hasobject:
        why = "(pickled, and so never opened: save text with dtype=str)"
        return Variable(name, np.broadcast_to(np.array(None), shape), closed=why)
    return Variable(name, archive[name])


def _unpack(name: str, value: Any) -> list[Variable]:
    """Turn one MATLAB value into variables: one for each field of a struct, and one stack for cells of one shape."""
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
