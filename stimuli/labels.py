"""Gives categories to the images of an array or a Dataset."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from invariscope.errors import InputError
from invariscope.io.arrays import ARRAY_SUFFIXES, read_names
from invariscope.io.tables import ID_COLUMNS, TextRow, as_name, find_header, heading, list_in, other_columns, read_table
from invariscope.stimuli.stimulus_list import Stimuli
from invariscope.stimuli.stimulus_table import CATEGORY_NAMES, OWN_COLUMNS

_NUMBERS_IMAGES = "|".join([*(pattern for patterns in ID_COLUMNS for pattern in patterns), "index|idx|number|no|nr"])


def with_labels(stimuli: Stimuli, labels: Path | Sequence[str] | None, categories: Sequence[str] | None) -> Stimuli:
    """Give the images their labels, or split them into equal, consecutive groups."""
    count = len(stimuli.ids)
    if labels is not None:
        names, columns = _read(labels, count) if isinstance(labels, Path) else (labels, {})
        if len(names) != count:
            raise InputError(
                f"--labels gives {len(names):,} labels for {count:,} images. Give one a line, or under the "
                "header 'category'. If the number of images is wrong, pass --image-axes."
            )
        by_id = {name: dict(zip(stimuli.ids, cells, strict=True)) for name, cells in columns.items()}
        return replace(stimuli, labels=[as_name(name) for name in names], columns=by_id)
    if not categories or stimuli.labels:
        return stimuli
    if count % len(categories):
        raise InputError(
            f"{count:,} images do not split into {len(categories)} equal groups for --categories.\n"
            "For unequal groups pass --labels. If the number of images is wrong, pass --image-axes."
        )
    return replace(stimuli, labels=[name for name in categories for _ in range(count // len(categories))])


def _read(path: Path, count: int) -> tuple[list[str], dict[str, list[str]]]:
    """Read the labels of `count` images, and a table's further columns, in the images' order."""
    if path.suffix.lower() in ARRAY_SUFFIXES:
        return read_names(path, [count]), {}
    rows = read_table(path)
    labels = list_in(path, rows, CATEGORY_NAMES)
    found = find_header(path, rows, CATEGORY_NAMES)
    if found is None or len(labels) != count:
        return labels, {}
    header, of_labels, body = found
    order = _rows_by_image(path, *found)
    used = [of_labels, *(column for column, name in enumerate(header.cells) if heading(name) == "id")]
    return [labels[row] for row in order], other_columns(header, [body[row] for row in order], used, OWN_COLUMNS)


def _rows_by_image(path: Path, header: TextRow, of_labels: int, rows: list[TextRow]) -> list[int]:
    """Find each image's row in a table of labels, which may number the images and be sorted by something else."""
    orders: dict[str, list[int]] = {}
    is_settled = True
    for column, name in enumerate(header.cells):
        cells = [as_name("".join(row.cells[column : column + 1])).removesuffix(".0") for row in rows]
        may_number = not name or re.fullmatch(_NUMBERS_IMAGES, heading(name))
        if column == of_labels or not may_number or not all(cell.isdecimal() for cell in cells):
            continue
        numbers = list(map(int, cells))
        if len(set(numbers)) < len(rows) and heading(name) != "id":  # such as a number within each category
            continue
        order = sorted(range(len(rows)), key=numbers.__getitem__)
        is_complete = sorted(numbers) in (list(range(len(rows))), list(range(1, len(rows) + 1)))
        if heading(name) == "id" and is_complete:
            return order
        orders[name] = order
        is_plain = is_complete and bool(name) and not heading(name).endswith("order")
        is_settled &= is_plain or numbers == sorted(numbers)
    if not is_settled or len(set(map(tuple, orders.values()))) > 1:
        columns = " or ".join(repr(name) if name else "without a heading" for name in orders)
        raise InputError(
            f"--labels: {path} may follow the array's order, or that of its column {columns}.\nNumber the images "
            f"from 0 to {len(rows) - 1}, or from 1, in a column called 'id'. If the rows are in the array's order, "
            "give the categories alone."
        )
    return next(iter(orders.values()), list(range(len(rows))))
