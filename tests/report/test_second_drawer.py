"""A second process draws the same figures as the first, and none is lost if it fails."""

import time

import pytest

from invariscope.report import second_drawer as drawing
from invariscope.report.charts import Axis, Figure, Lines

FIGURES = [Figure(f"figure{n}", f"Title {n}", [Lines("", Axis("x"), Axis("y"), [])]) for n in range(3)]


def pictures_of(figures):
    return sorted((files.name, files.png) for files in drawing.files_of(figures))


@pytest.fixture(scope="module")
def expected():
    return pictures_of(FIGURES)


def test_both_processes_draw_alike(expected, monkeypatch):
    drawn_here, usual = [], drawing._drawn
    monkeypatch.setattr(drawing, "_drawn", lambda figure: drawn_here.append(time.sleep(0.1)) or usual(figure))
    with drawing.second_drawer():
        (process,) = drawing._drawers
        assert pictures_of(FIGURES) == expected
    assert len(drawn_here) < len(FIGURES)
    assert process.poll() is not None


def test_the_figures_of_a_dead_process_are_drawn_by_the_first(expected):
    with drawing.second_drawer():
        drawing._drawers[0].kill()
        assert pictures_of(FIGURES) == expected


def test_a_figure_that_cannot_be_sent_is_drawn_by_the_first(expected):
    class LocalText(str):
        pass

    with drawing.second_drawer():
        assert pictures_of([figure._replace(name=LocalText(figure.name)) for figure in FIGURES]) == expected
