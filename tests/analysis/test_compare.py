"""compare.md, and the rows under Brain data in inputs.md."""

import itertools
import shutil
import tracemalloc

import hdf5storage
import nets
import numpy as np
import pandas as pd
import pytest
import reference
import rsatoolbox
import scipy.io
import scipy.stats
from helpers import CNN, PIXELS, S4, S4_R, close, contents, save_images
from scipy.spatial.distance import squareform

import invariscope
from invariscope.stats import resampling, similarity
from invariscope.stats.rdms import Rdm
from invariscope.stats.shuffling import ShuffledScores

RSA = {"spearman": "spearman", "pearson": "corr", "kendall": "tau-a"}
RAW = ("net", "raw", "relu2")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """92 images in eight categories, through a tiny network and its controls."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("saved")
    themes = rng.uniform(0, 80, (8, 12, 12, 3))
    save_images(
        folder / "in", {f"k{n % 8}/s{n:02}.png": themes[n % 8] + rng.uniform(0, 175, (12, 12, 3)) for n in range(92)}
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("invariscope.pipeline.run.draw", lambda *arguments: None)
        options = {"stimuli": folder / "in", "size": 12, "layers": ["pool", "relu2"], "controls": True}
        return invariscope.run(model=CNN, label="net", **options, accelerator="cpu", out=folder / "run")


@pytest.fixture(scope="module")
def rdms(saved):
    """Three subjects' condensed distances, with ties."""
    truth = squareform(1 - saved.correlation(*RAW), checks=False)
    return np.round(truth + np.random.default_rng(1).normal(0, 2 * truth.std(), (3, len(truth))), 2)


@pytest.fixture
def compare(cli, tmp_path, saved, monkeypatch):
    """Returns the tables by name, and what was printed. Figures and the page have tests of their own."""
    folders = (tmp_path / f"compared{n}" for n in itertools.count())

    def call(*arguments, brain=None, runs=None, status=0):
        if brain is not None:
            np.save(tmp_path / "brain.npy", brain)
            arguments = ("--brain", tmp_path / "brain.npy", *arguments)
        out = next(folders)
        printed = cli(
            "compare",
            *(runs or [saved.path]),
            "--out",
            out,
            "--permutations",
            19,
            "--no-figures",
            *arguments,
            status=status,
        )
        return {path.stem: pd.read_csv(path) for path in out.glob("*.csv")} | {"printed": printed}

    return call


def row(table, key=RAW):
    return table.set_index(list(table.columns[:3])).sort_index().loc[[key]].squeeze()


def squares(condensed):
    return np.apply_along_axis(squareform, -1, condensed)


def lines(path, names):
    path.write_text("\n".join(names))
    return path


@pytest.mark.parametrize(
    ("model", "layers"), [("alexnet", ["C1", "C2", "C3", "C4", "C5"]), ("vit", ["B1", "B2", "B3", "B4"])]
)
def test_the_92_images(compare, run, shared, request, model, layers):
    """All of the transformer would take a minute. test_presets.py holds its later blocks to published values."""
    if model == "vit":
        request.getfixturevalue("hub")("google/vit-base-patch16-224")
    weights = "pretrained" if model == "vit" else request.getfixturevalue("cnn_weights") / "alexnet.pth"
    how = {"model": model, "weights": weights, "layers": layers, "measures": "correlation"}
    runs = [run(**how, stimuli=shared / "it92/stimuli.csv").path]
    found = compare("--brain", shared / "it92/human_it_rdms.npy", "--kind", "distance", runs=runs)["comparison"]
    expected = pd.read_csv(shared / "it92/expected.csv").query("model == @model and layer in @layers")
    assert set(expected["layer"]) == set(layers)
    columns = ["score", "ceiling_low", "ceiling_high"]
    close(expected.iloc[:, :3].merge(found, how="left")[columns], expected[columns], 1e-3)
    struct = compare("--brain", shared / "it92/92_brainRDMs.mat", "--axes", "subject", "repeat", runs=runs)[
        "comparison"
    ]
    assert struct.pop("ceiling_repeats").between(0.4, 0.7).all()
    assert found.pop("ceiling_repeats").isna().all()
    pd.testing.assert_frame_equal(struct, found, atol=1e-6)


@pytest.mark.filterwarnings("ignore:Noise ceiling for tau")
@pytest.mark.parametrize("method", RSA)
def test_scores_and_ceilings_equal_rsatoolboxs(compare, saved, rdms, method):
    tables = compare("--kind", "distance", "--method", method, brain=rdms)
    brain = rsatoolbox.rdm.RDMs(rdms)
    layers = rsatoolbox.rdm.RDMs(np.array([1 - saved.correlation(*key) for key in saved.keys()]))  # noqa: SIM118
    expected = rsatoolbox.rdm.compare(layers, brain, RSA[method])
    close(tables["subjects"]["score"], expected.ravel(), 1e-6)
    close(tables["comparison"]["score"], expected.mean(1), 1e-6)
    close(
        row(tables["comparison"])[["ceiling_low", "ceiling_high"]],
        rsatoolbox.inference.boot_noise_ceiling(brain, RSA[method]),
        1e-6,
    )
    close(row(tables["comparison"])[["p", "p_adjusted"]], [1 / 20, 9 / 20])
    close(
        compare("--method", method)["similarity"]["score"],
        rsatoolbox.rdm.compare(layers, layers, RSA[method]).ravel(),
        1e-6,
    )


def two_way_interval(values, strata):
    """From the (1 + units, subjects) scores of all stimuli and without each unit, as Schütt et al.

    (2023) combine them.
    """
    own, left_out = values[0], values[1:]
    count, n_subjects = left_out.shape
    sizes = np.bincount(strata)[strata][:, None]
    deviations = left_out - pd.DataFrame(left_out).groupby(strata).transform("mean").to_numpy()
    deviations *= np.sqrt(sizes / (sizes - 1)) * (1 - 1 / count)
    of_stimuli, degrees = np.square(deviations.mean(1)).sum(), count - strata.max() - 1
    variance = of_stimuli
    if n_subjects >= 4:
        of_subjects, of_both = own.var(ddof=1) / n_subjects, deviations.var(1, ddof=1).sum() / n_subjects
        assert of_subjects > of_both
        variance += of_subjects - of_both
        degrees = max(variance**2 / (of_stimuli**2 / degrees + of_subjects**2 / (n_subjects - 1)), n_subjects - 1)
    return own.mean() + np.array([0, -1, 1]) * scipy.stats.t.ppf(0.975, degrees) * np.sqrt(variance)


@pytest.mark.parametrize("n_subjects", [3, 4])
@pytest.mark.parametrize("unit", ["categories", "images"])
def test_intervals_and_paired_differences(compare, saved, rdms, unit, n_subjects):
    units, strata = (saved.codes, np.zeros(8, int)) if unit == "categories" else (np.arange(92), saved.codes)
    rdms = np.vstack([rdms, -rdms[:1]])[:n_subjects]

    def by_subject(key):
        matrices = [1 - saved.correlation(*key), *squares(rdms)]
        kept = (
            [squareform(m[np.ix_(units != u, units != u)], checks=False) for m in matrices]
            for u in range(-1, units.max() + 1)
        )
        return np.array([scipy.stats.spearmanr(rows, axis=1).statistic[0, 1:] for rows in kept])

    tables = compare("--kind", "distance", "--against", "pixels", "--leave-out", unit, brain=rdms)
    own = by_subject(RAW)
    for table, value, values in (("comparison", "score", own), ("differences", "difference", own - by_subject(PIXELS))):
        close(row(tables[table])[[value, "ci_low", "ci_high"]], two_way_interval(values, strata), 1e-8)


def test_invariance_tests_and_differences(compare, saved):
    tables, labels = compare("--against", "net+random", "--permutations", 999), saved.stimuli["category"].tolist()
    close(tables["invariance_tests"]["mean"], saved.invariance["mean"], 1e-9)
    assert row(tables["invariance_tests"])["p"] == 0.001
    gap = saved.correlation(*RAW) - saved.correlation("net+random", "raw", "relu2")
    expected = reference.invariance(gap, labels)
    close(row(tables["differences"])[["difference", "ci_low", "ci_high"]], [expected[0], *expected[2:]], 1e-8)
    by_image = row(compare("--against", "net+random", "--leave-out", "images")["differences"])
    assert by_image["ci_low"] < by_image["difference"] == pytest.approx(expected[0])
    assert by_image["ci_high"] > expected[0]


def test_the_invariance_tests_p_is_the_share_of_labellings_that_reach_it(compare, pixels, s4):
    # S4's is the best of the three ways to pair four images.
    close(compare("--permutations", 9999, runs=[pixels(s4).path])["invariance_tests"]["p"], 1 / 3, 0.02)


@pytest.mark.parametrize("method", RSA)
@pytest.mark.parametrize("gaps", [False, True])
def test_the_score_tests_p_against_every_shuffle(method, gaps):
    rng = np.random.default_rng(3)
    layer, brain = rng.random((1, 10)), rng.random((2, 10))
    brain[0, 3] = np.nan if gaps else 0.5
    matrix, subjects = squareform(layer[0]), similarity.Pairs(brain, method)
    shuffles = np.array([similarity.upper(matrix[np.ix_(order, order)]) for order in itertools.permutations(range(5))])
    values = similarity.score(similarity.Pairs(shuffles, method), subjects).mean(1)
    close(
        resampling.p_values(ShuffledScores(Rdm.of_rows(brain, method), 1500, 0).of(Rdm.of_rows(layer, method))),
        (values >= values[0] - 1e-12).mean(),
        0.05,
    )


def test_holm_and_groups():
    close(resampling.holm(np.array([0.04, 0.01, np.nan, 0.03, 0.5])), [0.09, 0.04, np.nan, 0.09, 0.5])
    stays = resampling.leave_out_groups(np.arange(250), 0)
    assert len(stays) == 100
    assert ((~np.array(stays)).sum(0) == 1).all()


def test_cka_within_and_between_runs_in_another_order(compare, run, saved):
    stimuli = saved.config["stimuli"]
    other = run(
        model=CNN,
        label="net",
        stimuli=stimuli,
        size=12,
        layers="conv1",
        features="raw",
        categories=saved.categories[::-1],
    )
    table = compare("--method", "cka", runs=[saved.path, other.path])["similarity"].set_index(
        ["model_a", "features_a", "layer_a", "model_b", "features_b", "layer_b"]
    )
    maps = nets.cnn_activations(nets.cnn(), reference.pixels([f"{stimuli}/{name}" for name in saved.ids], (12, 12)))
    layers = [("net (run)", "pooled", "pool"), ("net (run)", "raw", "relu2"), ("net (run0)", "raw", "conv1")]
    for a, b in itertools.product(layers, repeat=2):
        close(
            table.loc[(*a, *b), "score"], reference.cka(*(reference.features(maps[key[2]], key[1]) for key in (a, b)))
        )
    elsewhere = run(model="pixels", size=4).path
    assert "same stimuli" in compare(runs=[saved.path, elsewhere], status=2)["printed"]


def test_s4_with_ids_in_reversed_order(compare, pixels, s4, tmp_path):
    runs, brain = [pixels(s4).path], 1 - S4_R[::-1, ::-1]
    options = ("--kind", "distance", "--method", "pearson", "--ids", tmp_path / "ids.txt")
    for names in (list(S4)[::-1], ["b2", "b1", "a2", "a1"], ["B2", "B1", "A2", "A1"]):
        lines(tmp_path / "ids.txt", names)
        close(compare(*options, brain=brain, runs=runs)["comparison"]["score"], 1)
    lines(tmp_path / "ids.txt", ["b2", "b7", "a2", "a1"])
    assert "'b7'" in compare(*options, brain=brain, runs=runs, status=2)["printed"]


def test_subjects_with_nan_in_different_places(compare, saved, rdms):
    brain, own = rdms.copy(), squareform(1 - saved.correlation(*RAW), checks=False)
    brain[0, :100] = brain[1, 50:90] = np.nan
    tables = compare("--kind", "distance", brain=brain)
    close(
        row(tables["subjects"])["score"],
        [scipy.stats.spearmanr(own, b, nan_policy="omit").statistic for b in brain],
        1e-9,
    )
    assert row(tables["subjects"])["n_pairs"].tolist() == [4086, 4146, 4186]
    assert tables["comparison"].drop(columns="ceiling_repeats").notna().all(axis=None)


def test_91_rows(compare, saved, rdms, tmp_path):
    brain = squares(rdms)[0, 1:, 1:]
    printed = compare("--kind", "distance", brain=brain, status=2)["printed"]
    assert "91" in printed
    assert "92" in printed
    tables = compare("--kind", "distance", "--ids", lines(tmp_path / "ids.txt", saved.ids[1:]), brain=brain)
    assert "91 of 92" in tables["printed"]
    assert tables["comparison"]["ceiling_low"].isna().all()
    expected = scipy.stats.spearmanr(squareform(brain), similarity.upper(1 - saved.correlation(*RAW)[1:, 1:])).statistic
    close(row(tables["comparison"])["score"], expected, 1e-9)


@pytest.mark.parametrize(
    "how", [{}, {"sep": ";", "decimal": ",", "encoding": "utf-8-sig"}, {"sep": "\t", "index_label": "Category"}]
)
def test_similarities_of_categories_are_matched_by_name(compare, saved, tmp_path, how):
    table = saved.labelled(*RAW, "category").iloc[[3, 1, 7, 0, 2, 6, 5, 4], ::-1]
    table.to_csv(tmp_path / "brain.csv", **how)
    options = ("--brain", tmp_path / "brain.csv", "--kind", "similarity", "--method", "pearson")
    tables = compare(*options, "--level", "category")
    close(row(tables["comparison"])["score"], 1)
    columns = ["mean", "ci_low", "ci_high", "relative", "relative_low", "relative_high"]
    close(tables["brain_invariance"][columns].iloc[0], row(saved.invariance)[columns])
    assert "--level category" in compare(*options, status=2)["printed"]


def test_images_are_averaged_into_categories(compare, saved):
    tables = compare(
        "--kind", "similarity", "--level", "category", "--method", "pearson", brain=saved.correlation(*RAW)
    )
    close(row(tables["comparison"])["score"], 1)
    close(tables["brain_invariance"]["mean"], row(saved.invariance)["mean"])


def test_repeats_never_pass_for_subjects(compare, rdms):
    brain = squares(np.stack([rdms + 0.1, rdms * 0 - 0.1], 1))
    printed = compare("--kind", "distance", brain=brain, status=2)["printed"]
    assert "(3, 2, 92, 92)" in printed
    assert "--axes subject repeat" in printed
    assert "--kind" in compare(brain=rdms, status=2)["printed"]
    options = ("--kind", "distance", "--method", "pearson")
    expected = compare(*options, brain=rdms)
    assert "follow stimuli.csv" in expected["printed"]
    close(
        compare(*options, "--axes", "repeat", "subject", brain=brain.swapaxes(0, 1))["subjects"]["score"],
        expected["subjects"]["score"],
    )
    areas = compare(*options, "--axes", "subject", "area=V1,LM", brain=np.stack([rdms, -rdms], 1))["comparison"]
    close(areas.query("group == 'LM'")["score"], -expected["comparison"]["score"])


def test_negative_distances_are_used_as_they_are(compare, rdms):
    plain, shifted = (compare("--kind", "distance", brain=rdms - shift)["comparison"] for shift in (0, rdms.mean()))
    close(shifted["score"], plain["score"], 1e-9)


@pytest.mark.parametrize("count", [3, 5])
def test_few_stimuli_give_an_interval_or_say_why_not(compare, saved, rdms, tmp_path, count):
    brain = squares(rdms + np.random.default_rng(0).random(rdms.shape))[:, :count, :count]
    tables = compare("--kind", "distance", "--ids", lines(tmp_path / "ids.txt", saved.ids[:count]), brain=brain)
    assert tables["comparison"]["score"].notna().all()
    assert (
        tables["comparison"]["ci_low"].notna().all()
        == (count == 5)
        != ("too few for some intervals" in tables["printed"])
    )


def test_trials_are_averaged_in_little_memory(compare, saved, tmp_path):
    rng = np.random.default_rng(0)
    which = rng.permutation(np.repeat(np.arange(0, 80, 4), 6))
    trials = rng.normal(size=(120, 20_000))
    np.save(tmp_path / "trials.npy", trials)
    ids = lines(tmp_path / "ids.txt", [saved.ids[n] for n in which])
    tracemalloc.start()
    tables = compare("--brain", tmp_path / "trials.npy", "--kind", "responses", "--ids", ids, "--method", "pearson")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    brain = np.corrcoef([trials[which == n].mean(0) for n in range(0, 80, 4)])
    own = saved.correlation(*RAW)[:80:4, :80:4]
    close(
        row(tables["subjects"])[["score", "n_pairs"]],
        [np.corrcoef(similarity.upper(brain), similarity.upper(own))[0, 1], 190],
    )
    close(
        tables["brain_invariance"]["uncorrected"],
        reference.invariance(brain, saved.stimuli["category"][:80:4].tolist())[0],
    )
    assert peak < 200e6


def test_every_kind_of_file_gives_the_same(compare, saved, rdms, tmp_path):
    expected, order = (
        compare("--kind", "distance", brain=rdms)["subjects"]["score"],
        np.random.default_rng(0).permutation(92),
    )
    brain, ids = squares(rdms), np.array(saved.ids)
    np.savez(tmp_path / "x.npz", other=np.ones(5), it=brain)
    struct = np.array([(matrix, "name") for matrix in brain], [("RDM", object), ("name", object)])
    scipy.io.savemat(tmp_path / "v5.mat", {"RDMs": struct})
    hdf5storage.savemat(tmp_path / "v73.mat", {"RDMs": struct}, store_python_metadata=False)
    shuffled = rsatoolbox.rdm.RDMs(brain[:, order][:, :, order], "euclidean", pattern_descriptors={"conds": ids[order]})
    shuffled.save(str(tmp_path / "x.h5"), "hdf5")
    np.savetxt(tmp_path / "s1.txt", brain[0], delimiter="\t", header="Subject one", comments="")
    pd.DataFrame(brain[1], ids, ids).iloc[order].to_csv(tmp_path / "s2.csv")
    pd.DataFrame(np.where(np.tri(92, k=-1), brain[2], np.nan), ids, ids).to_csv(tmp_path / "s3.csv")
    tables = [*(tmp_path / name for name in ("s1.txt", "s2.csv", "s3.csv")), "--kind", "distance"]
    for source in (["x.npz", "--key", "it", "--kind", "distance"], ["v5.mat"], ["v73.mat"], ["x.h5"], tables):
        close(compare("--brain", *source)["subjects"]["score"], expected, 1e-9)
    assert "not symmetric" in compare("--kind", "distance", brain=np.tril(brain[0]), status=2)["printed"]


def test_constant_and_undefined_layers_are_left_out_unless_the_run_omits(compare, run, photos, tmp_path):
    stimuli = save_images(shutil.copytree(photos, tmp_path / "in"), {"c/blank.png": np.full((8, 8), 100)})
    brain = np.random.default_rng(0).random((2, 66))
    for nan in (None, "omit"):
        runs = [run(model=[nets.vit(), "pixels"], stimuli=stimuli, size=16, nan=nan).path]
        tables = compare("--kind", "distance", "--ids", "run", brain=brain, runs=runs)
        assert "R is constant: VisionTransformer embed (cls)" in tables["printed"]
        assert tables["subjects"].query("model == 'pixels'")["n_pairs"].tolist() == ([55, 55] if nan else [])
        assert tables["comparison"].drop(columns="ceiling_repeats").notna().all(axis=None)
        between = compare("--method", "cka", runs=runs)
        assert between["similarity"]["score"].notna().all()
        assert ("pixels" in set(between["invariance_tests"]["model"])) == bool(nan)


def test_a_comparison_overwrites_no_other(compare, saved, tmp_path):
    compare("--out", "kept")
    before = contents(tmp_path / "kept") | contents(saved.path)
    assert "--method" in compare("--out", "kept", "--method", "cka", status=2)["printed"]
    assert "run.json" in compare("--out", saved.path, status=2)["printed"]
    assert contents(tmp_path / "kept") | contents(saved.path) == before


@pytest.mark.parametrize("level", ["image", "category"])
def test_exports_load_with_their_labels_in_order(cli, run, photos, tmp_path, level):
    stimuli = shutil.copytree(photos, tmp_path / "in")
    (stimuli / "b").rename(stimuli / "été")
    results = run(model=CNN, label="net", stimuli=stimuli, size=12, categories=["été", "a", "d"])
    keys, name = results.keys(), "id" if level == "image" else "category"
    expected = [results.labelled(*key, level) for key in keys]
    for file in ("x.h5", "x.mat"):
        cli("export", results.path, "--to", file, "--level", level)
    assert "--overwrite" in cli("export", results.path, "--to", "x.h5", status=2)
    rdms, mat = rsatoolbox.rdm.load_rdm(str(tmp_path / "x.h5")), scipy.io.loadmat(tmp_path / "x.mat", squeeze_me=True)
    for layers, patterns in ((rdms.rdm_descriptors, rdms.pattern_descriptors), (mat, mat)):
        assert list(zip(layers["model"], layers["features"], layers["layer"], strict=True)) == keys
        assert list(patterns[name]) == list(expected[0].index)
    close(rdms.dissimilarities, similarity.upper(1 - np.array(expected)), 0)
    close(np.moveaxis(mat["dissimilarities"], 2, 0), 1 - np.array(expected), 0)


def test_differences_from_one_layer_and_the_floor_of_p(compare, rdms):
    tables = compare("--kind", "distance", "--against", "net", "--against-layer", "best", brain=rdms)
    scored, best = tables["comparison"], row(tables["comparison"])["score"]
    close(tables["differences"]["difference"], scored["score"][scored["score"] != best] - best, 1e-9)
    assert set(tables["differences"]["against_layer"]) == {"relu2"}
    assert "biases it upward" in tables["printed"]
    assert row(scored)["p_family"] == 1 / 20
    assert "floor" in tables["printed"]
    assert "the noise ceiling between subjects, which is" in tables["printed"]
    named = compare("--kind", "distance", "--against", "net", "--against-layer", "pool", brain=rdms)["differences"]
    close(row(named)["difference"], best - row(scored, ("net", "raw", "pool"))["score"], 1e-9)
    assert "Nearest: pool" in compare("--against", "net", "--against-layer", "poool", status=2)["printed"]
