"""The look that all figures share, and their files."""

import io
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import matplotlib as mpl
from matplotlib.figure import Figure

from invariscope.errors import notify
from invariscope.report.ownership import MAKER

P = ParamSpec("P")
T = TypeVar("T")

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


def styled(function: Callable[P, T]) -> Callable[P, T]:
    @wraps(function)
    def in_style(*args: P.args, **kwargs: P.kwargs) -> T:
        with mpl.rc_context(_STYLE):
            return function(*args, **kwargs)

    return in_style


@styled
def render(figure: Figure, kind: str) -> bytes:
    buffer = io.BytesIO()
    how: dict[str, Any] = {"metadata": {"Software" if kind == "png" else "Creator": MAKER}}
    how |= {"pil_kwargs": {"compress_level": 3}} if kind == "png" else {}
    with warnings.catch_warnings(record=True, action="always") as caught:
        figure.savefig(buffer, format=kind, dpi=min(DPI, 8000 / max(figure.get_size_inches())), **how)
    if any("missing from font" in str(warning.message) for warning in caught):
        notify("The figures' font lacks some characters of these names. Set font.family in a matplotlibrc.")
    return buffer.getvalue()


def save(figure: Figure, folder: Path, name: str) -> bytes:
    """Writes PNG and PDF, and returns the PNG."""
    folder.mkdir(parents=True, exist_ok=True)
    png = render(figure, "png")
    figure.set_layout_engine("none")  # the layout is made: finding it again would double the time
    (folder / f"{_file_name(name)}.png").write_bytes(png)
    (folder / f"{_file_name(name)}.pdf").write_bytes(render(figure, "pdf"))
    return png


def with_file_names(figures: Iterable[tuple[str, Figure]]) -> Iterator[tuple[str, Figure]]:
    """Names that are safe in a path, and distinct where letter case does not count."""
    taken: set[str] = set()
    for name, figure in figures:
        stem = unique = _file_name(name)[:70]
        count = 1
        while unique.casefold() in taken:
            count += 1
            unique = f"{stem}-{count}"
        taken.add(unique.casefold())
        yield unique, figure


def short(text: str, most: int = 32) -> str:
    text = " ".join(text.split())
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2) + 1 :]}"


def _file_name(name: str) -> str:
    return re.sub(r"[^\w+-]+", "_", name)
