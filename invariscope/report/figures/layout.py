"""A figure whose title and legend fit its width, also after a user has resized it for a journal's column."""

import math
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.textpath import text_to_path

from invariscope.report.charts import ColourScale
from invariscope.report.figures.saving import print_style

_TITLE_POINTS = 9.5
_LEGEND_POINTS = 7.5
_HANDLE_INCHES = 0.58
"""What an entry of the legend takes besides its text: the sample of its line, and the gaps around that."""
_LINE_INCHES = 0.17


class _Refitting(ConstrainedLayoutEngine):
    """matplotlib's constrained layout, which first wraps the title and the legend anew if the width has changed."""

    def __init__(self, title: str, legend: Mapping[str, Artist], notes: Sequence[str]) -> None:
        super().__init__()
        self._title = title
        self._legend = legend
        self._notes = notes
        self._width = 0.0

    def execute(self, fig: Figure) -> Any:
        """Wrap the title and the legend for the figure's width, and then lay it out as usual."""
        self.fit(fig)
        return super().execute(fig)

    def fit(self, figure: Figure) -> int:
        """Set the title and the legend for the figure's present width. Return how many lines the legend takes."""
        if figure.get_figwidth() == self._width:
            return 0
        self._width = width = figure.get_figwidth()
        with print_style():
            figure.suptitle(wrapped(self._title, width - 0.2, _TITLE_POINTS), size=_TITLE_POINTS)
            figure.legends.clear()
            if not self._legend:
                return 0
            labels = [wrapped(label, width - 0.1 - _HANDLE_INCHES, _LEGEND_POINTS) for label in self._legend]
            widest = max(inches(line, _LEGEND_POINTS) for label in labels for line in label.split("\n"))
            columns = max(1, min(len(labels), int(width / (_HANDLE_INCHES + widest))))
            notes = "\n".join(wrapped(note, width - 0.3, _LEGEND_POINTS) for note in self._notes)
            figure.legend(
                list(self._legend.values()),
                labels,
                loc="outside lower center",
                ncols=columns,
                handlelength=2.6,
                title=notes or None,
                title_fontsize=_LEGEND_POINTS,
            )
        return math.ceil(sum(label.count("\n") + 1 for label in labels) / columns) + len(notes.splitlines())


def finish(figure: Figure, title: str, legend: Mapping[str, Artist] | None = None, notes: Sequence[str] = ()) -> Figure:
    """Give a figure its title, and under it a legend headed by some notes. It grows to make room for them."""
    engine = _Refitting(title, legend or {}, notes)
    figure.set_layout_engine(engine)
    figure.set_figheight(figure.get_figheight() + _LINE_INCHES * engine.fit(figure))
    return figure


def inches(text: str, points: float) -> float:
    """Measure the width of one line of text at a font size."""
    with warnings.catch_warnings(action="ignore"):  # a character that the font lacks gets its notice when it is drawn
        width, _, _ = text_to_path.get_text_width_height_descent(text, FontProperties(size=points), ismath=False)
    return float(width) / 72


def wrapped(text: str, most_inches: float, points: float) -> str:
    """Break a text into lines that are at most so wide at a font size."""
    width = inches(text, points)
    return text if width <= most_inches else textwrap.fill(text, max(8, int(0.92 * len(text) * most_inches / width)))


def colours_of(scale: ColourScale) -> ScalarMappable:
    """Turn a colour scale into matplotlib's. Undefined values are grey."""
    colours = LinearSegmentedColormap.from_list(scale.title, list(scale.colours)).with_extremes(bad="#bbbbbb")
    return ScalarMappable(Normalize(scale.low, scale.high), colours)


def place(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    """Add axes at so many inches from the top left. A layout engine would take seconds over a hundred panels."""
    across, down = figure.get_size_inches()
    return figure.add_axes((left / across, 1 - (top + height) / down, width / across, height / down))
