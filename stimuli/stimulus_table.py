"""Reads stimuli from a table that lists image files and their categories."""

import os
import unicodedata
from dataclasses import replace
from pathlib import Path

from invariscope.errors import InputError, notify, some
from invariscope.io.escaping import unescaped
from invariscope.io.tables import (
    IMAGE_NAMES,
    TextRow,
    as_name,
    cell_of,
    find_any_header,
    find_column,
    other_columns,
    read_table,
)
from invariscope.stimuli.images import PixelRange, from_files
from invariscope.stimuli.stimulus_list import Stimuli, check_count

PATH_NAMES = ("path", "paths", "file", "filename", "filepath", "image", "imagepath", "imagefile", "stimulus")
CATEGORY_NAMES = ("category", "categories", "label", "labels", "class", "condition")
OWN_COLUMNS = ("id", "category", "tolerance_group")
"""The columns that stimuli.csv has of itself. A user's column of such a name gets a number."""


def read_stimulus_table(path: Path, sheet: str | None = None, pixel_range: PixelRange = None) -> Stimuli:
    """Open the images that a table lists as stimuli, in its order and with its categories and further columns."""
    header, files, rows = _split_header(path, read_table(path, sheet))
    check_count(len(rows))
    if not rows:
        raise InputError(f"{path} lists no images under its header.")
    ids = [_as_on_disk(path.parent, cell_of(path, row, files, header).replace("\\", "/")) for row in rows]
    first_line: dict[str, int] = {}
    for row, name in zip(rows, ids, strict=True):
        file = os.path.normpath(path.parent.absolute() / name)
        if file in first_line:
            raise InputError(f"{path} lists {name} twice, on lines {first_line[file]} and {row.line}.")
        if not os.path.isfile(file):  # noqa: PTH113 (a name that is too long must not raise)
            raise InputError(f"{path}, line {row.line}: there is no file {name}. Paths are relative to the table.")
        first_line[file] = row.line
    column = find_column(path, header, CATEGORY_NAMES)
    if column is None and len(header.cells) > 1:
        notify(f"{path} has no column called 'category' among {some(header.cells)}.")
    labels = [] if column is None else [as_name(unescaped(cell_of(path, row, column, header))) for row in rows]
    columns = other_columns(header, rows, (files, column), OWN_COLUMNS)
    by_id = {name: dict(zip(ids, values, strict=True)) for name, values in columns.items()}
    return replace(from_files(path.parent, ids, labels, pixel_range), columns=by_id)


def _as_on_disk(folder: Path, name: str) -> str:
    """Spell a file's name as the disk does.

    macOS writes an accent apart from its letter, and spreadsheets join them.
    """
    spellings = (name, *(unicodedata.normalize(form, name) for form in ("NFC", "NFD")))
    return next((each for each in spellings if name.isascii() or os.path.isfile(folder / each)), name)  # noqa: PTH113


def _split_header(path: Path, rows: list[TextRow]) -> tuple[TextRow, int, list[TextRow]]:
    """Find a table's header, below any title. Return it, the position of its column of paths, and the rows under it."""
    if found := find_any_header(path, rows, [PATH_NAMES[:1], PATH_NAMES, ("path", f"{IMAGE_NAMES}(name)?"), ("id",)]):
        return found
    raise InputError(
        f"{path} has no column called 'path'; its first row is: {some(rows[0].cells)}.\n"
        "Give it the header path,category, with commas, semicolons or tabs between the cells."
    )
