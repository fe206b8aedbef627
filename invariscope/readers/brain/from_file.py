"""Brain data in array files: NumPy's, MATLAB's, HDF5 and rsatoolbox's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from invariscope.errors import InputError, as_input_error
from invariscope.io.arrays import ARRAY_SUFFIXES, HDF5_SUFFIXES, Variable, is_numeric, pick_variable, read_variables
from invariscope.io.tables import TABLE_SUFFIXES
from invariscope.readers.brain.brain_file import BrainFile, Label, label_of, role_of
from invariscope.readers.brain.from_table import from_table

_MOST_LABELS = 5_000_000


def read_brain_file(path: Path, key: str | None, kind: str | None, roles: Mapping[str, str] | None = None) -> BrainFile:
    """Read the numbers and the labels in one file of brain data, in whichever format its suffix names."""
    suffix = path.suffix.lower()
    advice = "Check the path, and that the file is whole."
    if suffix == ".nc":
        advice += ' It must be netCDF-4, which xarray writes with engine="h5netcdf".'
    with as_input_error(f"--brain: cannot read {path}", advice):
        if not path.is_file():
            raise InputError(f"--brain: there is no file {path}.")
        if suffix in HDF5_SUFFIXES and (found := _from_rsatoolbox(path, key, roles or {})):
            return found
    if suffix in ARRAY_SUFFIXES:
        return _from_variables(path, read_variables(path), key, kind, roles or {})
    if suffix in TABLE_SUFFIXES:
        return from_table(path, key, kind)
    from_mne = " From Python, `brain` also takes MNE's Epochs." if suffix == ".fif" else ""
    raise InputError(
        f"--brain: {path} is no array file or table: {', '.join(ARRAY_SUFFIXES + TABLE_SUFFIXES)}.{from_mne}"
    )


def _from_variables(
    path: Path, variables: list[Variable], key: str | None, kind: str | None, roles: Mapping[str, str]
) -> BrainFile:
    """Pick the data among a file's variables, and keep as labels the others that can describe them."""
    # MATLAB's RSA toolbox keeps each dissimilarity matrix in a struct's field `RDM`, beside a name and a colour.
    toolbox = {variable.name.removesuffix("RDM") for variable in variables if variable.name.endswith(".RDM")}

    in_several = {name for variable in variables if len(variable.dimensions) > 1 for name in variable.dimensions}

    def is_data(variable: Variable) -> bool:
        """Say whether a variable could be the data, as opposed to a label or a description of them."""
        name = variable.name
        values = variable.values
        if not is_numeric(values) or values.size < 2:
            return False
        if name == key or len(variables) == 1 or name.endswith(".RDM"):
            return True
        if len(variable.dimensions) == 1 and variable.dimensions[0] in in_several:
            return False  # a coordinate
        describes = variable.n_axes == 1 and (kind == "responses" or role_of(name) or name in roles)
        return not describes and not name.startswith(tuple(toolbox))

    chosen = pick_variable(path, variables, key, is_data)
    values = np.asarray(chosen.values)
    if kind != "responses" and values.ndim == chosen.stacked + 2 and chosen.stacked and 1 in values.shape[-2:]:
        values = values.reshape(*values.shape[:-2], -1)  # MATLAB's vectors have two axes
    # What lies in another struct or group with numbers of its own describes those.
    elsewhere = {other.holder for other in variables if is_data(other)} - {"", chosen.holder}
    others = [other for other in variables if other is not chosen and other.holder not in elsewhere]
    labels = [
        Label(other.name, np.squeeze(other.values), closed=other.closed)
        if other.closed
        else label_of(other.name, other.values, _axis_of(other, chosen), roles, other.unit)
        for other in others
        if other.values.size < _MOST_LABELS and (not is_data(other) or other.n_axes < 2 or role_of(other.name))
    ]
    name = "" if path.suffix.lower() == ".npy" else chosen.name
    kind = "distance" if chosen.name.endswith(".RDM") else None
    readable = [label for label in labels if label is not None]
    return BrainFile(path, values, name, kind, chosen.stacked or None, readable, chosen.dimensions)


def _axis_of(label: Variable, data: Variable) -> int | None:
    """Find the axis of the data that a variable lies along, if the file names their dimensions."""
    if len(label.dimensions) == 1 and data.dimensions.count(label.dimensions[0]) == 1:
        return data.dimensions.index(label.dimensions[0])
    return None


def _from_rsatoolbox(path: Path, key: str | None, roles: Mapping[str, str]) -> BrainFile | None:
    """Read the RDMs, the Dataset or the TemporalDataset that rsatoolbox saved. For any other HDF5 file, give None."""

    def descriptors(group: Any) -> dict[str, Any]:
        """Read one group of rsatoolbox's descriptors, each as its values by its name."""
        found = {name: node[()] for name, node in group.items() if isinstance(node, h5py.Dataset)} | dict(group.attrs)
        for name, node in group.items():  # a list that is no array is saved as a group of 0, 1, 2…
            items = {**node.attrs, **node} if isinstance(node, h5py.Group) else {}
            if items and set(items) == set(map(str, range(len(items)))):
                found[name] = [str(items[str(n)]) for n in range(len(items))]
        return found

    with h5py.File(path) as file:
        rdms = "dissimilarities" in file
        name = "dissimilarities" if rdms else "measurements"
        if name not in file or key not in (None, name):
            return None
        of_responses = ("obs_descriptors", "channel_descriptors", "time_descriptors")
        places = ("rdm_descriptors", "pattern_descriptors") if rdms else of_responses
        labels = [
            label
            for axis, place in (*enumerate(places), (None, "descriptors"))
            for descriptor, values in (descriptors(file[place]) if place in file else {}).items()
            if descriptor != "index"
            and (label := label_of(descriptor, np.asarray(values), axis, roles))  # `index` only counts
        ]
        return BrainFile(
            path, np.atleast_2d(file[name][()]), name, "distance" if rdms else "responses", int(rdms), labels
        )
