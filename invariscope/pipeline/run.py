"""The job `run`: measure some models on some stimuli."""

from pathlib import Path

from invariscope.config.settings import Settings
from invariscope.distributed.world import World
from invariscope.pipeline import budget
from invariscope.pipeline.drawing import draw, is_drawn, remove_outdated
from invariscope.pipeline.execute import Executed, execute
from invariscope.pipeline.inputs import Inputs
from invariscope.pipeline.job import Job
from invariscope.pipeline.prepare import RunPlan, prepare
from invariscope.pipeline.publish import publish, repair
from invariscope.report.styles import PlotOptions
from invariscope.store.folder import JobFolder


class RunJob(Job[RunPlan, Executed]):
    """Its unit of saved work is a pass over the stimuli. Each of its three steps has a file of its own."""

    name = "run"
    parent_folder = "runs"

    def __init__(self, settings: Settings) -> None:
        self._inputs = Inputs(settings)

    def prepare(self, world: World, free_bytes: int | None, folder: JobFolder | None) -> RunPlan:
        """Load and check the models, and plan the passes over the images that the folder does not yet hold."""
        return prepare(self._inputs, world, free_bytes, folder)

    def describe(self, plan: RunPlan) -> str:
        return "\n".join(budget.in_words(model.info.label, model.work, model.plan) for model in plan.models)

    def is_finished(self, plan: RunPlan) -> bool:
        return not plan.models

    def execute(self, plan: RunPlan, world: World, folder: JobFolder | None) -> Executed:
        """Do this rank's share of every pass, after checking that it has the same stimuli as rank 0."""
        if world.rank:
            self._inputs.check_same_stimuli(plan.digests["listing"])
            self._inputs.stimuli.survey.image_digests |= plan.image_digests
        return execute(plan, self._inputs, world, folder)

    def publish(self, plan: RunPlan, done: Executed, world: World, folder: JobFolder, notices: list[str]) -> None:
        """Merge the passes, and write the run's tables, matrices and record."""
        publish(plan, self._inputs, world, folder, done, notices)

    def repair(self, plan: RunPlan, path: Path) -> None:
        repair(path, plan.config)

    def present(self, plan: RunPlan, path: Path) -> None:
        """Draw the figures and the page, unless they are not wanted or are already there."""
        options = self._inputs.settings.run
        if options.no_figures:
            remove_outdated(path)
        elif plan.models or not is_drawn(path):
            draw(path, PlotOptions(options.band, options.matrix_range), options.debug)
