"""One measure's part of a report."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import pandas as pd

from invariscope.report.answers import number
from invariscope.report.charts import Chart, Figures, Shelf
from invariscope.report.shown import ShownModel

Models = Sequence[ShownModel]


class Section(NamedTuple):
    """Its functions take the measure's table, the models, and what bands show: `ci` or `sem`."""

    figures: Callable[[pd.DataFrame, Models, str], Figures]
    parts: Callable[[pd.DataFrame, Models, str], Sequence[Chart | Shelf]]
    answer: Callable[[pd.DataFrame, Models], list[str]]
    methods: Callable[[Models, str], list[str]]
    citation: str
    ranks: bool = False
    """Whether a higher value is a better layer."""


def peaks(table: pd.DataFrame, column: str, name: str, models: Models) -> list[str]:
    """For each model, where that column is highest."""
    rows = table.dropna(subset=column).sort_values(column).groupby("model").last()
    labels = [model.label for model in models if not model.quiet and model.label in rows.index]
    return [
        f"The {name} of {label} peaks at {rows['layer'][label]}: {number(rows[column][label])}." for label in labels
    ]
