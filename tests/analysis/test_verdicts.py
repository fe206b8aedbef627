"""Held-out scores, their intervals and the verdicts, on designs whose truth is known."""

import re
import shutil

import matches
import numpy as np
import pandas as pd
import pytest
import reference
import scipy.stats
import torch
from helpers import CNN, PIXELS, TESTS, close

import invariscope
from invariscope import InputError
from invariscope.stats import accuracy, splits

QUICK = {"permutations": 9, "no_figures": True}


class Rows(torch.nn.Module):
    """Layer n is row n of one colour channel of the picture, plus a bias."""

    def __init__(self, channel, count=1, bias=0.0):
        super().__init__()
        self.channel = channel
        self.rows = torch.nn.ModuleList(torch.nn.Identity() for _ in range(count))
        self.register_buffer("bias", torch.as_tensor(bias, dtype=torch.float32), persistent=False)

    def forward(self, images):
        return sum(row(images[:, self.channel, n] + self.bias) for n, row in enumerate(self.rows))


@pytest.fixture
def measure(run, tmp_path, monkeypatch):
    """Makes a run of up to three models whose features are given, each as (images, layers, width)."""
    monkeypatch.chdir(tmp_path)

    def call(features, codes=None, biases=(0, 0, 0), **options):
        _, n_layers, width = features[0].shape
        pictures = 0.5 + np.stack([*features, features[0], features[0]][:3], -1) / 30
        layers = [f"rows.{n}" for n in range(n_layers)]
        models = [
            {"model": Rows(n, n_layers, biases[n]), "label": "ABC"[n], "layers": layers} for n in range(len(features))
        ]
        how = {"size": f"{n_layers}x{width}", "features": "raw", "mean": [0.5] * 3, "std": [1 / 30] * 3}
        return run(models=models, stimuli=pictures, image_axes="NHWC", labels=codes, **how, **options)

    return call


def grouped(rng, codes, strength, n_layers=1, width=64):
    return strength * rng.normal(size=(codes.max() + 1, n_layers, width))[codes] + rng.normal(
        size=(len(codes), n_layers, width)
    )


@pytest.mark.parametrize("n_subjects", [1, 5])
def test_with_one_layer_the_held_out_score_is_the_score_and_is_for_new_images(measure, n_subjects):
    rng, codes = np.random.default_rng(0), np.repeat(range(6), [6, 6, 6, 6, 12, 12])
    features = grouped(rng, codes, 1.2)
    brain = features[:, 0] + rng.normal(size=(n_subjects, 48, 64))
    results = measure([features], codes)
    how = {"brain": brain, "kind": "responses", "axes": ["subject", "stimulus", "unit"], **QUICK}
    tables = invariscope.compare(results, **how)
    ends = ["ci_low", "ci_high"]
    close(tables.ranking[["held_out", *ends]], tables.comparison[["score", *ends]], 1e-12)
    assert tables.ranking["ci_low"][0] > 0.4
    assert ("new images in this subject" if n_subjects == 1 else "new images and subjects") in " ".join(tables.answer)
    assert "new categories" in " ".join(invariscope.compare(results, leave_out="categories", **how).answer)


@pytest.mark.slow
@pytest.mark.parametrize("n_subjects", [2, 6])
def test_simulated_studies_of_two_equal_models(n_subjects):
    """benchmarks/verdicts.py has more designs and more studies, and so narrower limits."""
    design = matches.Design("8 × 4", n_subjects, 4, effect=True)
    _, bias, coverage, width, higher = matches.summary(design, [matches.study(design, seed) for seed in range(80)])
    assert abs(bias) < 0.015
    assert coverage >= 0.9
    assert width < 1.6
    assert higher <= 0.085


def test_with_nothing_to_find_the_best_layer_is_above_0_and_the_held_out_score_is_not():
    design = matches.Design("8 × 4", 1, 12, effect=False)
    found = [matches.compared(*matches.distances_of_study(design, np.random.default_rng(seed))) for seed in range(25)]
    best = np.mean([max(each.signed_scores.values()) for each in found])
    held_out = np.mean([estimate.value for each in found for estimate in each.held_out.values()])
    assert best > 0.04
    assert abs(held_out) < 0.015


def test_a_units_score_is_held_out_and_its_best_score_is_not(measure):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(60, 6, 8))
    responses = np.c_[features[:, 4] @ rng.normal(size=(8, 2)), rng.normal(size=(60, 300))]
    units = invariscope.encode(measure([features]), brain=responses, no_figures=True).units
    assert list(units)[-1] == "best_score"
    assert units["best_layer"][:2].tolist() == ["rows.4"] * 2
    close(units["score"][:2], units["best_score"][:2], 1e-12)
    close(units["score"][2:].mean(), 0, 0.03)
    assert units["best_score"][2:].mean() > 0.12


@pytest.mark.parametrize("n_subjects", [2, 4])
def test_few_subjects_get_an_interval_for_new_images_and_each_its_own(measure, n_subjects):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(200, 1, 8))
    signal = features[:, 0] @ rng.normal(size=(n_subjects, 8, 20)) / 8**0.5
    brain = signal + np.linspace(1, 2, n_subjects)[:, None, None] * rng.normal(size=signal.shape)
    results = measure([features])
    for name, table, options in (("encode", "encoding", {}), ("compare", "comparison", {"permutations": 9})):
        analyse = getattr(invariscope, name)
        tables = analyse(results, brain=brain, kind="responses", axes="subject", no_figures=True, **options)
        alone = analyse(results, brain=brain[1], kind="responses", no_figures=True, **options)[table]
        columns = ["score", "ci_low", "ci_high"]
        close(tables.subjects[columns].iloc[[1]], alone[columns], 1e-9)
        is_narrower = np.ptp(tables[table][columns].to_numpy()) < np.ptp(tables.subjects[columns].to_numpy(), 1).max()
        assert is_narrower == (n_subjects == 2) == ("in these 2 subjects" in " ".join(tables.answer))


def test_decode_asks_whether_sources_are_to_be_held_out(measure):
    rng, sources = np.random.default_rng(0), np.arange(120) // 4
    results = measure([grouped(rng, sources, 3)], sources % 2)
    columns = {"object": sources, "my scene": sources // 4 * 2 + sources % 2, "view": np.arange(120) % 4}
    columns |= {"name": range(120), "half": np.where(sources % 2, "odd", sources)}
    columns["slip"] = np.r_[1, sources[1:]]
    columns["from_r"] = np.where(np.arange(120) % 5, sources, "NA")
    pd.DataFrame({"id": results.ids} | columns).to_csv("labels.csv", index=False)
    how = {"labels": "labels.csv", "no_figures": True}
    with pytest.raises(InputError) as refusal:
        invariscope.decode(results, **how)
    assert re.findall(r"--groups ('.*?'|\w+)", str(refusal.value)) == ["object", "'my scene'", "slip", "from_r", "none"]
    by_image, by_object = (invariscope.decode(results, groups=each, **how) for each in ("none", "object"))
    close(by_image.ranking["held_out"], 1)
    assert by_object.ranking["ci_low"][0] < 0.5 < by_object.ranking["ci_high"][0]
    assert "random images" in by_image.methods
    with pytest.raises(InputError, match="--groups none"):
        invariscope.behaviour(results, **how)


@pytest.mark.slow
def test_decoding_intervals_cover_with_sources_of_unequal_size():
    rng, sources = np.random.default_rng(0), np.repeat(range(12), [20, 4, 3, 3] * 3)
    labels, covered = sources // 4, []
    for seed in range(200):
        x = 0.8 * rng.normal(size=(12, 20))[sources] + rng.normal(size=(90, 20))
        split = splits.Split.of(
            splits.assign_sources_to_folds(5, sources, seed, labels), np.arange(90), 0, labels, sources[:, None]
        )
        _, low, high = accuracy.balanced_accuracy(
            accuracy.classify(x @ x.T, labels, split), labels, split
        ).with_interval()
        covered.append(low <= 1 / 3 <= high)
    assert np.mean(covered) >= 0.92


def test_run_and_compare_give_one_verdict_and_correct_for_the_claims_that_they_make(run, tmp_path):
    rng, codes = np.random.default_rng(0), np.arange(24) // 4
    pictures = (0.5 + grouped(rng, codes, 1, 12, 36) / 15).reshape(24, 12, 12, 3)
    models = [{"model": CNN, "label": label, "layers": layers} for label, layers in (("a", "pool"), ("b", "relu*"))]
    how = {"stimuli": pictures, "labels": codes, "size": 12, "transforms": ["shift:2", "flip"], "seed": 5}
    results = run(models=models, controls=True, **how)
    tables = invariscope.compare(results, against="b", **QUICK, out=tmp_path / "compared")
    controls, pairs = pd.read_csv(results.path / "controls.csv"), tables.ranking_pairs
    assert list(controls)[-1] == list(pairs)[-1] == "verdict"
    both = controls.merge(pairs, left_on=["group", "model", "against"], right_on=["group", "model_a", "model_b"])
    assert len(both) == len(controls) == 3 * 4
    assert both["verdict_x"].tolist() == both["verdict_y"].tolist()
    for column in ("difference", "ci_low", "ci_high"):
        close(both[f"{column}_x"], both[f"{column}_y"], 1e-9)
    assert len(pairs) == 3 * 5  # and a against b, but no two controls, and no model against another's twin
    assert tables.ranking.groupby("group")["statistic"].first().to_dict() == {
        "category": "pair invariance",
        "flip": "tolerance",
        "shift 2 px": "tolerance",
    }
    for answer in (" ".join(results.answer), " ".join(tables.answer)):
        assert "an untrained copy" in answer
        assert not re.search(r"training|widest|\d+ of \d+", answer)


def test_each_family_has_its_own_correction(measure):
    rng, codes = np.random.default_rng(0), np.arange(32) // 4
    results = measure([grouped(rng, codes, strength) for strength in (1, 0.5, 0.5)], codes, controls=True)
    pairs = invariscope.compare(results, model=["A", "B", "C", "pixels"], **QUICK).ranking_pairs
    pairs = pairs.set_index(["model_a", "model_b"])
    for other, key, size in (("B", ("B", "raw", "rows.0"), 3), ("pixels", PIXELS, 1)):
        gap = results.correlation("A", "raw", "rows.0") - results.correlation(*key)
        mean, _, _, high = reference.invariance(gap, codes.tolist())
        widening = scipy.stats.t.ppf((1 + 0.95 ** (1 / size)) / 2, 7) / scipy.stats.t.ppf(0.975, 7)
        close(pairs.loc[("A", other), ["difference", "ci_high"]], [mean, mean + widening * (high - mean)], 1e-8)
    assert pairs["verdict"]["A", "B"] == "higher"
    assert set(pairs["verdict"][[pair for pair in pairs.index if set(pair) == {"B", "C"}]]) == {"unclear"}


def test_the_methods_name_the_areas_that_p_is_corrected_over(measure):
    rng = np.random.default_rng(0)
    how = {"brain": rng.random((3, 45)), "kind": "distance", "axes": ["area=V1,V2,V4", "pair"]}
    tables = invariscope.compare(measure([rng.normal(size=(10, 1, 8))]), **how, **QUICK)
    assert re.search("corrected for all the layers[^.]* all 3 brain areas", tables.methods)


def test_relative_invariance_ignores_an_offset_that_turns_the_verdict(measure):
    rng, codes = np.random.default_rng(0), np.arange(80) // 10
    strong, weak = (grouped(rng, codes, strength, width=256) for strength in (1, 0.3))
    results = measure([strong, weak, strong], codes, biases=(5 * rng.normal(size=256), 0, 0))
    table = results.invariance.set_index("model")
    assert list(table)[-3:] == ["relative", "relative_low", "relative_high"]
    close(table["relative"]["A"], table["relative"]["C"], 0.01)

    def relative(names):
        means = reference.category_matrix(results.correlation("A", "raw", "rows.0"), codes.tolist(), names)
        between = means[np.triu_indices(len(names), 1)].mean()
        return (np.diagonal(means).mean() - between) / (1 - between)

    left_out = [relative([name for name in range(8) if name != out]) for out in range(8)]
    half = scipy.stats.t.ppf(0.975, 7) * np.sqrt(7 * np.var(left_out))
    close(table.loc["A"].iloc[-3:], relative(range(8)) + np.array([0, -half, half]), 1e-9)
    tables = invariscope.compare(results, model=["A", "B"], by="category", **QUICK)
    assert tables.ranking_pairs[["model_a", "verdict"]].to_numpy().tolist() == [["B", "depends"]]
    assert tables.answer[0].startswith("Whether B is above A depends on the measure")
    close(tables.invariance_by["relative"], table["relative"][:2], 1e-9)
    assert results.figure("relative-invariance-Rows").axes[0].get_ylabel() == "Relative invariance"


@pytest.mark.parametrize("version", [2, 3])
def test_an_older_run_gets_its_relative_invariance_and_keeps_its_files(tmp_path, version):
    folder = shutil.copytree(TESTS / f"fixtures/run-format-{version}", tmp_path / "run")
    table = invariscope.load(folder).invariance
    close(table["relative"], table["mean"] / (1 - table["between"]), 1e-9)
    assert "relative" not in (folder / "invariance.csv").read_text()


def test_resnet_18_is_more_like_human_it_than_its_controls_are(shared, hub, run, tmp_path):
    hub("timm/resnet18.a1_in1k")
    how = {"stimuli": shared / "it92/stimuli.csv", "size": 112, "measures": "correlation"}
    results = run(model="timm/resnet18.a1_in1k", controls=True, **how)
    brain = {"brain": shared / "it92/92_brainRDMs.mat", "kind": "distance", "axes": ["subject", "repeat"]}
    pairs = invariscope.compare(results, **brain, **QUICK, out=tmp_path / "compared").ranking_pairs
    assert pairs["verdict"].tolist() == ["higher", "higher"]
