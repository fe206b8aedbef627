"""A self-contained HTML page from plain records. Users' text reaches it only through the template's escaping."""

import base64
import html
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from invariscope.report.shown import Levels, ShownModel
from invariscope.store.records import KINDS, Floats

KIND_NAMES = {"pooled": "pooled features", "raw": "raw features", "cls": "class token"}
MAX_TABLE_ROWS = 1_500
_SCALE = 10_000
_MISSING = -32768


@dataclass(frozen=True)
class Page:
    title: str
    summary: str
    warnings: Sequence[str]
    methods: str
    citations: Sequence[str]
    notices: Sequence[str]
    galleries: Sequence[dict[str, Any]] = ()
    charts: Sequence[dict[str, Any]] = ()
    matrices: Sequence[dict[str, Any]] = ()
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)


def write_page(page: Page, folder: Path) -> None:
    from plotly.offline import get_plotlyjs

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("invariscope.report", "page"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters["shown"] = _shown
    text = templates.get_template("report.html").render(page=page, plotly=get_plotlyjs(), most_rows=MAX_TABLE_ROWS)
    (folder / "report.html").write_text(text, encoding="utf-8")


def plain(text: str) -> str:
    """Plotly reads tags in its labels."""
    return html.escape(text, quote=False)


def chart(title: str, measure: str, note: str, views: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Curves, with a control that chooses among the views."""
    return {
        "title": title,
        "measure": measure,
        "note": note,
        "views": [{"name": name} | view for name, view in views.items()],
    }


def view(table: pd.DataFrame, models: Sequence[ShownModel], levels: Levels | None = None) -> dict[str, Any]:
    """A curve for each model's rows in the table, over depth. With one list of layers, the axis names them."""
    lines, axes = [], set()
    for model in models:
        rows = table[table["model"] == model.label]
        if len(rows):
            flat = model.quiet and model.info.network == "pixels"
            axes |= set() if flat else {tuple(zip(rows["depth"], rows["layer"], strict=True))}
            line = {"name": plain(model.label), "colour": model.colour, "quiet": model.quiet, "flat": flat}
            numbers = {column: _numbers(rows[column]) for column in ("depth", "value", "low", "high")}
            lines.append(line | numbers | {"layers": [plain(name) for name in rows["layer"]]})
    ticks = [[depth, plain(name)] for depth, name in axes.pop()] if len(axes) == 1 else []
    marks = [{"name": plain(name), "range": _numbers(ends)} for name, ends in (levels or {}).items()]
    return {"lines": lines, "ticks": ticks, "levels": marks}


def views_by_kind(
    table: pd.DataFrame, models: Sequence[ShownModel], levels: Levels | None = None
) -> dict[str, dict[str, Any]]:
    """`pixels` as a control is the baseline in each."""
    baseline = table["model"].isin([model.label for model in models if model.quiet and model.info.network == "pixels"])
    kinds = [kind for kind in KINDS if (table["features"][~baseline] == kind).any()]
    return {KIND_NAMES[kind]: view(table[(table["features"] == kind) | baseline], models, levels) for kind in kinds}


def grid(cells: Sequence[str], edges: Floats, groups: Sequence[str], caption: str) -> dict[str, Any]:
    """A heat map's rows and columns: each cell's name, and named groups of them where they are few."""
    few = len(groups) <= 24
    names = [plain(name) for name in groups] if few else []
    return {
        "cells": [plain(cell) for cell in cells],
        "edges": edges.tolist() if few else [],
        "categories": names,
        "caption": caption,
    }


def matrices(
    title: str,
    controls: Sequence[str],
    unit: str,
    grids: Sequence[dict[str, Any]],
    items: Iterable[tuple[list[str], int, Floats]],
) -> dict[str, Any]:
    """Heat maps, of which the controls choose one. An item is its choices, its grid's position and its values."""
    listed = [{"choice": choice, "grid": position, "values": _packed(values)} for choice, position, values in items]
    return {"title": title, "controls": controls, "unit": unit, "grids": grids, "items": listed}


def _packed(matrix: Floats) -> str:
    """Values from −1 to 1, to four decimals, as base64 of 16-bit integers."""
    values = np.where(np.isnan(matrix), _MISSING, np.rint(matrix.clip(-1, 1) * _SCALE))
    return base64.b64encode(values.astype("<i2").tobytes()).decode()


def picture_url(pixels: NDArray[np.uint8]) -> str:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _numbers(values: Any) -> list[float | None]:
    return [float(f"{value:.6g}") if value is not None and np.isfinite(value) else None for value in values]


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return "–" if np.isnan(value) else f"{value:.4f}" if 1e-4 <= abs(value) < 1e4 or value == 0 else f"{value:.2e}"
    return "" if value is None else str(value)
