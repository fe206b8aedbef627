"""A new analysis, a new measure and a new job each need their own file, and no change to any other."""

import ast
from functools import partial

import nets
import numpy as np
import pandas as pd
import pytest
import reference
import scipy.stats
import torch
import toy_measure
import yaml
from helpers import CNN, ROOT, TESTS, close
from processes import on_ranks
from toy_job import Squares, record_in
from toy_representation import representations_of

import invariscope
from invariscope import InputError, Notice
from invariscope.analysis import ANALYSES, AnalysisListing
from invariscope.analysis.decode.tasks import DecodeOptions
from invariscope.analysis.runner import run_analysis
from invariscope.config.measures import MEASURES
from invariscope.config.options import JobOptions
from invariscope.engine.accumulators import State
from invariscope.pipeline.launch import launch
from invariscope.report.runs import Report
from invariscope.store.merging import Merge


@pytest.fixture
def toy(monkeypatch):
    monkeypatch.setitem(MEASURES, "toy", toy_measure.LISTING)


def test_an_analysis_is_one_file_and_one_line(monkeypatch, run, photos, cli, tmp_path):
    monkeypatch.setitem(ANALYSES, "spread", AnalysisListing("toy_analysis:SPREAD", "how far the images spread"))
    results = run(model=CNN, label="net", stimuli=photos, size=16, layers=["conv1", "relu2"], controls=True)
    printed = cli("spread", results.path, "--power", 3, "--against", "pixels", "--out", "out")
    tables = invariscope.spread(results, power=3, against="pixels", no_figures=True)
    assert set(tables) == {"spread", "differences"}
    assert tables.path.parent.name == "spreads"
    for name, table in tables.items():
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / f"out/{name}.csv"), table, check_dtype=False)

    own, pixels = results.correlation("net", "raw", "relu2") ** 3, results.correlation("pixels", "raw", "pixels") ** 3
    for table, column, matrix in ((tables.spread, "score", own), (tables.differences, "difference", own - pixels)):
        hollow = np.where(np.eye(11), np.nan, matrix)
        left_out = [np.nanmean(np.delete(np.delete(hollow, n, 0), n, 1)) for n in range(11)]
        half = scipy.stats.t.ppf(0.975, 10) * np.sqrt(10 * np.var(left_out))
        row = table.query("model == 'net' and features == 'raw' and layer == 'relu2'").squeeze()
        close(row[[column, "ci_low", "ci_high"]], np.nanmean(hollow) + np.array([0, -half, half]), 1e-9)

    lowest = tables.spread.query("model == 'net'").nsmallest(1, "score").squeeze()
    assert tables.answer[0].startswith(f"net spreads the images most at {lowest['layer']} ({lowest['features']}")
    assert all(sentence in printed for sentence in tables.answer)
    assert "Spread: " in printed
    assert {path.stem for path in tmp_path.glob("out/figures/*.png")} == {"spread-net", "differences-net"}
    assert "How far the images spread" in (tmp_path / "out/report.html").read_text()
    assert "--power" in cli("spread", results.path, "--against", "pixels", "--out", "out", status=2)


def test_a_further_axis_gets_its_table_ranking_and_chart_from_the_runner(monkeypatch, run, photos, tmp_path):
    monkeypatch.setitem(ANALYSES, "neighbours", AnalysisListing("toy_axis:NEIGHBOURS", "how near the neighbours are"))
    how = {"model": CNN, "label": "net", "size": 16, "layers": ["conv1", "relu2"], "features": "raw"}
    results = run(**how, stimuli=photos, controls=True)
    tables = invariscope.neighbours(results, against="pixels", no_figures=True, out=tmp_path / "out")
    assert list(tables.neighbours) == ["model", "features", "layer", "depth", "rank", "score", "ci_low", "ci_high"]
    assert len(tables.neighbours) == 3 * len(results.keys())
    for row in tables.neighbours.itertuples():
        close(
            row.score, np.sort(results.correlation(row.model, row.features, row.layer))[:, -1 - row.rank].mean(), 1e-9
        )

    for name in ("ranking", "ranking_pairs", "differences"):
        assert tables[name]["group"].unique().tolist() == ["rank 1", "rank 2", "rank 5"]
    assert tables.ranking.groupby("group")["held_out"].is_monotonic_decreasing.all()
    own = tables.neighbours.query("model == 'net'")
    shown = tables.whole_answer.questions[0]
    assert shown.header[:2] == ["neighbour", "model"]
    close([float(row[3]) for row in shown.rows], tables.ranking.query("model == 'net'")["held_out"], 0.005)
    (picture,) = tables.figure("neighbours-net-raw").axes[0].images
    close(picture.get_array(), own.pivot(index="layer", columns="rank", values="score"))


def test_decode_scores_a_plain_array_as_it_scores_a_layer(run, tmp_path):
    rng = np.random.default_rng(0)
    labels = np.repeat(["a", "b", "c"], 8)
    images = (rng.integers(0, 30, (3, 4, 4, 3)).repeat(8, 0) + rng.integers(0, 200, (24, 4, 4, 3))).astype(np.uint8)
    of_layer = invariscope.decode(
        run(model="pixels", size=4, stimuli=images, labels=labels, image_axes="NHWC"), out=tmp_path / "layer"
    )
    representations = representations_of("filters", images.reshape(24, -1) / 255, labels)
    of_array = run_analysis("decode", representations, DecodeOptions(out=tmp_path / "array"))
    columns = ["accuracy", "ci_low", "ci_high"]
    close(of_array.decoding[columns], of_layer.decoding[columns])
    assert of_array.predictions["predicted"].tolist() == of_layer.predictions["predicted"].tolist()
    assert "filters: Its features were given as an array." in of_array.methods
    assert "PyTorch" not in of_array.methods
    assert (tmp_path / "array/figures/decoding-category-filters.png").exists()


def test_the_manual_shows_the_toy_analysis_as_it_is():
    code = (TESTS / "toy_analysis.py").read_text().partition("class SpreadOptions")[2]
    assert code in (TESTS.parent / "docs/architecture.md").read_text()


def test_analyses_publishing_and_commands_compare_no_measures_name():
    names = set(MEASURES) - {"features", "correlation"}  # which also name a column and a distance
    paths = [path for room in ("analysis", "cli", "pipeline") for path in (ROOT / "invariscope" / room).glob("*.py")]
    paths += ROOT.glob("invariscope/analysis/*/*.py")
    assert {path.parent.name for path in paths} >= {
        "analysis",
        "behaviour",
        "compare",
        "decode",
        "encode",
        "cli",
        "pipeline",
    }
    for path in paths:
        nodes = list(ast.walk(ast.parse(path.read_text())))
        named = {node.value for node in nodes if isinstance(node, ast.Constant)}
        assert not named & names, path


def check_logits(results, photos, gain):
    images = reference.pixels([photos / name for name in results.ids], (16, 16))
    logits = gain * nets.cnn_activations(nets.cnn(), images)["head"]
    assert results.toy_logits["id"][::5].tolist() == results.ids
    close(results.toy_logits["logit"], logits.flatten())
    close(pd.read_csv(results.path / "toy_means.csv")["mean"], logits.mean(0))


def test_a_measure_has_tables_an_option_and_a_layer_of_its_own(toy, cli, run, photos, tmp_path):
    flags = ("--model", CNN, "--stimuli", photos, "--size", 16, "--layers", "conv1", "pool", "--out", "out")
    cli("run", *flags, "--measures", "invariance", "variance", "toy", "--gain", 3)
    results = invariscope.load(tmp_path / "out")
    check_logits(results, photos, 3)
    assert set(results.toy_means["layer"]) == {"logits"}
    assert "toy_logits" in Report.of_runs([results]).page("").tables
    assert yaml.safe_load((results.path / "config.yaml").read_text())["gain"] == 3
    assert "--gain (3.0 there, 1.0 here)" in cli("run", *flags, "--measures", "invariance", "variance", "toy", status=2)

    plain = run(model=CNN, stimuli=photos, size=16, layers=["conv1", "pool"], measures=["invariance", "variance"])
    assert plain.keys() == results.keys()
    assert plain.models[0].layers == results.models[0].layers
    for table in ("invariance", "variance"):
        pd.testing.assert_frame_equal(plain.table(table), results.table(table), atol=1e-6)


def test_a_layer_that_a_measure_needs_may_be_chosen_too_or_be_absent(toy, run, photos):
    options = {"stimuli": photos, "size": 16, "measures": ["invariance", "toy"], "layers": ["logits", "pixels"]}
    with pytest.warns(Notice, match="pixels has no layer logits"):
        results = run(model=[CNN, "pixels"], **options)
    check_logits(results, photos, 1)
    assert set(results.invariance["layer"]) == {"logits", "pixels"}
    with pytest.raises(InputError, match="no layer logits"):
        run(model="pixels", stimuli=photos, size=4, measures="toy")


@pytest.mark.parametrize("state", [torch.ones(2), State(torch.ones(2), Merge.SUM, None)])
def test_a_state_that_does_not_say_how_it_merges_is_refused(toy, run, photos, monkeypatch, state):
    monkeypatch.setattr(toy_measure.Outputs, "states", lambda self: {"silent": state})
    with pytest.raises(TypeError, match="'silent' of Outputs does not say how its parts merge"):
        run(model=CNN, stimuli=photos, size=16, measures="toy")


@pytest.mark.slow
def test_a_concatenated_state_over_several_passes_and_two_processes(photos, tmp_path):
    options = {"model": CNN, "stimuli": str(photos), "size": 16, "measures": "toy", "gain": 2, "memory": "12MB"}

    def with_toy():
        invariscope.config.measures.MEASURES["toy"] = toy_measure.LISTING
        invariscope.run(**options, accelerator="cpu", no_figures=True, out=tmp_path / "out")

    on_ranks(2, with_toy)
    results = invariscope.load(tmp_path / "out")
    assert results.info["world_size"] == 2
    assert results.info["plan"][CNN]["passes"] == 3
    check_logits(results, photos, 2)


def test_a_job_is_locked_resumed_and_kept_apart_from_others(tmp_path, capsys, pixels, s4):
    options = JobOptions(accelerator="cpu", out=tmp_path / "out")
    assert launch(partial(Squares, 4), options.model_copy(update={"dry_run": True})) is None
    assert capsys.readouterr().out == "4 squares\n"
    with pytest.raises(KeyboardInterrupt):
        launch(partial(Squares, 4, stop_at=2), options)
    with pytest.raises(InputError, match=r"unfinished run.*count \(4 there, 5 here\)"):
        launch(partial(Squares, 5), options)
    for _ in range(2):
        record = record_in(launch(partial(Squares, 4), options))
        assert record["computed"] == [2, 3]
        assert [square for square, _ in record["results"]] == [0, 1, 4, 9]
    assert [path.name for path in options.out.iterdir()] == ["squares.json"]
    with pytest.raises(InputError, match="another --out"):
        pixels(s4, out=options.out)


@pytest.mark.slow
def test_a_job_runs_in_two_processes(tmp_path):
    options = JobOptions(accelerator="cpu", devices=2, out=tmp_path / "out")
    folder, _ = on_ranks(2, lambda: launch(partial(Squares, 3), options))
    assert record_in(folder)["results"] == [[0, 0], [1, 1], [4, 0]]
