"""Several processes, launchers and signals. Each start of Lightning takes seconds, so each test checks much."""

import os
import resource
import signal
import subprocess
import sys

import psutil
import pytest
from helpers import CNN, COMMAND, TESTS, same_results
from processes import Forked, command, free_port, values_of

import invariscope
from invariscope.callbacks import FigureLogger

pytestmark = pytest.mark.slow

SLURM = {"SLURM_NTASKS": "1", "SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0", "SLURM_JOB_ID": "7"}
SLURM |= {"SLURM_JOB_NAME": "job", "SLURM_NODELIST": "localhost"}


def flags(**options):
    pairs = (
        (f"--{name.replace('_', '-')}", *(value if isinstance(value, list) else [value]))
        for name, value in options.items()
    )
    return ["--accelerator", "cpu", *(str(word) for pair in pairs for word in pair)]


def finish(processes):
    try:
        printed = [process.communicate(timeout=240)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes), printed
    return printed


def start(words, **environment):
    return subprocess.Popen(
        words, env=os.environ | environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def test_three_processes_with_uneven_shards(run, photos):
    options = {"model": CNN, "weights": ["pretrained", "random"], "stimuli": photos, "size": 200, "layers": ["relu*"]}
    options |= {"features": "raw", "categories": ["a", "b"]}
    results = run(ranks=3, memory="14MB", **options)
    assert (results.info["world_size"], len(results.ids)) == (3, 5)
    assert results.info["plan"][CNN]["passes"] > 1
    same_results(results, run(**options))


def test_a_rank_without_images(run, photos):
    options = {"model": CNN, "stimuli": photos, "size": 17, "categories": ["a"], "features": "raw"}
    results = run(ranks=3, **options)
    assert len(results.ids) == 2
    same_results(results, run(**options))


def test_a_script_with_no_main_guard_in_a_one_task_slurm_job(run, photos, tmp_path):
    options = {"stimuli": str(photos), "size": 17, "categories": ["a"], "layers": "conv", "features": "raw"}
    script = f"""
import invariscope, torch
print("side effect")
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 5, 2)
    def forward(self, x):
        return self.conv(x)
torch.manual_seed(0)
net = Net()
invariscope.run(model=net, **{options}, **options)
"""
    where = {"devices": 2, "accelerator": "cpu", "no_figures": True, "out": str(tmp_path / "two")}
    (printed,) = finish([start([sys.executable, "-c", f"options = {where}\n{script}"], **SLURM)])
    assert printed.count("side effect") == 1
    assert printed.count("Invariance needs") == 1
    exec(script, {"options": {"out": tmp_path / "one"}, "__name__": "script"})
    results = invariscope.load(tmp_path / "two")
    assert (results.info["world_size"], len(results.ids)) == (2, 2)
    same_results(results, invariscope.load(tmp_path / "one"))


def test_two_nodes_under_torchrun_add_their_category_sums(run, photos, tmp_path):
    options = {"model": CNN, "stimuli": photos, "size": 64, "measures": ["invariance", "variance"], "features": "raw"}
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    arguments = [COMMAND[1], *flags(**options, num_nodes=2, out=tmp_path / "out"), "--no-figures"]
    printed = finish([start([*launcher, f"--node-rank={node}", *arguments]) for node in (0, 1)])
    results = invariscope.load(tmp_path / "out")
    assert (results.info["world_size"], results.info["num_nodes"]) == (2, 2)
    assert ["Results:" in text for text in printed] == [True, False]
    same_results(results, run(**options))


def test_two_tasks_under_srun_slice_their_category_sums(run, photos, tmp_path):
    options = {"model": CNN, "stimuli": photos, "size": 201, "measures": "invariance", "features": "raw"}
    job = SLURM | {"SLURM_NTASKS": "2", "SLURM_STEP_NUM_TASKS": "2", "SLURM_NTASKS_PER_NODE": "2"}
    job |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    task = command(*flags(**options, memory="14MB", out=tmp_path / "out"), "--no-figures")
    values_of([Forked(task, **job | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank}) for rank in "01"])
    results = invariscope.load(tmp_path / "out")
    assert results.info["world_size"] == 2
    assert results.info["plan"][CNN]["passes"] > 1
    same_results(results, run(**options))


@pytest.mark.parametrize(
    ("devices", "victim", "sign"),
    [(1, "command", signal.SIGTERM), (2, "command", signal.SIGKILL), (2, "rank", signal.SIGKILL)],
)
def test_a_killed_run_leaves_no_process_and_goes_on(run, photos, tmp_path, devices, victim, sign):
    out, model = tmp_path / "out", f"{TESTS / 'nets.py'}:stalling_cnn"
    options = {"model": model, "stimuli": photos, "size": 112, "features": "raw"}
    process = start(
        [*COMMAND, *flags(**options, devices=devices, memory="7MB" if devices == 1 else "6MB", out=out)],
        STALL_AFTER=f"{out}/*/*/pass-*",
        PYTHONUNBUFFERED="1",
    )
    family = [psutil.Process(process.pid)]
    try:
        assert any("stalled" in line for line in process.stdout)
        family += family[0].children(recursive=True)
        family[-1 if victim == "rank" else 0].send_signal(sign)
        process.communicate(timeout=60)  # ends when the last process that could write has gone
        assert process.returncode != 0
        _, alive = psutil.wait_procs(family, timeout=3)
        assert all(member.status() == psutil.STATUS_ZOMBIE for member in alive)
    finally:
        for member in family:
            if member.is_running():
                member.kill()
    assert [path.name for path in out.iterdir()] == ["unfinished"]
    resumed = run(**options, out=out)
    assert resumed.info["plan"][model]["forward_passes"] < 1
    same_results(resumed, run(**options))


def test_a_disk_that_fills_inside_hdf5_gives_a_message_and_the_run_goes_on(run, tmp_path):
    """A limit on the size of files stands in for the disk: the passes fit, and the thumbnails do not."""
    options = {"model": "pixels", "size": 8, "out": tmp_path / "out"}

    def on_a_full_disk():
        sys.dont_write_bytecode = True
        resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5))
        command(*flags(**options))()

    ended = Forked(on_a_full_disk).end()
    assert ended.status == 2
    assert "Cannot write" in ended.printed
    assert "Traceback" not in ended.printed
    assert [path.name for path in options["out"].iterdir()] == ["unfinished"]
    resumed = run(**options)
    assert resumed.info["plan"]["pixels"]["passes"] == 0
    same_results(resumed, run(model="pixels", size=8))


def test_bad_input_in_the_second_rank_ends_all_with_status_2(photos, tmp_path):
    import shutil

    from PIL import Image

    stimuli = shutil.copytree(photos, tmp_path / "in")
    for n in range(10, 20):  # past the thumbnails, which the first rank reads
        Image.open(stimuli / "d/9.png").resize((64, 64)).save(stimuli / f"d/{n + 1}.jpg")
    (stimuli / "d/19.jpg").write_bytes((stimuli / "d/19.jpg").read_bytes()[:-200])
    for task in under_srun(command(*flags(model=CNN, stimuli=stimuli, size=16, out=tmp_path / "out"))):
        ended = task.end()
        assert ended.status == 2
        assert "19.jpg" in ended.printed
        assert "Traceback" not in ended.printed


def test_in_a_notebook_on_one_device_and_on_two(tmp_path):
    import nbclient
    import nbformat

    cell = f"""
import invariscope, numpy as np, torch
class Net(torch.nn.Sequential): pass
class Pictures(torch.utils.data.Dataset):
    images = torch.rand(5, 3, 8, 8)
    def __len__(self): return 5
    def __getitem__(self, i): return self.images[i], i % 2
net = Net(torch.nn.Conv2d(3, 4, 3))
options = dict(model=net, stimuli=Pictures(), size=8, features="raw", accelerator="cpu")
for n in (1, 2):
    invariscope.run(**options, devices=n, no_figures=n > 1, out={str(tmp_path)!r} + f"/{{n}}")
"""
    nbclient.NotebookClient(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell)]), timeout=240).execute()
    one, two = (invariscope.load(tmp_path / name) for name in "12")
    assert two.info["world_size"] == 2
    same_results(two, one)


def under_srun(task, count=2, **more):
    """As `srun -n 2` starts them, with no --ntasks-per-node."""
    job = SLURM | {"SLURM_NTASKS": f"{count}", "SLURM_STEP_NUM_TASKS": f"{count}", "MASTER_PORT": free_port()} | more
    return [Forked(task, **job | {"SLURM_PROCID": f"{rank}", "SLURM_LOCALID": f"{rank}"}) for rank in range(count)]


@pytest.mark.parametrize(
    ("fault", "statuses", "cause"),
    [("path", [2, 2], "no file or folder"), ("raise", [2, 2], "second rank broke"), ("kill", [1, -9], "rank has gone")],
)
def test_a_failure_on_one_rank_under_srun_ends_all_with_the_cause(photos, tmp_path, fault, statuses, cause):
    """The first rank is in the middle of a forward pass that would take minutes."""
    stimuli = tmp_path / "mistyped" if fault == "path" else photos
    options = flags(model=f"{TESTS / 'nets.py'}:failing_cnn", stimuli=stimuli, size=16, out=tmp_path / "out")
    ended = [process.end(100) for process in under_srun(command(*options), FAULT=fault)]
    printed = [each.printed for each in ended]
    assert [each.status for each in ended] == statuses, printed
    assert cause in printed[0]
    assert not any("Traceback" in text for text in printed)


def test_a_disk_that_fills_while_drawing_gives_status_2_and_a_finished_run(s4, tmp_path):
    def filling_up():
        sys.dont_write_bytecode = True
        FigureLogger.log_files = lambda *arguments: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
        command(*flags(model="pixels", size=2, stimuli=s4, out=tmp_path / "out"))()

    ended = Forked(filling_up).end()
    assert ended.status == 2
    assert "numbers are saved" in ended.printed
    assert "Traceback" not in ended.printed
    assert len(invariscope.load(tmp_path / "out").invariance) == 1
