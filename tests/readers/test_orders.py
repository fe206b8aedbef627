"""Inputs that could be read as something that they are not: rows without names, empty areas, failed formulas."""

import re

import numpy as np
import pandas as pd
import pytest
from helpers import close, save_images

import invariscope
from invariscope import InputError, Notice


def pictures(folder, names):
    """Save a picture under each name, and give their pixels by name."""
    rng = np.random.default_rng(0)
    values = {name: rng.integers(0, 256, (2, 2)) for name in names}
    save_images(folder, values)
    return {name: each.ravel() for name, each in values.items()}


@pytest.fixture
def encode(tmp_path):
    folders = (tmp_path / f"fit{n}" for n in range(99))
    return lambda run, brain, **options: invariscope.encode(
        run, brain=brain, no_figures=True, out=next(folders), **options
    )


def responses_to(values, names):
    return np.array([values[name] for name in names]) @ np.random.default_rng(1).normal(size=(4, 6))


@pytest.mark.parametrize(
    ("names", "order", "words"),
    [
        ([f"img{n}.png" for n in range(1, 25)], sorted, ["run", "sorted"]),
        ([f"{letter}{n:02}.png" for letter in "aB" for n in range(12)], sorted, ["run", "sorted"]),
        ([f"{folder}/{n:02}.png" for folder in ("a", "a b") for n in range(12)], sorted, ["run", "sorted-paths"]),
    ],
)
def test_rows_without_ids_are_refused_where_the_usual_sortings_differ(pixels, encode, tmp_path, names, order, words):
    values = pictures(tmp_path / "images", names)
    run, brain = pixels(tmp_path / "images"), responses_to(values, order(names))
    with pytest.raises(InputError, match="several ways") as refusal:
        encode(run, brain)
    assert re.findall(r"--ids ([\w-]+)", str(refusal.value)) == words
    assert encode(run, brain, ids=words[0]).encoding["score"][0] < 0.6
    close(encode(run, brain, ids=words[1]).encoding["score"], 1, 0.01)


def test_only_an_order_of_our_own_making_is_in_doubt(pixels, encode, tmp_path):
    names = [f"{folder}/{n:02}.png" for folder in "abc" for n in range(10)]
    values = pictures(tmp_path / "images", names)
    brain = responses_to(values, [name for name in names if name[0] != "b"])
    close(encode(pixels(tmp_path / "images", categories=["a", "c"]), brain).encoding["score"], 1, 0.01)
    reordered = pixels(tmp_path / "images", categories=["c", "a"])
    with pytest.raises(InputError, match="--ids natural"):
        encode(reordered, brain)
    close(encode(reordered, brain, ids="natural").encoding["score"], 1, 0.01)
    pd.DataFrame({"path": names[::-1]}).to_csv(table := tmp_path / "images/table.csv", index=False)
    close(encode(pixels(table), responses_to(values, names[::-1])).encoding["score"], 1, 0.01)


def test_rows_of_categories_are_in_doubt_too(pixels, tmp_path):
    pictures(tmp_path / "images", [f"c{k}/{n}.png" for k in (1, 2, 3, 10, 11) for n in range(2)])
    run = pixels(tmp_path / "images")
    matrix = run.labelled(*run.keys()[0], level="category").sort_index().sort_index(axis=1).to_numpy()
    how = {"brain": matrix, "kind": "similarity", "level": "category", "permutations": 9, "no_figures": True}
    with pytest.raises(InputError, match="--ids sorted"):
        invariscope.compare(run, **how, out=tmp_path / "a")
    close(invariscope.compare(run, **how, ids="sorted", out=tmp_path / "a").comparison["score"], 1)


def test_an_area_in_which_no_unit_varies_is_left_out(pixels, encode, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (30, 2, 2), np.uint8)
    run, roi = pixels(images), np.repeat([0, 1, 2], 4)
    betas = images.reshape(30, 4) @ np.random.default_rng(1).normal(size=(4, 12)) * (roi > 0)
    np.savez(tmp_path / "volume.npz", betas=betas, roi=roi)
    how = {"key": "betas", "axes": ["stimulus", "unit"]}
    with pytest.warns(Notice, match="Left out these areas.*: 0"):
        found = encode(run, tmp_path / "volume.npz", **how).encoding
    assert list(found["group"]) == ["1", "2"]
    assert (found["score"] > 0.99).all()
    compared = invariscope.compare(
        run, brain=tmp_path / "volume.npz", **how, permutations=1, no_figures=True, out=tmp_path / "c"
    )
    assert list(compared.comparison["group"]) == ["1", "2"]


def test_a_failed_formula_is_a_missing_response_and_never_a_group(pixels, encode, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (30, 2, 2), np.uint8)
    run = pixels(images)
    table = pd.DataFrame(images.reshape(30, 4).astype(object), pd.Index(run.ids, name="id")).add_prefix("n")
    table.iloc[3, 0] = "#DIV/0!"
    close(encode(run, table).encoding[["score", "n_units"]], [[1, 4]], 0.01)
    pd.DataFrame({"id": run.ids, "category": [*"abc"] * 9 + ["#DIV/0!"] * 3}).to_csv(
        tmp_path / "labels.csv", index=False
    )
    with pytest.raises(InputError, match="#DIV/0!, which a formula left"):
        encode(run, table, labels=tmp_path / "labels.csv", groups="category")
    with pytest.raises(InputError, match="#DIV/0!, which a formula left"):
        pixels(images, labels=tmp_path / "labels.csv")


@pytest.mark.parametrize("column", ["roi", "subject", "session"])
def test_a_failed_formula_is_no_area_subject_or_session(pixels, encode, column):
    images = np.random.default_rng(0).integers(0, 256, (12, 2, 2), np.uint8)
    table = pd.DataFrame(np.tile(images.reshape(12, 4), (2, 1)), pd.Index([*range(12)] * 2, name="id")).add_prefix("n")
    with pytest.raises(InputError, match=f"{column} holds #N/A, which a formula left"):
        encode(pixels(images), table.assign(**{column: ["first"] * 12 + ["#N/A"] * 12}))


def test_a_runs_own_table_gives_back_the_labels_that_it_has_escaped(pixels, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (12, 2, 2), np.uint8)
    run = pixels(images, categories=["-45deg", "=1+1"])
    table = run.path / "stimuli.csv"
    assert "'-45deg" in table.read_text()
    decoded = invariscope.decode(run, labels=table, folds=2, no_figures=True, out=tmp_path / "decoded")
    assert set(decoded.predictions["label"]) == set(pixels(images, labels=table).categories) == {"-45deg", "=1+1"}


def test_messages_name_no_temporary_file_for_an_array(pixels, capsys, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (12, 2, 2), np.uint8)
    brain = np.random.default_rng(0).normal(size=(2, 12, 5))
    how = {"axes": ["area=V1,IT", "stimulus", "unit"], "permutations": 9, "no_figures": True}
    invariscope.compare(pixels(images), brain=brain, **how, out=tmp_path / "compared")
    assert "Read your array.npy: responses, as area (2) × stimulus (12) × unit (5)" in capsys.readouterr().err


def test_a_failed_lookup_in_the_stimuli_is_no_label(pixels, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (12, 2, 2), np.uint8)
    table = pd.DataFrame({"category": [*"ab"] * 6, "shape": ["round", "flat", "#N/A"] * 4})
    table.to_csv(tmp_path / "labels.csv", index=False)
    run = pixels(images, labels=tmp_path / "labels.csv")
    how = {"by": "shape", "folds": 2, "no_figures": True, "out": tmp_path / "decoded"}
    with pytest.raises(InputError, match="holds #N/A"):
        invariscope.decode(run, **how)
    found = invariscope.decode(run, **how, na="missing").decoding
    assert found[["n_images", "n_classes"]].iloc[0].tolist() == [8, 2]
    table.assign(category=table["shape"]).to_csv(tmp_path / "labels.csv", index=False)
    with pytest.raises(InputError, match="#N/A, which a formula left"):
        pixels(images, labels=tmp_path / "labels.csv")


def test_na_in_a_further_column_of_the_stimuli_has_two_readings(pixels, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (12, 2, 2), np.uint8)
    table = pd.DataFrame({"category": ["NA", "EU"] * 6, "shape": ["round", "flat", "NA"] * 4})
    table.to_csv(tmp_path / "labels.csv", index=False)
    run = pixels(images, labels=tmp_path / "labels.csv")

    def sizes(by, na=None):
        found = invariscope.decode(run, by=by, na=na, folds=2, no_figures=True, out=tmp_path / f"{by}-{na}").decoding
        return found[["n_images", "n_classes"]].iloc[0].tolist()

    with pytest.raises(InputError, match=r"(?s)the column 'shape' holds NA.*missing.*label"):
        sizes("shape")
    assert sizes("shape", "missing") == [8, 2]
    assert sizes("shape", "label") == [12, 3]
    assert sizes("category") == [12, 2]


def test_an_arrays_table_of_labels_keeps_its_further_columns(pixels, tmp_path):
    table = pd.DataFrame({"id": [3, 1, 0, 2], "category": list("baab"), "view": list("zxwy")})
    table.to_csv(tmp_path / "labels.csv", index=False)
    run = pixels(np.random.default_rng(0).integers(0, 256, (4, 2, 2), np.uint8), labels=tmp_path / "labels.csv")
    assert run.stimuli.to_dict("list") == {"id": list("0123"), "category": list("aabb"), "view": list("wxyz")}


def test_a_layer_that_is_constant_is_refused_for_that_reason(pixels, encode):
    run = pixels(np.tile(np.uint8([[9, 200], [90, 20]]), (12, 1, 1)))
    with pytest.raises(InputError, match="No layer tells any two images apart"):
        encode(run, np.random.default_rng(0).normal(size=(12, 3)))


def test_a_hint_for_python_repeats_no_refused_value(pixels, encode):
    run = pixels(np.random.default_rng(0).integers(0, 256, (12, 2, 2), np.uint8))
    with pytest.raises(InputError, match=r"In Python: `axes`\.$"):
        encode(run, np.ones((2, 2, 12, 3)), axes=["subject", "session2", "stimulus", "unit"])
