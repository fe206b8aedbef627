"""Each image decoded once: for every model's size, for every pass, and for the pictures that the report shows."""

import io
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from invariscope.stimuli.pixels import DecodedImage, Deep, Fit, as_8_bits, fit
from invariscope.stimuli.stimulus_list import Stimuli

MAX_ICONS = 5_000
_SHOWN_CATEGORIES = 12
_SHOWN_EACH = 8
_THUMBNAIL = 256
_ICON = 64


@dataclass
class Previews:
    """Small pictures of the images by their rows, which are saved so that figures and pages need no stimuli later."""

    thumbnails: dict[int, NDArray[np.uint8]] = field(default_factory=dict)
    icons: dict[int, bytes] = field(default_factory=dict)
    """Pictures that are smaller still, as the bytes of JPEG files."""


class Pixels:
    """Gives resized images, to several threads at once. The first image stays in memory, and with `keep` all do."""

    def __init__(self, stimuli: Stimuli, fits: Collection[Fit], keep: bool, previews: bool = True) -> None:
        self.stimuli = stimuli
        self.previews = Previews()
        self.keep = keep
        self.kept: dict[Fit, dict[int, NDArray[Any]]] = {how: {} for how in fits}
        codes = stimuli.codes()
        each = _SHOWN_EACH * (1 if stimuli.categories else 4)
        self.thumbnail_rows = {int(row) for k in range(_SHOWN_CATEGORIES) for row in np.flatnonzero(codes == k)[:each]}
        step = 1 if len(codes) <= MAX_ICONS else len(codes) // 512
        self.icon_rows = set(np.argsort(codes, kind="stable")[::step].tolist())
        if not previews:
            self.thumbnail_rows = set()
            self.icon_rows = set()

    def get(self, row: int, how: Fit) -> NDArray[Any]:
        """Give the image in that row as an (H, W, 3) array, resized as `how` says.

        It is decoded only if it was not kept.
        """
        if row in self.kept[how]:
            return self.kept[how][row]
        picture = self.stimuli.picture(self.stimuli.ids[row])
        self._preview(row, picture)
        if not self.keep and row:
            return fit(picture, how)
        for other, images in self.kept.items():
            images[row] = fit(picture, other)
        return self.kept[how][row]

    def complete_previews(self, more_icons: Collection[int]) -> Previews:
        """Give all previews, decoding any image that this run has not, as after resuming. `more_icons` adds rows."""
        self.icon_rows |= set(more_icons)
        lacking = (self.thumbnail_rows - self.previews.thumbnails.keys()) | (
            self.icon_rows - self.previews.icons.keys()
        )
        for row in sorted(lacking):
            self._preview(row, self.stimuli.picture(self.stimuli.ids[row]))
        return self.previews

    def _preview(self, row: int, picture: DecodedImage) -> None:
        """Make an image's thumbnail and its icon, if it is to have them and has none yet."""
        if row in self.thumbnail_rows and row not in self.previews.thumbnails:
            self.previews.thumbnails[row] = np.asarray(_small(picture, _THUMBNAIL))
        if row in self.icon_rows and row not in self.previews.icons:
            _small(picture, _ICON).save(file := io.BytesIO(), "JPEG", quality=80)
            self.previews.icons[row] = file.getvalue()


def _small(picture: DecodedImage, side: int) -> Image.Image:
    """Shrink a picture to fit a square of that side. A very wide one may be twice as wide."""
    width, height = picture.size
    scale = min(1, side / height, side * (2 if width > 2 * height else 1) / width)
    size = max(1, round(scale * width)), max(1, round(scale * height))
    if isinstance(picture, Deep):
        return Image.fromarray(as_8_bits(fit(picture, Fit(size[::-1], "bilinear", None))))
    return picture.resize(size, Image.Resampling.BILINEAR, reducing_gap=1.2)
