"""Every way to give a recording its times leads to the same table, and what is in doubt is refused."""

import itertools

import mne
import numpy as np
import pandas as pd
import pytest
import rsatoolbox
import scipy.io
import scipy.stats
import xarray as xr
from helpers import PIXELS, close, save_images
from scipy.spatial.distance import pdist, squareform

import invariscope
from invariscope import InputError

RNG = np.random.default_rng(0)
NAMES = np.array([f"im{n}" for n in range(7)])
TIMES = np.array([-0.1, 0, 0.1, 0.2])
RESPONSES = RNG.normal(size=(7, 5, 4))
"""Stimuli × units × times."""
DISTANCES = np.array([pdist(RESPONSES[..., time], "correlation") for time in range(4)])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("times")
    save_images(folder / "in", {f"{name}.png": RNG.uniform(0, 255, (4, 4)) for name in NAMES})
    return invariscope.run(model="pixels", size=4, stimuli=folder / "in", no_figures=True, out=folder / "run")


@pytest.fixture
def compare(saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folders = (f"out{n}" for n in itertools.count())
    return lambda brain, **options: invariscope.compare(
        saved, brain=brain, permutations=1, no_figures=True, out=next(folders), **options
    )


def score_of(saved, distances):
    return scipy.stats.spearmanr(distances, squareform(1 - saved.correlation(*PIXELS), checks=False)).statistic


def long_table(times=TIMES, name="time"):
    rows = pd.DataFrame(RESPONSES.transpose(0, 2, 1).reshape(-1, 5)).add_prefix("ch")
    return rows.assign(image=NAMES.repeat(4), **{name: np.tile(times, 7)}).sample(frac=1, random_state=0)


def epochs_of(responses=RESPONSES, types="eeg", has_metadata=True):
    info = mne.create_info([f"E{n}" for n in range(responses.shape[1])], 10, types)
    events = np.c_[10 * np.arange(7), np.zeros(7, int), 1 + np.arange(7) * (not has_metadata)]
    names = {"shown": 1} if has_metadata else {f"seen/{name}": n for n, name in enumerate(NAMES, 1)}
    metadata = pd.DataFrame({"image": NAMES, "time": RNG.random(7)}) if has_metadata else None
    return mne.EpochsArray(1e-13 * responses, info, events, -0.1, names, metadata=metadata, verbose=False)


def saved_as(name, write):
    write(name)
    return name


def dataset():
    descriptors = {"obs_descriptors": {"image": NAMES}, "time_descriptors": {"time": TIMES}}
    return rsatoolbox.data.TemporalDataset(RESPONSES, **descriptors)


RESPONSE_AXES = ["stimulus", "unit", "time"]
WAYS = {
    "a range": lambda: (DISTANCES, {"kind": "distance", "axes": ["time=-0.1..0.2s", "pair"]}),
    "a list in one text": lambda: (RESPONSES, {"axes": "stimulus unit time=-0.1,0,0.1,0.2"}),
    "MATLAB's order": lambda: (
        saved_as(
            "a.mat",
            lambda name: scipy.io.savemat(name, {"d": np.dstack([*map(squareform, DISTANCES)]), "times": TIMES}),
        ),
        {"kind": "distance"},
    ),
    "float32 beside the data": lambda: (
        saved_as("a.npz", lambda name: np.savez(name, data=RESPONSES, time=np.float32(TIMES), id=NAMES)),
        {"axes": RESPONSE_AXES},
    ),
    "another name": lambda: (
        saved_as("a.npz", lambda name: np.savez(name, data=DISTANCES, latency=TIMES)),
        {"kind": "distance", "roles": {"latency": "time"}},
    ),
    "xarray": lambda: (xr.DataArray(RESPONSES, {"stimulus": NAMES, "time": TIMES}, RESPONSE_AXES), {}),
    "xarray's durations": lambda: (
        xr.DataArray(RESPONSES, {"stimulus": NAMES, "time": pd.to_timedelta(TIMES, "s")}, RESPONSE_AXES),
        {},
    ),
    "a row for each time": lambda: (
        saved_as("a.csv", lambda name: long_table(name="Time").to_csv(name, index=False, sep=";", decimal=",")),
        {"kind": "responses"},
    ),
    "times with rounding errors": lambda: (
        long_table().pipe(lambda rows: rows.assign(time=rows["time"] + rows.index - rows.index)).set_index("image"),
        {"kind": "responses"},
    ),
    "FieldTrip's times for each trial": lambda: (
        saved_as("a.npz", lambda name: np.savez(name, trial=RESPONSES, time=np.tile(TIMES, (7, 1)))),
        {"axes": RESPONSE_AXES, "key": "trial"},
    ),
    "a table of distances": lambda: (
        saved_as("a.csv", lambda name: pd.DataFrame(DISTANCES, pd.Index(TIMES, name="time")).to_csv(name)),
        {"kind": "distance"},
    ),
    "rsatoolbox's dataset": lambda: (saved_as("a.h5", lambda name: dataset().save(name, "hdf5")), {}),
    "rsatoolbox's movie": lambda: (
        saved_as(
            "a.h5", lambda name: rsatoolbox.rdm.calc_rdm_movie(dataset(), "correlation", "image").save(name, "hdf5")
        ),
        {},
    ),
    "epochs with metadata": lambda: (epochs_of(), {}),
    "epochs with event names": lambda: (epochs_of(has_metadata=False), {}),
}


@pytest.mark.parametrize("way", WAYS)
def test_each_way_gives_the_scores_at_each_time_and_in_a_window(saved, compare, way):
    brain, options = WAYS[way]()
    found = compare(brain, **options).comparison
    assert found.columns[-1] == "time"
    assert found["time"].tolist() == TIMES.tolist()
    close(found["score"], [score_of(saved, each) for each in DISTANCES], 1e-9)
    in_window = compare(brain, window=(0, 0.1), **options)
    are_distances = "were distances" in in_window.methods
    expected = DISTANCES[1:3].mean(0) if are_distances else pdist(RESPONSES[..., 1:3].mean(2), "correlation")
    assert "time" not in in_window.comparison
    close(in_window.comparison["score"], score_of(saved, expected), 1e-9)
    assert "averaged over 2 times (0 to 0.1" in in_window.methods


def test_a_unit_is_stated_or_absent_and_a_bare_axis_counts_the_samples(compare):
    how = {"kind": "distance"}
    assert "4 times (−100 to 200 ms)" in compare(DISTANCES, axes=["time=-100..200ms"], **how).methods
    assert "4 times (−100 to 200)" in compare(DISTANCES, axes=["time=-100..200"], **how).methods
    assert "4 times (−0.1 to 0.2 s)" in compare(epochs_of()).methods
    counted = compare(DISTANCES, axes=["time"], **how)
    assert counted.comparison["time"].tolist() == [0, 1, 2, 3]
    assert "4 times (samples 0 to 3)" in counted.methods


def test_subjects_and_times_may_share_one_axis(saved, compare):
    np.savez("a.npz", d=np.r_[DISTANCES, DISTANCES[::-1]], time=np.tile(TIMES, 2), subject=np.repeat(["a", "b"], 4))
    found = compare("a.npz", kind="distance").subjects.set_index(["subject", "time"])["score"]
    close(found["b"], [score_of(saved, each) for each in DISTANCES[::-1]], 1e-9)


def test_a_clock_time_of_each_trial_is_no_axis(saved, compare):
    found = compare(long_table().assign(time=RNG.random(28)).set_index("image"), kind="responses").comparison
    assert "time" not in found
    close(found["score"], score_of(saved, pdist(RESPONSES.mean(2), "correlation")), 1e-9)


@pytest.mark.parametrize(("stray", "cause"), [(np.nan, "times must be numbers"), (0.11, "lacks all or some stimuli")])
def test_stray_times_do_not_get_a_table_averaged_over_its_times(compare, stray, cause):
    table = long_table().set_index("image")
    table.iloc[:2, -1] = stray, stray + 0.01
    with pytest.raises(InputError, match=cause):
        compare(table, kind="responses")


def test_epochs_lose_their_bad_and_other_channels_and_a_list_has_a_subject_each(saved, compare):
    epochs = epochs_of(np.concatenate([RESPONSES, RNG.normal(size=(7, 2, 4))], 1), ["eeg"] * 6 + ["eog"])
    epochs.info["bads"] = ["E5"]
    found = compare([epochs, epochs_of()]).subjects
    assert found["subject"].unique().tolist() == ["epochs1", "epochs2"]
    close(found["score"], np.repeat([score_of(saved, each) for each in DISTANCES], 2), 1e-9)
    with pytest.raises(InputError, match="mag and grad channels, whose units differ"):
        compare(epochs_of(types=["mag"] * 2 + ["grad"] * 3))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"axes": ["time=0,50,50,120"]}, "must rise, and 50 follows 50"),
        ({"axes": ["time=300..0"]}, "must rise, and 200 follows 300"),
        ({"axes": ["time=0,50,120"]}, "lists 3 times, and that axis of .* has 4"),
        ({"axes": ["time=a,b,c,d"]}, "(?s)must be numbers.*area=a,b,c,d"),
        ({"axes": ["time=0s..300ms"]}, "in one unit"),
        ({"axes": ["time=0..300ms"], "window": (110, 190)}, r"no time lies between 110 and 190.*\(0 to 300 ms\)"),
        ({"axes": ["time=-0.1..0.2s"], "window": (0, 100)}, "reaches far beyond"),
        ({"axes": ["time"], "window": (2, 1)}, "window is empty"),
        ({"axes": ["subject"], "window": (0, 1)}, "has no axis of times"),
    ],
)
def test_wrong_times_and_windows_are_refused(compare, options, cause):
    with pytest.raises(InputError, match=cause):
        compare(DISTANCES, kind="distance", **options)


@pytest.mark.parametrize(
    ("times", "axis", "cause"),
    [
        (TIMES[::-1], "time", "times in time must rise"),
        (TIMES[::-1], None, "times in time must rise"),
        (np.arange(5) / 10, "time", "lists 5 times, and the axis time has 4"),
        (TIMES, "time=0..300", "other times than time in"),
    ],
)
def test_a_files_own_times_are_checked_too(compare, times, axis, cause):
    np.savez("a.npz", data=DISTANCES, time=times)
    with pytest.raises(InputError, match=cause):
        compare("a.npz", kind="distance", axes=axis)


def test_what_is_in_doubt_is_refused_with_time_among_the_readings(compare):
    with pytest.raises(InputError, match="--axes stimulus unit time"):
        compare(RESPONSES, kind="responses")
    with pytest.raises(InputError, match="time=-100"):
        compare(np.array([DISTANCES] * 2), kind="distance")
    with pytest.raises(InputError, match=r"'time=time'.*'time=repeat'"):
        compare(long_table([1, 2, 3, 4]).set_index("image"), kind="responses")
    with pytest.raises(InputError, match="lacks all or some stimuli at these times"):
        compare(long_table().set_index("image")[1:], kind="responses")
    with pytest.raises(InputError, match="nearly the same values of time"):
        compare(
            long_table().assign(time=lambda rows: rows["time"] + RNG.random(28) / 1e3).set_index("image"),
            kind="responses",
        )
    with pytest.raises(InputError, match="limit is 2,000"):
        compare(np.tile(DISTANCES, (501, 1)), kind="distance", axes=["time"])


def test_files_with_other_times_need_a_window(saved, compare):
    np.savez("a.npz", data=DISTANCES, time=TIMES)
    np.savez("b.npz", data=DISTANCES[1:], time=TIMES[1:])
    with pytest.raises(InputError, match="has other ones: 3 times"):
        compare(["a.npz", "b.npz"], kind="distance")
    close(compare(["a.npz", "b.npz"], kind="distance", window=(0, 0)).subjects["score"], score_of(saved, DISTANCES[1]))
    np.savez("b.npz", data=DISTANCES, time_ms=1000 * TIMES)
    with pytest.raises(InputError, match="give their times differently"):
        compare(["a.npz", "b.npz"], kind="distance", window=(0, 0))


TRIALS = RNG.normal(size=(7, 1, 40)) + RNG.normal(size=(7, 3, 40))
"""Stimuli × repeats × units. Each trial is the same at all times, so averaging over them removes no noise."""


def table_of_trials():
    rows = [[NAMES[n], k + 1, time, *TRIALS[n, k]] for n, k in np.ndindex(7, 3) for time in TIMES]
    return pd.DataFrame(rows, columns=["image", "repeat", "time", *(f"n{unit}" for unit in range(40))])


def reliability_of(compare, brain, **options):
    pd.DataFrame({"id": NAMES, "kind": list("aabbccc")}).to_csv("labels.csv", index=False)
    return compare(brain, labels="labels.csv", by="kind", kind="responses", **options).areas["identical"].item()


def test_a_window_averages_each_trial_alone_in_any_order_of_the_rows(compare):
    expected = reliability_of(compare, TRIALS, axes=["stimulus", "repeat", "unit"])
    assert expected < 0.85
    shuffled = table_of_trials().sample(frac=1, random_state=0)
    for rows in (shuffled, table_of_trials().drop(columns="repeat")):
        rows.to_csv("a.csv", index=False)
        close(reliability_of(compare, "a.csv", window=(0, 0.2)), expected, 1e-9)
    shuffled.drop(columns="repeat").to_csv("a.csv", index=False)
    with pytest.raises(InputError, match="do not show which are one trial's"):
        reliability_of(compare, "a.csv", window=(0, 0.2))
    shuffled.assign(repeat=shuffled["repeat"] + (shuffled["time"] == 0.1)).to_csv("a.csv", index=False)
    with pytest.raises(InputError, match="has other trials at some of them"):
        reliability_of(compare, "a.csv", window=(0, 0.2))


def test_a_window_averages_each_repeat_alone_in_any_order_of_a_stack(compare):
    repeats, times = np.divmod(np.random.default_rng(0).permutation(12), 4)
    np.savez("a.npz", data=TRIALS.transpose(1, 0, 2)[repeats], repeat=repeats, time=TIMES[times], subject=["s"] * 12)
    expected = reliability_of(compare, TRIALS, axes=["stimulus", "repeat", "unit"])
    close(reliability_of(compare, "a.npz", window=(0, 0.2)), expected, 1e-9)


def test_a_value_that_lacks_some_times_of_a_window_is_left_out(compare):
    cut = RESPONSES.copy()
    cut[:2, :, 3] = np.nan  # shorter epochs for two images
    how = {"axes": "stimulus unit time=-0.1..0.2", "window": (0, 0.2)}
    with pytest.warns(invariscope.Notice, match="10 of 35 values are missing at some of its times"):
        found = compare(cut, **how).subjects
    expected = compare(cut[..., 1:].mean(2), axes="stimulus unit").subjects
    assert found["n_pairs"].item() == 10
    close(found["score"], expected["score"], 1e-9)
    cut[:, :, 3] = np.nan
    with pytest.raises(InputError, match="every value is missing at some of its times"):
        compare(cut, **how)


def test_joined_files_pair_their_trials_by_session(compare):
    rows = table_of_trials().query("time == 0").drop(columns="time").rename(columns={"repeat": "session"})
    rows.iloc[:, 2:] += 2 * np.random.default_rng(0).normal(size=(3, 40))[rows["session"] - 1]
    rows.to_csv("both.csv", index=False)
    rows.iloc[:, :22].to_csv("left.csv", index=False)
    right = rows.drop(columns=rows.columns[2:22]).sample(frac=1, random_state=0)
    right.to_csv("right.csv", index=False)
    joined = {"brain": ["left.csv", "right.csv"], "subjects": ["a", "a"]}
    close(reliability_of(compare, **joined), reliability_of(compare, "both.csv"), 1e-9)
    right.assign(session=right["session"].clip(2)).to_csv("right.csv", index=False)
    with pytest.raises(InputError, match="joins responses to the same trials"):
        reliability_of(compare, **joined)
