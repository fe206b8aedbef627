import re
from dataclasses import replace

import numpy as np
import pytest
from helpers import CNN
from hypothesis import given, settings
from hypothesis import strategies as st

from invariscope import InputError
from invariscope.config.options import RunOptions
from invariscope.distributed.launchers import check_launcher, find_launcher
from invariscope.engine.plan import MAX_PASSES, Shard, Work, make_plan, slices, smallest_budget, state_bytes, without
from invariscope.io.memory import free_on_host
from invariscope.measures.base import Design, make_measure
from invariscope.models.descriptions import Layer, Layout, Point


def work_of(widths, count, categories, matrices, *others):
    """A layer of each width, with the footprints that the measures themselves give. Width 0 stands for variance."""
    design = Design(range(count), range(categories), np.arange(count) % categories, on_gpu=others[-1])
    shards = []
    for n, width in enumerate(widths):
        name = "variance" if not width else "correlation" if matrices else "invariance"
        layer, kind = Layer(f"L{n}", Point(""), Layout("NC"), (1, width)), "raw" if width else ""
        width, footprint = make_measure(name).width(layer, kind), make_measure(name).footprint(layer, kind, design)
        shards.append(Shard(name, layer.name, kind, 0, width, width, (n + 1) / len(widths), footprint))
    return Work(tuple(shards), count, *others)


@st.composite
def works(draw):
    widths = draw(st.lists(st.one_of(st.just(0), st.integers(1, 4_000_000)), min_size=1, max_size=12))
    count = draw(st.integers(2, 50_000))
    numbers = (st.integers(1, min(count, 1000)), st.booleans(), st.integers(1, 10**8), st.integers(1, 64))
    return work_of(widths, count, *map(draw, numbers), draw(st.booleans()))


@settings(max_examples=200)
@given(works(), st.sampled_from([1, 1.0001, 1.5, 4, 100, 1e5]), st.one_of(st.none(), st.integers(1, 64)))
def test_a_plan_fits_and_covers_every_feature_once(work, generosity, batch_size):
    smallest = smallest_budget(work, batch_size)
    assert make_plan(work, smallest - 1, batch_size) is None
    budget = int(smallest * generosity)
    plan = make_plan(work, budget, batch_size)
    assert plan.peak_bytes <= budget
    assert 1 <= len(plan.passes) <= MAX_PASSES
    assert plan.batch_size >= 1
    for shards in plan.passes:
        kept = sum(state_bytes(work, shard, plan.sliced) for shard in shards)
        assert kept >= sum(p.footprint.column * (p.stop - p.start) / slices(work, p, plan.sliced) for p in shards)
        assert kept + plan.batch_size * work.image_bytes <= plan.peak_bytes
    for whole in work.shards:
        spans = sorted((p.start, p.stop) for shards in plan.passes for p in shards if p.layer == whole.layer)
        assert spans
        assert [0, *(stop for _, stop in spans)] == [*(start for start, _ in spans), whole.width]
    reaches = [max(shard.reach for shard in shards) for shards in plan.passes]
    assert reaches == sorted(reaches, reverse=True)


@given(works(), st.data())
def test_what_is_left_is_what_was_not_done(work, data):
    passes = make_plan(work, 2 * smallest_budget(work)).passes
    finished = data.draw(st.sets(st.integers(0, len(passes) - 1)))
    done = [(p.measure, p.layer, p.features, p.start, p.stop) for n in finished for p in passes[n]]
    rest = [p for n, shards in enumerate(passes) if n not in finished for p in shards]
    left = without(work.shards, done)
    assert {p.layer for p in left} == {p.layer for p in rest}
    assert sum(p.stop - p.start for p in left) == sum(p.stop - p.start for p in rest)
    assert not without(left, [(p.measure, p.layer, p.features, p.start, p.stop) for p in left])


def test_a_budget_is_refused_with_the_smallest_that_works(run, photos, tmp_path):
    options = {"model": CNN, "stimuli": photos, "size": 96, "layers": "relu2", "out": tmp_path / "out"}
    with pytest.raises(InputError, match="at least --memory") as refusal:
        run(**options, memory="0.1MB")
    assert not (tmp_path / "out").exists()
    needed = int(re.search(r"(\d+)MB", str(refusal.value))[1])
    with pytest.raises(InputError):
        run(**options, memory=f"{needed - 1}MB")
    assert run(**options, memory=f"{needed}MB").info["plan"][CNN]["peak_bytes"] <= needed * 1e6


def test_a_dry_run_plans_for_another_machine_and_writes_nothing(cli, tmp_path):
    hardware = ("--accelerator", "gpu", "--devices", 8, "--num-nodes", 8, "--memory", "70GB")
    printed = cli("run", "--model", CNN, "--per-category", 6250, "--measures", "correlation", *hardware, "--dry-run")
    assert "50,000 images on 64 device(s)" in printed
    assert all(word in printed for word in ("passes", "peak memory", "disk", "forward passes", "traffic"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("line", "folder", "names", "cache"),
    [
        ("0::/job/step", "job", ("memory.max", "memory.current"), "inactive_file"),
        ("4:memory:/job/step", "memory/job", ("memory.limit_in_bytes", "memory.usage_in_bytes"), "total_inactive_file"),
    ],
)
def test_free_memory_respects_a_limit_on_any_enclosing_group(tmp_path, line, folder, names, cache):
    files = {"proc/self/cgroup": line, f"sys/fs/cgroup/{folder}/memory.stat": f"{cache} 100"}
    files |= {f"sys/fs/cgroup/{folder}/{name}": text for name, text in zip(names, ("1000", "300"), strict=True)}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert free_on_host(2, tmp_path, {}) == 400


def test_free_memory_respects_slurm(tmp_path):
    assert free_on_host(1, tmp_path, {"SLURM_MEM_PER_CPU": "10", "SLURM_CPUS_ON_NODE": "2"}) == 0
    assert free_on_host(1, tmp_path, {}) > 0


def test_only_srun_and_torchrun_count_as_launchers():
    job = {"SLURM_NTASKS": "4", "SLURM_PROCID": "3", "SLURM_NNODES": "2", "ENVIRONMENT": "BATCH"}
    assert find_launcher(job) is None
    assert find_launcher({"SLURM_NTASKS": "1", "SLURM_PROCID": "0"}) is None
    launcher = find_launcher(job | {"SLURM_STEP_NUM_TASKS": "4"})
    assert launcher == ("srun", 3, 4, 2)
    check_launcher(RunOptions(devices=2, num_nodes=2), launcher)
    with pytest.raises(InputError, match="agree"):
        check_launcher(RunOptions(devices=4), launcher)
    with pytest.raises(InputError, match="torchrun"):
        check_launcher(RunOptions(num_nodes=2), None)


def test_many_images_leave_the_room_beside_the_matrix_to_the_features():
    """The matrix takes 800 MB and the features 655 MB; each pass more would write another matrix."""
    work = work_of([16384], 10_000, 1000, True, 10**6, 1, False)
    assert len(make_plan(work, 1_300_000_000).passes) == 2


def test_no_activation_of_a_gpus_batch_nears_two_to_the_31_values():
    vgg16_at_512 = 64 * 512 * 512
    work = replace(work_of([512], 1000, 10, False, 10**8, 1, True), largest_bytes=4 * vgg16_at_512)
    assert 16 <= make_plan(work, 80 * 10**9).batch_size < 2**31 / vgg16_at_512
