"""Saves an analysis's charts and texts as data, so that it can be drawn again without its runs or its brain data."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from invariscope.errors import as_input_error
from invariscope.io.paths import without_working_folder
from invariscope.io.privacy import folder_remover
from invariscope.report import charts
from invariscope.report.answers import Answer, Question
from invariscope.report.methods import Methods
from invariscope.report.page import Page
from invariscope.report.page.data import ModelEntry, as_file
from invariscope.store.analyses import REPEAT_IT
from invariscope.store.folder import CHARTS
from invariscope.store.packing import pack, read_packed, write_packed
from invariscope.store.records import Key

STORED_RECORDS: dict[str, tuple[Any, str]] = {
    "Page": (Page, "title models answer topics tables methods notices facts warnings folders"),
    "Answer": (Answer, "questions sentences layers opens_on tables methods"),
    "Question": (Question, "text header rows sentences footnote"),
    "Methods": (Methods, "paragraph citations"),
    "ModelEntry": (ModelEntry, "label kinds is_control is_pixel_baseline"),
    "Key": (Key, "model features layer"),
    "Style": (charts.Style, "colour dash width opacity marker fill"),
    "Axis": (charts.Axis, "title low high ticks labels is_whole"),
    "Curve": (charts.Curve, "label style x y names low high rows is_in_legend"),
    "Span": (charts.Span, "label start stop colour opacity"),
    "ColourScale": (charts.ColourScale, "title colours low high"),
    "Lines": (charts.Lines, "title x y curves table interval has_bars ranges steps key caption is_sideways samples"),
    "Sample": (charts.Sample, "label layer channels values"),
    "MapAxis": (charts.MapAxis, "names title shows_names edges groups pictures bounds"),
    "HeatMap": (
        charts.HeatMap,
        "title values down across scale other_scale texts is_square table rows caption outline",
    ),
    "Picture": (charts.Picture, "caption pixels is_marked"),
    "Sheet": (charts.Sheet, "title rows shows_captions caption can_be_enlarged"),
    "Variant": (charts.ChartChoice, "chart shows when is_preferred"),
    "Figure": (charts.Figure, "name title charts columns shares_y"),
    "Topic": (charts.PageSection, "title note variants figures"),
}
"""The file's format: by each kind of record, its class, and what the file calls that class's fields, in their order.

The texts here never change, so a class or a field can be renamed freely. A new field goes last, and needs a default.
"""
_KINDS = {cls: kind for kind, (cls, _) in STORED_RECORDS.items()}


def fields_of(cls: Any) -> list[str]:
    """List the fields of a dataclass or of a named tuple, in their order."""
    return list(cls._fields) if issubclass(cls, tuple) else [field.name for field in dataclasses.fields(cls)]


def save_page(page: Page, folder: Path) -> None:
    """Write all of a page into the folder, except for its tables, which have a file of their own."""
    private = folder_remover(page.folders)
    notices = [without_working_folder(private(notice)) for notice in page.notices]
    bare = dataclasses.replace(page, tables={}, notices=notices, folders=[])
    text = pack(bare, _describe)
    # The folders are kept only so that they can be taken out of the texts, so those that no text has are dropped.
    cells = json.dumps([list(set(column)) for table in page.tables.values() for column in _texts_of(table)])
    if folders := [each for each in page.folders if json.dumps(each)[1:-1] in text + cells]:
        text = pack(dataclasses.replace(bare, folders=folders), _describe)
    write_packed(folder / CHARTS, text)


def load_page(folder: Path, tables: Mapping[str, pd.DataFrame]) -> Page:
    """Read the page that `save_page` wrote into the folder, and give it these tables."""
    with as_input_error(f"Cannot read {folder / CHARTS}", REPEAT_IT):
        page: Page = read_packed(folder / CHARTS, _rebuild)
        return dataclasses.replace(page, tables=tables)


def _texts_of(table: pd.DataFrame) -> list[list[str]]:
    """List the texts in each column of an exact table."""
    columns = (column for _, column in table.items() if column.dtype == object)
    return [[cell for cell in column if isinstance(cell, str)] for column in columns]


def _describe(value: Any) -> tuple[str, dict[str, Any]] | bytes | None:
    """Give a record's kind and fields as the file calls them, or a picture's file, or None for any other value."""
    if isinstance(value, bytes) or (isinstance(value, np.ndarray) and value.dtype == np.uint8):
        return as_file(value)
    if (kind := _KINDS.get(type(value))) is None:
        return None
    names = zip(STORED_RECORDS[kind][1].split(), fields_of(type(value)), strict=True)
    return kind, {stored: getattr(value, own) for stored, own in names}


def _rebuild(kind: str, fields: dict[str, Any]) -> Any:
    """Make a record from what the file holds of it. A field that is newer than the file gets its default."""
    cls, stored_names = STORED_RECORDS[kind]
    names = zip(stored_names.split(), fields_of(cls), strict=True)
    return cls(**{own: fields[stored] for stored, own in names if stored in fields})
