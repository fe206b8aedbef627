"""Brain data in a table: numbers, with or without a header, row numbers, ids and other columns."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from invariscope.errors import InputError, some
from invariscope.io.tables import MISSING, TextRow, as_name, read_table, table_text
from invariscope.readers.brain.brain_file import BrainFile, Label, role_of

_NUMBER = re.compile(r"[-+−]?([\d.,]*\d[.,]?(e[-+]?\d+)?|inf)", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"\s*(?:[^\d\r\n]+[\r\n]+)?(?:-?\d+(?:,\d+)?(?:e-?\d+)?\s+){3,}+", re.IGNORECASE)


def from_table(path: Path, sheet: str | None, kind: str | None) -> BrainFile:
    """Read a table of brain data, and sort its columns into numbers and labels."""
    rows = _without_titles(read_table(path, sheet, numbers=True))
    width = max(len(row.cells) for row in rows)
    if (
        width == 2
        and path.suffix.lower() != ".xlsx"
        and _DECIMAL_COMMA.fullmatch(table_text(path) + "\n")
        and not role_of(rows[0].cells[0])
    ):
        raise InputError(
            f"{path}: its commas may be decimal marks in one column, or separate two.\n"
            "Save numbers with a decimal point; for two columns, put semicolons between them."
        )
    if len(rows) > 1 and len(rows[0].cells) == width - 1 and {len(row.cells) for row in rows[1:]} == {width}:
        rows[0] = TextRow(rows[0].line, ["", *rows[0].cells])  # R writes no heading over the row names
        if not _has_header(rows, kind):
            rows[0] = TextRow(rows[0].line, rows[0].cells[1:])
    header = rows.pop(0).cells if _has_header(rows, kind) else None
    if not rows:
        raise InputError(f"{path} has a header and no numbers.")
    columns = list(zip(*_even(path, rows, header, kind), strict=True))
    names = [as_name(name) or f"column{n}" for n, name in enumerate(header or [""] * len(columns), 1)]
    labels = []
    numbers = []
    for position, (name, cells) in enumerate(zip(names, columns, strict=True)):
        if _is_label(position, header[position] if header else None, cells, kind, columns[0]):
            unnamed = "counter" if header and not header[position] else ""
            labels.append(Label(name, np.array([as_name(cell) for cell in cells], object), 0, stated=unnamed))
        else:
            numbers.append(position)
    if not numbers:
        raise InputError(f"{path} has no column of numbers. Its first row is: {some(rows[0].cells)}.")
    values, faults = _numbers(path, [row.line for row in rows], [columns[position] for position in numbers])
    if kind != "responses" and not header and not labels:
        values = _with_diagonal(values)
    headings = [names[position] for position in numbers] if header else None
    return BrainFile(path, values, sheet or "", labels=labels, is_table=True, header=headings, faults=faults)


def is_number(cell: str) -> bool:
    """Say whether a cell holds a number, in any usual spelling, or a mark for a missing one."""
    return cell.lower() in MISSING or bool(_NUMBER.fullmatch(cell))


def _without_titles(rows: list[TextRow]) -> list[TextRow]:
    """Drop the lines of text that stand above a table's header or its first row of numbers."""

    def is_title(row: TextRow, below: list[TextRow]) -> bool:
        """Say whether a row is text that is narrower than the rows below it."""
        filled = [cell for cell in row.cells if cell]
        narrow = len(row.cells) < len(below[0].cells) - 1 or (
            len(filled) == 1 and any(sum(map(bool, other.cells)) > 1 for other in below)
        )
        return narrow and not all(map(is_number, filled))

    if rows[0].cells[0].startswith("#"):  # numpy.savetxt's header
        first, *rest = rows[0].cells
        rows[0] = TextRow(rows[0].line, [*filter(None, [first.lstrip("# ")]), *rest] or ["#"])
    while len(rows) > 1 and is_title(rows[0], rows[1:6]):
        rows = rows[1:]
    return rows


def _has_header(rows: list[TextRow], kind: str | None) -> bool:
    """Say whether the first row names the columns, as opposed to holding data."""
    first = rows[0].cells
    body = [row.cells for row in rows[1:]]
    if not body or any(role_of(cell) for cell in first if not is_number(cell)):
        return not all(map(is_number, first))
    if any(
        not is_number(cell) and all(is_number("".join(row[n : n + 1])) for row in body[:3])
        for n, cell in enumerate(first)
    ):
        return True
    # An empty corner heads ids, unless it is the first cell of a bare matrix with an empty diagonal.
    column = [row[0] for row in body]
    if not first[0] and (not all(map(is_number, column)) or all(map(str.isdecimal, column))):
        return True
    counts = len(first) > 2 and first in ([str(n + start) for n in range(len(first))] for start in (0, 1))
    return counts and (kind == "responses" or len(rows) != len(first))


def _even(path: Path, rows: list[TextRow], header: list[str] | None, kind: str | None) -> list[list[str]]:
    """Pad all rows to one length. Only the rows of a lower triangle, or of a workbook, may be shorter than the rest."""
    width = max(len(header or ()), *(len(row.cells) for row in rows))
    steps = set(np.diff([len(row.cells) for row in rows]).tolist())
    if header and len(header) != width:
        raise InputError(f"{path}: the header has {len(header)} cells, and some rows have {width}. Head each column.")
    for row in rows:
        if len(row.cells) != width and (kind == "responses" or steps != {1}) and path.suffix.lower() != ".xlsx":
            raise InputError(
                f"{path}, line {row.line}: {len(row.cells)} cells, where other rows have {width}. "
                "Write NaN for a missing value."
            )
    return [row.cells + [""] * (width - len(row.cells)) for row in rows]


def _is_label(position: int, name: str | None, cells: Sequence[str], kind: str | None, first: Sequence[str]) -> bool:
    """Say whether a column labels the rows, as opposed to holding data. `first` is the table's first column."""
    role = "" if name is None else role_of(name)
    if role == "counter":
        return all(map(str.isdecimal, cells)) or (not name and not position) or not all(map(is_number, cells))
    if role and (kind == "responses" or name not in first):
        return True
    texts = sum(not is_number(cell) for cell in cells[:100])
    return texts > (position == 0) and (position == 0 or all(not _NUMBER.fullmatch(cell) for cell in cells))


def _numbers(
    path: Path, lines: list[int], columns: list[tuple[str, ...]]
) -> tuple[NDArray[np.float64], dict[int, str]]:
    """Convert columns of text to a (rows, columns) array, and say by its position what is wrong with any that fails.

    A comma is read as a decimal mark. Where it could as well separate thousands, the table is refused.
    """
    commas = [(lines[n], cell) for cells in columns for n, cell in enumerate(cells) if "," in cell and is_number(cell)]
    if commas and (
        any("." in cell for cells in columns for cell in cells)
        or all(re.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+", cell) for _, cell in commas)
    ):
        raise InputError(
            f"{path}, line {commas[0][0]}: the comma in {commas[0][1]} may be a decimal mark or separate thousands.\n"
            "Save numbers with a decimal point and no other separator."
        )
    values = np.full((len(lines), len(columns)), np.nan)
    faults = {}
    for position, cells in enumerate(columns):
        try:
            values[:, position] = [
                np.nan if c.lower() in MISSING else float(c.replace(",", ".").replace("−", "-")) for c in cells
            ]
        except ValueError:
            line, wrong = next(
                ((line, c) for line, c in zip(lines, cells, strict=True) if not is_number(c)), (lines[0], cells[0])
            )
            faults[position] = f"{path}, line {line}: {wrong!r} is not a number. Write NaN for a missing value."
    return values, faults


def _with_diagonal(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Give back its empty row and column to a triangle that was saved without its diagonal."""
    count = len(values)
    if values.shape != (count, count) or count < 2 or np.ptp(np.diagonal(values)) == 0:
        return values
    for offset, edges in ((1, ((1, 0), (0, 1))), (-1, ((0, 1), (1, 0)))):
        empty = np.triu_indices(count, 1) if offset > 0 else np.tril_indices(count, -1)
        if np.isnan(values[empty]).all() and not np.isnan(np.diagonal(values)).all():
            return np.pad(values, edges, constant_values=np.nan)
    return values
