"""Decodes image files to the pixels that a viewer would show."""

import hashlib
import io
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from invariscope.errors import InputError, as_input_error
from invariscope.io.digests import digest
from invariscope.io.threads import in_parallel
from invariscope.stimuli import pixels
from invariscope.stimuli.pixels import DecodedImage
from invariscope.stimuli.stimulus_list import Stimuli, Survey

SUFFIXES = frozenset(
    [".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".webp", ".bmp", ".gif", ".ppm", ".pgm", ".avif"]
)
_ADVICE = "Replace the file, or take it out of the stimuli."
_SAMPLED = 32
_BITS = 258
_PHOTOMETRIC = 262
_WHITE_IS_ZERO = 0
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}

PixelRange = tuple[float, float] | None
Ends = Callable[[], tuple[float, float]]


def from_files(
    place: Path,
    ids: Sequence[str],
    labels: Sequence[str],
    pixel_range: PixelRange,
    opener: Callable[[str], IO[bytes]] | None = None,
) -> Stimuli:
    """Open image files as stimuli.

    Each id is a path relative to `place`, unless an `opener` is given to open the ids.
    """
    survey = Survey()
    lock = threading.Lock()
    opened = opener or (lambda name: (place / name).open("rb"))

    def note_digest_of(name: str, file: Any) -> bytes:
        """Return an open file's digest, and refuse the file if it has changed since it was first read."""
        file.seek(0)
        return survey.note_digest(name, hashlib.file_digest(file, "sha256").digest(), place / name)

    def unscaled_ends(name: str) -> tuple[float, float] | None:
        """Find the least and the greatest value of a file whose format has no white. Others are not decoded."""
        with suppress(Exception), opened(name) as file:  # a damaged file is refused if it is among the stimuli
            if _has_no_white(image := Image.open(file)):
                values = _upright_values(image, None)
                return (float(values.min()), float(values.max())) if np.isfinite(values).all() else None
        return None

    @cache
    def ends_of_set() -> tuple[float, float]:
        """Find the extremes of all such files together, so that a dim one stays dim."""
        lows, highs = zip(*filter(None, map(unscaled_ends, ids)), strict=True)
        return min(lows), max(highs)

    def locked_ends() -> tuple[float, float]:
        """Let one thread find those extremes while the others wait."""
        with lock:
            return ends_of_set()

    def picture(name: str) -> DecodedImage:
        """Decode the image with this id."""
        with as_input_error(f"Cannot read the image {place / name}", _ADVICE), opened(name) as file:
            data = file.read()  # in one piece, so that the bytes that are checked are those that are decoded
            survey.note_digest(name, hashlib.sha256(data).digest(), place / name)
            return decode(lambda: Image.open(io.BytesIO(data)), place / name, pixel_range, locked_ends)

    def inspect(name: str) -> tuple[bytes, bool]:
        """Check an image's header without decoding it. Return its digest, and whether it has more than 8 bits."""
        with as_input_error(f"Cannot read the image {place / name}", _ADVICE), opened(name) as file:
            size, cost, deep = _checked_header(file, place / name)
            survey.note(size, cost + file.seek(0, 2), deep)
            return note_digest_of(name, file), deep

    def content(names: Sequence[str]) -> str:
        """Check all these images' headers and a sample's range of values, and return one digest of the files."""
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            digests, depths = zip(*in_parallel(inspect, names), strict=True)
        deep = [name for name, is_deep in zip(names, depths, strict=True) if is_deep]
        sample = (deep or names)[:: len(deep or names) // _SAMPLED + 1]
        if not deep:
            _check_8_bits(place, (picture(name) for name in sample), pixel_range)
        elif not pixel_range:
            pixels.check_not_dark(f"A sample of {place}", _brightest_of_16_bits(picture(name) for name in sample))
        return digest([*digests, *([str(pixel_range).encode()] if pixel_range else [])])

    return Stimuli(ids, labels, picture, content, survey)


def decode(
    opened: Callable[[], Image.Image], name: object, pixel_range: PixelRange = None, ends_of_set: Ends | None = None
) -> DecodedImage:
    """Decode an image file, upright and at its full depth. `opened` opens the file, and may be called twice.

    Pillow alone would lose levels: its `convert` clips 16-bit grey to white, and its decoders keep only 8 bits of
    16-bit colour. Where the format has no white, that follows from `ends_of_set`, or else from the file's own values.
    """
    image = opened()
    if _is_deep_colour(image):
        values, top = _deep_colour(image, opened)
    elif image.mode.startswith(("I", "F")):
        tags = getattr(image, "tag_v2", {})
        top = 0 if _has_no_white(image) else 2 ** tags.get(_BITS, [16])[0] - 1
        clear = image.info.get("transparency")
        inverted = tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO
        values = _upright_values(image, "u2" if top else None)
        if not top and not pixel_range:
            top = _white_of(name, values, ends_of_set)
        if clear is not None:
            opaque = np.uint16(pixel_range[1] if pixel_range else top)
            values = np.dstack([values, np.where(values == clear, 0, opaque)])
        if inverted:
            return pixels.from_array(values, *_range(name, values, top, pixel_range)[::-1])
    else:
        ImageOps.exif_transpose(image, in_place=True)
        image = pixels.to_rgb(image)
        return image.point(lambda level: 255 * level) if pixel_range == (0, 1) and _highest(image) == 1 else image
    return pixels.from_array(values, *_range(name, values, top, pixel_range))


def _has_no_white(image: Image.Image) -> bool:
    """Say whether a file holds floats or 32-bit integers, of which no value stands for white by itself."""
    return image.mode == "F" or (image.mode == "I" and image.format != "PPM")


def _white_of(name: object, values: NDArray[Any], ends_of_set: Ends | None) -> int:
    """Infer the value that stands for white in such a file, from the extremes of its whole set."""
    low, high = float(values.min()), float(values.max())
    if ends_of_set and np.isfinite([low, high]).all() and (low, high) != ends_of_set():
        name = f"The set of {name}"
        (low, high) = ends_of_set()
    if values.dtype.kind == "i" and low >= 0 and 255 < high <= 65535:
        return 65535
    return int(pixels.value_range(name, values.dtype, low, high)[1])


def _range(name: object, values: NDArray[Any], top: int, given: PixelRange) -> tuple[float, float]:
    """Find a deep image's black and white: as `given`, else 0 and the format's `top`, else from its values."""
    colours = values[:, :, :3] if values.ndim == 3 else values
    if top and not given:
        return 0, top
    return pixels.checked_range(name, values.dtype, float(colours.min()), float(colours.max()), given)


def _upright_values(image: Image.Image, dtype: str | None) -> NDArray[Any]:
    """Copy an image's pixels into an array, turned as its EXIF tag says, and free Pillow's own copy of them."""
    ImageOps.exif_transpose(image, in_place=True)
    parts = (
        (rows, np.asarray(image.crop((0, rows.start, image.width, rows.stop))))
        for rows in pixels.strips(image.height, image.width)
    )
    _, first = next(parts)
    values = np.empty((image.height, *first.shape[1:]), dtype or first.dtype)
    values[: len(first)] = first
    for rows, part in parts:
        values[rows] = part
    if image.format:
        image.im = Image.new(image.mode, (0, 0)).im
    return values


def _raw_mode(arguments: Any) -> str:
    """Read the pixel format of a file, such as `RGB;16B`, from the arguments of Pillow's decoder."""
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _is_deep_colour(image: Any) -> bool:
    """Say whether an opened file holds colour with more than 8 bits a channel, which Pillow would cut to 8."""
    tiles = getattr(image, "tile", None)
    if not tiles or image.mode not in ("RGB", "RGBA"):
        return False
    if tiles[0].codec_name == "ppm":
        return bool(tiles[0].args[-1] > 255)
    return _raw_mode(tiles[0].args)[:-1] in ("RGB;16", "RGBA;16", "RGBX;16", "LA;16") and image.format != "BMP"


def _deep_colour(image: Any, opened: Callable[[], Any]) -> tuple[NDArray[Any], int]:
    """Decode a 16-bit colour file in full, and return its (H, W, C) values and the value of white.

    Pillow keeps only each value's high byte. Told that the file has the other byte order, it keeps the low byte.
    """
    tile = image.tile[0]
    if tile.codec_name == "ppm":
        image.fp.seek(tile.offset)
        data = image.fp.read(6 * image.height * image.width)
        return np.frombuffer(data, ">u2").reshape(image.height, image.width, 3), tile.args[-1]

    def read_as(image: Any, mode: str, dtype: str) -> NDArray[Any]:
        """Decode the file as if its pixels had another format."""
        image.tile = [t._replace(args=(mode, *t.args[1:]) if isinstance(t.args, tuple) else mode) for t in image.tile]
        return _upright_values(image, dtype)

    mode = _raw_mode(tile.args)
    if mode.startswith("LA"):
        return read_as(image, "RGBA", "u1").view(">u2"), 65535
    values = read_as(image, mode, "u2")
    values <<= 8
    values |= read_as(opened(), mode[:-1] + _OTHER_BYTE[mode[-1]], "u1")
    return values, 65535


def _highest(picture: DecodedImage) -> float:
    """Find the greatest value in any colour channel of a picture."""
    return float(np.max(picture.getextrema() if isinstance(picture, Image.Image) else picture.values[:, :, :3]))


def _brightest_of_16_bits(pictures: Iterable[DecodedImage]) -> float:
    """Find the greatest value among 16-bit pictures, but stop decoding as soon as one is bright.

    A picture of another depth counts as bright, unless it is all black.
    """
    brightest = 0.0
    for picture in pictures:
        has_16_bits = isinstance(picture, pixels.Deep) and picture.white == 65535
        highest = _highest(picture)
        if highest and not has_16_bits:
            return 65535
        brightest = max(brightest, highest)
        if brightest >= pixels.DARK:
            break
    return brightest


def _check_8_bits(place: Path, pictures: Iterable[DecodedImage], pixel_range: PixelRange) -> None:
    """Refuse 8-bit files that hold only 0 and 1, as a saved mask does, and a `--pixel-range` that cannot apply."""
    levels = set()
    for picture in pictures:
        levels.add(_highest(picture))
        if max(levels) > 1:
            break
    if max(levels) == 1 and pixel_range is None:
        raise InputError(
            f"A sample of {place} holds only the levels 0 and 1 of 255, which a viewer shows as black.\n"
            "If 1 is white, pass --pixel-range 0 1. If they are meant to be so dark, pass --pixel-range 0 255."
        )
    if pixel_range not in (None, (0, 255)) and (pixel_range != (0, 1) or not levels <= {0, 255}):
        raise InputError(f"--pixel-range is for arrays and for more than 8 bits, which {place} lacks. Leave it out.")


def _checked_header(file: IO[bytes], name: Path) -> tuple[tuple[int, int], int, bool]:
    """Refuse a file whose header shows it to be unusable.

    Return its (height, width), the bytes that decoding it takes, and whether it has more than 8 bits.
    """
    try:
        image = Image.open(file)
    except Image.DecompressionBombError:
        raise InputError(f"{name} {pixels.TOO_LARGE}") from None
    pixels.check_size(name, image.height, image.width)
    # A camera's MPO is a JPEG followed by its preview.
    if image.format != "MPO" and getattr(image, "is_animated", False):
        raise InputError(f"{name} holds several pages or frames. Save each as a file of its own.")
    colour = _is_deep_colour(image)
    cost = 16 if colour or image.format in ("WEBP", "AVIF") else 8
    image.verify()
    return (image.height, image.width), cost * image.height * image.width, colour or image.mode.startswith(("I", "F"))
