"""The rows under Stimuli in inputs.md."""

import io

import hdf5storage
import numpy as np
import pandas as pd
import pytest
import scipy.io
import torch
import torchvision
from helpers import CNN, PIXELS, S4, S4_INVARIANCE, S4_R, close, same_results, save_images
from PIL import Image

from invariscope import InputError, Notice
from invariscope.stimuli.sources import open_stimuli

STACK = np.array(list(S4.values()), np.uint8)
COLOUR = np.repeat(STACK[..., None], 3, 3)
NOISE = np.random.default_rng(0).integers(0, 256, (16, 24, 3), np.uint8)
ROWS = ["B/b2.png,B", "A/a1.png,A", "B/b1.png,B", "A/a2.png,A"]
CLEAN = "\n".join(["path,category", *ROWS]) + "\n"


def is_s4(results, order=(0, 1, 2, 3)):
    close(results.correlation(*PIXELS), S4_R[np.ix_(order, order)])
    close(results.invariance["mean"], S4_INVARIANCE)


def test_s4(pixels, s4):
    results = pixels(s4)
    is_s4(results)
    assert (results.path / "stimuli.csv").read_text() == "id,category\nA/a1.png,A\nA/a2.png,A\nB/b1.png,B\nB/b2.png,B\n"
    assert (results.path / "invariance.csv").read_text().endswith(",0,,,4,2,0.7071067812,0.125,1,0.6652648928,,\n")


def test_formats_names_and_natural_order(pixels, tmp_path):
    names = ["1.png", "2.png", "10.png", "a b.JPG", "B.tif", "c.webp", "café.bmp"]
    results = pixels(save_images(tmp_path / "in", dict.fromkeys(reversed(names), NOISE)), size="16x24")
    assert results.ids == names
    close(np.delete(results.correlation(*PIXELS)[0], 3), 1)


def test_litter_is_skipped_and_visible_files_are_counted(pixels, s4):
    for name in (
        ".DS_Store",
        "A/._a1.png",
        "A/Thumbs.db",
        "__MACOSX/A/a1.png",
        "B/.ipynb_checkpoints/b1.png",
        "A/notes.txt",
    ):
        (s4 / name).parent.mkdir(parents=True, exist_ok=True)
        (s4 / name).write_text("no image")
    with pytest.warns(Notice, match=r"Skipped 1 file.*notes\.txt"):
        is_s4(pixels(s4))


def test_a_flat_folder(pixels, s4):
    with pytest.warns(Notice, match="Invariance needs .* categories"):
        results = pixels(s4 / "A")
    close(results.correlation(*PIXELS), S4_R[:2, :2])
    assert len(results.variance) == 1
    assert not (results.path / "invariance.csv").exists()
    with pytest.raises(InputError, match="categories"):
        pixels(s4 / "A", measures="invariance")


def test_categories_choose_and_order(pixels, s4, photos):
    is_s4(pixels(s4, categories=["B", "A"]), (2, 3, 0, 1))
    assert open_stimuli(photos, categories=["c", "a"], per_category=1).ids == ["c/5.png", "a/0.png"]
    with pytest.raises(InputError, match="no folder 'C'"):
        pixels(s4, categories=["A", "C"])


TABLES = {
    "clean": CLEAN.encode(),
    "semicolons": CLEAN.replace(",", ";").encode(),
    "tabs in UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old Mac": CLEAN.replace("\n", "\r").encode(),
    "capitals": CLEAN.replace("path,category", "Path,Category").encode(),
    "spaces": CLEAN.replace(",", " , ").replace("\n", " \n ").encode(),
    "empty rows and columns": ("\n" + CLEAN.replace("\n", ",,\n,,,\n\n")).encode(),
    "title": ("Stimuli für Exp. 1, résumé\n\n" + CLEAN.replace(",", ";")).encode("cp1252"),
    "sep line": ("sep=;\n" + CLEAN.replace(",", ";")).encode(),
    "backslashes": CLEAN.replace("/", "\\").encode(),
    "more columns": "\n".join(
        [",note,path,category", *(f'{n},"x; y, z",{row}' for n, row in enumerate(ROWS))]
    ).encode(),
}


@pytest.mark.parametrize("form", TABLES)
def test_a_table_keeps_its_order_however_it_is_saved(pixels, s4, form):
    (s4 / "list.csv").write_bytes(TABLES[form])
    results = pixels(s4 / "list.csv")
    assert results.ids == [row[:-2] for row in ROWS]
    is_s4(results, (3, 0, 2, 1))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n".join(ROWS), "no column called 'path'"),
        (CLEAN + "./A/a1.png,A", r"a1\.png twice"),
        (CLEAN + "A/a3.png,A", r"line 6: there is no file A/a3\.png"),
        (CLEAN.replace("a2.png,A", "a2.png,"), "line 5: 'category' is empty"),
        (CLEAN.replace("a2.png,A", "a2.png,A,big"), "line 5: more cells"),
        (CLEAN.replace("category", "label,class"), "could each be meant"),
        ("", "empty"),
    ],
)
def test_a_doubtful_table_names_the_cause(s4, text, cause):
    (s4 / "list.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        open_stimuli(s4 / "list.csv")


def test_text_is_not_garbled_and_lookalike_spaces_are_one(s4):
    (s4 / "list.csv").write_text(CLEAN.replace(",B", ",−1 x", 1).replace(",B", ",−1\xa0x"), encoding="utf-8")
    assert set(open_stimuli(s4 / "list.csv").categories) == {"A", "−1 x"}


def test_awkward_categories_stay_apart_and_are_no_formulas(pixels, tmp_path):
    names = ["NA", "None", "007", "7", "=1+1", "<b>", "$x$", "a/b", "-30", "é"]
    save_images(tmp_path, {f"{n}.png": NOISE[n % 14 :, n // 14 :] for n in range(20)})
    (tmp_path / "list.csv").write_text("path,category\n" + "".join(f"{n}.png,{names[n // 2]}\n" for n in range(20)))
    results = pixels(tmp_path / "list.csv", categories=names)
    assert results.categories == names
    for file, column in (("stimuli.csv", "category"), ("pairs.csv", "category_b")):
        saved = set(pd.read_csv(results.path / file, dtype=str, keep_default_na=False)[column])
        assert saved | {"NA"} == set(names) - {"=1+1"} | {"'=1+1"}


@pytest.mark.parametrize("version", ["5", "7.3"])
def test_the_texture_studys_mat_file(pixels, tmp_path, version):
    images, names = np.random.default_rng(0).integers(0, 256, (150, 600, 32), np.uint8), list("hgfedcba")
    folder = save_images(tmp_path / "in", {f"{names[n // 4]}/{n}.png": images[:, :, n] for n in range(32)})
    hdf5storage.savemat(tmp_path / "x.mat", {"img": images, "rate": 60.0}, format=version, store_python_metadata=False)
    same_results(*(pixels(source, categories=names, size="15x60") for source in (tmp_path / "x.mat", folder)), 1e-12)


def test_a_colour_mat_with_labels_in_a_cell_array(pixels, tmp_path):
    scipy.io.savemat(tmp_path / "x.mat", {"img": COLOUR.transpose(1, 2, 3, 0) / 255, "mask": np.ones((2, 2, 4))})
    hdf5storage.savemat(
        tmp_path / "y.mat", {"names": np.array(["A", "A", "B", "B"], object)}, store_python_metadata=False
    )
    with pytest.raises(InputError, match="--key"):
        pixels(tmp_path / "x.mat")
    is_s4(pixels(tmp_path / "x.mat", key="img", labels=tmp_path / "y.mat"))


@pytest.mark.parametrize("suffix", [".npy", ".npz"])
@pytest.mark.parametrize(
    "array", [STACK, COLOUR, COLOUR.transpose(0, 3, 1, 2), STACK / 255, np.float32(COLOUR), np.int64(STACK)]
)
def test_numpy_files(pixels, tmp_path, array, suffix):
    (np.save if suffix == ".npy" else np.savez)(tmp_path / f"x{suffix}", array)
    results = pixels(tmp_path / f"x{suffix}", categories=["A", "B"])
    is_s4(results)
    assert results.ids == ["0", "1", "2", "3"]
    close(results.variance["variance"], (STACK / 255).var((1, 2), ddof=1).mean())


@pytest.mark.parametrize(
    ("array", "flag"),
    [
        (np.zeros((4, 3, 8, 3), np.uint8), "--image-axes"),
        (NOISE, "--image-axes"),
        (STACK / 100 - 1, "--pixel-range"),
        (STACK / 190, "--pixel-range"),
        (STACK[:3], "--labels"),
        (STACK * np.nan, "NaN"),
    ],
)
def test_a_doubtful_array_names_the_flag(array, flag):
    with pytest.raises(InputError, match=flag):
        open_stimuli(array, categories=["A", "B"])


@pytest.mark.parametrize(
    "text", ["A\nA\nB\nB\n", "Category\r\nA\r\nA\r\n\r\nB\r\nB", "n;label\n0;A\n1;A\n2;B\n3;B", "A,A,B,B"]
)
def test_flags_settle_an_array(pixels, tmp_path, text):
    (tmp_path / "labels.txt").write_text(text)
    is_s4(
        pixels(
            STACK.transpose(1, 2, 0) / 127.5 - 1, image_axes="hwn", pixel_range=[-1, 1], labels=tmp_path / "labels.txt"
        )
    )


def test_a_large_npy_is_mapped(tmp_path):
    import psutil

    np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (400, 512, 512)).flush()
    before = psutil.Process().memory_info().rss
    stimuli = open_stimuli(tmp_path / "x.npy")
    assert stimuli.digests()
    assert all(stimuli.picture(name).size == (512, 512) for name in stimuli.ids[::2])
    assert psutil.Process().memory_info().rss - before < 100e6


def test_datasets_and_tensors(pixels, s4):
    tensors = torch.tensor(COLOUR).permute(0, 3, 1, 2) / 255
    is_s4(pixels(torch.utils.data.TensorDataset(tensors, torch.tensor([3, 3, 5, 5]))))
    is_s4(pixels(tensors, labels=np.array([3, 3, 5, 5])))
    results = pixels(torchvision.datasets.ImageFolder(s4))
    is_s4(results)
    assert results.categories == ["A", "B"]
    with pytest.raises(InputError, match="random transforms"):
        pixels(torchvision.datasets.ImageFolder(s4, lambda image: torch.rand(3, 2, 2)))


def correlation_of(pixels, folder, **pictures):
    for name, (picture, how) in pictures.items():
        picture.save(folder / name.replace("_", "."), **how)
    results = pixels(folder, size="16x24")
    assert len(results.ids) == len(pictures)
    return results.correlation(*PIXELS)


def test_sixteen_bits_and_floats(pixels, tmp_path):
    ramp = np.arange(256, dtype=np.uint8).reshape(16, 16)
    kinds = {
        "a_png": ramp,
        "b_png": ramp * np.uint16(257),
        "c_tif": ramp * np.uint16(257),
        "d_tif": np.float32(ramp / 255),
    }
    close(
        correlation_of(pixels, tmp_path, **{name: (Image.fromarray(values), {}) for name, values in kinds.items()}),
        1,
        1e-12,
    )


def test_what_lies_under_transparent_pixels_does_not_count(pixels, tmp_path):
    first = np.dstack([NOISE, np.full((16, 24), 255, np.uint8)])
    first[:8, :, 3] = 0
    second, grey = first.copy(), NOISE.copy()
    second[:8, :, :3], grey[:8] = 255, 128
    pictures = {
        f"{n}_png": (Image.fromarray(values), {}) for n, values in zip("abc", (first, second, grey), strict=True)
    }
    close(correlation_of(pixels, tmp_path, **pictures), 1, 1e-12)


def test_exif_orientation(pixels, tmp_path):
    exif, buffer = Image.Exif(), io.BytesIO()
    exif[274] = 6
    Image.fromarray(NOISE).save(buffer, "JPEG")
    upright = Image.fromarray(np.rot90(np.asarray(Image.open(buffer)), -1))
    close(
        correlation_of(pixels, tmp_path, a_jpg=(Image.fromarray(NOISE), {"exif": exif}), b_png=(upright, {})), 1, 1e-12
    )


def test_palette_cmyk_and_grey_of_mixed_sizes(pixels, tmp_path):
    grey = Image.fromarray(NOISE[:4, :6, 0]).resize((24, 16))
    pictures = {
        "a_png": grey,
        "b_png": grey.convert("RGB").quantize(),
        "c_tif": grey.convert("CMYK"),
        "d_png": grey.resize((96, 64), 0),
    }
    assert correlation_of(pixels, tmp_path, **{name: (picture, {}) for name, picture in pictures.items()}).min() > 0.95


@pytest.mark.parametrize("measures", [None, "invariance"])
def test_a_category_of_one_image(pixels, s4, measures):
    save_images(s4, {"C/c1.png": [[9, 0], [0, 0]]})
    with pytest.warns(Notice, match="one image.*: C"):
        results = pixels(s4, measures=measures)
    close(results.invariance[["mean", "n_images", "n_categories"]], [[S4_INVARIANCE, 4, 2]])
    assert len(results.ids) == 5
    assert len(pd.read_csv(results.path / "pairs.csv")) == 1
    assert np.isfinite(results.category_correlation(*PIXELS)[2, :2]).all()


@pytest.mark.parametrize("measures", [None, "invariance"])
@pytest.mark.parametrize(("nan", "expected"), [(None, np.nan), ("omit", S4_INVARIANCE)])
def test_a_blank_image(pixels, s4, nan, expected, measures):
    save_images(s4, {"A/a3.png": np.full((2, 2), 100)})
    with pytest.warns(Notice) as notices:
        results = pixels(s4, nan=nan, measures=measures)
    assert sum("features of pixels" in str(n.message) and "A/a3.png" in str(n.message) for n in notices) == 1
    close(pd.read_csv(results.path / "invariance.csv")["mean"], expected)
    close(results.pairs(*PIXELS)["invariance"], expected)
    if not measures:
        close(results.correlation(*PIXELS), np.insert(np.insert(S4_R, 2, np.nan, 0), 2, np.nan, 1))


@pytest.mark.parametrize(("name", "share"), [("x.png", 0), ("x.png", 0.7), ("x.jpg", 0.8)])
def test_an_empty_or_cut_file_is_named_and_never_skipped(cli, s4, name, share, undrawn):
    save_images(s4, {f"B/{n}.png": NOISE for n in range(8)} | {f"B/{name}": NOISE})
    whole = (s4 / "B" / name).read_bytes()
    (s4 / "B" / name).write_bytes(whole[: int(share * len(whole))])
    # A PNG's fault shows before any model is loaded, even one that does not exist.
    model = CNN if name == "x.jpg" else "unknown"
    assert name in cli("run", "--model", model, "--size", 16, "--stimuli", s4, "--out", "out", status=2)
    assert not list((s4.parent / "out").glob("*.csv"))
    (s4 / "B" / name).write_bytes(whole)
    cli("run", "--model", CNN, "--size", 16, "--stimuli", s4, "--out", "out")


@pytest.mark.parametrize("side", [9_000, 14_000])
def test_the_pixel_limit(s4, side):
    Image.new("1", (side, side)).save(s4 / "A/huge.png")
    with pytest.raises(InputError, match=r"huge\.png.*80,000,000 pixels"):
        open_stimuli(s4).digests()


def test_other_limits_and_refusals(s4, tmp_path):
    with pytest.raises(InputError, match="2,000,000 images"):
        open_stimuli("textures", per_category=10**9)
    with pytest.raises(InputError, match="limit of 5,000"):
        open_stimuli(np.zeros((5001, 2, 2), np.uint8), labels=range(5001))
    Image.fromarray(NOISE).save(s4 / "A/pages.tif", save_all=True, append_images=[Image.fromarray(NOISE)])
    with pytest.raises(InputError, match="several pages"):
        open_stimuli(s4).digests()
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="holds no images"):
        open_stimuli(tmp_path / "empty")
    save_images(s4, {"loose.png": NOISE})
    with pytest.raises(InputError, match=r"loose\.png"):
        open_stimuli(s4)


def test_textures_are_seeded_distinct_and_matched():
    first, again, other = (open_stimuli("textures", seed=seed) for seed in (0, 0, 1))
    images = np.array([np.asarray(first.picture(name))[:, :, 0].ravel() for name in first.ids], float)
    assert len(images) == 32
    assert len(first.categories) == 8
    assert first.synthetic
    assert first.digests() == again.digests() != other.digests()
    close(images.mean(1), 128, 1)
    close(images.std(1), 40, 1)
    assert np.abs(np.corrcoef(images) - np.eye(32)).max() < 0.6


def test_the_92_images_keep_their_tables_order(pixels, shared):
    assert pixels(shared / "it92/stimuli.csv", size=8).ids == [f"images/{n}.png" for n in range(1, 93)]
