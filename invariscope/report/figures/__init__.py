"""Draws the records of `report/charts.py` for print, with matplotlib."""

from collections.abc import Iterable, Iterator
from functools import partial

import matplotlib.figure

from invariscope.io.names import distinct_file_names
from invariscope.report.charts import Figure, HeatMap, Lines, PageSection, Sheet
from invariscope.report.figures.lines import draw_lines
from invariscope.report.figures.maps import draw_map, draw_map_grid
from invariscope.report.figures.rows import draw_rows
from invariscope.report.figures.saving import print_style, render
from invariscope.report.figures.sheets import draw_sheet
from invariscope.report.figures.times import draw_maps_over_time

PrintFigure = matplotlib.figure.Figure
Drawn = Iterator[tuple[str, matplotlib.figure.Figure]]
"""Yields matplotlib figures with names that are safe for files. Each is drawn only when it is taken."""


def named_figures(sections: Iterable[PageSection]) -> Iterator[Figure]:
    """Yield the sections' figures, each under a name that is safe for a file and that no other has."""
    name_for = distinct_file_names()
    for section in sections:
        for figure in section.figures:
            yield figure._replace(name=name_for(figure.name))


def draw_sections(sections: Iterable[PageSection]) -> Drawn:
    return ((figure.name, draw(figure)) for figure in named_figures(sections))


def draw(figure: Figure) -> PrintFigure:
    """Draw one figure. A notebook shows it as a picture, even if pyplot has not been imported."""
    drawn = _draw(figure)
    vars(drawn)["_repr_png_"] = partial(_for_notebook, drawn)
    return drawn


def _for_notebook(figure: PrintFigure) -> tuple[bytes, dict[str, int]]:
    """Give a figure as a PNG file, with the width in pixels at which a notebook should show it."""
    return render(figure, "png"), {"width": round(100 * figure.get_figwidth())}


def _draw(figure: Figure) -> PrintFigure:
    """Draw one figure. Its first chart decides how."""
    first = next(chart for chart in figure.charts if chart)
    with print_style():
        if isinstance(first, Sheet):
            return draw_sheet(first, figure.title)
        if isinstance(first, Lines) and first.is_sideways:
            return draw_rows(first, figure.title)
        if isinstance(first, Lines):
            return draw_lines([chart for chart in figure.charts if isinstance(chart, Lines)], figure)
        assert isinstance(first, HeatMap)
        if first.across.bounds is not None:
            maps = [chart for chart in figure.charts if isinstance(chart, HeatMap)]
            return draw_maps_over_time(maps, [each for each in figure.charts if isinstance(each, Lines)], figure.title)
        if first.down.shows_names:
            return draw_map(first, figure.title)
        return draw_map_grid([chart if isinstance(chart, HeatMap) else None for chart in figure.charts], figure)
