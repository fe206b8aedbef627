"""What each axis of the brain data is: from `--axes`, or from its shape where only one reading fits."""

import itertools
import math
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from invariscope.errors import InputError
from invariscope.readers.brain.brain_file import BrainFile, role_of
from invariscope.stats.condensed import STRIP_VALUES, side_of

UNNAMED = ""
"""The name of a leading axis that `--axes` has not named. The file's labels may still say what it is."""
NAMED_LEADING = ("group", "subject", "repeat", "time")
LEADING = (*NAMED_LEADING, UNNAMED)
"""The axes that come before those of the stimuli and the units."""
_DATA = ("stimulus", "unit", "pair")
OR_TIME = "An axis of times is called time or, with its first and last, as in time=-100..890ms."
_TYPED_TIMES = re.compile(r"(?<!\S)(times?=(?:, +|\S)+(?: (?:ms|s)(?!\S))?)", re.IGNORECASE)


class Axes(NamedTuple):
    """What each axis of a file's array is."""

    names: list[str]
    """The name of each axis, in the file's order. An axis of length 1 that has no other name is a `repeat`."""
    groups: list[str]
    """The names that `--axes` gives to the groups, as in `area=V1,LM`."""
    times: str = ""
    """What follows `time=` in `--axes`."""

    def arranged(self, values: NDArray[Any]) -> NDArray[Any]:
        """Transpose the values so that the leading axes come first, then the stimuli, and the units last."""
        return values.transpose(
            sorted(range(values.ndim), key=lambda axis: (self.names[axis] in _DATA, self.names[axis] == "unit"))
        )

    def words(self, shape: Sequence[int]) -> str:
        """Describe the axes with their lengths, as in `subject (4) × stimulus (92) × stimulus (92)`."""
        return " × ".join(
            f"{'area' if name == 'group' else name} ({length:,})"
            for name, length in zip(self.names, shape, strict=True)
            if length > 1 or name in _DATA
        )


def is_symmetric(values: NDArray[Any], axes: tuple[int, int], is_exact: bool = False) -> bool:
    """Say whether values are symmetric in two axes, to four digits.

    NaN on one side of the diagonal agrees with anything. If `is_exact` is set, both sides must be the same, also in
    their NaN.
    """
    side = values.shape[axes[0]]
    if side != values.shape[axes[1]]:
        return False
    matrices = np.moveaxis(np.asarray(values), axes, (-2, -1))
    step = max(64, math.isqrt(STRIP_VALUES * side**2 // max(1, values.size)) // 2)
    tolerance = None
    for down, across in itertools.combinations_with_replacement(range(0, side, step), 2):
        above = matrices[..., down : down + step, across : across + step]
        below = matrices[..., across : across + step, down : down + step].swapaxes(-1, -2)
        if np.array_equal(above, below) or np.array_equal(above, below, equal_nan=True):
            continue
        if tolerance is None:
            tolerance = 1e-4 * max(abs(float(end.reduce(values, None))) for end in (np.fmin, np.fmax))
        if is_exact or (abs(above.astype(float) - below) > tolerance).any():
            return False
    return True


def parse_axes(axes: Sequence[str] | None) -> Axes | None:
    """Read the words of `--axes` as the names of axes and of groups. Refuse unknown or repeated names."""
    if axes is None:
        return None
    words = [word for axis in axes for word in _words_in(axis)]
    roles = [role_of(word.partition("=")[0]) for word in words]
    names = ["group" if "=" in word and role != "time" else role for word, role in zip(words, roles, strict=True)]
    lists = {name: word.partition("=")[2] for name, word in zip(names, words, strict=True) if "=" in word}
    groups = [name.strip() for name in lists["group"].split(",")] if "group" in lists else []
    twice = any(names.count(name) > (2 if name == "stimulus" else 1) for name in names if name != "unit")
    if twice or set(names) - {*NAMED_LEADING, *_DATA} or len(set(groups) - {""}) < len(groups):
        raise InputError(
            f"--axes {' '.join(axes)}: name each axis as subject, repeat, time, stimulus, unit or pair, or with its "
            "groups' distinct names, such as area=V1,LM. Only unit may name several."
        )
    return Axes(names, groups, lists.get("time", "").strip())


def _words_in(text: str) -> list[str]:
    """Split one value of `--axes` into the axes that it names. The names of areas may hold spaces.

    >>> _words_in("subject time=-100..890 ms pair"), _words_in("area=left V1,right V1")
    (['subject', 'time=-100..890 ms', 'pair'], ['area=left V1,right V1'])
    """
    parts = [part.strip() for part in _TYPED_TIMES.split(text)]
    return [word for part in parts for word in ([part] if "=" in part else part.replace(",", " ").split())]


def axes_from_dimensions(file: BrainFile) -> Axes | None:
    """Name the axes after the file's own dimensions, if each of those that are longer than 1 says what it is.

    A dimension along which the images are named is that of the stimuli. If none is, Brain-Score's `presentation` is.
    """
    if len(file.dimensions) != file.values.ndim:
        return None
    roles = [role_of(re.sub(r"[_ ]?\d$|s$|_[abij]$", "", name)) or role_of(name) for name in file.dimensions]
    naming = [label.axis for label in file.labels if label.role == "stimulus" and label.axis is not None]
    if "stimulus" not in roles and len(set(naming)) == 1:
        roles[naming[0]] = "stimulus"
    elif "stimulus" not in roles and "presentation" in file.dimensions:
        roles[file.dimensions.index("presentation")] = "stimulus"
    names = []
    for role, length in zip(roles, file.values.shape, strict=True):
        if length > 1 and role not in (*NAMED_LEADING, *_DATA):
            return None
        names.append(role if length > 1 or role in _DATA else "repeat")
    in_data = sorted(set(names) & set(_DATA))
    is_whole = in_data in (["stimulus", "unit"], ["pair"]) or names.count("stimulus") == 2
    return Axes(names, []) if is_whole else None


def with_one_axis_of_units(file: BrainFile, given: Axes | None) -> tuple[BrainFile, Axes | None]:
    """Flatten the axes that `--axes` calls unit, such as those of a volume, into the last."""
    if not given or given.names.count("unit") < 2 or not (names := _laid_over(file.values.shape, given.names)):
        return file, given
    order = sorted(range(len(names)), key=lambda axis: names[axis] == "unit")
    others = [name for name in names if name != "unit"]
    values = file.values.transpose(order)
    volume = values.shape[len(others) :]
    labels = [
        old_label._replace(values=old_label.values.ravel()) if old_label.values.shape == volume else old_label
        for old_label in file.labels
    ]
    flat = replace(file, values=values.reshape(*values.shape[: len(others)], -1), labels=labels)
    return flat, given._replace(names=[*others, "unit"])


def name_axes(file: BrainFile, kind: str, given: Axes | None, counts: Collection[int], has_ids: bool) -> Axes:
    """Name every axis of a file, from `--axes` as far as it goes and otherwise from the shape. Refuse what is in doubt.

    Args:
        file: the data.
        kind: `responses`, `similarity` or `distance`.
        given: what `--axes` says, if it was given.
        counts: the numbers of stimuli that the file could be about, by its ids or else by the run.
        has_ids: whether those counts come from ids.
    """
    shape = file.values.shape
    named = given.names if given else []
    if set(named) & set(_DATA):
        data = sorted(name for name in named if name in _DATA)
        if data not in ([["stimulus", "unit"]] if kind == "responses" else [["stimulus"] * 2, ["stimulus"], ["pair"]]):
            wanted = "stimulus and unit" if kind == "responses" else "stimulus twice, or pair"
            raise InputError(
                f"--axes: for {kind}, name all the axes, with {wanted} among them, or only the axes before those."
            )
        names = _laid_over(shape, ["pair" if name == "stimulus" and len(data) == 1 else name for name in named])
        if names is None:
            raise InputError(f"--axes names {len(named)} axes, and {file.path} has the shape {shape}.")
        return (given or Axes([], []))._replace(names=names)

    places = _responses_at(file, given, counts, has_ids) if kind == "responses" else _matrices_at(file, given, counts)
    lengths = [length for axis, length in enumerate(shape) if axis not in places]
    several = sum(length > 1 for length in lengths)
    leading = _laid_over(lengths, named if given else [UNNAMED] if several else [])
    if leading is None:
        example = {0: "subject", 1: "subject", 2: "subject repeat"}.get(several, "area=NAME,NAME… subject repeat")
        advice = (
            f"Name each with --axes, in order, such as: --axes {example}\n{OR_TIME}" if several else "Leave --axes out."
        )
        raise InputError(
            f"{file.path} has the shape {shape}, with {several} axes beside those of the stimuli.\n{advice}"
        )
    rest = iter(leading)
    return (given or Axes([], []))._replace(names=[places.get(axis) or next(rest) for axis in range(len(shape))])


def _laid_over(lengths: Sequence[int], names: Sequence[str]) -> list[str] | None:
    """Give the names to the axes, or else to just those longer than 1. If their numbers fit neither way, give None."""
    if len(names) == len(lengths):
        return list(names)
    rest = iter(names)
    return (
        [next(rest) if length > 1 else "repeat" for length in lengths]
        if len(names) == sum(n > 1 for n in lengths)
        else None
    )


def _responses_at(file: BrainFile, given: Axes | None, counts: Collection[int], has_ids: bool) -> dict[int, str]:
    """Find which axes of responses are the stimuli and the units. By default they are the last two, in that order.

    The ids may show that they are the other way round. Any further axis must be named, or have a label.
    """
    shape = file.values.shape
    if len(shape) < 2:
        raise InputError(f"{file.path} has the shape {shape}. Responses must be stimuli × units.")
    has_names = any(not name.isdecimal() for name in file.header or ())
    if file.leading == 0 or (file.is_table and (has_ids or has_names)):
        return {0: "stimulus", 1: "unit"}
    long = [axis for axis, length in enumerate(shape) if length > 1]
    *before, rows, columns = long if len(long) > 1 + len(given.names if given else ()) else range(len(shape))
    labelled = {label.values.size for label in file.labels if label.role in NAMED_LEADING} - {
        shape[rows],
        shape[columns],
    }
    if given or all(shape[axis] in {1, *labelled} for axis in before):
        if shape[columns] in counts and shape[rows] not in counts and has_ids and not before:
            return {columns: "stimulus", rows: "unit"}
        if shape[columns] not in counts and (shape[rows] in counts or not set(shape) & set(counts)):
            return {rows: "stimulus", columns: "unit"}
    raise InputError(f"{file.path} has the shape {shape}, which leaves its axes in doubt.\n{readings(file, counts)}")


def readings(file: BrainFile, counts: Collection[int]) -> str:
    """List each way to read a file's responses as its `--axes`. Those with more units come first.

    Time is offered for an axis as long as the file's times. Without any, it is offered for the last, as in MNE.
    """
    shape = file.values.shape
    long = [axis for axis, length in enumerate(shape) if length > 1]
    n_times = {label.values.size for label in file.labels if label.role == "time"}
    timed = [axis for axis in long if shape[axis] in n_times]
    found = []
    for stimuli in [axis for axis in long if shape[axis] in counts] or long:
        others = sorted((axis for axis in long if axis != stimuli), key=lambda axis: -shape[axis])
        if len(others) < 4:
            for units in others:
                for words in itertools.permutations(["repeat", "subject", "time"], len(others) - 1):
                    rest = [axis for axis in others if axis != units]
                    if "time" not in words or rest[words.index("time")] in (timed or long[-1:]):
                        found.append({stimuli: "stimulus", units: "unit"} | dict(zip(rest, words, strict=True)))
        if len(others) > 1:  # all other axes together may be a volume of units
            found.append({stimuli: "stimulus"} | dict.fromkeys(others, "unit"))
    found.sort(key=lambda names: ("time" in names.values()) != bool(timed))
    lines = [f"  --axes {' '.join(names[axis] for axis in long)}" for names in found]
    return "\n".join(
        [
            "Name every axis in its order. Several that are called unit are one volume.",
            *lines,
            *([OR_TIME] if long[2:] else []),
        ]
    )


def _matrices_at(file: BrainFile, given: Axes | None, counts: Collection[int]) -> dict[int, str]:
    """Find which axes hold the matrices: square or condensed, and last as in NumPy or first as in MATLAB.

    A reading whose number of stimuli fits the run comes before any other.
    """
    values = file.values
    last = file.values.ndim - 1
    square = dict.fromkeys((last - 1, last), "stimulus")
    pairs = {last: "pair"}
    if file.leading is not None:
        return square if values.ndim - file.leading == 2 else pairs
    is_square = last > 0 and values.shape[-1] == values.shape[-2] and not (given and len(given.names) == last)
    ways = []  # each reading's axes, and the number of stimuli that it implies
    if is_square and is_symmetric(values, (-1, -2)):
        ways.append((square, values.shape[-1]))
    if last > 1 and is_symmetric(values, (0, 1)):
        ways.append(({0: "stimulus", 1: "stimulus"}, values.shape[0]))
    if not is_square:
        ways.append((pairs, side_of(values.shape[-1])))
    if not is_square and last == 1:
        ways.append(({0: "pair"}, side_of(values.shape[0])))
    possible = [places for places, side in sorted(ways, key=lambda way: way[1] not in counts) if side > 2]
    return possible[0] if possible else square if is_square else pairs
