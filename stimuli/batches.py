"""Decides which images each process gets in each step, and defines the record that carries them."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

FILLER = -1


class Part(NamedTuple):
    """Says which images of a tolerance group a batch holds, and under which view.

    Fillers may follow them in the batch.
    """

    group: int
    size: int
    """The number of images in the whole group."""
    start: int
    """The position, within the group, of the batch's first image."""
    rows: tuple[int, ...]
    """The position of each of the batch's images among all the ids."""
    view: int | None = None
    """The number of the view, or None for the original images."""


class Batch(NamedTuple):
    """One step's images. On several devices, black fillers pad the last batches to one size."""

    images: torch.Tensor
    """The images as (B, 3, H, W), in 0…1 and not normalised."""
    category: Any
    """Each image's position among the categories, as (B,)."""
    row: Any
    """Each image's position among the ids, or FILLER, as (B,).

    It is None for a user's loader, which keeps their order.
    """
    n_fillers: int = 0
    """How many of the last images are fillers. The host can read this without waiting for the device."""
    part: Part | None = None

    @property
    def view(self) -> int | None:
        """The number of the view under which the images are shown, or None for the originals."""
        return self.part.view if self.part else None


Step = tuple[list[int], Part | None]


def batches_of_rank(n_images: int, batch_size: int, rank: int, world_size: int) -> list[list[int]]:
    """List the rows of each batch for one process. All get batches of the same sizes, so that collectives line up."""
    mine = list(range(rank, n_images, world_size))
    mine += [FILLER] * (math.ceil(n_images / world_size) - len(mine))
    return [mine[start : start + batch_size] for start in range(0, len(mine), batch_size)]


def grouped_batches_of_rank(groups: NDArray[np.int64], batch_size: int, rank: int, world_size: int) -> list[Step]:
    """List one process's batches, dealing whole tolerance groups to the processes. `groups` has each image's group."""
    members = [
        rows.tolist() for rows in np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    ]
    steps: list[Step] = []
    for first in range(0, len(members), world_size):
        longest = max(map(len, members[first : first + world_size]))
        rows_of_group = members[first + rank] if first + rank < len(members) else []
        padded = rows_of_group + [FILLER] * (longest - len(rows_of_group))
        step = math.ceil(longest / math.ceil(longest / batch_size))
        for start in range(0, longest, step):
            rows = tuple(rows_of_group[start : start + step])
            steps.append(
                (padded[start : start + step], Part(first + rank, len(rows_of_group), start, rows) if rows else None)
            )
    return steps
