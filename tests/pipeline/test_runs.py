"""Options, configs, the run's folder and the Python API, in one process."""

import errno
import json
import logging
import random
import re
import shutil
import signal

import filelock
import nets
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CNN, PIXELS, S4_R, TESTS, close, contents, same_results, save_images

import invariscope
from invariscope import InputError, Notice
from invariscope.config.settings import resolve
from invariscope.store.passes import PassStore


def test_the_command_writes_the_whole_folder(cli, photos, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    printed = cli("run", "--model", CNN, "--label", "net", "--size", "16x20", "--stimuli", photos)
    (folder,) = (tmp_path / "runs").iterdir()
    assert "100%" in printed
    assert "95% interval" in printed
    assert str(folder) in printed
    headers = {
        "invariance": "model,features,layer,depth,mean,sem,ci_low,ci_high,n_images,n_categories,within,between,auc,"
        "relative,relative_low,relative_high",
        "dimension": "model,features,layer,depth,plain,corrected",
        "pairs": "model,features,layer,category_a,category_b,invariance,depth",
        "variance": "model,layer,depth,variance",
        "stimuli": "id,category",
        "ranking": "group,model,features,layer,score,held_out,ci_low,ci_high,depth,statistic",
    }
    others = {
        "results.h5",
        "config.yaml",
        "run.json",
        "figures",
        "logs",
        "report.html",
        "methods.txt",
        "references.bib",
    }
    assert {path.name for path in folder.iterdir()} == others | {f"{name}.csv" for name in headers}
    assert all((folder / f"{name}.csv").read_text().startswith(f"{header}\n") for name, header in headers.items())
    figures = {
        "stimuli",
        "matrices-net-pooled",
        "matrices-net-raw",
        "invariance-net",
        "relative-invariance-net",
        "pooled-and-raw-net",
        "all-models",
        "variance",
        "dimension",
    }
    assert {path.name for path in (folder / "figures").iterdir()} == {
        f"{n}.{kind}" for n in figures for kind in ("png", "pdf")
    }
    events = EventAccumulator(str(folder / "logs")).Reload()
    results = invariscope.load(folder)
    raw = results.invariance.query("features == 'raw'")["mean"]
    assert set(events.Tags()["images"]) == figures == set(results.figures())
    close([event.value for event in events.Scalars("invariance/net/raw")], raw)
    close(pd.read_csv(folder / "logs/metrics.csv")["invariance/net/raw"], raw)
    assert {"format_version", "versions", "world_size", "plan", "seconds", "peak_memory_bytes"} <= set(results.info)


def test_a_saved_config_repeats_the_run(run, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(TESTS)
    options = {"model": "nets.py:cnn", "args": {"width": 4}, "size": "16x20", "controls": True, "seed": 3}
    first = run(**options, stimuli=photos, memory="1GiB", features="pooled", layers="*2")
    monkeypatch.chdir(tmp_path)
    same_results(run(config=first.path / "config.yaml"), first, 0)
    with pytest.warns(Notice, match="finished"):
        run(config=first.path / "config.yaml", out=first.path)
    expected = [(f"nets.py:cnn{end}", "pooled", layer) for end in ("", "+random") for layer in ("conv2", "relu2")]
    assert first.keys() == [*expected, PIXELS]


CONFIG = """\
stimuli: images/
categories: [007, no, 1.50]
size: 32x32
models:
  - {model: vgg16, size: 64x264}
  - model: vgg16
    granularity: layer
    label: by layer
  - {model: "nets.py:build", args: {width: 64, rate: 1e-3, name: '7'}, weights: ckpt/e10.ckpt, mean: 0.5}
"""


@pytest.mark.parametrize(
    "data",
    [
        CONFIG.encode(),
        CONFIG.replace("\n", "  \r\n").encode("utf-8-sig"),
        ("# Läufe\n" + CONFIG).encode("utf-16"),
        ("---\n# Läufe\n" + CONFIG.replace("ckpt/", "ckpt\\")).encode("cp1252"),
        CONFIG.replace("size", "Size").replace("64x264", "64 X 264").replace(": layer", ": Layer").encode(),
    ],
)
def test_a_config_however_it_is_saved(tmp_path, data):
    (tmp_path / "my.yaml").write_bytes(data)
    settings = resolve({"config": tmp_path / "my.yaml"})
    assert (settings.run.stimuli, settings.run.categories) == (tmp_path / "images", ["007", "no", "1.50"])
    assert [(entry.label, entry.options.size, entry.options.granularity) for entry in settings.entries] == [
        ("vgg16", (64, 264), "block"),
        ("by layer", (32, 32), "layer"),
        ("nets.py:build", (32, 32), "block"),
    ]
    own = settings.entries[2]
    assert (own.model, own.weights) == (f"{tmp_path / 'nets.py'}:build", str(tmp_path / "ckpt/e10.ckpt"))
    assert (own.options.args, own.options.mean) == ({"width": 64, "rate": 0.001, "name": "7"}, (0.5, 0.5, 0.5))


def test_flags_override_a_config_and_pick_its_entries(tmp_path):
    (tmp_path / "my.yaml").write_text(CONFIG)
    entries = resolve(
        {"config": tmp_path / "my.yaml", "model": ["vgg16", "vit"], "size": 8, "weights": "random"}
    ).entries
    assert [(entry.label, entry.options.size) for entry in entries] == [
        (f"{label}+random", (8, 8)) for label in ("vgg16", "by layer", "vit")
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("granulraity: layer", "Nearest: granularity"),
        ("models:\n  - {model: vit, sise: 8}", "entry 1: unknown key 'sise'"),
        ("models: [vit, vit]", "Two models would be called 'vit'"),
        ("seed: 1\nseed: 2", "seed is given twice"),
        ("models:\n\t- vit", "line 2"),
        ("size: big", "64x264"),
        ("memory: 8", "unit"),
        ("", "options"),
    ],
)
def test_a_bad_config(cli, tmp_path, text, cause):
    (tmp_path / "my.yaml").write_text(text)
    printed = cli("run", "--config", "my.yaml", status=2)
    assert cause in printed
    assert len(printed.splitlines()) <= 3


@pytest.mark.parametrize(
    "flags", [["--devcies", 2], ["--devices", 0], ["--size", "9999x8"], ["--batch-size", -1], ["--label", "a", "b"]]
)
def test_a_bad_flag(cli, flags):
    assert flags[0].replace("devcies", "devices") in cli("run", *flags, status=2)


def test_checkpoints_of_one_network_share_a_figure_and_a_control(run, photos, tmp_path):
    for epoch in (1, 2):
        torch.save({key: value * epoch for key, value in nets.cnn().state_dict().items()}, tmp_path / f"e{epoch}.pth")
    results = run(model=nets.cnn(), weights=sorted(tmp_path.glob("*.pth")), stimuli=photos, size=16, controls=True)
    labels = ["Sequential+e1", "Sequential+e2", "Sequential+random", "pixels"]
    assert results.invariance["model"].unique().tolist() == labels
    figure = results.figures()["invariance-Sequential"]
    assert set(labels) < {text.get_text() for text in figure.legends[0].texts}
    controls, trained = ([line for line in figure.axes[0].lines if (line.get_alpha() == 1) == on] for on in (0, 1))
    assert len(controls) == len(trained) == 2
    assert all(line.get_zorder() < trained[0].get_zorder() for line in controls)
    close(trained[1].get_ydata(), results.invariance.query("model == 'Sequential+e2' and features == 'pooled'")["mean"])


def test_the_seed_decides_untrained_weights(run, photos):
    first, again, other = (run(model=CNN, weights="random", stimuli=photos, size=16, seed=seed) for seed in (0, 0, 1))
    same_results(first, again, 0)
    assert not np.allclose(first.invariance["mean"], other.invariance["mean"], atol=1e-4)


def test_another_run_in_the_folder_is_named_and_kept(run, photos, tmp_path):
    stimuli = shutil.copytree(photos, tmp_path / "in")
    options = {"model": nets.cnn(), "stimuli": stimuli, "size": 16, "out": tmp_path / "out"}
    before = contents(run(**options).path)
    edited = nets.cnn()
    edited.relu1 = torch.nn.Tanh()
    for change, name in (
        ({"size": 20}, "size (16x16 there, 20x20 here)"),
        ({"weights": "random", "label": "Sequential"}, "weights"),
        ({"model": edited}, "test image"),
    ):
        with pytest.raises(InputError, match=re.escape(name)):
            run(**options | change)
    run(**options, batch_size=3, memory="1GB")
    save_images(stimuli, {"a/0.png": np.eye(8) * 255})
    with pytest.raises(InputError, match="stimuli's content"):
        run(**options)
    assert contents(tmp_path / "out") == before


def test_an_out_that_is_not_free(pixels, s4, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    for out, cause in ((tmp_path, "config.yaml"), (tmp_path / "config.yaml/x", "is a file")):
        with pytest.raises(InputError, match=cause):
            pixels(s4, out=out)
    assert (tmp_path / "config.yaml").read_text() == "mine"
    with (
        filelock.FileLock(tmp_path / "busy/unfinished/lock"),
        pytest.raises(InputError, match="Another run is writing"),
    ):
        pixels(s4, out=tmp_path / "busy")


def test_too_little_room_is_refused_early(pixels, s4, monkeypatch):
    usage = shutil.disk_usage(s4)._replace(free=10)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    monkeypatch.setattr(PassStore, "new_pass", lambda self: pytest.fail("a pass ran"))
    with pytest.raises(InputError, match="are free"):
        pixels(s4)


@pytest.mark.parametrize("measures", [None, ["invariance"]])
@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "full"), KeyboardInterrupt()])
def test_after_a_fault_the_same_command_keeps_finished_passes(run, photos, tmp_path, monkeypatch, fault, measures):
    options = {"model": CNN, "stimuli": photos, "size": 112, "measures": measures, "features": "raw"}
    out, save = tmp_path / "out", np.save
    handlers = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)

    def failing(path, array):
        save(path, array)
        if list(out.glob("unfinished/*/pass-*")):
            raise fault

    with monkeypatch.context() as patch, pytest.raises((InputError, KeyboardInterrupt)) as caught:
        patch.setattr(np, "save", failing)
        run(**options, memory="6MB" if measures else "7MB", out=out)
    assert "No space left" in str(caught.value) or caught.type is type(fault)
    assert handlers == (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM))
    assert [path.name for path in out.iterdir()] == ["unfinished"]
    with pytest.raises(InputError, match="did not finish"):
        invariscope.load(out)
    with pytest.raises(InputError, match=r"unfinished run.*size"):
        run(**options | {"size": 96}, out=out)
    resumed, whole = run(**options, batch_size=3, out=out), run(**options)
    same_results(resumed, whole)
    assert resumed.info["plan"][CNN]["forward_passes"] < whole.info["plan"][CNN]["forward_passes"]


def test_the_callers_state_is_left_alone(photos, tmp_path):
    def state():
        loggers = [logging.getLogger(name) for name in ("", "lightning.pytorch", "transformers")]
        generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        flags = torch.backends.cudnn.allow_tf32, torch.is_grad_enabled(), torch.get_num_threads()
        return generators, flags, [(logger.level, logger.handlers[:]) for logger in loggers]

    before = state()
    invariscope.run(model=CNN, weights="random", stimuli=photos, size=16, layers="pool", features="raw", out=tmp_path)
    assert state() == before


def test_results_are_labelled_and_name_what_they_lack(pixels, s4):
    results = pixels(s4)
    assert results.labelled(*PIXELS).loc["A/a2.png", "B/b2.png"] == pytest.approx(0.5)
    assert results.labelled(*PIXELS, "category").loc["A", "B"] == pytest.approx(0.125)
    close(results.correlation(*PIXELS), S4_R)
    with pytest.raises(InputError, match="Nearest: raw"):
        results.correlation("pixels", "row", "pixels")
    with pytest.raises(InputError, match="--measures correlation"):
        pixels(s4, measures="invariance").correlation(*PIXELS)


def test_many_images_and_categories(pixels):
    images = np.random.default_rng(0).integers(0, 256, (2100, 4, 4), np.uint8)
    with pytest.warns(Notice) as notices:
        results = pixels(images, labels=np.arange(2100) % 210, size=4)
    said = " ".join(str(notice.message) for notice in notices)
    assert "Past 2,000 images" in said
    assert "past 200 categories" in said
    assert not (results.path / "pairs.csv").exists()
    assert len(results.pairs(*PIXELS)) == 210 * 209 // 2
    close(results.category_correlation(*PIXELS)[0, 1], np.corrcoef(images.reshape(2100, -1))[::210, 1::210].mean())


def test_a_run_of_format_1_opens_whole(cli, tmp_path):
    folder = shutil.copytree(TESTS / "fixtures/run-format-1", tmp_path / "run")
    results = invariscope.load(folder)
    assert results.info["format_version"] == 1
    assert len(results.ids) == 8
    assert len(results.keys()) == 9
    for name in ("invariance", "variance", "stimuli"):
        saved = pd.read_csv(folder / f"{name}.csv", dtype={"id": str})
        pd.testing.assert_frame_equal(getattr(results, name)[list(saved)], saved, check_dtype=False, atol=1e-9)
    for key, mean in zip(results.keys(), results.invariance["mean"], strict=True):
        close(results.pairs(*key)["invariance"].mean(), mean, 1e-9)
        close(results.correlation(*key)[:2, 2:4].mean(), results.category_correlation(*key)[0, 1], 1e-9)
        assert np.linalg.eigvalsh(results.gram(*key)).min() > -1e-6
    cli("report", folder)
    assert (folder / "figures/variance.pdf").exists()
    assert (folder / "report.html").exists()
    (folder / "run.json").write_text(json.dumps(results.info | {"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        invariscope.load(folder)


@pytest.mark.parametrize("version", [2, 3, 4])
def test_a_run_of_a_later_format_opens_whole(cli, tmp_path, version):
    folder = shutil.copytree(TESTS / f"fixtures/run-format-{version}", tmp_path / "run")
    results = invariscope.load(folder)
    assert results.info["format_version"] == version
    assert len(results.ids) == len(results.icons()) == 6
    for name in ("invariance", "variance", "spectrum", "tolerance", "dimension", "stimuli"):
        saved = pd.read_csv(folder / f"{name}.csv", dtype={"id": str})
        pd.testing.assert_frame_equal(getattr(results, name)[list(saved)], saved, check_dtype=False, atol=1e-9)
    key = ("tiny-vit", "pooled", "B1")
    close(np.corrcoef(results.features(*key)), results.correlation(*key))
    close(results.gram(*key), results.features(*key) @ results.features(*key).T)
    assert results.views("tiny-vit").shape == (3, 16, 16, 3)
    cli("report", folder)
    assert (folder / "figures/views-tiny-vit.pdf").exists()
    assert (folder / "report.html").exists()
