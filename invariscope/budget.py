"""A model's work, the memory there is for it, and the plan in words."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import psutil

from invariscope.engine import memory, plan
from invariscope.engine.features import VARIANCE
from invariscope.engine.plan import Piece, Plan, Work
from invariscope.errors import InputError, notify
from invariscope.options import RunOptions
from invariscope.prepare import Task
from invariscope.stimuli.datamodule import BATCHES_AHEAD
from invariscope.stimuli.records import Stimuli
from invariscope.team import Team

_DEFAULT_SHARE = 0.8
# Over the activations that the trial saw: the libraries' workspaces, and what the allocator cannot reuse.
_HEADROOM = 1.5


def work_of(task: Task, stimuli: Stimuli, measures: Sequence[str], team: Team) -> Work:
    trial = task.backbone.trial
    pieces = []
    for layer in task.info.layers:
        widths = layer.widths | ({VARIANCE: 0} if layer.has_variance else {})
        pieces += [Piece(layer.name, kind, 0, width, width, trial.reach[layer.name]) for kind, width in widths.items()]
    # A tap may be copied once to order its values, and tokens once more to standardise them.
    copies = max(4 * math.prod(layer.shape) * (1 + layer.layout.tokens) for layer in task.layers)
    pixels = 3 * math.prod(task.backbone.preprocessing.size) * (8 + BATCHES_AHEAD + 2)
    return Work(
        tuple(pieces),
        len(stimuli.ids),
        len(stimuli.categories),
        max(Counter(stimuli.labels).values(), default=0),
        "correlation" in measures,
        int(_HEADROOM * trial.peak_bytes) + copies + pixels,
        team.world_size,
        team.accelerator == "cuda",
    )


def free_memory(team: Team, tasks: Sequence[Task], joined: bool) -> int | None:
    """On this process's device, once the weights are there. None for a GPU that is not here."""
    weights = max((task.backbone.weight_bytes for task in tasks), default=0)
    if team.accelerator == "cuda":
        return memory.free_on_gpu(team.device) - weights if memory.has_gpu(team.device) else None
    processes = len(team.indices)
    to_come = 0 if joined else psutil.Process().memory_info().rss * (processes - 1) // processes
    return memory.free_on_host(processes) - weights - to_come


def plan_for(label: str, work: Work, run: RunOptions, free: int | None) -> Plan:
    """A dry run takes --memory on trust, so that it can plan for another machine."""
    if run.memory and (run.dry_run or free is None or run.memory <= free):
        budget, source = run.memory, f"--memory is {size_text(run.memory)}"
    elif free is None:
        raise InputError("There is no such GPU here. Name its memory with --memory, such as --memory 70GB.")
    else:
        budget = max(0, int(_DEFAULT_SHARE * free))
        source = f"only {size_text(budget)} is free"
        if run.memory:
            notify(f"--memory {size_text(run.memory)} is more than is free; planning with what is.")
    if made := plan.make_plan(work, budget, run.batch_size):
        return made
    needed = math.ceil(plan.smallest_budget(work, run.batch_size) / 1e6)
    raise InputError(
        f"{label} needs at least --memory {needed}MB on each device, and {source}.\n"
        "Allow more, or lower --batch-size, --size or the number of images, or leave correlation out of --measures."
    )


def check_host(works: Sequence[Work]) -> None:
    """Results are put together in the first process's own memory, whatever the device."""
    needed = 8 * max(work.slots for work in works) ** 2
    if any(piece.width for work in works for piece in work.pieces) and needed > (free := memory.free_on_host(1)):
        raise InputError(
            f"One matrix takes {size_text(needed)}, and this machine has {size_text(free)} free.\n"
            "Use fewer images, or leave correlation out of --measures."
        )


def figures_of(work: Work, made: Plan) -> dict[str, Any]:
    """The plan, as run.json records it."""
    return {
        "passes": len(made.passes),
        "batch_size": made.batch_size,
        "peak_bytes": made.peak_bytes,
        "forward_passes": round(made.cost, 3),
        "result_bytes": plan.result_bytes(work),
        "progress_bytes": plan.progress_bytes(work, made),
        "traffic_bytes": plan.traffic_bytes(work, made),
    }


def in_words(label: str, work: Work, made: Plan) -> str:
    figures = figures_of(work, made)
    lines = [
        f"{label}: {work.n_images:,} images on {work.world_size} device(s), in batches of {made.batch_size}",
        f"  passes       {len(made.passes)}",
        f"  cost         {made.cost:.2f} forward passes",
        f"  peak memory  {size_text(made.peak_bytes)} a device, besides the weights and libraries",
        f"  disk         {size_text(figures['result_bytes'])} of matrices, "
        f"and {size_text(figures['progress_bytes'])} more until the run ends",
    ]
    if work.world_size > 1:
        lines.append(f"  traffic      {size_text(figures['traffic_bytes'])} sent by each device")
    for number, pieces in enumerate(made.passes[:20], 1):
        layers = list(dict.fromkeys(piece.layer for piece in work.pieces if piece.layer in {p.layer for p in pieces}))
        span = layers[0] if len(layers) == 1 else f"{layers[0]} to {layers[-1]}"
        lines.append(f"  pass {number:<7} {span}: {sum(p.stop - p.start for p in pieces):,} features")
    if len(made.passes) > 20:
        lines.append(f"  and {len(made.passes) - 20} more")
    return "\n".join(lines)


def size_text(count: float) -> str:
    unit, size = next(((u, s) for u, s in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)) if count >= s), ("kB", 1e3))
    return f"{count / size:.4g} {unit}"
