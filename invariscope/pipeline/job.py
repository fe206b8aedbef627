"""What a job is, and the steps through which every rank takes one: `prepare`, `execute` and `publish`."""

import logging
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import ClassVar, Generic, NamedTuple, TypeVar

import torch

from invariscope.config.options import JobOptions
from invariscope.distributed.launchers import find_launcher
from invariscope.distributed.watch import ending_together
from invariscope.distributed.world import World, find_world
from invariscope.engine.precision import float32_precision
from invariscope.errors import InputError, Notice, keeping_notices, say
from invariscope.io.safe_writing import new_folder
from invariscope.io.seeds import seeded
from invariscope.pipeline import budget
from invariscope.store.folder import JobFolder

PlanT = TypeVar("PlanT")
Done = TypeVar("Done")


class Job(ABC, Generic[PlanT, Done]):
    """Work on networks that is planned on rank 0, shared between the ranks, and saved in parts as it goes.

    `run_job` gives it the devices, the lock on its folder, and an end for all ranks when one fails. Each rank has an
    instance of its own. A job saves its finished work in a `PartStore`, so that the same command can go on from there.
    """

    name: ClassVar[str]
    """The job's name. Its folder's record is the file `NAME.json`."""
    parent_folder: ClassVar[str]
    """Without `--out`, it gets a new folder in this one."""

    @abstractmethod
    def prepare(self, world: World, free_bytes: int | None, folder: JobFolder | None) -> PlanT:
        """Check the input, claim the folder, and plan what is still to do. Only rank 0 calls this.

        Args:
            world: the ranks and their devices.
            free_bytes: the memory of the rank that has least, or None if its device is not on this machine.
            folder: None for a dry run.

        Returns:
            The plan, which must be small, since it is pickled and sent to the other ranks.
        """

    @abstractmethod
    def describe(self, plan: PlanT) -> str:
        """Put the plan into words, for a dry run."""

    @abstractmethod
    def is_finished(self, plan: PlanT) -> bool:
        """Say whether the folder already holds the finished job, so that nothing is to be executed or published."""

    @abstractmethod
    def execute(self, plan: PlanT, world: World, folder: JobFolder | None) -> Done:
        """Do this rank's share of the work. Only rank 0 has the folder, and saves each finished part in it."""

    @abstractmethod
    def publish(self, plan: PlanT, done: Done, world: World, folder: JobFolder, notices: list[str]) -> None:
        """Write the results and the record through `folder.publishing()`. Only rank 0 calls this."""

    def repair(self, plan: PlanT, path: Path) -> None:
        """Write again what is damaged in a folder that already held the finished job."""
        return

    def present(self, plan: PlanT, path: Path) -> None:
        """Draw the figures and the page. By now the numbers are safe, and the folder is no longer locked."""
        return


class _Outcome(NamedTuple, Generic[PlanT]):
    """What rank 0 tells the others after preparing: the plan, or why the job was refused."""

    plan: PlanT | None = None
    refusal: str = ""


def run_job(job: Job[PlanT, Done], options: JobOptions) -> Path | None:
    """Take this rank through a job. Return the finished job's folder, or None for a dry run."""
    with _undisturbed(options.debug), keeping_notices() as notices:
        world = find_world(options)
        if options.dry_run:
            if world.rank == 0:
                print(job.describe(job.prepare(world, budget.free_memory(world, joined=False), None)))
            return None
        world.join()
        with ending_together(options.debug) if find_launcher() and world.world_size > 1 else nullcontext():
            free = min(each for each in world.all_gather(budget.free_memory(world, joined=True)) if each is not None)
            end = _follow(job, world) if world.rank else _lead(job, options, world, free, notices)
        if isinstance(end, InputError):
            raise end
        return end


def _lead(job: Job[PlanT, Done], options: JobOptions, world: World, free: int, notices: list[str]) -> Path | InputError:
    """Do rank 0's part. A refusal before the work is returned, and sent to the others, so that every rank raises it."""
    with JobFolder(options.out or new_folder(job.parent_folder), job.name) as folder:
        try:
            plan = job.prepare(world, free, folder)
        except InputError as error:
            world.broadcast(_Outcome(refusal=str(error)))
            return error
        world.broadcast(_Outcome(plan))
        if job.is_finished(plan):
            job.repair(plan, folder.path)
        else:
            say(f"Running on {world.describe()}.")
            job.publish(plan, job.execute(plan, world, folder), world, folder, notices)
    job.present(plan, folder.path)
    return world.broadcast(folder.path)


def _follow(job: Job[PlanT, Done], world: World) -> Path | InputError:
    """Do the part of any rank but 0: wait for the plan, work, and wait for the folder. Rank 0 gives all notices."""
    warnings.simplefilter("ignore", Notice)
    outcome: _Outcome[PlanT] = world.broadcast(None)
    if outcome.plan is None:
        return InputError(outcome.refusal)
    if not job.is_finished(outcome.plan):
        job.execute(outcome.plan, world, None)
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
