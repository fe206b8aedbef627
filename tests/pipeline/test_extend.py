"""A study that grows: `run --extend`, and runs of one model that count as one."""

import os
import shutil
from pathlib import Path

import h5py
import nets
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CNN, TESTS, close, contents

import invariscope
from invariscope import InputError, Notice
from invariscope.callbacks.stream import Stream
from invariscope.report.runs import Report

VIT = f"{TESTS / 'nets.py'}:vit"
FIRST = {"model": CNN, "label": "cnn", "size": 16, "measures": "invariance", "transforms": "shift:1", "controls": True}
MORE = {"model": VIT, "label": "vit", "measures": ["correlation", "variance"], "transforms": ["flip", "shift:1,2"]}


def assert_same(found, expected):
    assert found.models == expected.models
    assert found.answer[0][:40] == expected.answer[0][:40]
    for path in expected.path.glob("*.csv"):
        tables = pd.read_csv(found.path / path.name), pd.read_csv(path)
        # Relative invariance divides by 1 − R, which magnifies the rounding where R is nearly 1.
        pd.testing.assert_frame_equal(*(table.filter(like="relative") for table in tables), atol=1e-3)
        pd.testing.assert_frame_equal(*(table.filter(regex="^(?!relative)") for table in tables), atol=1e-5, rtol=1e-4)
    with h5py.File(found.path / "results.h5") as ours, h5py.File(expected.path / "results.h5") as theirs:
        names = []
        theirs["models"].visit(names.append)
        for name in names:
            if isinstance(array := theirs["models"][name], h5py.Dataset) and array.dtype.kind in "fu":
                np.testing.assert_allclose(ours["models"][name], array, rtol=1e-5, atol=1e-5)


@pytest.fixture
def fed(monkeypatch):
    """Lists each measure that is fed, with the network's class and the view."""
    seen, feed = set(), Stream.feed

    def noting(stream, layer, batch, output):
        view = None if batch.view is None else str(stream.viewer.views[batch.view])
        fed = [each.measure for each in stream.feeds if view is None or each.measure.sees_views]
        seen.update((type(stream.watched.network).__name__, type(measure).__name__, view) for measure in fed)
        feed(stream, layer, batch, output)

    monkeypatch.setattr(Stream, "feed", noting)
    return seen


def test_an_extended_run_equals_one_run_of_everything(run, photos, fed):
    first = run(**FIRST, stimuli=photos)
    fed.clear()
    grown = run(**MORE, extend=True, out=first.path)
    of_cnn = {each[1:] for each in fed if each[0] == "Sequential"}
    assert of_cnn == {
        ("Correlation", None),
        ("Variance", None),
        *(("Tolerance", view) for view in (None, "flip", "shift 2")),
    }
    whole = {"model": [CNN, VIT], "label": ["cnn", "vit"], "transforms": ["shift:1", "flip", "shift:2"]}
    everything = FIRST | whole | {"measures": ["invariance", "correlation", "variance"], "stimuli": photos}
    assert_same(grown, run(**everything))
    assert not list(grown.path.glob("*.bak"))
    assert not (grown.path / "unfinished").exists()

    fed.clear()
    run(**MORE, extend=True, out=first.path), run(**everything, out=first.path)
    assert not fed
    assert_same(run(config=grown.path / "config.yaml"), grown)


def test_layers_features_and_a_measure_that_needs_no_pass(run, photos, fed):
    given = {"model": CNN, "size": 16, "stimuli": photos}
    first = run(**given, features="raw", layers="pool", measures="correlation")
    fed.clear()
    assert len(run(measures="invariance", extend=True, out=first.path).invariance) == 1
    assert not fed
    grown = run(features="pooled", layers="relu2", save_features="pooled", extend=True, out=first.path)
    assert_same(
        grown, run(**given, layers=["pool", "relu2"], measures=["correlation", "invariance"], save_features="pooled")
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"per_category": 2}, "(?s)stimuli differ.*Other images need a new run"),
        ({"size": 20}, "would change the run's own numbers.*size"),
        ({"seed": 1, "transforms": "flip"}, "would change the run's own numbers"),
        ({"model": nets.cnn(8), "label": "cnn"}, "cnn's weights"),
        ({"weights": "random"}, "name the model"),
        ({"out": None}, "Name its folder with --out"),
    ],
)
def test_what_would_change_the_old_results_is_refused(run, photos, options, cause):
    first = run(**FIRST | {"controls": False}, stimuli=photos)
    before = contents(first.path)
    with pytest.raises(InputError, match=cause):
        run(**{"extend": True, "out": first.path} | options)
    assert contents(first.path) == before


def test_a_kill_at_any_point_leaves_the_old_results_whole(run, photos, tmp_path, monkeypatch):
    """The folder is copied before each file moves, which is what a kill at that moment would leave."""
    first = run(model=CNN, size=16, layers="pool", measures="correlation", stimuli=photos)
    matrices, copies, replace = {key: first.correlation(*key) for key in first.keys()}, [], Path.replace  # noqa: SIM118

    def copying(path, target):
        copies.append(shutil.copytree(first.path, tmp_path / f"killed{len(copies)}"))
        return replace(path, target)

    more = {"measures": "invariance", "transforms": "flip", "extend": True}
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copying)
        grown = run(**more, out=first.path)
    assert {len(invariscope.load(copy).tolerance) for copy in copies} == {0, 2}
    for copy in copies:
        for key, matrix in matrices.items():
            close(invariscope.load(copy).correlation(*key), matrix, 0)
        assert_same(run(**more, out=copy), grown)
        assert not (copy / "unfinished").exists()


def test_the_figures_are_drawn_again(cli, tmp_path):
    cli("run", "--model", "pixels", "--size", 8, "--per-category", 2, "--measures", "invariance", "--out", "a")
    cli("run", "--extend", "--out", "a", "--measures", "variance", "--no-figures")
    assert not (tmp_path / "a/report.html").exists()
    assert not list(tmp_path.glob("a/figures/*"))
    cli("run", "--extend", "--out", "a")
    assert (tmp_path / "a/figures/variance.png").exists()
    assert len(list(tmp_path.glob("a/logs/events*"))) == 1


def test_runs_of_one_model_count_as_one(run, photos, tmp_path):
    given = {"model": CNN, "label": "cnn", "size": 16, "stimuli": photos, "controls": True}
    parts = [run(**given, measures="tolerance", transforms="flip"), run(**given, transforms="shift:1")]
    whole = run(**given, transforms=["shift:1", "flip"])
    merged, expected = Report.of_runs(parts), Report.of_runs([whole])
    assert [model.label for model in merged.models] == ["cnn", "cnn+random", "pixels"]
    assert merged.answer.sentences == expected.answer.sentences
    assert merged.methods == expected.methods
    lengths = [{name: len(table) for name, table in each.page("").tables.items()} for each in (merged, expected)]
    assert lengths[0] == lengths[1]
    found, wanted = (
        invariscope.compare(*runs, against="pixels", permutations=9, no_figures=True, out=tmp_path / name)
        for name, runs in (("merged", parts), ("whole", [whole]))
    )
    for name, table in wanted.items():
        pd.testing.assert_frame_equal(found[name], table, atol=1e-5)
    other = run(**given | {"model": nets.cnn(8), "controls": False})
    assert len({model.label for model in Report.of_runs([whole, other]).models if not model.is_control}) == 2


ADDITIONS = {
    "layers": ["relu1", "conv2", "logits", "pool"],
    "features": ["raw"],
    "measures": ["correlation", "decisions", "channels", "variance"],
    "transforms": ["flip", "shift:1"],
    "controls": [True],
}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_random_additions_in_a_random_order_equal_one_run_of_everything(run, photos, seed):
    rng = np.random.default_rng(seed)
    choices = [(name, value) for name, values in ADDITIONS.items() for value in values]
    given = {"model": CNN, "label": "cnn", "size": 16, "stimuli": photos, "no_figures": True}
    everything = {"layers": ["relu2"], "features": ["pooled"], "measures": ["invariance"]}
    grown = run(**given, **everything)
    for name, value in (choices[n] for n in rng.permutation(len(choices))[:7]):
        grown = run(**{name: value}, extend=True, no_figures=True, out=grown.path)
        everything[name] = value if name == "controls" else [*everything.get(name, []), value]
    assert_same(grown, run(**given, **everything))


def test_an_untrained_twin_is_listed_once_and_keeps_its_label(run, photos, tmp_path):
    first = run(**FIRST, stimuli=photos, layers="pool")
    with pytest.warns(Notice, match=r"already, as cnn\+random"):
        run(model=CNN, weights="random", extend=True, out=first.path)
    torch.save({name: 2 * value for name, value in nets.cnn().state_dict().items()}, tmp_path / "later.pt")
    run(model=CNN, weights=tmp_path / "later.pt", label="later", layers="pool", extend=True, out=first.path)
    grown = run(measures="variance", extend=True, out=first.path)
    controls = {model.label: model.control_for for model in grown.models}
    assert controls == {"cnn": (), "later": (), "cnn+random": ("cnn", "later"), "pixels": ("cnn", "later")}


def test_a_new_column_of_the_table_joins_the_run(run, photos, tmp_path):
    table = pd.DataFrame({"path": sorted(map(str, Path(photos).glob("*/*")))})
    table.to_csv(tmp_path / "stimuli.csv", index=False)
    first = run(model="pixels", size=8, stimuli=tmp_path / "stimuli.csv", measures="correlation")
    matrix = first.correlation(*first.keys()[0])
    table.assign(split="test").to_csv(tmp_path / "stimuli.csv", index=False)
    grown = run(extend=True, out=first.path)
    assert set(grown.stimuli["split"]) == {"test"}
    close(grown.correlation(*grown.keys()[0]), matrix, 0)


def test_results_that_were_opened_before_an_extension_give_no_other_layers_matrix(run, photos):
    first = run(model=CNN, size=16, stimuli=photos, layers="relu2", measures="correlation")
    key = first.keys()[0]
    before = first.correlation(*key)
    os.utime(first.path / "results.h5", (0, 0))
    close(first.correlation(*key), before, 0)
    run(layers="relu1", extend=True, out=first.path)
    with pytest.raises(InputError, match="has changed since it was opened"):
        first.correlation(*key)
    close(invariscope.load(first.path).correlation(*key), before, 0)


def test_one_model_is_one_whichever_layers_and_views_its_runs_have(run, photos, tmp_path):
    given = {"model": CNN, "label": "cnn", "size": 16, "stimuli": photos, "measures": ["correlation", "decisions"]}
    parts = [run(**given), run(**given, layers=["relu2", "logits"], transforms="flip")]
    whole = run(**given, layers=["*", "logits"])
    found, wanted = (
        invariscope.decode(*runs, folds=2, no_figures=True, out=tmp_path / name)
        for name, runs in (("merged", parts), ("whole", [whole]))
    )
    pd.testing.assert_frame_equal(found.decoding, wanted.decoding, atol=1e-5)
    assert "figures failed" not in (found.path / "decode.json").read_text()


def test_a_later_model_gets_the_layers_that_were_added_to_all(run, photos):
    first = run(model=CNN, label="cnn", size=16, stimuli=photos, layers="pool", measures="invariance")
    run(layers="relu2", extend=True, out=first.path)
    grown = run(model=CNN, args={"width": 4}, label="narrow", extend=True, out=first.path)
    assert [[layer.name for layer in model.layers] for model in grown.models] == [["pool", "relu2"]] * 2
