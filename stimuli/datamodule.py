"""Each rank's share of the images, decoded ahead of the forward pass."""

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from numpy.typing import NDArray

from invariscope.stimuli.cache import Pixels
from invariscope.stimuli.pixels import Fit

FILLER = -1
BATCHES_AHEAD = 2


class Part(NamedTuple):
    """Which images of a tolerance group a batch holds, and under which view. Fillers may follow them."""

    group: int
    size: int
    """Of the whole group."""
    start: int
    rows: tuple[int, ...]
    view: int | None = None
    """None for the originals."""


class Batch(NamedTuple):
    images: torch.Tensor
    """(B, H, W, 3): uint8, or float32 in 0…1."""
    category: Any
    row: Any
    """Each image's row in the matrices, or FILLER. None in a user's Trainer, where images come in order."""
    part: Part | None = None

    @property
    def view(self) -> int | None:
        return self.part.view if self.part else None


Step = tuple[list[int], Part | None]


def shard(n_images: int, batch_size: int, rank: int, world_size: int) -> list[list[int]]:
    """One rank's batches. All ranks get batches of the same sizes, so that collectives line up."""
    mine = list(range(rank, n_images, world_size))
    mine += [FILLER] * (math.ceil(n_images / world_size) - len(mine))
    return [mine[start : start + batch_size] for start in range(0, len(mine), batch_size)]


def shard_groups(groups: NDArray[np.int64], batch_size: int, rank: int, world_size: int) -> list[Step]:
    """As `shard`, with whole groups dealt to the ranks. `groups` has each image's."""
    members = [
        rows.tolist() for rows in np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    ]
    steps: list[Step] = []
    for first in range(0, len(members), world_size):
        longest = max(map(len, members[first : first + world_size]))
        own = members[first + rank] if first + rank < len(members) else []
        padded, step = own + [FILLER] * (longest - len(own)), math.ceil(longest / math.ceil(longest / batch_size))
        for start in range(0, longest, step):
            rows = tuple(own[start : start + step])
            steps.append((padded[start : start + step], Part(first + rank, len(own), start, rows) if rows else None))
    return steps


def with_views(batches: Iterable[Batch], n_views: int) -> Iterator[Batch]:
    """After each group's originals, the same images again for each view."""
    group: list[tuple[Batch, Part]] = []
    for batch in batches:
        yield batch
        if part := batch.part:
            group.append((batch, part))
            if part.start + len(part.rows) == part.size:
                for view, (again, own) in itertools.product(range(n_views), group):
                    yield again._replace(images=again.images[: len(own.rows)], part=own._replace(view=view))
                group = []


@dataclass(frozen=True)
class Loader:
    """Pillow decodes and resizes without the interpreter's lock, so threads serve, and none can be orphaned."""

    pixels: Pixels
    how: Fit
    steps: list[Step]
    n_views: int
    threads: int
    pin: bool

    def __len__(self) -> int:
        return sum(1 + self.n_views * bool(part) for _, part in self.steps)

    def __iter__(self) -> Iterator[Batch]:
        return with_views(self._originals(), self.n_views)

    def _originals(self) -> Iterator[Batch]:
        pool, codes = ThreadPoolExecutor(self.threads, "decode"), self.pixels.stimuli.codes()
        waiting: deque[tuple[Step, list[Future[NDArray[Any]]]]] = deque()
        try:
            for step in self.steps:
                waiting.append((step, [pool.submit(self._decode, row) for row in step[0]]))
                if len(waiting) > BATCHES_AHEAD:
                    yield self._collate(codes, *waiting.popleft())
            while waiting:
                yield self._collate(codes, *waiting.popleft())
        finally:
            pool.shutdown(cancel_futures=True)

    def _decode(self, row: int) -> NDArray[Any]:
        return np.zeros((*self.how.size, 3), np.uint8) if row == FILLER else self.pixels.get(row, self.how)

    def _collate(self, codes: NDArray[np.int64], step: Step, futures: list[Future[NDArray[Any]]]) -> Batch:
        (rows, part), images = step, [future.result() for future in futures]
        if any(image.dtype != np.uint8 for image in images):
            images = [image / np.float32(255) if image.dtype == np.uint8 else image for image in images]
        tensors = map(torch.from_numpy, (np.stack(images), codes[rows].astype(np.int32), np.array(rows, np.int32)))
        pixels, categories, indices = (tensor.pin_memory() if self.pin else tensor for tensor in tensors)
        return Batch(pixels, categories, indices, part)


class StimulusModule(LightningDataModule):
    """Gives one rank's loader as it is: Lightning's own sampler would pad a shard with repeated images."""

    def __init__(self, loader: Loader) -> None:
        super().__init__()
        self.loader = loader
        self.copies: torch.cuda.Stream | None = None

    def test_dataloader(self) -> Loader:
        return self.loader

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        """On CUDA, copy on a stream of its own, while the GPU still works on the batch before."""
        if device.type != "cuda":
            return batch
        self.copies = self.copies or torch.cuda.Stream(device)
        with torch.cuda.stream(self.copies):
            images, category, row = (tensor.to(device, non_blocking=True) for tensor in batch[:3])
        working = torch.cuda.current_stream(device)
        working.wait_stream(self.copies)
        for tensor in (images, category, row):
            tensor.record_stream(working)
        return Batch(images, category, row, batch.part)
