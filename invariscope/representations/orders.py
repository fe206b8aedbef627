"""The orders in which a user's rows may follow a run's images or categories, where the rows have no names.

We list a folder as people expect, with 2 before 10. Most programs do not, so their rows can be in another order.
"""

import itertools
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath

from invariscope.config.options import BUILT_IN_MARK
from invariscope.config.settings import FROM_PYTHON
from invariscope.errors import InputError, some
from invariscope.io.arrays import ARRAY_SUFFIXES
from invariscope.io.order import natural_order
from invariscope.io.tables import TABLE_SUFFIXES
from invariscope.representations.origins import StimulusSet


def _by_folder_and_name(names: Sequence[str]) -> list[str]:
    """Sort paths as a folder is listed here: naturally, and one folder after the other."""
    parts = {name: name.split("/") for name in names}
    ranks = {part: rank for rank, part in enumerate(natural_order({part for each in parts.values() for part in each}))}
    return sorted(names, key=lambda name: [ranks[part] for part in parts[name]])


ORDERS: dict[str, tuple[str, Callable[[Sequence[str]], list[str]]]] = {
    "run": ("the run's own order", list),
    "natural": ("a file manager's order, with 2 before 10", _by_folder_and_name),
    "sorted": (
        "the order of Python's sorted(), MATLAB's dir and ImageFolder",
        lambda names: sorted(names, key=lambda name: name.split("/")),
    ),
    "sorted-paths": ("the order of whole paths, sorted as text", sorted),
    "sorted-caseless": (
        "the order of a listing that ignores letter case, as on Windows",
        lambda names: sorted(names, key=lambda name: name.casefold().split("/")),
    ),
}
"""By the word that `--ids` takes for it, what each order is and how names are put into it."""


def check_order_is_plain(stimuli: StimulusSet, rows_are: str, source: object) -> None:
    """Refuse to match rows by their order if the run's order is of our making, and other programs would differ.

    The order of a table's or an array's images is the user's own, and stands. So does that of its categories, if they
    first appear in it.
    """
    names = stimuli.ids if rows_are == "image" else stimuli.categories
    read_from = stimuli.read_from
    is_folder = not (
        read_from.startswith(BUILT_IN_MARK)
        or read_from.endswith(FROM_PYTHON)
        or PurePosixPath(read_from).suffix.lower() in (*TABLE_SUFFIXES, *ARRAY_SUFFIXES)
    )
    as_listed = (
        [stimuli.categories[code] for code, _ in itertools.groupby(stimuli.codes)] if rows_are == "category" else names
    )
    if not is_folder and (as_listed == names or stimuli.were_picked):
        return
    readings: dict[tuple[str, ...], str] = {}
    for word, (description, put_in_order) in ORDERS.items():
        readings.setdefault(tuple(put_in_order(names)), f"For {description}, pass --ids {word}.")
    if len(as_listed) == len(names):
        readings.setdefault(tuple(as_listed), "For the order in which the stimuli list them, name them in a file.")
    if len(readings) > 1:
        start = next(n for n, row in enumerate(zip(*readings, strict=True)) if len(set(row)) > 1)
        choices = [
            f"{advice} Rows from {start + 1} on are then {some(order[start:][:3])}"
            for order, advice in readings.items()
        ]
        raise InputError(
            f"{source} does not name its rows, and the run's {'images' if rows_are == 'image' else 'categories'} can "
            "be put "
            "in order in several ways.\n" + "\n".join(choices)
        )
