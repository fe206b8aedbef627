"""Brain data in array files: NumPy's, MATLAB's and rsatoolbox's."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from invariscope.analysis.brain.records import BrainFile, Label, role_of
from invariscope.analysis.brain.tables import from_table
from invariscope.errors import InputError, blaming, nearest
from invariscope.io.arrays import ARRAY_SUFFIXES, Variable, is_numeric, pick_variable, read_variables
from invariscope.io.tables import TABLE_SUFFIXES, as_name

_MOST_LABELS = 5_000_000


def read_brain_file(path: Path, key: str | None, kind: str | None) -> BrainFile:
    suffix = path.suffix.lower()
    with blaming(f"--brain: cannot find {path}", "Check the path."):
        if not path.is_file():
            raise InputError(f"--brain: there is no file {path}.")
    if suffix in ARRAY_SUFFIXES:
        return _from_variables(path, read_variables(path), key, kind)
    if suffix in (".h5", ".hdf5"):
        with blaming(f"Cannot read {path}", "It must be an RDMs or Dataset object that rsatoolbox saved."):
            return _from_hdf5(path, key, kind)
    if suffix in TABLE_SUFFIXES:
        return from_table(path, key, kind)
    raise InputError(f"--brain: {path} is no .npy, .npz, .mat, .h5 or table ({', '.join(TABLE_SUFFIXES)}).")


def _from_variables(path: Path, variables: list[Variable], key: str | None, kind: str | None) -> BrainFile:
    # MATLAB's RSA toolbox keeps each dissimilarity matrix in a struct's field `RDM`, beside a name and a colour.
    toolbox = {variable.name.removesuffix("RDM") for variable in variables if variable.name.endswith(".RDM")}

    def is_data(variable: Variable) -> bool:
        name, values = variable.name, variable.values
        if not is_numeric(values) or values.size < 2:
            return False
        if name == key or len(variables) == 1 or name.endswith(".RDM"):
            return True
        describes = np.squeeze(values).ndim == 1 and (kind == "responses" or role_of(name))
        return not describes and not name.startswith(tuple(toolbox))

    chosen = pick_variable(path, variables, key, is_data)
    values = chosen.values
    if kind != "responses" and values.ndim == chosen.stacked + 2 and chosen.stacked and 1 in values.shape[-2:]:
        values = values.reshape(*values.shape[:-2], -1)  # MATLAB's vectors have two axes
    # The fields of another struct with numbers of its own describe those.
    structs = {other.name.rpartition(".")[0] for other in variables if is_data(other) and other is not chosen}
    structs -= {"", chosen.name.rpartition(".")[0]}
    others = (other for other in variables if other is not chosen and other.name.rpartition(".")[0] not in structs)
    labels = [label for other in others if (label := _as_label(other))]
    name = "" if path.suffix.lower() == ".npy" else chosen.name
    return BrainFile(path, values, name, "distance" if name.endswith(".RDM") else None, chosen.stacked or None, labels)


def _as_label(variable: Variable, axis: int | None = None) -> Label | None:
    """Text is a label. Numbers are where their name says so, or where they are an order."""
    values = np.squeeze(variable.values)
    if variable.closed:
        return Label(variable.name, values, axis, variable.closed)
    if values.dtype == object and not all(isinstance(value, str | bytes) for value in values.flat):
        return None
    if is_numeric(values):
        whole = values.size < _MOST_LABELS and bool(np.isfinite(values).all() and (values % 1 == 0).all())
        if not whole or not (role_of(variable.name) or is_order(values)):
            return None
    return Label(
        variable.name, np.array([as_name(v) for v in values.ravel().tolist()], object).reshape(values.shape), axis
    )


def is_order(values: Any) -> bool:
    """Whether these are consecutive whole numbers, each once."""
    return (
        values.ndim == 1
        and len(values) > 3
        and np.array_equal(np.sort(values), int(np.nan_to_num(values.min())) + np.arange(len(values)))
    )


def _from_hdf5(path: Path, key: str | None, kind: str | None) -> BrainFile:
    def variables(group: Any) -> list[Variable]:
        found = {name: node[()] for name, node in group.items() if isinstance(node, h5py.Dataset)} | dict(group.attrs)
        for name, node in group.items():  # rsatoolbox saves a list that is no array as a group of 0, 1, 2…
            items = {**node.attrs, **node} if isinstance(node, h5py.Group) else {}
            if items and set(items) == set(map(str, range(len(items)))):
                found[name] = np.array([str(items[str(n)]) for n in range(len(items))])
        return [Variable(name, np.asarray(values)) for name, values in found.items()]

    with h5py.File(path) as file:
        if key is not None and key not in file:
            raise InputError(f"{path} has no array {key!r}. {nearest(key, file)}")
        name = key or next((name for name in ("dissimilarities", "measurements") if name in file), None)
        if name not in ("dissimilarities", "measurements"):
            holder, _, own = (name or "").rpartition("/")
            return _from_variables(path, variables(file[holder or "/"]), own or None, kind)
        rdms = name == "dissimilarities"
        if not rdms and file[name].ndim != 2:
            raise InputError(f"{path} holds a time series. Save the Dataset of one time window.")
        places = ("rdm_descriptors", "pattern_descriptors") if rdms else ("obs_descriptors", "channel_descriptors")
        labels = [
            label
            for axis, place in (*enumerate(places), (None, "descriptors"))
            for variable in (variables(file[place]) if place in file else ())
            if variable.name != "index" and (label := _as_label(variable, axis))  # `index` only counts
        ]
        values = np.atleast_2d(file[name][()])
    return BrainFile(path, values, name, "distance" if rdms else "responses", int(rdms), labels)
