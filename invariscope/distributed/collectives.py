"""Collectives on tensors. Each does nothing where the world size is 1."""

import torch
import torch.distributed as dist


def rank() -> int:
    return dist.get_rank() if dist.is_available() and dist.is_initialized() else 0


def world_size() -> int:
    """Count the ranks. It is 1 where no process group has been started."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def all_reduce(tensor: torch.Tensor) -> torch.Tensor:
    """Sum a tensor over the ranks, in place. torchmetrics' own sync would gather a copy from each rank instead."""
    if world_size() > 1:
        assert tensor.is_contiguous(), "gloo reduces a tensor with gaps wrongly"
        dist.all_reduce(tensor)
    return tensor


def all_gather(values: torch.Tensor) -> torch.Tensor:
    """Join each rank's (B, …) tensor into one of (W·B, …), in the order of the ranks."""
    if world_size() == 1:
        return values
    parts = [torch.empty_like(values) for _ in range(world_size())]
    dist.all_gather(parts, values.contiguous())
    return torch.cat(parts)


def concatenate(values: torch.Tensor) -> torch.Tensor:
    """Join the ranks' tensors along the first axis, in the order of the ranks. Their lengths may differ."""
    if world_size() == 1:
        return values
    lengths = all_gather(torch.tensor([len(values)], device=values.device)).tolist()
    padded = values.new_zeros(max(lengths), *values.shape[1:])
    padded[: len(values)] = values
    parts = all_gather(padded).split(len(padded))
    return torch.cat([part[:length] for part, length in zip(parts, lengths, strict=False)])


def all_to_all(rows: torch.Tensor) -> torch.Tensor:
    """Trade all columns of this rank's images, (B, W·c), for its own columns of every rank's, (W·B, c)."""
    if world_size() == 1:
        return rows
    outgoing = rows.unflatten(1, (world_size(), -1)).transpose(0, 1).contiguous()
    incoming = torch.empty_like(outgoing)
    dist.all_to_all_single(incoming, outgoing)
    return incoming.flatten(0, 1)
