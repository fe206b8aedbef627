"""`invariscope data`, against a server on the loopback address."""

import hashlib
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd
import pytest
from helpers import contents
from mirror import serving
from PIL import Image

import invariscope
from invariscope import InputError, Notice
from invariscope.datasets.download import PublicFile, files_of
from invariscope.datasets.sets import SETS
from invariscope.stimuli.sources import open_stimuli


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """A server of three made-up files, which the registry is told are the silhouettes."""
    files = {"a/cat/cat10.png": b"ten", "a/cat/cat2.png": b"two", "a/raw/subject-01.csv": b"trials"}
    listed = [PublicFile(PurePosixPath(path), len(b), hashlib.sha256(b).hexdigest()) for path, b in files.items()]
    monkeypatch.setattr("invariscope.datasets.folder.files_of", lambda name: listed)
    with serving(files) as server:
        monkeypatch.setenv("INVARISCOPE_MIRROR", server.address.replace("//", "//me:secret@").rstrip("/"))
        monkeypatch.setenv("INVARISCOPE_DATA", str(tmp_path / "cache"))
        yield server


def test_the_listing_and_a_wrong_name(cli):
    printed = cli("data")
    assert all(f"{name}: " in printed for name in SETS)
    assert "137.7 MB" in printed
    assert "GPL-3.0" in printed
    assert "Nearest: it92" in cli("data", "it29", status=2)
    assert "Name the set" in cli("data", "--to", "here", status=2)


def test_the_last_line_is_the_folder_and_nothing_comes_twice(toy, cli, tmp_path):
    assert cli("data", "Silhouettes").splitlines()[-1] == str(tmp_path / "cache/silhouettes")
    folder = Path(cli("data", "silhouettes", "--to", "mine").splitlines()[-1])
    assert folder == tmp_path / "mine"
    assert len(toy.asked) == 3
    assert pd.read_csv(folder / "stimuli.csv").values.tolist() == [
        ["images/cat/cat2.png", "cat"],
        ["images/cat/cat10.png", "cat"],
    ]
    assert (folder / "trials/subject-01.csv").read_bytes() == b"trials"
    assert all(word in (folder / "README.md").read_text() for word in ("CC BY", "Geirhos", "github", "invariscope run"))


@pytest.mark.parametrize(("served", "cause"), [(b"tem", "is damaged"), (None, "status 404")])
def test_a_bad_download_is_refused_and_the_command_goes_on_later(toy, cli, tmp_path, served, cause):
    toy.files["a/raw/subject-01.csv"] = served
    printed = cli("data", "silhouettes", "--to", "mine", status=2)
    assert cause in printed
    assert "a/raw/subject-01.csv" in printed
    assert "INVARISCOPE_MIRROR" in printed
    assert "secret" not in printed
    assert not (tmp_path / "mine").exists()
    assert served not in contents(tmp_path).values()
    toy.files["a/raw/subject-01.csv"] = b"trials"
    cli("data", "silhouettes", "--to", "mine")
    assert toy.asked.count("a/cat/cat2.png") == toy.asked.count("a/cat/cat10.png") == 1


def test_without_a_server_the_error_names_the_address(toy):
    toy.shutdown()
    toy.server_close()
    with pytest.raises(InputError, match=rf"(?s)Cannot download {toy.address}a/.*INVARISCOPE_MIRROR"):
        invariscope.data("silhouettes")


def test_damaged_copies_are_mended_and_no_file_of_the_user_is_lost(toy, tmp_path):
    folder = invariscope.data("silhouettes", tmp_path / "mine")
    (tmp_path / "cache/downloads" / hashlib.sha256(b"two").hexdigest()).write_bytes(b"rot")
    (folder / "images/cat/cat2.png").write_bytes(b"edited")
    with pytest.warns(Notice, match="cat2.png.1.bak"):
        invariscope.data("silhouettes", folder)
    assert [(folder / f"images/cat/cat2.png{end}").read_bytes() for end in ("", ".1.bak")] == [b"two", b"edited"]

    (tmp_path / "other").mkdir()
    (tmp_path / "other/stimuli.csv").write_text("mine")
    with pytest.raises(InputError, match=r"holds stimuli\.csv, which invariscope did not write"):
        invariscope.data("silhouettes", tmp_path / "other")
    assert contents(tmp_path / "other") == {tmp_path / "other/stimuli.csv": b"mine"}


def test_the_registry_is_the_published_one(shared):
    for name, rows in pd.read_csv(shared / "public/registry.csv").groupby("set"):
        listed = [[str(file.path), file.size, file.sha256] for file in files_of(name)]
        assert listed == rows[["path", "bytes", "sha256"]].values.tolist()


@pytest.mark.parametrize(
    ("name", "original"),
    [("it92", "it92/stimuli.csv"), ("v4", "v4/images.zip"), ("silhouettes", "behaviour/silhouettes")],
)
def test_a_set_has_the_studys_pictures_in_their_order(mirror, shared, name, original):
    folder = invariscope.data(name)
    found, expected = open_stimuli(folder / "stimuli.csv"), open_stimuli(shared / original)
    labels = pd.read_csv(shared / "v4/objects.csv")["object"].tolist() if name == "v4" else expected.labels
    assert found.labels == labels
    for one, other in zip(found.ids, expected.ids, strict=True):
        assert np.array_equal(found.picture(one), expected.picture(other))
    if name == "v4":
        assert pd.read_csv(folder / "folds.csv")["fold"].equals(pd.read_csv(shared / "v4/folds.csv")["fold"])
        assert (folder / "responses.npy").read_bytes() == (shared / "v4/responses.npy").read_bytes()


def test_it_positions_has_the_published_trials(mirror, shared):
    folder = invariscope.data("it-positions")
    assert (folder / "stimuli.csv").read_bytes() == (shared / "it-positions/stimuli.csv").read_bytes()
    for name in ("responses.npz", "over-time.npz"):
        with np.load(folder / name) as found, np.load(shared / "it-positions" / name) as expected:
            assert found.files == expected.files
            for variable in expected.files:
                np.testing.assert_array_equal(found[variable], expected[variable], strict=True)


def test_cue_conflict_has_the_columns_of_the_published_subset(shared, tmp_path):
    """Its 1,280 pictures have no copy, so one stand-in is unpacked under all of their names."""
    Image.new("RGB", (2, 2)).save(tmp_path / "one.png")
    SETS["cue-conflict"].unpack({file.path: tmp_path / "one.png" for file in files_of("cue-conflict")}, tmp_path)
    found, subset = pd.read_csv(tmp_path / "stimuli.csv"), pd.read_csv(shared / "behaviour/conflict.csv")
    assert list(found) == list(subset)
    assert len(found) == 1280
    assert len(list((tmp_path / "trials").iterdir())) == 10
    assert len(found.merge(subset, on=list(subset)[1:])) == len(subset)


def test_a_server_that_limits_its_rate_is_waited_for(toy, tmp_path, monkeypatch):
    monkeypatch.setattr("urllib3.util.Retry.sleep", lambda retry, response=None: None)
    toy.n_refusals = 1000
    with pytest.raises(InputError, match="Wait some minutes"):
        invariscope.data("silhouettes")
    toy.n_refusals = 2
    assert (invariscope.data("silhouettes") / "images/cat/cat2.png").read_bytes() == b"two"
