"""The figures, logs and page of a finished run. It stays finished whatever happens here."""

import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger

from invariscope.callbacks.loggers import FigureLogger, log_drawn_figures
from invariscope.errors import InputError, brief, notify, say
from invariscope.io.safe_writing import atomic_directory, make_way, replacing, write_json
from invariscope.pipeline.logs import log_curves
from invariscope.report.figures import named_figures
from invariscope.report.ownership import is_whole, owner_of_drawings
from invariscope.report.page import write_page
from invariscope.report.runs import Report
from invariscope.report.second_drawer import files_of
from invariscope.report.styles import PlotOptions
from invariscope.store.folder import drawn_logs, read_record
from invariscope.store.saved import SavedRun


def draw(path: Path, plot_options: PlotOptions, debug: bool) -> None:
    """Write a finished run's figures, logs and page. If drawing fails, give a notice, since the numbers stand."""
    again = f"To try again: invariscope report {path}"
    try:
        run = SavedRun(path)
        report = Report.of_runs([run], plot_options)
        owner = owner_of_drawings(path, ["run.json", *drawn_logs(run.info)])
        with atomic_directory(path, owner, last="run.json") as staging, _hearing_threads():
            where: dict[str, Any] = {"save_dir": staging / "logs", "name": "", "version": ""}
            board = TensorBoardLogger(**where, default_hp_metric=False)
            table = CSVLogger(**where)
            log_curves(run, [table, board])
            log_drawn_figures(FigureLogger(staging / "figures"), board, files_of(named_figures(report.sections)))
            for logger in (board, table):
                logger.finalize("success")
            write_page(report.page(path.name), staging, path)
            drawn = {
                file.relative_to(staging).as_posix(): file.stat().st_size
                for file in staging.rglob("*")
                if file.is_file()
            }
            make_way(staging, path, owner)  # so that a refusal comes before anything is removed
            _remove_drawn(path, run.info)
            write_json(staging / "run.json", run.info | {"drawn": drawn})
    except Exception as error:
        if isinstance(error.__cause__, OSError):
            raise InputError(f"The numbers are saved, and the figures are not. {error} {again}") from error
        if debug:
            say(traceback.format_exc())
        notify(f"The numbers are saved, and the figures failed ({brief(error)}). {again}")


def remove_outdated(path: Path) -> None:
    """Remove the figures, the logs and the page that show a run as it was before an extension."""
    record = read_record(path)
    if "outdated" not in record:
        return
    page = path / "report.html"
    with atomic_directory(path, replacing) as staging:
        if page.is_file() and owner_of_drawings(path)(page) == "replace":
            page.unlink()
            notify(f"The earlier page and its figures are removed. To draw them anew: invariscope report {path}")
        _remove_drawn(path, record)
        write_json(staging / "run.json", record)
    if any(path.glob("figures/*")):
        notify(f"What is left in {path / 'figures'} is from before this extension.")


def _remove_drawn(path: Path, record: dict[str, Any]) -> None:
    """Remove a run's logs, and the figures that an extension outdated. The record then no longer lists those."""
    for name in drawn_logs(record):
        (path / name).unlink(missing_ok=True)
    for name, size in record.pop("outdated", {}).items():
        if _has_size(path / name, size):
            (path / name).unlink()


def is_drawn(path: Path) -> bool:
    """Say whether every figure, log and page of a finished run is there and whole."""
    record = read_record(path)
    drawn = record.get("drawn", {"report.html": 0})
    return "outdated" not in record and all(is_whole(path / name, size) for name, size in drawn.items())


def _has_size(file: Path, size: int) -> bool:
    """Say whether a figure of the run is still as large as when it was drawn, and so not one that a user has edited."""
    return file.parent.name == "figures" and ".." not in file.parts and file.is_file() and file.stat().st_size == size


@contextmanager
def _hearing_threads() -> Iterator[None]:
    """Raise, when the block ends, an error that another thread met in it.

    TensorBoard writes on a thread of its own, whose failure would otherwise print a traceback and be lost.
    """
    usual = threading.excepthook
    failures = list[threading.ExceptHookArgs]()
    threading.excepthook = failures.append
    try:
        yield
    finally:
        threading.excepthook = usual
    if failures and failures[0].exc_value:
        raise failures[0].exc_value
