"""A stack of images in an array."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from invariscope.errors import InputError, notify
from invariscope.io.arrays import is_numeric, read_variable
from invariscope.io.digests import digest, file_digest
from invariscope.stimuli.pixels import check_size, from_array, value_range
from invariscope.stimuli.records import Stimuli, check_count

CHANNELS = (1, 3, 4)


def is_stack(values: NDArray[Any]) -> bool:
    return is_numeric(values) and values.ndim in (3, 4)


def read_array(
    source: Path | NDArray[Any], key: str | None, axes: str | None, pixel_range: tuple[float, float] | None
) -> Stimuli:
    """The images, without categories. Their ids count from 0."""
    if isinstance(source, Path):
        variable = read_variable(source, key, is_stack)
        name, values = str(source), variable.values
        matlab = source.suffix.lower() == ".mat" and not variable.stacked
    else:
        name, values, matlab = "The array", source, False
        if not is_stack(values):
            raise InputError(f"The array must hold numbers along 3 or 4 axes, not {values.dtype} {values.shape}.")
    axes = _checked_axes(name, values.shape, axes or _find_axes(name, values.shape, matlab))
    order = [axes.index(axis) for axis in "NHWC" if axis in axes]
    count, height, width = (values.shape[axis] for axis in order[:3])
    check_count(count)
    check_size(name, height, width)
    whole = _reopener(source, values)
    black, white = _range(name, whole, pixel_range)

    def content(ids: Sequence[str]) -> str:
        how = f"{key} {axes} {black} {white}".encode()
        if isinstance(source, Path) and isinstance(values, np.memmap):
            return digest([how, file_digest(source)])
        return digest([how, str(values.shape).encode(), *(digest([part.tobytes()]).encode() for part in values)])

    return Stimuli(
        [str(i) for i in range(count)],
        [],
        lambda i: from_array(whole().transpose(order)[int(i)], black, white),
        content,
    )


def _reopener(source: object, values: NDArray[Any]) -> Callable[[], NDArray[Any]]:
    """A map that stayed open would keep every page that was read in this process's resident memory."""
    if isinstance(source, Path) and isinstance(values, np.memmap):
        return lambda: np.load(source, mmap_mode="r")
    return lambda: values


def _range(name: str, whole: Callable[[], NDArray[Any]], given: tuple[float, float] | None) -> tuple[float, float]:
    dtype, size = whole().dtype, whole().size
    if dtype == np.uint8 and given is None:
        return 0, 255
    axis = 0 if whole().flags.c_contiguous else whole().ndim - 1
    length = whole().shape[axis]
    step = max(1, length * 4_000_000 // size)
    parts = (whole().swapaxes(0, axis)[start : start + step] for start in range(0, length, step))
    extremes = np.array([(part.min(), part.max()) for part in parts], float)
    return checked_range(name, dtype, extremes.min(), extremes.max(), given)


def checked_range(
    name: str, dtype: np.dtype[Any], low: float, high: float, given: tuple[float, float] | None
) -> tuple[float, float]:
    if given is None:
        return value_range(name, dtype, low, high)
    slack = 1e-6 * (given[1] - given[0])
    if not given[0] - slack <= low <= high <= given[1] + slack:
        raise InputError(f"{name} holds values from {low:g} to {high:g}, outside --pixel-range {given}.")
    return given


def _find_axes(name: str, shape: tuple[int, ...], matlab: bool) -> str:
    if len(shape) == 4:
        usual = ["HWCN"] if matlab else ["NHWC", "NCHW"]
        fitting = [axes for axes in usual if shape[axes.index("C")] in CHANNELS]
        if len(fitting) == 1:
            return fitting[0]
    elif shape[2] != 3:  # else it may be one colour picture
        axes, other = ("HWN", "NHW") if matlab else ("NHW", "HWN")
        if shape[other.index("H")] == shape[other.index("W")] != shape[other.index("N")]:
            count = shape[axes.index("N")]
            notify(f"{name} {shape} is read as {count} images ({axes}). If not so, pass --image-axes {other}.")
        return axes
    examples = "NHWC, NCHW or HWCN" if len(shape) == 4 else "NHW or HWN"
    raise InputError(
        f"{name} has the shape {shape}, which leaves the order of its axes in doubt.\n"
        f"Name it with --image-axes, such as {examples}."
    )


def _checked_axes(name: str, shape: tuple[int, ...], axes: str) -> str:
    if sorted(axes) != sorted("NHWC"[: len(shape)]):
        letters = ", ".join("NHWC"[: len(shape)])
        raise InputError(f"--image-axes {axes} does not fit {name} {shape}: give {letters}, each once.")
    if "C" in axes and shape[axes.index("C")] not in CHANNELS:
        raise InputError(f"--image-axes {axes} gives {name} {shape[axes.index('C')]} channels, not 1, 3 or 4.")
    return axes
