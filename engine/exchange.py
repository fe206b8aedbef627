"""What passes between processes. Each function does nothing where there is one."""

import torch
import torch.distributed as dist


def place() -> tuple[int, int]:
    """This process's rank, and the number of processes."""
    return (dist.get_rank(), dist.get_world_size()) if dist.is_available() and dist.is_initialized() else (0, 1)


def add_up(tensor: torch.Tensor) -> torch.Tensor:
    """The sum over processes, in place. torchmetrics' own sync would gather a copy from each."""
    if place()[1] > 1:
        assert tensor.is_contiguous(), "gloo reduces a tensor with gaps wrongly"
        dist.all_reduce(tensor)
    return tensor


def gather(values: torch.Tensor) -> torch.Tensor:
    """(B,) on each process to (W·B,), by rank."""
    world = place()[1]
    if world == 1:
        return values
    parts = [torch.empty_like(values) for _ in range(world)]
    dist.all_gather(parts, values.contiguous())
    return torch.cat(parts)


def swap_columns(rows: torch.Tensor) -> torch.Tensor:
    """All columns of this process's images, (B, W·c), for its own columns of everyone's, (W·B, c)."""
    world = place()[1]
    if world == 1:
        return rows
    outgoing = rows.unflatten(1, (world, -1)).transpose(0, 1).contiguous()
    incoming = torch.empty_like(outgoing)
    dist.all_to_all_single(incoming, outgoing)
    return incoming.flatten(0, 1)
