"""Each analysis of a recording over time equals that of each time alone, and its tests and ranking span all times."""

import itertools

import eeg
import mne
import numpy as np
import pandas as pd
import pytest
import scipy.ndimage
import scipy.stats
from helpers import CNN, close

import invariscope
from invariscope import InputError, Notice
from invariscope.analysis.compare import CompareOptions
from invariscope.analysis.runner import run_analysis
from invariscope.stats import shuffling
from invariscope.stats.rdms import Rdm

TIMES = [-50, 0, 50, 120]
AXES = ["area=V1,IT", "subject", "repeat", "stimulus", "unit"]
TIMED_AXES = [*AXES, "time=-50,0,50,120ms"]
CORRECTED = ["p_adjusted", "p_family"]


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """A run of six objects at three positions in two colours, a table of those, and six subjects' responses."""
    folder = tmp_path_factory.mktemp("over-time")
    rng = np.random.default_rng(0)
    objects, positions, colours = np.indices((6, 3, 2)).reshape(3, -1)
    images = (rng.random((6, 8, 8, 3))[objects] + rng.random((3, 1, 1, 3))[positions] + rng.random((36, 8, 8, 3))) / 3
    how = {"size": 8, "layers": ["conv1", "conv2"], "features": "raw", "controls": True, "no_figures": True}
    run = invariscope.run(model=CNN, label="net", stimuli=images, labels=objects, out=folder / "run", **how)
    pd.DataFrame({"id": run.ids, "position": positions, "colour": colours}).to_csv(folder / "labels.csv", index=False)
    features = run.coordinates("net", "raw", "conv2")
    signal = features / features.std() @ rng.normal(size=(2, 6, 1, features.shape[1], 12)) / features.shape[1] ** 0.5
    return run, folder / "labels.csv", signal[..., None] * [0, 0.5, 3, 1.5] + rng.normal(size=(2, 6, 2, 36, 12, 4))


@pytest.fixture
def analyse(network, tmp_path):
    folders = (tmp_path / f"out{n}" for n in itertools.count())

    def call(name, brain, **options):
        options = {"axes": TIMED_AXES, "labels": network[1], "no_figures": True, "out": next(folders)} | options
        return getattr(invariscope, name)(network[0], brain=brain, **options)

    return call


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("compare", {"permutations": 49, "against": "pixels", "by": "category", "across": "position"}),
        ("compare", {"permutations": 49, "method": "pearson", "level": "category", "zscore": True}),
        ("encode", {"folds": 3, "against": "pixels"}),
        ("encode", {"folds": 3, "groups": "category"}),
        ("decode", {"folds": 3, "by": ["category", "colour"]}),
        ("decode", {"across": "position"}),
    ],
)
def test_each_time_equals_the_same_command_on_that_time_alone(network, analyse, name, options):
    responses = network[2][:, :2]
    timed = analyse(name, responses, **options)
    n_compared = 0
    for position in (0, 2):
        alone = analyse(name, responses[..., position], axes=AXES, **options)
        for table in set(alone) - {"ranking", "ranking_pairs"}:
            found = timed[table]
            if "time" in found:
                assert found.columns[-1] == "time"
                found = found[found["time"].isna() | (found["time"] == TIMES[position])].drop(columns="time")
                n_compared += 1
            found, expected = (
                each.drop(columns=CORRECTED, errors="ignore").sort_values(
                    list(each.select_dtypes(exclude="number")), kind="stable", ignore_index=True
                )
                for each in (found, alone[table])
            )
            pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=0, atol=1e-9, obj=table)
    assert n_compared >= 6
    assert invariscope.load(timed.path).keys() == timed.keys()


def test_clusters_are_mnes_on_the_subjects_scores(network, analyse):
    found = analyse("compare", network[2][:1], axes=["subject", "repeat", "stimulus", "unit", "time"], permutations=99)
    assert ",".join(found.clusters) == "model,features,group,cluster,first_time,last_time,first_layer,last_layer,mass,p"
    assert ",".join(found.latencies) == "model,features,layer,depth,group,peak_time,ci_low,ci_high,score"
    scores = found.subjects.query("model == 'net'").sort_values(["subject", "layer", "time"])["score"]
    of_areas = found.brain_invariance.sort_values(["subject", "time"])["uncorrected"].to_numpy()
    for model, values in (
        ("net", np.arctanh(scores.to_numpy()).reshape(6, 2, 4)),
        ("brain", of_areas.reshape(6, 1, 4)),
    ):
        t, masks, p, _ = mne.stats.permutation_cluster_1samp_test(
            values, scipy.stats.t.ppf(0.95, 5), 99, 1, out_type="mask", verbose=False
        )
        ours = found.clusters[found.clusters["model"] == model]
        close(ours["mass"], sorted((t[mask].sum() for mask in masks), reverse=True), 1e-9)
        close(ours["p"], np.sort(p), 1 / 64 + 1e-9)
    peaks = found.latencies.query("model == 'net'").set_index("layer").loc["conv2"]
    assert 1 < peaks["ci_low"] <= peaks["peak_time"] == 2 <= peaks["ci_high"]
    assert peaks["score"] == found.comparison.query("model == 'net' and layer == 'conv2'")["score"].max()


def test_few_subjects_are_tested_by_shuffles_and_p_is_corrected_over_all_times():
    """The reference keeps all shuffles of all times at once."""
    rng = np.random.default_rng([1, 3])
    features = rng.normal(size=(3, 20, 30))
    brain = eeg.distances_of(features, 2, 0.3, rng, np.random.default_rng(0))
    tables, _ = eeg.study(2, 0.3, 3, permutations=199)
    layers = Rdm.of_rows([scipy.spatial.distance.pdist(each, "correlation") for each in features], "spearman")
    by_time = [
        shuffling.ShuffledScores(Rdm.of_rows(each, "spearman"), 199, 3).of(layers) for each in brain.swapaxes(0, 1)
    ]
    z = scipy.stats.zscore(np.stack(by_time, -1))
    close(tables["comparison"]["p_family"], (z.max((1, 2))[:, None] >= z[0].T.ravel()).mean(0), 1e-12)
    masses = [np.bincount(scipy.ndimage.label(each > 1.6448536)[0].ravel(), each.ravel())[1:] for each in z]
    observed = np.sort(masses[0])[::-1]
    close(tables["clusters"]["mass"], observed, 1e-9)
    close(tables["clusters"]["p"], (np.array([each.max(initial=0) for each in masses])[:, None] >= observed).mean(0))
    peaks = tables["latencies"]
    assert ((peaks["ci_low"] <= eeg.PEAKS) & (peaks["ci_high"] >= eeg.PEAKS)).all()


def test_many_times_take_rotations_which_give_the_same_p_within_their_error(monkeypatch):
    plain, _ = eeg.study(2, 0.1, 0, permutations=1999)
    monkeypatch.setattr(shuffling, "_ROTATED_FROM", 2000 * 190 * 2)
    rotated, _ = eeg.study(2, 0.1, 0, permutations=1999)
    assert 0 < abs(plain["comparison"]["p"] - rotated["comparison"]["p"]).max() < 0.06


def test_the_ranking_is_not_biased_by_the_choice_of_a_time():
    held_out, best = np.transpose(
        [(h[0], t["comparison"]["score"].max()) for t, h in (eeg.study(4, 0, seed, 12, 1) for seed in range(12))]
    )
    assert abs(held_out.mean()) < 0.25 * best.mean()


@pytest.mark.parametrize("options", [{}, {"groups": "category"}])
def test_encode_chooses_its_time_within_each_fold(network, analyse, options):
    responses = network[2][:1, :2].copy()
    responses[..., 0, 0] = 1  # a unit that has a score at some times only
    how = {"axes": ["subject", "repeat", "stimulus", "unit", "time"], "model": "net", "folds": 3} | options
    (timed,) = analyse("encode", responses, **how).ranking.query("model == 'net'").itertuples()
    (alone,) = analyse("encode", responses, window=(2, 2), **how).ranking.query("model == 'net'").itertuples()
    assert timed.time == 2
    close([timed.score, timed.held_out], [alone.score, alone.held_out], 1e-9)
    close([timed.ci_low, timed.ci_high], [alone.ci_low, alone.ci_high], 0.02)
    with pytest.raises(InputError, match="--save-model saves one fit"):
        analyse("encode", responses, save_model=True, **how)


def test_a_subject_that_lacks_an_area_takes_no_corrected_score_from_encode(network, analyse):
    responses = network[2][:, :3].copy()
    how = {"model": "net", "folds": 3}
    whole = analyse("encode", responses, **how).ranking.query("model == 'net'")
    without_first = analyse("encode", responses[:, 1:], **how).ranking.query("model == 'net'")
    responses[0, 0] = np.nan
    found = analyse("encode", responses, **how).ranking.query("model == 'net'")
    assert found["held_out"].notna().all()
    expected = [without_first["held_out"].iloc[0], whole["held_out"].iloc[1]]
    close(found.set_index("group").loc[["V1", "IT"], "held_out"], expected, 1e-9)
    responses[1, 1] = np.nan
    assert "48 units in 3 subjects" in analyse("encode", responses, window=(50, 50), **how).methods


def test_read_outs_have_clusters_and_peaks_only_with_six_subjects(network, analyse):
    for name in ("encode", "decode"):
        few = analyse(name, network[2][:, :5], model="net", folds=2)
        assert "clusters" not in few
        assert "has no clusters or peaks, since their test takes 6 subjects" in " ".join(few.answer)
        found = analyse(name, network[2], model="net", folds=2)
        assert set(found.latencies["peak_time"].dropna()) == {50}
        assert found.clusters["p"].min() == 1 / 64


def test_a_time_without_signal_is_left_out_and_splits_a_cluster(tmp_path):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(3, 14, 30))
    brain = eeg.distances_of(features, 3, 1, rng)
    brain[:, 10] = 0
    np.save(tmp_path / "eeg.npy", brain)
    how = {"brain": [str(tmp_path / "eeg.npy")], "kind": "distance", "axes": eeg.AXES, "permutations": 99}
    with pytest.warns(Notice, match=r"At 1 of the 20 times \(140 ms\): There is no result"):
        found = run_analysis("compare", eeg.layers_of(features), CompareOptions(**how, out=tmp_path / "out"))
    assert 140 not in set(found.comparison["time"])
    assert {(120, False), (160, True)} <= {
        (time, is_first)
        for row in found.clusters.itertuples()
        for time, is_first in ((row.first_time, True), (row.last_time, False))
    }
    assert sorted(path.name for path in found.path.glob("figures/*.png")) == ["ranking.png", "time-net-raw.png"]
    assert "The deeper layers of net peak later." in " ".join(found.answer)
    assert "onset" not in " ".join(found.answer) + found.methods


def test_its_invariance_arises_after_the_stimulus(shared, tmp_path):
    folder = shared / "it-positions"
    how = {"axes": "unit stimulus repeat time", "labels": folder / "stimuli.csv", "by": "object", "no_figures": True}
    areas = invariscope.compare(brain=folder / "over-time.npz", **how, out=tmp_path / "out").areas.set_index("time")
    assert abs(areas.loc[:25, "uncorrected"]).max() < 0.01
    close(areas.loc[75:225, "uncorrected"], [0.028, 0.102, 0.165, 0.165], 5e-4)
    assert areas["uncorrected"].idxmax() in (175, 225)
    assert areas.loc[:0, "relative"].isna().all()
    assert areas.loc[75:, "relative"].between(0.5, 0.8).all()


@pytest.mark.parametrize(("name", "missing"), [("compare", np.nan), ("compare", 0), ("encode", 0), ("decode", 0)])
def test_a_subject_without_data_at_one_time_is_left_out_only_then(network, analyse, name, missing):
    responses = network[2][0].copy()
    responses[0, ..., 3] = missing
    options = {"permutations": 63} if name == "compare" else {"folds": 2}
    found = analyse(name, responses, axes=[*TIMED_AXES[1:]], model="net", **options)
    assert found.subjects.groupby("time")["subject"].nunique().tolist() == [6, 6, 6, 5]
    assert set(found.latencies["peak_time"].dropna()) == {50}
    assert name == "decode" or found.ranking["time"].dropna().tolist() == [50]


def test_a_time_with_hardly_any_spikes_is_no_peak(network, analyse):
    responses = network[2][0, 0].copy()
    responses[..., 0] = 0
    responses[:, :4, :, 0] = 100 * network[0].coordinates("net", "raw", "conv2")[:4, :12]
    with pytest.warns(Notice, match="under half its pairs .* −50 ms"):
        found = analyse("compare", responses, axes=TIMED_AXES[2:], model="net", layers="conv2", permutations=99)
    assert found.comparison.set_index("time")["score"].idxmax() == -50
    assert found.latencies["peak_time"].tolist() == found.ranking["time"].dropna().tolist() == [50]
