"""Starts an analysis on the devices that its options name. On one CPU, this imports no PyTorch."""

import importlib.util
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from invariscope.analysis import load_analysis
from invariscope.analysis.runner import analyse_runs
from invariscope.analysis.saved import Tables
from invariscope.config.analyses import AnalysisOptions, DeviceOptions
from invariscope.config.options import JobOptions
from invariscope.errors import InputError, notify
from invariscope.io.safe_writing import new_folder, remove_leftovers
from invariscope.pipeline.launch import launch
from invariscope.representations.work import Gpu, Team
from invariscope.store.saved import SavedRun

if TYPE_CHECKING:
    from invariscope.pipeline.analysis_job import AnalysisJob


def start_analysis(name: str, runs: Sequence[SavedRun], options: AnalysisOptions) -> Tables:
    """Run the analysis of that name in this process or, for several devices, as a job with a process for each."""
    if not isinstance(options, DeviceOptions):
        return analyse_runs(name, runs, options)
    if options.devices in (None, 1):
        needs_gpu = options.accelerator in ("gpu", "cuda")
        gpu = _first_gpu(needs_gpu) if needs_gpu else None  # so that a lack of one is refused at once
        team = (
            Team()
            if options.accelerator == "cpu"
            else Team(find_gpu=lambda: gpu or _first_gpu(False), needs_gpu=needs_gpu)
        )
        return analyse_runs(name, runs, options, team)
    folder = options.out.expanduser().absolute() if options.out else new_folder(f"{load_analysis(name).noun}s")
    was_there = folder.exists()
    where = JobOptions(devices=options.devices, accelerator=options.accelerator, out=folder)
    paths = [run.path for run in runs]
    try:
        finished = launch(partial(_make_job, name, paths, options), where)
    except InputError:
        with suppress(OSError):
            if remove_leftovers(folder) and not was_there:
                folder.rmdir()  # only if it is empty
        raise
    assert finished
    return Tables.saved_with(finished / f"{name}.json")


def _make_job(name: str, runs: Sequence[Path], options: AnalysisOptions) -> "AnalysisJob":
    """Make the job in the process that will do it."""
    from invariscope.pipeline.analysis_job import AnalysisJob

    return AnalysisJob(name, runs, options)


def _first_gpu(is_needed: bool) -> Gpu | None:
    """Start the first GPU. Unless one is needed, PyTorch is imported only on a machine that has NVIDIA's driver."""
    may_have_one = sys.modules.get("torch") or shutil.which("nvidia-smi") or Path("/dev/nvidiactl").exists()
    if not is_needed and not (may_have_one and importlib.util.find_spec("torch")):
        return None
    from invariscope.distributed.gpus import count_gpus, describe_gpu, why_unusable

    trouble = why_unusable(0, [0]) if count_gpus() else ""
    if is_needed and not count_gpus():
        raise InputError("A GPU was asked for, and PyTorch sees none. Pass --accelerator cpu.")
    if is_needed and trouble:
        raise InputError(f"{trouble}\nOr pass --accelerator cpu.")
    if trouble:
        notify(f"This analysis uses the CPU. {trouble}")
    return Gpu(*describe_gpu(0)) if count_gpus() and not trouble else None
