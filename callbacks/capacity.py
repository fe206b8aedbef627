"""Whether the state of a Trainer's callbacks fits on its devices. One `Trainer.test` is one pass, with no second."""

import math
from collections.abc import Mapping, Sequence

import torch
from lightning.pytorch import Trainer

from invariscope.distributed import collectives
from invariscope.engine import memory
from invariscope.engine.plan import Shard, Work, whole_bytes
from invariscope.errors import InputError, size_text
from invariscope.io.memory import free_on_host


def must_slice(trainer: Trainer, shards: Mapping[str, Sequence[Shard]], batch_bytes: int) -> bool:
    """Say whether the ranks have to slice the sums for which that is optional. Refuse what does not fit even then.

    `shards` has each callback's state, by the callback's name. Every rank must call this, and gets the same answer.
    """
    free = _least_free(trainer)
    everything = [shard for of_callback in shards.values() for shard in of_callback]
    scratch = batch_bytes + max(shard.footprint.finishing for shard in everything)

    def size(some: Sequence[Shard], sliced: bool) -> int:
        """Add up the bytes that one rank keeps for these shards."""
        return whole_bytes(Work(tuple(some), 0, 0, trainer.world_size, False), sliced)

    for sliced in (False, True):
        if size(everything, sliced) + scratch <= free:
            return sliced
    sizes = ", ".join(f"{name} {size_text(size(of_callback, True))}" for name, of_callback in shards.items())
    raise InputError(
        f"The callbacks need {size_text(size(everything, True) + scratch)} on each device, and {size_text(free)} is "
        f"free: {sizes}, and {size_text(scratch)} to work in.\n"
        "invariscope.run splits this work into passes that fit. Or choose fewer layers or images, or pooled features."
    )


def _least_free(trainer: Trainer) -> int:
    """Find the free memory, in bytes, of the rank that has least. Every rank must call this."""
    device = trainer.strategy.root_device
    free = memory.free_on_gpu(device) if device.type == "cuda" else free_on_host(trainer.num_devices)
    if trainer.world_size == 1:
        return free
    return math.floor(collectives.all_gather(torch.tensor([free], device=device)).min())
