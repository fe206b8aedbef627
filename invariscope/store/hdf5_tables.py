"""A table inside an HDF5 file, stored by column so that a long one is quick to write and to read.

A table is a group whose attribute `columns` lists their names as JSON. Each column is a dataset of that name. A column
of text holds positions in `NAME.labels`. Where a column has empty cells, `NAME.empty` is true for them.
"""

import json
from numbers import Real
from typing import Any

import h5py
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from invariscope.io.frames import exact_table


def write_table(group: Any, table: pd.DataFrame) -> None:
    """Write a table into an empty HDF5 group, keeping its empty cells apart from NaN."""
    group.attrs.update(columns=json.dumps(list(table)), n_rows=len(table))
    for name, column in table.items():
        values = column.to_numpy()
        if values.dtype == object:
            _write_objects(group, str(name), values)
        else:
            group[name] = values


def read_table(group: Any) -> pd.DataFrame:
    """Read the table that `write_table` wrote, with None in its empty cells."""
    names = json.loads(group.attrs["columns"])
    columns = {}
    if not group.attrs["n_rows"]:  # a run has a table for every measure, and most are empty
        return pd.DataFrame(np.empty((0, len(names))), columns=names)
    stored = set(group)
    for name in names:
        values = group[name][()]
        if f"{name}.labels" in stored:
            values = group[f"{name}.labels"].asstr()[()][values]
        if f"{name}.empty" in stored:
            values = np.where(group[f"{name}.empty"][()], None, values)
        columns[name] = values
    return exact_table(columns)


def _write_objects(group: Any, name: str, values: NDArray[Any]) -> None:
    """Write a column that holds text, or empty cells, or both. Numbers among text become text."""
    is_empty = np.equal(values, np.array(None))
    present = values[~is_empty]
    if all(isinstance(value, Real) for value in present):
        stored = np.array(present.tolist())
    else:
        codes, labels = pd.factorize(present)
        stored = codes.astype(np.int32)
        group.create_dataset(f"{name}.labels", data=np.array([*map(str, labels)], object), dtype=h5py.string_dtype())
    whole = np.zeros(len(values), stored.dtype)
    whole[~is_empty] = stored
    group[name] = whole
    if is_empty.any():
        group[f"{name}.empty"] = is_empty
