"""How much memory a GPU has free, and how much a process has used."""

import sys
from collections.abc import Sequence

import psutil
import torch

from invariscope.engine.kernels import empty


def free_on_gpu(device: torch.device) -> int:
    """Find the free bytes on a GPU, counting those that PyTorch has reserved and does not use."""
    free, _ = torch.cuda.mem_get_info(device)
    return int(free + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device))


def peak_bytes(device: torch.device) -> int:
    """Find the most memory that this process has used on a GPU or, for the CPU, on the host."""
    if device.type == "cuda":
        return int(torch.cuda.max_memory_allocated(device))
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def has_gpu(device: torch.device) -> bool:
    """Say whether the device is a CUDA GPU that this machine really has."""
    return device.type == "cuda" and torch.cuda.is_available() and device.index < torch.cuda.device_count()


def with_float64(device: torch.device) -> torch.device:
    """Choose where the sums of this device's activations are kept. Apple's GPUs have no float64, so use the CPU."""
    return torch.device("cpu") if device.type == "mps" else device


class Arena:
    """One buffer that the passes of a run use in turn, since touching fresh memory takes up to 1.3 s a GiB."""

    def __init__(self, device: torch.device) -> None:
        self._bytes = torch.empty(0, dtype=torch.uint8, device=device)

    def allocate(self, sizes: Sequence[int], wanted: int, allowed: int) -> Sequence[torch.Tensor]:
        """Give a part of the buffer for each of these sizes, in bytes.

        If the buffer is too small, or larger than `allowed`, it is first replaced by one of `wanted` bytes.
        """
        aligned = [-(-size // 64) * 64 for size in sizes]
        device = self._bytes.device
        slack = 64 * len(sizes)
        if not sum(aligned) <= len(self._bytes) <= allowed + slack:
            del self._bytes
            self._bytes = empty((min(wanted, allowed) + slack,), torch.uint8, device)
        return self._bytes[: sum(aligned)].split_with_sizes(aligned)
