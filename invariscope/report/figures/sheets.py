"""Draws a sheet of pictures."""

import io

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from invariscope.report.charts import PictureData, Sheet
from invariscope.report.figures.layout import inches, wrapped
from invariscope.report.figures.saving import DPI
from invariscope.report.styles import WARNING, short

_SIDE = 0.85
_GAP = 0.05
_CAPTION_LINE = 0.14
"""The side of a square picture, the gap between two, and the height of a line of a caption, in inches."""


def draw_sheet(sheet: Sheet, title: str) -> Figure:
    """Draw each row's name, and then its pictures. Everything is placed in inches on one pair of hidden axes."""
    rows = [(short(name), [(each, _image(each.pixels)) for each in row]) for name, row in sheet.rows]
    pictures = [picture for _, row in rows for picture in row]
    aspect = float(np.clip(np.median([image.width / image.height for _, image in pictures]), 0.25, 4))
    height, width = _SIDE / aspect**0.5, _SIDE * aspect**0.5
    n_lines = max(len(each.caption.splitlines()) for each, _ in pictures) if sheet.shows_captions else 0
    left = 0.25 + max(inches(name, 8) for name, _ in rows)
    step = height + _GAP + _CAPTION_LINE * n_lines
    across = max(3.6, left + max(len(row) for _, row in rows) * (width + _GAP) + 0.1)
    title = wrapped(title, across - 0.2, 10)
    top = 0.25 + 0.17 * len(title.splitlines())
    bottom = 0.08 + (_CAPTION_LINE if sheet.caption else 0)
    figure = Figure(figsize=(across, top + len(rows) * step + bottom))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, across), ylim=(figure.get_figheight(), 0), autoscale_on=False)
    axes.set_axis_off()
    for line, (name, row) in enumerate(rows):
        y = top + line * step + height / 2
        axes.text(left - 0.08, y, name, ha="right", va="center")
        for column, (picture, image) in enumerate(row):
            x = left + column * (width + _GAP) + width / 2
            dx, dy = np.multiply(image.size, min(height / image.height, width / image.width) / 2)
            # Pillow scales a picture down several times faster than matplotlib does.
            image.thumbnail((round(2 * dx * DPI) + 1, round(2 * dy * DPI) + 1), Image.Resampling.LANCZOS)
            axes.imshow(image, aspect="auto", extent=(x - dx, x + dx, y + dy, y - dy), interpolation="none")
            if picture.is_marked:
                axes.add_patch(Rectangle((x - dx, y - dy), 2 * dx, 2 * dy, fill=False, color=WARNING, linewidth=2.5))
            if sheet.shows_captions:
                text = "\n".join(short(part, 16) for part in picture.caption.splitlines())
                axes.text(x, y + dy + 0.03, text, ha="center", va="top", size=7)
    if sheet.caption:
        axes.text(across / 2, top + len(rows) * step + 0.02, sheet.caption, ha="center", va="top", size=7)
    figure.suptitle(title, y=1 - 0.12 / figure.get_figheight())
    return figure


def _image(pixels: PictureData) -> Image.Image:
    """Open a picture, whether it is an array or a file's bytes."""
    return Image.open(io.BytesIO(pixels)) if isinstance(pixels, bytes) else Image.fromarray(pixels)
