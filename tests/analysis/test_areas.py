"""A recorded brain is measured as a layer is: its areas' invariance, their differences, and their read-outs."""

import mice
import numpy as np
import pandas as pd
import pytest
import sessions
from helpers import CNN, close
from scipy import stats

import invariscope
from invariscope import InputError, Notice

LAYER = {"model": "net", "features": "pooled", "layer": "conv2"}
RELATIVE = ["relative", "relative_low", "relative_high"]


@pytest.fixture(scope="module")
def trials():
    rng = np.random.default_rng(0)
    return mice.trials_of(mice.layers_of(rng, 200), [1, 1, 2, 2], rng, n_repeats=4)


@pytest.fixture(scope="module")
def measured(trials):
    return mice.analysed("compare", trials)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """A run of six objects at three positions in two colours, with a table of those."""
    folder = tmp_path_factory.mktemp("areas")
    rng = np.random.default_rng(0)
    objects, positions, colours = np.indices((6, 3, 2)).reshape(3, -1)
    images = (
        rng.random((6, 16, 16, 3))[objects] + rng.random((3, 1, 1, 3))[positions] + rng.random((36, 16, 16, 3))
    ) / 3
    how = {"size": 16, "layers": ["conv1", "conv2"], "save_features": "pooled", "no_figures": True}
    run = invariscope.run(model=CNN, label="net", stimuli=images, labels=objects, out=folder / "run", **how)
    pd.DataFrame({"id": run.ids, "position": positions, "colour": colours}).to_csv(folder / "labels.csv", index=False)
    return run, folder / "labels.csv"


def of_layer(table):
    return table[(table[list(LAYER)] == list(LAYER.values())).all(axis=1)]


def test_an_area_is_the_mean_of_its_subjects(measured):
    assert ",".join(measured.areas) == (
        "by,area,mean,ci_low,ci_high,relative,relative_low,relative_high,uncorrected,identical,n_subjects,n_units"
    )
    areas = measured.areas.set_index("area")
    assert list(areas.index) == mice.AREAS
    columns = ["mean", "relative", "uncorrected"]
    close(areas[columns], measured.brain_invariance.groupby("group", sort=False)[columns].mean(), 1e-12)
    assert (areas[["n_subjects", "n_units"]] == [5, 1000]).all(axis=None)
    assert "highest in LI and lowest in V1, which clearly differ" in measured.answer[0]


def test_the_interval_of_two_subjects_is_a_plain_jackknife_of_their_mean(trials):
    def relative(responses, kept):
        correlations, labels = np.corrcoef(responses[kept]), mice.CATEGORIES[kept]
        is_within = labels[:, None] == labels
        within, between = (
            correlations[is_within & ~np.eye(len(labels), dtype=bool)].mean(),
            correlations[~is_within].mean(),
        )
        return (within - between) / (1 - between)

    once = trials[:2, :1, :1].astype(float)
    values = [np.mean([relative(mouse[0, 0], k != mice.CATEGORIES) for mouse in once]) for k in range(-1, 8)]
    reach = stats.t.ppf(0.975, 7) * np.sqrt(7 * np.var(values[1:]))
    close(
        mice.analysed("compare", once, ["V1"]).areas[RELATIVE].iloc[0], values[0] + np.array([0, -reach, reach]), 1e-9
    )


def test_differences_are_paired_within_the_subjects_that_have_both_areas(trials):
    lacking = trials.copy()
    lacking[0, 1] = lacking[3, 3] = np.nan
    found = mice.analysed("compare", lacking, leave_out="subjects")
    assert found.areas[["area", "n_subjects"]].values.tolist() == [["V1", 5], ["LM", 4], ["AL", 5], ["LI", 4]]
    by_subject = found.brain_invariance.pivot(index="subject", columns="group", values="relative")
    assert ",".join(found.area_pairs) == "by,area_a,area_b,difference,ci_low,ci_high,verdict"
    assert len(found.area_pairs) == 6
    for pair in found.area_pairs.itertuples():
        differences = (by_subject[pair.area_a] - by_subject[pair.area_b]).dropna()
        ends = stats.ttest_1samp(differences, 0).confidence_interval(0.95 ** (1 / 6))
        close([pair.difference, pair.ci_low, pair.ci_high], [differences.mean(), *ends], 1e-9)
        assert pair.verdict == ("lower" if ends.high < 0 else "unclear")


def test_areas_without_repeats_or_without_a_common_subject_get_no_verdict(trials):
    partly = trials[:2].copy()
    partly[:, 0, 1:] = partly[0, 2] = partly[1, 3] = np.nan
    found = mice.analysed("compare", partly)
    assert found.areas.query("identical.isna()")["area"].tolist() == ["V1"]
    tested = found.area_pairs.dropna(subset="verdict")
    assert {frozenset(pair) for pair in tested[["area_a", "area_b"]].values} == {
        frozenset({"LM", x}) for x in ("AL", "LI")
    }
    assert found.whole_answer.questions[0].rows[0][1].startswith("at least")


def test_a_few_subjects_that_pass_by_chance_give_an_area_no_value(trials):
    noise = np.random.default_rng(0).normal(size=trials[:, :1].shape)
    noise[0] = trials[0, :1]
    found = mice.analysed("compare", noise, ["V1"])
    assert found.brain_invariance["relative"].notna().tolist() == [True, False, False, False, False]
    assert found.areas["relative"].isna().all()


def test_noise_hides_no_hierarchy_and_makes_none():
    errors, covers, differs = map(
        np.array, zip(*(mice.study(np.random.default_rng(n), 500) for n in range(4)), strict=True)
    )
    close(errors.mean(0), 0, 0.03)
    assert covers.mean() > 0.9
    assert not differs.any()


def test_areas_are_chosen_and_ordered(trials, measured):
    chosen = mice.analysed("compare", trials, only=["li", "V1"])
    close(chosen.areas[RELATIVE], measured.areas[RELATIVE].iloc[[3, 0]], 1e-12)
    with pytest.raises(InputError, match="no area 'V2', only V1, LM, AL, LI"):
        mice.analysed("decode", trials, only=["V2"])


@pytest.mark.parametrize(
    ("command", "options", "table", "columns"),
    [
        ("compare", {}, "brain_and_layers", ["mean", "ci_low", "ci_high", "relative", "relative_low"]),
        ("compare", {"by": "position"}, "brain_and_layers", ["mean", "ci_low", "ci_high", "relative"]),
        ("compare", {"across": "position"}, "tolerance_across", ["same", "different", "tolerance", "ci_low"]),
        ("decode", {"folds": 3}, "decoding", ["accuracy", "ci_low", "ci_high"]),
        ("decode", {"groups": "position"}, "decoding", ["accuracy", "ci_low", "ci_high"]),
        ("decode", {"across": "position"}, "decoding_across", ["accuracy", "ci_low", "ci_high"]),
        ("decode", {"across": "position"}, "decoding", ["accuracy", "ci_low", "ci_high"]),
    ],
)
@pytest.mark.parametrize("absent", [[], [4, 9]])
def test_a_noiseless_copy_of_a_layer_gets_that_layers_values(
    network, tmp_path, command, options, table, columns, absent
):
    run, labels = network
    ids = np.delete(run.ids, absent)
    pd.DataFrame({"id": ids}).to_csv(tmp_path / "ids.csv", index=False)
    copy = np.delete(run.features(*LAYER.values()), absent, 0)
    options = options | ({"permutations": 1} if command == "compare" else {})
    if command == "compare" and len(options) == 1:
        labels = None
    found = sessions.analysed(command, run, np.stack([copy, copy]), labels=labels, ids=tmp_path / "ids.csv", **options)
    of_brain = found[table].query("model == 'brain'")
    assert set(of_brain["features"]) == {"responses"}
    close(of_brain[columns], of_layer(found[table])[columns], 1e-5)
    assert "brain" not in set(found.ranking["model"])


def test_each_area_is_most_like_the_layer_that_it_copies(network, tmp_path):
    run, _ = network
    brain = np.array([run.correlation("net", "raw", layer) for layer in ("conv1", "conv2")])
    found = invariscope.compare(
        run, brain=brain, kind="similarity", axes="area=V1,IT", permutations=9, out=tmp_path / "c"
    )
    assert list(found.comparison)[-2:] == ["depth", "ties_best"]
    ties = found.comparison.query("ties_best")
    assert ties[["group", "features", "layer"]].values.tolist() == [["V1", "raw", "conv1"], ["IT", "raw", "conv2"]]
    assert "In net, V1 is most like conv1, and IT like conv2." in found.answer
    drawn = {path.stem for path in (tmp_path / "c/figures").iterdir()}
    assert {"areas-and-layers", "invariance-areas", "pair-invariance-areas"} <= drawn


def test_subjects_are_decoded_alone_and_may_lack_trials_cells_and_images(trials):
    gaps = trials[:3, 2:].copy()
    gaps[0, :, 2:, ::2] = gaps[1, :, :, 5] = gaps[2, 0, :, mice.CATEGORIES == 3] = np.nan
    gaps[0][:, :, np.random.default_rng(0).random((32, 200)) < 0.1] = np.nan
    gaps[1, :, :, :4, :50] = np.nan
    found = mice.analysed("decode", gaps, ["AL", "LI"], folds=4)
    subjects = found.subjects.set_index(["group", "subject"])
    assert list(subjects.index) == [("AL", "1"), ("AL", "2"), ("LI", "1"), ("LI", "2"), ("LI", "3")]
    assert subjects["n_units"].tolist() == [200, 150, 200, 150, 200]
    close(subjects["n_repeats"], [3, 4, 3, 4, 4], 0.02)
    close(found.decoding["accuracy"], subjects.groupby("group")["accuracy"].mean(), 1e-12)
    alone = mice.analysed("decode", gaps[2:, 1:], ["LI"], folds=4).decoding
    close(alone[["accuracy", "ci_low"]].iloc[0], subjects.loc["LI", "3"][["accuracy", "ci_low"]], 1e-12)
    is_right = found.predictions["label"] == found.predictions["predicted"]
    assert is_right.groupby([found.predictions[name] for name in ("layer", "subject")]).size().tolist() == [
        32,
        31,
    ] * 2 + [32]


def test_gaps_that_follow_the_classes_do_not_give_them_away():
    noise = np.random.default_rng(0).normal(size=(1, 1, 2, 32, 400))
    for category in range(8):
        noise[:, :, :, category == mice.CATEGORIES, 45 * category : 45 * (category + 1)] = np.nan
    found = mice.analysed("decode", noise, ["V1"], folds=4)
    assert found.subjects["n_units"].item() == 40
    assert found.decoding["ci_low"].item() < 1 / 8


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("compare", "Name at least one run"),
        ("encode --brain r.npy --labels s.csv", "required: RUN"),
        ("compare --brain r.npy --kind responses", "Without a run, --labels must list the stimuli"),
        ("compare --brain r.npy --kind responses --labels s.csv", "has no column 'category'"),
        ("compare --brain r.npy --kind responses --labels s.csv --by shape --against pixels", "no run is named"),
        ("compare --brain r.npy --kind responses --labels twice.csv --by shape", "several rows for a"),
        ("compare --brain r.npy --kind responses --labels s.csv --by shape --areas V1", "name no areas"),
        ("compare --brain d.npy --kind distance --labels s.csv --by shape", "Distances have no invariance"),
        ("decode --brain d.npy --kind distance --labels s.csv --by shape", "out of responses"),
        ("decode --brain r.npy --labels short.csv --by shape", "6 rows, and short.csv 4 stimuli"),
    ],
)
def test_what_cannot_be_done_without_a_run_is_refused(cli, capsys, command, cause):
    responses = np.random.default_rng(0).normal(size=(6, 9))
    np.save("r.npy", responses)
    np.save("d.npy", 1 - np.corrcoef(responses))
    for name, ids in (("s", "abcdef"), ("twice", "abcdea"), ("short", "abcd")):
        pd.DataFrame({"id": list(ids), "shape": np.arange(len(ids)) % 2}).to_csv(f"{name}.csv", index=False)
    if command.startswith("encode"):
        with pytest.raises(SystemExit):
            cli(*command.split())
        assert cause in capsys.readouterr().err
    else:
        assert cause in cli(*command.split(), status=2)


def test_rows_follow_their_ids_and_not_the_order_of_the_table(trials, measured, tmp_path):
    order = np.random.default_rng(0).permutation(32)
    np.savez(tmp_path / "v1.npz", responses=trials[0, 0][:, order], id=order + 1)
    table = pd.DataFrame({"ID": np.arange(1, 33), "Category": mice.CATEGORIES})
    table[::-1].to_csv(tmp_path / "s.csv", sep=";", index=False)
    how = {"axes": ["repeat", "stimulus", "unit"], "labels": tmp_path / "s.csv"}
    found = invariscope.compare(brain=tmp_path / "v1.npz", **how, out=tmp_path / "c")
    close(found.areas[RELATIVE].iloc[0], measured.brain_invariance[RELATIVE].iloc[0], 1e-9)
    assert list(invariscope.load(tmp_path / "c").figures()) == ["invariance-areas", "pair-invariance-areas"]


def test_real_v4_neurons(shared, tmp_path):
    responses = np.load(shared / "v4/responses.npy")
    how = {
        "axes": ["unit", "stimulus", "repeat"],
        "labels": shared / "v4/objects.csv",
        "by": "object",
        "no_figures": True,
    }
    with pytest.warns(Notice, match="taken to follow objects.csv"):
        whole, two = (
            invariscope.compare(brain=responses[..., :n], **how, out=tmp_path / f"{n}").areas for n in (10, 2)
        )
    close(whole[["uncorrected", "mean", "relative"]].iloc[0], [0.0161, 0.017, 0.070], 0.003)
    close(two["relative"], whole["relative"], 0.01)


@pytest.mark.parametrize("n_repeats", [2, 6])
def test_a_gain_that_all_units_share_in_a_trial_is_no_noise(n_repeats):
    rng = np.random.default_rng(0)
    rates = 5 * rng.gamma(2, size=2000) * np.exp(0.25 * mice.layers_of(rng, 2000)[3])
    gains = np.stack([np.ones((n_repeats, 32, 1)), rng.gamma(1 / 0.3**2, 0.3**2, (n_repeats, 32, 1))])
    found = mice.analysed("compare", rng.poisson(gains * rates)[None].astype(float), ["calm", "restless"])
    close(found.areas["relative"], mice.relative_invariance(rates), 0.02)


def test_gain_and_shared_noise_alone_give_no_invariance():
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(5, 1, 4, 32, 3)) @ rng.normal(size=(3, 100))
    trials = rng.gamma(10, 0.1, (5, 1, 4, 32, 1)) * 5 * rng.gamma(2, size=100) + shared + rng.normal(size=shared.shape)
    assert mice.analysed("compare", trials, ["V1"]).brain_invariance["relative"].isna().all()


def test_the_answer_follows_the_paired_test_where_the_means_point_the_other_way():
    rng = np.random.default_rng(0)
    layers = mice.layers_of(rng, 300)
    trials = np.concatenate([mice.trials_of(layers[each], [1, 1], rng, 1, 3) for each in ([0, 1], [3, 3], [3, 3])])
    trials[1:, 1] = np.nan
    assert mice.analysed("compare", trials, ["V1", "LM"]).answer[:2] == [
        "The relative invariance is highest in V1 and lowest in LM.",
        "Compared in the one subject that has both, V1 is clearly lower than LM.",
    ]


def test_areas_are_compared_on_the_stimuli_that_both_have(trials, monkeypatch):
    both = trials[:1, [3, 3]].copy()
    both[:, 0, :, ::4] = trials[:1, 0, :, ::4]
    both[:, 1, :, ::4] = np.nan
    notices = []
    monkeypatch.setattr("invariscope.scores.areas.notify", notices.append)
    found = mice.analysed("compare", both, ["V1", "LM"], across="view")
    said = " ".join(notices)
    assert "between V1 and LM in invariance by category is taken on the stimuli that both have" in said
    assert "In tolerance by category, these areas are not tested against each other" in said
    assert found.areas["relative"].diff().iloc[1] > 0.1
    close(found.area_pairs["difference"], 0, 0.01)
    assert found.area_tolerance_pairs["verdict"].isna().all()


def test_the_answer_does_not_call_the_images_the_same_where_an_area_lacks_some(network, tmp_path):
    rng = np.random.default_rng(0)
    responses = rng.normal(size=(2, 1, 36, 30)) + 0.3 * rng.normal(size=(2, 3, 36, 30))
    responses[1, :, :6] = np.nan
    how = {"axes": ["area=V1,IT", "repeat", "stimulus", "unit"], "permutations": 1, "no_figures": True}
    found = invariscope.compare(network[0], brain=responses, **how, out=tmp_path / "compared")
    assert "On all images that any subject or area has, the layers of net run from" in " ".join(found.answer)


def test_a_subject_whose_area_is_left_out_is_named(trials, monkeypatch):
    silent = trials[:2, :2].copy()
    silent[1, 0] = 0
    notices = []
    monkeypatch.setattr("invariscope.readers.brain.areas.notify", notices.append)
    mice.analysed("compare", silent, ["V1", "LM"])
    assert "Left out these areas, in which no unit varies: V1 of subject 2." in notices


def test_areas_of_different_animals_are_compared_as_in_welchs_test():
    rng = np.random.default_rng(0)
    trials = mice.trials_of(mice.layers_of(rng, 100)[[0, 3]], [1, 1], rng, 8, 3)
    trials[:4, 0] = trials[4:, 1] = np.nan
    found = mice.analysed("compare", trials, ["V1", "LI"], only=["V1", "LI"], leave_out="subjects")
    first, second = (rows["relative"] for _, rows in found.brain_invariance.groupby("group", sort=False))
    reach = stats.t.ppf(0.975, 3) * np.sqrt(first.var() / 4 + second.var() / 4)
    close(
        found.area_pairs[["ci_low", "ci_high"]].iloc[0], first.mean() - second.mean() + np.array([-reach, reach]), 1e-9
    )


def test_a_column_that_numbers_the_repeats_does_not_hide_the_sessions(tmp_path):
    rng = np.random.default_rng(0)
    images, own_session, repeat = np.indices((32, 2, 3)).reshape(3, -1)
    sessions = 2 * mice.CATEGORIES[images] + own_session
    values = rng.normal(size=(32, 200))[images] + rng.normal(size=(16, 200))[sessions] + rng.normal(size=(192, 200))
    table = pd.DataFrame(values).add_prefix("u").assign(id=images, session=sessions, repeat=repeat)
    pd.DataFrame({"id": range(32), "category": mice.CATEGORIES}).to_csv(tmp_path / "s.csv", index=False)
    how = {"kind": "responses", "labels": tmp_path / "s.csv", "no_figures": True}
    close(invariscope.compare(brain=table, **how, out=tmp_path / "a").areas["relative"], 0, 0.08)
    with pytest.warns(Notice, match="recorded in only one session"):
        invariscope.compare(brain=table.assign(session=sessions // 2), **how, out=tmp_path / "b")


def test_one_subjects_tiny_area_is_left_out(trials):
    few = trials[:2, :2].copy()
    few[1, 1, ..., 2:] = np.nan
    assert mice.analysed("compare", few, ["V1", "LM"]).areas["n_subjects"].tolist() == [2, 1]
