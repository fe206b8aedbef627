"""Reads one file of brain data into recordings, one for each area, subject and time that it tells apart."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from invariscope.config.analyses import BrainOptions
from invariscope.errors import InputError
from invariscope.io.arrays import ARRAY_SUFFIXES, read_names
from invariscope.io.tables import ID_COLUMNS, as_name, list_in, read_table
from invariscope.readers.brain.axes import (
    LEADING,
    UNNAMED,
    Axes,
    axes_from_dimensions,
    name_axes,
    parse_axes,
    readings,
    with_one_axis_of_units,
)
from invariscope.readers.brain.brain_file import BrainFile, Label
from invariscope.readers.brain.columns import data_columns, name_units
from invariscope.readers.brain.labels import Owners, check_no_marks_of_missing, owners_along, placed_labels
from invariscope.readers.brain.rows import check_repeats, match_rows, sessions_of
from invariscope.readers.brain.squares import as_symmetric, check_diagonal, without_diagonal
from invariscope.readers.brain.times import TimedAxis, find_timed_axis
from invariscope.readers.brain.window import averaged_over_times, in_one_order_of_trials, times_within
from invariscope.representations.matching import MatchedRows, Matcher, notify_of_skipped
from invariscope.representations.orders import ORDERS
from invariscope.representations.recordings import BrainData, Recording
from invariscope.representations.times import MOST_TIMES, Times
from invariscope.stats.arrays import Integers
from invariscope.stats.condensed import side_of

_Owner = tuple[str, str]
"""A group and a subject."""


def with_roles(file: BrainFile, options: BrainOptions) -> BrainFile:
    """Give a file's labels the roles that `--roles` states for them."""
    roles = {name: "group" if role == "area" else role for name, role in (options.roles or {}).items()}
    labels = [label._replace(stated=roles.get(as_name(label.name), label.stated)) for label in file.labels]
    return replace(file, labels=labels)


class _Arranged(NamedTuple):
    """One file's data once its axes are known, and once its rows are matched to the run."""

    axes: Axes
    labels: Mapping[int, Sequence[Label]]
    """The labels along each of the file's own axes."""
    values: NDArray[Any]
    """The data, with the leading axes first. They end in (stimuli, units), or in square or condensed matrices."""
    rows: MatchedRows
    named_by: str
    """What named the rows. It is empty if they were matched by their order."""
    timed: TimedAxis | None


@dataclass
class FileReader:
    """Reads one file, step by step: its kind, its axes, its stimuli, and then whose each part of it is."""

    file: BrainFile
    """Its labels already have the roles of `--roles`."""
    options: BrainOptions
    matcher: Matcher

    def read(self) -> BrainData:
        """Divide the file into a recording for each group and subject, and note how it was understood."""
        kind = self._kind()
        data = self._arranged(kind)
        if kind == "responses":
            check_repeats(self.file, data.labels[data.axes.names.index("stimulus")], data.rows)
            unit_labels = data.labels[data.axes.names.index("unit")]
            units, columns = name_units(self.file, data.values, unit_labels, self.options.units)
        else:
            self._check_rows_are_distinct(data)
            units = []
            columns = np.arange(0)
        times = self._times(data)
        is_averaged = bool(times and (self.options.window or len(times.values) == 1))
        window = set(times.values.tolist()) if times and is_averaged else set()
        recordings = self._recordings(data, kind, units, columns, window)
        if is_averaged:
            recordings = averaged_over_times([each for each in recordings if each.time in window])
        reading = {
            "file": str(self.file.path),
            "variable": self.file.variable,
            "kind": kind,
            "axes": self._axes_in_words(data),
            "times": data.timed.times.in_words if data.timed else "",
            "time_unit": data.timed.unit if data.timed else None,
            "window": times.in_words if times and self.options.window else "",
            "ids": data.named_by,
            "subjects": list(dict.fromkeys(each.subject for each in recordings if each.subject)),
            "groups": list(dict.fromkeys(each.area for each in recordings if each.area)),
            "n_units": len(columns),
            "units": [units[column] for column in columns] if self.file.is_table or self.options.units else [],
        }
        return BrainData(kind, data.rows.rows_are, recordings, [reading], None if is_averaged else times)

    def _times(self, data: _Arranged) -> Times | None:
        """Give the file's times, or those of them that lie in the window. Refuse too many."""
        times = data.timed.times if data.timed else None
        if self.options.window:
            return times_within(self.options.window, times, self.file.path)
        if times and len(times.values) > MOST_TIMES:
            raise InputError(
                f"{self.file.path} has {len(times.values):,} times, and the limit is {MOST_TIMES:,}. Resample or crop "
                "the recording, or average over a --window."
            )
        return times

    def _axes_in_words(self, data: _Arranged) -> str:
        """Describe the axes. One that has no name is called after what was found along it."""
        names = list(data.axes.names)
        if UNNAMED in names:
            axis = names.index(UNNAMED)
            owners = self._owners(data, axis)
            names[axis] = "group" if any(owners.groups) else "subject"
            if data.timed and data.timed.axis == axis:
                names[axis] = f"{names[axis]} and time" if any((*owners.groups, *owners.subjects)) else "time"
        return data.axes._replace(names=names).words(self.file.values.shape)

    def _given_axes(self) -> Axes | None:
        """Take the names of the axes from `--axes`, or else from the file's own dimensions."""
        return parse_axes(self.options.axes) or axes_from_dimensions(self.file)

    def _kind(self) -> str:
        """Find whether the file holds responses, similarities or distances, from `--kind` or from the file itself."""
        file = self.file
        kind = self.options.kind or self.file.kind
        if kind is None and (given := self._given_axes()) and "unit" in given.names:
            return "responses"
        if kind is None:
            raise InputError(
                f"Say what {file.path} holds: --kind responses, similarity or distance. A guess could flip the sign."
            )
        if file.kind not in (None, kind):
            raise InputError(
                f"{file.path} says that it holds {file.kind} data, not {kind}. Leave --kind out; encode needs "
                "responses."
            )
        if self.options.units and kind != "responses":
            raise InputError(f"--units is for responses, and {file.path} holds {kind} data. Leave it out.")
        return kind

    def _arranged(self, kind: str) -> _Arranged:
        """Name the file's axes, bring them into one order, and match its rows to the run's stimuli."""
        file, given = with_one_axis_of_units(self.file, self._given_axes())
        file = self.file = with_roles(self._data_columns(kind, given) if file.is_table else file, self.options)
        ids = self._ids()
        counts, has_ids = self._possible_counts(ids)
        axes = name_axes(file, kind, given, counts, has_ids)
        labels = placed_labels(file, axes)
        values = axes.arranged(file.values)
        count = side_of(values.shape[-1]) if "pair" in axes.names else values.shape[-2]
        if kind != "responses":
            values = as_symmetric(file, values, axes, labels)
        if axes.names.count("stimulus") == 2 and self.options.ignore_diagonal:
            values = without_diagonal(values)
        elif axes.names.count("stimulus") == 2:
            check_diagonal(file.path, values, kind)
        on_stimuli = next(labels[axis] for axis, name in enumerate(axes.names) if name in ("stimulus", "pair"))
        try:
            rows, named_by = self._rows(on_stimuli, count, ids)
        except InputError as error:
            if kind == "responses" and not given and values.shape[-1] in counts:  # its axes may be the other way round
                raise InputError(f"{error}\n{readings(file, counts)}") from None
            raise
        timed = find_timed_axis(file, axes, rows.positions if kind == "responses" else None)
        return _Arranged(axes, labels, values, rows, named_by, timed)

    def _possible_counts(self, ids: Sequence[str]) -> tuple[set[int], bool]:
        """List the numbers of stimuli that the file could be about, and say whether ids give them or only the run."""
        if ids:
            return {len(ids)}, True
        counts = {label.values.size for label in self.file.labels if label.role == "stimulus" and label.varies}
        if counts & set(self.file.values.shape):
            return counts, True
        counts.add(len(self.matcher.stimuli.ids))
        if self.matcher.level == "category":
            counts.add(len(self.matcher.stimuli.categories))
        return counts, False

    def _data_columns(self, kind: str, given: Axes | None) -> BrainFile:
        """Keep those of a table's columns that are data. Refuse responses whose table seems to lie on its side."""
        file = self.file
        names_stimuli = False
        are_units = kind == "responses" and not (given and given.names[-1:] == ["stimulus"])
        if are_units and (by_unit := [label.name for label in file.labels if label.role == "unit" and label.varies]):
            raise InputError(
                f"{file.path}: its rows are told apart by {by_unit[0]}. If each row has one unit's responses to all "
                "stimuli, pass --axes unit stimulus. If it has one response, give each unit a column first, as pandas' "
                "pivot does."
            )
        if file.header and not all(map(str.isdecimal, file.header)):
            with suppress(InputError):
                names_stimuli = bool(self.matcher.by_name(file.header, ""))
        if are_units and names_stimuli:
            raise InputError(f"{file.path}: its columns are named as the stimuli are. Pass --axes unit stimulus.")
        return file if names_stimuli and not file.faults else data_columns(file, self.options, are_units)

    def _ids(self) -> list[str]:
        """Read the names in the file of `--ids`. Without that flag there are none."""
        if not (path := self.options.ids and self.options.ids.expanduser()):
            return []
        if str(path) in ORDERS and not path.is_file():
            return self.matcher.in_order(str(path), self.file.values.shape, self.file.path)
        if path.suffix.lower() in ARRAY_SUFFIXES:
            return read_names(path, self.file.values.shape)
        return list_in(path, read_table(path), *ID_COLUMNS, ("id", "category"))

    def _rows(self, labels: Sequence[Label], count: int, ids: Sequence[str]) -> tuple[MatchedRows, str]:
        """Match the `count` rows to the run, by `--ids` or else by the file's labels, and say what named them."""
        source = self.options.ids
        path = self.file.path
        if source and len(ids) != count:
            raise InputError(f"{source} has {len(ids):,} ids, and {path} has {count:,} rows. Give one id a row.")
        if source:
            rows = self.matcher.by_name(ids, source)
            named_by = str(source)
        else:
            rows, named_by = match_rows(self.file, labels, count, self.matcher)
        notify_of_skipped(rows, path)
        return rows, named_by

    def _check_rows_are_distinct(self, data: _Arranged) -> None:
        """Refuse a matrix in which a stimulus has several rows."""
        positions = data.rows.positions[data.rows.positions >= 0]
        if len(set(positions)) < len(positions):
            raise InputError(f"{self.file.path}: an id names several rows of a matrix. Only responses can repeat so.")

    def _recordings(
        self, data: _Arranged, kind: str, units: Sequence[str], columns: Integers, window: set[float]
    ) -> list[Recording]:
        """Make a recording for each group, subject and time that the leading axes, rows or units tell apart.

        At the times of the `window`, which are to be averaged, the trials are brought into one order.
        """
        kept = np.flatnonzero(data.rows.positions >= 0)
        by_row = by_unit = Owners(*[[""] * len(data.rows.positions)] * 2)
        if kind == "responses":
            by_row, by_unit = (self._owners(data, data.axes.names.index(name)) for name in ("stimulus", "unit"))
        repeats_by_owner = self._repeats(data, window)
        rows_by_owner = {
            (owner, time): of_time
            for owner, rows in by_row.parts(kept).items()
            for time, of_time in self._rows_by_time(data, rows, window).items()
        }
        on_rows = data.labels[data.axes.names.index("stimulus")] if kind == "responses" else []
        recordings = []
        for ((of_rows, time_of_rows), rows), (of_units, chosen) in itertools.product(
            rows_by_owner.items(), by_unit.parts(columns).items()
        ):
            names = [units[column] for column in chosen]
            positions = data.rows.positions[rows]
            sessions = sessions_of(on_rows, rows, positions) if kind == "responses" else None
            for position, ((of_repeats, time), repeats) in enumerate(repeats_by_owner.items()):
                whose = _joined([of_repeats, of_rows, of_units])
                when = time_of_rows if time is None else time
                recording = Recording(self.file.path, *whose, repeats, rows, positions, chosen, names, sessions, when)
                recordings.append((position, recording))
        return [recording for _, recording in sorted(recordings, key=lambda each: each[0])]

    def _repeats(self, data: _Arranged, window: set[float]) -> dict[tuple[_Owner, float | None], list[NDArray[Any]]]:
        """Sort the arrays along the leading axes by their group and subject, and by their time."""
        leading = [axis for axis, name in enumerate(data.axes.names) if name in LEADING]
        owners = [self._owners(data, axis) for axis in leading]
        timed = data.timed if data.timed and data.timed.axis in leading else None
        found: dict[tuple[_Owner, float | None], list[tuple[int, ...]]] = defaultdict(list)
        for index in np.ndindex(data.values.shape[: len(leading)]):
            owner = _joined(each.at(position) for each, position in zip(owners, index, strict=True))
            time = float(timed.of_entries[index[leading.index(timed.axis)]]) if timed else None
            found[owner, time].append(index)
        if timed and window and leading == [timed.axis]:  # that one axis may list both the times and the repeats
            for owner in dict.fromkeys(owner for owner, _ in found):
                times = [time for time in sorted(window) if (owner, time) in found]
                by_time = {time: np.array(found[owner, time], int)[:, 0] for time in times}
                no_stimuli = np.zeros(len(timed.of_entries), int)
                ordered = in_one_order_of_trials(by_time, no_stimuli, data.labels[timed.axis], self.file.path)
                found.update({(owner, time): [(entry,) for entry in entries] for time, entries in ordered.items()})
        return {whose: [data.values[index] for index in indices] for whose, indices in found.items()}

    def _rows_by_time(self, data: _Arranged, rows: Integers, window: set[float]) -> Mapping[Any, Integers]:
        """Sort some rows of responses by their times. If the rows have none, their one key is None."""
        if not data.timed or data.axes.names[data.timed.axis] != "stimulus":
            return {None: rows}
        in_order = rows[np.argsort(data.timed.of_entries[rows], kind="stable")]
        times, starts = np.unique(data.timed.of_entries[in_order], return_index=True)
        by_time = dict[float, Integers](zip(times.tolist(), np.split(in_order, starts[1:]), strict=True))
        averaged = {time: of_time for time, of_time in by_time.items() if time in window}
        labels = data.labels[data.timed.axis]
        return by_time | in_one_order_of_trials(averaged, data.rows.positions, labels, self.file.path)

    def _owners(self, data: _Arranged, axis: int) -> Owners:
        """Find whose each entry along one axis is."""
        is_timed = data.timed and data.timed.axis == axis
        times = data.timed.of_entries.tolist() if data.timed and is_timed else [None] * self.file.values.shape[axis]
        owners = owners_along(self.file, data.axes, axis, data.labels[axis], times, len(self.options.brain or ()) > 1)
        if self.matcher.options.na != "label":
            check_no_marks_of_missing(self.file, data.labels[axis])
        return owners


def _joined(owners: Iterable[_Owner]) -> _Owner:
    """Join several pairs of a group and a subject into one, leaving out the names that are empty."""
    groups, subjects = zip(("", ""), *owners, strict=True)
    return " ".join(filter(None, groups)), " ".join(filter(None, subjects))
