"""An xarray DataArray keeps its dimensions' names and its coordinates. With them, no shape is in doubt."""

import itertools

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
    folders = (tmp_path / f"out{n}" for n in itertools.count())
    return lambda brain, **options: invariscope.compare(
        saved, brain=brain, permutations=1, no_figures=True, out=next(folders), **options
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


@pytest.mark.parametrize("dimension", ["presentation", "trial"])
def test_ids_count_also_under_a_word_for_repeats(saved, compare, dimension):
    array = xr.DataArray(RESPONSES[ORDER, :5, 0], {dimension: NAMES[ORDER]}, (dimension, "neuroid"))
    expected = score_of(saved, RESPONSES[:, :5, 0])
    close(compare(array, kind="responses").comparison["score"], expected, 1e-9)
    close(compare(array.to_pandas().add_prefix("u"), kind="responses").comparison["score"], expected, 1e-9)
    with pytest.raises(invariscope.InputError, match="no stimulus or category 'im9'"):
        compare(array.assign_coords({dimension: [*NAMES[:7], "im9"]}), kind="responses")


def test_a_presentation_is_a_stimulus_even_without_ids(saved, compare):
    array = xr.DataArray(RESPONSES[..., 0].T, dims=("neuroid", "presentation"))
    close(compare(array).comparison["score"], score_of(saved, RESPONSES[..., 0]), 1e-9)


def test_areas_are_never_pooled_without_a_word(saved, compare):
    areas = np.repeat(["V4", "IT"], 4)
    array = xr.DataArray(
        RESPONSES[:, :, :2].transpose(2, 0, 1)[..., :6], {"stimulus": NAMES}, ("subject", "stimulus", "unit")
    )
    for labels in ({"visual_area": ("unit", areas[1:7])}, {"region": (("subject", "unit"), [areas[1:7]] * 2)}):
        assert compare(array.assign_coords(labels)).comparison["group"].tolist() == ["V4", "IT"]
    with pytest.raises(invariscope.InputError, match="region varies along several axes"):
        compare(array.assign_coords(region=(("subject", "unit"), [areas[1:7], areas[6:0:-1]])))
    with pytest.raises(invariscope.InputError, match="region is empty in some places"):
        compare(array.assign_coords(region=("unit", np.array([*areas[:5], None], object))))


@pytest.mark.parametrize(("name", "axis"), [("region", "unit"), ("monkey", "unit"), ("monkey", "subject")])
def test_an_area_or_a_subject_called_na_has_two_readings(compare, name, axis):
    array = xr.DataArray(RESPONSES[:, :6, :2].transpose(2, 0, 1), {"stimulus": NAMES}, ("subject", "stimulus", "unit"))
    array = array if axis == "subject" else array[0]

    def named(second):
        return array.assign_coords({name: (axis, np.repeat(["JD", second], array.sizes[axis] // 2))})

    with pytest.raises(invariscope.InputError, match=rf"{name} holds NA"):
        compare(named("NA"))
    close(compare(named("NA"), na="label").comparison["score"], compare(named("MK")).comparison["score"], 1e-12)


def test_bins_of_time_need_their_coordinate_named_and_one_that_was_squeezed_out_is_read(saved, compare):
    times = {"start": ("time_bin", [70, 170]), "end": ("time_bin", [170, 270])}
    array = xr.DataArray(RESPONSES[..., :2], {"stimulus": NAMES, **times}, ("stimulus", "neuroid", "time_bin"))
    array = array.set_index(time_bin=["start", "end"])
    with pytest.raises(invariscope.InputError, match="axis of times is labelled by end, start"):
        compare(array)
    assert compare(array, roles={"start": "time"}).comparison["time"].tolist() == [70, 170]
    found = compare(array.isel(time_bin=[1]).squeeze("time_bin"))
    close(found.comparison["score"], score_of(saved, RESPONSES[..., 1]), 1e-9)


def test_units_keep_names_that_repeat_between_subjects(saved, tmp_path):
    labels = {"stimulus": NAMES, "neuroid_id": ("neuroid", list("abcd") * 2), "monkey": ("neuroid", list("ppppqqqq"))}
    array = xr.DataArray(RESPONSES[..., 0], labels, ("stimulus", "neuroid"))
    units = invariscope.encode(saved, brain=array, folds=2, no_figures=True, out=tmp_path).units
    assert (units["subject"] + units["unit"]).tolist() == ["pa", "pb", "pc", "pd", "qa", "qb", "qc", "qd"]


def test_what_is_no_array_or_no_run_gets_a_clear_error(compare):
    array = xr.DataArray(RESPONSES[..., 0], name="rates")
    with pytest.raises(invariscope.InputError, match="pick one variable"):
        compare(array.to_dataset())
    with pytest.raises(invariscope.InputError, match="join these arrays"):
        compare([array, array])
    with pytest.raises(invariscope.InputError, match="not as ndarray"):
        invariscope.decode(RESPONSES)
