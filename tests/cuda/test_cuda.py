"""Every path on one and on two GPUs: the values are those of a CPU, and no step waits for the device.

`.ci/run` runs this file on simulated devices. It needs no change for real ones.
"""

import gc
import pickle
import subprocess
import sys

import lightning
import nets
import numpy as np
import pytest
import torch
import waits
from helpers import CNN, QUIET, TESTS, close, same_results

from invariscope import InputError, callbacks
from invariscope.callbacks.stream import Stream
from invariscope.config.measures import named_measures
from invariscope.engine import FrozenBackbone, PearsonMatrix, formats, products
from invariscope.models import find_layers
from invariscope.stimuli import StimulusModule

sys.path.append(str(TESTS / "callbacks"))
from test_library import equal_the_command, measure_everything

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
TWO = pytest.param(2, marks=pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there is no second GPU"))
WAITS = TESTS / "waits.py"
EVERYTHING = {
    "models": [
        {"model": f"{WAITS}:cnn", "label": "cnn", "size": 48, "layers": ["relu1", "relu2"]},  # relu1 is wide
        {"model": f"{WAITS}:vit", "label": "vit", "size": 16, "layers": ["B1", "B2"]},
    ],
    "measures": named_measures(),
    "save_features": ["pooled", "cls"],
    "transforms": ["shift:1", "shift-y:1", "rotate:5", "scale:0.5", "flip", "contrast:0.5", "blur:1", "noise:0.1"],
}
EVERYTHING["transforms"] += ["grey", "scramble:2", "phase:0.5", f"{WAITS}:invert"]


@pytest.fixture(autouse=True)
def no_waits():
    with waits.forbidden_in_steps():
        yield


def same_everything(found, expected, error):
    assert found.info["accelerator"] == "cuda"
    assert not any(model["fused"] for model in found.info["models"])
    same_results(found, expected, error)
    close(found.tolerance[["same", "different"]], expected.tolerance[["same", "different"]], error)
    close(found.spectrum["log_amplitude"], expected.spectrum["log_amplitude"], 20 * error)
    close(found.dimension["plain"], expected.dimension["plain"], 100 * error)
    close(found.channels[["mean", "sd"]], expected.channels[["mean", "sd"]], 10 * error)
    if error < 1e-4:  # with less precision, a channel that barely varies has any correlation
        close(found.channels["selectivity"], expected.channels["selectivity"], 1e-3)
        close(found.channel_tolerance["r"], expected.channel_tolerance["r"], 1e-3)
        assert found.decisions["decision"].tolist() == expected.decisions["decision"].tolist()
    close(found.decisions["probability"], expected.decisions["probability"], error)
    for key in (key for key in found.keys() if key.features != "raw"):  # noqa: SIM118
        close(found.features(*key), expected.features(*key), 2 * error)


@pytest.fixture(scope="module")
def on_cpu(photos, tmp_path_factory):
    import invariscope

    with waits.forbidden_in_steps():
        out = tmp_path_factory.mktemp("cpu")
        return invariscope.run(**EVERYTHING, stimuli=photos, accelerator="cpu", no_figures=True, out=out)


@pytest.mark.parametrize("devices", [1, TWO])
@pytest.mark.parametrize(
    ("precision", "error"), [("32", 1e-5), ("tf32", 1e-2), ("bf16-mixed", 0.1), ("16-mixed", 2e-2)]
)
def test_every_measure_view_and_precision(run, photos, on_cpu, devices, precision, error):
    found = run(**EVERYTHING, stimuli=photos, accelerator="gpu", devices=devices, precision=precision, no_figures=True)
    same_everything(found, on_cpu, error)
    if precision.endswith("mixed"):
        assert abs(found.features("cnn", "pooled", "relu2") - on_cpu.features("cnn", "pooled", "relu2")).max() > 1e-6


@pytest.mark.parametrize("faster", [False, True])
def test_either_format_gives_the_cpus_numbers(run, photos, on_cpu, monkeypatch, faster):
    timed, time_formats = [], formats.seconds_by_format

    def seconds_by_format(*arguments):
        timed.append(time_formats(*arguments))
        return {faster: 1, not faster: 2}

    monkeypatch.setattr(formats, "LEAST_IMAGES", 0)
    monkeypatch.setattr(formats, "seconds_by_format", seconds_by_format)
    same_everything(run(**EVERYTHING, stimuli=photos, accelerator="gpu", no_figures=True), on_cpu, 1e-5)
    assert min(timed[0].values()) > 0


def test_several_views_share_a_forward_pass_and_give_the_cpus_numbers(run, monkeypatch):
    how = EVERYTHING | {"stimuli": np.random.default_rng(0).random((50, 16, 16, 3)), "labels": np.arange(50) % 5}
    how |= {"transforms": ["flip", "noise:0.1,0.2", "shift:1"], "no_figures": True}
    expected, n_views, run_together = run(**how, accelerator="cpu"), [], Stream._run_together

    def counted(stream, views, trainer):
        n_views.append(len(views))
        run_together(stream, views, trainer)

    monkeypatch.setattr(Stream, "_run_together", counted)
    same_everything(run(**how, accelerator="gpu"), expected, 1e-5)
    assert max(n_views) > 1


@pytest.mark.parametrize("devices", [1, TWO])
def test_classes_of_several_outputs(run, photos, tmp_path, devices):
    (tmp_path / "classes.csv").write_text("class,index\na,0\na,1\nb,2\nc,3\nd,4")
    how = {"model": CNN, "size": 16, "stimuli": photos, "classes": tmp_path / "classes.csv", "transforms": "flip"}
    found, expected = run(**how, accelerator="gpu", devices=devices, no_figures=True), run(**how)
    close(found.decisions["probability"], expected.decisions["probability"])
    close(found.accuracy[["accuracy", "consistency"]], expected.accuracy[["accuracy", "consistency"]])


@pytest.mark.parametrize("devices", [1, TWO])
def test_invariance_without_matrices_over_several_passes(run, photos, devices):
    how = {"model": f"{WAITS}:cnn", "label": "cnn", "size": 160, "stimuli": photos, "measures": "invariance"}
    found = run(**how, accelerator="gpu", devices=devices, memory="9MB", no_figures=True)
    assert found.info["plan"]["cnn"]["passes"] > 1
    same_results(found, run(**how), 1e-5)


@pytest.mark.parametrize("name", ["cnn", "vit"])
def test_the_callbacks(run, photos, name):
    found = measure_everything(name, photos, accelerator="gpu", devices=1)
    equal_the_command(found, run, name, photos)


@pytest.mark.parametrize("devices", [TWO])
def test_the_callbacks_on_two_gpus(run, photos, tmp_path, devices):
    (tmp_path / "script.py").write_text(
        f"import os, pickle, sys; sys.path += {[str(TESTS), str(TESTS / 'callbacks')]}; import test_library, waits\n"
        "with waits.forbidden_in_steps():\n"
        f"    found = test_library.measure_everything('cnn', {str(photos)!r}, accelerator='gpu', devices={devices})\n"
        "pickle.dump(found, open(os.environ.get('LOCAL_RANK', '0'), 'wb'))"
    )
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=True, timeout=400)
    equal_the_command(pickle.loads((tmp_path / "0").read_bytes()), run, "cnn", photos)


class Idle(lightning.LightningModule):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def test_step(self, batch):
        pass


def test_tolerance_of_a_users_network_and_images():
    network, images, found = nets.cnn(), torch.rand(5, 3, 16, 16), []
    for accelerator in ("cpu", "gpu"):
        layers = find_layers(network, (16, 16), "relu2")
        callback = callbacks.ToleranceCallback(network, layers, images, transforms="shift:1", mean=0.5, std=0.2)
        trainer = lightning.Trainer(callbacks=[callback], **QUIET | {"accelerator": accelerator, "devices": 1})
        trainer.test(Idle(network), torch.utils.data.DataLoader(["nothing to copy"]), verbose=False)
        found.append(callback.history[0]["same"])
    close(*found)


@pytest.mark.parametrize("where", ["step", "tolerance"])
def test_a_planted_wait_is_caught(run, photos, monkeypatch, where):
    from invariscope.engine import kernels

    monkeypatch.setattr(kernels, "centred", lambda rows, usual=kernels.centred: (rows.sum().item(), usual(rows))[1])
    model = FrozenBackbone(nets.cnn(), size=16)
    callback = callbacks.InvarianceCallback() if where == "step" else callbacks.ToleranceCallback()
    trainer = lightning.Trainer(callbacks=[callback], **QUIET | {"accelerator": "gpu", "devices": 1})
    with pytest.raises(RuntimeError, match="synchronizing CUDA operation"):
        trainer.test(model, StimulusModule(photos, model.preprocessing))


def test_a_transform_that_gives_nan_is_refused_after_the_loop(run, photos):
    late = lambda images: images * (torch.nan if images.is_cuda else 1)  # noqa: E731
    with pytest.raises(InputError, match="returns NaN"):
        run(model="pixels", size=8, stimuli=photos, transforms=late, accelerator="gpu")


def test_the_gpus_memory_is_free_when_a_run_returns(run, photos):
    how = {"model": nets.cnn(32), "size": 64, "stimuli": photos, "features": "raw", "accelerator": "gpu"}
    run(**how)  # cuBLAS keeps a workspace from its first use on
    gc.collect()
    before = torch.cuda.memory_allocated()
    gc.disable()
    try:
        run(**how, transforms="flip")
        assert torch.cuda.memory_allocated() - before < 10_000
    finally:
        gc.enable()


@pytest.mark.parametrize("is_fast", [False, True])
def test_wide_products_are_exact_whether_or_not_float64_is_fast(monkeypatch, is_fast):
    monkeypatch.setattr(products, "has_fast_float64", lambda device: is_fast)
    rows, metric = torch.randn(600, 9000, generator=torch.Generator().manual_seed(0)).relu_(), PearsonMatrix(600)
    metric.update(rows.to(torch.device("cuda", 0)))
    close(metric.compute().cpu(), np.corrcoef(rows.double()), 2e-6)
