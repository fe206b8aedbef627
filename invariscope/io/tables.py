"""Text files as people and spreadsheets save them."""

import csv
import io
import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from bs4.dammit import UnicodeDammit

from invariscope.errors import InputError, blaming

MAX_BYTES, MAX_ROWS = 500_000_000, 2_000_000
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".tab")
_SEPARATORS = ",;\t|"


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    """UTF-8, UTF-16 with a byte-order mark, or Windows-1252."""
    with blaming(f"Cannot read {path}", "Check the path."):
        if path.stat().st_size > limit:
            raise InputError(f"{path} passes the limit of {limit / 1e6:g} MB for such a file.")
        return UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def read_table(path: Path) -> list[Row]:
    """Rows of trimmed cells, without empty rows and columns. Rows may differ in length."""
    text = read_text(path)
    if "\0" in text:
        raise InputError(f"{path} is not a text file. Save it as UTF-8 text; a table as CSV.")
    if text.count("\n") > 2 * MAX_ROWS:
        raise InputError(f"{path} passes the limit of {MAX_ROWS:,} rows.")
    with blaming(f"Cannot read the table {path}", "Check its quotation marks, or save it again as CSV."):
        rows = list(_rows(text, _separator(text)))
    if not rows:
        raise InputError(f"{path} is empty.")
    filled = {i for row in rows for i, cell in enumerate(row.cells) if cell}
    return [Row(line, [cell for i, cell in enumerate(cells) if i in filled]) for line, cells in rows]


def heading(cell: str) -> str:
    """A column's name, whatever its case and punctuation."""
    return re.sub(r"[\W_]+", "", cell.casefold())


def find_column(path: Path, header: Row, names: Collection[str]) -> int | None:
    """The column called by the first of `names`, or else the only one called by another of them."""
    headings = [heading(cell) for cell in header.cells]
    found = [i for i, name in enumerate(headings) if name == next(iter(names))]
    found = found or [i for i, name in enumerate(headings) if name in names]
    if len(found) > 1:
        twins = " and ".join(repr(header.cells[i]) for i in found)
        raise InputError(
            f"{path}, line {header.line}: the columns {twins} could each be meant.\n"
            f"Call the right one, and no other, {next(iter(names))!r}."
        )
    return found[0] if found else None


def read_list(path: Path, names: Collection[str]) -> list[str]:
    """One value a line, or a table's column that is called by one of `names`."""
    rows = read_table(path)
    for position, header in enumerate(rows[:20]):
        if (column := find_column(path, header, names)) is not None:
            return [cell_of(path, row, column, header) for row in rows[position + 1 :]]
    if len(rows) == 1:
        return rows[0].cells
    if any(any(row.cells[1:]) for row in rows):
        raise InputError(f"{path} has several columns. Head the right one {next(iter(names))!r}.")
    return [row.cells[0] for row in rows]


def cell_of(path: Path, row: Row, column: int, header: Row) -> str:
    """A cell that must be filled, in a row that must fit its header."""
    if any(row.cells[len(header.cells) :]):
        raise InputError(
            f"{path}, line {row.line}: more cells than the header has. Quote a cell that holds the separator."
        )
    if column >= len(row.cells) or not row.cells[column]:
        raise InputError(f"{path}, line {row.line}: {header.cells[column]!r} is empty. Fill it, or remove the row.")
    if "\n" in row.cells[column]:
        raise InputError(f"{path}, line {row.line}: a cell spans several lines. Check its quotation marks.")
    return row.cells[column]


def _rows(text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        trimmed = [cell.strip() for cell in cells]
        if any(trimmed) and not (reader.line_num == 1 and trimmed[0].lower().startswith("sep=")):
            yield Row(reader.line_num, trimmed)


def _separator(text: str) -> str:
    """The one that splits most rows evenly. A comma loses a tie, since it may be a decimal mark."""

    def even_rows(separator: str) -> int:
        sample = "\n".join(itertools.islice(io.StringIO(text, newline=None), 200))
        widths = Counter(line.count(separator) for line in re.sub(r'"[^"]*"', "", sample).split("\n"))
        return max((count for width, count in widths.items() if width), default=0)

    return max(_SEPARATORS, key=lambda separator: (even_rows(separator), separator != ","))


def composed(text: str) -> str:
    """One spelling for names that look the same: macOS writes accents in two parts, and spaces may not break."""
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")
