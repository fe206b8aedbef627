"""A run from start to end, as each rank goes through it: `prepare`, `execute`, `publish`."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import torch

from invariscope.config.settings import Settings
from invariscope.distributed.launchers import find_launcher
from invariscope.distributed.watch import ending_together
from invariscope.distributed.world import World, find_world
from invariscope.engine.precision import float32_precision
from invariscope.errors import InputError, Notice, keeping_notices, say
from invariscope.io.files import new_folder
from invariscope.io.seeds import seeded
from invariscope.pipeline import budget
from invariscope.pipeline.drawing import draw, is_drawn
from invariscope.pipeline.execute import execute
from invariscope.pipeline.inputs import Inputs
from invariscope.pipeline.prepare import RunPlan, prepare
from invariscope.pipeline.publish import mend, publish
from invariscope.report.shown import Look
from invariscope.store.folder import RunFolder


def run_course(settings: Settings) -> Path | None:
    """Returns the finished run's folder, or None for a dry run."""
    with _undisturbed(settings.run.debug), keeping_notices() as notices:
        run, inputs = settings.run, Inputs(settings)
        world = find_world(run)
        if run.dry_run:
            if world.rank == 0:
                plan = prepare(inputs, world, budget.free_memory(world, joined=False), None)
                print("\n".join(budget.in_words(model.info.label, model.work, model.plan) for model in plan.models))
            return None
        world.join()
        with ending_together(run.debug) if find_launcher() and world.world_size > 1 else nullcontext():
            known = [free for free in world.all_gather(budget.free_memory(world, joined=True)) if free is not None]
            end = _on_other_ranks(inputs, world) if world.rank else _on_rank_0(inputs, world, min(known), notices)
        if isinstance(end, InputError):
            raise end
        return end


def _on_rank_0(inputs: Inputs, world: World, free: int, notices: list[str]) -> Path | InputError:
    """A refusal before the first pass is broadcast in place of the plan, and every rank raises it."""
    run = inputs.settings.run
    with RunFolder(run.out or new_folder("runs")) as folder:
        try:
            plan = prepare(inputs, world, free, folder)
        except InputError as error:
            world.broadcast(InputError(str(error)))
            return error
        world.broadcast(plan)
        if plan.models:
            say(f"Running on {world.describe()}.")
            publish(plan, inputs, world, folder, execute(plan, inputs, world, folder), notices)
        else:
            mend(folder.path, plan.config)
    if not run.no_figures and (plan.models or not is_drawn(folder.path)):
        draw(folder.path, Look(run.band, run.matrix_range), run.debug)
    return world.broadcast(folder.path)


def _on_other_ranks(inputs: Inputs, world: World) -> Path | InputError:
    warnings.simplefilter("ignore", Notice)
    plan: RunPlan | InputError = world.broadcast(None)
    if isinstance(plan, InputError):
        return plan
    if plan.models:
        if inputs.stimuli.listing() != plan.digests["listing"]:
            raise InputError("The stimuli differ between the nodes. Give every node the same files.")
        inputs.stimuli.survey.seals |= plan.seals
        execute(plan, inputs, world, None)
    folder: Path = world.broadcast(None)
    return folder


@contextmanager
def _undisturbed(debug: bool) -> Iterator[None]:
    """Keep the caller's logging and random state as they were. Lightning's advice is shown only for `debug`."""
    loggers = {logger: logger.level for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric"))}
    try:
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        with warnings.catch_warnings(), seeded(None), float32_precision("ieee"):
            warnings.filterwarnings("default" if debug else "ignore", module="lightning")
            yield
    except (MemoryError, torch.OutOfMemoryError) as error:
        raise InputError(
            "The device ran out of memory. Run again with a smaller --memory and the same --out: "
            "finished passes are kept."
        ) from error
    finally:
        for logger, level in loggers.items():
            logger.setLevel(level)
