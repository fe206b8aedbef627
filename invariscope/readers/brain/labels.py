"""The labels that a file of brain data carries: which axis each is about, and the subjects and groups they name."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from invariscope.errors import InputError, notify, some
from invariscope.io.tables import MISSING, check_no_failed_formulas
from invariscope.readers.brain.axes import NAMED_LEADING, UNNAMED, Axes
from invariscope.readers.brain.brain_file import BrainFile, Label
from invariscope.stats.arrays import Integers
from invariscope.stats.condensed import side_of

HEADER = "header"
# Where several axes have a label's length, the order in which they are meant.
_LIKELY = {
    "stimulus": ("stimulus", "pair", "group", "subject", "repeat", UNNAMED, "unit", "time"),
    "unit": ("unit", "group", "subject", "repeat", UNNAMED, "stimulus", "pair", "time"),
    "subject": ("subject", "group", "repeat", UNNAMED, "stimulus", "unit", "pair", "time"),
    "group": ("group", "subject", "repeat", UNNAMED, "unit", "stimulus", "pair", "time"),
}


class Owners(NamedTuple):
    """The group and the subject of each entry along an axis. An empty name divides nothing."""

    groups: Sequence[str]
    subjects: Sequence[str]

    def at(self, position: int) -> tuple[str, str]:
        """Give the group and the subject of the entry at that position."""
        return self.groups[position], self.subjects[position]

    def parts(self, positions: Integers) -> dict[tuple[str, str], Integers]:
        """Sort some positions by their group and subject."""
        found = defaultdict(list)
        for position in positions.tolist():
            found[self.at(position)].append(position)
        return {key: np.array(of_owner) for key, of_owner in found.items()} or {("", ""): positions}


def placed_labels(file: BrainFile, axes: Axes) -> dict[int, list[Label]]:
    """Find which axis each of a file's labels is about, and list them by axis.

    The labels of a condensed matrix's stimuli are listed under its axis of pairs. Times are not listed.
    """
    shape = file.values.shape
    lengths = [side_of(n) if name == "pair" else n for name, n in zip(axes.names, shape, strict=True)]
    stimuli = next(axis for axis, name in enumerate(axes.names) if name in ("stimulus", "pair"))
    placed: dict[int, list[Label]] = {axis: [] for axis in range(len(shape))}
    for label in [*file.labels, *([Label(HEADER, np.array(file.header, object), 1)] if file.header else [])]:
        if label.role == "time":
            continue
        if label.closed and not label.values.size:
            placed[stimuli].append(label)
            continue
        if label.values.ndim > 1 and lengths[stimuli] in label.values.shape:
            label = _one_order(file, label, lengths[stimuli])
        if label.values.ndim > 1 and label.role in ("group", "subject") and label.varies and not label.closed:
            label = _one_owner_a_unit(file, label)
        if label.values.ndim != 1:
            continue
        likely = _LIKELY.get(label.role, _LIKELY["stimulus"])
        fitting = [axis for axis, n in enumerate(lengths) if n == len(label.values) and label.axis in (None, axis)]
        if fitting:
            placed[min(fitting, key=lambda axis: likely.index(axes.names[axis]))].append(label)
        elif "pair" in axes.names and len(label.values) == shape[stimuli] and label.varies and not label.counts_up:
            raise InputError(f"{file.path} lists its pairs by {label.name or 'name'}. Save a square matrix, with ids.")
        elif label.role == "stimulus" and label.varies and not label.closed and label.axis is None:
            placed[stimuli].append(
                label._replace(closed=f"as such, since it has {len(label.values):,} entries for {lengths[stimuli]:,}")
            )
    return placed


def _one_order(file: BrainFile, label: Label, count: int) -> Label:
    """Reduce ids that are given anew for each subject or repeat to one list. Refuse them if their orders differ."""
    rows = np.moveaxis(label.values, len(label.values.shape) - 1 - label.values.shape[::-1].index(count), -1).reshape(
        -1, count
    )
    if not label.closed and (rows != rows[0]).any():
        raise InputError(
            f"{file.path}: {label.name} gives the stimuli in several orders. Save each subject in a file of its own."
        )
    return label._replace(values=rows[0])


def _one_owner_a_unit(file: BrainFile, label: Label) -> Label:
    """Reduce areas or subjects that lie along several axes to one list.

    Refuse them if they vary along more than one.
    """
    values = label.values
    varying = [axis for axis in range(values.ndim) if (values != values.take([0], axis)).any()]
    if len(varying) > 1:
        raise InputError(
            f"{file.path}: {label.name} varies along several axes. Give each subject's data in a file of its own, or "
            f"put all units along one axis with a label for each. To pool them, pass --roles '{label.name}=other'."
        )
    return label._replace(values=np.moveaxis(values, varying[0], -1).reshape(-1, values.shape[varying[0]])[0])


def check_no_marks_of_missing(file: BrainFile, labels: Sequence[Label]) -> None:
    """Refuse NA and its like among areas or subjects. R writes it for a missing value, and it may be initials too."""
    for label in labels:
        if label.role not in ("group", "subject") or label.closed or not label.varies:
            continue
        if marks := sorted(name for name in set(label.values.flat) if name.lower() in MISSING):
            raise InputError(
                f"{file.path}: {label.name} holds {some(marks)}.\nIf that is a name like the others, pass --na label. "
                "If it marks a missing name, fill those places, or remove their rows or units."
            )


def owners_along(
    file: BrainFile,
    axes: Axes,
    axis: int,
    labels: Sequence[Label],
    times: Sequence[float | None],
    is_one_of_several: bool,
) -> Owners:
    """Work out whose each entry along one axis is, from the axis's name and from the labels that lie along it.

    `times` has the time of each entry, or None for each.
    """
    name = axes.names[axis]
    count = file.values.shape[axis]
    varying = [label for label in labels if label.varies and not label.closed]
    for label in varying:
        if label.role in ("group", "subject", "repeat"):
            check_no_failed_formulas(label.values.tolist(), f"{file.path}: {label.name}")
    none = [""] * count
    numbers = [str(n + 1) if count > 1 else "" for n in range(count)]

    def named(*roles: str) -> list[str]:
        """Join the labels with any of these roles into one name for each entry."""
        columns = [label.values for label in varying if label.role in roles]
        if blank := [label.name for label in varying if label.role in roles and {"", "NaN"} & set(label.values)]:
            raise InputError(
                f"{file.path}: {blank[0]} is empty in some places. Fill it. To leave out the units that lie in no "
                "area, give them a name such as none, and pick the others with --areas."
            )
        return [" ".join(parts) for parts in zip(*columns, strict=True)] or none

    if name in ("stimulus", "unit"):
        return Owners(named("group"), named("subject"))
    if name == UNNAMED:
        keys = list(zip(named("group"), named("subject"), named("repeat"), times, strict=True))
        unknown = [label for label in labels if label.varies and label.role not in (*NAMED_LEADING, "other")]
        unknown = [label for label in unknown if label.closed or not label.counts_up]
        if len(set(keys)) == count:
            return Owners(named("group"), named("subject"))
        if unknown or is_one_of_several:
            values = [] if not unknown or unknown[0].closed else unknown[0].values.tolist()
            told = (
                f", which {unknown[0].name or 'its first column'} labels {some(values) or unknown[0].closed}"
                if unknown
                else ""
            )
            areas = f"'area={','.join(values)}'" if 0 < len(set(values)) == count < 20 else "area=NAME,NAME…"
            raise InputError(
                f"{file.path} {file.values.shape} has an axis of {count}{told}.\n"
                f"Say what it is: --axes subject, --axes repeat, --axes time, or to keep them apart --axes {areas}"
            )
        groups = named("group")  # matrices that share their labels are repeats of a named subject, or else subjects
        counters = defaultdict[tuple[str, float | None], Iterator[int]](lambda: itertools.count(1))
        counted = [str(next(counters[key])) for key in zip(groups, times, strict=True)]
        return Owners(groups, named("subject") if any(named("subject")) else counted)

    distinct = [
        label.values.tolist()
        for label in sorted(varying, key=lambda label: label.role != name)
        if len(set(label.values)) == count
    ]
    if others := [label.name for label in varying if label.role in ("group", "subject") and label.role != name]:
        notify(
            f"{file.path}: --axes calls an axis {name}, so its {some(others)} is not used. Without --axes it would be."
        )
    if name == "group":
        groups = axes.groups or (distinct or [[]])[0]
        if len(groups) != count:
            raise InputError(
                f"--axes names {len(groups)} areas, and that axis of {file.path} has {count}. Write area=NAME,NAME…"
            )
        if any(sorted(listed) == sorted(groups) and listed != groups for listed in distinct):
            raise InputError(f"--axes names the areas in another order than {file.path} does: {some(distinct[0], 20)}.")
        return Owners(groups, none)
    return Owners(none, (distinct or [numbers])[0] if name == "subject" else none)
