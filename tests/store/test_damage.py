"""A run measures what it says, whatever happens to its inputs and its files."""

import os
import shutil

import nets
import numpy as np
import pytest
import timm
import torch
from helpers import CNN, close, contents, same_results

import invariscope
from invariscope import InputError, Notice

HARMS = {
    "cut": lambda path: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path: os.truncate(path, 0),
    "deleted": lambda path: path.unlink(),
}


def stopped(monkeypatch, **options):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("invariscope.pipeline.run.publish", lambda *arguments: (_ for _ in ()).throw(KeyboardInterrupt))
        invariscope.run(**options)
    return options["out"]


def each_harmed(folder, tmp_path):
    for number, name in enumerate(sorted(path.relative_to(folder) for path in contents(folder))):
        for how, harm in HARMS.items():
            copy = shutil.copytree(folder, tmp_path / f"{how}{number}")
            harm(copy / name)
            yield copy, name


def test_each_file_of_an_unfinished_run_harmed_in_turn(pixels, photos, tmp_path, monkeypatch):
    options = {
        "model": "pixels",
        "size": 160,
        "stimuli": photos,
        "memory": "7.5MB",
        "no_figures": True,
        "measures": "correlation",
    }
    folder, whole = (
        stopped(monkeypatch, **options, out=tmp_path / "first"),
        invariscope.run(**options, out=tmp_path / "whole"),
    )
    assert 1 < len(list(folder.glob("*/*/pass-*"))) < 5
    for copy, _ in each_harmed(folder, tmp_path):
        resumed = invariscope.run(**options, out=copy)
        same_results(resumed, whole, 1e-9)
        assert resumed.info["plan"]["pixels"]["passes"] <= 1


def test_a_pass_that_is_altered_doubled_or_another_runs_is_never_used(pixels, photos, tmp_path, monkeypatch):
    options = {"model": "pixels", "size": 8, "stimuli": photos, "no_figures": True}
    whole = invariscope.run(**options, out=tmp_path / "whole")
    (foreign,) = stopped(monkeypatch, **options, fit="crop", out=tmp_path / "other").glob("*/*/pass-*")

    def zeroed(own):
        path = next(own.glob("*products.npy"))
        np.save(path, np.load(path) * 0)

    harms = [
        zeroed,
        lambda own: shutil.copytree(own, own.with_name("pass-copy")),
        lambda own: shutil.copytree(foreign, own, dirs_exist_ok=True),
    ]
    for number, harm in enumerate(harms):
        harm(*stopped(monkeypatch, **options, out=tmp_path / f"{number}").glob("*/*/pass-*"))
        with pytest.warns(Notice, match="is not used"):
            same_results(invariscope.run(**options, out=tmp_path / f"{number}"), whole, 1e-9)


@pytest.mark.slow
def test_each_file_of_a_finished_run_harmed_in_turn(cli, s4, tmp_path, monkeypatch):
    monkeypatch.setattr("invariscope.report.runs.all_measure_reports", list)  # two figures are enough
    words = ("run", "--model", "pixels", "--size", 2, "--stimuli", s4, "--out")
    cli(*words, "whole")
    whole = tmp_path / "whole"
    for copy, name in each_harmed(whole, tmp_path):
        if name.name == "run.json":
            assert "run.json" in cli(*words, copy, status=2)
            continue
        if name.name == "results.h5":
            assert "results.h5" in cli("report", copy, status=2)
        cli(*words, copy)
        same_results(invariscope.load(copy), invariscope.load(whole), 0)
        if name.suffix in (".csv", ".yaml", ".png"):
            assert (copy / name).read_bytes() == (whole / name).read_bytes()
        assert len(contents(copy)) == len(contents(whole))
        assert all(contents(copy).values())


def test_an_edited_table_is_noticed_and_kept(pixels, s4):
    path = pixels(s4).path
    before = (path / "invariance.csv").read_text()
    (path / "invariance.csv").write_text("mine")
    with pytest.warns(Notice, match=r"invariance\.csv in .* changed"):
        invariscope.load(path)
    pixels(s4, out=path)
    assert [(path / name).read_text() for name in ("invariance.csv", "invariance.csv.1.bak")] == [before, "mine"]


@pytest.mark.parametrize("source", ["files", "array", "weights"])
def test_an_input_that_changes_during_a_run_is_refused_by_name(run, photos, tmp_path, monkeypatch, source):
    stimuli = shutil.copytree(photos, tmp_path / "in")
    np.save(tmp_path / "x.npy", images := np.random.default_rng(0).integers(0, 256, (4, 8, 8), np.uint8))
    torch.save(nets.cnn().state_dict(), tmp_path / "w.pt")
    change, name = {
        "files": (lambda: shutil.copy(stimuli / "a/0.png", stimuli / "c/7.png"), r"7\.png has changed"),
        "array": (lambda: np.save(tmp_path / "x.npy", images[[0, 1, 2, 0]]), "Image 3 of .* has changed"),
        "weights": (
            lambda: torch.save({key: 2 * value for key, value in nets.cnn().state_dict().items()}, tmp_path / "w.pt"),
            "weights of .* have changed",
        ),
    }[source]
    monkeypatch.setattr("invariscope.pipeline.job.say", lambda message: change())
    with pytest.raises(InputError, match=name):
        run(
            model=CNN,
            weights=tmp_path / "w.pt",
            controls=True,
            size=16,
            stimuli=tmp_path / "x.npy" if source == "array" else stimuli,
        )


def test_the_record_has_the_background_and_the_tokens_left_out(run, photos):
    info = run(model=nets.vit(), stimuli=photos, size=16).info
    assert info["stimuli"]["background"] == 128
    assert info["models"][0]["layers"]["B1"] == {"layout": "NTC+cls+2", "leading_tokens": 3, "patches": 16}


class Odd(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize("draw", [lambda: float(torch.rand(())), np.random.random])
def test_rare_randomness_is_refused(run, photos, draw):
    with pytest.raises(InputError, match="random numbers"):
        run(model=torch.nn.Sequential(Odd(lambda x: x * (1 + (draw() > 0.9999)))), layers="0", stimuli=photos, size=8)


def test_a_network_that_fails_on_a_real_batch_is_named(run, photos):
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), Odd(lambda x: x * torch.ones(3, 1, 1, 1)[: len(x)]))
    with pytest.raises(InputError, match=r"module '1'.*\(11, 3, 8, 8\).*must match"):
        run(model=network, layers="1", stimuli=photos, size=8)


def test_a_network_that_runs_only_on_the_runs_device_is_tried_there(monkeypatch):
    from invariscope.models import backbone
    from invariscope.models.descriptions import ModelSpec

    def only_there(own, spec):
        if not own.module.moved:
            raise InputError("fails") from RuntimeError("needs CUDA")
        return "profile"

    spec, own = ModelSpec(nets.cnn()), backbone.load_backbone(ModelSpec(nets.cnn()))
    own.module.moved = False
    monkeypatch.setattr(own.module, "to", lambda device: setattr(own.module, "moved", True) or own.module)
    monkeypatch.setattr(backbone, "_examine", only_there)
    assert backbone.examine(own, spec, torch.device("cuda", 0)) == "profile"


def test_untrained_branches_take_part_or_a_notice_names_them(run, photos):
    options = {"stimuli": photos, "size": 32, "layers": ["maxpool", "layer1.0"], "features": "raw", "weights": "random"}
    assert np.ptp(run(model="timm/resnet18", **options).invariance["mean"]) > 1e-4
    with pytest.warns(Notice, match=r"only repeat the one before: layer1\.0"):
        close(np.ptp(run(model="timm/resnet18", args={"zero_init_last": True}, **options).invariance["mean"]), 0)


def test_checkpoints_with_other_objects_load_or_say_why_not(run, photos, tmp_path, cli):
    state = nets.cnn().state_dict()
    torch.save({"state_dict": state, "losses": np.arange(3.0)}, tmp_path / "array.pt")
    torch.save({"state_dict": state, "config": Odd(None)}, tmp_path / "object.pt")
    (tmp_path / "page.pt").write_text("<!DOCTYPE html><html>Sign in</html>")
    assert "relu2" in cli("layers", "--model", CNN, "--size", 16, "--weights", "array.pt")
    for name, cause in (("object.pt", "holds test_damage.Odd"), ("page.pt", "<!DOCTYPE html>")):
        printed = cli("layers", "--model", CNN, "--size", 16, "--weights", name, status=2)
        assert cause in printed
        assert "torch.save(model.state_dict()" in printed
        assert "\x1b" not in printed


def test_a_long_plain_cnn_lists_every_block_and_crossvit_says_what_to_do():
    from invariscope.models import find_layers

    blocks = [torch.nn.Sequential(torch.nn.Conv2d(3, 3, 1), torch.nn.ReLU()) for _ in range(120)]
    assert len(find_layers(torch.nn.Sequential(*blocks), (8, 8))) == 120
    network = timm.create_model("crossvit_tiny_240", depth=[[1, 1, 0]])
    with pytest.raises(InputError, match="--layers") as refusal:
        find_layers(network, (240, 240))
    suggested = str(refusal.value).rpartition("--layers ")[2].splitlines()[0]
    assert find_layers(network, (240, 240), suggested)[0].layout.grid == (14, 14)
