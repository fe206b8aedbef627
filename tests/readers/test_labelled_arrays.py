"""An xarray DataArray keeps its dimensions' names and its coordinates. With them, no shape is in doubt."""

import numpy as np
import pytest
import scipy.stats
import xarray as xr
from helpers import PIXELS, close, save_images
from scipy.spatial.distance import pdist, squareform

import invariscope

RNG = np.random.default_rng(0)
NAMES = np.array([f"im{n}" for n in range(8)])
RESPONSES = RNG.normal(size=(8, 8, 8))
"""Stimuli × units × repeats."""
ORDER = RNG.permutation(8)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labelled")
    save_images(folder / "in", {f"{name}.png": RNG.uniform(0, 255, (4, 4)) for name in NAMES})
    return invariscope.run(model="pixels", size=4, stimuli=folder / "in", no_figures=True, out=folder / "run")


@pytest.fixture
def compare(saved, tmp_path):
    return lambda brain, **options: invariscope.compare(
        saved, brain=brain, permutations=1, no_figures=True, out=tmp_path / "out", **options
    )


def score_of(saved, responses):
    distances = squareform(1 - saved.correlation(*PIXELS), checks=False)
    return scipy.stats.spearmanr(pdist(responses, "correlation"), distances).statistic


@pytest.mark.parametrize("order", [("stimulus", "neuron", "repeat"), ("neuron", "repeat", "stimulus")])
def test_axes_of_one_length_are_told_apart_by_their_names(saved, compare, order):
    array = xr.DataArray(RESPONSES, {"stimulus": NAMES}, ("stimulus", "neuron", "repeat"))
    found = compare(array.isel(stimulus=ORDER).transpose(*order))
    close(found.comparison["score"], score_of(saved, RESPONSES.mean(2)), 1e-9)


def test_a_coordinate_labels_its_own_dimension(saved, compare):
    labels = {"area": ("stimuli", ["V1"] * 8), "image": ("stimuli", NAMES), "monkey": ("units", list("aaaabbbb"))}
    found = compare(xr.DataArray(RESPONSES[..., 0].T, labels, ("units", "stimuli")))
    assert found.subjects["subject"].tolist() == ["a", "b"]
    close(found.subjects["score"], [score_of(saved, part) for part in np.split(RESPONSES[..., 0], 2, 1)], 1e-9)


def test_a_brain_score_assembly(saved, compare):
    trials = RESPONSES[ORDER, :, :2].transpose(1, 2, 0).reshape(8, 16, 1)
    labels = {
        "stimulus_id": ("presentation", np.tile(NAMES[ORDER], 2)),
        "repetition": ("presentation", np.repeat([0, 1], 8)),
        "neuroid_id": ("neuroid", list("abcdefgh")),
        "region": ("neuroid", ["V4"] * 4 + ["IT"] * 4),
        "time_bin_start": ("time_bin", [70]),
        "time_bin_end": ("time_bin", [170]),
    }
    assembly = xr.DataArray(trials, labels, ("neuroid", "presentation", "time_bin"))
    levels = {dimension: [name for name in labels if labels[name][0] == dimension] for dimension in assembly.dims}
    found = compare(assembly.set_index(levels))
    assert found.comparison["group"].tolist() == ["V4", "IT"]
    close(found.comparison["score"], [score_of(saved, x) for x in np.split(RESPONSES[..., :2].mean(2), 2, 1)], 1e-9)


def test_matrices_by_area(saved, compare):
    matrices = np.array([squareform(pdist(RESPONSES[ORDER, :, n], "correlation")) for n in range(8)])
    areas = [f"V{n}" for n in range(8)]
    array = xr.DataArray(matrices, {"roi": areas, "image_1": NAMES[ORDER]}, ("roi", "image_1", "image_2"))
    found = compare(array, kind="distance").comparison
    assert found["group"].tolist() == areas
    close(found["score"], [score_of(saved, RESPONSES[..., n]) for n in range(8)], 1e-9)


def test_dimensions_that_say_nothing_leave_the_axes_in_doubt(saved, compare):
    array = xr.DataArray(RESPONSES[..., 0])
    with pytest.raises(invariscope.InputError, match="in doubt"):
        compare(array, kind="responses")
    close(compare(array, axes=["unit", "stimulus"]).comparison["score"], score_of(saved, RESPONSES[..., 0].T), 1e-9)
