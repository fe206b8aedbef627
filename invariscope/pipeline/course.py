"""A run from start to end, as each rank goes through it: `prepare`, `execute`, `publish`."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from invariscope.config.settings import Settings
from invariscope.distributed.world import World, find_world
from invariscope.errors import InputError, Notice, keeping_notices
from invariscope.io.files import new_folder
from invariscope.pipeline import budget
from invariscope.pipeline.execute import execute
from invariscope.pipeline.inputs import Inputs
from invariscope.pipeline.prepare import RunPlan, prepare
from invariscope.pipeline.publish import draw, publish
from invariscope.store.folder import RunFolder


def run_course(settings: Settings) -> Path | None:
    """Returns the finished run's folder, or None for a dry run."""
    with _undisturbed(), keeping_notices() as notices:
        run, inputs = settings.run, Inputs(settings)
        world = find_world(run)
        if run.dry_run:
            if world.rank == 0:
                plan = prepare(inputs, world, budget.free_memory(world, joined=False), None)
                print("\n".join(budget.in_words(model.info.label, model.work, model.plan) for model in plan.models))
            return None
        world.join()
        known = [free for free in world.all_gather(budget.free_memory(world, joined=True)) if free is not None]
        return _on_other_ranks(inputs, world) if world.rank else _on_rank_0(inputs, world, min(known), notices)


def _on_rank_0(inputs: Inputs, world: World, free: int, notices: list[str]) -> Path:
    run = inputs.settings.run
    with RunFolder(run.out or new_folder("runs")) as folder:
        plan = world.broadcast(prepare(inputs, world, free, folder))
        if plan.models:
            print(f"Running on {world.describe()}.", file=sys.stderr)
            publish(plan, inputs, world, folder, execute(plan, inputs, world, folder), notices)
    if plan.models and not run.no_figures:
        draw(folder.path, run.band)
    return world.broadcast(folder.path)


def _on_other_ranks(inputs: Inputs, world: World) -> Path:
    warnings.simplefilter("ignore", Notice)
    plan: RunPlan = world.broadcast(None)
    if plan.models:
        first_on_node = world.rank % len(world.indices) == 0
        if first_on_node and inputs.stimuli.digests() != plan.digests:
            raise InputError("The stimuli differ between the nodes. Give every node the same files.")
        execute(plan, inputs, world, None)
    return world.broadcast(None)


@contextmanager
def _undisturbed() -> Iterator[None]:
    """Keep Lightning's advice off the terminal, and the caller's logging and random state as they were."""
    loggers = {logger: logger.level for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric"))}
    try:
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
            warnings.filterwarnings("ignore", module="lightning")
            yield
    except (MemoryError, torch.OutOfMemoryError) as error:
        raise InputError(
            "The device ran out of memory. Run again with a smaller --memory and the same --out: "
            "finished passes are kept."
        ) from error
    finally:
        for logger, level in loggers.items():
            logger.setLevel(level)
