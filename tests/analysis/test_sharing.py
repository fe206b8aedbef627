"""Analyses share their layers between processes, stay within `--memory`, and go on after they were killed."""

import pickle
import re
import subprocess
import sys

import numpy as np
import pytest
from helpers import CNN, close, contents

import invariscope
from invariscope import InputError
from invariscope.representations import work
from invariscope.representations.base import LayerRepresentation
from invariscope.stats import ridge
from invariscope.stats.ridge import Ridge
from invariscope.store.layer_results import LayerResults

MAIN_TABLES = {"compare": "comparison", "encode": "encoding", "decode": "decoding"}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Calls an analysis on a run of 120 images with three layers, and two areas' responses."""
    folder = tmp_path_factory.mktemp("work")
    rng, labels = np.random.default_rng(0), np.arange(120) % 4
    images = (rng.random((4, 8, 8, 3))[labels] + 3 * rng.random((120, 8, 8, 3))) / 4
    how = {"size": 8, "layers": ["conv1", "relu1", "relu2"], "features": "raw", "no_figures": True}
    run = invariscope.run(model=CNN, stimuli=images, labels=labels, out=folder / "run", **how)
    np.save(folder / "brain.npy", images.reshape(120, -1) @ rng.normal(size=(2, 192, 9)) + rng.normal(size=(2, 120, 9)))

    def call(name, out, **options):
        options = {"brain": folder / "brain.npy", "axes": ["area=V1,IT", "stimulus", "unit"]} | options
        return getattr(invariscope, name)(run, **options, no_figures=True, out=out)

    call.folder = folder
    return call


def same_tables(found, expected, tolerance=1e-9):
    assert list(found) == list(expected)
    for name, table in expected.items():
        numbers = table.select_dtypes("number")
        close(found[name][numbers.columns], numbers, tolerance)


@pytest.mark.slow
def test_two_processes_give_what_one_does(study, tmp_path):
    """tests/cuda has all three analyses on two devices."""
    same_tables(study("compare", tmp_path / "two", devices=2, accelerator="cpu"), study("compare", tmp_path / "one"))


@pytest.mark.parametrize("name", MAIN_TABLES)
def test_a_killed_analysis_goes_on_from_its_finished_layers(study, tmp_path, monkeypatch, name):
    options = {"areas": ["V1"]} if name == "compare" else {}
    expected = study(name, tmp_path / "whole", **options)
    monkeypatch.setattr(work, "_SAVED_AFTER_SECONDS", 0)
    monkeypatch.setattr("invariscope.analysis.compare.layer_matches._PAIRS_AT_ONCE", 1)
    method = "distances_among" if name == "compare" else "centred_gram"
    usual, read, fails_at = getattr(LayerRepresentation, method), [], ["relu2"]

    def watched(layer, *arguments):
        if layer.key.layer in fails_at:
            raise KeyboardInterrupt
        read.append(layer.key.layer)
        return usual(layer, *arguments)

    monkeypatch.setattr(LayerRepresentation, method, watched)
    with pytest.raises(KeyboardInterrupt):
        study(name, tmp_path / "out", **options)
    read.clear()
    with pytest.raises(KeyboardInterrupt):  # another analysis neither uses those results nor removes them
        study(name, tmp_path / "out", **options, seed=1)
    assert read == ["conv1", "relu1"]
    read.clear()
    fails_at.clear()
    same_tables(study(name, tmp_path / "out", **options), expected)
    assert read == ["relu2"]
    assert not list((tmp_path / "out").glob(".*"))


def test_a_saved_result_cannot_run_code(tmp_path):
    LayerResults(tmp_path, lambda: "a").save([(["step"], [np.arange(3.0), np.float64(2)]), (["other"], print)])
    saved = LayerResults(tmp_path, lambda: "a")
    close(saved.load(["step"], [])[0], [0, 1, 2])
    with pytest.raises(pickle.UnpicklingError, match="no part of a result"):
        saved.load(["other"], [])


@pytest.mark.parametrize(("name", "has_brain"), [*((name, True) for name in MAIN_TABLES), ("compare", False)])
def test_too_little_memory_is_refused_with_an_amount_that_does(study, tmp_path, name, has_brain):
    options = {} if has_brain else {"brain": None, "axes": None}
    with pytest.raises(InputError, match="needs at least") as refusal:
        study(name, tmp_path / "out", memory="1MB", **options)
    assert not (tmp_path / "out").exists()
    assert "fewer images" not in str(refusal.value)  # at this size that would not help
    least = re.search(r"--memory (\d+MB)", str(refusal.value))[1]
    found = study(name, tmp_path / "out", memory=least, **options)
    before = contents(tmp_path / "out").keys()
    same_tables(found, study(name, tmp_path / "out", **options))  # the same analysis, so the folder is its own
    assert contents(tmp_path / "out").keys() == before


def test_large_work_is_told_how_to_shrink():
    with pytest.raises(InputError, match=r"--memory 2000MB .*\nAllow more, or use fewer images\. Or this\."):
        work.LayerWork(memory=10**9).plan(2e9, 0, "Or this.")


def test_a_score_of_nothing_is_not_said_to_reach_the_ceiling_of_pure_noise(study, tmp_path):
    def answer(**options):
        return " ".join(study("compare", tmp_path / str(len(options)), **options).answer)

    np.save(tmp_path / "noise.npy", np.random.default_rng(0).normal(size=(3, 120, 30)))
    assert "no sign of a match" in answer(brain=tmp_path / "noise.npy", axes=["subject", "stimulus", "unit"])
    assert "no sign of a match" not in answer()


@pytest.mark.parametrize("method", ["spearman", "kendall", "cka"])
def test_layers_in_batches_of_one_give_the_same_similarities(study, tmp_path, monkeypatch, method):
    how = {"brain": None, "axes": None, "method": method, "permutations": 9}
    expected = study("compare", tmp_path / "together", **how)
    monkeypatch.setattr(work.LayerWork, "plan", lambda self, *arguments: setattr(self, "spare_bytes", 0))
    same_tables(study("compare", tmp_path / "apart", **how), expected)


def test_a_gpu_is_started_only_for_long_work():
    started = []
    team = work.Team(find_gpu=lambda: started.append(1) or work.Gpu("cuda:0", "a card", 10**9))
    short, long = work.LayerWork(team), work.LayerWork(team)
    short.plan(10**6, 1)
    assert (short.device, started) == ("cpu", [])
    long.plan(10**6, 600)
    assert long.device == "cuda:0"


@pytest.mark.slow
def test_on_a_cpu_long_work_needs_no_pytorch(study, tmp_path):
    program = f"""
import sys, invariscope, invariscope.representations.work as work
work.LEAST_SECONDS_FOR_A_GPU = 0
sys.modules["torch"] = None
invariscope.decode({str(study.folder / "run")!r}, no_figures=True, out={str(tmp_path / "out")!r})
"""
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
    assert (tmp_path / "out/decoding.csv").exists()


@pytest.mark.parametrize("scale", [1, 1e-13])
@pytest.mark.parametrize("has_sources", [False, True])
def test_the_quick_search_finds_the_penalties_of_the_full_one(scale, has_sources):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(150, 40)) * np.geomspace(1000, 1, 40)
    y = scale * (x / x.std(0) @ rng.normal(size=(40, 200)) + np.geomspace(0.01, 100, 200) * rng.normal(size=(150, 200)))
    solver = Ridge(x @ x.T, np.arange(150) < 30, sources=np.arange(150)[:, None] // 3 if has_sources else None)
    full, quick = (solver.fit(y, is_quick=each) for each in (False, True))
    assert np.ptp(full.choices) > 12
    assert np.mean(quick.choices == full.choices) > 0.9
    assert np.mean(np.square(quick.errors).sum(0) / np.square(full.errors).sum(0)) < 1.002


def test_only_large_problems_get_the_quick_search_and_the_methods_say_so(study, tmp_path, monkeypatch):
    assert not ridge.is_large(1000, 1000)
    assert ridge.is_large(3000, 4000)
    assert "float32, and then" not in study("encode", tmp_path / "small").methods
    monkeypatch.setattr(ridge, "_LARGE", 0)
    assert "float32, and then" in study("encode", tmp_path / "large").methods


def test_the_ceiling_of_many_images_comes_from_a_sample(study, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    trials = rng.normal(size=(120, 6)) @ rng.normal(size=(6, 80)) + 6 * rng.normal(size=(4, 120, 80))
    how = {"brain": trials, "axes": ["repeat", "stimulus", "unit"], "permutations": 1}
    whole = study("compare", tmp_path / "whole", **how).comparison["ceiling_repeats"]
    monkeypatch.setattr("invariscope.analysis.compare.repeats_ceiling.MOST_IMAGES", 70)
    monkeypatch.setattr("invariscope.analysis.compare.repeats_ceiling.LEAST_REPEATED", 20)
    sampled = study("compare", tmp_path / "sampled", **how).comparison["ceiling_repeats"]
    assert 0 < abs(sampled - whole).max() < 0.03
