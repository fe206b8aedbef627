"""The columns that label a run's images: those of its stimulus table, and those of `--labels`."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from invariscope.analysis.matching import ID_NAMES, match_ids
from invariscope.errors import InputError, counted, nearest, notify, some
from invariscope.io.order import natural_order
from invariscope.io.tables import as_name, cell_of, find_header, heading, other_columns, read_table
from invariscope.store.records import Integers
from invariscope.store.saved import SavedRun


class Labelling(NamedTuple):
    names: list[str]
    codes: Integers
    """Each image's place in `names`; −1 where its cell is empty."""


class Labellings:
    def __init__(self, run: SavedRun, path: Path | None) -> None:
        self.run = run
        self.columns = {str(name): [as_name(cell) for cell in cells.fillna("")] for name, cells in run.stimuli.items()}
        self.columns = {name: cells for name, cells in self.columns.items() if name != "id" and any(cells)}
        if path:
            self.columns |= _read(path.expanduser(), run)

    def get(self, flag: str, column: str) -> Labelling:
        found = [name for name in self.columns if name == column] or [
            name for name in self.columns if heading(name) == heading(column)
        ]
        if len(found) != 1:
            choices = nearest(column, self.columns) if self.columns else "They have none."
            raise InputError(
                f"{flag}: the stimuli have no column {column!r}. {choices}\n--labels FILE adds columns, by id."
            )
        cells = self.columns[found[0]]
        names = natural_order(set(cells) - {""})
        names = self.run.categories if found[0] == "category" and set(names) == set(self.run.categories) else names
        if empty := [image for image, cell in zip(self.run.ids, cells, strict=True) if not cell]:
            notify(f"{counted(len(empty), 'image')} without a {column} left out: {some(empty)}.")
        places = {name: position for position, name in enumerate(names)}
        return Labelling(names, np.array([places.get(cell, -1) for cell in cells]))


def _read(path: Path, run: SavedRun) -> dict[str, list[str]]:
    rows = read_table(path)
    found = find_header(path, rows, ID_NAMES[:-1])
    if not found or not found[2]:
        raise InputError(
            f"--labels: {path} has no rows under a column called 'id'; its first row is: {some(rows[0].cells)}."
        )
    header, column, body = found
    names = [as_name(cell_of(path, row, column, header)) for row in body]
    unit, positions = match_ids(names, run, "image", path)
    if unit != "image" or len(set(positions)) < len(positions):
        raise InputError(f"--labels: {path} must name each image once, as stimuli.csv does.")
    columns = {
        name: dict(zip(positions.tolist(), cells, strict=True))
        for name, cells in other_columns(header, body, [column], ["id"]).items()
    }
    return {name: [cells.get(row, "") for row in range(len(run.ids))] for name, cells in columns.items()}
