"""Stimuli give the clean result, or a refusal whose advice gives it."""

import itertools
import shlex
import unicodedata
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
from helpers import PIXELS, close, save_images
from PIL import Image

import invariscope
from invariscope import InputError

RNG = np.random.default_rng(0)
SHAPES, KINDS = RNG.integers(0, 2, (6, 8, 8), np.uint8), list("abcabc")
BRIGHT = 255 * SHAPES


@pytest.fixture
def measure(cli):
    """Runs `pixels` on these flags. With `advice`, it must first be refused with those words."""
    folders = (f"out{n}" for n in itertools.count())

    def call(flags, advice=None):
        words = ["run", *shlex.split(f"--model pixels --size 8 --no-figures {flags}"), "--out", out := next(folders)]
        if advice:
            assert advice in cli(*words, status=2)
        cli(*words, *shlex.split(advice or ""))
        return invariscope.load(out)

    return call


def shows(results, pictures=BRIGHT):
    """The Gram matrix depends on the brightness, as R does not."""
    x = pictures.reshape(len(pictures), -1) / 255
    close(results.gram(*PIXELS), 3 * x @ x.T, 1e-4)
    return results


@pytest.mark.parametrize(("column", "start"), [("id", 0), ("id", 1), ("Image No", 1), ("index", 0)])
def test_labels_sorted_by_category_go_by_their_ids(measure, column, start):
    np.save("a.npy", BRIGHT)
    table = pd.DataFrame({column: np.arange(6) + start, "category": KINDS}).sort_values("category")
    table.to_csv("labels.csv", index=False, sep=";")
    assert measure("--stimuli a.npy --labels labels.csv").stimuli["category"].tolist() == KINDS


@pytest.mark.parametrize("how", [{"index": True}, {"index": False}], ids=["pandas' index", "other numbers"])
def test_labels_whose_order_is_in_doubt(cli, how):
    np.save("a.npy", BRIGHT)
    table = pd.DataFrame({"category": KINDS} | ({} if how["index"] else {"id": np.arange(6) + 50}))
    table.sort_values("category").to_csv("labels.csv", **how)
    assert "column called 'id'" in cli(
        "run", "--model", "pixels", "--stimuli", "a.npy", "--labels", "labels.csv", status=2
    )


def test_labels_beside_the_classes_names(measure):
    scipy.io.savemat(
        "a.mat", {"x": BRIGHT.transpose(1, 2, 0), "kind": np.arange(6) % 3, "names": np.array(["p", "q", "r"], object)}
    )
    assert shows(measure("--stimuli a.mat --labels a.mat")).stimuli["category"].tolist() == list("012012")


def test_zero_and_one_are_black_and_white(measure, pixels):
    scipy.io.savemat("logical.mat", {"shapes": SHAPES.astype(bool).transpose(1, 2, 0)})
    shows(measure("--stimuli logical.mat"))
    shows(pixels(list(SHAPES), size=8))
    save_images(Path("masks"), {f"{n}.png": shape for n, shape in enumerate(SHAPES)})
    shows(measure("--stimuli masks", "--pixel-range 0 1"))
    shows(measure("--stimuli masks", "--pixel-range 0 255"), SHAPES)


def test_twelve_bits_in_sixteen(measure):
    np.save("a.npy", deep := SHAPES.astype(np.uint16) * 4095)
    Path("files").mkdir()
    for n, values in enumerate(deep):
        Image.fromarray(values).save(f"files/{n}.png")
    for source in ("a.npy", "files"):
        shows(measure(f"--stimuli {source}", "--pixel-range 0 4095"))
        shows(measure(f"--stimuli {source}", "--pixel-range 0 65535"), deep / 257)


@pytest.mark.parametrize("is_large", [False, True])
def test_a_stack_in_an_hdf5_file(measure, monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr("invariscope.io.arrays._MOST_LOADED", 0)
        monkeypatch.setattr(h5py.Dataset, "__array__", lambda *_, **__: pytest.fail("the stack was loaded whole"))
    with h5py.File("a.hdf5", "w") as file:
        file.update({"nsd/brick": BRIGHT[..., None].repeat(3, 3), "turned": BRIGHT.transpose(1, 2, 0) / 255})
    found = measure("--stimuli a.hdf5 --key brick"), measure("--stimuli a.hdf5 --key turned", "--image-axes HWN")
    monkeypatch.undo()
    assert all(map(shows, found))


def test_cells_whose_rows_may_be_the_categories(measure):
    cells = np.empty((3, 2), object)
    for n, picture in enumerate(BRIGHT):
        cells[n % 3, n // 3] = picture
    scipy.io.savemat("a.mat", {"cells": cells})
    Path("labels").write_text("\n".join(KINDS))
    with pytest.raises(InputError, match="Pass --labels"):
        invariscope.run(model="pixels", stimuli="a.mat", categories=list("abc"))
    assert shows(measure("--stimuli a.mat --labels labels")).stimuli["category"].tolist() == KINDS
    assert measure("--stimuli a.mat --categories x y").stimuli["category"].tolist() == list("xxxyyy")


def test_masked_pixels_are_refused(pixels):
    with pytest.raises(InputError, match="masked"):
        pixels(np.ma.masked_equal(BRIGHT, 0))


def test_a_folder_with_the_name_of_a_built_in_set(measure):
    before = measure("--stimuli textures")
    save_images(Path("textures"), {f"{n}.png": picture for n, picture in enumerate(BRIGHT)})
    shows(measure("--stimuli textures", "--stimuli ./textures"))
    Path("copy.yaml").write_text((before.path / "config.yaml").read_text())
    for results in (
        measure("--stimuli textures", "--stimuli builtin:textures"),
        measure(""),
        measure("--config copy.yaml"),
    ):
        assert results.ids == before.ids


def test_a_tables_paths_in_another_unicode_form_and_its_labels_in_another_case(measure):
    save_images(Path(), {unicodedata.normalize("NFD", f"é{n}.png"): picture for n, picture in enumerate(BRIGHT)})
    table = pd.DataFrame({"stim_file": [f"é{n}.png" for n in range(6)], "category": list("aaAbbb")})
    table.to_csv("a.csv", index=False)
    assert shows(measure("--stimuli a.csv", "--label-case ignore")).categories == ["a", "b"]
    assert sorted(measure("--stimuli a.csv", "--label-case keep").categories) == ["A", "a", "b"]


def test_a_view_that_changes_no_image_is_in_no_summary(cli):
    np.save("grey.npy", BRIGHT)
    words = ["run", "--model", "pixels", "--size", "8", "--stimuli", "grey.npy", "--no-figures", "--transforms"]
    printed, alone = cli(*words, "grey", "flip", "--out", "a"), cli(*words, "flip", "--out", "b")
    assert "change no image, and stay out of every summary: grey." in printed
    assert "change no" not in alone
    assert next(line for line in alone.splitlines() if line.startswith("The tolerance of")) in printed
    assert "No view changes any image" in cli(*words[:-2], "--transforms", "grey", "--out", "c")
    assert invariscope.load("a").tolerance["transform"].tolist() == ["grey", "flip"]
