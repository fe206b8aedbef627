"""A run from start to end, as each of its processes goes through it."""

import logging
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import torch
from lightning.fabric.plugins.environments import LightningEnvironment

from invariscope import budget, record
from invariscope.callbacks.figures import FigureCallback, SavedRun, loggers_in
from invariscope.callbacks.process import Interruptible
from invariscope.engine import memory
from invariscope.engine.plan import Plan, Work, without
from invariscope.errors import InputError, Notice, keeping_notices, notify
from invariscope.passes import run_passes
from invariscope.prepare import Networks, Task, choose_measures, prepare_tasks, stimuli_of
from invariscope.results.assemble import Listing, write_results
from invariscope.results.files import new_folder
from invariscope.results.folder import RunFolder
from invariscope.results.reader import Results
from invariscope.results.records import FORMAT_VERSION
from invariscope.results.report import write_run_report
from invariscope.settings import Settings
from invariscope.stimuli.records import Stimuli
from invariscope.team import Team, form_team, quiet_trainer


@dataclass(frozen=True)
class Orders:
    """What the first process decides, and sends to the others."""

    out: Path
    digests: dict[str, str]
    todo: list[tuple[Task, Work]]


def execute(settings: Settings) -> Path | None:
    """Returns the finished run's folder, or None for a dry run."""
    with _undisturbed():
        team = form_team(settings.run)
        if team.rank == 0:
            return _lead(settings, team)
        return None if settings.run.dry_run else _follow(settings, team)


def _lead(settings: Settings, team: Team) -> Path | None:
    run, started = settings.run, time.monotonic()
    with keeping_notices() as notices, ExitStack() as held:
        folder = RunFolder(run.out or new_folder("runs"))
        if not run.dry_run:
            folder.check_usable()
        if run.precision == "tf32" and team.accelerator != "cuda":
            notify("--precision tf32 needs a CUDA GPU. This run is plain float32.")
        stimuli = stimuli_of(run)
        measures = choose_measures(run.measures, stimuli)
        digests = stimuli.digests()
        networks = Networks(settings)
        every_task = prepare_tasks(settings, networks, measures)
        tasks = [task for task in every_task if task.layers]
        works = [budget.work_of(task, stimuli, measures, team) for task in tasks]
        free = budget.free_memory(team, tasks, joined=False)
        plans = [budget.plan_for(task.info.label, work, run, free) for task, work in zip(tasks, works, strict=True)]
        if run.dry_run:
            print("\n".join(map(budget.in_words, (task.info.label for task in tasks), works, plans)))
            return None
        budget.check_host(works)
        gallery = record.gallery_of(stimuli)
        identity = record.identity_of(settings, tasks, digests, measures)
        if not held.enter_context(folder.claimed(identity)):
            notify(f"{folder.path} holds this run, finished. Nothing was computed again.")
            team.join()
            team.from_leader(Orders(folder.path, digests, []))
            return team.from_leader(folder.path)

        left = [
            replace(work, pieces=without(work.pieces, folder.passes(task.entry).done()))
            for task, work in zip(tasks, works, strict=True)
        ]
        if left != works:
            notify(f"Going on from the passes that {folder.path} holds.")
        figures = [budget.figures_of(work, plan) for work, plan in zip(works, plans, strict=True)]
        folder.check_room(sum(each["result_bytes"] + each["progress_bytes"] for each in figures))
        team.join()
        orders = team.from_leader(Orders(folder.path, digests, list(zip(tasks, left, strict=True))))
        plans, peaks = _measure(settings, team, orders, stimuli, networks, folder)
        networks.latest.clear()

        with folder.publishing() as staging:
            listing = Listing(stimuli.ids, stimuli.categories, stimuli.codes(), gallery)
            stores = [(task.info, folder.passes(task.entry)) for task in tasks]
            write_results(staging, listing, stores, measures, omit=run.nan == "omit")
            info: dict[str, Any] = {
                "format_version": FORMAT_VERSION,
                "versions": record.versions(),
                "finished": datetime.now(UTC).isoformat(timespec="seconds"),
                "seconds": round(time.monotonic() - started, 2),
                "accelerator": team.accelerator,
                "devices": len(team.indices),
                "num_nodes": team.nodes,
                "world_size": len(peaks),
                "peak_memory_bytes": peaks,
                "stimuli": {"digest": digests["content"], "synthetic": stimuli.synthetic},
                "models": record.models_of(settings, tasks),
                "plan": {t.info.label: budget.figures_of(w, p) for t, w, p in zip(tasks, left, plans, strict=True)},
                "notices": notices,
                "identity": identity,
            }
            folder.describe(record.config_of(settings, every_task, measures), info)
            _draw(Results(staging), run.band, folder.path.name)
    return team.from_leader(folder.path)


def _follow(settings: Settings, team: Team) -> Path:
    warnings.simplefilter("ignore", Notice)
    team.join()
    orders: Orders = team.from_leader(None)
    if orders.todo:
        stimuli = stimuli_of(settings.run)
        first_on_node = team.rank % len(team.indices) == 0
        if first_on_node and stimuli.digests() != orders.digests:
            raise InputError("The stimuli differ between the nodes. Give every node the same files.")
        _measure(settings, team, orders, stimuli, Networks(settings), None)
    return team.from_leader(None)


def _measure(
    settings: Settings, team: Team, orders: Orders, stimuli: Stimuli, networks: Networks, folder: RunFolder | None
) -> tuple[list[Plan], list[int]]:
    """Returns the plans, made for the device with least to spare, and each process's peak memory."""
    tasks = [task for task, _ in orders.todo]
    free = min(team.from_all(budget.free_memory(team, tasks, joined=True) or 0))
    plans = [budget.plan_for(task.info.label, work, settings.run, free) for task, work in orders.todo]
    for (task, work), plan in zip(orders.todo, plans, strict=True):
        if plan.passes:
            store = folder.passes(task.entry) if folder else None
            run_passes(settings, task, networks[task.entry], stimuli, work, plan, team, store)
    return plans, team.from_all(memory.peak_bytes(team.device))


def _draw(results: Results, band: str, title: str) -> None:
    trainer = quiet_trainer(
        accelerator="cpu",
        devices=1,
        plugins=[LightningEnvironment()],
        logger=loggers_in(results.path),
        callbacks=[Interruptible(), FigureCallback(results, band=band)],
    )
    trainer.test(SavedRun(results), dataloaders=range(len(results._models)), verbose=False)
    write_run_report([results], results.path, band, title)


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
