"""The course of a run: what is safe when, its identity, and what it says of its device."""

import copy
import functools
import json
import shutil

import nets
import pytest
import torch
from helpers import PIXELS, S4_R, TESTS, close

import invariscope
from invariscope import InputError, Notice
from invariscope.models import find_layers
from invariscope.store import older
from invariscope.store.identity import conflicts, differences, results_in


def test_a_figure_that_fails_leaves_a_finished_run(s4, tmp_path, monkeypatch, cli):
    with monkeypatch.context() as patch, pytest.warns(Notice, match="numbers are saved.*invariscope report"):
        patch.setattr("invariscope.report.runs.matrix_section", lambda *arguments: 1 / 0)
        invariscope.run(model="pixels", size=2, stimuli=s4, out=tmp_path / "out")
    close(invariscope.load(tmp_path / "out").correlation(*PIXELS), S4_R)
    assert not (tmp_path / "out/unfinished").exists()
    assert (tmp_path / "out/invariance.csv").exists()
    cli("report", "out")
    assert (tmp_path / "out/report.html").exists()


def test_no_figures(cli, s4, tmp_path):
    flags = ("--model", "pixels", "--size", 2, "--stimuli", s4, "--accelerator", "cpu", "--out", "out")
    assert "Running on the CPU" in cli("run", *flags, "--no-figures")
    assert not {"figures", "report.html"} & {path.name for path in (tmp_path / "out").iterdir()}


@pytest.mark.parametrize("cause", ["The NVIDIA driver on your system is too old", "no kernel image is available"])
def test_a_gpu_that_is_counted_and_cannot_compute_is_passed_over(pixels, s4, monkeypatch, cause):
    def ones(*shape, device=None, usual=torch.ones, **more):
        if device is not None and torch.device(device).type == "cuda":
            raise RuntimeError(cause)
        return usual(*shape, device=device, **more)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (7, 0))
    monkeypatch.setattr(torch, "ones", ones)
    with pytest.warns(Notice, match=f"(?s)GPU that it cannot use.*{cause}.*pip install.*cu126"):
        results = pixels(s4, accelerator="auto")
    assert results.info["accelerator"] == "cpu"
    close(results.correlation(*PIXELS), S4_R)
    with pytest.raises(InputError, match=f"(?s){cause}.*pip install"):
        pixels(s4, accelerator="gpu")


def test_a_network_may_use_cudnns_flags_and_no_operation_is_left_in_tf32(run, s4):
    seen = set()

    class Network(torch.nn.Conv2d):
        def forward(self, images):
            seen.update(part.fp32_precision for part in (torch.backends.cudnn.conv, torch.backends.cudnn.rnn))
            with torch.backends.cudnn.flags(enabled=False):
                return super().forward(images)

    assert len(run(model=Network(3, 4, 1), stimuli=s4, size=2).invariance) == 2
    assert "tf32" not in seen
    assert torch.backends.cudnn.allow_tf32


def test_a_missing_key_is_a_difference(pixels, s4):
    identity = pixels(s4).info["identity"]
    assert list(identity) == ["stimuli", "models", "results"]
    assert not differences(identity, identity)
    for path in (
        ["stimuli"],
        ["models", "pixels"],
        ["results", "pixels"],
        ["results", "pixels", "variance", "settings"],
    ):
        for key in functools.reduce(dict.get, path, identity).keys() - {"layers"}:
            lacking = copy.deepcopy(identity)
            del functools.reduce(dict.get, path, lacking)[key]
            assert differences(lacking, identity)
            assert differences(identity, lacking)


def test_a_models_key_has_all_its_weights_and_each_result_has_a_key(run, s4):
    other_head = nets.cnn()
    other_head.head.bias.data += 1
    early, late, other = (
        run(model=model, label="net", stimuli=s4, size=8, layers=layer, features="raw", transforms="flip").info[
            "identity"
        ]
        for model, layer in ((nets.cnn(), "conv1"), (nets.cnn(), "conv2"), (other_head, "conv1"))
    )
    assert not conflicts(early, late)
    assert differences(early, late) == ["net's layers (['conv1'] there, ['conv2'] here)"]
    assert conflicts(early, other) == ["net's weights"]
    assert [key[3:] for key in results_in(early) if key[:3] == ("net", "conv1", "raw")] == [
        ("invariance", None),
        ("correlation", None),
        ("tolerance", None),
        ("tolerance", ("flip", None)),
        ("dimension", None),
    ]


FORMAT_2 = {"layers": "B1", "transforms": ["shift:1", "flip"], "save_features": "pooled"}
FORMAT_2 |= {"measures": ["invariance", "correlation", "variance", "spectrum"]}


@pytest.mark.parametrize(
    ("version", "options", "more"),
    [
        (1, {}, []),
        (2, FORMAT_2, []),
        (2, FORMAT_2 | {"transforms": "flip"}, ["tiny-vit's transforms"]),
        (2, FORMAT_2 | {"save_features": None}, ["--measures"]),
        (2, FORMAT_2 | {"layers": ["embed", "B1"], "seed": 1}, ["--seed", "tiny-vit's layers"]),
    ],
)
def test_the_identity_of_an_older_format_is_still_understood(run, version, options, more):
    saved = json.loads((TESTS / f"fixtures/run-format-{version}/run.json").read_text())["identity"]
    identity = run(model=nets.vit(), label="tiny-vit", size=16, per_category=2, **options).info["identity"]
    # Processors draw other last bits of the weights, so the saved digest stands in for theirs.
    weights = saved["tiny-vit's weights"] if version == 1 else saved["models"]["tiny-vit"]["weights"]
    for digest, changed in ((weights, []), ("other", ["tiny-vit's weights"])):
        stored = older.with_three_keys(saved, identity, {"tiny-vit": digest}.get)
        assert [change.partition(" (")[0] for change in differences(stored, identity)] == [
            "the stimuli's content",
            "the stimuli's names, order or categories",
            *changed,
            *more,
        ]


def test_a_run_that_format_1_left_unfinished_is_refused_with_the_reason(pixels, s4, tmp_path):
    work = tmp_path / "old/unfinished"
    (work / "model-0/pass-1").mkdir(parents=True)
    saved = json.loads((TESTS / "fixtures/run-format-1/run.json").read_text())["identity"]
    (work / "identity.json").write_text(json.dumps(saved))
    with pytest.raises(InputError, match="earlier release left unfinished"):
        pixels(s4, out=work.parent)
    shutil.rmtree(work)
    close(pixels(s4, out=work.parent).correlation(*PIXELS), S4_R)


def test_tokens_know_their_grid_unless_they_are_out_of_order():
    class Tokens(torch.nn.Module):
        def __init__(self, by_column):
            super().__init__()
            self.embed, self.by_column = torch.nn.Conv2d(3, 5, 4, 4), by_column

        def forward(self, images):
            maps = self.embed(images)
            return (maps.transpose(2, 3) if self.by_column else maps).flatten(2).transpose(1, 2)

    assert [find_layers(Tokens(flag), (16, 28), "output")[0].layout.grid for flag in (False, True)] == [(4, 7), None]
    assert {layer.layout.grid for layer in find_layers(nets.vit(), (16, 16))} == {(4, 4)}
