"""Simple models, what a layer explains beyond them, other distances and methods, and untrained copies."""

import itertools

import numpy as np
import pandas as pd
import pytest
import rsatoolbox
import scipy.linalg
import scipy.stats
import simple_models
from helpers import CNN, close
from scipy.spatial.distance import pdist, squareform

import invariscope
from invariscope import InputError, Notice
from invariscope.representations.from_runs import models_of
from invariscope.stats import distances, subsets

N = 24
RNG = np.random.default_rng(0)
CATEGORIES = np.arange(N) // 6
SIZES = RNG.normal(size=N).round(2)
GABOR = RNG.normal(size=(N, 7))
JUDGED = pdist(RNG.normal(size=(N, 3)))
AXES = ["subject", "repeat", "stimulus", "unit"]
HOW = {"model": CNN, "label": "net", "size": 8, "layers": ["conv1", "conv2"], "features": "pooled", "no_figures": True}
IMAGES = (RNG.random((4, 8, 8, 3))[CATEGORIES] + RNG.random((N, 8, 8, 3))) / 2


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """A run with its stored features, the baselines' files, and three subjects' trials."""
    folder = tmp_path_factory.mktemp("baselines")
    run = invariscope.run(
        **HOW, stimuli=IMAGES, labels=CATEGORIES, controls=True, save_features="pooled", out=folder / "run"
    )
    columns = {"id": run.ids, "kind": np.array(list("abcd"))[CATEGORIES], "size": SIZES, "side": np.arange(N) % 2}
    pd.DataFrame(columns).to_csv(folder / "labels.csv", index=False)
    order = RNG.permutation(N)
    pd.DataFrame(GABOR, columns=["contrast", *"uvwabc"]).assign(id=run.ids).iloc[order].to_csv(
        folder / "gabor.csv", index=False
    )
    np.savez(folder / "judged.npz", d=squareform(JUDGED)[np.ix_(order, order)], id=np.array(run.ids)[order])
    features = run.features("net", "pooled", "conv2").astype(float)
    centred = features - features.mean(0)
    signal = np.c_[centred / centred.std(), GABOR] @ RNG.normal(size=(3, 1, features.shape[1] + 7, 15))
    noise = RNG.normal(size=(3, 4, N, 15)) @ (np.eye(15) + RNG.random((15, 15)) / 3)
    return run, folder, features, signal + 2 * noise + 5


@pytest.fixture
def analyse(study, tmp_path, monkeypatch):
    run, folder, _, trials = study
    monkeypatch.chdir(folder)
    folders = (tmp_path / f"out{n}" for n in itertools.count())

    def call(name="compare", **options):
        usual = {"brain": trials, "axes": AXES, "labels": "labels.csv", "no_figures": True, "out": next(folders)}
        return getattr(invariscope, name)(run, **usual | ({"permutations": 19} if name == "compare" else {}) | options)

    return call


def of(table, model="net", layer="conv2"):
    return table[(table["model"] == model) & table["layer"].isin([layer, model])].squeeze()


def test_each_kind_of_baseline_has_its_own_distances_and_is_a_control(study, analyse):
    found = analyse(
        baselines=["kind", "size:numbers", "gabor.csv", "judged.npz:distance"], against="gabor", no_figures=False
    )
    expected = {
        "kind": pdist(CATEGORIES[:, None], "hamming"),
        "size": pdist(SIZES[:, None]),
        "gabor": pdist(GABOR, "correlation"),
        "judged": JUDGED,
    }
    for name, own in expected.items():
        scores = [
            scipy.stats.spearmanr(own.round(9), pdist(each, "correlation")).statistic for each in study[3].mean(1)
        ]
        close(of(found.comparison, name)["score"], np.mean(scores), 1e-4 if name == "size" else 1e-9)
        assert name in set(found.ranking["model"]) & set(found.ranking_pairs["model_b"])
        assert f"{name}: This baseline" in found.methods
    close(of(found.differences)["difference"], of(found.comparison)["score"] - of(found.comparison, "gabor")["score"])
    assert "the baseline gabor" in " ".join(found.answer)
    assert set(found.brain_and_layers["model"]) & set(expected) == {"gabor"}
    assert (found.path / "figures/ranking.png").exists()


def test_a_file_of_a_layers_features_is_read_out_as_that_layer_is(study, analyse, tmp_path):
    np.savez(tmp_path / "copy.npz", features=study[2], id=study[0].ids)
    for name, table, column in (("encode", "encoding", "score"), ("decode", "decoding", "accuracy")):
        found = analyse(name, baselines=[tmp_path / "copy.npz", "kind", "size:numbers"], folds=3)[table]
        close(of(found, "copy")[column], of(found)[column], 1e-5)
    assert of(found, "kind")["accuracy"] == 1
    with pytest.raises(InputError, match="has only distances"):
        analyse("encode", baselines="judged.npz:distance")


def test_rows_may_be_categories_and_a_changed_file_is_another_analysis(analyse, tmp_path):
    vectors = pd.DataFrame(GABOR[:4]).add_prefix("v").assign(category=list("0123"))
    vectors.to_csv(tmp_path / "words.csv", index=False)
    found = analyse(
        brain=pdist(GABOR[:4][CATEGORIES], "correlation").round(9),
        kind="distance",
        axes="pair",
        baselines=tmp_path / "words.csv",
    )
    close(of(found.comparison, "words")["score"], 1, 1e-9)
    vectors.assign(v0=0).to_csv(tmp_path / "words.csv", index=False)
    with pytest.raises(InputError, match="differs in: the inputs"):
        analyse(
            brain=pdist(GABOR[:4][CATEGORIES], "correlation").round(9),
            kind="distance",
            axes="pair",
            baselines=tmp_path / "words.csv",
            out=found.path,
        )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"baselines": "size"}, "size:labels.*size:numbers"),
        ({"baselines": "kind:numbers"}, "other things than finite numbers"),
        ({"baselines": "sise"}, "no file, and no column.*Nearest: size"),
        ({"baselines": ["size:labels", "size:numbers"]}, "another model is called 'size'"),
        ({"beyond": ["kind", "category:labels"]}, "kind and category repeat each other"),
        ({"beyond": "net"}, "could be 2 layers"),
        ({"beyond": "net:conv9"}, "have no 'net:conv9'"),
        ({"beyond": "kind", "method": "kendall"}, "takes a regression"),
        ({"beyond": "kind", "brain": None, "axes": None}, "Name its data with --brain"),
        ({"baselines": "kind", "against": "kind", "brain": None, "axes": None}, "kind needs --brain"),
        ({"method": "cka", "distance": "crossnobis"}, "Leave out --distance"),
        ({"method": "cka", "brain": JUDGED, "kind": "distance", "axes": "pair"}, "needs responses"),
        ({"method": "knn", "neighbours": 23}, "fewer --neighbours"),
        (
            {"method": "knn", "brain": np.r_[np.nan, JUDGED[1:]], "kind": "distance", "axes": "pair"},
            "pairs are missing",
        ),
        ({"neighbours": 3}, "is for --method knn"),
        ({"noise": "none"}, "is for --distance crossnobis"),
        ({"distance": "crossnobis", "brain": GABOR, "axes": "stimulus unit"}, "several repeats"),
    ],
)
def test_what_cannot_be_meant_is_refused_with_the_cause(analyse, options, cause):
    with pytest.raises(InputError, match=cause):
        analyse(**options)


def test_files_with_two_readings_are_refused(study, analyse, tmp_path):
    ids = study[0].ids
    np.savez(tmp_path / "square.npz", d=squareform(JUDGED), id=ids)
    features = pd.DataFrame(GABOR).add_prefix("f").assign(id=ids)
    pd.concat([features, features[:1]]).to_csv(tmp_path / "twice.csv", index=False)
    features.assign(area=SIZES).to_csv(tmp_path / "area.csv", index=False)
    causes = {
        "square.npz": "(?s)square.npz:features.*square.npz:distance",
        "twice.csv": "an id names several rows",
        "area.csv": "'area' holds numbers",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            analyse(baselines=tmp_path / name)
    assert "24 features" in analyse(baselines=f"{tmp_path}/square.npz:features").methods


@pytest.mark.parametrize(("features", "cause"), [(GABOR[:, :1], "has 1 feature,"), (GABOR * np.c_[0:N], "all equal")])
def test_features_without_correlations_serve_as_euclidean_distances(study, analyse, tmp_path, features, cause):
    pd.DataFrame(features).add_prefix("f").assign(id=study[0].ids).to_csv(path := tmp_path / "few.csv", index=False)
    with pytest.raises(InputError, match=f"{cause}.*--distance euclidean"):
        analyse(baselines=path)
    found = analyse(baselines=path, distance="euclidean", method="pearson")
    pairs = [pdist(each, "sqeuclidean") for each in (features, *study[3].mean(1))]
    close(of(found.comparison, "few")["score"], np.corrcoef(pairs)[0, 1:].mean(), 1e-9)


def test_given_distances_keep_their_size_at_the_level_of_categories(study, analyse):
    def of_categories(pairs):
        return squareform(squareform(pairs).reshape(4, 6, 4, 6).mean((1, 3)), checks=False)

    found = analyse(baselines="judged.npz:distance", level="category", method="pearson")
    pairs = [of_categories(each) for each in (JUDGED, *(pdist(each, "correlation") for each in study[3].mean(1)))]
    assert pairs[0].max() > 2
    close(of(found.comparison, "judged")["score"], np.corrcoef(pairs)[0, 1:].mean(), 1e-9)


def partial_and_shares(layer, brain, others, method):
    """Regress on the pairs that the subject has."""
    has = np.isfinite(brain)
    layer, brain, *others = (
        (scipy.stats.rankdata if method == "spearman" else np.asarray)(each[has]) for each in (layer, brain, *others)
    )

    def residuals(values, predictors):
        design = np.c_[np.ones(len(values)), *predictors]
        return values - design @ np.linalg.lstsq(design, values)[0]

    alone, rest, both = (1 - residuals(brain, each).var() / brain.var() for each in ([layer], others, [layer, *others]))
    return (
        np.corrcoef(residuals(layer, others), residuals(brain, others))[0, 1],
        both - rest,
        alone + rest - both,
        both - alone,
    )


@pytest.mark.parametrize("method", ["spearman", "pearson"])
def test_partial_scores_and_shares_equal_regressions_on_stored_features(study, analyse, method, monkeypatch):
    run, _, features, trials = study
    brain = np.array([pdist(each, "correlation") for each in trials.mean(1)])
    brain[0, ::7] = np.nan
    how = {"brain": brain, "kind": "distance", "axes": "subject pair", "method": method}
    how |= {"beyond": ["kind", "net:conv1", "gabor.csv"], "labels": "labels.csv"}
    found = analyse(**how, no_figures=False)
    others = [
        pdist(CATEGORIES[:, None], "hamming"),
        pdist(run.features("net", "pooled", "conv1").astype(float), "correlation"),
        pdist(GABOR, "correlation"),
    ]
    layer = pdist(features, "correlation")
    expected = np.mean([partial_and_shares(layer, each, others, method) for each in brain], 0)
    assert ",".join(found.partial) == "model,features,layer,depth,group,beyond,score,ci_low,ci_high"
    assert ",".join(found.partition) == "model,features,layer,depth,group,beyond,unique,shared,others"
    close([of(found.partial)["score"], *of(found.partition)[["unique", "shared", "others"]]], expected, 1e-5)
    assert set(found.partial["model"]) == {"net", "net+random", "pixels"}
    assert found.partial.query("model == 'net'")["layer"].tolist() == ["conv2"]
    assert found.ranking["statistic"][0].startswith("partial")
    assert found.whole_answer.questions[0].text.endswith("gabor and whether two images share a kind?")
    assert (found.path / "figures/partition-net-pooled.png").exists()

    # The interval is the stratified jackknife of those regressions.
    left_out = np.zeros(N)
    for image in range(N):
        kept = squareform(np.outer(*[np.arange(N) != image] * 2), checks=False)
        left_out[image] = np.mean(
            [partial_and_shares(layer, np.where(kept, each, np.nan), others, method)[0] for each in brain]
        )
    deviations = left_out - left_out.reshape(4, 6).mean(1).repeat(6)
    margin = scipy.stats.t.ppf(0.975, N - 4) * np.sqrt(np.square(deviations).sum() * 6 / 5) * (N - 1) / N
    close(of(found.partial)["ci_high"] - expected[0], margin, 1e-5)
    monkeypatch.setattr(subsets, "MOST_RESCORED", 10)
    by_derivatives = of(analyse(**how).partial)
    close(by_derivatives["score"], expected[0], 1e-5)
    close(by_derivatives["ci_high"] - expected[0], margin, 0.15 * margin)


def rsatoolbox_distances(trials, method, noise=None):
    labels = {"image": np.tile(np.arange(N), len(trials)), "run": np.arange(len(trials)).repeat(N)}
    data = rsatoolbox.data.Dataset(trials.reshape(-1, trials.shape[-1]), obs_descriptors=labels)
    how = {"cv_descriptor": "run"} if method == "crossnobis" else {}
    if noise:
        residuals = (trials - trials.mean(0)).reshape(-1, trials.shape[-1])
        how["noise"] = rsatoolbox.data.prec_from_residuals(residuals, len(residuals) - N, noise)
    with np.errstate(invalid="ignore"):  # of its own labels
        return rsatoolbox.rdm.calc_rdm(data, method, "image", **how).dissimilarities[0]


@pytest.mark.parametrize(
    ("distance", "noise", "theirs"),
    [
        ("euclidean", None, None),
        ("crossnobis", "none", None),
        ("crossnobis", None, "diag"),
        ("crossnobis", "shrinkage", "shrinkage_diag"),
    ],
)
def test_distances_equal_rsatoolboxs(study, analyse, distance, noise, theirs):
    found = analyse(distance=distance, noise=noise, method="pearson")
    of_subjects = [rsatoolbox_distances(each, distance, theirs) for each in study[3]]
    close(
        of(found.comparison)["score"], np.corrcoef([pdist(study[2], "sqeuclidean"), *of_subjects])[0, 1:].mean(), 1e-5
    )


@pytest.mark.parametrize("n_units", [10, 150])
def test_shrinkage_gives_rsatoolboxs_values_with_few_units_and_with_many(n_units):
    trials = RNG.normal(size=(3, N, n_units)) @ (np.eye(n_units) + RNG.random((n_units, n_units)) / 10)
    stimuli, folds = np.tile(np.arange(N), 3), np.arange(3).repeat(N)
    whitened = distances.by_shrunk_noise(distances.by_noise_of_each(trials.reshape(3 * N, -1), stimuli, N), stimuli, N)
    found = squareform(distances.crossnobis([whitened], stimuli, folds, N), checks=False)
    close(found, rsatoolbox_distances(trials, "crossnobis", "shrinkage_diag"), 1e-9)


def test_crossnobis_is_unbiased_with_unequal_repeats_and_a_single_one_has_no_distances(study, analyse):
    rng = np.random.default_rng(1)
    stimuli, folds = np.tile(np.arange(100), 5), np.arange(5).repeat(100)
    is_odd = np.arange(100) % 2 == 1
    trials = 50 + rng.normal(size=(500, 2000)) + np.outer(is_odd[stimuli], rng.choice([-1, 1], 2000))
    trials += 5 * rng.normal(size=(5, 2000))[folds]  # each fold has a baseline of its own
    trials[(stimuli < 30) & (folds < 2), :1000] = trials[(stimuli > 80) & (folds > 1) & (folds < 4)] = np.nan
    errors = distances.crossnobis(np.array_split(trials, 3, 1), stimuli, folds, 100) - (is_odd[:, None] != is_odd)
    close(errors.reshape(5, 20, 5, 20).mean((1, 3)), 0, 0.02)
    fewer = study[3].copy()
    fewer[:, 1:, 0] = np.nan
    with pytest.warns(Notice, match="no distances for 1 of the stimuli"):
        assert set(analyse(brain=fewer, distance="crossnobis").subjects["n_pairs"]) == {23 * 22 // 2}


def by_definition(method, x, y):
    x, y = x - x.mean(0), y - y.mean(0)
    if method == "procrustes":
        return scipy.linalg.orthogonal_procrustes(
            *(np.pad(each, [(0, 0), (0, 99 - each.shape[1])]) / np.linalg.norm(each) for each in (x, y))
        )[1]
    if method == "knn":
        near = [np.argsort(squareform(pdist(each, "sqeuclidean")), 1)[:, 1:6] for each in (x, y)]
        return np.mean([len(set(ours) & set(theirs)) / 5 for ours, theirs in zip(*near, strict=True)])

    def hsic(a, b):
        k, m = (gram - np.diag(np.diagonal(gram)) for gram in (a @ a.T, b @ b.T))
        n = len(k)
        return np.trace(k @ m) + k.sum() * m.sum() / ((n - 1) * (n - 2)) - 2 * (k @ m).sum() / (n - 2)

    return hsic(x, y) / np.sqrt(hsic(x, x) * hsic(y, y))


@pytest.mark.parametrize("method", ["cka", "procrustes", "knn"])
def test_each_method_equals_its_definition_against_responses_and_between_layers(study, analyse, method):
    run, _, features, trials = study
    trials = trials.copy()
    trials[0, :, 3] = np.nan
    how = {"method": method} | ({"neighbours": 5, "distance": "euclidean"} if method == "knn" else {})
    found = analyse(**how, brain=trials, permutations=199, against="pixels", no_figures=False)
    own = [(features[np.isfinite(each[:, 0])], each[np.isfinite(each[:, 0])]) for each in trials.mean(1)]
    row = of(found.comparison)
    close(row["score"], np.mean([by_definition(method, *each) for each in own]), 1e-5)
    assert row["p"] == 1 / 200
    assert row["ci_low"] < row["score"] < row["ci_high"]
    between = analyse(**how, brain=None, axes=None).similarity
    pair = between.query("model_a == model_b == 'net' and layer_a == 'conv1' and layer_b == 'conv2'").squeeze()
    close(pair["score"], by_definition(method, run.features("net", "pooled", "conv1").astype(float), features), 1e-5)
    if method != "cka":
        assert found.comparison.columns[-1] == between.columns[-1] == "chance"
        shuffled = [by_definition(method, x, RNG.permutation(y)) for x, y in own for _ in range(60)]
        close(row["chance"], np.mean(shuffled), 0.015)
        close(of(found.above_chance)["score"], row["score"] - row["chance"], 1e-12)
        close(
            found.ranking.query("model == 'net'")["score"].iloc[0],
            found.above_chance.query("model == 'net'")["score"].max(),
        )
        close(
            of(found.differences)["difference"],
            of(found.above_chance)["score"] - of(found.above_chance, "pixels")["score"],
        )


def test_procrustes_has_an_interval_only_over_subjects(study, analyse):
    found = analyse(method="procrustes")
    own = found.subjects.query("model == 'net' and layer == 'conv2'")
    above = own["score"] - own["chance"]
    close(of(found.above_chance)[["ci_low", "ci_high"]], scipy.stats.ttest_1samp(above, 0).confidence_interval())
    assert own["ci_low"].isna().all()
    alone = analyse(method="procrustes", brain=study[3][:1], no_figures=False)
    assert alone.above_chance["ci_low"].isna().all()
    assert alone.ranking_pairs.query("group == 'all'")["ci_low"].isna().all()
    assert "clearly differ" not in " ".join(alone.whole_answer.questions[0].sentences)
    assert "no interval for new images" in " ".join(alone.answer)


def test_neighbours_that_tie_share_their_places(analyse):
    """Each image has 5 others of its kind, and the other 5 places go to any 5 of 18."""
    labels = pdist(CATEGORIES[:, None], "hamming")
    found = analyse(brain=labels, kind="distance", axes="pair", method="knn", baselines="kind")
    close(of(found.comparison, "kind")["score"], (5 + 18 * (5 / 18) ** 2) / 10, 1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {"beyond": "kind", "baselines": "gabor.csv"},
        {"method": "knn"},
        {"method": "procrustes"},
        {"distance": "crossnobis"},
    ],
)
@pytest.mark.parametrize("n_subjects", [1, 6])
def test_they_work_with_areas_times_subjects_and_across(study, analyse, options, n_subjects):
    trials = study[3][np.arange(n_subjects) % 3, :2, ..., None] * [0, 1] + RNG.normal(size=(2, n_subjects, 2, N, 15, 2))
    options = options | {"by": "kind", "across": "side", "permutations": 63, "model": "net"}
    timed = analyse(brain=trials, axes=["area=a,b", *AXES, "time"], **options)
    alone = analyse(brain=trials[..., 1], axes=["area=a,b", *AXES], **options)
    for table in {"comparison", "partial", "above_chance"} & set(alone):
        close(timed[table].query("time == 1")[["score", "ci_low"]], alone[table][["score", "ci_low"]], 1e-9)
    assert set(timed.ranking["time"].dropna()) == {1}
    assert ("latencies" in timed) == (n_subjects == 6 or "beyond" not in options)


def test_untrained_copies_have_successive_seeds_and_are_one_control(run, study, tmp_path):
    how = HOW | {"stimuli": IMAGES, "labels": CATEGORIES}
    found = run(**how, controls=True, untrained=4, seed=3)
    copies = ["net+random", "net+random2", "net+random3", "net+random4"]
    assert [model.label for model in found.models] == ["net", *copies, "pixels"]
    third = run(**how | {"label": "third"}, weights="random", seed=5)
    close(found.correlation("net+random3", "pooled", "conv2"), third.correlation("third", "pooled", "conv2"))
    assert "untrained, seed 5" in found.methods
    assert pd.read_csv(found.path / "controls.csv")["against"].tolist() == ["net+random", "pixels"]

    brain = {"brain": study[3], "axes": AXES, "permutations": 9, "layers": "conv2", "no_figures": True}
    compared = invariscope.compare(found, **brain, against="net+random", out=tmp_path / "a")
    scores = compared.comparison.set_index("model")["score"]
    assert set(compared.ranking["model"]) == {"net", "net+random", "pixels"}
    gap = compared.ranking_pairs.query("model_b == 'net+random'").squeeze()
    close([gap["difference"], of(compared.differences)["difference"]], scores["net"] - scores[copies].mean())
    assert gap["ci_high"] - gap["difference"] > 2 * scores[copies].std() * 1.25**0.5
    assert "4 untrained copies" in " ".join(compared.answer)
    assert "Crawford and Howell" in compared.methods
    later = invariscope.compare(found, **brain, model=["net", *copies[1:]], out=tmp_path / "b").ranking
    close(later.set_index("model")["score"]["net+random2"], scores[copies[1:]].mean())
    assert "net+random3" not in set(later["model"])
    with pytest.raises(InputError, match="Pass --controls too"):
        run(**how, untrained=3)


def test_a_run_can_be_extended_by_further_copies(run, photos):
    how = HOW | {"stimuli": photos}
    first = run(**how, controls=True, untrained=2)
    grown = run(extend=True, untrained=3, out=first.path, no_figures=True)
    assert [model.copy for model in models_of([grown])] == [0, 0, 1, 2, 0]
    whole = run(**how, controls=True, untrained=3)
    close(*(each.correlation("net+random3", "pooled", "conv1") for each in (grown, whole)))


def test_a_layer_that_only_repeats_the_baselines_has_no_partial_score():
    mean, covered = simple_models.coverage(
        [simple_models.partial_study("pearson", 1, 0, seed) for seed in range(60)], 0
    )
    assert abs(mean) < 0.015
    assert covered > 0.9


def test_one_more_untrained_network_is_rarely_called_different_from_five():
    assert np.mean([simple_models.untrained_study(5, seed) for seed in range(30)]) <= 0.1


def test_the_answer_says_that_similarities_are_taken_as_correlations(study, analyse):
    correlations = np.corrcoef(study[2])
    for matrix, words in ((correlations, "taken as correlations"), (4 + 3 * correlations, "outside −1 to 1")):
        answer = " ".join(analyse(brain=matrix, kind="similarity", axes=None).answer)
        assert words in answer
        assert "lacks repeats" not in answer
