"""A second process draws the same figures as the first, and none is lost if it fails."""

import os
import pickle
import signal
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


def test_an_answer_stays_whole_when_the_command_is_suspended(monkeypatch):
    """Ctrl-Z cuts a write to a full pipe short, and an unbuffered file would drop the rest."""
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    figure = FIGURES[0]._replace(name="x" * 10**6)
    with drawing.second_drawer():
        (process,) = drawing._drawers
        process.stdin.write(pickle.dumps(figure))
        process.stdin.flush()
        start = process.stdout.read(100_000)
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        process.send_signal(signal.SIGCONT)
        process.stdin.write(pickle.dumps(None))
        process.stdin.flush()
        files, _ = pickle.loads(start + process.stdout.read())
    assert files.name == figure.name
