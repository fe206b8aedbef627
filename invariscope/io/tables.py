"""Text files and workbooks, as people and spreadsheets save them."""

import csv
import io
import itertools
import math
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from bs4.dammit import UnicodeDammit

from invariscope.errors import InputError, as_input_error, nearest, some
from invariscope.io.escaping import unescaped
from invariscope.io.names import composed

MAX_BYTES = 500_000_000
MAX_ROWS = 2_000_000
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab")
TABLE_SUFFIXES = (*TEXT_SUFFIXES, ".xlsx")
FAILED_LOOKUP = "#n/a"
_FAILED_FORMULAS = frozenset(
    [FAILED_LOOKUP, "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!"]
)
MISSING = frozenset(["", "na", "n/a", "<na>", "nan", "null", *_FAILED_FORMULAS])
"""What programs write for a missing value, in lower case."""
IMAGE_NAMES = "(stim|stimulus|stimuli|image|img|picture|pic|file|path)(file|path)?"
NAME_ENDINGS = "(s|id|ids|name|names|label|labels|no|nr|num|number|idx|index|list|order)*"
ID_COLUMNS = (
    ("id", "ids|stimulus|(stimulus|stim|image)id|image|path|file|filename|name"),
    ("id", IMAGE_NAMES + NAME_ENDINGS),
    ("id", "(id|item|cond|condition)" + NAME_ENDINGS),
)
"""Patterns for the heading of a column that names images, from the surest to the least sure."""
LONE_SPACE = "\N{OPEN BOX}"
"""Stands for a cell that holds one space and nothing else, where that means something."""
_SEPARATORS = ",;\t|"
_SAVETXT = re.compile(r"-?\d\.\d{6,}e[-+]\d\d")


class TextRow(NamedTuple):
    """One row of a user's table: the number of its line in the file, and its cells as text."""

    line: int
    cells: list[str]


def as_text(data: bytes, otherwise: str = "windows-1252") -> str:
    """Decode bytes as UTF-8, as UTF-16 if they have its byte-order mark, or else as `otherwise`."""
    return UnicodeDammit(data, user_encodings=["utf-8", otherwise]).unicode_markup or ""


def as_name(value: object) -> str:
    """Spell a label or an id as text. MATLAB's 3.0 and NumPy's 3.000000e+00 both become `3`. Refuse a missing one."""
    value = as_text(value) if isinstance(value, bytes) else value
    value = float(value) if isinstance(value, str) and _SAVETXT.fullmatch(value) else value
    missing = value is None or type(value).__name__ in ("NAType", "NaTType")
    if missing or (isinstance(value, float) and not math.isfinite(value)):
        raise InputError(f"A label or id is missing ({value}). Give every row one.")
    return str(int(value)) if isinstance(value, float) and value.is_integer() else composed(str(value).strip())


def check_no_failed_formulas(labels: Iterable[str], source: object) -> None:
    """Refuse labels among which a spreadsheet has left the error of a formula, which would become a group."""
    if failed := sorted(label for label in set(labels) if label.lower() in _FAILED_FORMULAS):
        raise InputError(f"{source} holds {some(failed)}, which a formula left where it failed. Correct those cells.")


def read_text(path: Path, limit: int = MAX_BYTES) -> str:
    """Read a text file of at most `limit` bytes."""
    with as_input_error(f"Cannot read {path}", "Check the path."):
        _check_bytes(path, path.stat().st_size, limit)
        return as_text(path.read_bytes())


def table_text(path: Path) -> str:
    """Read the text of a table. Refuse a binary file, and one with too many bytes or rows."""
    text = read_text(path)
    if "\0" in text:
        raise InputError(
            f"{path} holds a NUL, so it is not a text file. Save it as UTF-8 text; a table as CSV or .xlsx."
        )
    if re.match(rf"(?:\s*+\S[^\r\n]*+){{{MAX_ROWS + 2}}}+", text):  # a header, and a row too many
        raise InputError(f"{path} passes the limit of {MAX_ROWS:,} rows.")
    return text


def read_table(
    path: Path, sheet: str | None = None, numbers: bool = False, keeps_spaces: bool = False
) -> list[TextRow]:
    """Read a text table or a workbook's sheet as rows of trimmed cells, without its empty rows and columns.

    The rows may differ in length. If the table holds `numbers`, spaces may separate its cells too. With
    `keeps_spaces`, a cell of one space becomes LONE_SPACE, unless the file pads its cells.
    """
    if path.suffix.lower() == ".xlsx":
        with as_input_error(f"Cannot read the workbook {path}", "Check the path, or save it again as .xlsx or CSV."):
            rows = _sheet(path, sheet, keeps_spaces)
    else:
        text = table_text(path)
        with as_input_error(f"Cannot read the table {path}", "Check its quotation marks, or save it again as CSV."):
            separator = _separator(text, f"{_SEPARATORS} " if numbers else _SEPARATORS)
            rows = list(_rows(_with_lone_spaces(text, separator) if keeps_spaces else text, separator))
    if not rows:
        raise InputError(f"{path} is empty.")
    filled = {i for row in rows for i, cell in enumerate(row.cells) if cell}
    return [TextRow(line, [cell for i, cell in enumerate(cells) if i in filled]) for line, cells in rows]


def heading(cell: str) -> str:
    """Reduce a column's name to lower-case letters and digits, so that `Image ID` and `image_id` are the same."""
    return re.sub(r"[\W_]+", "", composed(cell).casefold())


def find_column(path: Path, header: TextRow, names: Collection[str]) -> int | None:
    """Find the column that is called by the first of `names`, or else the only one that matches any of them.

    The names are regular expressions. If no column matches, give None. If several do, refuse the table.
    """
    headings = [heading(cell) for cell in header.cells]
    found = [i for i, name in enumerate(headings) if name == next(iter(names))]
    found = found or [i for i, name in enumerate(headings) if re.fullmatch("|".join(names), name)]
    if len(found) > 1:
        twins = " and ".join(repr(header.cells[i]) for i in found)
        raise InputError(
            f"{path}, line {header.line}: the columns {twins} could each be meant.\n"
            f"Call the right one, and no other, {next(iter(names))!r}."
        )
    return found[0] if found else None


def find_header(path: Path, rows: list[TextRow], names: Collection[str]) -> tuple[TextRow, int, list[TextRow]] | None:
    """Find the header row: the first that has a column called by one of `names`.

    A single word above a wider header, or straight above another such word, is taken for a title.

    Returns:
        The header, the position of that column, and the rows under the header; or None if there is no such row.
    """
    found: tuple[TextRow, int, list[TextRow]] | None = None
    for position, row in enumerate(rows[:50]):
        wide = sum(map(bool, row.cells)) > 1
        may_be = found is None or wide or (found[0] is rows[position - 1] and row.cells != found[0].cells)
        if may_be and (column := find_column(path, row, names)) is not None:
            found = row, column, rows[position + 1 :]
            if wide:
                break
    return found


def find_any_header(
    path: Path, rows: list[TextRow], choices: Iterable[Collection[str]]
) -> tuple[TextRow, int, list[TextRow]] | None:
    """Find the header as `find_header` does, trying each set of names in turn."""
    return next(filter(None, (find_header(path, rows, names) for names in choices)), None)


def other_columns(
    header: TextRow, rows: list[TextRow], used: Collection[int | None], taken: Collection[str]
) -> dict[str, list[str]]:
    """Give the cells of each headed column that is not among the `used`, by its name.

    A name that is already `taken`, or that comes twice, gets the column's number at its end.
    """
    columns: dict[str, list[str]] = {}
    for position, name in enumerate(composed(unescaped(cell)) for cell in header.cells):
        if name and position not in used:
            name = f"{name}_{position + 1}" if name in taken or name in columns else name
            columns[name] = [as_name(unescaped("".join(row.cells[position : position + 1]))) for row in rows]
    return columns


def list_in(path: Path, rows: list[TextRow], *choices: Collection[str]) -> list[str]:
    """Take from a file's rows one value a line, or the column that is called by one of these names."""
    return [as_name(unescaped(value)) for value in _listed(path, rows, choices)]


def _listed(path: Path, rows: list[TextRow], choices: Sequence[Collection[str]]) -> list[str]:
    """Take a list of values from a table: its column of one of these names, its only row, or its only column."""
    if found := find_any_header(path, rows, choices):
        header, column, body = found
        return [cell_of(path, row, column, header) for row in body]
    if len(rows) == 1:
        return rows[0].cells
    if any(any(row.cells[1:]) for row in rows):
        raise InputError(f"{path} has several columns. Head the right one {next(iter(choices[0]))!r}.")
    return [row.cells[0] for row in rows]


def cell_of(path: Path, row: TextRow, column: int, header: TextRow) -> str:
    """Give one cell of a row. Refuse it if it is empty or spans lines, or if the row is longer than its header."""
    if any(row.cells[len(header.cells) :]):
        raise InputError(
            f"{path}, line {row.line}: more cells than the header has. Quote a cell that holds the separator."
        )
    if column >= len(row.cells) or not row.cells[column]:
        raise InputError(f"{path}, line {row.line}: {header.cells[column]!r} is empty. Fill it, or remove the row.")
    if "\n" in row.cells[column]:
        raise InputError(f"{path}, line {row.line}: a cell spans several lines. Check its quotation marks.")
    return row.cells[column]


def _check_bytes(path: Path, size: int, limit: int) -> None:
    """Refuse a file whose size passes the limit."""
    if size > limit:
        raise InputError(f"{path} passes the limit of {limit / 1e6:g} MB for such a file.")


def _sheet(path: Path, name: str | None, keeps_spaces: bool) -> list[TextRow]:
    """Read the rows of a workbook's named sheet, or else of its only sheet that is not empty."""
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        _check_bytes(path, sum(entry.file_size for entry in archive.infolist()), MAX_BYTES)

    def rows_of(sheet: Any) -> Iterator[TextRow]:
        """Yield the rows of one sheet that are not empty."""
        sheet.reset_dimensions()  # some programs state them wrongly
        for line, values in enumerate(sheet.values, 1):
            cells = ["" if value is None else as_name(value) for value in values]
            if any(cells):
                cells = [
                    LONE_SPACE if keeps_spaces and value == " " else cell
                    for value, cell in zip(values, cells, strict=True)
                ]
                yield TextRow(line, cells)

    with (
        warnings.catch_warnings(action="ignore"),  # of styles and extensions, which are not read
        closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
    ):
        sheets = {composed(sheet.title): sheet for sheet in book.worksheets if any(rows_of(sheet))}
        if name is not None and name not in sheets:
            raise InputError(f"{path} has no filled sheet {name!r}. {nearest(name, sheets)}")
        if name is None and len(sheets) > 1:
            raise InputError(
                f"{path} has several sheets: {some(sheets)}.\n"
                "For --stimuli or --brain, pick one with --key. Otherwise save it in a file of its own."
            )
        return list(rows_of(sheets[name or next(iter(sheets))])) if sheets else []


def _with_lone_spaces(text: str, separator: str) -> str:
    """Mark each cell that is one space. In a file that pads its cells, only a quoted space is one."""
    edge = re.escape(separator)
    is_padded = separator == " " or re.search(rf"{edge} +[^\s{edge}]", re.sub(r'"[^"]*"', "x", text[:100_000]))
    cell = '" "' if is_padded else '" "| '
    return re.sub(rf"(?<={edge})(?:{cell})(?={edge}|\r?$)|^(?:{cell})(?={edge})", LONE_SPACE, text, flags=re.MULTILINE)


def _rows(text: str, separator: str) -> Iterator[TextRow]:
    """Yield the rows of a text table that are not empty. Excel's first line `sep=;` is skipped."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        trimmed = [cell.strip() for cell in cells]
        if separator == " " and trimmed[-1:] == [""]:
            trimmed.pop()
        if any(trimmed) and not (reader.line_num == 1 and trimmed[0].lower().startswith("sep=")):
            yield TextRow(reader.line_num, trimmed)


def _separator(text: str, separators: str) -> str:
    """Choose the separator that splits most rows into equally many cells.

    A comma loses a tie, since it may be a decimal mark.
    """

    sample = "".join(itertools.islice(io.StringIO(text, newline=None), 200))
    lines = [re.sub(" +", " ", line.strip(" ")) for line in re.sub(r'"[^"]*"', "x", sample).split("\n")]
    if any(separator in "".join(lines[len(lines) // 2 - 1 :]) for separator in _SEPARATORS):
        separators = _SEPARATORS

    def even_rows(separator: str) -> int:
        """Count the lines that this separator splits into the commonest number of cells."""
        widths = Counter(line.count(separator) for line in lines)
        return max((count for width, count in widths.items() if width), default=0)

    return max(separators, key=lambda separator: (even_rows(separator), separator != ","))
