"""The matplotlib settings that all figures share, and the figures' files."""

import io
import warnings
from contextlib import AbstractContextManager
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

from invariscope.errors import notify
from invariscope.report.ownership import MAKER

DPI = 200
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # users' text stays text, dollar signs and all
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "font.size": 8,
    "axes.titlesize": 9,
    "figure.titlesize": 10,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.fontsize": 7.5,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.7,
    "hatch.linewidth": 0.4,
    "image.composite_image": False,  # each picture stays an object of its own in a PDF
    "pdf.fonttype": 42,  # text that journals and editors can select
}


def print_style() -> AbstractContextManager[None]:
    """Use our matplotlib settings within a `with`, and the caller's own again after it."""
    return mpl.rc_context(_STYLE)


def render(figure: Figure, kind: str) -> bytes:
    """Give the bytes of a figure as a file of the kind `png` or `pdf`."""
    buffer = io.BytesIO()
    options: dict[str, Any] = {"metadata": {"Creator": MAKER}}
    if kind == "png":
        options = {"metadata": {"Software": MAKER}, "pil_kwargs": {"compress_level": 3}}
    with print_style(), warnings.catch_warnings(record=True, action="always") as caught:
        figure.savefig(buffer, format=kind, dpi=min(DPI, 8000 / max(figure.get_size_inches())), **options)
    if any("missing from font" in str(warning.message) for warning in caught):
        notify("The figures' font lacks some characters of these names. Set font.family in a matplotlibrc.")
    return buffer.getvalue()


def png_and_pdf(figure: Figure) -> tuple[bytes, bytes]:
    """Give the bytes of a figure's two files."""
    png = render(figure, "png")
    figure.set_layout_engine("none")  # the layout is made, and finding it again would double the time
    return png, render(figure, "pdf")
