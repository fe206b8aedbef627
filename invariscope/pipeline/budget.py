"""A model's work, the memory there is for it, and the plan in words."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import psutil

from invariscope.config.options import RunOptions
from invariscope.distributed.world import World
from invariscope.engine import memory, plan
from invariscope.engine.plan import Plan, Shard, Work
from invariscope.errors import InputError, notify, size_text
from invariscope.io.memory import DEFAULT_SHARE, free_on_host
from invariscope.io.threads import cores
from invariscope.pipeline.selection import Model
from invariscope.stimuli.datamodule import BATCHES_AHEAD
from invariscope.stimuli.pixels import Fit
from invariscope.stimuli.stimulus_list import Survey

# Over the activations that the trial saw: the libraries' workspaces, and what the allocator cannot reuse.
_HEADROOM = 1.5
_PIXEL_SHARE = 0.25
"""The share of the memory for decoding in parallel. As much again may go to keeping the resized images."""


class Decoding(NamedTuple):
    """How the images are decoded: on how many threads, and whether only once."""

    threads: int
    keep: bool
    """Whether the resized images stay in memory, for later passes and models."""


def work_of(model: Model, world: World, deep: bool) -> Work:
    """List all that is to be computed for one model, with the memory that each part needs."""
    trial = model.profile.trial
    design = model.design
    shards = []
    for name, layer, features in (target for target in model.targets if target not in model.kept):
        if not (measure := model.measures[name]).derived_from(design):
            width = measure.width(layer, features)
            footprint = measure.footprint(layer, features, design)
            shards.append(Shard(name, layer.name, features, 0, width, width, trial.reach[layer.name], footprint))
    # A tap is copied to centre it, tokens once more to standardise them, and plain maps to order their values.
    # On a GPU the maps may be plain too, if that is faster.
    copies = 0
    for layer in model.layers:
        n_copies = 2 if layer.layout.tokens or not model.profile.channels_last or design.on_gpu else 1
        copies = max(copies, n_copies * 4 * math.prod(layer.shape))
    # An image waits in the loader as it was decoded, and is then copied as floats, more often if it has views.
    n_float_copies = 6 if design.views else 2
    pixels = (BATCHES_AHEAD + 2) * pixel_bytes(model.fit, deep) + n_float_copies * pixel_bytes(model.fit, deep=True)
    image_bytes = int(_HEADROOM * trial.peak_bytes) + copies + pixels
    n_kept = 2 if any(view.transform == "noise" for view in design.views) else 1  # a group's images, and their noise
    group_bytes = n_kept * pixel_bytes(model.fit, True) * int(np.bincount(design.groups).max()) if design.views else 0
    sizes = trial.largest_bytes, group_bytes
    return Work(tuple(shards), len(design.ids), image_bytes, world.world_size, design.on_gpu, *sizes)


def pixel_bytes(how: Fit, deep: bool) -> int:
    """Find the size of one resized image. One that is `deep` is float32, and any other is 8-bit."""
    return 3 * math.prod(how.size) * (4 if deep else 1)


def free_memory(world: World, joined: bool) -> int | None:
    """Find the free bytes on this rank's device, or None for a GPU that this machine does not have.

    Before the other ranks have `joined`, the memory that they will take is estimated and taken off.
    """
    if world.accelerator == "cuda":
        return memory.free_on_gpu(world.device) if memory.has_gpu(world.device) else None
    ranks = world.per_node
    return free_on_host(ranks) - (0 if joined else psutil.Process().memory_info().rss * (ranks - 1) // ranks)


def make_plans(
    models: Sequence[Model], works: Sequence[Work], survey: Survey, world: World, run: RunOptions, free: int | None
) -> tuple[list[Plan], Decoding]:
    """Plan each model's passes, and how the images are decoded. On a CPU, both share the same memory."""
    budget, source = allowed_bytes(run, free)

    def plans(reserved: int) -> list[Plan]:
        """Plan every model with so many bytes set aside for images. The list is empty if some model does not fit."""
        reserved = reserved if world.accelerator == "cpu" else 0  # a GPU's images stay in the host's memory
        made = [plan.make_plan(work, budget - reserved, run.batch_size) for work in works]
        return [replace(each, peak_bytes=each.peak_bytes + reserved) for each in made if each] if all(made) else []

    def passes(reserved: int) -> float:
        """Count all models' passes with so many bytes set aside. It is infinite if some model does not fit."""
        return sum(len(each.passes) for each in made) if (made := plans(reserved)) else math.inf

    def affords(reserved: int, more: int) -> bool:
        """Say whether setting `more` aside adds few passes. What only saves decoding must not multiply them."""
        return passes(reserved + more) < 1.5 * passes(reserved) + len(works)

    for model, work in zip(models, works, strict=True):
        if (needed := plan.smallest_budget(work, run.batch_size)) > budget:
            raise InputError(
                f"{model.info.label} needs at least --memory {math.ceil(needed / 1e6)}MB on each device, and "
                f"{source}.\n"
                "Allow more, or lower --batch-size, --size or the number of images, or leave correlation out of "
                "--measures."
            )
    share = int(_PIXEL_SHARE * (budget if world.accelerator == "cpu" else free_on_host(world.per_node)))
    own_cores = cores() // world.per_node if cores() == os.cpu_count() else cores()  # else srun has shared them out
    each = max(survey.costs, default=1)
    wanted = max(2, own_cores) if world.accelerator == "cpu" else own_cores + 1  # a GPU leaves all cores to decoding
    threads = max(1, min(wanted, share // each))
    threads = threads if affords(each, (threads - 1) * each) else 1
    decoding = threads * each
    if not plans(decoding):
        decoding = 0
        notify(f"Decoding the largest image takes {size_text(each)} of memory, beyond what the plan has room for.")
    kept = sum(pixel_bytes(how, survey.deep) for how in {model.fit for model in models})
    kept *= math.ceil(works[0].n_images / world.world_size)
    keep = passes(decoding) > 1 and kept <= share and affords(decoding, kept)
    return plans(decoding + kept if keep else decoding), Decoding(threads, keep)


def allowed_bytes(run: RunOptions, free: int | None) -> tuple[int, str]:
    """Choose how many bytes the plan may use on each device, and give the words that say where that comes from.

    A dry run takes --memory on trust, so that it can plan for another machine.
    """
    if run.memory and (run.dry_run or free is None or run.memory <= free):
        return int(run.memory), f"--memory is {size_text(run.memory)}"
    if free is None:
        raise InputError("There is no such GPU here. Name its memory with --memory, such as --memory 70GB.")
    if run.memory:
        notify(f"--memory {size_text(run.memory)} is more than is free; planning with what is.")
    budget = max(0, int(DEFAULT_SHARE * free))
    return budget, f"only {size_text(budget)} is free"


def check_host(works: Sequence[Work]) -> None:
    """Refuse a run whose largest matrix does not fit rank 0's own memory, where results are put together."""
    needed = max((shard.footprint.sums for work in works for shard in work.shards), default=0)
    if needed > (free := free_on_host(1)):
        raise InputError(
            f"One matrix takes {size_text(needed)}, and this machine has {size_text(free)} free.\n"
            "Use fewer images, or leave correlation out of --measures."
        )


def plan_summary(work: Work, made: Plan) -> dict[str, Any]:
    """Summarise one model's plan in numbers, as run.json records it."""
    return {
        "passes": len(made.passes),
        "batch_size": made.batch_size,
        "peak_bytes": made.peak_bytes,
        "forward_passes": round(made.cost, 3),
        "result_bytes": plan.disk_bytes(work.shards),
        "progress_bytes": sum(map(plan.disk_bytes, made.passes)),
        "traffic_bytes": plan.traffic_bytes(work, made),
    }


def in_words(label: str, work: Work, made: Plan) -> str:
    """Describe one model's plan in the lines that a dry run prints."""
    figures = plan_summary(work, made)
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
    for number, shards in enumerate(made.passes[:20], 1):
        layers = list(dict.fromkeys(shard.layer for shard in work.shards if shard.layer in {p.layer for p in shards}))
        span = layers[0] if len(layers) == 1 else f"{layers[0]} to {layers[-1]}"
        lines.append(f"  pass {number:<7} {span}: {sum(p.stop - p.start for p in shards if p.features):,} features")
    if len(made.passes) > 20:
        lines.append(f"  and {len(made.passes) - 20} more")
    return "\n".join(lines)
