"""Tables of results in memory, and their CSV files.

Our files tell a number that is undefined (NaN) from one that does not apply (an empty cell). pandas has one missing
value for both. So a table that is going to be written is kept *exact*: a column with an empty cell has the dtype
`object`, and holds None there. `numeric` turns an exact table into an ordinary one, for computing.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from invariscope.io.escaping import escaped

Row = Mapping[str, Any]
"""One row of a table: each value under the name of its column."""
Columns = Mapping[str, Sequence[Any] | NDArray[Any]]
"""A table as equally long columns, by name."""

_ROWS_AT_ONCE = 100_000


def exact_table(columns: Columns) -> pd.DataFrame:
    """Make a table in which None stays apart from NaN.

    >>> exact_table({"layer": ["a", "b"], "low": [None, math.nan]})["low"].tolist()
    [None, nan]
    """
    arrays = {name: _exact_column(values) for name, values in columns.items()}
    return pd.DataFrame({name: pd.Series(array, dtype=array.dtype) for name, array in arrays.items()}, copy=False)


def table_of_rows(rows: Iterable[Row], columns: Sequence[str]) -> pd.DataFrame:
    """Make an exact table with these columns, in this order, from rows that each have a value for all of them."""
    listed = list(rows)
    return exact_table({name: [row[name] for row in listed] for name in columns})


def rows_of(table: pd.DataFrame) -> list[dict[str, Any]]:
    """List a table's rows, with Python's own numbers for NumPy's."""
    names = [str(name) for name in table]
    return [dict(zip(names, row, strict=True)) for row in zip(*(table[name].tolist() for name in table), strict=True)]


def stacked(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Put exact tables under each other. Where one lacks a column that another has, its cells there are empty."""
    names = dict.fromkeys(str(name) for table in tables for name in table)
    columns = {}
    for name in names:
        parts = [table[name].to_numpy() if name in table else np.full(len(table), None) for table in tables]
        columns[name] = np.concatenate([part for part in parts if len(part)] or parts)
    return exact_table(columns)


def numeric(table: pd.DataFrame) -> pd.DataFrame:
    """Turn an exact table into an ordinary one, in which an empty number is NaN."""
    converted = {}
    for name, column in table.items():
        if column.dtype == object and len(column):
            column = pd.Series(column.tolist(), index=table.index)
            column = column.astype(float) if column.isna().all() else column
        converted[name] = column
    return pd.DataFrame(converted, index=table.index)


def write_csv(path: Path, parts: Iterable[pd.DataFrame]) -> None:
    """Write one CSV file from several parts of an exact table, of which only one need be in memory at a time."""
    with path.open("w", newline="", encoding="utf-8") as file:
        for position, part in enumerate(parts):
            if position == 0:
                file.write(",".join(_quoted(cell(name)) for name in part) + "\n")
            for start in range(0, len(part), _ROWS_AT_ONCE):
                columns = (_csv_cells(column) for _, column in part.iloc[start : start + _ROWS_AT_ONCE].items())
                file.write("\n".join(map(",".join, zip(*columns, strict=True))) + "\n")


def cell(value: Any) -> str:
    """Spell one value as our tables do.

    A number has ten significant digits, and None is empty. Text that a spreadsheet would run gets an apostrophe.

    >>> [cell(value) for value in (1 / 3, math.nan, None, "=1+1")]
    ['0.3333333333', 'NaN', '', "'=1+1"]
    """
    if isinstance(value, float):
        return "NaN" if math.isnan(value) else f"{value:.10g}"
    if isinstance(value, str):
        return escaped(value)
    return "" if value is None else str(value)


def _exact_column(values: Sequence[Any] | NDArray[Any]) -> NDArray[Any]:
    """Give a column a numeric dtype if all its values are numbers, and otherwise the dtype `object`."""
    if isinstance(values, np.ndarray):
        return values if values.dtype.kind in "biufO" else values.astype(object)
    if len(values) and all(isinstance(value, Real) for value in values):
        return np.array(values)
    return np.fromiter(values, object, len(values))


def _csv_cells(column: "pd.Series[Any]") -> list[str]:
    """Spell a column's values for a CSV file. Tables can have millions of rows, so each text is spelled only once."""
    values = column.tolist()
    if column.dtype.kind == "f":
        return ["NaN" if value != value else f"{value:.10g}" for value in values]
    texts = {value: _quoted(cell(value)) for value in set(values) if isinstance(value, str)}
    return [texts[value] if isinstance(value, str) else cell(value) for value in values]


def _quoted(text: str) -> str:
    """Put quotation marks around a cell that holds a separator. Before Python 3.13, `csv` misses a carriage return."""
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",\r\n]', text) else text
