"""Saved results stay true while commands are killed, repeated or reordered, and while a project is moved."""

import gzip
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import TESTS, close, same_results, save_images

import invariscope
from invariscope import InputError, Notice
from invariscope.analysis.encode import responses as encode

QUIET = {"accelerator": "cpu", "no_figures": True}
NET = {"model": "nets.py:cnn", "label": "net", "size": 16, "layers": "relu2", "features": "pooled"}


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working folder is a project with a network, 40 images of four categories, and responses to them."""
    folder, rng = tmp_path / "home" / "project", np.random.default_rng(0)
    names = [f"{name}/{n}.png" for name in "abcd" for n in range(10)]
    save_images(folder / "images", {name: rng.uniform(0, 150, (16, 16, 3)) + rng.uniform(0, 100, 3) for name in names})
    (folder / "images/notes.txt").write_text("A notice names the folder of this file.")
    shutil.copy(TESTS / "nets.py", folder)
    np.save(folder / "brain.npy", rng.normal(size=(40, 5)))
    monkeypatch.chdir(folder)
    return folder


def fit(**options):
    return invariscope.encode("runs/a", **{"brain": "brain.npy", "no_figures": True, "out": "fit"} | options)


def test_a_project_names_no_folder_of_this_machine_and_can_be_moved(project, tmp_path, monkeypatch):
    first = invariscope.run(**NET, stimuli="images", accelerator="cpu", out="runs/a")
    fit(save_model=True)
    invariscope.metamers(**NET, **QUIET, stimuli="images", per_category=1, steps=1, out="grown")
    files = [path for path in project.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    contents = {
        path.name: gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes() for path in files
    }
    assert not [path.name for path in files if str(project.parent).encode() in contents[path.name] + path.read_bytes()]
    assert (first.config["stimuli"], first.config["models"][0]["model"]) == ("../../images", "../../nets.py:cnn")

    moved = project.rename(tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    same_results(
        invariscope.run(config="moved/runs/a/config.yaml", **QUIET, out="again"), invariscope.load(moved / "runs/a")
    )
    assert len(invariscope.run(model="moved/fit", stimuli="moved/images", **QUIET, out="units").invariance) == 1
    grown = invariscope.run(extend=True, transforms="flip", **QUIET, out="moved/runs/a")
    assert len(grown.tolerance) == 1
    assert grown.config["stimuli"] == "../../images"


def test_a_path_that_was_typed_whole_stays_whole_and_a_linked_folder_is_followed(project, tmp_path):
    (tmp_path / "scratch").mkdir()
    Path("runs").symlink_to(tmp_path / "scratch")
    results = invariscope.run(**NET, **QUIET, stimuli=project / "images", out="runs/a")
    assert results.config["stimuli"] == str(project / "images")
    assert len(invariscope.run(extend=True, measures="variance", **QUIET, out="runs/a").variance) == 1


def test_an_analysis_replaces_only_what_it_wrote(project):
    invariscope.run(**NET, **QUIET, stimuli="images", out="runs/a")
    fit()
    Path("fit/model.h5").write_bytes(b"mine")
    with pytest.raises(InputError, match=r"holds model\.h5, which invariscope did not write"):
        fit(save_model=True)
    Path("fit/model.h5").rename("fit/mine.h5")
    Path("fit/encoding.h5").write_bytes(b"edited")
    with pytest.warns(Notice, match=r"encoding\.h5\.1\.bak"):
        fit(save_model=True)
    fit(), fit(save_model=True)
    assert [path.read_bytes() for path in (*Path("fit").glob("*.bak"), Path("fit/mine.h5"))] == [b"edited", b"mine"]


def test_an_analysis_that_is_killed_while_its_files_move_is_finished_by_the_same_command(project, monkeypatch):
    invariscope.run(**NET, **QUIET, stimuli="images", out="runs/a")
    copies, replace = [], Path.replace

    def copying(path, target):
        copies.append(shutil.copytree("fit", f"killed{len(copies)}"))
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copying)
        whole = fit()
    assert len(copies) > 8
    with pytest.raises(InputError, match="another analysis"):
        fit(out=copies[3], folds=4)
    for copy in copies:
        pd.testing.assert_frame_equal(fit(out=copy).encoding, whole.encoding)
        assert sorted(path.name for path in Path(copy).iterdir()) == sorted(path.name for path in whole.path.iterdir())


def test_brain_data_that_change_during_an_analysis_are_refused(project, monkeypatch):
    invariscope.run(**NET, **QUIET, stimuli="images", out="runs/a")
    usual = encode.hold_out
    monkeypatch.setattr(encode, "hold_out", lambda *given: (np.save("brain.npy", np.eye(40, 5)), usual(*given))[1])
    with pytest.raises(InputError, match=r"brain\.npy changed while"):
        fit()


def test_the_order_in_which_runs_are_named_changes_no_number(project):
    table = pd.DataFrame({"path": sorted(Path("images").glob("*/*")), "category": list("wxyz") * 10})
    responses = pd.DataFrame(np.load("brain.npy"), pd.Index(table["path"], name="id")).add_prefix("n")
    for name, size, rows in (("one", 4, table), ("two", 2, table.sample(frac=1, random_state=0))):
        rows.to_csv(f"{name}.csv", index=False)
        invariscope.run(model="pixels", label=name, size=size, stimuli=f"{name}.csv", **QUIET, out=name)
    brain = {"brain": responses, "kind": "responses"}
    for command, options in {"decode": {}, "encode": brain, "compare": brain | {"permutations": 19}}.items():
        first, second = (
            getattr(invariscope, command)(runs, **options, no_figures=True, out=command + runs[0])
            for runs in (["one", "two"], ["two", "one"])
        )
        rankings = (each.ranking.sort_values(["group", "model"], ignore_index=True) for each in (first, second))
        pd.testing.assert_frame_equal(*rankings, atol=1e-12)
        close(*(each.ranking_pairs.eval("ci_high - ci_low") for each in (first, second)), 1e-12)


def test_a_fit_that_rests_on_the_rounding_of_half_precision_is_not_saved(project):
    """A large bias leaves bfloat16 only a few levels for what differs between the images."""
    Path("coarse.py").write_text(
        "from torch import nn\n\n\ndef net():\n    layer = nn.Conv2d(3, 2, 8, 8)\n    layer.bias.data += 100\n"
        "    return nn.Sequential(layer)\n"
    )
    how = QUIET | {"model": "coarse.py:net", "label": "net", "size": 16, "stimuli": "images", "features": "raw"}
    for precision in ("bf16-mixed", "32"):
        results = invariscope.run(**how, precision=precision, out=f"runs/{precision}")
        np.save("brain.npy", results.coordinates(*results.keys()[0])[:, :3])
        save = partial(invariscope.encode, results, brain="brain.npy", save_model=True, no_figures=True)
        if precision == "32":
            assert save().encoding["score"].item() > 0.99
        else:
            with pytest.raises(InputError, match=r"would not be the one that was scored(.|\n)*--precision 32"):
                save()


def test_the_saved_model_of_a_run_in_half_precision_is_the_one_that_was_scored(project):
    how = NET | QUIET | {"stimuli": "images", "save_features": "pooled"}
    features = invariscope.run(**how, precision="bf16-mixed", out="runs/a").features("net", "pooled", "relu2")
    axes, rng = np.linalg.svd(features - features.mean(0), full_matrices=False)[0], np.random.default_rng(0)
    np.save("brain.npy", units := 6 * axes[:, :2] @ rng.normal(size=(2, 5)) + 0.3 * rng.normal(size=(40, 5)))
    reported = fit(save_model=True, test="category=d").encoding["score"]
    predicted = invariscope.run(model="fit", stimuli="images", save_features="pooled", **QUIET, out="units")
    predicted = predicted.features("fit", "pooled", "units")
    close(np.mean([np.corrcoef(predicted[30:, n], units[30:, n])[0, 1] for n in range(5)]), reported, 0.02)


def test_the_tests_own_comparison_of_runs_misses_no_table(project):
    how = NET | QUIET | {"stimuli": "images"}
    few, more = (
        invariscope.run(**how, measures=each, out=each[-1]) for each in (["correlation"], ["correlation", "variance"])
    )
    with pytest.raises(AssertionError, match="variance"):
        same_results(few, more)
