"""Brain data and labels with two readings are refused, and the flag that the refusal names gives the right value."""

import itertools
import shlex
import unicodedata

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.stats
from helpers import PIXELS, close, save_images
from scipy.spatial.distance import pdist, squareform

import invariscope

RNG = np.random.default_rng(0)
IMAGES, CODES = RNG.integers(0, 256, (12, 4, 4), np.uint8), np.arange(12) // 4
X = IMAGES.reshape(12, -1)[:, :8] + RNG.normal(0, 20, (12, 8))
NOISE, ORDER = RNG.normal(0, 50, X.shape), RNG.permutation(12)
NAMES = np.array([f"é{n}.png" for n in range(12)])
HOW = {"model": "pixels", "size": 4, "no_figures": True}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Of an array, whose ids are numbers; of files; and of those files in another order."""
    root = save_images(tmp_path_factory.mktemp("doubts"), dict(zip(NAMES, IMAGES, strict=True)))
    invariscope.run(**HOW, stimuli=IMAGES, labels=CODES, out=root / "array")
    for name, order in (("files", np.arange(12)), ("shuffled", ORDER)):
        pd.DataFrame({"path": NAMES, "category": CODES}).iloc[order].to_csv(root / f"{name}.csv", index=False)
        invariscope.run(**HOW, stimuli=root / f"{name}.csv", out=root / name)
    return root


def right(responses=X, rows=slice(None)):
    pixels = pdist(IMAGES.reshape(12, -1)[rows].astype(float), "correlation")
    return scipy.stats.spearmanr(pixels, pdist(responses[rows], "correlation")).statistic


@pytest.fixture
def analyse(cli, runs):
    """Runs a command and gives one of its tables. With `advice`, it must first be refused with those words."""
    folders = (f"out{n}" for n in itertools.count())

    def call(command, advice=None, table="comparison"):
        words = [runs / word if word in ("array", "files", "shuffled") else word for word in shlex.split(command)]
        words += ["--no-figures", "--out", out := next(folders)]
        if words[0] == "compare":
            words += ["--permutations", 1]
        if advice:
            assert advice in cli(*words, status=2)
        cli(*words, *shlex.split(advice or ""))
        return pd.read_csv(f"{out}/{table}.csv", keep_default_na=False)

    return call


@pytest.fixture
def score(analyse):
    return lambda brain, advice=None, run="array": analyse(f"compare {run} --kind responses --brain {brain}", advice)[
        "score"
    ]


def test_axes_that_could_be_another(score):
    np.save("v4.npy", np.stack([X.T + NOISE.T, X.T - NOISE.T], 2))
    close(score("v4.npy", "--axes unit stimulus repeat"), right(), 1e-9)
    np.save("square.npy", (square := np.c_[X, NOISE[:, :4]]).T)
    close(score("square.npy", "--axes unit stimulus"), right(square), 1e-9)
    np.save("volume.npy", X.reshape(12, 2, 2, 2))
    close(score("volume.npy", "--axes stimulus unit unit unit"), right(), 1e-9)


def test_a_kind_that_the_diagonal_contradicts(analyse):
    np.save("r.npy", np.corrcoef(X))
    close(analyse("compare array --brain r.npy --kind distance", "--kind similarity")["score"], right(), 1e-9)
    np.save("hollow.npy", np.corrcoef(X) - np.eye(12))
    close(analyse("compare array --brain hollow.npy --kind similarity", "--ignore-diagonal")["score"], right(), 1e-9)


def test_rows_without_ids_for_runs_in_two_orders(score, runs):
    np.save("x.npy", X)
    close(score("x.npy", f"--ids {runs / 'files/stimuli.csv'}", run="shuffled files"), [right()] * 2, 1e-9)


def test_image_numbers_from_one_and_from_zero(score):
    scipy.io.savemat("all.mat", {"x": X[ORDER], "image_id": ORDER + 1})
    close(score("all.mat"), right(), 1e-9)
    inner = np.arange(1, 11)
    for start in (0, 1):
        scipy.io.savemat("some.mat", {"x": X[inner], "image_id": inner + start})
        close(score("some.mat", f"--count-from {start}"), right(rows=inner), 1e-9)
    close(score("all.mat", "--count-from 1", run="files"), right(), 1e-9)


def test_a_variable_that_may_give_each_trials_image(score):
    shown = np.r_[ORDER[:10], ORDER[:2]]
    np.savez("a.npz", x=X[shown], which=shown)
    close(score("a.npz --count-from 0", "--roles 'which=stimulus'"), right(rows=ORDER[:10]), 1e-9)
    np.savez("b.npz", x=X, which=shown)
    close(score("b.npz", "--roles 'which=other'"), right(), 1e-9)


def test_rows_that_a_column_of_unknown_meaning_sets_apart(score):
    parts = (
        pd.DataFrame(x).add_prefix("u").assign(id=NAMES, who=who) for who, x in (("a", X + NOISE), ("b", X - NOISE))
    )
    pd.concat(parts).to_csv("a.csv", index=False)
    close(score("a.csv", "--roles 'who=repeat'", run="files"), right(), 1e-9)
    each = [right(X + NOISE), right(X - NOISE)]
    close(score("a.csv", "--roles 'who=area'", run="files"), each, 1e-9)
    close(score("a.csv", "--roles 'who=subject'", run="files"), np.mean(each), 1e-9)


def test_columns_whose_names_do_not_show_that_they_are_units(score):
    pd.DataFrame(X, columns=list("abcdefgh")).to_csv("a.csv", index=False)
    close(score("a.csv", "--units '*'"), right(), 1e-9)


def test_blank_trials(score):
    np.savez("a.npz", x=np.r_[X[ORDER], NOISE[:3]], stim_id=np.r_[ORDER, -1, -1, -1])
    close(score("a.npz", "--skip-unknown"), right(), 1e-9)


def test_hdf5_groups_netcdf_and_masks(score, runs):
    for name in ("a.h5", "a.nc"):
        with h5py.File(name, "w") as file:
            file.update({"session/betas": X[ORDER], "session/stimulus_id": NAMES[ORDER].astype(object)})
        close(score(name, run="files"), right(), 1e-9)
    trials = np.ma.masked_equal(np.stack([X, np.full(X.shape, -999)]), -999)
    found = invariscope.compare(
        runs / "array", brain=trials, kind="responses", axes="repeat", permutations=1, no_figures=True
    )
    close(found.comparison["score"], right(), 1e-9)


def test_two_hemispheres_are_one_subject_on_request(score):
    np.savez("left.npz", x=X[:, :4], subject="ann")
    np.savez("right.npz", x=X[ORDER, 4:], subject="ann", id=ORDER)
    close(score("left.npz right.npz", "--subjects s1 s1"), right(), 1e-9)


@pytest.mark.parametrize("column", ["ImgName", "stim_file"])
def test_ids_under_any_usual_heading_and_in_either_unicode_form(score, analyse, column):
    np.save("x.npy", X[ORDER])
    apart = [unicodedata.normalize("NFD", name) for name in NAMES[ORDER]]
    pd.DataFrame({"onset": 0.5, column: apart, "twin": CODES[ORDER]}).to_csv("ids.csv", index=False)
    close(score("x.npy --ids ids.csv", run="files"), right(), 1e-9)
    found = analyse("compare files --labels ids.csv --by twin category", table="invariance_by")
    close(found["mean"][0], found["mean"][1], 1e-9)


@pytest.mark.parametrize(
    ("third", "advice", "sizes"),
    [
        ("NA", "--na missing", [8, 2]),
        ("#N/A", "--na label", [12, 3]),
        ("Round", "--label-case ignore", [12, 2]),
        ("round.", "--label-case ignore", [12, 2]),
        ("Round", "--label-case keep", [12, 3]),
    ],
)
def test_labels_that_may_be_missing_or_mistyped(analyse, third, advice, sizes):
    pd.DataFrame({"id": NAMES, "shape": np.array(["round", "square", third])[CODES]}).to_csv("a.csv", index=False)
    found = analyse("decode files --labels a.csv --by shape --folds 2", advice, "decoding")
    assert found[["n_images", "n_classes"]].iloc[0].tolist() == sizes


def test_the_brains_invariance_under_every_labelling(analyse, runs):
    np.save("r.npy", invariscope.load(runs / "files").correlation(*PIXELS))
    pd.DataFrame({"id": NAMES, "shape": np.arange(12) % 2, "texture": np.arange(12) % 3}).to_csv("a.csv")
    command = "compare files --brain r.npy --kind similarity --labels a.csv --by shape texture"
    brain, layer = (
        analyse(command, table=name).set_index("by")["mean"] for name in ("brain_invariance", "invariance_by")
    )
    assert list(brain.index) == ["category", "shape", "texture"]
    close(brain[layer.index], layer, 1e-9)


def test_copies_of_a_picture_share_a_fold(pixels):
    results = pixels(IMAGES.repeat(2, 0), size=4, labels=(np.arange(12) % 3).repeat(2))
    tables = invariscope.decode(results, folds=4, no_figures=True, out=results.path.parent / "decoded")
    folds = tables.folds["fold"].to_numpy()
    assert (folds[::2] == folds[1::2]).all()
    assert tables.decoding["accuracy"][0] < 0.6
    close(squareform(pdist(results.coordinates(*PIXELS)))[0, 1], 0, 1e-6)
