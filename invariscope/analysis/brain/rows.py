"""Which stimulus each row of the brain data is: by `--ids`, by the labels that the file carries, or by their order."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from invariscope.analysis.brain.records import BrainFile, Label
from invariscope.analysis.matching import ID_NAMES, Rows, match_by_order, match_ids
from invariscope.errors import InputError, some
from invariscope.io.arrays import ARRAY_SUFFIXES, read_names
from invariscope.io.tables import read_list
from invariscope.store.saved import SavedRun


class Ids(NamedTuple):
    path: Path
    names: list[str]


def read_ids(path: Path) -> Ids:
    path = path.expanduser()
    return Ids(path, read_names(path) if path.suffix.lower() in ARRAY_SUFFIXES else read_list(path, ID_NAMES))


def match_rows(
    file: BrainFile, labels: Sequence[Label], count: int, ids: Ids | None, run: SavedRun, level: str
) -> tuple[Rows, str]:
    """The rows, and what named them; empty if nothing did. `labels` are those along the stimuli's axis."""
    if ids:
        if len(ids.names) != count:
            raise InputError(
                f"{ids.path} has {len(ids.names):,} ids, and {file.path} has {count:,} rows. Give one id a row."
            )
        return match_ids(ids.names, run, level, ids.path), str(ids.path)
    advice = f"Or name the rows with --ids; if they follow the run's order, --ids {run.path / 'stimuli.csv'}"
    labels = [label for label in labels if label.varies and label.role not in ("subject", "group", "repeat")]
    counters = [label for label in labels if _only_counts(label)]
    matched, failed = {}, {}
    for label in (label for label in labels if not _only_counts(label)):
        try:
            if label.closed:
                raise InputError(f"{file.path}: {label.name} may name the rows, and cannot be read {label.closed}.")
            matched[label.name] = (
                match_ids(label.values.tolist(), run, level, f"{file.path}, {label.name or 'first column'}"),
                label,
            )
        except InputError as error:
            failed[label.name] = error

    # Of several, the one that tells most rows apart; and names before numbers, which may be any numbering.
    def merit(name: str) -> tuple[bool, bool, int]:
        rows, label = matched[name]
        return rows.unit == "image", not all(map(str.isdecimal, label.values)), len(set(rows.positions))

    if matched:
        best = max(matched, key=merit)
        rows = matched[best][0]
        if rivals := [
            name
            for name in matched
            if merit(name) == merit(best) and (matched[name][0].positions != rows.positions).any()
        ]:
            raise InputError(f"{file.path}: {best} and {rivals[0]} name the rows differently. Remove one.\n{advice}")
        agrees_with_order = not file.is_table and level == "image" and np.array_equal(rows.positions, run.codes)
        if rows.unit == "image" or (not agrees_with_order and (level == "category" or not failed)):
            return rows, best or "its first column"
    if failed:
        raise InputError(f"{next(iter(failed.values()))}\n{advice}")
    return _by_numbers(file, counters, count, run, level, advice)


def _only_counts(label: Label) -> bool:
    return not label.closed and label.role in ("counter", "") and all(map(str.isdecimal, label.values))


def _by_numbers(
    file: BrainFile, counters: Sequence[Label], count: int, run: SavedRun, level: str, advice: str
) -> tuple[Rows, str]:
    """Row numbers, as pandas and R write them, may be places in stimuli.csv or names. The two must not disagree."""
    for label in counters:
        numbers, name = label.values.astype(int), label.name or "its first column"
        places = numbers - numbers.min()
        in_order = np.array_equal(places, np.arange(count)) and numbers[0] < 2
        try:
            named = match_ids(label.values.tolist(), run, level, file.path)
        except InputError:
            named = None
        could_be_places = numbers.min() < 2 and places.max() + 1 == len(set(places)) == len(run.ids)
        if (named is None and not in_order) or (named and could_be_places and (named.positions != places).any()):
            raise InputError(
                f"{file.path}: {name} numbers the rows ({some(numbers, 4)}), and it is in doubt which stimuli that "
                f"means. If these are ids or file stems, call it 'id'.\n{advice}"
            )
        if named and (not in_order or could_be_places or named.unit == "category"):
            return named, name
    return match_by_order(count, run, level, file.path), ""
