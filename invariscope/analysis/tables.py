"""The columns of a comparison's tables, and what their rows share. docs/compare.md has the statistics."""

from typing import Any

import numpy as np
import pandas as pd

from invariscope.analysis import resampling
from invariscope.errors import notify
from invariscope.store.records import Floats, Key
from invariscope.store.statistics import interval, pair_invariance

Tables = dict[str, list[tuple[Any, ...]]]

COLUMNS = {
    "comparison": [
        *Key._fields,
        "group",
        "score",
        "ci_low",
        "ci_high",
        "ceiling_low",
        "ceiling_high",
        "p",
        "p_adjusted",
    ],
    "subjects": [*Key._fields, "group", "subject", "score", "n_pairs"],
    "brain_invariance": ["group", "subject", "mean", "ci_low", "ci_high"],
    "invariance_tests": [*Key._fields, "mean", "p", "p_adjusted"],
    "differences": [*Key._fields, "group", "against", "difference", "ci_low", "ci_high"],
    "similarity": [*(f"{name}_{side}" for side in "ab" for name in Key._fields), "score"],
}


def as_frames(tables: Tables) -> dict[str, pd.DataFrame]:
    return {name: pd.DataFrame(tables[name], columns=columns) for name, columns in COLUMNS.items() if tables.get(name)}


def estimate(
    value: float, left_out: Floats, subjects: Floats | None = None
) -> tuple[float, float | None, float | None]:
    if len(left_out) < 3 or not np.isfinite(left_out).all():
        notify("The stimuli or categories are too few for some intervals, which are left empty.")
        return value, None, None
    return value, *interval(value, left_out, subjects)


def adjusted(rows: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """Adds Holm's adjustment of the last column."""
    return [(*row, p) for row, p in zip(rows, resampling.holm(np.array([row[-1] for row in rows])), strict=True)]


def pairs_of(categories: Floats) -> Floats:
    """The pair invariances of the categories that have an R_AA."""
    used = ~np.isnan(np.diagonal(categories))
    return pair_invariance(categories[np.ix_(used, used)])
