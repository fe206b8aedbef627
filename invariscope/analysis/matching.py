"""Which stimulus or category each row of brain data belongs to."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from invariscope.errors import InputError, nearest, some
from invariscope.io.files import cell
from invariscope.io.tables import composed
from invariscope.store.records import Integers
from invariscope.store.saved import SavedRun

ID_NAMES = (
    "id",
    "ids",
    "stimulus",
    "stimulusid",
    "stimid",
    "imageid",
    "image",
    "path",
    "file",
    "filename",
    "name",
    "category",
)


class Rows(NamedTuple):
    unit: str
    """`image` or `category`."""
    positions: Integers
    """Each row's place among the run's images or categories. Rows with the same place are repeats."""


def match_ids(names: Sequence[str], run: SavedRun, level: str, source: object) -> Rows:
    """Every id must be of one sort: stimulus ids, file names, stems, or categories."""
    paths = [PurePosixPath(name) for name in run.ids]
    by_image = [
        ("image", run.ids),
        ("image", [name.removesuffix(path.suffix) for name, path in zip(run.ids, paths, strict=True)]),
        ("image", [path.name for path in paths]),
        ("image", [path.stem for path in paths]),
    ]
    by_category = [("category", run.categories)]
    # Numbers can be both an array's ids and its categories. They are categories if there is one for each.
    as_categories = level == "category" and len(set(names)) <= len(run.categories)
    attempts = []
    for fold in (_spelled, _loosely):
        for unit, labels in by_category + by_image if as_categories else by_image + by_category:
            places = defaultdict(set)
            for position, label in enumerate(labels):
                for spelling in (label, cell(label)):
                    places[fold(spelling)].add(position)
            unknown = [name for name in names if fold(name) not in places]
            if not unknown:
                if vague := [name for name in names if len(places[fold(name)]) > 1]:
                    files = some(
                        sorted(run.ids[i] if unit == "image" else labels[i] for i in places[fold(vague[0])]), 3
                    )
                    raise InputError(
                        f"{source}: the id {vague[0]!r} could be any of {files}. Give whole ids, as in stimuli.csv."
                    )
                return Rows(unit, np.array([min(places[fold(name)]) for name in names]))
            attempts.append((unknown, labels))
    unknown, labels = min(attempts, key=lambda attempt: len(attempt[0]))
    raise InputError(
        f"{source}: the run has no stimulus or category {some(map(repr, dict.fromkeys(unknown)))}. "
        f"{nearest(unknown[0], labels)}"
    )


def match_by_order(count: int, run: SavedRun, level: str, source: object) -> Rows:
    if count == len(run.ids):
        return Rows("image", np.arange(count))
    if count == len(run.categories) and level == "category":
        return Rows("category", np.arange(count))
    groups = f" in {len(run.categories):,} categories" if run.categories else ""
    raise InputError(
        f"{source} has {count:,} rows, and the run {len(run.ids):,} stimuli{groups}.\n"
        "Name the rows with --ids, or in a column called 'id'. Rows of categories need --level category."
    )


def _spelled(name: str) -> str:
    return composed(name).replace("\\", "/").removeprefix("./")


def _loosely(name: str) -> str:
    """In any letter case, and with a whole number as pandas may write it."""
    return re.sub(r"^(\d+)\.0$", r"\1", _spelled(name).casefold())
