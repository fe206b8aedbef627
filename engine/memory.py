"""How much memory a process may use, and how much it has used."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import psutil
import torch

from invariscope.engine.kernels import empty

# A limit, the use, and the name under which memory.stat counts the cache that can be dropped.
_CGROUP_V2 = ("memory.max", "memory.current", "")
_CGROUP_V1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")


def free_on_host(processes: int, root: Path = Path("/"), environment: Mapping[str, str] = os.environ) -> int:
    """Find the bytes that each of so many processes on this machine may use, within a container's or job's limit."""
    free = [psutil.virtual_memory().available, *_free_in_cgroups(root)]
    if (megabytes := _slurm_megabytes(environment)) > 0:
        free.append(megabytes * 2**20 - processes * psutil.Process().memory_info().rss)
    return max(0, min(free)) // processes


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


def _slurm_megabytes(environment: Mapping[str, str]) -> int:
    """Read the memory that SLURM grants the job on this node. It is 0 outside a job."""
    if "SLURM_MEM_PER_NODE" in environment:
        return int(environment["SLURM_MEM_PER_NODE"])
    return int(environment.get("SLURM_MEM_PER_CPU", 0)) * int(environment.get("SLURM_CPUS_ON_NODE", 1))


def _free_in_cgroups(root: Path) -> Iterator[int]:
    """Yield the free bytes under each Linux control group with a limit, from this process's own group upwards."""
    listing = root / "proc/self/cgroup"
    if listing.exists():
        for line in listing.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            limit, use, prefix = _CGROUP_V1 if controllers else _CGROUP_V2
            mount = root / "sys/fs/cgroup" / ("memory" if controllers else "")
            relative = Path(group.lstrip("/"))
            for folder in (mount / part for part in (relative, *relative.parents)):
                if (folder / limit).exists() and (most := (folder / limit).read_text().strip()).isdigit():
                    counts = dict(row.split() for row in (folder / "memory.stat").read_text().splitlines())
                    cache = sum(int(counts.get(f"{prefix}{age}_file", 0)) for age in ("active", "inactive"))
                    yield int(most) - int((folder / use).read_text()) + cache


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
