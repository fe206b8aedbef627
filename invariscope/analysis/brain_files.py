"""A file of brain data as numbers, with whatever the file itself says about them."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from invariscope.errors import InputError, blaming, nearest
from invariscope.io.arrays import ARRAY_SUFFIXES, as_name, is_numeric, read_names, read_variable
from invariscope.io.tables import TABLE_SUFFIXES, Row, find_column, heading, read_list, read_table

ID_NAMES = ("id", "ids", "stimulus", "stimulusid", "image", "path", "file", "filename", "name", "category")
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null"}
_NO_DATA_NAMES = {"trial", "run", "session", "repeat", "repetition", "subject", "index"}


@dataclass(frozen=True)
class BrainFile:
    values: NDArray[Any]
    kind: str | None = None
    leading: int | None = None
    """How many axes come before those of the data, where the file's form shows it."""
    ids: list[str] | None = None
    column_ids: list[str] | None = None
    """A table's header."""
    descriptors: dict[str, list[str]] = field(default_factory=dict)
    """rsatoolbox's labels of the rows, any of which may be the ids."""


def read_brain_file(path: Path, key: str | None, kind: str | None) -> BrainFile:
    suffix = path.suffix.lower()
    if not path.is_file():
        raise InputError(f"--brain: there is no file {path}.")
    if suffix in ARRAY_SUFFIXES:
        return _from_array_file(path, key, kind)
    if suffix in (".h5", ".hdf5"):
        with blaming(f"Cannot read {path}", "It must be an RDMs or Dataset object that rsatoolbox saved."):
            return _from_rsatoolbox(path, key)
    if suffix in TABLE_SUFFIXES:
        return _from_table(path)
    raise InputError(f"--brain: {path} is no .npy, .npz, .mat, .h5 or table. Save a spreadsheet as CSV.")


def read_ids(path: Path) -> list[str]:
    return read_names(path) if path.suffix.lower() in ARRAY_SUFFIXES else read_list(path, ID_NAMES)


def _from_array_file(path: Path, key: str | None, kind: str | None) -> BrainFile:
    variable = read_variable(path, key, lambda values: is_numeric(values) and values.size > 1, prefer=_is_rdm_field)
    if not variable.stacked:
        return BrainFile(variable.values, "distance" if _is_rdm_field(variable.name) else None)
    values = variable.values
    if kind != "responses" and values.ndim == variable.stacked + 2 and 1 in values.shape[-2:]:
        values = values.reshape(*values.shape[:-2], -1)  # MATLAB's vectors have two axes
    return BrainFile(values, "distance" if _is_rdm_field(variable.name) else None, variable.stacked)


def _is_rdm_field(name: str) -> bool:
    """MATLAB's RSA toolbox keeps each dissimilarity matrix in a struct's field `RDM`."""
    return name.endswith(".RDM")


def _from_rsatoolbox(path: Path, key: str | None) -> BrainFile:
    with h5py.File(path) as file:
        if key is not None and key not in file:
            raise InputError(f"{path} has no array {key!r}. {nearest(key, file)}")
        if key not in (None, "dissimilarities", "measurements"):
            return BrainFile(file[key][()])
        rdms = "dissimilarities" in file
        group = file["pattern_descriptors" if rdms else "obs_descriptors"]
        columns = {name: node[()] for name, node in group.items() if isinstance(node, h5py.Dataset)} | dict(group.attrs)
        # `index` only counts the rows.
        descriptors = {
            name: [as_name(value) for value in np.asarray(column).tolist()]
            for name, column in columns.items()
            if name != "index" and np.ndim(column) == 1
        }
        if rdms:
            return BrainFile(np.atleast_2d(file["dissimilarities"][()]), "distance", 1, descriptors=descriptors)
        if file["measurements"].ndim != 2:
            raise InputError(f"{path} holds a time series. Save the Dataset of one time window.")
        return BrainFile(file["measurements"][()], "responses", 0, descriptors=descriptors)


def _from_table(path: Path) -> BrainFile:
    """Numbers, with or without a header, and with or without a first column of ids."""
    rows = read_table(path)
    while len(rows) > 1 and _is_title(rows[0]) and any(sum(map(bool, row.cells)) > 1 for row in rows[1:6]):
        rows = rows[1:]
    width = max(len(row.cells) for row in rows)
    if len(rows) > 1 and len(rows[0].cells) == width - 1 and not any(map(_is_number, rows[0].cells)):
        rows[0] = Row(rows[0].line, ["", *rows[0].cells])  # R writes no heading over the row names
    if (at := find_column(path, rows[0], ID_NAMES)) and all(len(row.cells) == width for row in rows):
        rows = [Row(line, [cells[at], *cells[:at], *cells[at + 1 :]]) for line, cells in rows]
    corner, first_column = rows[0].cells[0], [row.cells[0] for row in rows[1:]]
    # An empty corner heads ids, unless it is the first cell of a bare matrix with an empty diagonal.
    over_ids = not corner and (not all(map(_is_number, first_column)) or all(map(str.isdecimal, first_column)))
    names_ids = over_ids or heading(corner) in ID_NAMES
    has_header = names_ids or not all(_is_number(cell) for cell in rows[0].cells[1:] or [corner])
    header, body = (rows[0], rows[1:]) if has_header else (None, rows)
    if not body:
        raise InputError(f"{path} has a header and no numbers.")
    has_ids = int(names_ids or sum(not _is_number(row.cells[0]) for row in body) > 1)
    for row in body:
        if len(row.cells) != width:
            raise InputError(
                f"{path}, line {row.line}: {len(row.cells)} cells, where other rows have {width}. "
                "Write NaN for a missing value."
            )
    if header and (extra := [cell for cell in header.cells[has_ids:] if heading(cell) in _NO_DATA_NAMES]):
        raise InputError(
            f"{path}: the column {extra[0]!r} would count as data. Remove it; rows with the same id are repeats."
        )
    values = _numbers(path, [Row(line, cells[has_ids:]) for line, cells in body])
    if (
        not has_ids
        and values.shape[1] > 1
        and len(values) > 3
        and np.array_equal(np.sort(values[:, 0]), values[:, 0].min() + np.arange(len(values)))
    ):
        raise InputError(
            f"{path}: the first column counts the rows, so it may be ids or data. Head it 'id', or remove it."
        )
    return BrainFile(
        values[:, 0] if values.shape[1] == 1 and not has_ids else values,
        leading=0 if has_ids else None,
        ids=[row.cells[0] for row in body] if has_ids else None,
        column_ids=header.cells[has_ids:] if header else None,
    )


def _is_title(row: Row) -> bool:
    return sum(map(bool, row.cells)) == 1 and not _is_number(max(row.cells, key=len))


def _is_number(cell: str) -> bool:
    return cell.lower() in _MISSING or bool(
        re.fullmatch(r"[-+−]?([\d.,]*\d[.,]?(e[-+]?\d+)?|inf)", cell, re.IGNORECASE)
    )


def _numbers(path: Path, rows: list[Row]) -> NDArray[np.float64]:
    """A comma is a decimal mark, unless it could as well separate thousands."""
    commas = [(line, cell) for line, cells in rows for cell in cells if "," in cell]
    if commas and (
        any("." in cell for _, cells in rows for cell in cells)
        or all(re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+", cell) for _, cell in commas)
    ):
        raise InputError(
            f"{path}, line {commas[0][0]}: the comma in {commas[0][1]} may be a decimal mark or separate thousands.\n"
            "Save numbers with a decimal point and no other separator."
        )
    values = np.empty((len(rows), len(rows[0].cells)))
    for position, (line, cells) in enumerate(rows):
        try:
            values[position] = [
                np.nan if cell.lower() in _MISSING else float(cell.replace(",", ".").replace("−", "-"))
                for cell in cells
            ]
        except ValueError:
            wrong = next((cell for cell in cells if not _is_number(cell)), cells[0])
            raise InputError(
                f"{path}, line {line}: {wrong!r} is not a number. Only the header and one column of ids may hold text."
            ) from None
    return values
