"""The model sees the picture that a viewer shows, from files as labs keep them."""

import shutil
import struct
import zipfile
import zlib

import hdf5storage
import numpy as np
import pandas as pd
import pytest
import scipy.io
from helpers import CNN, PIXELS, S4, S4_R, close, save_images
from PIL import Image

from invariscope import InputError, Notice
from invariscope.stimuli.pixels import Fit, fit
from invariscope.stimuli.sources import open_stimuli

DARK = np.random.default_rng(0).integers(0, 4096, (4, 6, 8, 4)).astype("u2")


def seen(source, **options):
    stimuli = open_stimuli(source, **options)
    stimuli.digests()
    pictures = [stimuli.picture(name) for name in stimuli.ids]
    fitted = [fit(picture, Fit(picture.size[::-1], "bilinear", None)) for picture in pictures]
    return np.array([pixels / 255 if pixels.dtype == np.uint8 else pixels for pixels in fitted])


def save_png16(path, values):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", *values.shape[1::-1], 16, {1: 0, 2: 4, 3: 2, 4: 6}[values.shape[2]], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b""))


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_every_level_of_a_16_bit_png(tmp_path, channels):
    values = DARK[0, :, :, :channels] * np.uint16(16) + np.uint16(3)
    save_png16(tmp_path / "a.png", values)
    alpha = values[:, :, -1:] / 65535 if channels % 2 == 0 else 1
    expected = alpha * values[:, :, : 1 if channels < 3 else 3] / 65535 + (1 - alpha) * 128 / 255
    close(seen(tmp_path)[0], np.broadcast_to(expected, (6, 8, 3)), 1e-7)


def test_deep_pgm_ppm_and_tiff(tmp_path):
    import tifffile

    grey, colour = DARK[0, :, :, 0] // 16, DARK[0, :, :, :3]
    (tmp_path / "0.pgm").write_bytes(b"P5 8 6 65535\n" + grey.astype(">u2").tobytes())
    tifffile.imwrite(tmp_path / "1.tif", 65535 - grey, photometric="miniswhite")
    tifffile.imwrite(tmp_path / "2.tif", grey.astype(">u2"), byteorder=">")
    (tmp_path / "3.ppm").write_bytes(b"P6 8 6 65535\n" + colour.astype(">u2").tobytes())
    tifffile.imwrite(tmp_path / "4.tif", colour)
    tifffile.imwrite(tmp_path / "5.tif", colour, compression="zlib")
    close(seen(tmp_path), np.array([np.dstack([grey] * 3)] * 3 + [colour] * 3) / 65535, 1e-7)


@pytest.mark.parametrize("form", ["files", "array"])
def test_12_bits_in_16_reach_the_model_with_the_flag_that_the_refusal_names(pixels, tmp_path, form):
    source = tmp_path / "in" if form == "files" else DARK[..., 0].astype(">u2")
    (tmp_path / "in").mkdir()
    for n, values in enumerate(DARK[..., 0]):
        Image.fromarray(values).save(tmp_path / f"in/{n}.png")
    with pytest.raises(InputError, match=r"pixel_range=\[0, 4095\]"):
        pixels(source)
    close(seen(source, pixel_range=(0, 4095))[..., 0], DARK[..., 0] / 4095, 1e-7)


@pytest.mark.parametrize("inside", ["", "stimuli/"])
def test_a_zip_is_read_as_its_folder(pixels, s4, tmp_path, inside):
    with zipfile.ZipFile(tmp_path / "x.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in reversed(S4):
            archive.write(s4 / name, inside + name)
        for litter in (f"__MACOSX/{inside}A/._a1.png", f"{inside}.DS_Store", "../outside.png"):
            archive.writestr(litter, "no image")
    packed, plain = pixels(tmp_path / "x.zip"), pixels(s4)
    assert packed.ids == plain.ids
    assert packed.info["stimuli"] == plain.info["stimuli"]
    close(packed.correlation(*PIXELS), S4_R)


def test_a_zip_is_held_to_the_limits(s4, tmp_path, monkeypatch):
    Image.new("1", (9000, 9000)).save(s4 / "A/huge.png")
    path = tmp_path / shutil.make_archive(tmp_path / "x", "zip", s4)
    with pytest.raises(InputError, match="80,000,000 pixels"):
        open_stimuli(path).digests()
    monkeypatch.setattr("invariscope.stimuli.folders.MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(InputError, match=r"huge\.png unpacks"):
        open_stimuli(path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match=r"whole \.zip"):
        open_stimuli(path)


def test_workbooks_titles_and_further_columns(pixels, s4):
    table = pd.DataFrame({"File": list(S4), "Category": [1.0, 1, 2, 2], "view": ["=1", "b", "", "b"]})
    with pd.ExcelWriter(s4 / "x.xlsx") as book:
        table.assign(view=["a", "b", "", "b"]).to_excel(book, sheet_name="main", startrow=2, index=False)
        pd.DataFrame({"note": ["x"]}).to_excel(book, sheet_name="notes")
    with pytest.raises(InputError, match=r"(?s)main, notes.*--key"):
        pixels(s4 / "x.xlsx")
    results = pixels(s4 / "x.xlsx", key="main")
    assert results.categories == ["1", "2"]
    assert results.stimuli["view"].tolist() == ["a", "b", "", "b"]
    (s4 / "x.csv").write_text("Stimulus,\n\n" + table.to_csv(index=False))
    assert "A/a1.png,1.0,'=1\n" in (pixels(s4 / "x.csv").path / "stimuli.csv").read_text()


def test_a_table_past_the_row_limit(tmp_path):
    (tmp_path / "x.csv").write_text("path\n" + "a\n" * 2_000_001)
    with pytest.raises(InputError, match="2,000,000 rows"):
        open_stimuli(tmp_path / "x.csv")


def test_labels_as_programs_save_them(tmp_path):
    np.savetxt(tmp_path / "a.txt", [1, 1, 2.5, 2.5])
    np.save(tmp_path / "b.npy", [b"caf\xe9"] * 2 + [b"tea"] * 2)
    assert [open_stimuli(DARK[..., 0] * 16, labels=tmp_path / name).categories for name in ("a.txt", "b.npy")] == [
        ["1", "2.5"],
        ["café", "tea"],
    ]
    hdf5storage.savemat(
        tmp_path / "c.mat", {"y": np.array([0xDD000000, 2, 1, 1, 1, 1], np.uint32)}, store_python_metadata=False
    )
    for labels, cause in (
        (["a", None, "b", "b"], "missing"),
        ([pd.NA] * 4, "missing"),
        (["a\0"] * 4, "NUL"),
        (tmp_path / "c.mat", "cellstr"),
    ):
        with pytest.raises(InputError, match=cause):
            open_stimuli(DARK[..., 0] * 16, labels=labels)


def test_a_cell_array_of_grey_images(tmp_path):
    cells, images = np.empty((2, 3), object), np.random.default_rng(0).integers(0, 256, (6, 5, 4), np.uint8)
    for n, image in enumerate(images):
        cells[n % 2, n // 2] = image
    scipy.io.savemat(tmp_path / "x.mat", {"images": cells})
    close(seen(tmp_path / "x.mat")[..., 0], images / 255, 1e-7)


@pytest.mark.parametrize("twins", [("big cat", "big\xa0cat"), ("caf\xe9", "cafe\u0301")])
def test_folders_that_look_the_same_are_refused(tmp_path, twins):
    with pytest.raises(InputError, match="look the same"):
        open_stimuli(save_images(tmp_path, {f"{name}/1.png": [[1]] for name in twins}))


def test_a_carriage_return_stays_in_its_row(pixels, s4):
    (s4 / "A").rename(s4 / "A\r")
    assert [len(pd.read_csv(pixels(s4).path / f"{name}.csv")) for name in ("stimuli", "pairs")] == [4, 1]


def test_enlarging_and_decoding_beyond_the_plan_get_a_notice(run, pixels, s4):
    with pytest.warns(Notice, match="from 2x2 to 224x224"):
        run(model=CNN, stimuli=s4, layers="pool")
    Image.new("L", (2000, 2000)).save(s4 / "A/large.png")
    assert pixels(s4, memory="50MB").info["plan"]["pixels"]["peak_bytes"] > 32e6
    with pytest.warns(Notice, match="Decoding the largest image takes 32"):
        pixels(s4, memory="10MB")


@pytest.mark.parametrize(
    "flags", [["--out", "x" * 300], ["--label", "caf\udce9"], ["--stimuli", "x" * 300], ["--config", "x" * 300]]
)
def test_names_that_no_file_can_have(cli, flags):
    assert "error" in cli("run", "--model", "pixels", *flags, status=2)


@pytest.mark.parametrize(("dtype", "peaks", "white"), [("f4", (250, 25, 0.9), 255), ("i4", (60_000, 200, 1), 65535)])
def test_files_whose_format_has_no_white_share_one_range(pixels, tmp_path, dtype, peaks, white):
    (tmp_path / "tiffs").mkdir()
    for n, peak in enumerate(peaks):
        Image.fromarray((np.eye(2) * peak).astype(dtype)).save(tmp_path / f"tiffs/{n}.tif")
    results = pixels(tmp_path / "tiffs")
    lengths = np.sqrt(np.diag(results.gram(*results.keys()[0])))
    np.testing.assert_allclose(lengths, np.sqrt(6) * np.array(peaks) / white, rtol=1e-5)
