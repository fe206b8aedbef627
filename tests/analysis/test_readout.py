import itertools

import h5py
import nets
import numpy as np
import pandas as pd
import pytest
import reference
import rsatoolbox
import scipy.io
import torch
from helpers import CNN, TESTS, close, save_images
from sklearn.linear_model import RidgeClassifierCV, RidgeCV
from sklearn.model_selection import PredefinedSplit, cross_val_predict

import invariscope
from invariscope import InputError, Notice
from invariscope.stats.ridge import Ridge

COUNT, LAYERS = 60, [("pooled", "relu2"), ("raw", "conv1")]
SHAPE, VIEW = np.arange(COUNT) % 3, np.arange(COUNT) // 15


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The run, and the features of two of its layers: one with fewer than there are images, one with 9,600."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("readout")
    images = rng.uniform(0, 12, (3, 40, 40, 3))[SHAPE] + rng.uniform(0, 1, (COUNT, 1, 1, 3)) * rng.uniform(
        0, 240, (COUNT, 40, 40, 3)
    )
    save_images(folder, {f"{n}.png": image for n, image in enumerate(images)})
    table = pd.DataFrame(
        {"path": [f"{n}.png" for n in range(COUNT)], "category": SHAPE, "Shape": [f"s{k}" for k in SHAPE], "view": VIEW}
    )
    table.to_csv(folder / "list.csv", index=False)
    options = {"stimuli": folder / "list.csv", "size": 40, "layers": ["conv1", "relu2"], "save_features": "pooled"}
    results = invariscope.run(model=CNN, label="net", **options, controls=True, no_figures=True, out=folder / "run")
    maps = nets.cnn_activations(nets.cnn(), reference.pixels([folder / name for name in results.ids], (40, 40)))
    return results, {(kind, layer): reference.features(maps[layer], kind) for kind, layer in LAYERS}


@pytest.fixture(scope="module")
def responses(saved):
    """(images, units, repeats), padded with NaN."""
    rng, x = np.random.default_rng(1), saved[1]["pooled", "relu2"]
    signal = (x - x.mean(0)) @ rng.normal(size=(9, 7))
    values = (signal / signal.std(0) * np.linspace(0, 2, 7))[:, :, None] + rng.normal(size=(COUNT, 7, 4))
    values[::3, :, 3] = np.nan
    return values


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def by_ridge_cv(x, y, folds):
    """Each target with its own penalty: the grid's best or, below the grid, the last that gained 0.1%."""
    predicted, penalties = np.empty(y.shape), x.var(0).sum() * np.logspace(-12, 4, 33)
    for held in (folds == fold for fold in set(folds)):
        errors = RidgeCV(penalties, store_cv_results=True).fit(x[~held], y[~held]).cv_results_.mean(0)
        for target, own in enumerate(errors):
            best = 16 + own[16:].argmin()
            while 0 < best <= 16 and own[best - 1] < 0.999 * own[best]:
                best -= 1
            predicted[held, target] = RidgeCV([penalties[best]]).fit(x[~held], y[~held, target]).predict(x[held])
    return predicted


def fold_means(predicted, measured, folds):
    each = [
        [np.corrcoef(p[held], m[held])[0, 1] for p, m in zip(predicted.T, measured.T, strict=True)]
        for held in (folds == fold for fold in set(folds))
    ]
    return np.mean(each, 0)


def one(table, kind, layer):
    return table[(table["model"] == "net") & (table["features"] == kind) & (table["layer"] == layer)]


def test_encoding_equals_ridge_cv(saved, responses):
    results, features = saved
    tables = invariscope.encode(
        results, brain=responses, axes=["stimulus", "unit", "repeat"], against="pixels", no_figures=True
    )
    folds, means = tables.folds["fold"].to_numpy(), np.nanmean(responses, 2)
    noise = (np.nanvar(responses, 2, ddof=1) / np.isfinite(responses).sum(2)).mean(0)
    ceilings = tables.units["ceiling"][:7]
    close(ceilings**2, np.maximum(0, 1 - noise / means.var(0, ddof=1)), 0.03)  # but for the repeats' baselines
    for (kind, layer), x in features.items():
        predicted = by_ridge_cv(x, means, folds)
        close(
            Ridge(results.geometry(("net", kind, layer)).centred_gram(), folds == "0").fit(means).predictions,
            predicted[folds == "0"],
            1e-4,
        )
        scores = fold_means(predicted, means, folds)
        row = one(tables.encoding, kind, layer)
        columns = ["score", "ceiling", "normalised", "n_units", "n_images"]
        close(row[columns].iloc[0], [scores.mean(), ceilings.mean(), scores.mean() / ceilings.mean(), 7, 60], 1e-4)
        with h5py.File(tables.path / "encoding.h5") as file:
            close(file["scores"][row.index[0]], scores, 1e-4)
    pooled = tables.units.query("model == 'net' and features == 'pooled'")
    with h5py.File(tables.path / "encoding.h5") as file:
        close(pooled[["ceiling", "best_score"]], np.c_[ceilings, file["scores"][:2].max(0)], 1e-9)
    close(tables.differences["difference"], tables.encoding["score"][:-1] - tables.encoding["score"].iloc[-1], 1e-9)
    assert tables.whole_answer.questions[0].text == "How well does each model predict the recorded units?"
    assert "pixels" in tables.answer[0]


def test_subjects_with_other_units_and_images_in_blocks(saved, responses, monkeypatch):
    means, ids = np.nanmean(responses, 2), pd.Index(saved[0].ids, name="id")
    pd.DataFrame(means[:, :5], ids).add_prefix("n").assign(n9=3.0).to_csv("a.csv")
    pd.DataFrame(means[:, 5:], ids).add_prefix("n")[:9:-1].to_csv("b.csv")
    options = {"folds": "view", "no_figures": True}
    apart = [invariscope.encode(saved[0], brain=name, **options).encoding for name in ("a.csv", "b.csv")]
    monkeypatch.setattr("invariscope.analysis.encode.responses._KEPT_BYTES", 0)
    monkeypatch.setattr(
        "invariscope.representations.recordings.Recording.blocks", lambda self: [slice(0, 2), slice(2, 9)]
    )
    with pytest.warns(Notice, match="1 unit whose response is constant: n9"):
        both = invariscope.encode(saved[0], brain=["a.csv", "b.csv"], **options).encoding
    close(both["score"], (apart[0]["score"] + apart[1]["score"]) / 2, 1e-9)
    assert set(both["n_units"]) == {7}
    assert both["ceiling"].isna().all()


def test_a_held_out_response_changes_neither_its_folds_penalty_nor_its_prediction(saved, responses):
    means, held = np.nanmean(responses, 2), VIEW == 0
    ridge = Ridge(saved[0].geometry(("net", "pooled", "relu2")).centred_gram(), held)
    first, second, third = (ridge.fit(means + 50 * (np.arange(COUNT) == row)[:, None]) for row in (-1, 3, 30))
    assert all(np.array_equal(a, b) and not np.array_equal(a, c) for a, b, c in zip(first, second, third, strict=True))


@pytest.mark.parametrize("folds", [5, "view"])
def test_decoding_equals_ridge_cv(saved, folds):
    tables = invariscope.decode(saved[0], by="shape", folds=folds, no_figures=True)
    own = tables.folds["fold"].to_numpy()
    assert (pd.crosstab(own, SHAPE) == (4 if folds == 5 else 5)).all(axis=None)
    for (kind, layer), x in saved[1].items():
        ridge = RidgeClassifierCV(x.var(0).sum() * np.logspace(-4, 4, 17), class_weight="balanced")
        predicted = cross_val_predict(ridge, x, SHAPE, cv=PredefinedSplit(own.astype(int)))
        assert one(tables.predictions, kind, layer)["predicted"].tolist() == [f"s{k}" for k in predicted]
        close(
            one(tables.decoding, kind, layer)[["accuracy", "chance"]],
            [[np.mean([(predicted[k == SHAPE] == k).mean() for k in range(3)]), 1 / 3]],
        )
    assert (tables.decoding["ci_low"] < tables.decoding["ci_high"]).all()
    assert tables.decoding["ci_high"].max() <= 1


def test_shuffled_responses_and_labels_are_at_chance(saved):
    rng = np.random.default_rng(0)
    close(invariscope.encode(saved[0], brain=rng.normal(size=(COUNT, 300)), no_figures=True).encoding["score"], 0, 0.05)
    pd.DataFrame({"id": saved[0].ids} | {f"c{n}": rng.permutation(SHAPE) for n in range(8)})[::-1].to_csv(
        "more.csv", sep=";"
    )
    tables = invariscope.decode(saved[0], labels="more.csv", by=[f"c{n}" for n in range(8)], no_figures=True)
    close(tables.decoding["accuracy"].mean(), 1 / 3, 0.05)


def test_coordinates_features_dimension_and_their_exports(saved, cli):
    results, features = saved
    for (kind, layer), x in features.items():
        scores, gram = results.coordinates("net", kind, layer), (x - x.mean(0)) @ (x - x.mean(0)).T
        close(scores @ scores.T / gram.max(), gram / gram.max())
        assert scores.shape[1] <= min(COUNT - 1, x.shape[1])
        assert (np.diff(scores.var(0)) <= 0).all()
        close(one(results.dimension, kind, layer)["plain"], np.trace(gram) ** 2 / (gram**2).sum(), 1e-4)
    close(results.features("net", "pooled", "relu2"), features["pooled", "relu2"])
    for what, suffix in itertools.product(("features", "coordinates"), ("npz", "mat", "h5")):
        cli("export", results.path, "--what", what, "--to", f"{what}.{suffix}")
    for what in ("features", "coordinates"):
        expected, data = getattr(results, what)("net", "pooled", "relu2"), rsatoolbox.data.load_dataset(f"{what}.h5")
        with np.load(f"{what}.npz") as arrays:
            close(arrays["net_pooled_relu2"], expected, 0)
            assert arrays["id"].tolist() == list(data.obs_descriptors["id"]) == results.ids
        close(scipy.io.loadmat(f"{what}.mat")["values"][1, 0], expected, 0)
        close(data.subset_channel("name", "net relu2 (pooled)").measurements, expected, 0)
    assert "coordinates" in cli("run", "--save-features", "raw", status=2)


def test_the_corrected_dimension_takes_distinct_images_only(pixels):
    images = np.random.default_rng(0).integers(0, 256, (7, 2, 2, 3), np.uint8)
    images[0] = 50  # it has no correlation, and yet a place
    x = images.reshape(7, -1) / 255
    steps = [(x[a] - x[b], x[c] - x[d]) for a, b, c, d in itertools.permutations(range(7), 4)]
    expected = np.mean([(u @ u) * (v @ v) for u, v in steps]) / np.mean([(u @ v) ** 2 for u, v in steps])
    close(pixels(images).dimension["corrected"], expected)
    assert pixels(images[:3]).dimension["corrected"].isna().all()


def test_several_labellings_and_their_paired_difference(saved):
    results = saved[0]
    tables = invariscope.compare(results, by=["shape", "view"], permutations=9, no_figures=True)
    columns, matrix = list(results.invariance)[4:], results.correlation("net", "raw", "conv1")
    close(tables.invariance_by.query("by == 'shape'")[columns], results.invariance[columns], 1e-9)
    close(one(tables.invariance_by, "raw", "conv1").iloc[1, 5:9], reference.invariance(matrix, VIEW.tolist()), 1e-9)

    def gap(kept):
        return np.subtract(
            *(reference.invariance(matrix[np.ix_(kept, kept)], labels[kept].tolist())[0] for labels in (SHAPE, VIEW))
        )

    half = 2.000995 * np.sqrt(59 * np.var([gap(np.arange(COUNT) != i) for i in range(COUNT)]))
    close(
        one(tables.differences, "raw", "conv1")[["difference", "ci_low", "ci_high"]],
        [gap(np.full(COUNT, True)) + np.array([0, -half, half])],
        1e-7,
    )


def test_bad_input_names_the_way_out(saved, responses, cli, pixels):
    np.save("r.npy", responses[:, :, 0])
    path, encode = saved[0].path, ("--brain", "r.npy", "--no-figures")
    assert "--measures correlation" in cli("encode", pixels("textures", measures="invariance").path, *encode, status=2)
    assert "--folds 5" in cli("encode", path, *encode, "--folds", 30, status=2)
    assert "use compare" in cli("encode", path, *encode, "--kind", "distance", status=2)
    assert "Nearest: Shape" in cli("decode", path, "--by", "shap", status=2)
    assert "values of shape from: s0" in cli("decode", path, "--by", "shape", "--folds", "category", status=2)
    assert "Encoding: " in cli("encode", path, *encode, "--folds", 5)
    with pytest.raises(InputError, match="--save-features"):
        saved[0].features("net", "raw", "conv1")


def test_a_run_of_format_1_is_read_out():
    results = invariscope.load(TESTS / "fixtures/run-format-1")
    key = results.keys()[1]
    centring = np.eye(8) - 1 / 8
    gram, scores = centring @ results.gram(*key) @ centring, results.coordinates(*key)
    close(scores @ scores.T, gram, 1e-9)
    close(results.dimension["plain"][1], np.trace(gram) ** 2 / (gram**2).sum(), 1e-6)
    encoded = invariscope.encode(results, brain=scores[:, :3], folds=2, no_figures=True)
    folds = encoded.folds["fold"].to_numpy()
    close(
        encoded.encoding["score"][1],
        fold_means(by_ridge_cv(scores, scores[:, :3], folds), scores[:, :3], folds).mean(),
        1e-6,
    )
    assert len(invariscope.decode(results, folds=2, no_figures=True).decoding) == 8


def test_a_dataset_that_is_already_normalised(run):
    images = torch.randint(0, 256, (6, 3, 16, 16), generator=torch.Generator().manual_seed(0)) / 255
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in reference.IMAGENET)
    for values, stated in (
        ((images - mean) / std, False),
        (((images + torch.rand(images.shape) / 300) - mean) / std, True),
    ):
        options = {"model": CNN, "stimuli": torch.utils.data.TensorDataset(values), "size": 16}
        if stated:
            with pytest.raises(InputError, match="--normalised"):
                run(**options)
        expected = np.corrcoef(nets.cnn_activations(nets.cnn(), values.double())["relu2"].flatten(1))
        close(run(**options, normalised=stated).correlation(CNN, "raw", "relu2"), expected)


def test_an_analysis_in_which_no_layer_has_a_score_still_gets_its_page(pixels, tmp_path):
    """Each unit responds to one image, so it varies in no fold in which its prediction does."""
    run = pixels(np.random.default_rng(0).integers(0, 256, (20, 2, 2), np.uint8))
    found = invariscope.encode(run, brain=np.eye(20, 3), kind="responses", out=tmp_path / "encoded")
    assert found.encoding["score"].isna().all()
    assert "No layer has a defined" in (found.path / "report.html").read_text()
