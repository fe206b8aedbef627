"""The figures, logs and page of a finished run. It stays finished whatever happens here."""

import json
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lightning.fabric.plugins.environments import LightningEnvironment

from invariscope.callbacks.figures import FigureCallback, Replay, loggers_in
from invariscope.callbacks.process import Interruptible
from invariscope.distributed.world import quiet_trainer
from invariscope.errors import InputError, brief, notify
from invariscope.io.files import filling, write_json
from invariscope.report.runs import write_run_page
from invariscope.report.shown import Look
from invariscope.store.saved import SavedRun

# `invariscope report` may have drawn these anew, so their size says nothing.
_ENDINGS = {".png": b"IEND", ".pdf": b"%%EOF", ".html": b"</html>"}


def draw(path: Path, look: Look) -> None:
    again = f"To try again: invariscope report {path}"
    try:
        run = SavedRun(path)
        with filling(path, last="run.json") as staging, _hearing_threads():
            callbacks = [Interruptible(), FigureCallback(run, band=look.band, matrix_range=look.matrix_range)]
            hardware = {"accelerator": "cpu", "devices": 1, "plugins": [LightningEnvironment()]}
            trainer = quiet_trainer(**hardware, logger=loggers_in(staging), callbacks=callbacks)
            trainer.test(Replay(run), dataloaders=range(len(run.models)), verbose=False)
            write_run_page([run], staging, look, path.name)
            drawn = {
                file.relative_to(staging).as_posix(): file.stat().st_size
                for file in staging.rglob("*")
                if file.is_file()
            }
            write_json(staging / "run.json", run.info | {"drawn": drawn})
            shutil.rmtree(path / "logs", ignore_errors=True)
    except Exception as error:
        if isinstance(error.__cause__, OSError):
            raise InputError(f"The numbers are saved, and the figures are not. {error} {again}") from error
        notify(f"The numbers are saved, and the figures failed ({brief(error)}). {again}")


def is_drawn(path: Path) -> bool:
    """Whether every figure, log and page is there and whole."""

    def is_whole(file: Path, size: int) -> bool:
        if not file.is_file() or file.suffix not in _ENDINGS:
            return file.is_file() and file.stat().st_size >= size
        return _ENDINGS[file.suffix] in file.read_bytes()[-16:]

    drawn = json.loads((path / "run.json").read_bytes()).get("drawn", {"report.html": 0})
    return all(is_whole(path / name, size) for name, size in drawn.items())


@contextmanager
def _hearing_threads() -> Iterator[None]:
    """TensorBoard writes on a thread of its own, whose failure would print a traceback and be lost."""
    usual, failures = threading.excepthook, list[threading.ExceptHookArgs]()
    threading.excepthook = failures.append
    try:
        yield
    finally:
        threading.excepthook = usual
    if failures and failures[0].exc_value:
        raise failures[0].exc_value
