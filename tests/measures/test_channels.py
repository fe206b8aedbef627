"""Every column of the measure `channels`, against float64 statistics of the same float32 responses."""

import lightning
import nets
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CNN, LABELS, QUIET, Listened, close
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kurtosis

import invariscope
from invariscope import Notice
from invariscope.callbacks import ChannelsCallback
from invariscope.config.transforms import View, views_of
from invariscope.engine import FrozenBackbone
from invariscope.measures.base import Design, make_measure
from invariscope.models import find_layers
from invariscope.models.descriptions import Layer, Layout, Point
from invariscope.report.runs import Report
from invariscope.stimuli import StimulusModule
from invariscope.stimuli.batches import grouped_batches_of_rank
from invariscope.stimuli.views import Viewer

TRANSFORMS = ["shift:2", "flip"]
COLUMNS = ["mean", "sd", "selectivity", "kurtosis"]


@np.errstate(invalid="ignore", divide="ignore")
def described(responses, labels):
    """The four columns of (images, channels) responses, as their definitions have them."""
    x, labels = np.asarray(responses, np.float64), np.asarray(labels)
    within = sum(((x[labels == k] - x[labels == k].mean(0)) ** 2).sum(0) for k in set(labels))
    sd, sparseness = x.std(0, ddof=1), np.full(x.shape[1], np.nan)
    sparseness[sd > 0] = kurtosis(x[:, sd > 0] - x[:, sd > 0].mean(0))
    return np.c_[x.mean(0), sd, 1 - within / (len(x) - len(set(labels))) / sd**2, sparseness]


@np.errstate(invalid="ignore", divide="ignore")
def correlated(originals, views):
    a, b = (np.asarray(x, np.float64) - np.asarray(x, np.float64).mean(0) for x in (originals, views))
    return (a * b).sum(0) / np.sqrt((a * a).sum(0) * (b * b).sum(0))


def agree(found, expected, error=1e-4):
    np.testing.assert_allclose(np.asarray(found, float), expected, rtol=error, atol=error)


def responses_of(network, images, layer):
    """Both responses of one layer, taken from its plain output."""
    output = network(images)[layer].double()
    if output.ndim == 3:  # the tiny ViT has three leading tokens and a grid of 4 × 4
        tokens = output[:, 3:] - output[:, 3:].mean(2, keepdim=True)
        output = (tokens / (tokens.std(2, keepdim=True, correction=0) + 1e-6)).mT.unflatten(2, (4, 4))
    if output.ndim == 2:
        return {"pooled": output}
    return {"pooled": output.mean((2, 3)), "centre": output[:, :, output.shape[2] // 2, output.shape[3] // 2]}


def check_run(results, photos, label, build, size):
    network = FrozenBackbone(build(), size=size, layers=results.channels.query("model == @label")["layer"].unique())
    images = torch.cat([batch.images for batch in StimulusModule(photos, network.preprocessing).test_dataloader()])
    viewer = Viewer(views_of(TRANSFORMS), "mirror", 0)
    for layer in (layer.name for layer in network.layers):
        originals = responses_of(network, images, layer)
        rows, of_views = (
            table[(table["model"] == label) & (table["layer"] == layer)]
            for table in (results.channels, results.channel_tolerance)
        )
        assert list(rows["response"].unique()) == list(originals)
        for position, (response, values) in enumerate(originals.items()):
            own = rows[rows["response"] == response]
            agree(own[COLUMNS], described(values, LABELS))
            assert own["channel"].tolist() == list(range(values.shape[1]))
            assert own["fit_score"].isna().all()
            strongest = results.arrays_of(label, "", layer)["strongest_images"][position, :, 0]
            assert strongest.tolist() == np.where(values.std(0) > 0, values.argmax(0), -1).tolist()
            for number, view in enumerate(viewer.views):
                changed = responses_of(network, viewer(images, range(len(images)), number), layer)[response]
                own = of_views[(of_views["response"] == response) & (of_views["transform"] == view.transform)]
                agree(own["r"], correlated(values, changed))


MODELS = [
    {"model": CNN, "label": "cnn", "size": "18x24", "layers": ["pool", "relu2", "head"]},
    {"model": CNN.replace(":cnn", ":vit"), "label": "vit", "size": 16},
]


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_every_column_for_a_cnn_and_a_vit(run, photos, ranks):
    how = {"measures": "channels", "transforms": TRANSFORMS, "batch_size": 4, "no_figures": True}
    results = run(models=MODELS, stimuli=photos, ranks=ranks, **how)
    check_run(results, photos, "cnn", nets.cnn, (18, 24))
    check_run(results, photos, "vit", nets.vit, 16)
    headers = [(results.path / f"{name}.csv").read_text().split("\n")[0] for name in ("channels", "channel_tolerance")]
    assert headers == [
        "model,layer,depth,response,channel,mean,sd,selectivity,kurtosis,fit_score",
        "model,layer,depth,response,channel,transform,level,r,gain",
    ]


def test_over_several_passes_and_after_a_resume(run, photos, tmp_path, monkeypatch):
    from invariscope.measures.channels.measure import Channels
    from invariscope.pipeline.execute import _Passes

    usual_footprint, usual_pass, n_passes = Channels.footprint, _Passes._run_pass, []

    def large(*arguments):
        from dataclasses import replace

        return replace(usual_footprint(*arguments), table=30_000_000)

    def stopped(*arguments):
        n_passes.append(1)
        if len(n_passes) == 2:
            raise KeyboardInterrupt
        usual_pass(*arguments)

    monkeypatch.setattr(Channels, "footprint", large)
    monkeypatch.setattr(_Passes, "_run_pass", stopped)
    how = {"models": MODELS[:1], "stimuli": photos, "measures": "channels", "transforms": TRANSFORMS, "memory": "50MB"}
    with pytest.raises(KeyboardInterrupt):
        run(**how, out=tmp_path / "out")
    with pytest.warns(Notice, match="Going on"):
        results = run(**how, out=tmp_path / "out")
    assert len(n_passes) > 3
    check_run(results, photos, "cnn", nets.cnn, (18, 24))


def test_a_run_that_is_extended_by_a_view_equals_one_run(run, photos):
    how = {"models": MODELS[:1], "stimuli": photos, "measures": "channels"}
    first, whole = run(**how, transforms=TRANSFORMS[0]), run(**how, transforms=TRANSFORMS)
    extended = run(extend=True, out=first.path, transforms=TRANSFORMS[1])
    pd.testing.assert_frame_equal(extended.channel_tolerance, whole.channel_tolerance, atol=1e-6)
    pd.testing.assert_frame_equal(extended.channels, whole.channels, atol=1e-6)


def streamed(responses, views, codes, batch_size):
    """Feed (images, channels) responses, and those to one view, in groups as a run does. Give both tables."""
    design = Design(
        list(map(str, range(len(codes)))), list(map(str, range(max(codes) + 1))), codes, views=[View("flip", None)]
    )
    measure, layer = make_measure("channels"), Layer("x", Point(""), Layout("NC"), (1, responses.shape[1]))
    accumulator, steps = (
        measure.accumulator(design, 1, (0, 1), False),
        grouped_batches_of_rank(design.groups, batch_size, 0, 1),
    )
    for group in range(design.groups.max() + 1):
        for view, values in ((None, responses), (0, views)):
            for rows, part in (step for step in steps if step[1].group == group):
                batch = torch.from_numpy(values[rows])[:, None], torch.tensor(rows), torch.from_numpy(codes[rows])
                accumulator.update(*batch, part._replace(view=view))
    states = {name: state.values for name, state in accumulator.on_host().items()}
    return map(pd.DataFrame, measure.finish(states, layer, "", design).tables.values())


@given(st.integers(6, 150), st.integers(1, 40), st.sampled_from([(0, 1), (1000, 0.01), (-3e5, 20)]), st.integers(0, 99))
def test_the_sums_are_right_for_any_batches_and_a_large_mean(count, batch_size, scale, seed):
    rng = np.random.default_rng(seed)
    codes = np.r_[0, 1, 2, rng.choice(3, count - 3, p=[0.7, 0.2, 0.1])]
    signal = rng.standard_t(3, (count, 4)) + codes[:, None] * [0, 1, 0, 3]
    originals, views = (np.float32(scale[0] + scale[1] * x) for x in (signal, 5 + signal + rng.normal(size=(count, 4))))
    channels, tolerance = streamed(originals, views, codes, batch_size)
    agree(channels[COLUMNS], described(originals, codes), 1e-8)
    agree(tolerance["r"], correlated(originals, views), 1e-8)


def test_selectivity_is_zero_with_nothing_to_find_and_else_the_true_share():
    rng, codes = np.random.default_rng(0), np.repeat([0, 1, 2, 3], [30, 6, 3, 1])
    noise = np.float32(rng.normal(size=(40, 4000)))
    selectivity = next(streamed(noise, noise, codes, 16))["selectivity"]
    assert abs(selectivity.mean()) < 3 * selectivity.sem()
    codes = np.repeat([0, 1], [900, 300])
    responses = np.float32(rng.normal(size=(1200, 200)) + 2 * codes[:, None])
    explained = 4 * 0.75 * 0.25
    close(next(streamed(responses, responses, codes, 64))["selectivity"].mean(), explained / (1 + explained), 0.005)


def test_constant_channels_are_nan_and_counted_in_one_notice(run, photos):
    network = nets.cnn()
    network.conv1.weight.data[:2] = 0
    with pytest.warns(Notice) as notices:
        results = run(
            model=network, size=16, stimuli=photos, layers=["conv1", "norm"], measures="channels", transforms="flip"
        )
    (notice,) = [str(each.message) for each in notices if "constant" in str(each.message)]
    assert "conv1 (2 pooled, 2 centre), norm (2 pooled, 2 centre)" in notice
    dead = results.channels["channel"] < 2
    assert (results.channels["sd"][dead] == 0).all()
    assert results.channels[dead][COLUMNS[2:]].isna().all(axis=None)
    assert results.channel_tolerance["r"].isna().equals(results.channel_tolerance["channel"] < 2)


def test_selectivity_is_empty_without_categories_and_tolerance_without_views(run):
    results = run(model=CNN, size=8, stimuli=np.random.default_rng(0).random((5, 8, 8, 3)), measures="channels")
    assert results.channel_tolerance.empty
    assert not (results.path / "channel_tolerance.csv").exists()
    assert {line.split(",")[7] for line in (results.path / "channels.csv").read_text().splitlines()[1:]} == {""}
    assert "channel-sparseness" in " ".join(results.figures())


def test_the_callback_on_a_users_loader():
    network, images, labels = nets.cnn().eval(), torch.rand(9, 3, 16, 16), torch.tensor([0, 0, 1, 1, 1, 1, 2, 2, 2])
    callback = ChannelsCallback(network, find_layers(network, (16, 16), "relu1"), n_categories=3)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(images, labels), 4)
    lightning.Trainer(callbacks=[callback], **QUIET).test(Listened(network), loader, verbose=False)
    pooled = pd.DataFrame(callback.history).query("response == 'pooled'")
    agree(pooled[COLUMNS], described(network[:3](images).mean((2, 3)).detach(), labels.numpy()))
    assert callback.tolerance.empty


def test_the_charts_show_the_untrained_twin_and_the_lists_mark_sparse_channels(run):
    images = np.random.default_rng(0).random((60, 8, 8, 3)) * [0.5, 0.5, 0.01]
    images[7, :, :, 2] = 1
    how = {"size": 8, "stimuli": images, "measures": "channels", "transforms": "noise:0.1"}
    sections = {section.title: section for section in Report.of_runs([run(model="pixels", **how)]).sections}
    browser = sections["One channel at a time"].chart_choices[0].chart
    assert [sorted(channels) for _, channels in browser.lists[:2]] == [[0, 1, 2], [0, 1, 2]]
    assert browser.doubts == ["", "", "a kurtosis above 40"]
    assert "A star marks a channel with a kurtosis above 40" in browser.caption
    assert browser.pictures[int(browser.strongest[2, 0])][0] == "7"

    results = invariscope.load(run(model=CNN, label="net", layers="conv2", controls=True, **how).path)
    chart = (
        next(t for t in Report.of_runs([results]).sections if t.title == "Tolerance of single channels")
        .figures[0]
        .charts[0]
    )
    pooled = results.channel_tolerance.query("response == 'pooled'").assign(inverse=lambda rows: 1 / rows["gain"])
    medians = pooled[["r", "gain", "inverse"]].min(axis=1).groupby(pooled["model"]).median()
    dots = {curve.label: curve.y[0] for curve in chart.curves if not curve.style.fill}
    assert dots == pytest.approx(medians[["net", "net+random"]].to_dict())


def test_a_view_that_changes_no_image_is_in_no_figure_of_channels_and_not_in_the_answer(run):
    how = {"model": CNN, "size": 8, "stimuli": np.random.default_rng(0).random((9, 8, 8)), "measures": "channels"}

    def summaries(*transforms):
        report = Report.of_runs([run(**how, layers="conv2", transforms=list(transforms))])
        figures = next(
            section for section in report.sections if section.title == "Tolerance of single channels"
        ).figures
        curves = [curve.y.tolist() for figure in figures for chart in figure.charts for curve in chart.curves]
        return curves, next(each for each in report.answer.questions if "channels" in each.text)

    curves, question = summaries("flip")
    assert curves
    assert question.header[-1] == "flip"
    assert summaries("grey", "flip") == (curves, question)
    assert not summaries("grey")[0]


def test_a_detector_that_a_turn_silences_is_not_called_tolerant(run):
    edges = torch.nn.Conv2d(3, 2, (1, 2), bias=False)
    edges.weight.data = torch.tensor([[1.0, -1], [-1, 1]]).view(2, 1, 1, 2).repeat(1, 3, 1, 1)
    rng = np.random.default_rng(0)
    stripes = rng.uniform(-0.4, 0.4, (40, 1, 16)) + rng.uniform(-0.02, 0.02, (40, 16, 16))
    pictures = 0.5 + rng.uniform(0.2, 1, (40, 1, 1)) * stripes
    how = {
        "size": 16,
        "layers": "1",
        "measures": "channels",
        "transforms": "rotate:90",
        "mean": [0] * 3,
        "std": [1] * 3,
    }
    results = run(model=torch.nn.Sequential(edges, torch.nn.ReLU()), label="edges", stimuli=pictures, **how)
    before, after = (
        (-np.diff(each, axis=2)).clip(0).mean((1, 2)) for each in (pictures, np.rot90(pictures, 1, (1, 2)))
    )
    row = results.channel_tolerance.iloc[0]
    close(row[["r", "gain"]], [np.corrcoef(before, after)[0, 1], after.std() / before.std()], 1e-4)
    assert row["r"] > 0.7
    median = results.channel_tolerance.query("response == 'pooled'")["gain"].median()
    assert Report.of_runs([results]).answer.questions[-1].rows[0][-1] == f"{median:.2f}"
    lines = results.figure("channel-tolerance-edges-pooled").axes[0].lines
    assert max(max(line.get_ydata()) for line in lines) < 0.1
