"""How much of the machine's memory a process may use."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import psutil

DEFAULT_SHARE = 0.8
"""The share of the free memory that a command plans with, unless `--memory` says otherwise."""
# A limit, the use, and the name under which memory.stat counts the cache that can be dropped.
_CGROUP_V2 = ("memory.max", "memory.current", "")
_CGROUP_V1 = ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")


def free_on_host(processes: int, root: Path = Path("/"), environment: Mapping[str, str] = os.environ) -> int:
    """Find the bytes that each of so many processes on this machine may use, within a container's or job's limit."""
    free = [psutil.virtual_memory().available, *_free_in_cgroups(root)]
    if (megabytes := _slurm_megabytes(environment)) > 0:
        free.append(megabytes * 2**20 - processes * psutil.Process().memory_info().rss)
    return max(0, min(free)) // processes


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
