"""Saves an analysis's page as data, so that its figures can be drawn again without its runs or its brain data.

The file is JSON, compressed with gzip. It holds a list of values, in which a later one refers to earlier ones by their
positions, so that what many charts share is stored once. Only the records that are listed here can be read from it.
"""

import base64
import dataclasses
import gzip
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from invariscope.errors import as_input_error
from invariscope.io.frames import exact_table
from invariscope.io.paths import without_working_folder
from invariscope.io.privacy import folder_remover
from invariscope.report import charts
from invariscope.report.answers import Answer
from invariscope.report.methods import Methods
from invariscope.report.page import Page
from invariscope.report.page.data import ModelEntry, as_file
from invariscope.store.folder import CHARTS
from invariscope.store.records import Key

FILE_NAME = CHARTS
_RECORDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (Page, Answer, Methods, ModelEntry, Key, *vars(charts).values())
    if isinstance(kind, type) and kind.__module__.startswith("invariscope.")
}


def save_page(page: Page, folder: Path) -> None:
    """Write a page's records into the folder."""
    values: list[Any] = []
    seen: dict[int, tuple[Any, int]] = {}  # holds each object too, so that its id is not used again

    def stored(value: Any) -> Any:
        """Give a number or a text as it is. Put anything else into the list, and give its position in a list."""
        if value is None or isinstance(value, str | int | float | np.generic):
            return value.item() if isinstance(value, np.generic) else value
        if id(value) not in seen:
            values.append(described(value))
            seen[id(value)] = value, len(values) - 1
        return [seen[id(value)][1]]

    def described(value: Any) -> list[Any]:
        """Turn a picture, an array, a table or a record into a pair that JSON can hold: its kind and its content."""
        if isinstance(value, bytes) or (isinstance(value, np.ndarray) and value.dtype == np.uint8):
            return ["picture", base64.b64encode(as_file(value)).decode()]
        if isinstance(value, np.ndarray):
            array = value.astype("<f4" if value.ndim == 2 else "<f8")
            return ["array", [array.dtype.str, array.shape, base64.b64encode(array.tobytes()).decode()]]
        if isinstance(value, pd.DataFrame):
            return ["table", {name: [stored(cell) for cell in column.tolist()] for name, column in value.items()}]
        if dataclasses.is_dataclass(value) or hasattr(value, "_asdict"):
            fields = value._asdict() if hasattr(value, "_asdict") else vars(value)
            return [type(value).__name__, {name: stored(inner) for name, inner in fields.items()}]
        if isinstance(value, Mapping):
            return ["dict", {name: stored(inner) for name, inner in value.items()}]
        return ["list", [stored(inner) for inner in value]]

    # The folders are kept only so that they can be taken out of the texts, so those that no text has are dropped.
    private = folder_remover(page.folders)
    page = dataclasses.replace(page, notices=[without_working_folder(private(notice)) for notice in page.notices])
    stored(dataclasses.replace(page, folders=[]))
    texts = json.dumps(values)
    stored(dataclasses.replace(page, folders=[each for each in page.folders if json.dumps(each)[1:-1] in texts]))
    (folder / FILE_NAME).write_bytes(gzip.compress(json.dumps(values).encode(), compresslevel=1, mtime=0))


def load_page(folder: Path) -> Page:
    """Read the page that `save_page` wrote into the folder."""
    values: list[Any] = []

    def restored(value: Any) -> Any:
        """Look up a value that was stored by its position."""
        return values[value[0]] if isinstance(value, list) else value

    with as_input_error(f"Cannot read {folder / FILE_NAME}", "Repeat the analysis's command, which writes it again."):
        for kind, content in json.loads(gzip.decompress((folder / FILE_NAME).read_bytes())):
            if kind == "picture":
                values.append(base64.b64decode(content))
            elif kind == "array":
                values.append(np.frombuffer(base64.b64decode(content[2]), content[0]).reshape(content[1]).astype(float))
            elif kind == "table":
                values.append(exact_table(content))
            elif kind == "list":
                values.append([restored(inner) for inner in content])
            else:
                fields = {name: restored(inner) for name, inner in content.items()}
                values.append(fields if kind == "dict" else _RECORDS[kind](**fields))
        page: Page = values[-1]
        return page
