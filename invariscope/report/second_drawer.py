"""A second process that draws figures. A command starts it first, so that it is ready by the time the numbers are.

Only the command line has one. In a user's program the figures follow that program's own settings of matplotlib.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from invariscope.errors import as_command, keeping_notices, notify
from invariscope.io.names import safe_file_name

if TYPE_CHECKING:
    from invariscope.report.charts import Figure

_drawers: list["subprocess.Popen[bytes]"] = []


class FigureFiles(NamedTuple):
    """The bytes of one figure's two files."""

    name: str
    png: bytes
    pdf: bytes

    def write(self, folder: Path) -> None:
        """Write both into a folder, which is made if need be."""
        folder.mkdir(parents=True, exist_ok=True)
        for suffix, content in (("png", self.png), ("pdf", self.pdf)):
            (folder / f"{safe_file_name(self.name)}.{suffix}").write_bytes(content)


@contextmanager
def second_drawer() -> Iterator[None]:
    """Keep such a process within a `with`. It ends when its input closes, so it never outlives this one."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(entry for entry in sys.path if entry)}
    command = [sys.executable, "-P", "-c", f"import {__name__} as drawer; drawer.serve()"]
    pipe = subprocess.PIPE
    process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=environment)
    _drawers.append(process)
    try:
        yield
    finally:
        _drawers.remove(process)
        process.kill()
        process.communicate()


def files_of(figures: Iterable["Figure"]) -> Iterator[FigureFiles]:
    """Draw some figures, and yield their files in any order. What the second process fails at is drawn in this one."""
    waiting = deque(figures)
    finished: deque[tuple[FigureFiles, list[str]]] = deque()

    def feed(process: "subprocess.Popen[bytes]") -> None:
        """Hand one figure after the other to the process, from the far end."""
        assert process.stdin
        assert process.stdout
        with suppress(IndexError):
            while figure := waiting.pop():
                try:
                    process.stdin.write(pickle.dumps(figure))
                    process.stdin.flush()
                    finished.append(pickle.load(process.stdout))
                except Exception:  # whatever failed, the figure must not be lost
                    return waiting.append(figure)

    feeders = [threading.Thread(target=feed, args=[process], daemon=True) for process in _drawers]
    for feeder in feeders:
        feeder.start()
    while waiting or finished or feeders:
        if finished:
            files, notices = finished.popleft()
            for notice in notices:
                notify(notice)
            yield files
        elif (figure := _first(waiting)) is not None:
            yield _drawn(figure)
        elif feeders:
            feeders.pop().join()


def _first(waiting: deque["Figure"]) -> "Figure | None":
    """Take the first figure, unless another thread has just taken the last one."""
    with suppress(IndexError):
        return waiting.popleft()
    return None


def _drawn(figure: "Figure") -> FigureFiles:
    """Draw one figure in this process. matplotlib is imported only now."""
    from invariscope.report.figures import draw
    from invariscope.report.figures.saving import png_and_pdf

    return FigureFiles(figure.name, *png_and_pdf(draw(figure)))


def serve() -> None:
    """Be that process: draw a figure for nothing, which loads all code and fonts, and then draw what comes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Under PYTHONUNBUFFERED, Python's own output drops the rest of a write that Ctrl-Z cuts short.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    sys.stdout = sys.stderr
    from invariscope.report.charts import Axis, Figure, Lines

    _drawn(Figure("", "Ready", [Lines("", Axis("x"), Axis("y"), [])]))
    with suppress(EOFError), as_command(), warnings.catch_warnings(action="ignore"):
        while figure := pickle.load(sys.stdin.buffer):
            with keeping_notices() as notices:
                files = _drawn(figure)
            pickle.dump((files, notices), answers)
            answers.flush()
