"""Starts a run from its settings. This imports no PyTorch, so that bad input is refused at once."""

import importlib.util
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from invariscope.config.extending import extended
from invariscope.config.settings import Settings
from invariscope.distributed.launchers import find_launcher
from invariscope.errors import InputError, Notice
from invariscope.io.paths import as_typed_here
from invariscope.io.tables import TEXT_SUFFIXES, table_text
from invariscope.pipeline.launch import launch

if TYPE_CHECKING:
    from invariscope.pipeline.run import RunJob


def start_run(settings: Settings) -> Path | None:
    """Do the run, and send it to the user's loggers. Return its folder, or None for a dry run."""
    settings = _with_finished_run(settings) if settings.run.extend else settings
    options = settings.run
    for logger in options.logger or ():
        if isinstance(logger, str) and not importlib.util.find_spec(logger):
            raise InputError(f"--logger {logger} needs a package that is not installed: pip install {logger}")
    stimuli = options.stimuli
    if isinstance(stimuli, Path) and stimuli.suffix.lower() in TEXT_SUFFIXES and stimuli.is_file():
        table_text(stimuli)  # refuses a table that is past the limits
    without_loggers = replace(settings, run=options.model_copy(update={"logger": None}))  # they stay in this process
    folder = launch(partial(_make_job, without_loggers), without_loggers.run)
    launcher = find_launcher()
    if folder and options.logger and not (launcher and launcher.rank):
        from invariscope.pipeline.logs import send_to_users_loggers

        send_to_users_loggers(folder, options)
    return folder


def _with_finished_run(asked: Settings) -> Settings:
    """Add what was asked to the settings of the finished run in `--out`."""
    from invariscope.store.saved import SavedRun

    if asked.run.out is None:
        raise InputError("--extend adds to a finished run. Name its folder with --out.")
    with warnings.catch_warnings(action="ignore", category=Notice):
        run = SavedRun(asked.run.out)
    layers = {info.label: [layer.name for layer in info.layers] for info in run.models}
    twins = {info.control_for[0]: info.label for info in reversed(run.models) if info.control_for and info.untrained}
    return extended(asked, as_typed_here(run.config, run.path), run.info.get("shared_options", {}), layers, twins)


def _make_job(settings: Settings) -> "RunJob":
    """Make the job in the process that will do it."""
    from invariscope.pipeline.run import RunJob

    return RunJob(settings)
