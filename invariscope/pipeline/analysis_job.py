"""An analysis as a job, whose ranks share out the layers."""

import io
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stderr
from pathlib import Path

from threadpoolctl import threadpool_limits

from invariscope.analysis.runner import analyse_runs, assist
from invariscope.config.analyses import AnalysisOptions
from invariscope.distributed.gpus import describe_gpu
from invariscope.distributed.world import World
from invariscope.io.threads import cores
from invariscope.pipeline.job import Job
from invariscope.representations.work import Gpu, Team
from invariscope.store.folder import JobFolder
from invariscope.store.saved import SavedRun


class AnalysisJob(Job[str, None]):
    """Its plan is only the analysis's name.

    The analysis guards and writes its own folder, as it does in one process.
    """

    name = "analysis"
    parent_folder = "analyses"

    def __init__(self, name: str, runs: Sequence[Path], options: AnalysisOptions) -> None:
        self._name = name
        self._runs = runs
        self._options = options

    def prepare(self, world: World, free_bytes: int | None, folder: JobFolder | None) -> str:
        return self._name

    def describe(self, plan: str) -> str:
        return plan

    def is_finished(self, plan: str) -> bool:
        return False

    def execute(self, plan: str, world: World, folder: JobFolder | None) -> None:
        """Take every step of the analysis, with this rank's share of the layers."""
        on_gpu = world.accelerator == "cuda"
        gpu = Gpu(*describe_gpu(world.device.index)) if on_gpu else None
        team = Team(world.rank, world.world_size, world.all_gather, lambda: gpu, on_gpu, world.per_node)
        silence = redirect_stderr(io.StringIO()) if world.rank else nullcontext()
        with threadpool_limits(max(1, cores() // world.per_node)), silence:
            runs = [SavedRun(path) for path in self._runs]
            if folder:
                analyse_runs(plan, runs, self._options.model_copy(update={"out": folder.path}), team)
            else:
                assist(plan, runs, self._options, team)

    def publish(self, plan: str, done: None, world: World, folder: JobFolder, notices: list[str]) -> None:
        """Do nothing, since the analysis has written its folder."""
