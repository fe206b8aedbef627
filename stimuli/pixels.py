"""Turns pixels of any type into a picture, and resizes pictures for a model."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from invariscope.config.preprocessing import Preprocessing
from invariscope.errors import InputError

MAX_PIXELS = 80_000_000
BACKGROUND = 128
"""The grey behind transparent pixels."""
DARK = 2**14
TOO_LARGE = f"passes the limit of {MAX_PIXELS:,} pixels an image. Scale it down."
_STRIP_PIXELS = 2**20


class Deep(NamedTuple):
    """A picture with more levels than 8 bits hold."""

    values: NDArray[Any]
    """The values as (H, W, C). The channels are grey or RGB, and perhaps alpha after them."""
    black: Any
    white: Any
    """The values that stand for black and for white. Each is one number, or one for each channel."""

    @property
    def size(self) -> tuple[int, int]:
        """The picture's (width, height), in the order that Pillow uses."""
        return self.values.shape[1], self.values.shape[0]

    def part(self, rows: slice) -> NDArray[np.float64]:
        """Return some rows of the picture, scaled so that black is 0 and white is 1."""
        return np.asarray((self.values[rows].astype(np.float64) - self.black) / (self.white - self.black))


DecodedImage = Image.Image | Deep
"""A decoded image. It is a Pillow image in 8-bit RGB wherever that loses nothing."""


class Fit(NamedTuple):
    """Says how pictures are brought to a model's size: whole, or if there is a crop fraction, their centre only."""

    size: tuple[int, int]
    resample: str
    crop_fraction: float | None
    squashes: bool = False
    rounds_down: bool = False

    @classmethod
    def of(cls, how: Preprocessing) -> "Fit":
        """Take from a model's preprocessing just what decides the resized pixels."""
        if how.fit != "crop" or (how.crop_squashes and how.crop_fraction == 1):
            return cls(how.size, how.resample, None)
        return cls(how.size, how.resample, how.crop_fraction, how.crop_squashes, how.crop_rounds_down)


def strips(height: int, width: int) -> Iterator[slice]:
    """Split a picture's rows into strips, so that converting a large picture needs no large temporary array."""
    step = max(1, _STRIP_PIXELS // max(1, width))
    return (slice(top, min(top + step, height)) for top in range(0, height, step))


def check_size(name: object, height: int, width: int) -> None:
    """Refuse an image with more pixels than the limit."""
    if height * width > MAX_PIXELS:
        raise InputError(f"{name} ({height}x{width}) {TOO_LARGE}")


def value_range(name: object, dtype: np.dtype[Any], low: float, high: float) -> tuple[float, float]:
    """Infer the values that stand for black and white from the dtype and the extremes. Refuse if they are in doubt."""
    if not (math.isfinite(low) and math.isfinite(high)):
        raise InputError(f"{name} holds NaN or infinite pixels. Replace them, for instance with mid-grey.")
    if low >= 0:
        if high <= 1 + 1e-6:  # also MATLAB's logical images, which come as uint8
            return 0, 1 if high or dtype != np.uint8 else 255
        if (dtype.kind, dtype.itemsize) == ("u", 2):
            check_not_dark(name, high)
            return 0, 65535
        if 8 <= high <= 255:  # a maximum between 1 and 8 is as likely an overshoot of 0…1
            return 0, 255
    raise InputError(
        f"{name} holds {dtype} values from {low:g} to {high:g}, so black and white are in doubt.\n"
        "Pass pixels that are not normalised, as uint8 or in 0…1. Or name the two values, "
        f"such as --pixel-range {math.floor(low)} {math.ceil(high)}. For a Dataset that is normalised for its "
        "model, pass --normalised."
    )


def checked_range(
    name: object, dtype: np.dtype[Any], low: float, high: float, given: tuple[float, float] | None
) -> tuple[float, float]:
    """Return the `given` black and white, after checking that the values lie between them. Without them, infer them."""
    if given is None:
        return value_range(name, dtype, low, high)
    slack = 1e-6 * (given[1] - given[0])
    if not given[0] - slack <= low <= high <= given[1] + slack:
        states_white = str(name).lower().endswith((".pgm", ".ppm"))
        advice = (
            " Such a file states its own white, which is read as 65535. Leave the flag out." if states_white else ""
        )
        raise InputError(f"{name} holds values from {low:g} to {high:g}, outside --pixel-range {given}.{advice}")
    return given


def check_not_dark(name: object, high: float) -> None:
    """Refuse 16-bit values that stay under a quarter of white, since cameras put 10, 12 or 14 bits into 16."""
    if 0 < high < DARK:
        white = 1 if high == 1 else 2 ** max(8, 2 * math.ceil(math.log2(high + 1) / 2)) - 1
        raise InputError(
            f"{name} has 16-bit values that reach only {high:g}, so white is in doubt.\nIf white is {white}, pass "
            f"--pixel-range 0 {white}. If the pictures are meant to be so dark, pass --pixel-range 0 65535."
        )


def from_array(pixels: NDArray[Any], black: Any, white: Any) -> DecodedImage:
    """Turn (H, W) or (H, W, C) values into a picture. Values on the 256 levels give the same as an 8-bit file would."""
    deep = Deep(pixels.reshape(*pixels.shape[:2], -1), black, white)
    plain = pixels.dtype == np.uint8 and np.array_equal((black, white), (0, 255))
    if not plain and not has_8_bits(deep):
        return deep
    image = Image.new("RGB", deep.size)
    for rows in strips(*pixels.shape[:2]):
        part = deep.values[rows] if plain else np.rint(255 * deep.part(rows)).astype(np.uint8)
        image.paste(to_rgb(Image.fromarray(part[:, :, 0] if part.shape[2] == 1 else part)), (0, rows.start))
    return image


def has_8_bits(deep: Deep) -> bool:
    """Say whether all of a picture's values lie on the 256 levels between its black and its white."""
    levels = (255 * deep.part(rows) for rows in strips(*deep.values.shape[:2]))
    return all(bool((abs(part - np.rint(part).clip(0, 255)) < 2e-3).all()) for part in levels)


def to_rgb(image: Image.Image) -> Image.Image:
    """Convert an 8-bit image to RGB, with grey behind transparent pixels.

    Pillow's `convert` shows what lies under them.
    """
    if image.mode == "RGB" and not image.has_transparency_data:
        return image
    result = Image.new("RGB", image.size)
    for rows in strips(image.height, image.width):
        part = image.crop((0, rows.start, image.width, rows.stop))
        if image.has_transparency_data:
            part = Image.alpha_composite(Image.new("RGBA", part.size, (*[BACKGROUND] * 3, 255)), part.convert("RGBA"))
        result.paste(part.convert("RGB"), (0, rows.start))
    return result


def fit(picture: DecodedImage, how: Fit) -> NDArray[Any]:
    """Resize a picture for a model, and return it as (H, W, 3).

    An 8-bit picture is resized in 8 bits, as it is when models are trained. A deeper one becomes float32 in 0…1.
    """
    if isinstance(picture, Image.Image):
        return _resized(picture, how)
    colours = 1 if picture.values.shape[2] < 3 else 3
    planes = np.stack([_resized(_plane(picture, channel), how) for channel in range(colours)], 2)
    return np.tile(planes if picture.size[::-1] == how.size else planes.clip(0, 1), 3 // colours)


def as_8_bits(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    """Round pixels in 0…1 to bytes. Pixels that are bytes already stay as they are."""
    return pixels if pixels.dtype == np.uint8 else np.rint(255 * pixels.clip(0, 1)).astype(np.uint8)


def _plane(deep: Deep, channel: int) -> Image.Image:
    """Make a floating-point Pillow image of one channel of a deep picture, with grey behind its transparent pixels."""
    plane = Image.new("F", deep.size)
    for rows in strips(*deep.values.shape[:2]):
        part = deep.part(rows)
        alpha = part[:, :, -1] if part.shape[2] % 2 == 0 else 1
        shown = alpha * part[:, :, channel] + (1 - alpha) * BACKGROUND / 255
        plane.paste(Image.fromarray(shown.astype(np.float32)), (0, rows.start))
    return plane


def _resized(image: Image.Image, how: Fit) -> NDArray[Any]:
    """Resize a Pillow image, and crop its centre if `how` says so, with the rounding of the model's own library."""
    height, width = how.size
    kernel = Image.Resampling[how.resample.upper()]
    if how.crop_fraction is None:
        return np.asarray(image.resize((width, height), kernel))
    tall, wide = (math.floor(side / how.crop_fraction + 1e-6) for side in how.size)
    if not how.squashes and tall * image.width >= wide * image.height:
        wide = tall * image.width // image.height
    elif not how.squashes:
        tall = wide * image.height // image.width
    check_size("A picture resized for --fit crop", tall, wide)
    top, left = (spare // 2 if how.rounds_down else round(spare / 2) for spare in (tall - height, wide - width))
    return np.asarray(image.resize((wide, tall), kernel).crop((left, top, left + width, top + height)))
