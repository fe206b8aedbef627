"""Reads a stack of images from an array, which is in memory or in a file."""

import math
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from invariscope.errors import InputError
from invariscope.io.arrays import is_numeric, pick_variable, read_variables
from invariscope.io.digests import digest, file_digest
from invariscope.stimuli.pixels import DecodedImage, Deep, check_size, checked_range, from_array, has_8_bits
from invariscope.stimuli.stimulus_list import Stimuli, Survey, check_count

CHANNELS = (1, 3, 4)


def is_stack(values: NDArray[Any], stacked: int = 0) -> bool:
    """Say whether an array could be a stack of images.

    `stacked` counts the leading axes that came from a cell array.
    """
    return is_numeric(values) and values.ndim - max(0, stacked - 1) in (3, 4) and values.ndim - stacked > 1


def read_array(
    source: Path | NDArray[Any],
    key: str | None,
    axes: str | None,
    pixel_range: tuple[float, float] | None,
    groups: int = 1,
) -> Stimuli:
    """Open an array's images as stimuli without categories, whose ids count from 0.

    `groups` is the number of equal, consecutive groups into which the caller will split the images.
    """
    if isinstance(source, Path):
        variable = pick_variable(
            source, read_variables(source), key, lambda variable: is_stack(variable.values, variable.stacked)
        )
        name = str(source)
        values = variable.values
        matlab = source.suffix.lower() == ".mat" and not variable.stacked
        if variable.stacked > 1:
            _check_groups(name, values.shape[: variable.stacked], groups)
            values = values.reshape(-1, *values.shape[variable.stacked :], order="F")
        axes = axes or ("NHWC"[: values.ndim] if variable.stacked else None)
    else:
        name = "The array"
        values = source
        matlab = False
        if not is_stack(values):
            raise InputError(f"The array must hold numbers along 3 or 4 axes, not {values.dtype} {values.shape}.")
    axes = _checked_axes(name, values.shape, axes or _find_axes(name, values.shape, matlab))
    order = [axes.index(axis) for axis in "NHWC" if axis in axes]
    count, height, width = (values.shape[axis] for axis in order[:3])
    check_count(count)
    check_size(name, height, width)
    whole = _reopener(source, values)
    black, white = _range(name, whole, pixel_range)

    survey = Survey()

    def checked_pixels(image: str) -> NDArray[Any]:
        """Read one image as (H, W, C), and refuse it if it has changed since it was first read."""
        one = np.expand_dims(_along(whole(), order[0], int(image)), order[0])
        pixels = np.array(one.transpose(order), order="C").reshape(height, width, -1)
        survey.note_digest(image, zlib.crc32(pixels.data).to_bytes(4), f"Image {image} of {name}")
        return pixels

    def picture(image: str) -> DecodedImage:
        """Read one image by its id, with the array's black and white."""
        return from_array(checked_pixels(image), black, white)

    def content(ids: Sequence[str]) -> str:
        """Survey the images with these ids, and return a digest of the array and of how it is read."""
        deep = False
        for pixels in map(checked_pixels, ids):
            deep = deep or (
                (pixels.dtype != np.uint8 or (black, white) != (0, 255)) and not has_8_bits(Deep(pixels, black, white))
            )
        survey.note((height, width), values.nbytes // count + 4 * height * width, deep)
        how = f"{key} {axes} {black} {white}".encode()
        if isinstance(source, Path) and isinstance(values, np.memmap):
            return digest([how, file_digest(source)])
        if not isinstance(values, np.ndarray):  # it may be far larger than the images that are used
            return digest([how, str(values.shape).encode(), *(survey.image_digests[image] for image in ids)])
        return digest([how, str(values.shape).encode(), *(digest([part.tobytes()]).encode() for part in values)])

    return Stimuli([str(i) for i in range(count)], [], picture, content, survey)


def _check_groups(name: str, grid: tuple[int, ...], groups: int) -> None:
    """Refuse a cell array whose rows could be the categories. It is read column by column, which would mix them."""
    if groups > 1 and (groups in grid[:-1] or grid[-1] % groups):
        raise InputError(
            f"{name} holds a cell array of {grid} images, whose rows or columns could be the {groups} categories.\n"
            "Pass --labels with one for each image, column by column, as MATLAB's images(:) lists them."
        )


def _reopener(source: object, values: NDArray[Any]) -> Callable[[], NDArray[Any]]:
    """Return a function that gives the array.

    A memory-mapped file is mapped anew each time, so that its pages are freed.
    """
    if isinstance(source, Path) and isinstance(values, np.memmap):
        return lambda: read_variables(source)[0].values
    return lambda: values


def _range(name: str, whole: Callable[[], NDArray[Any]], given: tuple[float, float] | None) -> tuple[float, float]:
    """Find the values of black and white, reading the array a part at a time. For bytes, one bright part settles it."""
    dtype = whole().dtype
    shape = whole().shape
    axis = len(shape) - 1 if isinstance(whole(), np.ndarray) and not whole().flags.c_contiguous else 0
    step = max(1, shape[axis] * 4_000_000 // math.prod(shape))
    low = np.inf
    high = -np.inf
    for start in range(0, shape[axis], step):
        part = _along(whole(), axis, slice(start, start + step))
        low, high = np.minimum(low, float(part.min())), np.maximum(high, float(part.max()))
        if dtype == np.uint8 and given in (None, (0, 255)) and high >= 8:
            break
    return checked_range(name, dtype, low, high, given)


def _along(values: NDArray[Any], axis: int, where: int | slice) -> NDArray[Any]:
    """Index one axis, which for an HDF5 dataset reads only that part."""
    return np.asarray(values[(*[slice(None)] * axis, where)])


def _find_axes(name: str, shape: tuple[int, ...], matlab: bool) -> str:
    """Infer the order of an image stack's axes, such as `NHWC`, from its shape. Refuse a shape with two readings."""
    if len(shape) == 4:
        usual = ["HWCN"] if matlab else ["NHWC", "NCHW"]
        fitting = [axes for axes in usual if shape[axes.index("C")] in CHANNELS]
        if len(fitting) == 1:
            return fitting[0]
    elif shape[2] != 3:  # else it may be one colour picture
        axes, other = ("HWN", "NHW") if matlab else ("NHW", "HWN")
        if shape[other.index("H")] == shape[other.index("W")] != shape[other.index("N")]:
            readings = (
                "For {} images of {}x{}, pass --image-axes {}.".format(*(shape[each.index(a)] for a in "NHW"), each)
                for each in (other, axes)
            )
            raise InputError(f"{name} has the shape {shape}, which has two readings.\n{' '.join(readings)}")
        return axes
    examples = "NHWC, NCHW or HWCN" if len(shape) == 4 else "NHW or HWN"
    raise InputError(
        f"{name} has the shape {shape}, which leaves the order of its axes in doubt.\n"
        f"Name it with --image-axes, such as {examples}."
    )


def _checked_axes(name: str, shape: tuple[int, ...], axes: str) -> str:
    """Return an order of axes after checking that it fits the array's shape."""
    if sorted(axes) != sorted("NHWC"[: len(shape)]):
        letters = ", ".join("NHWC"[: len(shape)])
        raise InputError(f"--image-axes {axes} does not fit {name} {shape}: give {letters}, each once.")
    if "C" in axes and shape[axes.index("C")] not in CHANNELS:
        raise InputError(f"--image-axes {axes} gives {name} {shape[axes.index('C')]} channels, not 1, 3 or 4.")
    return axes
