"""Ways of starting under SLURM, and on other systems, with their variables and devices mocked."""

import threading
import warnings

import pytest
import torch
from processes import on_ranks

from invariscope import InputError
from invariscope.callbacks.saving import SavePass
from invariscope.callbacks.stream import Feed, Stream
from invariscope.callbacks.watched import Watched
from invariscope.config.options import RunOptions
from invariscope.distributed import world
from invariscope.distributed.launchers import find_launcher
from invariscope.distributed.watch import ending_together
from invariscope.engine import PearsonMatrix, products

TASK = {
    "SLURM_NTASKS": "4",
    "SLURM_STEP_NUM_TASKS": "4",
    "SLURM_STEP_NUM_NODES": "2",
    "SLURM_PROCID": "1",
    "SLURM_LOCALID": "1",
}


def test_a_shell_from_srun_pty_is_a_plain_run():
    assert find_launcher(TASK | {"SLURM_PROCID": "0", "SLURM_PTY_PORT": "4000", "SLURM_JOB_NAME": "bash"}) is None
    with pytest.raises(InputError, match="unset SLURM_PTY_PORT"):
        find_launcher(TASK | {"SLURM_PTY_PORT": "4000"})
    assert find_launcher(TASK).world_size == 4


@pytest.mark.parametrize(("visible", "local", "index"), [(1, 1, 0), (2, 1, 1), (2, 0, 0)])
def test_each_task_takes_its_own_gpu_also_where_it_sees_only_that(monkeypatch, visible, local, index):
    for name, value in (TASK | {"SLURM_LOCALID": f"{local}"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(world, "count_gpus", lambda: visible)
    monkeypatch.setattr(world, "why_unusable", lambda own, chosen: "")
    found = world.find_world(RunOptions())
    hardware = found._hardware()
    assert (found.world_size, found.rank, found.device) == (4, 1, torch.device("cuda", index))
    assert len(hardware["devices"]) * hardware["num_nodes"] == 4
    assert hardware["devices"][found.environment.local_rank()] == index


def test_a_wait_for_other_ranks_says_so(monkeypatch):
    for name, value in TASK.items():
        monkeypatch.setenv(name, value)
    said = threading.Event()
    monkeypatch.setattr(world, "_SILENT_SECONDS", 0)
    monkeypatch.setattr(world, "say", lambda message: "waiting" in message and said.set())
    monkeypatch.setattr(world.Fabric, "launch", lambda self: said.wait(20))
    monkeypatch.setattr(world.collectives, "rank", lambda: 1)
    monkeypatch.setattr(world.collectives, "world_size", lambda: 4)
    world.find_world(RunOptions(accelerator="cpu")).join()
    assert said.is_set()


def test_only_rank_0_copies_matrices_to_the_host(monkeypatch):
    metric = PearsonMatrix(2)
    metric.update(torch.randn(2, 5))
    monkeypatch.setattr(torch.Tensor, "numpy", lambda *arguments, **more: pytest.fail("copied"))
    SavePass(Stream(Watched(None, [], False), [Feed(None, None, "", metric)]), ["range"], None, print).on_test_end(
        None, None
    )
    assert not metric.store.numel()


def test_several_devices_on_windows_are_refused(run, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(InputError, match="--devices 1"):
        patch.setattr("invariscope.pipeline.launch.platform.system", lambda: "Windows")
        run(model="pixels", devices=2)


def test_ranks_that_gloo_cannot_link_go_on_without_the_watcher():
    def work():
        torch.distributed.init_process_group("gloo")
        usual = torch.distributed.new_group

        def failing_on_rank_1(**options):
            group = usual(**options)
            if torch.distributed.get_rank():
                raise RuntimeError("Gloo connectFullMesh failed")
            return group

        torch.distributed.new_group = failing_on_rank_1
        with warnings.catch_warnings(record=True, action="always") as caught, ending_together(False):
            torch.distributed.all_reduce(total := torch.ones(1))
        return total.item(), ["GLOO_SOCKET_IFNAME" in str(each.message) for each in caught]

    assert on_ranks(2, work) == [(2, [True]), (2, [])]


@pytest.mark.parametrize(("slowdown", "is_fast"), [(1.1, True), (44, False)])
def test_whether_a_gpu_has_fast_float64_follows_from_timing_it(monkeypatch, slowdown, is_fast):
    seconds = {torch.float32: 1, torch.float64: slowdown}
    monkeypatch.setattr(products, "_seconds_of_product", lambda device, dtype: seconds[dtype])
    assert products.has_fast_float64.__wrapped__(torch.device("cuda", 0)) == is_fast
