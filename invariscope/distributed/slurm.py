"""The tasks of an srun step, as Lightning needs to know them."""

import os
from dataclasses import dataclass

from lightning.fabric.plugins.environments import ClusterEnvironment, SLURMEnvironment


@dataclass(eq=False)
class Tasks(ClusterEnvironment):
    """Tells Lightning about the tasks that srun started.

    Lightning's own SLURMEnvironment refuses `srun -n 2`, and cannot give each task a GPU of its own.
    """

    rank: int
    size: int
    device: int
    """This task's place among the devices that it sees."""

    @property
    def creates_processes_externally(self) -> bool:
        """Always true, since srun has started every rank, and Lightning must start none."""
        return True

    @property
    def main_address(self) -> str:
        """The address of the first node, at which the ranks meet."""
        nodes = os.environ.get("SLURM_STEP_NODELIST") or os.environ.get("SLURM_NODELIST", "127.0.0.1")
        return os.environ.get("MASTER_ADDR") or SLURMEnvironment.resolve_root_node_address(nodes)

    @property
    def main_port(self) -> int:
        """The port at which the ranks meet. By default it is one that other jobs on the node are unlikely to take."""
        job, step = (int(os.environ.get(name, 0)) for name in ("SLURM_JOB_ID", "SLURM_STEP_ID"))
        return int(os.environ.get("MASTER_PORT") or 15_000 + (job + 101 * step) % 10_000)

    @staticmethod
    def detect() -> bool:
        """Tell Lightning never to choose this environment by itself."""
        return False

    def world_size(self) -> int:
        return self.size

    def global_rank(self) -> int:
        return self.rank

    def local_rank(self) -> int:
        """Give this task's place among the devices that it sees."""
        return self.device

    def node_rank(self) -> int:
        return int(os.environ.get("SLURM_NODEID", 0))

    def set_world_size(self, size: int) -> None:
        """Do nothing, since srun has set the number of tasks."""

    def set_global_rank(self, rank: int) -> None:
        """Do nothing, since srun has set this task's number."""
