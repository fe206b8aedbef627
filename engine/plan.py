"""The batch size and the passes that fit a memory budget. Pure arithmetic on shapes."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from invariscope import cpu
from invariscope.engine.sizes import CHUNK

MAX_PASSES = 1000
_MOST_GPU_VALUES = 2**30
"""The most values in one batch's activation. Several CUDA kernels count in 32 bits, and fail from 2³¹ up."""


@dataclass(frozen=True)
class Footprint:
    """What one accumulator needs. Memory is in bytes."""

    column: int
    """The memory that it keeps through a pass for each column of its shard."""
    table: int = 0
    """The memory that it keeps through a pass, however many columns it has."""
    finishing: int = 0
    """The memory that it needs at the end of a pass. Only one accumulator needs this at a time."""
    sums: int = 0
    """The size of the states that it saves after a pass."""
    slicing: Literal["never", "optional", "always"] = "never"
    """Whether each rank keeps a slice of the columns for all images, and not all columns for its own."""
    flops: float = 0
    """The arithmetic of its products at the end of a pass, for each column."""
    views: int = 0
    """How many more times each image must go through the network."""


@dataclass(frozen=True)
class Shard:
    """A range of the columns of one measure of one layer. What cannot be split by features has one column."""

    measure: str
    layer: str
    features: str
    start: int
    stop: int
    width: int
    """The number of columns of the whole row, of which this shard has those from `start` up to `stop`."""
    reach: float
    """The share of a forward pass that it takes to get to the layer."""
    footprint: Footprint

    @property
    def cost(self) -> float:
        """The number of forward passes that it takes to bring each image, and each of its views, to this layer."""
        return self.reach * (1 + self.footprint.views)


@dataclass(frozen=True)
class Work:
    """All that has to be computed for one model, and the sizes that its plan depends on."""

    shards: tuple[Shard, ...]
    """The shards, in the order in which their layers run."""
    n_images: int
    image_bytes: int
    """The most that one image of a batch takes on its way through the network."""
    world_size: int
    on_gpu: bool
    largest_bytes: int = 1
    """The size of the largest activation of one image."""
    group_bytes: int = 0
    """What a tolerance group's images take, while their views are made."""


@dataclass(frozen=True)
class Plan:
    """How one model's work is done: the batch size, and which shards share each pass."""

    batch_size: int
    sliced: bool
    """Whether the ranks slice the shards for which that is optional."""
    passes: tuple[tuple[Shard, ...], ...]
    peak_bytes: int
    room: int
    """What the budget leaves for the accumulators of a pass."""

    @property
    def cost(self) -> float:
        """The arithmetic of all passes together, counted in whole forward passes."""
        return sum(map(pass_cost, self.passes))


def pass_cost(shards: Iterable[Shard]) -> float:
    """Count the forward passes that one pass takes. The views go only as deep as the shards that need them."""
    shards = list(shards)
    return max(shard.reach for shard in shards) + max(shard.cost - shard.reach for shard in shards)


def make_plan(work: Work, budget: int, batch_size: int | None = None) -> Plan | None:
    """Choose a batch size, and fill passes within `budget` bytes. Give None if that is below `smallest_budget`."""
    if budget < smallest_budget(work, batch_size):
        return None
    batch = batch_size or _batch_size(work, budget)
    batch = min(batch, math.ceil(work.n_images / work.world_size))
    whole = _fill(work, budget, batch, sliced=False)
    if whole and (len(whole.passes) <= 1 or work.world_size == 1):
        return whole
    return _fill(work, budget, batch, sliced=True)


def smallest_budget(work: Work, batch_size: int | None = None) -> int:
    """Find the fewest bytes with which the work can be done in at most MAX_PASSES passes."""
    batch = min(batch_size or 1, math.ceil(work.n_images / work.world_size))
    return _fixed_bytes(work, batch) + _least_room(work, sliced=True)


def disk_bytes(shards: Iterable[Shard]) -> int:
    """Add up the size of the states that these shards save."""
    return sum(shard.footprint.sums for shard in shards)


def traffic_bytes(work: Work, plan: Plan) -> int:
    """Estimate how many bytes each rank sends to the others. An all-reduce sends a tensor about twice."""
    total = 0
    for shard in (shard for shards in plan.passes for shard in shards):
        sliced = slices(work, shard, plan.sliced) > 1
        column = 4 * math.ceil(work.n_images / work.world_size) if sliced else 4 * shard.footprint.column
        total += 2 * shard.footprint.sums
        if shard.footprint.slicing != "never":
            total += column * (shard.stop - shard.start)
    return total * (work.world_size - 1) // work.world_size


def slices(work: Work, shard: Shard, sliced: bool) -> int:
    """Count the ranks over which a shard's columns are spread."""
    slicing = shard.footprint.slicing
    return work.world_size if slicing == "always" or (sliced and slicing == "optional") else 1


def state_bytes(work: Work, shard: Shard, sliced: bool) -> int:
    """Find the bytes that one rank keeps for a shard's columns."""
    return math.ceil((shard.stop - shard.start) / slices(work, shard, sliced)) * shard.footprint.column


def _fixed_bytes(work: Work, batch: int) -> int:
    """Add up the memory that is needed besides the accumulators: for a batch, its scratch space, and one result."""
    scratch = 4 * 4 * min(CHUNK, max((shard.width for shard in work.shards), default=0) + work.world_size)
    finishing = max((shard.footprint.finishing for shard in work.shards), default=0)
    return batch * (work.image_bytes + scratch) + finishing + work.group_bytes


def whole_bytes(work: Work, sliced: bool) -> int:
    """Find the bytes that one rank keeps if all shards share one pass."""
    return sum(state_bytes(work, shard, sliced) + shard.footprint.table for shard in work.shards)


def _least_room(work: Work, sliced: bool) -> int:
    """Find the fewest bytes for accumulators that still let the work fit into MAX_PASSES passes.

    Every pass but the last is full to within one column and one table, so that much is added.
    """
    waste = max((shard.footprint.column + shard.footprint.table for shard in work.shards), default=0)
    return math.ceil(whole_bytes(work, sliced) / MAX_PASSES) + waste


def _batch_size(work: Work, budget: int) -> int:
    """Choose the batch size that is fastest for the device, as far as a small share of the memory allows.

    If the accumulators leave more than that share spare, the batch may take all that is spare.
    """
    if work.on_gpu:
        best = max(1, min(128, _MOST_GPU_VALUES * 4 // work.largest_bytes))
    else:
        best = cpu.small_batch_size(work.image_bytes, work.largest_bytes)
    per_image = _fixed_bytes(work, 2) - _fixed_bytes(work, 1)
    room = budget - _fixed_bytes(work, 1)
    spare = room - whole_bytes(work, sliced=True)
    allowed = min(max(room // (4 if work.on_gpu else 10), spare), room - _least_room(work, sliced=True))
    return min(best, 1 + allowed // per_image)


def _fill(work: Work, budget: int, batch: int, sliced: bool) -> Plan | None:
    """Fill passes from the deepest layer back, so that the later ones stop as early as they can."""
    fixed = _fixed_bytes(work, batch)
    room = budget - fixed
    if room < _least_room(work, sliced):
        return None
    passes: list[list[Shard]] = [[]]
    used = [0]
    for shard in sorted(work.shards, key=lambda shard: shard.cost)[::-1]:
        while shard.start < shard.stop:
            fitting = (room - used[-1] - shard.footprint.table) // shard.footprint.column * slices(work, shard, sliced)
            if fitting <= 0:
                passes.append([])
                used.append(0)
                continue
            taken = replace(shard, stop=min(shard.stop, shard.start + fitting))
            passes[-1].append(taken)
            used[-1] += state_bytes(work, taken, sliced) + shard.footprint.table
            shard = replace(shard, start=taken.stop)
    return Plan(batch, sliced, tuple(tuple(shards) for shards in passes if shards), fixed + max(used), room)


def without(shards: Sequence[Shard], done: Sequence[tuple[str, str, str, int, int]]) -> tuple[Shard, ...]:
    """Take finished ranges out of the shards.

    Each entry of `done` is a measure, a layer, features, a start and a stop.
    """
    left = []
    for shard in shards:
        ranges = sorted(entry[3:] for entry in done if entry[:3] == (shard.measure, shard.layer, shard.features))
        position = shard.start
        for start, stop in [*ranges, (shard.stop, shard.stop)]:
            if position < min(start, shard.stop):
                left.append(replace(shard, start=position, stop=min(start, shard.stop)))
            position = max(position, stop)
    return tuple(left)
