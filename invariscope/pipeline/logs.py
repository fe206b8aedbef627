"""A finished run, sent to Lightning loggers: its options, its curves with a layer as a step, and its figures."""

import importlib
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger, MLFlowLogger, WandbLogger

from invariscope.callbacks.loggers import log_figures, log_numbers, log_options
from invariscope.config.measures import MEASURES
from invariscope.config.options import RunOptions
from invariscope.errors import InputError, brief
from invariscope.io.frames import rows_of
from invariscope.io.privacy import without_secrets
from invariscope.measures.base import make_measure
from invariscope.report.figures import draw_sections
from invariscope.report.runs import Report
from invariscope.report.styles import PlotOptions
from invariscope.store.saved import SavedRun


def log_curves(run: SavedRun, loggers: Sequence[Logger]) -> None:
    """Log the options, and `MEASURE/MODEL/FEATURES` with the position of each layer as the step."""
    models = [model | {"weights": without_secrets(model["weights"])} for model in run.config["models"]]
    log_options(loggers, {**run.config, "models": models})  # an earlier release saved a URL whole
    numbers: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for name in MEASURES:
        measure = make_measure(name)
        groups = defaultdict(list)
        for row in rows_of(run.exact_table(next(iter(measure.tables), ""))):
            groups[row["model"], row.get("features"), row.get("layer", "")].append(row)
        for (model, features, layer), rows in groups.items():
            for suffix, value in measure.logged(rows).items():
                numbers[model, layer]["/".join(filter(None, [name, model, features, suffix]))] = value
    for info in run.models:
        for step, layer in enumerate(info.layers):
            values = {"depth": layer.depth} | numbers[info.label, layer.name]
            log_numbers(loggers, values, step, {"model": info.label, "layer": layer.name})
        if of_whole_model := numbers[info.label, ""]:
            log_numbers(loggers, of_whole_model, 0, {"model": info.label, "layer": ""})


def send_to_users_loggers(folder: Path, options: RunOptions) -> None:
    """Send a finished run to the loggers that `--logger` names. This happens in the caller's own process."""
    run = SavedRun(folder)
    try:
        with _opened(options.logger or (), folder) as loggers:
            log_curves(run, loggers)
            if not options.no_figures:
                log_figures(
                    loggers,
                    draw_sections(Report.of_runs([run], PlotOptions(options.band, options.matrix_range)).sections),
                )
    except Exception as error:
        raise InputError(
            f"The run is saved in {folder}, and a logger failed ({brief(error)}).\n"
            "With that folder as --out, the same command computes nothing again, and only sends the run."
        ) from error


@contextmanager
def _opened(asked: Sequence[Any], folder: Path) -> Iterator[list[Logger]]:
    """Make the loggers that are given by name. At the end, finish each as a Trainer does, and close a new W&B run."""
    loggers = [_by_name(each, folder) if isinstance(each, str) else each for each in asked]
    starts_wandb = "wandb" in asked and importlib.import_module("wandb").run is None
    status = "failed"
    try:
        yield loggers
        status = "success"
    finally:
        for logger in loggers:
            logger.finalize(status)
        if starts_wandb:
            importlib.import_module("wandb").finish(int(status == "failed"))


def _by_name(name: str, folder: Path) -> Logger:
    """Make the W&B or MLflow logger that `--logger` names, following that tool's own environment variables."""
    if name == "wandb":
        return WandbLogger(folder.name, folder, project=os.environ.get("WANDB_PROJECT", "invariscope"))
    experiment = os.environ.get("MLFLOW_EXPERIMENT_NAME", "invariscope")
    if uri := os.environ.get("MLFLOW_TRACKING_URI"):
        return MLFlowLogger(experiment, folder.name, uri)
    # Recent MLflow refuses Lightning's default, a store of plain files.
    database = f"sqlite:///{folder / 'mlflow.db'}"
    artifacts = (folder / "mlflow").as_uri()
    return MLFlowLogger(experiment, folder.name, database, artifact_location=artifacts)
