"""A saved run's figures and curves, through Lightning loggers."""

import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger
from lightning.pytorch.utilities import rank_zero_only
from matplotlib.figure import Figure
from PIL import Image

from invariscope.report.figures.style import render, save
from invariscope.report.runs import run_figures
from invariscope.report.shown import Look
from invariscope.store.saved import SavedRun


class FigureLogger(Logger):
    """Writes each figure into a folder, as PNG and PDF."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        super().__init__()
        self.folder = Path(folder)

    @property
    def name(self) -> str:
        return "figures"

    @property
    def version(self) -> str:
        return ""

    @rank_zero_only
    def log_figure(self, name: str, figure: Figure) -> bytes:
        """Returns the PNG."""
        return save(figure, self.folder, name)

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Numbers are for the other loggers."""

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """So are options."""


class FigureCallback(Callback):
    """At the end of a test loop, draws a saved run into each FigureLogger and TensorBoardLogger."""

    def __init__(self, results: SavedRun, *, band: str = "ci", matrix_range: tuple[float, float] | None = None) -> None:
        self._results, self._look = results, Look(band, matrix_range)

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.is_global_zero:
            return
        for name, figure in run_figures([self._results], self._look):
            png = None
            for logger in trainer.loggers:
                if isinstance(logger, FigureLogger):
                    png = logger.log_figure(name, figure)
                elif isinstance(logger, TensorBoardLogger):
                    picture = Image.open(io.BytesIO(png or render(figure, "png"))).convert("RGB")
                    logger.experiment.add_image(name, np.asarray(picture.reduce(2)), dataformats="HWC")


class Replay(LightningModule):
    """Plays a saved run's curves to the loggers: a batch is a model's position, and a step a layer."""

    def __init__(self, run: SavedRun) -> None:
        super().__init__()
        self.run = run

    def test_step(self, position: int) -> None:
        model = self.run.models[position]
        steps = {layer.name: {"depth": layer.depth} for layer in model.layers}
        for name, table in self.run.tables.items():
            names = [column for column in ("model", "features") if column in table]
            value = name if name in table else table.columns[len(names) + 2]  # the first after `layer` and `depth`
            if not table.duplicated([*names, "layer"]).any():
                for row in table[table["model"] == model.label].to_dict("records"):
                    steps[row["layer"]]["/".join([name, *(row[column] for column in names)])] = row[value]
        for step, metrics in enumerate(steps.values()):
            for logger in self.loggers:
                logger.log_metrics(metrics, step)


def loggers_in(folder: Path) -> list[Logger]:
    logs = folder / "logs"
    return [
        FigureLogger(folder / "figures"),
        TensorBoardLogger(logs, name="", version="", default_hp_metric=False),
        CSVLogger(logs, name="", version=""),
    ]
