"""From `--brain` and its options to recordings. What is in doubt is refused, and what was read is printed."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import squareform

from invariscope.analysis.brain.axes import (
    LEADING,
    UNNAMED,
    Axes,
    is_symmetric,
    name_axes,
    other_order,
    parse_axes,
    side_of,
)
from invariscope.analysis.brain.files import is_order, read_brain_file
from invariscope.analysis.brain.labels import Split, placed_labels, split_of
from invariscope.analysis.brain.recordings import BrainData, Recording, in_words, mean_of_present
from invariscope.analysis.brain.records import BrainFile, Label
from invariscope.analysis.brain.rows import Ids, match_rows, read_ids
from invariscope.analysis.brain.tables import describing, units_among, units_named
from invariscope.analysis.matching import match_ids
from invariscope.config.options import BrainOptions
from invariscope.errors import InputError, notify, say, some
from invariscope.report.charts import WHOLE
from invariscope.store.records import Floats, Integers
from invariscope.store.saved import SavedRun


def read_brain(options: BrainOptions, run: SavedRun, level: str = "image") -> BrainData:
    """Prints how each file was read."""
    axes, ids = parse_axes(options.axes), read_ids(options.ids) if options.ids else None
    files = [read_brain_file(Path(name).expanduser(), options.key, options.kind) for name in options.brain or ()]
    parts = [_Reader(file, options, run, level, len(files) > 1).read(axes, ids) for file in files]
    if len({(part.kind, part.unit) for part in parts}) > 1:
        raise InputError("--brain: the files must all be of one kind, and all by image or all by category.")
    recordings = list(_of_several(files, parts)) if len(files) > 1 else parts[0].recordings
    recordings = [replace(each, group=each.group or WHOLE, subject=each.subject or "1") for each in recordings]
    brain = replace(parts[0], recordings=recordings, readings=[part.readings[0] for part in parts])
    for reading in brain.readings:
        say(f"Read {reading['file']}: {in_words(reading)}.")
    labels = run.ids if brain.unit == "image" else run.categories
    if brain.unit == "category" and level == "image":
        raise InputError(
            "The brain data's rows are categories. Name their images, or to compare pass --level category."
        )
    if brain.by_order:
        notify(f"The brain data have no ids: their rows are taken to follow stimuli.csv ({some(labels, 3)}).")
    if len(brain.positions) < len(labels):
        absent = (labels[i] for i in np.setdiff1d(np.arange(len(labels)), brain.positions))
        notify(
            f"Compared on the {len(brain.positions):,} of {len(labels):,} that the brain data have. Left out: "
            f"{some(absent)}."
        )
    return brain


def _of_several(files: Sequence[BrainFile], parts: Sequence[BrainData]) -> Iterator[Recording]:
    """Each file is a subject, unless the files themselves name different subjects or groups."""
    said = {
        role: [
            " ".join(label.values.flat[0] for label in file.labels if label.role == role and not label.varies)
            for file in files
        ]
        for role in ("subject", "group")
    }
    subjects, groups = (names if all(names) else [""] * len(files) for names in said.values())
    groups = groups if len(set(groups)) > 1 else [""] * len(files)
    stems = [file.path.stem for file in files]
    stems = stems if len(set(stems)) == len(stems) else [f"{number} {stem}" for number, stem in enumerate(stems, 1)]
    if all(subjects) and len(set(zip(subjects, groups, strict=True))) < len(files):
        raise InputError(
            f"--brain: files are one subject each, and some name the same: {some(subjects)}. Join each subject's files."
        )
    for part, stem, subject, group in zip(parts, stems, subjects, groups, strict=True):
        for each in part.recordings:
            yield replace(each, group=each.group or group, subject=f"{subject or stem} {each.subject}".strip())


@dataclass
class _Reader:
    file: BrainFile
    options: BrainOptions
    run: SavedRun
    level: str
    is_one_of_several: bool

    def read(self, given: Axes | None, ids: Ids | None) -> BrainData:
        kind = self._kind()
        has_units_across = kind == "responses" and not (given and given.names[-1:] == ["stimulus"])
        file = self.file = self._data_columns(has_units_across) if self.file.is_table else self.file
        counts = {len(self.run.ids), *[len(self.run.categories)] * (self.level == "category")}
        counts = (
            {len(ids.names)}
            if ids
            else counts | {label.values.size for label in file.labels if label.role == "stimulus"}
        )
        axes = name_axes(file, kind, given, counts)
        labels = placed_labels(file, axes)
        values = axes.arranged(file.values)
        if kind != "responses":
            values = self._square(values, axes, labels, kind)
        on_stimuli = next(labels[axis] for axis, name in enumerate(axes.names) if name in ("stimulus", "pair"))
        try:
            rows, named_by = match_rows(file, on_stimuli, values.shape[-2], ids, self.run, self.level)
        except InputError as error:
            advice = other_order(file.values.shape, counts) if has_units_across and values.shape[-1] in counts else ""
            raise InputError(f"{error}\n{advice}".strip()) from None
        if kind != "responses" and len(set(rows.positions)) < len(rows.positions):
            raise InputError(
                f"{file.path}: an id names several rows of a matrix. Only responses can have repeats as rows."
            )
        units, columns = (
            self._units(values, labels[axes.names.index("unit")]) if kind == "responses" else ([], np.arange(0))
        )

        def split(axis: int) -> Split:
            return split_of(file, axes, axis, labels[axis], self.is_one_of_several)

        leading = [split(axis) for axis, name in enumerate(axes.names) if name in LEADING]
        whole = Split([""] * values.shape[-2], [""] * values.shape[-2])
        by_row, by_unit = (
            (split(axes.names.index(name)) for name in ("stimulus", "unit")) if kind == "responses" else (whole, whole)
        )
        slabs = defaultdict(list)
        for index in np.ndindex(values.shape[:-2]):
            slabs[_joined(each.at(n) for each, n in zip(leading, index, strict=True))].append(values[index])
        recordings = [
            Recording(
                file.path, *_joined([a, b, c]), repeats, own, rows.positions[own], chosen, [units[n] for n in chosen]
            )
            for (a, repeats), (b, own), (c, chosen) in itertools.product(
                slabs.items(), by_row.parts(np.arange(values.shape[-2])).items(), by_unit.parts(columns).items()
            )
        ]
        is_split = UNNAMED in axes.names and any(any(each.groups) for each in leading)
        reading = {
            "file": str(file.path),
            "variable": file.variable,
            "kind": kind,
            "axes": axes.words(file.values.shape).replace("subject", "group" if is_split else "subject"),
            "ids": named_by,
            "subjects": list(dict.fromkeys(each.subject for each in recordings if each.subject)),
            "groups": list(dict.fromkeys(each.group for each in recordings if each.group)),
            "n_units": len(columns),
            "units": [units[n] for n in columns] if file.is_table or self.options.units else [],
        }
        return BrainData(kind, rows.unit, recordings, [reading])

    def _kind(self) -> str:
        file, kind = self.file, self.options.kind or self.file.kind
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

    def _data_columns(self, are_units: bool) -> BrainFile:
        """A table without the columns that are no data."""
        file, every = self.file, list(range(self.file.values.shape[1]))
        if are_units and (long := [label.name for label in file.labels if label.role == "unit" and label.varies]):
            raise InputError(
                f"{file.path}: its rows are told apart by {long[0]}. If each row is one unit's responses, pass "
                "--axes unit stimulus. Otherwise give each unit a column."
            )
        if are_units and self._names_stimuli(file.header):
            raise InputError(f"{file.path}: its columns are named as the stimuli are. Pass --axes unit stimulus.")
        if are_units and file.header and not self.options.units:
            kept = units_among(file.path, file.header)
        elif are_units and self.options.units:
            kept = units_named(file.path, file.header or list(map(str, every)), self.options.units)
        else:
            named = {name for label in file.labels for name in label.values}
            dropped = [n for n in describing(file.header or ()) if file.header and file.header[n] not in named]
            kept = every if self._names_stimuli(file.header) else [n for n in every if n not in dropped]
        for position in (position for position in kept if position in file.faults):
            raise InputError(file.faults[position])
        header = (
            [file.header[n] if file.header else str(n) for n in kept] if file.header or self.options.units else None
        )
        return replace(file, values=file.values[:, kept], header=header)

    def _names_stimuli(self, header: Sequence[str] | None) -> bool:
        if not header or all(map(str.isdecimal, header)):
            return False
        try:
            return bool(match_ids(header, self.run, self.level, ""))
        except InputError:
            return False

    def _units(self, values: NDArray[Any], labels: Sequence[Label]) -> tuple[list[str], Integers]:
        """Every unit's name, and which of them count."""
        file, count = self.file, values.shape[-1]
        distinct = [label for label in labels if not label.closed and len(set(label.values)) == count]
        distinct.sort(key=lambda label: label.role == "counter")
        names = distinct[0].values.tolist() if distinct else [str(n) for n in range(count)]
        if self.options.units:
            is_done = file.is_table and file.header == names
            return names, np.arange(count) if is_done else np.array(units_named(file.path, names, self.options.units))
        for end, rest in (
            ((0, slice(1, 9)), (count - 1, slice(-9, -1)))
            if not distinct and count > 1 and values.size == values.shape[-2] * count
            else ()
        ):
            column, others = (values[..., part].astype(float) for part in (end, rest))
            is_odd = (column % 1 == 0).all() and np.ptp(column) > 0 and (others % 1 != 0).any(-2).all()
            if is_odd or is_order(column.ravel()):
                others_named = f"{int(not end)}:{count - 1 - bool(end)}"
                raise InputError(
                    f"{file.path}: the {'last' if end else 'first'} column counts or numbers the rows, so it may be "
                    "ids "
                    f"or data.\nIf it holds ids, save a table that heads it 'id'. To leave it out, pass --units "
                    f"{others_named}. To count it, pass --units '*'."
                )
        return names, np.arange(count)

    def _square(self, values: NDArray[Any], axes: Axes, labels: dict[int, list[Label]], kind: str) -> Floats:
        """Symmetric matrices, from square or condensed ones. NaN in one triangle takes the other's value."""
        path, shape, values = self.file.path, self.file.values.shape, values.astype(float)
        if np.isinf(values).any():
            raise InputError(f"{path} holds infinite values. Write NaN where there is no value.")
        if "pair" in axes.names:
            if not (side := side_of(values.shape[-1])):
                raise InputError(
                    f"{path} has the shape {shape}: neither square, nor N(N−1)/2 pairs. Check --kind; in a table, "
                    "head a column of ids or row numbers 'id'."
                )
            return np.where(np.eye(side), np.nan, np.apply_along_axis(squareform, -1, values))
        if values.shape[-1] != values.shape[-2]:
            raise InputError(f"{path} has the shape {shape}, and a matrix of pairs must be square. Check --kind.")
        down, across = (labels[axis] for axis, name in enumerate(axes.names) if name == "stimulus")
        for rows, columns in itertools.product(
            *(
                [[name.casefold() for name in label.values] for label in side if not label.closed]
                for side in (down, across)
            )
        ):
            if sorted(rows) == sorted(columns) and len(set(rows)) == len(rows):
                values = values[..., [columns.index(name) for name in rows]]
                break
        if all(label.role == "counter" and label.values[0] in "01" for label in down):
            down += across
        if not is_symmetric(values, (-1, -2)):
            raise InputError(
                f"{path} holds a matrix that is not symmetric. Check --kind; fill both triangles, or write NaN in one; "
                "for condensed matrices, name the axes, such as --axes subject pair."
            )
        diagonal = np.diagonal(values, axis1=-1, axis2=-2)
        if np.allclose(diagonal, kind == "distance", atol=1e-6):
            other = "similarity" if kind == "distance" else "distance"
            notify(
                f"--kind {kind} looks wrong: the diagonal of {path} is {int(kind == 'distance')}, as for --kind "
                f"{other}."
            )
        return mean_of_present(np.stack([values, values.swapaxes(-1, -2)]))


def _joined(keys: Any) -> tuple[str, str]:
    """Several (group, subject) pairs as one."""
    groups, subjects = zip(("", ""), *keys, strict=True)
    return " ".join(filter(None, groups)), " ".join(filter(None, subjects))
