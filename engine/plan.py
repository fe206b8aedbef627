"""The batch size and the passes that fit a memory budget. Pure arithmetic on shapes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from invariscope.engine.sizes import CHUNK, DEPTH, NARROW, exact_depth, tiling

MAX_PASSES = 1000
_CPU_BATCH_BYTES = 128 * 2**20
_FLOAT32_SUM_IMAGES = 512


@dataclass(frozen=True)
class Piece:
    """A range of one layer's features of one kind. Variance, which keeps no features, has the range 0 to 0."""

    layer: str
    kind: str
    start: int
    stop: int
    width: int
    """Of the whole row."""
    reach: float
    """The share of a forward pass that it takes to get to the layer."""


@dataclass(frozen=True)
class Work:
    pieces: tuple[Piece, ...]
    """In the order in which their layers run."""
    n_images: int
    n_categories: int
    largest_category: int
    matrices: bool
    image_bytes: int
    """The most that one image of a batch takes on its way through the network."""
    world_size: int
    on_gpu: bool

    @property
    def slots(self) -> int:
        return self.n_images if self.matrices else self.n_categories

    def value_bytes(self, piece: Piece) -> int:
        """Sums are float64 where few features or many images would let rounding show."""
        wide = piece.width > NARROW and self.largest_category <= _FLOAT32_SUM_IMAGES
        return 4 if self.matrices or wide else 8


@dataclass(frozen=True)
class Plan:
    batch_size: int
    sliced: bool
    """Whether each process keeps a slice of the features, and not sums of its own images."""
    passes: tuple[tuple[Piece, ...], ...]
    peak_bytes: int

    @property
    def cost(self) -> float:
        """In forward passes."""
        return sum(max(piece.reach for piece in pieces) for pieces in self.passes)


def make_plan(work: Work, budget: int, batch_size: int | None = None) -> Plan | None:
    """None if the budget is below `smallest_budget`."""
    if budget < smallest_budget(work, batch_size):
        return None
    batch = batch_size or _batch_size(work, budget)
    batch = min(batch, math.ceil(work.n_images / work.world_size))
    whole = None if work.matrices else _fill(work, budget, batch, sliced=False)
    if whole and (len(whole.passes) <= 1 or work.world_size == 1):
        return whole
    return _fill(work, budget, batch, sliced=True)


def smallest_budget(work: Work, batch_size: int | None = None) -> int:
    """What it takes to do the work in at most MAX_PASSES."""
    batch = min(batch_size or 1, math.ceil(work.n_images / work.world_size))
    return _fixed_bytes(work, batch) + _least_room(work, work.world_size)


def result_bytes(work: Work) -> int:
    """What a finished run keeps on disk."""
    rows = {(piece.layer, piece.kind) for piece in work.pieces if piece.width}
    per_row = work.n_categories**2 + (work.n_images**2 + 2 * work.n_images if work.matrices else 0)
    return 8 * per_row * len(rows)


def progress_bytes(work: Work, plan: Plan) -> int:
    """What the finished passes keep on disk until the end."""
    pieces = sum(bool(piece.width) for pieces in plan.passes for piece in pieces)
    return 8 * (work.slots**2 + 2 * work.n_images) * pieces


def traffic_bytes(work: Work, plan: Plan) -> int:
    """What each process sends to the others. A reduction sends a tensor about twice."""
    pieces = [piece for pieces in plan.passes for piece in pieces if piece.width]
    columns = sum(piece.stop - piece.start for piece in pieces)
    features = 4 * math.ceil(work.n_images / work.world_size) if plan.sliced else 2 * 8 * work.slots
    total = features * columns + 2 * 8 * work.slots**2 * len(pieces)
    return total * (work.world_size - 1) // work.world_size


def state_bytes(work: Work, piece: Piece, parts: int) -> int:
    return math.ceil((piece.stop - piece.start) / parts) * _column_bytes(work, piece)


def _column_bytes(work: Work, piece: Piece) -> int:
    return (work.slots + 1) * work.value_bytes(piece)


def _fixed_bytes(work: Work, batch: int) -> int:
    """All but the kept features: a batch, exchange buffers, per-image numbers, and one result in the making."""
    widest = max((piece.width for piece in work.pieces), default=0)
    scratch = 5 * 4 * min(CHUNK, widest + work.world_size)
    tables = 8 * 5 * (work.n_images + 1) * (len(work.pieces) + 2)
    slots = work.slots if widest else 0
    side, most = tiling(slots, work.on_gpu)
    products = 8 * slots**2 + 4 * side**2 * (min(most, widest // DEPTH) + 16)
    copies = 8 * slots * min(widest, 2 * exact_depth(slots))
    return batch * (work.image_bytes + scratch) + tables + products + copies


def _least_room(work: Work, parts: int) -> int:
    """Every pass but the last is full to within a column, and rounds up one piece's slice."""
    column = max((_column_bytes(work, piece) for piece in work.pieces if piece.width), default=0)
    return math.ceil(sum(state_bytes(work, piece, parts) for piece in work.pieces) / MAX_PASSES) + column


def _batch_size(work: Work, budget: int) -> int:
    """On a CPU, small batches stay in the cache. A batch gets a small share of the room, or all that is spare."""
    best = 128 if work.on_gpu else max(1, min(32, _CPU_BATCH_BYTES // work.image_bytes))
    per_image = _fixed_bytes(work, 2) - _fixed_bytes(work, 1)
    room = budget - _fixed_bytes(work, 1)
    spare = room - sum(state_bytes(work, piece, work.world_size) for piece in work.pieces)
    allowed = min(max(room // (4 if work.on_gpu else 10), spare), room - _least_room(work, work.world_size))
    return min(best, 1 + allowed // per_image)


def _fill(work: Work, budget: int, batch: int, sliced: bool) -> Plan | None:
    """Fill passes from the deepest layer back, so that the later ones stop as early as they can."""
    parts = work.world_size if sliced else 1
    fixed = _fixed_bytes(work, batch)
    room = budget - fixed
    if room < _least_room(work, parts):
        return None
    passes: list[list[Piece]] = [[piece for piece in work.pieces if not piece.width]]
    used = [0]
    for piece in reversed([piece for piece in work.pieces if piece.width]):
        while piece.start < piece.stop:
            fitting = (room - used[-1]) // _column_bytes(work, piece) * parts
            if not fitting:
                passes.append([])
                used.append(0)
                continue
            taken = replace(piece, stop=min(piece.stop, piece.start + fitting))
            passes[-1].append(taken)
            used[-1] += state_bytes(work, taken, parts)
            piece = replace(piece, start=taken.stop)
    return Plan(batch, sliced, tuple(tuple(pieces) for pieces in passes if pieces), fixed + max(used))


def without(pieces: Sequence[Piece], done: Sequence[tuple[str, str, int, int]]) -> tuple[Piece, ...]:
    """What is left after the ranges in `done`, each a layer, a kind, a start and a stop."""
    left = []
    for piece in pieces:
        ranges = sorted(entry[2:] for entry in done if entry[:2] == (piece.layer, piece.kind))
        if not piece.width:
            left += [] if ranges else [piece]
            continue
        position = piece.start
        for start, stop in [*ranges, (piece.stop, piece.stop)]:
            if position < min(start, piece.stop):
                left.append(replace(piece, start=position, stop=min(start, piece.stop)))
            position = max(position, stop)
    return tuple(left)
