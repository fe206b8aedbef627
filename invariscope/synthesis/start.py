"""The job `metamers`. `plan.py` checks and plans it, `job.py` grows the pictures, and `publish.py` saves them."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from invariscope.config.settings import Settings
from invariscope.pipeline.launch import launch
from invariscope.synthesis.options import SearchOptions, resolve_metamers

if TYPE_CHECKING:
    from invariscope.synthesis.job import MetamersJob


def start_metamers(values: Mapping[str, Any]) -> Path | None:
    """Check the options, and then do the job. Return its folder, or None for a dry run."""
    settings, search = resolve_metamers(values)
    return launch(partial(_make_job, settings, search), settings.run)


def _make_job(settings: Settings, search: SearchOptions) -> "MetamersJob":
    """Make the job in the process that will do it. PyTorch is imported only now."""
    from invariscope.synthesis.job import MetamersJob

    return MetamersJob(settings, search)
