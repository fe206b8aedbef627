import gc
import itertools
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import LABELS, ROOT, S4, SHARED, save_images
from hypothesis import settings
from lightning.pytorch.utilities import rank_zero_only
from mirror import copies_in, serving
from processes import on_ranks

import invariscope
from invariscope.cli import main
from invariscope.report.figures import saving as files

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def pytest_configure(config):
    """Give each worker one thread, before it imports NumPy. More would spin while other workers need the cores."""
    if getattr(config.option, "numprocesses", None):
        os.environ["OMP_NUM_THREADS"] = "1"


def pytest_collection_modifyitems(items):
    for item in items:
        if {"hub", "shared", "chromium"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    # Files with many slow tests come first, so that no worker is left alone with one at the end.
    n_slow = Counter(item.path for item in items if item.get_closest_marker("slow"))
    items.sort(key=lambda item: (-n_slow[item.path], item.path))
    gc.freeze()  # each full collection would walk the libraries' million objects
    gc.set_threshold(50_000)


def absent(reason):
    """Skip a test that lacks a download or a browser. In CI beside ../shared, everything must be there."""
    (pytest.fail if os.environ.get("CI") and SHARED.is_dir() else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("../shared, with the studies' data, is not beside the checkout")
    return SHARED


@pytest.fixture
def mirror(shared, tmp_path, monkeypatch):
    """`invariscope data` has an empty cache, and downloads from a local server of the copies in ../shared."""
    with serving(copies_in(shared)) as server:
        monkeypatch.setenv("INVARISCOPE_MIRROR", server.address)
        monkeypatch.setenv("INVARISCOPE_DATA", str(tmp_path / "cache"))
        yield server


@pytest.fixture(scope="session")
def hub():
    """Gets a model from huggingface.co."""
    from huggingface_hub import snapshot_download

    def get(name):
        try:
            return Path(snapshot_download(name, allow_patterns=["*.json", "*.safetensors"]))
        except OSError as error:
            absent(f"{name} cannot be downloaded: {error}")

    return get


@pytest.fixture(scope="session")
def cnn_weights(shared):
    from filelock import FileLock

    folder = ROOT / ".weights_cache"
    with FileLock(folder / "lock"):
        made = subprocess.run([sys.executable, shared / "tools/cnn_test_weights.py", folder], capture_output=True)
    if made.returncode:
        absent(f"the CNNs' test weights cannot be downloaded: {made.stderr[-200:]}")
    return folder


@pytest.fixture(scope="session")
def chromium():
    import shutil

    return shutil.which("chromium") or absent("chromium is not on the PATH")


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Eleven colour images in four categories of unequal size."""
    rng = np.random.default_rng(0)
    themes = {name: rng.uniform(0, 120, (20, 24, 3)) for name in dict.fromkeys(LABELS)}
    images = {f"{name}/{n}.png": themes[name] + rng.uniform(0, 135, (20, 24, 3)) for n, name in enumerate(LABELS)}
    return save_images(tmp_path_factory.mktemp("photos"), images)


@pytest.fixture
def s4(tmp_path):
    return save_images(tmp_path / "s4", S4)


@pytest.fixture
def undrawn(monkeypatch):
    """Runs skip their figures and report, which take most of a tiny run's time and have tests of their own."""
    monkeypatch.setattr("invariscope.pipeline.run.draw", lambda *arguments: None)


@pytest.fixture
def run(tmp_path, undrawn):
    """`invariscope.run` on the CPU, into a new folder. With `ranks`, so many processes share it, as under torchrun."""
    folders = (tmp_path / f"run{n}" for n in itertools.count())

    def call(ranks=1, **options):
        options = {"out": next(folders), "accelerator": "cpu"} | options
        if ranks == 1:
            return invariscope.run(**options)
        paths = on_ranks(ranks, lambda: invariscope.run(**options | {"no_figures": True}).path)
        results = invariscope.load(paths[0])
        assert results.info["world_size"] == ranks
        return results

    return call


@pytest.fixture
def pixels(run):
    return lambda stimuli, **options: run(**{"model": "pixels", "size": "2x2", "stimuli": stimuli} | options)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """The command line, in this process. Checks its status, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, status=0):
        capsys.readouterr()
        found = main([str(argument) for argument in arguments])
        printed = "".join(capsys.readouterr())
        assert found == status, printed
        assert "Traceback" not in printed
        assert "figures failed" not in printed
        return printed

    return call


@pytest.fixture(autouse=True)
def independent_of_earlier_tests(monkeypatch):
    """Each test starts from one seed, and leaves no rank behind that would silence the loggers of later tests."""
    torch.manual_seed(0)
    monkeypatch.setattr(rank_zero_only, "rank", 0)


@pytest.fixture(scope="session", autouse=True)
def quick_files():
    """No test waits for the disk, or embeds a TrueType font, which takes a third of a figure's time.

    The wheel's test checks that the product embeds one.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(files._STYLE, "pdf.fonttype", 3)
        patch.setattr(os, "fsync", lambda file: None)
        yield
