"""Which columns of the brain data are data, and what the units are called."""

import fnmatch
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from invariscope.config.analyses import BrainOptions
from invariscope.errors import InputError, nearest, notify, some
from invariscope.readers.brain.brain_file import BrainFile, Label, label_of
from invariscope.readers.brain.from_table import is_number
from invariscope.stats.arrays import Integers

_DESCRIBES = re.compile(
    r"(?<![a-z])(rt|reaction|latency|onset|offset|duration|time|timestamp|date|correct|accuracy|contrast|luminance|pupil|"
    r"speed|reward|trial|epoch|session|run|block|order|age)(?![a-z\d])"
)


def data_columns(file: BrainFile, options: BrainOptions, are_units: bool) -> BrainFile:
    """Keep a table's data. Its other columns of whole numbers become labels."""
    names = list(file.header or map(str, range(file.values.shape[1])))
    row_names = {name for label in file.labels for name in label.values}
    describing = [n for n, name in enumerate(names) if _describes(name) and name not in row_names]
    kept = [n for n, name in enumerate(names) if n not in describing and name not in (options.roles or ())]
    if are_units and options.units:
        kept = [n for n in _picked(file.path, names, options.units) if names[n] not in (options.roles or ())]
    elif are_units:
        _check_alike(file.path, [names[n] for n in kept])
        if describing:
            notify(f"{file.path}: these columns are no units, and were left out: {some(names[n] for n in describing)}.")
    for position in kept:
        if position in file.faults:
            raise InputError(file.faults[position])
    others = sorted(n for n in {*range(len(names))} - {*kept} if _stem(names[n]) != _stem(names[kept[0]]))
    labels = [label for n in others if (label := label_of(names[n], file.values[:, n], 0, options.roles))]
    header = [names[n] for n in kept] if file.header or options.units else None
    return replace(file, values=file.values[:, kept], header=header, labels=[*file.labels, *labels])


def check_labels_are_no_features(file: BrainFile) -> None:
    """Refuse a table of features with a column of numbers that its name, such as `area`, has made a label."""
    for label in file.labels if file.is_table else ():
        is_for_rows = label.role in ("stimulus", "category") or label.stated or label.counts_up
        if not is_for_rows and all(map(is_number, label.values)):
            raise InputError(
                f"{file.path}: the column {label.name!r} holds numbers, and its name is that of a label. If it is a "
                f"feature, rename it, such as to 'feature_{label.name}'. If not, remove it."
            )


def name_units(
    file: BrainFile, values: NDArray[Any], labels: Sequence[Label], patterns: Sequence[str] | None
) -> tuple[list[str], Integers]:
    """Name every unit, by its label or else its number, and list the positions of those that `--units` keeps."""
    count = values.shape[-1]
    distinct = [label for label in labels if not label.closed and len(set(label.values)) == count]
    distinct.sort(key=lambda label: (label.role != "unit", label.counts_up))
    if not distinct and (repeating := [label for label in labels if label.role == "unit" and not label.closed]):
        distinct = repeating[:1] if _is_distinct_within_owners(repeating[0], labels) else []
    names = distinct[0].values.tolist() if distinct else [str(n) for n in range(count)]
    if patterns and not (file.is_table and file.header == names):
        return names, np.array(_picked(file.path, names, patterns))
    if not patterns and not distinct and count > 1 and values.size == values.shape[-2] * count:
        _check_ends(file.path, values.reshape(-1, count))
    return names, np.arange(count)


def _is_distinct_within_owners(names: Label, labels: Sequence[Label]) -> bool:
    """Say whether no two units of one subject and area have the same name."""
    owners = [label.values for label in labels if label.role in ("group", "subject") and not label.closed]
    return len(set(zip(names.values, *owners, strict=True))) == len(names.values)


def _describes(name: str) -> bool:
    """Say whether a column's name shows that it describes the trial, as `rt` does, and so is no unit."""
    return bool(_DESCRIBES.search(re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower())) and not re.search(r"\d", name)


def _stem(name: str) -> str:
    """Give the beginning of a name that its siblings would share, such as `unit` for `unit12`."""
    return re.findall(r"^\D*(?=\d)|^.*[_ .-](?=.)|^.*", name)[0]  # type: ignore[no-any-return]


def _check_alike(path: Path, names: Sequence[str]) -> None:
    """Refuse columns whose names begin in different ways, since some of them may then be no units."""
    stems = list(map(_stem, names))
    if not stems:
        raise InputError(f"{path} has no column that is named as a unit. Name the units with --units.")
    if len(set(stems)) > 1:
        usual = max(dict.fromkeys(stems), key=stems.count)
        alike = [name for name, stem in zip(names, stems, strict=True) if stem == usual]
        pattern = usual + ("[0-9]*" if alike[0].removeprefix(usual)[:1].isdigit() else "*")
        advice = f"To leave them out, pass --units '{pattern}'." if len(alike) > 1 else "Name the units with --units."
        unlike = [name for name in names if name not in alike]
        raise InputError(
            f"{path}: the columns {some(unlike)} are named unlike {some(alike, 3)}, "
            f"and may be no units.\n{advice} To count every column of numbers, pass --units '*'. To count a "
            f"stretch of them, pass its ends, as in --units '{names[0]}:{names[-1]}'."
        )


def _check_ends(path: Path, values: NDArray[Any]) -> None:
    """Refuse a bare array whose first or last column looks like the rows' ids."""
    last = values.shape[1] - 1
    for end, beside, rest in ((0, slice(1, 9), f"1:{last}"), (last, slice(-9, -1), f"0:{last - 1}")):
        column = values[:, end].astype(float)
        others = values[:, beside].astype(float)
        is_order = len(column) > 3 and (np.diff(np.sort(column)) == 1).all()
        if (column % 1 == 0).all() and np.ptp(column) > 0 and (is_order or (others % 1 != 0).any(0).all()):
            raise InputError(
                f"{path}: the {'last' if end else 'first'} column counts or numbers the rows, so it may be ids or "
                f"data.\nIf it holds ids, save a table that heads it 'id'. To leave it out, pass --units '{rest}'. To "
                "count it, pass --units '*'."
            )


def _picked(path: Path, names: Sequence[str], patterns: Sequence[str]) -> list[int]:
    """List the positions of the units that `--units` picks, by name, by wildcard or as `FIRST:LAST`."""
    places = {name: position for position, name in enumerate(names)}
    chosen = set[int]()
    for pattern in patterns:
        first, _, last = pattern.partition(":")
        if pattern not in places and first in places and last in places:
            found = list(range(places[first], places[last] + 1))
        else:
            found = [n for n, name in enumerate(names) if name == pattern or fnmatch.fnmatchcase(name, pattern)]
        if not found:
            raise InputError(f"--units: {path} has no unit {pattern!r}. {nearest(pattern, names[:1000])}")
        chosen.update(found)
    return sorted(chosen)
