"""Reads a file of people's trials into named columns of text. It may be a table, or jsPsych's JSON."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from invariscope.errors import InputError, as_input_error, some
from invariscope.io.tables import LONE_SPACE, TextRow, as_name, read_table, read_text

TextColumns = dict[str, list[str]]
"""The cells of each column, by its name."""


class TrialRows(NamedTuple):
    """The rows of one file, or of one line of a file that has a list of trials on each line."""

    path: Path
    line: int | None
    rows: list[TextRow]

    def __str__(self) -> str:
        return str(self.path) if self.line is None else f"{self.path}, line {self.line}"


def parts_of(path: Path) -> list[TrialRows]:
    """Read a file's rows. JSON is known by its first characters, since JATOS saves it as .txt."""
    text = "" if path.suffix.lower() == ".xlsx" else read_text(path)
    if path.suffix.lower() != ".json" and not "".join(text[:1000].split()).startswith(("[{", '{"')):
        return [TrialRows(path, None, read_table(path, numbers=True, keeps_spaces=True))]
    with as_input_error(f"--trials: {path} is no list of trials in JSON", "Save it as CSV."):
        try:
            return [TrialRows(path, None, _rows_of(json.loads(text)))]
        except json.JSONDecodeError:
            lines = {number: json.loads(line) for number, line in enumerate(text.split("\n"), 1) if line.strip()}
        if all(isinstance(each, dict) for each in lines.values()):
            return [TrialRows(path, None, _rows_of(list(lines.values())))]
        return [TrialRows(path, number, _rows_of(trials)) for number, trials in lines.items()]


def _rows_of(trials: Sequence[Mapping[str, object]]) -> list[TextRow]:
    """Turn a list with an object for each trial into a header and its rows."""
    names = list(dict.fromkeys(name for trial in trials for name in trial.keys()))  # noqa: SIM118
    spellings = {"None": "", " ": LONE_SPACE}
    cells = ([spellings.get(text := str(trial.get(name)), text) for name in names] for trial in trials)
    return [TextRow(line, row) for line, row in enumerate([names, *cells])]


def columns_of(part: TrialRows, names_images: Callable[[str], bool], has_role: Callable[[str], bool]) -> TextColumns:
    """Sort the rows into columns. The header is the first row of several cells that has a heading for the images.

    Args:
        part: the rows.
        names_images: says whether a heading is that of the images.
        has_role: says whether a heading may be needed. Two different columns may not share such a one.
    """
    rows = part.rows
    wide = (row for row in rows[:50] if sum(map(bool, row.cells)) > 1)
    header = next((row for row in wide if any(map(names_images, row.cells))), None)
    if header is None:
        raise InputError(
            f"--trials: {part} has no header with a column that is known to name the images. Its first row is: "
            f"{some(rows[0].cells, 12)}.\nIf that is a trial, add a header above it that names the columns, such as "
            "subject, image and response. If it is the header, name the column with --roles 'COLUMN=stimulus'."
        )
    # Files that were pasted together repeat their header.
    body = [row for row in rows[rows.index(header) + 1 :] if row.cells != header.cells]
    if not body:
        raise InputError(f"--trials: {part} has no trials under its header.")
    if long := next((row for row in body if set(row.cells[len(header.cells) :]) - {"", LONE_SPACE}), None):
        raise InputError(
            f"{part}, line {long.line}: more cells than the header has. Quote a cell that holds the separator."
        )
    columns: TextColumns = {}
    for position, name in enumerate(map(as_name, header.cells)):
        if name not in ("", LONE_SPACE):
            cells = [as_name("".join(row.cells[position : position + 1])) for row in body]
            if columns.setdefault(name, cells) != cells and has_role(name):
                raise InputError(f"{part} has two columns called {name!r}. Rename one.")
    return columns
