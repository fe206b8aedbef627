"""Which images each rank gets in each step, and the record that carries them."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

FILLER = -1


class Part(NamedTuple):
    """Which images of a tolerance group a batch holds, and under which view. Fillers may follow them."""

    group: int
    size: int
    """The number of images in the whole group."""
    start: int
    rows: tuple[int, ...]
    view: int | None = None
    """None for the originals."""


class Batch(NamedTuple):
    """One step's images. On several devices, black fillers pad the last batches to one size."""

    images: torch.Tensor
    """(B, 3, H, W), in 0…1 and not normalised."""
    category: Any
    """(B,): each image's position among the categories."""
    row: Any
    """(B,): each image's position among the ids, or FILLER. None for a user's loader, whose images come in order."""
    n_fillers: int = 0
    """How many of the last images are fillers. The host can read this without waiting for the device."""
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
