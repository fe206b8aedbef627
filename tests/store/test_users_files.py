"""Nothing of the user's is replaced, deleted or given away."""

import functools
import http.server
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import nets
import numpy as np
import pandas as pd
import pytest
import scipy.io
import torch
from helpers import CNN, TESTS, close, contents

import invariscope
from invariscope import InputError, Notice
from invariscope.io.safe_writing import atomic_directory, replacing

TINY = {"model": "pixels", "size": 4, "measures": ["invariance", "correlation"], "no_figures": True}
DECODE = ("decode", "run", "--folds", 2, "--no-figures")


@pytest.fixture
def saved(cli, photos):
    return invariscope.run(**TINY, stimuli=photos, out="run")


def write_mine(*names):
    for file in map(Path, names):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("mine")
    return lambda: all(Path(name).read_text() == "mine" for name in names)


def test_a_report_replaces_only_its_own_files(cli, saved):
    is_kept = write_mine("paper/report.html", "paper/figures/stimuli.pdf")
    assert "another --out" in cli("report", "run", "--out", "paper", status=2)
    assert is_kept()
    is_kept = write_mine("other/figures/mine.pdf")
    for _ in range(2):
        cli("report", "run", "--out", "other")
    is_also_kept = write_mine("other/figures/stimuli.png")
    assert "figures/stimuli.png" in cli("report", "run", "--out", "other", status=2)
    assert is_kept()
    assert is_also_kept()


def test_a_repeated_run_keeps_the_users_logs_and_notes(saved, photos):
    is_kept = write_mine("run/logs/slurm-1.out", "run/unfinished/notes.txt", "run/figures/mine.png")
    for _ in range(2):
        Path("run/report.html").unlink(missing_ok=True)
        invariscope.run(**TINY | {"no_figures": False}, stimuli=photos, out="run")
        assert is_kept()
        assert Path("run/report.html").exists()
        assert len(list(Path("run/logs").glob("events*"))) == 1


def test_a_repeated_analysis_keeps_an_edited_table(cli, saved):
    cli(*DECODE, "--out", "d")
    write_mine("d/decoding.csv")
    cli(*DECODE, "--out", "d")
    assert [file.read_text() for file in Path("d").glob("*.bak")] == ["mine"]
    assert len(pd.read_csv("d/decoding.csv")) == 1


def test_a_run_is_refused_in_the_folder_of_an_analysis(cli, saved, photos):
    cli(*DECODE, "--out", "d")
    with pytest.raises(InputError, match="holds an analysis"):
        invariscope.run(**TINY, stimuli=photos, out="d")


def test_one_analysis_at_a_time_and_what_a_killed_one_left(cli, saved, photos):
    with atomic_directory(Path("d"), replacing, alone=True):
        assert "Another analysis is writing" in cli(*DECODE, "--out", "d", status=2)
        with pytest.raises(InputError, match="holds an analysis"):
            invariscope.run(**TINY, stimuli=photos, out="d")
    killed = "decodings/2026-01-01_00-00-00_abcd"
    write_mine("d/.staging-analysis/a.h5", "d/.staging-0123abcd/a.png", f"{killed}/.staging-analysis/a.h5")
    is_kept = write_mine("d/.staging-notes/a.txt")
    cli(*DECODE, "--out", "d")
    cli(*DECODE)
    assert [path.name for path in Path("d").glob(".*")] == [".staging-notes"]
    assert is_kept()
    assert not Path(killed).exists()


def test_results_are_saved_when_nobody_reads_the_output(saved):
    reading, writing = os.pipe()
    os.close(reading)
    words = [sys.executable, "-m", "invariscope", *map(str, DECODE), "--out", "d"]
    status = subprocess.run(words, stdout=writing, stderr=writing).returncode
    os.close(writing)
    assert status == 0
    assert Path("d/decoding.csv").exists()


def test_a_page_names_no_folder_of_this_machine(cli, photos, tmp_path):
    home = Path(shutil.copytree(photos, tmp_path / "some one/Zoë's"))
    shutil.copy(TESTS / "nets.py", home)
    files = sorted(home.glob("*/*.png"))
    pd.DataFrame({"path": files, "kind": [file.parent.name for file in files]}).to_csv(home / "list.csv")
    np.save(home / "brain.npy", np.c_[np.random.default_rng(0).normal(size=(11, 3)), np.full(11, 0.5)])
    how = {"model": f"{home}/nets.py:cnn", "size": 16, "layers": "relu2", "features": "pooled"}
    results = invariscope.run(**how, stimuli=home / "list.csv", out=home / "run")
    invariscope.encode(results, brain=home / "brain.npy", folds=2, out=home / "encoded")
    for page in (Path(home, name, "report.html").read_text() for name in ("run", "encoded")):
        assert "nets.py:cnn" in page
        assert "a/0.png" in page
        assert "some one" not in page
        assert tmp_path.name not in page


def test_every_column_is_exported(cli, photos):
    files = sorted(photos.glob("*/*.png"))
    columns = {
        "形状": "shape",
        "颜色": "colour",
        "a b": "spaced",
        "a_b": "joined",
        "x" * 70: "long",
        "x" * 71: "longer",
    }
    pd.DataFrame({"path": files} | columns).to_csv("list.csv", index=False)
    invariscope.run(**TINY | {"measures": "correlation"}, stimuli="list.csv", out="run")
    for name in ("a.npz", "a.mat"):
        cli("export", "run", "--to", name)
    with np.load("a.npz") as arrays:
        assert arrays["stimulus_形状"][0] == "shape"
        for found in (arrays, scipy.io.loadmat("a.mat", squeeze_me=True)):
            assert [found[name][0] for name in found if name.startswith("stimulus")] == list(columns.values())


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves this test's folder on the loopback address. Yields that, and the logins that it has heard."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    logins = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            logins.append(self.headers.get("Authorization"))

    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)) as own:
        threading.Thread(target=own.serve_forever, args=(0.01,)).start()
        yield f"127.0.0.1:{own.server_port}", logins
        own.shutdown()


def test_a_urls_secrets_are_saved_nowhere_and_a_changed_file_is_fetched(cli, server, photos):
    (host, logins), state = server, nets.cnn().state_dict()
    url, how = f"http://me:SECRET@{host}/last.pt?token=SECRET", {"model": CNN, "size": 16, "layers": "relu2"}
    how |= {"stimuli": photos, "label": "net", "features": "pooled"}
    torch.save(state, "last.pt")
    os.utime("last.pt", (1e9, 1e9))
    first = invariscope.run(**how, weights=url, out="first")
    assert not any(b"SECRET" in data for data in contents(Path("first")).values())
    assert logins == ["Basic bWU6U0VDUkVU"]
    assert "Pass it in --weights" in cli("run", "--config", "first/config.yaml", status=2)
    with pytest.warns(Notice, match="holds this run, finished"):
        invariscope.run(config="first/config.yaml", weights=url, out="first")

    torch.save({key: -value if "conv2" in key else value for key, value in state.items()}, "last.pt")
    second, right = (invariscope.run(**how, weights=each, no_figures=True) for each in (url, "last.pt"))
    close(second.invariance["mean"], right.invariance["mean"], 1e-9)
    assert first.info["models"][0]["weights_digest"] != second.info["models"][0]["weights_digest"]

    Path("last.pt").unlink()
    with pytest.raises(InputError, match="earlier download") as refusal:
        invariscope.run(**how, weights=url)
    assert "SECRET" not in str(refusal.value)
    copy = str(refusal.value).partition("--weights ")[2].splitlines()[0]
    close(invariscope.run(**how, weights=copy, no_figures=True).invariance["mean"], right.invariance["mean"], 1e-9)
