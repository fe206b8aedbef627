"""Reads the column of `--across`: a way in which the user's own stimuli vary, such as their position."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from invariscope.errors import InputError
from invariscope.representations.labellings import Labelling, Labellings
from invariscope.scores.descriptions import ScoreAxis
from invariscope.stats.arrays import Floats, Integers

MOST_LEVELS = 100
ALL_LEVELS = "all"
"""What a table calls both levels of a row that pools the others."""
VARIATION = ScoreAxis("variation", "Variation", columns=("by", "across"))


class Variation(NamedTuple):
    """The images that have both an object and a level.

    An object is a value of `--by`, and a level one of `--across`.
    """

    by: str
    across: str
    images: Integers
    """Their places among the stimuli. The two labellings cover only these."""
    objects: Labelling
    levels: Labelling
    numbers: Floats | None
    """Each level as a number, if all are numbers. They then rise."""

    @classmethod
    def of(cls, labellings: Labellings, by: str, across: str, among: Integers) -> Self:
        """Read both columns for the stimuli at `among`. Refuse columns in which no object varies."""
        objects = labellings.get("--by", by)
        levels = labellings.get("--across", across)
        images = among[(objects.codes[among] >= 0) & (levels.codes[among] >= 0)]
        objects = objects.among(images)
        levels = levels.among(images)
        _check(by, across, objects, levels)
        numbers = np.asarray(pd.to_numeric(pd.Series(levels.names).str.replace("−", "-"), errors="coerce"), float)
        if not np.isfinite(numbers).all():
            return cls(by, across, images, objects, levels, None)
        rising, first, places = np.unique(numbers, return_index=True, return_inverse=True)
        return cls(
            by, across, images, objects, Labelling([levels.names[n] for n in first], places[levels.codes]), rising
        )

    @property
    def label(self) -> str:
        """What a ranking calls it, such as `object across position`."""
        return f"{self.by} across {self.across}"


def _check(by: str, across: str, objects: Labelling, levels: Labelling) -> None:
    """Refuse columns that cannot show whether an object stays the same from one level to another."""
    if len(levels.names) < 2:
        found = f"only the level {levels.names[0]!r}" if levels.names else f"no level in any image that has a {by}"
        raise InputError(f"--across {across} has {found}, so nothing varies. Name a column with at least two levels.")
    if len(objects.names) < 2:
        raise InputError(f"--by {by} has one value, so there is nothing to tell apart. Choose another column.")
    n_cells = len(np.unique(objects.codes * len(levels.names) + levels.codes))
    roles = "--by names what stays the same, such as the object, and --across what varies, such as its position."
    if n_cells == len(objects.names) == len(levels.names):
        raise InputError(f"--across {across} divides the images just as --by {by} does.\n{roles}")
    if n_cells == len(objects.names):
        raise InputError(f"No value of {by} is shown at two levels of {across}.\n{roles}")
    if n_cells == len(levels.names):
        raise InputError(f"Each level of {across} has only one value of {by}, so the two are confounded.\n{roles}")
    if len(levels.names) > MOST_LEVELS:
        raise InputError(
            f"--across {across} has {len(levels.names):,} levels, which pass the limit of {MOST_LEVELS}. Join them "
            "into ranges, in a table for --labels."
        )
    if ALL_LEVELS in levels.names:
        raise InputError(
            f"--across {across} has a level {ALL_LEVELS!r}, which the tables keep for all levels. Rename it."
        )
