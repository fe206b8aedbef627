"""Any picture to 8-bit RGB, and from there to a model's size."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from invariscope.errors import InputError, blaming
from invariscope.io.digests import digest, file_digest

MAX_PIXELS = 80_000_000
BACKGROUND = (128, 128, 128, 255)
SUFFIXES = frozenset(
    [".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".webp", ".bmp", ".gif", ".ppm", ".pgm", ".avif"]
)
_ADVICE = "Replace the file, or take it out of the stimuli."
_TOO_LARGE = f"passes the limit of {MAX_PIXELS:,} pixels an image. Scale it down."


def check_size(name: object, height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise InputError(f"{name} ({height}x{width}) {_TOO_LARGE}")


def value_range(name: object, dtype: np.dtype[Any], low: float, high: float) -> tuple[float, float]:
    """The values that stand for black and white, where the type and the extremes leave no doubt."""
    if not (math.isfinite(low) and math.isfinite(high)):
        raise InputError(f"{name} holds NaN or infinite pixels. Replace them, for instance with mid-grey.")
    if dtype == np.uint8:
        return 0, 255
    if low >= 0:
        if dtype == np.uint16:
            if high > 255:
                return 0, 65535
        elif dtype.kind in "fb" and high <= 1 + 1e-6:
            return 0, 1
        elif 8 <= high <= 255:  # a maximum between 1 and 8 is as likely an overshoot of 0…1
            return 0, 255
    raise InputError(
        f"{name} holds {dtype} values from {low:g} to {high:g}, so black and white are in doubt.\n"
        "Pass pixels that are not normalised, as uint8 or in 0…1. For an array or a Dataset, "
        "--pixel-range names the two values, such as --pixel-range -1 1."
    )


def from_array(pixels: NDArray[Any], black: float, white: float) -> Image.Image:
    """(H, W) or (H, W, C) values to 8-bit RGB."""
    if pixels.dtype != np.uint8 or (black, white) != (0, 255):
        pixels = np.rint((pixels.astype(np.float64) - black) * (255 / (white - black))).astype(np.uint8)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[:, :, 0]
    return to_rgb(Image.fromarray(np.array(pixels, order="C")), "the array")


def to_rgb(image: Image.Image, name: object) -> Image.Image:
    """Pillow's own `convert` clips deep images to white, and shows what lies under transparent pixels."""
    if image.mode.startswith("I;16"):
        return from_array(np.asarray(image), 0, 65535)
    if image.mode in ("I", "F"):
        values = np.asarray(image)
        low, high = float(values.min()), float(values.max())
        sixteen_bits = image.mode == "I" and low >= 0 and 255 < high <= 65535
        return from_array(values, *((0, 65535) if sixteen_bits else value_range(name, values.dtype, low, high)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, BACKGROUND), image.convert("RGBA"))
    return image.convert("RGB")


def read_file(path: Path) -> Image.Image:
    with blaming(f"Cannot read the image {path}", _ADVICE), Image.open(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return to_rgb(image, path)


def check_files(folder: Path, ids: Sequence[str]) -> str:
    """Refuse what a header shows to be unusable, and digest the rest."""
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return digest(_checked_digest(folder / name) for name in ids)


def _checked_digest(path: Path) -> bytes:
    with blaming(f"Cannot read the image {path}", _ADVICE):
        try:
            image = Image.open(path)
        except Image.DecompressionBombError:
            raise InputError(f"{path} {_TOO_LARGE}") from None
        with image:
            check_size(path, image.height, image.width)
            # A camera's MPO is a JPEG followed by its preview.
            if image.format != "MPO" and getattr(image, "is_animated", False):
                raise InputError(f"{path} holds several pages or frames. Save each as a file of its own.")
            image.verify()
        return file_digest(path)


def fit(image: Image.Image, size: tuple[int, int], resample: str, crop_fraction: float | None) -> NDArray[np.uint8]:
    """Resize in 8 bits to (H, W, 3): the whole picture, or with a crop fraction its centre."""
    height, width = size
    kernel = Image.Resampling[resample.upper()]
    if crop_fraction is None:
        return np.asarray(image.resize((width, height), kernel))
    tall, wide = (math.floor(side / crop_fraction + 1e-6) for side in size)
    if tall * image.width >= wide * image.height:
        wide = tall * image.width // image.height
    else:
        tall = wide * image.height // image.width
    check_size("A picture resized for --fit crop", tall, wide)
    top, left = round((tall - height) / 2), round((wide - width) / 2)
    return np.asarray(image.resize((wide, tall), kernel).crop((left, top, left + width, top + height)))
