"""The analyses give the CPU's numbers on one and on two GPUs. `.ci/run` runs this file on simulated devices."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CNN, ROOT, close

import invariscope

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
needs_two = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there is no second GPU")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A run of 260 images, so that the shuffles are rotations, with two subjects' responses and a table of sources."""
    folder = tmp_path_factory.mktemp("analyses")
    rng, labels = np.random.default_rng(0), np.arange(260) % 4
    images = (rng.random((4, 8, 8, 3))[labels] + 3 * rng.random((260, 8, 8, 3))) / 4
    how = {"size": 8, "layers": ["conv1", "relu1", "relu2"], "features": "raw", "no_figures": True}
    run = invariscope.run(model=CNN, stimuli=images, labels=labels, accelerator="cpu", out=folder / "run", **how)
    brain = images.reshape(260, -1) @ rng.normal(size=(2, 192, 9)) + rng.normal(size=(2, 260, 9))
    brain[1, :5] = np.nan
    np.save(folder / "brain.npy", brain)
    pd.DataFrame({"id": run.ids, "source": np.arange(260) // 13}).to_csv(folder / "labels.csv", index=False)
    return run, {"brain": folder / "brain.npy", "axes": ["subject", "stimulus", "unit"]}, folder / "labels.csv"


@pytest.mark.parametrize(
    ("name", "options", "devices"),
    [
        ("compare", {}, 1),
        ("compare", {"method": "pearson", "permutations": 19}, 1),
        ("compare", {"method": "kendall", "permutations": 1, "leave_out": "categories"}, 1),
        ("compare", {"brain": None, "axes": None}, 1),
        ("encode", {}, 1),
        ("encode", {"groups": "source"}, 1),
        ("decode", {}, 1),
        *(pytest.param(name, {}, 2, marks=needs_two) for name in ("compare", "encode", "decode")),
    ],
)
def test_an_analysis_gives_the_cpus_numbers(study, tmp_path, monkeypatch, name, options, devices):
    run, brain, labels = study
    if "groups" in options:
        options = options | {"labels": labels}
        monkeypatch.setattr("invariscope.stats.ridge._LARGE", 0)
    analyse = getattr(invariscope, name)
    expected = analyse(run, **brain | options, accelerator="cpu", no_figures=True, out=tmp_path / "cpu")
    eighs = []
    monkeypatch.setattr(np.linalg, "eigh", lambda *a, usual=np.linalg.eigh, **k: eighs.append(1) or usual(*a, **k))
    before = torch.cuda.max_memory_allocated()
    found = analyse(run, **brain | options, accelerator="gpu", devices=devices, no_figures=True, out=tmp_path / "gpu")
    assert devices > 1 or (not eighs and torch.cuda.max_memory_allocated() >= max(before, 1))
    for table, values in expected.items():
        numbers = values.select_dtypes("number").columns
        tolerance = np.where(numbers.str.fullmatch("p|p_.*"), 1e-3, 1e-4)
        for column, each in zip(numbers, tolerance, strict=True):
            close(found[table][column], values[column], each)


@needs_two
def test_the_benchmark_runs_to_its_end():
    done = subprocess.run([sys.executable, ROOT / "benchmarks/gpu.py", "--small"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "| encode" in done.stdout
