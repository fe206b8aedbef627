"""`metamers`: its numbers, measured again in float64 from the saved files, and how the job behaves."""

import itertools
import json
import os
import signal

import nets
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CNN, close, contents
from PIL import Image
from processes import Forked

import invariscope
from invariscope import InputError, Notice
from invariscope.engine import FrozenBackbone, synthesis
from invariscope.report.page.stored import load_page

MODELS = [
    {"model": CNN, "label": "cnn", "size": "12x20", "layers": ["relu1", "relu2"]},
    {"model": CNN.replace(":cnn", ":vit"), "label": "vit", "size": 16},
]
ONE = {"model": CNN, "label": "cnn", "size": 16, "layers": ["relu1", "relu2"]}


@pytest.fixture
def grow(photos, tmp_path):
    folders = (tmp_path / f"out{n}" for n in itertools.count())
    usual = {"stimuli": photos, "per_category": 1, "steps": 5, "no_figures": True, "accelerator": "cpu"}
    return lambda **options: invariscope.metamers(**{"out": next(folders)} | usual | options)


@pytest.fixture(scope="module")
def grown(photos, tmp_path_factory):
    how = {"features": ["raw", "pooled"], "per_category": 1, "starts": 2, "steps": 60, "accelerator": "cpu"}
    return invariscope.metamers(models=MODELS, stimuli=photos, out=tmp_path_factory.mktemp("metamers") / "a", **how)


def pictures(folder, paths, size=None, resample=None):
    opened = [Image.open(folder / path) for path in paths]
    assert {picture.mode for picture in opened} == {"RGB"}
    arrays = [np.array(picture.resize(size[::-1], resample) if size else picture) for picture in opened]
    return torch.tensor(np.array(arrays)).permute(0, 3, 1, 2).double() / 255


def in_float64(label):
    build, size, layers = (
        (nets.cnn, (12, 20), ["relu1", "relu2"]) if label == "cnn" else (nets.vit, 16, ["embed", "B?"])
    )
    return FrozenBackbone(build(), size=size, layers=[*layers, "logits"]).double()


def test_every_number_is_that_of_the_saved_files(grown):
    assert (
        ",".join(grown.metamers)
        == "model,features,layer,depth,id,start,path,error,nearest,matched,r,pixel_r,steps,same_label,first_error"
    )
    for (label, kind, layer), rows in grown.metamers.groupby(["model", "features", "layer"]):
        network, own = in_float64(label), grown.originals[grown.originals["model"] == label]
        images, metamers = pictures(grown.path, own["path"]), pictures(grown.path, rows["path"])
        targets, found = (
            (network(x)[layer].flatten(1) if kind == "raw" else network.features(x, layer, kind)).numpy()
            for x in (images, metamers)
        )
        which = [own["id"].tolist().index(name) for name in rows["id"]]
        errors = np.linalg.norm(found - targets[which], axis=1) / np.linalg.norm(targets[which], axis=1)
        others = np.linalg.norm(targets[:, None] - targets, axis=2) / np.linalg.norm(targets, axis=1)[:, None]
        nearest = np.sort(others)[which, 1]
        close(rows[["error", "nearest"]], np.c_[errors, nearest], 1e-4)
        assert rows["matched"].tolist() == (errors < nearest / 2).tolist()
        assert len(rows) == 8
        close(rows["r"], [np.corrcoef(a, b)[0, 1] for a, b in zip(found, targets[which], strict=True)], 1e-4)
        close(
            rows["pixel_r"],
            [np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in zip(metamers, images[which], strict=True)],
            1e-4,
        )
        tops = [network(x)["logits"].argmax(1) for x in (metamers, images[which])]
        assert rows["same_label"].tolist() == (tops[0] == tops[1]).tolist()
    assert grown.metamers["matched"].mean() > 0.7


def test_each_model_judges_every_models_matched_pictures(grown):
    assert ",".join(grown.transfer) == "model,features,layer,depth,judge,identified,ci_low,ci_high,same_label,n_matched"
    assert len(grown.transfer) == 2 * len(grown.metamers) / 8
    judged_at = {"cnn": FrozenBackbone(nets.cnn(), size=16).layers[-1].name, "vit": "B2"}
    for row in grown.transfer.query("n_matched > 0").itertuples():
        judge = FrozenBackbone(
            getattr(nets, row.judge)(),
            size=(12, 20) if row.judge == "cnn" else 16,
            layers=[judged_at[row.judge], "logits"],
        )
        how = judge.preprocessing.size, Image.Resampling[judge.preprocessing.resample.upper()]
        rows = grown.metamers.query(
            "model == @row.model and features == @row.features and layer == @row.layer and matched"
        )
        own = grown.originals.query("model == @row.model")
        images, metamers = (pictures(grown.path, table["path"], *how) for table in (own, rows))
        which = [own["id"].tolist().index(name) for name in rows["id"]]
        features = [judge.double().features(x, judged_at[row.judge], "pooled") for x in (metamers, images)]
        r = np.corrcoef(*features)[: len(rows), len(rows) :]
        assert row.identified == pytest.approx((r < r[range(len(rows)), which][:, None]).sum(1).mean() / 3)
        tops = [judge(x)["logits"].argmax(1) for x in (metamers, images[which])]
        assert row.same_label == pytest.approx((tops[0] == tops[1]).double().mean())
        assert row.n_matched == len(rows)


def test_the_sheets_the_methods_and_drawing_again(grown, cli):
    assert {"metamers-cnn-raw", "metamers-vit-pooled", "transfer-vit"} <= {
        path.stem for path in grown.path.glob("figures/*")
    }
    assert "weaker test" in grown.methods
    assert "feather2023" in (grown.path / "references.bib").read_text()
    sheet = load_page(grown.path, {}).sections[0].chart_choices[1].chart
    first = grown.metamers.query("model == 'cnn' and features == 'raw' and id == 'a/0.png' and start == 0")
    assert [each.pixels for each in sheet.rows[0][1][1:]] == [
        (grown.path / path).read_bytes() for path in first["path"]
    ]
    assert f"error {first['error'].iloc[0]:.3f}" in sheet.rows[0][1][1].caption
    assert "A picture is matched if" in cli("report", grown.path, "--out", "again")


def test_after_one_step_nothing_is_matched_or_judged(grow):
    with pytest.warns(Notice, match="not matched.*more steps"):
        found = grow(**ONE, steps=1, per_category=None)
    assert not found.metamers["matched"].any()
    assert found.transfer["identified"].isna().all()
    assert all(
        each.is_marked
        for _, row in load_page(found.path, {}).sections[0].chart_choices[0].chart.rows
        for each in row[1:]
    )


def test_noise_that_the_search_has_hardly_moved_is_not_matched(grow):
    images = np.array([np.full((8, 8, 3), level) for level in (200, 0)], np.uint8)
    row = grow(model="pixels", size=8, stimuli=images, per_category=None, steps=1).metamers.iloc[0]
    assert row["first_error"] / 2 < row["error"] < row["nearest"] / 2
    assert not row["matched"]


def test_no_picture_is_matched_if_no_other_stimulus_has_finite_features(grow):
    class NotOfBlack(torch.nn.Module):
        def forward(self, images):
            return images / images.mean((1, 2, 3), keepdim=True)

    images = np.stack([np.random.default_rng(0).random((8, 8, 3)), np.zeros((8, 8, 3))])
    network = torch.nn.Sequential(NotOfBlack(), torch.nn.Conv2d(3, 4, 3))
    with pytest.warns(Notice, match="2 pictures cannot be matched.*finite features"):
        found = grow(model=network, size=8, mean=0, std=1, layers="1", stimuli=images, per_category=None, steps=1)
    assert not found.metamers["matched"].any()
    assert found.metamers["nearest"].isna().all()


def test_metamers_of_fitted_neurons(grow, run, photos, tmp_path):
    results = run(model=CNN, size=16, stimuli=photos, layers="relu2", save_features="pooled")
    neurons = results.features(CNN, "pooled", "relu2") @ np.random.default_rng(0).normal(size=(9, 4))
    fitted = invariscope.encode(
        results, brain=neurons, ids="run", folds=2, save_model=True, no_figures=True, out=tmp_path / "fit"
    )
    found = grow(model=fitted.path, steps=100)
    assert set(found.metamers["layer"]) == {"units"}
    assert found.metamers["matched"].all()


def test_with_one_stimulus_and_no_logits_those_cells_are_empty(grow):
    found = grow(model=nets.cnn()[:-3], size=16, categories="a", no_figures=False)
    assert found.metamers[["nearest", "matched", "same_label"]].isna().all(axis=None)
    assert found.metamers["error"].notna().all()
    assert (found.path / "report.html").exists()


@pytest.mark.parametrize(
    "other",
    [{"batch_size": 1}, {"memory": "1MB"}, pytest.param({"devices": 2, "batch_size": 2}, marks=pytest.mark.slow)],
)
def test_batches_and_devices_change_nothing(grow, other):
    usual, found = (grow(**ONE, categories=list("abc"), starts=3, **how) for how in ({}, other))
    assert found.metamers["path"].tolist() == usual.metamers["path"].tolist()
    assert len(found.metamers) == 18
    close(found.metamers[["error", "nearest"]], usual.metamers[["error", "nearest"]], 1e-3)


def test_the_noise_depends_only_on_the_seed_the_image_and_the_start(grow):
    def first_step(**options):
        found = grow(**ONE | {"layers": "relu1"}, steps=1, **options)
        return {(row.id, row.start): (found.path / row.path).read_bytes() for row in found.metamers.itertuples()}

    usual, fewer, other_seed = first_step(starts=2), first_step(categories=["c", "b"]), first_step(seed=1)
    assert fewer.items() < usual.items()
    assert len({*usual.values(), *other_seed.values()}) == 12


def test_a_picture_stops_when_its_error_stops_falling(grow):
    found = grow(model="pixels", size=8, steps=2000).metamers
    assert (found["steps"] <= 300).all()
    assert not found["error"].any()


class Silent(torch.nn.Module):
    """Its last layer has a unit that is silent on all noise, so that no gradient can wake it."""

    def __init__(self):
        super().__init__()
        self.early, self.late = torch.nn.Conv2d(3, 3, 1), torch.nn.Conv2d(3, 3, 3, 2, 1)
        self.early.weight.data, self.early.bias.data = torch.eye(3)[..., None, None], torch.zeros(3)
        self.late.weight.data = (
            torch.eye(3)[..., None, None] * torch.tensor([0.01, 0.01, 1.0])[:, None, None, None] * torch.ones(3, 3)
        )
        self.late.bias.data = torch.tensor([1.0, 1.0, -16])
        self.wake = torch.nn.ReLU()

    def forward(self, images):
        return self.wake(self.late(self.early(images)))


@pytest.mark.parametrize("kind", ["raw", "pooled"])
def test_the_gradient_passes_the_matched_layers_relu_and_no_other(kind):
    backbone = FrozenBackbone(Silent(), size=8, mean=0, std=0.5, layers=["wake"])
    originals = torch.stack([torch.full((3, 8, 8), 255, dtype=torch.uint8), torch.zeros(3, 8, 8, dtype=torch.uint8)])
    batch = synthesis.Wanted([0], originals[:1], synthesis.starting_noise((8, 8), 0, "a", 0)[None])
    tap = synthesis.Tap(backbone, backbone.layers[0], kind)
    assert synthesis.Synthesis(tap, 300, lambda: [originals], lambda _: None).test_step(batch)["error"] < 0.01

    values = torch.tensor([-1.0, 1.0], requires_grad=True)
    synthesis.let_gradient_pass_relu(features := (values.relu() - 2).relu_().clone()[None].flatten(1))
    assert torch.autograd.grad(features.sum(), values)[0].tolist() == [0, synthesis.SILENT_SLOPE]


def test_cudnn_is_off_while_a_recurrent_network_is_differentiated(monkeypatch):
    seen = []

    class Rows(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.after = torch.nn.LSTM(24, 4, batch_first=True), torch.nn.Linear(4, 4)

        def forward(self, pixels):
            seen.append(torch.backends.cudnn.enabled)
            return self.after(self.lstm(pixels.transpose(1, 2).flatten(2))[0][:, -1])

    backbone = FrozenBackbone(Rows(), size=8, mean=0.5, std=0.5, layers=["after"])
    for has_gradient in (True, False):
        backbone.features(torch.rand(1, 3, 8, 8, requires_grad=has_gradient), "after")
    assert seen[-2:] == [False, True]


def test_a_killed_command_keeps_its_finished_pictures_and_the_weights(grow, tmp_path, monkeypatch):
    network, usual, batches = nets.cnn().train(), synthesis.Synthesis.test_step, []
    before = {name: value.clone() for name, value in network.state_dict().items()}

    def counted(self, batch, batch_idx=0):
        if len(batches) == 3 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            raise KeyboardInterrupt
        batches.append(batch.rows)
        found = usual(self, batch)
        assert all(weight.grad is None for weight in self.parameters())
        assert all(torch.equal(value, before[name]) for name, value in self.backbone.network.state_dict().items())
        return found

    how = ONE | {"model": network, "batch_size": 2}
    whole = grow(**how)
    monkeypatch.setattr(synthesis.Synthesis, "test_step", counted)
    with pytest.raises(KeyboardInterrupt):
        grow(**how, out=tmp_path / "resumed")
    with pytest.raises(InputError, match=r"another, unfinished run.*--steps"):
        grow(**how, steps=6, out=tmp_path / "resumed")
    resumed = grow(**how, out=tmp_path / "resumed")
    pd.testing.assert_frame_equal(resumed.metamers, whole.metamers)
    assert len(batches) == 4
    assert network.training
    assert not (resumed.path / "unfinished").exists()

    files = contents(resumed.path)
    with pytest.warns(Notice, match="Nothing was computed again"):
        grow(**how, out=resumed.path)
    assert contents(resumed.path) == files
    (lost := resumed.path / resumed.metamers["path"][0]).unlink()
    grow(**how, out=resumed.path)
    assert lost.read_bytes() == files[lost]


@pytest.mark.slow
def test_pictures_outlive_a_process_that_the_system_kills(grow, photos, tmp_path, capsys):
    how = ONE | {"stimuli": photos, "per_category": 1, "steps": 5, "batch_size": 2, "no_figures": True}

    def killed_in_the_second_batch():
        usual = synthesis.Synthesis.test_step
        synthesis.Synthesis.test_step = lambda self, batch, batch_idx: (
            os.kill(os.getpid(), signal.SIGKILL) if batch_idx else usual(self, batch)
        )
        invariscope.metamers(**how, accelerator="cpu", out=tmp_path / "killed")

    assert Forked(killed_in_the_second_batch).end().status == -signal.SIGKILL
    resumed = grow(**how, out=tmp_path / "killed")
    assert "6 metamers to grow of 8" in capsys.readouterr().err
    pd.testing.assert_frame_equal(resumed.metamers, grow(**how).metamers, atol=1e-4)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (torch.detach, "is missing: the network detaches"),
        (torch.round, "is 0 everywhere: the network rounds"),
        (lambda x: x.int().float(), "is missing"),
    ],
)
def test_a_network_without_a_gradient_is_refused(grow, tmp_path, spoil, cause):
    class Spoiled(torch.nn.Module):
        def forward(self, images):
            return spoil(images)

    with pytest.raises(InputError, match=cause):
        grow(model=torch.nn.Sequential(Spoiled(), nets.cnn()), size=16, out=tmp_path / "none")
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"starts": 2000}, "16,000 metamers, which passes the limit of 10,000"),
        ({"steps": 10**6}, "--steps cannot be"),
        ({"memory": "10KB"}, "need at least --memory"),
        ({"transforms": "flip"}, "no option 'transforms'"),
        ({"features": "cls"}, "no cls features"),
    ],
)
def test_refusals(grow, options, message):
    with pytest.raises(InputError, match=message):
        grow(**ONE | options)


def test_the_command_says_its_work_first_and_keeps_users_text_out_of_paths(cli, photos, tmp_path):
    flags = ["--model", CNN, "--size", 16, "--stimuli", photos, "--per-category", 1, "--layers", "relu1", "--steps", 2]
    dry = cli("metamers", *flags, "--dry-run")
    assert dry.startswith("4 metamers to grow")
    assert not list(tmp_path.iterdir())
    printed = cli("metamers", *flags, "--label", "../<b>", "--no-figures", "--out", "m")
    assert f"{dry.splitlines()[0]}\nRunning on" in printed
    assert [path.name for path in tmp_path.iterdir()] == ["m"]
    assert all(".." not in name for name in json.loads((tmp_path / "m/metamers.json").read_text())["files"])
    assert "holds an analysis or metamers" in cli("decode", "m", status=2)
    assert "whose report this would replace" in cli("run", "--model", "pixels", "--out", "m", status=2)
