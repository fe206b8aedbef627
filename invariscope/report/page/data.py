"""Turns charts and tables into the JSON that the page's scripts read.

Many charts share their curves, axes and pictures. So each such part is stored once in a list, `pool`, and a chart
holds `{"@": position}` in its place.
"""

import base64
import dataclasses
import io
import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from invariscope.io.frames import cell, numeric
from invariscope.report.answers import Answer
from invariscope.report.charts import ALL_MODELS, FEATURES_MENU, MODEL_MENU, HeatMap, PageSection, PictureData
from invariscope.report.styles import KIND_NAMES, text_colour_on
from invariscope.stats.arrays import Floats

Private = Callable[[str], str]
"""Takes the user's folders out of a text."""
_UNDEFINED = 65535
"""The 16-bit step that stands for NaN in a packed matrix."""
_NAMING_COLUMNS = (
    "model",
    "features",
    "layer",
    "transform",
    "level",
    "group",
    "by",
    "subject",
    "unit",
    "id",
    "response",
    "channel",
    "statistic",
    "class",
    "start",
    "judge",
    "time",
)


class ModelEntry(NamedTuple):
    """What the page's menus need to know of a model."""

    label: str
    kinds: Sequence[str]
    is_control: bool
    is_pixel_baseline: bool


def page_data(
    models: Sequence[ModelEntry],
    sections: Sequence[PageSection],
    tables: Mapping[str, pd.DataFrame],
    answer: Answer,
    private: Private,
) -> dict[str, Any]:
    """Gather all that the page's scripts need."""
    encoder = _Encoder(private)
    main = [model for model in models if not model.is_control]
    networks = [model for model in models if not model.is_pixel_baseline] or models
    kinds = [kind for kind in KIND_NAMES if any(kind in model.kinds for model in networks)]
    entries = [(private(model.label),) * 2 for model in models]
    return {
        "models": [{"label": private(model.label), "kinds": model.kinds} for model in models],
        "menus": {
            MODEL_MENU: [(ALL_MODELS, "All models"), *entries] if len(main) > 1 else entries,
            FEATURES_MENU: [(kind, KIND_NAMES[kind]) for kind in kinds],
        },
        "opening": {FEATURES_MENU: next((key.features for key in answer.layers.values()), None)}
        | {menu: private(entry) for menu, entry in answer.opens_on.items()},
        "sections": [
            {
                "title": private(section.title),
                "note": section.note,
                "chartChoices": encoder.plain(list(section.chart_choices), False),
            }
            for section in sections
        ],
        "pool": encoder.pool,
        "tables": {name: _table(table, private) for name, table in tables.items()},
    }


class _Encoder:
    """Turns chart records into plain values, and keeps the pool of their shared parts."""

    def __init__(self, private: Private) -> None:
        self.pool: list[Any] = []
        self._private = private
        self._by_text = dict[str, int]()
        self._by_identity: dict[int, tuple[Any, Any]] = {}  # holds each object too, so that its id is not used again

    def plain(self, value: Any, may_share: bool = True) -> Any:
        """Give a value as JSON can hold it. A record becomes a dict of its fields, with its class under `type`."""
        if isinstance(value, str):
            return self._private(value)
        if value is None or isinstance(value, int | float):
            return None if isinstance(value, float) and not math.isfinite(value) else value
        if id(value) not in self._by_identity:
            converted = self._convert(value)
            is_chart_choice = isinstance(converted, dict) and converted.get("type") == "ChartChoice"
            self._by_identity[id(value)] = (
                value,
                self._shared(converted) if may_share and not is_chart_choice else converted,
            )
        return self._by_identity[id(value)][1]

    def _convert(self, value: Any) -> Any:
        """Convert a picture, an array, a record or a collection."""
        if isinstance(value, bytes) or (isinstance(value, np.ndarray) and value.dtype == np.uint8):
            return _picture_url(value)
        if isinstance(value, np.ndarray) and value.ndim == 2:
            return _packed(value)
        if isinstance(value, np.ndarray):
            return [float(f"{number:.7g}") if math.isfinite(number) else None for number in value.tolist()]
        if dataclasses.is_dataclass(value) or hasattr(value, "_asdict"):
            fields = value._asdict() if hasattr(value, "_asdict") else dict(vars(value))
            if isinstance(value, HeatMap) and value.texts:
                fields["text_colours"] = [[text_colour_on(value.scale, each) for each in row] for row in value.values]
            return {"type": type(value).__name__} | {name: self.plain(inner) for name, inner in fields.items()}
        if isinstance(value, Mapping):
            return {self.plain(key): self.plain(inner) for key, inner in value.items()}
        return [self.plain(inner) for inner in value]

    def _shared(self, converted: Any) -> Any:
        """Put a value into the pool unless it is short, and give what stands in its place."""
        if len(text := json.dumps(converted)) < 24:
            return converted
        if text not in self._by_text:
            self._by_text[text] = len(self.pool)
            self.pool.append(converted)
        return {"@": self._by_text[text]}


def _picture_url(pixels: PictureData) -> str:
    """Give a picture as a URL that holds its file."""
    file = as_file(pixels)
    return f"data:image/{'png' if file[1:4] == b'PNG' else 'jpeg'};base64,{base64.b64encode(file).decode()}"


def as_file(pixels: PictureData) -> bytes:
    """Give a picture as the bytes of a file. An array becomes a JPEG."""
    if isinstance(pixels, bytes):
        return pixels
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()


def _packed(matrix: Floats) -> dict[str, Any]:
    """Store a matrix as 16-bit steps from its lowest value to its highest. `decimals` says how many are then true."""
    finite = matrix[np.isfinite(matrix)]
    low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
    step = max(high - low, 1e-5) / (_UNDEFINED - 1)
    steps = np.where(np.isfinite(matrix), np.rint((matrix - low) / step), _UNDEFINED).astype("<u2")
    decimals = max(0, math.floor(-math.log10(step)))
    return {"low": low, "step": step, "decimals": decimals, "steps": base64.b64encode(steps.tobytes()).decode()}


def _table(table: pd.DataFrame, private: Private) -> list[dict[str, Any]]:
    """Describe each column of a table, with its cells as text. Numbers are spelled as in the table's file."""
    columns = []
    for (name, exact), (_, values) in zip(table.items(), numeric(table).items(), strict=True):
        cells = [private(value) if isinstance(value, str) else cell(value) for value in exact.tolist()]
        is_number = pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)
        is_name = str(name).removesuffix("_a").removesuffix("_b") in _NAMING_COLUMNS
        columns.append({"name": private(str(name)), "isNumber": is_number, "isName": is_name, "cells": cells})
    return columns
