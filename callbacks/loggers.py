"""Numbers, options and figures, in the form that each of Lightning's loggers takes."""

import io
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import LightningModule
from lightning.pytorch.loggers import CSVLogger, Logger, MLFlowLogger, TensorBoardLogger, WandbLogger
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.utilities import rank_zero_only
from matplotlib.figure import Figure
from PIL import Image

from invariscope.errors import brief, notify
from invariscope.io.digests import digest
from invariscope.io.frames import cell
from invariscope.report.figures.saving import png_and_pdf, render
from invariscope.report.second_drawer import FigureFiles

_LONGEST_MLFLOW_NAME = 250


class FigureLogger(Logger):
    """A Lightning logger that writes each figure into a folder, as PNG and PDF. It takes no numbers.

    Args:
        folder: where the files go. It is made when the first figure comes.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> png = FigureLogger("figures").log_figure("empty", Figure())
        >>> sorted(os.listdir("figures"))
        ['empty.pdf', 'empty.png']
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        super().__init__()
        self.folder = Path(folder)

    @property
    def name(self) -> str:
        return "figures"

    @property
    def version(self) -> str:
        """The logger's version, which is empty, since all figures go into one folder."""
        return ""

    @rank_zero_only
    def log_figure(self, name: str, figure: Figure) -> bytes:
        """Write a figure as `NAME.png` and `NAME.pdf`, and return the bytes of the PNG."""
        files = FigureFiles(name, *png_and_pdf(figure))
        self.log_files(files)
        return files.png

    @rank_zero_only
    def log_files(self, files: FigureFiles) -> None:
        """Write a figure that has already been drawn."""
        files.write(self.folder)

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Do nothing, since this logger takes only figures."""

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """Do nothing, since this logger takes only figures."""


def log_numbers(
    loggers: Sequence[Logger], numbers: Mapping[str, float], step: int, labels: Mapping[str, str] | None = None
) -> None:
    """Log one step's numbers. `labels` say what the step is, to the loggers that can hold text beside numbers."""
    if numbers:
        for logger in loggers:
            values: dict[str, Any] = dict(numbers)
            if isinstance(logger, MLFlowLogger):
                values = {mlflow_name(name): value for name, value in values.items()}
            elif isinstance(logger, CSVLogger):
                values = {cell(name): value for name, value in values.items()}
                values |= {key: cell(text) for key, text in (labels or {}).items()}
            elif isinstance(logger, WandbLogger):
                values |= labels or {}
            logger.log_metrics(values, step)


def log_from_callback(module: LightningModule, numbers: Mapping[str, float]) -> None:
    """Log as a module does. Lightning gives all loggers one name, so those that MLflow would change go by hand."""
    has_mlflow = any(isinstance(logger, MLFlowLogger) for logger in module.loggers)
    by_hand = {name: value for name, value in numbers.items() if has_mlflow and mlflow_name(name) != name}
    for name, value in numbers.items():  # every rank has the same value
        module.log(name, value, logger=False if name in by_hand else None, sync_dist=True, reduce_fx="max")
    log_numbers(module.trainer.loggers, by_hand, module.global_step)


def log_options(loggers: Sequence[Logger], options: Mapping[str, Any]) -> None:
    """Log options as hyperparameters. MLflow refuses to change one within a run, which must not stop the measuring."""
    if options:
        for logger in loggers:
            try:
                logger.log_hyperparams(dict(options))
            except Exception as error:
                if not isinstance(logger, MLFlowLogger):
                    raise
                notify(f"MLflow did not take the options ({brief(error)}). Give each run a logger of its own.")


def log_figures(loggers: Sequence[Logger], figures: Iterable[tuple[str, Figure]], step: int | None = None) -> None:
    """Send each figure to every logger that can take one, and give a notice for the others."""
    loggers = [logger for logger in loggers if not isinstance(logger, DummyLogger)]
    files = [logger for logger in loggers if isinstance(logger, FigureLogger)]
    trackers = [logger for logger in loggers if isinstance(logger, TensorBoardLogger | WandbLogger | MLFlowLogger)]
    for logger in loggers:
        if logger not in (*files, *trackers):
            notify(f"{type(logger).__name__} takes no figures. TensorBoard, W&B, MLflow and FigureLogger(folder) do.")
    if files or trackers:
        for name, figure in figures:
            saved = [logger.log_figure(name, figure) for logger in files]
            if trackers:
                picture = Image.open(io.BytesIO(next(iter(saved), None) or render(figure, "png"))).convert("RGB")
                for tracker in trackers:
                    _log_picture(tracker, name, picture, step)


def log_drawn_figures(files_logger: FigureLogger, board: TensorBoardLogger, figures: Iterable[FigureFiles]) -> None:
    """Send figures that have already been drawn to their folder, and to TensorBoard."""
    for files in figures:
        files_logger.log_files(files)
        _log_picture(board, files.name, Image.open(io.BytesIO(files.png)).convert("RGB"), None)


def _log_picture(
    logger: TensorBoardLogger | WandbLogger | MLFlowLogger, name: str, picture: Image.Image, step: int | None
) -> None:
    """Send a rendered figure to TensorBoard, W&B or MLflow, in the way that each takes pictures."""
    if isinstance(logger, TensorBoardLogger):  # it compresses slowly, and shows pictures small
        logger.experiment.add_image(name, np.asarray(picture.reduce(2)), step, dataformats="HWC")
    elif isinstance(logger, WandbLogger):
        logger.log_image(f"figures/{name}", [picture], step)
    else:
        folder = f"figures/step-{step:08}" if step else "figures"
        logger.experiment.log_image(logger.run_id, picture, f"{folder}/{name}.png")


def mlflow_name(name: str) -> str:
    """Give a name that MLflow takes as it is. Where a part has to change, a digest of it keeps two names distinct.

    Examples:
        >>> mlflow_name("invariance/vit+random/relu#2")
        'invariance/vit_random-32e418/relu_2-5b1182'
    """
    parts = []
    for part in name.split("/"):
        safe = re.sub(r"[^a-zA-Z0-9_. -]", "_", part) if part.strip(".") else "_"
        parts.append(part if safe == part else f"{safe}-{digest([part.encode()])[:6]}")
    whole = "/".join(parts)
    if len(whole) > _LONGEST_MLFLOW_NAME:
        return f"{whole[: _LONGEST_MLFLOW_NAME - 13]}-{digest([name.encode()])[:12]}"
    return whole
