"""The columns that label a run's images: those of its stimulus table, and those of `--labels`."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from invariscope.errors import InputError, counted, nearest, notify, some
from invariscope.io.names import composed, with_one_case
from invariscope.io.order import natural_order
from invariscope.io.tables import (
    FAILED_LOOKUP,
    ID_COLUMNS,
    MISSING,
    as_name,
    cell_of,
    check_no_failed_formulas,
    find_any_header,
    heading,
    other_columns,
    read_table,
)
from invariscope.representations.matching import Matcher, notify_of_skipped
from invariscope.representations.origins import StimulusSet
from invariscope.stats.arrays import Integers


class Labelling(NamedTuple):
    """One column of labels: its distinct values, and which of them each image has."""

    names: list[str]
    codes: Integers
    """The position of each image's label in `names`. It is −1 where the image's cell is empty."""

    def among(self, images: Integers) -> "Labelling":
        """Keep these images, all of which have a label, and only the labels that they have."""
        present, codes = np.unique(self.codes[images], return_inverse=True)
        return Labelling([self.names[code] for code in present], codes)


class Labellings:
    """The columns by which some runs' images can be labelled. A column of `--labels` replaces one of the same name."""

    def __init__(self, matcher: Matcher) -> None:
        self.stimuli = matcher.stimuli
        self._options = matcher.options
        self._added = _read(self._options.labels.expanduser(), matcher) if self._options.labels else {}
        self.columns: dict[str, list[str]] = {}
        self._disputed: dict[str, Path] = {}  # the columns that a later run fills in differently, with that run
        for listed in matcher.as_listed or [matcher.stimuli]:
            for name, cells in _columns_of(listed, self.stimuli.ids).items():
                if self.columns.setdefault(name, cells) != cells and name not in self._added:
                    self._disputed[name] = listed.folder
        self.columns |= self._added

    def has(self, column: str) -> bool:
        """Say whether there is a column of that name, in any letter case."""
        return heading(column) in map(heading, self.columns)

    def get(self, flag: str, column: str, is_quiet: bool = False) -> Labelling:
        """Look up one column by its name, in any letter case. `flag` is the option that asked for it, for messages.

        Unless `is_quiet` is set, a notice says that the images with an empty cell are left out.
        """
        found = [name for name in self.columns if name == column] or [
            name for name in self.columns if heading(name) == heading(column)
        ]
        if len(found) != 1:
            choices = nearest(column, self.columns) if self.columns else "They have none."
            raise InputError(
                f"{flag}: the stimuli have no column {column!r}. {choices}\n--labels FILE adds columns, by id."
            )
        if other := self._disputed.get(found[0]):
            raise InputError(
                f"{flag}: the column {found[0]!r} of {other} differs from that of an earlier run.\n"
                "Name the table that is right with --labels, such as one of the runs' stimuli.csv."
            )
        source = f"{flag}: the column {found[0]!r}"
        cells = self.columns[found[0]]
        if found[0] == "category" and "category" not in self._added:  # the run has settled its own categories
            check_no_failed_formulas(cells, source)
        else:
            cells = with_one_case(self._without_na(cells, source), self._options.label_case, source)
        names = natural_order(set(cells) - {""})
        if found[0] == "category" and set(names) == set(self.stimuli.categories):
            names = list(self.stimuli.categories)
        empty = [image for image, cell in zip(self.stimuli.ids, cells, strict=True) if not cell]
        if empty and not is_quiet:
            notify(f"{counted(len(empty), 'image')} without a {column} left out: {some(empty)}.")
        places = {name: position for position, name in enumerate(names)}
        return Labelling(names, np.array([places.get(cell, -1) for cell in cells]))

    def _without_na(self, cells: list[str], source: str) -> list[str]:
        """Give a column's cells with marks such as NA settled by `--na`. Without that flag, refuse such marks.

        R, Excel and MATLAB write them for a missing value, and yet NA can be North America.
        """
        meaning = self._options.na
        marks = {cell for cell in cells if cell and cell.lower() in MISSING}
        if meaning != "missing":
            check_no_failed_formulas((mark for mark in marks if mark.lower() != FAILED_LOOKUP), source)
        if marks and meaning is None:
            raise InputError(
                f"{source} holds {some(sorted(marks))}.\nIf those images have no label, pass --na missing. If that is "
                "a label like the others, pass --na label."
            )
        return ["" if cell in marks and meaning == "missing" else cell for cell in cells]


def _columns_of(stimuli: StimulusSet, ids: Sequence[str]) -> dict[str, list[str]]:
    """Give each filled column of a run's stimuli, with its cells in the order of these ids."""
    table = stimuli.table.set_axis(list(map(composed, stimuli.ids))).loc[list(map(composed, ids))].drop(columns="id")
    columns = {as_name(name): list(map(as_name, cells.fillna(""))) for name, cells in table.items()}
    return {name: cells for name, cells in columns.items() if any(cells)}


class LabelTable(NamedTuple):
    """The table of `--labels`, with its rows as they stand in the file."""

    ids: list[str]
    columns: dict[str, list[str]]


def read_labels(path: Path) -> LabelTable:
    """Read the table of `--labels`. Refuse one without a column of ids."""
    rows = read_table(path)
    found = find_any_header(path, rows, ID_COLUMNS)
    if not found or not found[2]:
        raise InputError(
            f"--labels: {path} has no rows under a column called 'id'; its first row is: {some(rows[0].cells)}.\n"
            "Add that column, with a name for each stimulus. If no other file names them, any distinct names will do."
        )
    header, column, body = found
    ids = [as_name(cell_of(path, row, column, header)) for row in body]
    return LabelTable(ids, other_columns(header, body, [column], ["id"]))


def _read(path: Path, matcher: Matcher) -> dict[str, list[str]]:
    """Give each column of the table of `--labels`, with a cell for every image of the run."""
    ids, columns = read_labels(path)
    if matcher.stimuli.listed_in == path:
        return columns
    rows_are, positions = matched = matcher.by_name(ids, path)
    notify_of_skipped(matched, path)
    if rows_are != "image" or len(set(positions) - {-1}) < (positions >= 0).sum():
        raise InputError(f"--labels: {path} must name each image once, as stimuli.csv does.")
    by_row = {name: dict(zip(positions.tolist(), cells, strict=True)) for name, cells in columns.items()}
    return {name: [cells.get(row, "") for row in range(len(matcher.stimuli.ids))] for name, cells in by_row.items()}
