"""What each axis of the brain data is: from `--axes`, or from its shape where only one reading fits."""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from invariscope.analysis.brain.records import BrainFile, role_of
from invariscope.errors import InputError, notify

UNNAMED = ""
LEADING = ("group", "subject", "repeat", UNNAMED)
_DATA = ("stimulus", "unit", "pair")


class Axes(NamedTuple):
    names: list[str]
    """Of the file's axes. One of length 1 that has no other name is a `repeat`."""
    groups: list[str]
    """As `--axes` calls them, if it does."""

    def arranged(self, values: NDArray[Any]) -> NDArray[Any]:
        """A view with the leading axes first."""
        return values.transpose(
            sorted(range(values.ndim), key=lambda axis: (self.names[axis] in _DATA, self.names[axis] == "unit"))
        )

    def words(self, shape: Sequence[int]) -> str:
        return " × ".join(
            f"{name or 'subject'} ({length:,})"
            for name, length in zip(self.names, shape, strict=True)
            if length > 1 or name in _DATA
        )


def side_of(pairs: int) -> int:
    """Of the matrix that has so many pairs; 0 if there is none."""
    side = (1 + math.isqrt(1 + 8 * pairs)) // 2
    return side if side * (side - 1) // 2 == pairs else 0


def is_symmetric(values: NDArray[Any], axes: tuple[int, int]) -> bool:
    """NaN on one side of the diagonal agrees with anything."""
    if values.shape[axes[0]] != values.shape[axes[1]]:
        return False
    values = values.astype(float, copy=False)
    return not (abs(values - values.swapaxes(*axes)) > 1e-4 * np.nanmax(abs(values), initial=0)).any()


def parse_axes(axes: Sequence[str] | None) -> Axes | None:
    if axes is None:
        return None
    words = [word for axis in axes for word in ([axis] if "=" in axis else axis.replace(",", " ").split())]
    names = ["group" if "=" in word else role_of(word) for word in words]
    groups = [name.strip() for word in words if "=" in word for name in word.partition("=")[2].split(",")]
    twice = any(names.count(name) > (2 if name == "stimulus" else 1) for name in names)
    if twice or set(names) - {*LEADING[:3], *_DATA} or len(set(groups) - {""}) < len(groups):
        raise InputError(
            f"--axes {' '.join(axes)}: name each axis once, as subject, repeat, stimulus, unit or pair, or with its "
            "groups' distinct names, such as area=V1,LM."
        )
    return Axes(names, groups)


def name_axes(file: BrainFile, kind: str, given: Axes | None, counts: Collection[int]) -> Axes:
    """`counts` are the numbers of stimuli that the file could be about."""
    shape, named = file.values.shape, given.names if given else []
    if set(named) & set(_DATA):
        data = sorted(name for name in named if name in _DATA)
        if data not in ([["stimulus", "unit"]] if kind == "responses" else [["stimulus"] * 2, ["stimulus"], ["pair"]]):
            wanted = "stimulus and unit" if kind == "responses" else "stimulus twice, or pair"
            raise InputError(f"--axes: for {kind}, name only the leading axes, or all with {wanted} among them.")
        names = _laid_over(shape, ["pair" if name == "stimulus" and len(data) == 1 else name for name in named])
        if names is None:
            raise InputError(f"--axes names {len(named)} axes, and {file.path} has the shape {shape}.")
        return Axes(names, given.groups if given else [])

    places = _responses_at(file, given, counts) if kind == "responses" else _matrices_at(file, given, counts)
    lengths = [length for axis, length in enumerate(shape) if axis not in places]
    several = sum(length > 1 for length in lengths)
    leading = _laid_over(lengths, named if given else [UNNAMED] * min(1, several))
    if leading is None:
        example = " ".join(
            ["area=" + ",".join(f"A{n + 1}" for n in range(lengths[0] if lengths else 0)), "subject", "repeat"][
                3 - min(3, several) :
            ]
            if several > 1
            else ["subject"]
        )
        advice = f"Name each with --axes, in order, such as: --axes {example}" if several else "Leave --axes out."
        raise InputError(
            f"{file.path} has the shape {shape}, with {several} axes beside those of the stimuli.\n{advice}"
        )
    rest = iter(leading)
    return Axes([places.get(axis) or next(rest) for axis in range(len(shape))], given.groups if given else [])


def _laid_over(lengths: Sequence[int], names: Sequence[str]) -> list[str] | None:
    """A name for each axis, or for each that is longer than 1."""
    if len(names) == len(lengths):
        return list(names)
    rest = iter(names)
    return (
        [next(rest) if length > 1 else "repeat" for length in lengths]
        if len(names) == sum(n > 1 for n in lengths)
        else None
    )


def _responses_at(file: BrainFile, given: Axes | None, counts: Collection[int]) -> dict[int, str]:
    shape = file.values.shape
    if len(shape) < 2:
        raise InputError(f"{file.path} has the shape {shape}. Responses must be stimuli × units.")
    if (
        shape[-2] not in counts
        and file.leading is None
        and not file.is_table
        and (advice := other_order(shape, counts))
    ):
        raise InputError(f"{file.path} has the shape {shape}, and responses are read as stimuli × units. {advice}")
    doubt = sum(length > 1 for length in shape[:-2]) and not given
    if doubt or (shape[-1] == shape[-2] and not file.labels and not file.header):
        names = " ".join([*["subject"] * (len(shape) > 2), "stimulus", "unit"])
        notify(
            f"{file.path} {shape} is read as --axes {names}. If that is wrong, name every axis in its order, "
            "such as --axes unit stimulus" + " repeat" * (len(shape) > 2) + "."
        )
    return {len(shape) - 2: "stimulus", len(shape) - 1: "unit"}


def other_order(shape: Sequence[int], counts: Collection[int]) -> str:
    """Advice, if another axis of these responses fits the stimuli."""
    fitting = [axis for axis, length in enumerate(shape) if length in counts]
    if not fitting or len(shape) > 4:
        return ""
    others = sorted((axis for axis in range(len(shape)) if axis != fitting[-1]), key=lambda axis: -shape[axis])
    names = {fitting[-1]: "stimulus"} | dict(zip(others, ("unit", "repeat", "subject"), strict=False))
    return f"Name every axis in its order, such as: --axes {' '.join(names[axis] for axis in range(len(shape)))}"


def _matrices_at(file: BrainFile, given: Axes | None, counts: Collection[int]) -> dict[int, str]:
    """Square or condensed, and last as in NumPy or first as in MATLAB."""
    values, last = file.values, file.values.ndim - 1
    square_last, pairs_last = dict.fromkeys((last - 1, last), "stimulus"), {last: "pair"}
    if file.leading is not None:
        return square_last if values.ndim - file.leading == 2 else pairs_last
    is_square = last > 0 and values.shape[-1] == values.shape[-2]
    if is_square and not (given and len(given.names) == last):
        usual = [(square_last, values.shape[-1] if is_symmetric(values, (-1, -2)) else 0)]
    else:
        usual = [(pairs_last, side_of(values.shape[-1]))]
    matlab = [({0: "stimulus", 1: "stimulus"}, values.shape[0] if last > 1 and is_symmetric(values, (0, 1)) else 0)]
    matlab += [({0: "pair"}, side_of(values.shape[0]) if last == 1 and not is_square else 0)]
    readings = [(places, side) for places, side in (*usual[:is_square], matlab[0], *usual, matlab[1]) if side > 2]
    return next(
        (places for places, side in readings if side in counts),
        readings[0][0] if readings and not is_square else usual[0][0],
    )
