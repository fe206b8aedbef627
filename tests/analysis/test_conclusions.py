"""Held-out sets and groups, rankings, selections, and what a paper needs."""

import json
import re
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from helpers import CNN, ROOT, close
from sklearn.linear_model import Ridge

import invariscope
from invariscope import InputError
from invariscope.report.references import works_of_networks
from invariscope.stats.choosing import halves

COUNT = 72
SOURCE, SURFACE = np.arange(COUNT) // 4, np.arange(COUNT) % 9
LABEL, VIEW = np.minimum(SOURCE // 5, 2), np.arange(COUNT) % 4
LAYERS = ["conv1", "pool", "relu2"]
GRID = np.logspace(-4, 4, 17)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Images that show their source strongly, and their label weakly. The classes are unequal."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("conclusions")
    parts = [(100, SOURCE), (15, LABEL), (25, SURFACE), (110, np.arange(COUNT))]
    images = sum(rng.uniform(0, most, (COUNT, 4, 4, 3))[codes] for most, codes in parts).repeat(4, 1).repeat(4, 2)
    columns = {"source": SOURCE, "surface": SURFACE, "view": VIEW, "six": SOURCE // 3, "=$x<b>$": VIEW}
    pd.DataFrame({"id": range(COUNT)} | columns).to_csv(folder / "labels.csv", index=False)
    options = {"stimuli": images.astype(np.uint8), "labels": LABEL, "size": 16, "layers": LAYERS, "features": "pooled"}
    return invariscope.run(
        model=CNN, label="net", **options, save_features="pooled", controls=True, no_figures=True, out=folder / "run"
    )


@pytest.fixture(scope="module")
def responses(results):
    x, rng = results.features("net", "pooled", "pool").astype(float), np.random.default_rng(1)
    signal = (x - x.mean(0)) @ rng.normal(size=(x.shape[1], 3))
    return (signal / signal.std(0) + rng.normal(size=signal.shape)) * [1, 1, 1000]


@pytest.fixture
def analyse(results, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = {"labels": results.path.parent / "labels.csv", "no_figures": True}
    return lambda name, **options: getattr(invariscope, name)(results, **given | options)


def by_sklearn(x, y, trains, groups, weights=None, together=False):
    """Choose each penalty by leaving out each group. Give the predictions for all images, and the inner errors."""
    weights = np.ones(len(x)) if weights is None else weights
    weights, penalties = weights * trains.sum() / weights[trains].sum(), x.var(0).sum() * GRID
    errors = np.zeros((len(penalties), y.shape[1]))
    for out in (trains & (groups == group) for group in np.unique(groups[trains])):
        rest, stacked = trains & ~out, np.tile(y, len(penalties))
        fit = Ridge(penalties.repeat(y.shape[1]), solver="svd").fit(x[rest], stacked[rest], weights[rest])
        errors += (weights[out] @ np.square(fit.predict(x[out]) - stacked[out])).reshape(errors.shape)
    best = np.full(y.shape[1], errors.sum(1).argmin()) if together else errors.argmin(0)
    predicted = Ridge(penalties[best], solver="svd").fit(x[trains], y[trains], weights[trains]).predict(x)
    return predicted, errors[best, np.arange(len(best))]


def standardised(outputs, trained):
    return (outputs - trained.mean(0)) / np.sqrt(np.mean((outputs - trained.mean(0)) ** 2, 0))


def sides_of(tables):
    folds = tables.folds["fold"].to_numpy()
    return [folds == fold for fold in sorted(set(folds) - {"train"})]


HOLD_OUTS = [({"test": "view=1,3"}, np.arange(COUNT)), ({"groups": "source", "folds": 3}, SOURCE)]


@pytest.mark.parametrize(("how", "groups"), HOLD_OUTS)
def test_encoding_and_its_choice_of_layer_equal_scikit_learns(analyse, results, responses, how, groups):
    tables = analyse("encode", brain=responses, model="net", **how)
    sides = sides_of(tables)
    predicted, errors = np.zeros((len(LAYERS), *responses.shape)), np.zeros((len(LAYERS), len(sides)))
    for (n, layer), (fold, held) in ((a, b) for a in enumerate(LAYERS) for b in enumerate(sides)):
        assert not set(groups[held]) & set(groups[~held])
        outputs, inner = by_sklearn(results.features("net", "pooled", layer).astype(float), responses, ~held, groups)
        predicted[n, held] = standardised(outputs, responses[~held])[held]
        errors[n, fold] = np.mean(inner / responses[~held].var(0))
    chosen = sum(predicted[layer] * held[:, None] for layer, held in zip(errors.argmin(0), sides, strict=True))
    tested = np.any(sides, 0)
    *scores, held_out = (
        scipy.stats.pearsonr(each[tested], responses[tested]).statistic.mean() for each in (*predicted, chosen)
    )
    close(tables.encoding["score"], scores, 0.002)
    (row,) = tables.ranking.to_dict("records")
    close([row["score"], row["held_out"]], [max(scores), held_out], 0.002)
    assert row["ci_low"] < row["held_out"] < row["ci_high"]
    close(float(tables.whole_answer.questions[0].rows[0][2]), row["held_out"], 0.005)
    assert re.search(
        "not trained on: (the 36 images whose view is 1 or 3|all images with the same source)", str(tables.answer)
    )


@pytest.mark.parametrize(("how", "groups"), HOLD_OUTS)
def test_decoding_and_its_choice_of_layer_equal_scikit_learns(analyse, results, how, groups):
    tables = analyse("decode", model="net", **how)
    sides, chosen = sides_of(tables), np.full(COUNT, -1)
    predicted = np.full((len(LAYERS), COUNT), -1)
    for held in sides:
        weights, errors = 1 / np.bincount(LABEL[~held])[LABEL], []
        for n, layer in enumerate(LAYERS):
            x = results.features("net", "pooled", layer).astype(float)
            outputs, inner = by_sklearn(x, np.eye(3)[LABEL], ~held, groups, weights, together=True)
            predicted[n, held], errors = outputs.argmax(1)[held], [*errors, inner.sum()]
        chosen[held] = predicted[np.argmin(errors), held]
    tested = np.any(sides, 0)
    expected = [np.mean([(row == k)[tested & (k == LABEL)].mean() for k in range(3)]) for row in (*predicted, chosen)]
    close([*tables.decoding["accuracy"], *tables.ranking["held_out"]], expected, 0.002)
    assert set(tables.decoding["n_images"]) == {tested.sum()}
    assert len(tables.predictions) == 3 * tested.sum()


def test_with_two_columns_a_fold_trains_on_neither_of_its_sources(analyse, results, responses):
    tables = analyse("encode", brain=responses, model="net", layers="pool", groups=["source", "surface"], folds=3)
    first, second = tables.folds["fold"].str.split("-", expand=True).to_numpy().T
    assert len(set(zip(SOURCE, first, strict=True))) == 18
    assert len(set(zip(SURFACE, second, strict=True))) == 9
    x, predicted = results.features("net", "pooled", "pool").astype(float), np.empty(responses.shape)
    with h5py.File(tables.path / "encoding.h5") as file:
        for held, penalties in zip(sides_of(tables), file["penalties/0/0"], strict=True):
            trains = (first != first[held][0]) & (second != second[held][0])
            fit = Ridge(penalties.astype(float), solver="svd").fit(x[trains], responses[trains])
            predicted[held] = standardised(fit.predict(x[trains | held]), responses[trains])[held[trains | held]]
    close(tables.encoding["score"], scipy.stats.pearsonr(predicted, responses).statistic.mean(), 0.002)
    assert tables.encoding["ci_low"][0] < tables.encoding["score"][0]
    assert "Cameron" in (tables.path / "references.bib").read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"test": "veiw=1"}, "no column 'veiw'. Nearest: view"),
        ({"groups": "sorce"}, "no column 'sorce'. Nearest: source"),
        ({"test": "view"}, "a column and its value"),
        ({"test": "view=7"}, "test set is empty"),
        ({"test": ["view=0", "1", "view=2,3"]}, "none is left to train on"),
        ({"test": ["view=0", "source=1"]}, "two columns"),
        ({"test": "view=0", "folds": 3}, "Leave out one of them"),
        ({"test": "category=2"}, "Without the test set, no image is left to learn these values of category from: 2"),
        ({"groups": "category", "folds": 3}, "no image is left to learn"),
        ({"groups": "view", "folds": 5}, "4 groups cannot make so many folds"),
        ({"groups": "source", "test": "view=0"}, "too few values of source lie wholly outside the test set"),
        ({"groups": ["source", "view", "six"]}, "at most 2"),
        ({"model": "nett"}, "Nearest: net"),
        ({"layers": "B*"}, "no 'B\\*'"),
        ({"features": "cls"}, "no 'cls'"),
    ],
)
def test_refusals_name_their_cause(analyse, tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        analyse("decode", **options)
    assert not list(tmp_path.glob("*/*"))


def test_compare_chooses_on_one_half_and_scores_on_the_other(analyse, results, responses):
    brain = 1 - np.corrcoef(np.c_[responses[:, :2], results.features("net", "pooled", "relu2")])
    tables = analyse("compare", brain=brain, kind="distance", by="six", permutations=9)

    def match(matrix, half):
        pairs = [each[np.ix_(half, half)][np.triu_indices(half.sum(), 1)] for each in (1 - matrix, brain)]
        return scipy.stats.spearmanr(*pairs).statistic

    def invariance(matrix, half):
        means = np.nanmean(np.where(np.eye(COUNT), np.nan, matrix).reshape(6, 12, 6, 12), (1, 3))[np.ix_(half, half)]
        return np.diagonal(means).mean() - means[np.triu_indices(half.sum(), 1)].mean()

    matrices, rows = (
        [results.correlation("net", "pooled", layer) for layer in LAYERS],
        tables.ranking.set_index(["group", "model"]),
    )
    for group, statistic, strata in (("all", match, LABEL), ("six", invariance, np.zeros(6, int))):
        on_halves = np.array([[statistic(matrix, half) for matrix in matrices] for half in halves(strata, 0)])
        on_halves += [statistic(matrix, strata >= 0) for matrix in matrices] - on_halves.mean(0)
        expected = np.mean([on_halves[n ^ 1, on_halves[n].argmax()] for n in range(40)])
        close(rows["held_out"][group, "net"], expected, 1e-6)
    for pair in tables.ranking_pairs.itertuples():
        close(pair.difference, rows["held_out"][pair.group, pair.model_a] - rows["held_out"][pair.group, pair.model_b])
        assert (pair.ci_low > 0) == (pair.verdict == "higher")
    assert len(tables.ranking_pairs) == 4
    assert all("depth" in table for table in tables.values() if "layer" in table)


def test_too_few_categories_leave_the_held_out_scores_empty(analyse):
    tables = analyse("compare", labels=None, permutations=9)
    assert tables.ranking["held_out"].isna().tolist() == [False, True, True]
    assert tables.ranking["score"].notna().all()
    assert tables.ranking_pairs.empty
    assert "the stimuli are too few to correct that, or for a verdict" in " ".join(tables.answer)
    assert "than an untrained" not in " ".join(tables.answer)


def test_a_selection_narrows_an_analysis_and_a_report(analyse, results, cli, tmp_path):
    whole = analyse("decode", groups="none").decoding
    some = analyse("decode", groups="none", model="net", layers=["*l*"], against="pixels").decoding
    pd.testing.assert_frame_equal(some, whole.iloc[[1, 2, 6]].reset_index(drop=True))
    before = sorted(results.path.iterdir())
    page = cli("report", results.path, "--model", "*+random", "--layers", "pool").split("Report: ")[1].strip()
    data = json.loads(re.search(r'id="data">(.*?)</script>', (tmp_path / page).read_text())[1])
    assert [column["cells"] for column in data["tables"]["invariance"][:3]] == [["net+random"], ["pooled"], ["pool"]]
    assert sorted(results.path.iterdir()) == before


def test_an_analysis_opens_and_is_drawn_again_without_its_run(results, cli, tmp_path):
    run = shutil.copytree(results.path, tmp_path / "run")
    labels = results.path.parent / "labels.csv"
    made = invariscope.decode(run, by="=$x<b>$", labels=labels, layers="pool", no_figures=True, out="made")
    shutil.rmtree(run)
    opened = invariscope.load(shutil.move(made.path, "moved"))
    assert opened.answer == made.answer
    assert opened.keys() == made.keys()
    for name, table in made.items():
        pd.testing.assert_frame_equal(opened[name], table)
    assert opened.methods in (opened.path / "methods.txt").read_text()
    assert "ridge regression" in opened.methods
    assert made.answer[0] in cli("report", "moved")
    assert {path.stem for path in (opened.path / "figures").iterdir()} == set(opened.figures())
    points = [line.get_xdata()[0] for line in opened.figure("ranking").axes[0].lines]
    close(points, [*made.ranking["held_out"], 0.25])
    assert "<b>$" not in opened._repr_html_()
    assert "95% interval" in opened._repr_html_()
    assert "holds an analysis" in cli("decode", "moved", status=2)
    assert "own command" in cli("report", "moved", "--model", "net", status=2)


def test_a_run_has_its_methods_its_references_and_single_figures(results):
    assert results.methods in (results.path / "methods.txt").read_text()
    assert str(results.path.parent) not in results.methods
    keys = re.findall(r"^@\w+\{(\w+),", (results.path / "references.bib").read_text(), re.M)
    assert keys == ["du_invariance", "park2022vision", "chun2026estimating", "invariscope"]
    assert results.figure("invariance-net")._repr_png_()[0].startswith(b"\x89PNG")
    assert results.answer[0] in results._repr_html_()
    with pytest.raises(InputError, match="Nearest: all-models"):
        results.figure("all-model")


def test_networks_are_cited_by_their_names():
    assert works_of_networks(["timm/vit_base_patch16_224.dino"]) == [
        "dosovitskiy2021image",
        "caron2021emerging",
        "wightman2019timm",
    ]
    assert works_of_networks(["resnet50", "vit.py:resnet18", "pixels", "hf/apple/mobilevit-small"]) == ["he2015deep"]


@pytest.mark.slow
def test_the_manuals_figures_for_cue_conflict(shared, hub, run, tmp_path):
    hub("timm/resnet18.a1_in1k")
    options = {"layers": "layer4", "features": "pooled", "measures": "correlation"}
    results = run(model="timm/resnet18.a1_in1k", stimuli=shared / "behaviour/conflict.csv", **options)
    text = (ROOT / "docs/conclusions.md").read_text()
    for n, groups in enumerate(["none", "texture_source", ["shape_source", "texture_source"]]):
        found = invariscope.decode(
            results, by="texture", groups=groups, no_figures=True, out=tmp_path / f"{n}"
        ).decoding
        shown = re.findall(r"^\|.*\| (0\.\d+) \| (0\.\d+) to ([01]\.\d+) \|$", text, re.M)[n]
        close(found[["accuracy", "ci_low", "ci_high"]].iloc[0], np.array(shown, float), 0.011)


@pytest.mark.parametrize("label", ["a", "b"], ids=["one model", "two models"])
def test_a_column_that_two_runs_fill_in_differently_is_refused(run, photos, tmp_path, label):
    paths = sorted(photos.glob("*/*.png"))
    first = pd.DataFrame({"path": paths, "shape": list("xyxyxyxyxyx"), "size": list("sssssllllll")})
    second = first.assign(shape=list("xxxxxyyyyyy"), view=list("uuvvuuvvuuv"))
    runs = []
    for name, table in (("a", first), (label, second if label == "a" else second[::-1])):
        table.to_csv(tmp_path / "stimuli.csv", index=False)
        runs.append(run(model="pixels", label=name, size=4, stimuli=tmp_path / "stimuli.csv"))

    def labels_of(by, **options):
        found = invariscope.decode(*runs, by=by, folds=2, no_figures=True, out=tmp_path / by, **options)
        return found.predictions.drop_duplicates("id")["label"].tolist()

    assert labels_of("size") == first["size"].tolist()
    assert labels_of("view") == second["view"].tolist()
    with pytest.raises(InputError, match=r"(?s)'shape' of .* differs.*--labels"):
        labels_of("shape")
    assert labels_of("shape", labels=runs[1].path / "stimuli.csv") == second["shape"].tolist()
