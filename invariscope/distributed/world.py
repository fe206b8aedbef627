"""The ranks of a run, started and joined through Lightning."""

import os
import threading
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments import ClusterEnvironment, LightningEnvironment, TorchElasticEnvironment
from lightning.fabric.strategies import DDPStrategy as FabricDDP
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.strategies import DDPStrategy

from invariscope.config.options import JobOptions
from invariscope.distributed import collectives
from invariscope.distributed.gpus import count_gpus, why_unusable
from invariscope.distributed.launchers import find_launcher
from invariscope.distributed.slurm import Tasks
from invariscope.errors import InputError, notify, say

T = TypeVar("T")

# The others wait while rank 0 downloads weights, or draws figures.
_PATIENCE = timedelta(hours=3)
_SILENT_SECONDS = 60


@dataclass(frozen=True)
class World:
    """This process's place among the ranks of a job, and the device that it uses."""

    accelerator: str
    indices: list[int]
    """The devices that each rank chooses from."""
    per_node: int
    nodes: int
    rank: int
    local_rank: int
    environment: ClusterEnvironment

    @property
    def world_size(self) -> int:
        """The number of ranks on all nodes together."""
        return self.per_node * self.nodes

    @property
    def device(self) -> torch.device:
        """The device on which this rank computes."""
        if self.accelerator == "cpu":
            return torch.device("cpu")
        return torch.device("cuda", self.indices[self.local_rank % len(self.indices)])

    def describe(self) -> str:
        """Name the devices in words, for the line that a job starts with."""
        on_gpu = self.accelerator == "cuda"
        name = f"{self.device} ({torch.cuda.get_device_name(self.device)})" if on_gpu else "the CPU"
        if self.world_size == 1:
            return name
        return (
            f"{self.world_size} GPUs, of which the first is {name}"
            if on_gpu
            else f"{name}, in {self.world_size} processes"
        )

    def join(self) -> None:
        """Start the other ranks, unless a launcher has, and connect: NCCL on GPUs, gloo on CPUs."""
        if self.world_size > 1:
            waiting = (
                f"Rank {self.rank} is still waiting for the rest of {self.world_size} ranks to start. For a run of "
                "one process, unset SLURM_PROCID."
            )
            timer = threading.Timer(_SILENT_SECONDS, say, [waiting])
            timer.daemon = True
            timer.start()
            try:
                Fabric(strategy=FabricDDP(timeout=_PATIENCE), **self._hardware()).launch()
            finally:
                timer.cancel()
        if (found := (collectives.rank(), collectives.world_size())) != (self.rank, self.world_size):
            raise InputError(
                f"This is rank {found[0]} of {found[1]}, where {self.rank} of {self.world_size} was "
                "expected. Check the launcher's settings."
            )

    def trainer(self, callbacks: list[Callback], precision: str, has_gradients: bool = False) -> Trainer:
        """Make a silent Trainer on these ranks and devices, with no logger and no checkpoints.

        Mixed precision is given as a plugin, since by name Lightning would replace float16 by bfloat16 on a CPU.
        """
        arguments = self._hardware()
        arguments["strategy"] = DDPStrategy(timeout=_PATIENCE) if self.world_size > 1 else "auto"
        if precision in ("bf16-mixed", "16-mixed"):
            arguments["plugins"].append(MixedPrecision(cast(Any, precision), self.accelerator))
        off = ("enable_checkpointing", "enable_progress_bar", "enable_model_summary", "use_distributed_sampler")
        arguments.update(dict.fromkeys(off, False))
        return Trainer(callbacks=callbacks, logger=False, inference_mode=not has_gradients, **arguments)

    def broadcast(self, value: T | None) -> T:
        """Send rank 0's value to every rank, and return it. The other ranks pass None."""
        box = [value]
        if self.world_size > 1:
            dist.broadcast_object_list(box, src=0)
        assert box[0] is not None
        return box[0]

    def all_gather(self, value: T) -> list[T]:
        """Collect each rank's value into a list, which every rank gets."""
        values = [value] * self.world_size
        if self.world_size > 1:
            dist.all_gather_object(values, value)
        return values

    def _hardware(self) -> dict[str, Any]:
        """Give the arguments that tell Lightning which devices and which cluster to use."""
        devices = len(self.indices) if self.accelerator == "cpu" else self.indices
        return {
            "accelerator": self.accelerator,
            "devices": devices,
            "num_nodes": self.world_size // len(self.indices),
            "plugins": [self.environment],
        }


def find_world(run: JobOptions) -> World:
    """Choose this rank's device. Unless a GPU was asked for, one that PyTorch cannot use is passed over."""
    gpus = 0 if run.accelerator == "cpu" else count_gpus()
    if run.accelerator == "cpu" or (run.accelerator == "auto" and not gpus):
        return _arrange(run, "cpu", 0)
    world = _arrange(run, "cuda", gpus)
    if max(world.indices) >= gpus:
        if run.dry_run:  # it may plan for hardware that is not here
            return world
        fewer = "Start no more processes a node than it has GPUs" if find_launcher() else f"Pass --devices {gpus}"
        advice = f"{fewer}, or pass --accelerator cpu." if gpus else "Pass --accelerator cpu."
        raise InputError(f"GPU {max(world.indices)} was asked for, and PyTorch sees {gpus}. {advice}")
    if not (trouble := why_unusable(world.device.index, world.indices)):
        return world
    if run.accelerator != "auto":
        raise InputError(f"{trouble}\nOr pass --accelerator cpu.")
    if world.rank == 0:
        notify(f"This run uses the CPU. {trouble}")
    return _arrange(run, "cpu", 0)


def _arrange(run: JobOptions, accelerator: str, gpus: int) -> World:
    """Place this process among the ranks that the launcher, or else the options, call for."""
    launcher = find_launcher()
    environment: ClusterEnvironment
    if launcher:
        count = launcher.world_size // launcher.nodes
        nodes = launcher.nodes
        rank = launcher.rank
        local = int(os.environ.get("SLURM_LOCALID" if launcher.name == "srun" else "LOCAL_RANK", 0))
        own_gpu = launcher.name == "srun" and gpus == 1
        tasks = Tasks(rank, launcher.world_size, 0 if own_gpu else local)
        environment = TorchElasticEnvironment() if launcher.name == "torchrun" else tasks
        if own_gpu:  # --gpus-per-task=1
            return World(accelerator, [0], count, nodes, rank, local, environment)
    else:
        count = run.devices if isinstance(run.devices, int) else max(gpus, 1) if run.devices == "auto" else 1
        nodes = run.num_nodes or 1
        environment = LightningEnvironment()
        rank = local = int(os.environ.get("LOCAL_RANK", 0)) if run.devices not in (None, 1) else 0
    indices = run.devices if isinstance(run.devices, list) else list(range(count))
    return World(accelerator, indices, len(indices), nodes, rank, local, environment)
