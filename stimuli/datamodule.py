"""Each rank's share of the images, decoded ahead of the forward pass."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from numpy.typing import NDArray
from PIL import Image

from invariscope.stimuli.records import Stimuli

FILLER = -1
BATCHES_AHEAD = 2


class Batch(NamedTuple):
    images: torch.Tensor
    """(B, H, W, 3), uint8."""
    category: Any
    row: Any
    """Each image's row in the matrices, or FILLER. None in a user's Trainer, where images come in order."""


def shard(n_images: int, batch_size: int, rank: int, world_size: int) -> list[list[int]]:
    """One rank's batches. All ranks get batches of the same sizes, so that collectives line up."""
    mine = list(range(rank, n_images, world_size))
    mine += [FILLER] * (math.ceil(n_images / world_size) - len(mine))
    return [mine[start : start + batch_size] for start in range(0, len(mine), batch_size)]


@dataclass(frozen=True)
class Loader:
    """Pillow decodes and resizes without the interpreter's lock, so threads serve, and none can be orphaned."""

    decode: Callable[[int], NDArray[np.uint8]]
    codes: NDArray[np.int64]
    batches: list[list[int]]
    threads: int
    pin: bool

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Batch]:
        pool = ThreadPoolExecutor(self.threads, "decode")
        waiting: deque[tuple[list[int], list[Future[NDArray[np.uint8]]]]] = deque()
        try:
            for rows in self.batches:
                waiting.append((rows, [pool.submit(self.decode, max(row, 0)) for row in rows]))
                if len(waiting) > BATCHES_AHEAD:
                    yield self._collate(*waiting.popleft())
            while waiting:
                yield self._collate(*waiting.popleft())
        finally:
            pool.shutdown(cancel_futures=True)

    def _collate(self, rows: list[int], images: list[Future[NDArray[np.uint8]]]) -> Batch:
        arrays = np.stack([image.result() for image in images]), self.codes[rows], np.array(rows, np.int64)
        tensors = map(torch.from_numpy, arrays)
        return Batch(*(tensor.pin_memory() if self.pin else tensor for tensor in tensors))


class StimulusModule(LightningDataModule):
    """Shards the images itself: Lightning's own sampler would pad a shard with repeated images."""

    def __init__(self, stimuli: Stimuli, fit: Callable[[Image.Image], NDArray[np.uint8]], batch_size: int) -> None:
        super().__init__()
        self.stimuli, self.fit, self.batch_size = stimuli, fit, batch_size
        self.copies: torch.cuda.Stream | None = None

    def test_dataloader(self) -> Loader:
        assert self.trainer is not None
        on_gpu = self.trainer.strategy.root_device.type == "cuda"
        ids = self.stimuli.ids
        return Loader(
            lambda row: self.fit(self.stimuli.picture(ids[row])),
            self.stimuli.codes(),
            shard(len(ids), self.batch_size, self.trainer.global_rank, self.trainer.world_size),
            threads=min(16, max(2, torch.get_num_threads())),
            pin=on_gpu,
        )

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        """On CUDA, copy on a stream of its own, while the GPU still works on the batch before."""
        if device.type != "cuda":
            return batch
        self.copies = self.copies or torch.cuda.Stream(device)
        with torch.cuda.stream(self.copies):
            moved = Batch(*(tensor.to(device, non_blocking=True) for tensor in batch))
        working = torch.cuda.current_stream(device)
        working.wait_stream(self.copies)
        for tensor in moved:
            tensor.record_stream(working)
        return moved
