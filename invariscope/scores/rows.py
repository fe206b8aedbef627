"""Turns the axes of some scores into the columns of a table."""

from invariscope.errors import notify
from invariscope.io.frames import Row
from invariscope.scores.scores import Scores

Depths = dict[tuple[str, str], float]
"""The depth of each layer, by its model and its name."""


def score_rows(scores: Scores, depths: Depths) -> list[Row]:
    """List a row for each layer of one slice, with the ends of its interval."""
    labels = {axis.name: label for axis, label in scores.labels.items()}
    rows: list[Row] = []
    for key in scores.keys:
        value, low, high = scores.interval(key)
        if low is None:
            notify("The stimuli, categories or subjects are too few for some intervals, which are left empty.")
        row: dict[str, object] = {**key._asdict(), "depth": depths[key.model, key.layer], **labels}
        row |= {scores.table.value: value, "ci_low": low, "ci_high": high, **scores.cells[key]}
        if scores.table.columns:
            row = {name: scores.group if name == "group" else row[name] for name in scores.table.columns}
        rows.append(row)
    return rows
