"""FrozenBackbone, StimulusModule and the callbacks that need no arguments give the command's numbers."""

import contextlib
import json
import pickle
import re
import runpy
from functools import partial

import lightning
import nets
import numpy as np
import pandas as pd
import pytest
import reference
import torch
from helpers import LABELS, QUIET, ROOT, close
from processes import Forked, on_ranks, values_of
from sklearn.metrics import calinski_harabasz_score
from torchmetrics import MeanMetric, Metric
from torchmetrics.clustering import CalinskiHarabaszScore

from invariscope import InputError, Notice, callbacks
from invariscope.config.measures import MEASURES, named_measures
from invariscope.engine import FrozenBackbone
from invariscope.measures.base import make_measure
from invariscope.stimuli import StimulusModule

NETWORKS = {"cnn": (nets.cnn, {"layers": ["conv1", "pool", "relu2"]}), "vit": (nets.vit, {})}
TRANSFORMS = ["shift:2", "noise:0.1", "flip"]


def frozen(name, **options):
    build, own = NETWORKS[name]
    return FrozenBackbone(build(), size=16, label="net", **own | options)


def command(run, name, photos, **options):
    build, own = NETWORKS[name]
    return run(model=build(), size=16, label="net", stimuli=photos, **own | options)


def images_of(data):
    return torch.cat([batch.images for batch in data.test_dataloader()])


def measure_everything(name, photos, **trainer):
    kinds = ["pooled", "raw", *(["cls"] if name == "vit" else [])]
    model = frozen(name, features=kinds)
    every = {}
    for measure in (name for name in MEASURES if not make_measure(name).own_layers):  # those have their own tests
        views = {"transforms": TRANSFORMS} if make_measure(measure).sees_views else {}
        every[measure] = getattr(callbacks, f"{measure.capitalize()}Callback")(**views)
    every["metric"] = callbacks.MetricCallback(CalinskiHarabaszScore(), "ch", ["pooled"], with_categories=True)
    data = StimulusModule(photos, model.preprocessing, batch_size=5)
    if trainer.get("strategy") == "ddp_fork":  # ddp_spawn differs only in that it pickles these
        every, model, data = pickle.loads(pickle.dumps((every, model, data)))
    lightning.Trainer(callbacks=list(every.values()), **QUIET | trainer).test(model, data, verbose=False)
    return {name: (callback.history, callback.arrays) for name, callback in every.items()}


def equal_the_command(found, run, name, photos):
    results = command(run, name, photos, measures=named_measures(), transforms=TRANSFORMS, save_features="pooled")
    for measure in ("invariance", "variance", "spectrum", "tolerance", "dimension", "channels"):
        expected, history = results.table(measure), pd.DataFrame(found[measure][0])
        order = [column for column in ("features", "depth") if column in history]
        numbers = [column for column in expected.select_dtypes("number") if column != "auc"]
        both = (table.sort_values(order, kind="stable")[numbers].astype(float) for table in (history, expected))
        error = 1e-4 if measure == "channels" else 5e-6
        np.testing.assert_allclose(*both, rtol=error, atol=error)
    for key in results.keys():  # noqa: SIM118
        close(found["correlation"][1][key[1:]]["correlation"], results.correlation(*key), 5e-6)
    assert len(found["metric"][0]) == len(results.models[0].layers)
    for row in found["metric"][0]:
        saved = results.features("net", "pooled", row["layer"])
        close(found["features"][1]["pooled", row["layer"]]["features"], saved, 5e-6)
        assert row["value"] == pytest.approx(calinski_harabasz_score(saved.astype(float), LABELS), rel=1e-4)


@pytest.mark.parametrize("name", NETWORKS)
def test_every_measure_has_a_callback_that_equals_the_command(run, photos, name):
    equal_the_command(measure_everything(name, photos), run, name, photos)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "strategy"), [("cnn", "ddp"), ("vit", "ddp_fork")])
def test_the_same_on_two_processes_with_an_odd_number_of_images(run, photos, name, strategy):
    measure = partial(measure_everything, name, photos, devices=2, strategy=strategy)
    found = on_ranks(2, measure) if strategy == "ddp" else values_of([Forked(measure)])
    equal_the_command(found[0], run, name, photos)


RESNET, VIT = "timm/resnet18.a1_in1k", "hf/google/vit-base-patch16-224"


@pytest.mark.parametrize(("model", "layer", "devices"), [(RESNET, "layer4", 1), (VIT, "B12", 1), (RESNET, "layer4", 2)])
def test_the_program_that_opens_the_manual(run, photos, hub, tmp_path, model, layer, devices):
    hub(model.removeprefix("hf/"))
    program = re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)[1]
    assert program in (ROOT / "README.md").read_text()
    program = program.replace(RESNET, model).replace("layer4", layer)
    if devices > 1:
        program = program.replace("Trainer(", "Trainer(accelerator='cpu', devices=2, ")
    saving = f"import json, pathlib\nfound = [invariance.history, matrices.matrices['raw', {layer!r}].tolist()]\n"
    (tmp_path / "program.py").write_text(
        program + saving + "pathlib.Path(str(trainer.global_rank)).write_text(json.dumps(found))"
    )
    (tmp_path / "images").symlink_to(photos)
    with contextlib.chdir(tmp_path):
        if devices > 1:
            on_ranks(devices, lambda: len(runpy.run_path("program.py")))
        else:
            runpy.run_path("program.py")
    history, matrix = json.loads((tmp_path / "0").read_text())
    results = run(model=model, size=128, stimuli=photos, features=["pooled", "raw"])
    means = pd.DataFrame(history).set_index(["features", "layer"])["mean"]
    close(means.sort_index(), results.invariance.set_index(["features", "layer"])["mean"].sort_index(), 5e-6)
    close(matrix, results.correlation(model, "raw", layer), 5e-6)
    assert sum(path.stat().st_size for path in tmp_path.glob("logs/**/events*")) > 50_000  # it holds the figures


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("options", [{}, {"fit": "crop", "no_token_norm": True, "mean": 0.2, "std": 0.5}])
def test_features_are_those_of_a_run(run, photos, name, options):
    model = frozen(name, **options)
    images = images_of(StimulusModule(photos, model.preprocessing))
    results = command(run, name, photos, save_features=["pooled", "cls"] if name == "vit" else "pooled", **options)
    for key in results.keys():  # noqa: SIM118
        features = model.features(images, key.layer, key.features)
        if key.features == "raw":
            close(np.corrcoef(features.double()), results.correlation(*key))
        else:
            close(features, results.features(*key))


def test_forward_normalises_and_keeps_outputs_from_in_place_operations(photos):
    model = frozen("cnn", layers=["norm", "conv2"]).train()
    model.network.relu2.register_forward_hook(lambda *_: pytest.fail("it ran past the last layer"))
    outputs = model(images_of(StimulusModule(photos, model.preprocessing)))
    paths = sorted(photos.glob("*/*.png"), key=lambda path: int(path.stem))
    expected = nets.cnn_activations(nets.cnn(), reference.pixels(paths, (16, 16)))
    assert list(outputs) == [layer.name for layer in model.layers] == ["norm", "conv2"]
    for name, output in outputs.items():
        close(output, expected[name])
    assert not any(part.training for part in model.modules())


@pytest.mark.parametrize(("name", "layer", "kinds"), [("cnn", "relu2", "pooled raw"), ("vit", "B2", "pooled raw cls")])
def test_gradients_reach_the_images_and_not_the_weights(photos, name, layer, kinds):
    model = frozen(name)
    trainer = lightning.Trainer(callbacks=[callbacks.InvarianceCallback()], **QUIET)
    trainer.test(model, StimulusModule(photos, model.preprocessing), verbose=False)  # in inference mode
    model.double()
    images = torch.rand(2, 3, 16, 16, dtype=torch.float64, generator=torch.Generator().manual_seed(0)).requires_grad_()

    def everything(images):
        return model(images)[layer], *(model.features(images, layer, kind) for kind in kinds.split())

    assert torch.autograd.gradcheck(everything, images, fast_mode=True)
    sum(output.square().sum() for output in everything(images)).backward()
    assert images.grad.abs().max() > 0
    assert all(weight.grad is None for weight in model.parameters())


def test_the_users_module_stays_trainable():
    network = nets.cnn()
    FrozenBackbone(network, size=16)
    assert network.training
    assert all(weight.requires_grad for weight in network.parameters())


@pytest.mark.parametrize(("precision", "error"), [("64-true", 5e-6), ("bf16-mixed", 0.05), ("bf16-true", 0.05)])
def test_under_the_trainers_own_precision(photos, precision, error):
    exact, found = (measure_everything("vit", photos, precision=each) for each in ("32-true", precision))
    for measure, column in (("invariance", "mean"), ("tolerance", "tolerance")):
        ours, theirs = (pd.DataFrame(each[measure][0])[column].astype(float) for each in (found, exact))
        close(ours, theirs, error)
        assert precision == "64-true" or (ours - theirs).abs().max() > 1e-5


class Extremes(Metric):
    def __init__(self):
        super().__init__()
        self.add_state("kept", [], dist_reduce_fx="cat")

    def update(self, features):
        self.kept.append(features)

    def compute(self):
        return {"low": torch.cat(self.kept).min(), "high": torch.cat(self.kept).max()}


def test_a_metric_of_several_numbers_sees_features_that_no_relu_has_overwritten(photos):
    model = frozen("cnn", layers=["norm", "pool"])
    data = StimulusModule(photos, model.preprocessing, batch_size=4)
    metrics = [
        callbacks.MetricCallback(Extremes(), "ends", ["raw"]),
        callbacks.MetricCallback(MeanMetric(), "mean", ["raw"]),
    ]
    (logged,) = lightning.Trainer(callbacks=metrics, **QUIET).validate(model, data, verbose=False)
    raw = model.features(images_of(data), "norm")
    assert metrics[0].history[0]["value"] == pytest.approx({"low": float(raw.min()), "high": float(raw.max())})
    close([logged["ends/raw/norm/low"], logged["mean/raw/norm"]], [raw.min(), raw.mean()])


def test_what_does_not_fit_is_refused_before_the_first_batch(photos, monkeypatch):
    model = frozen("cnn", features="raw")
    model.network.register_forward_pre_hook(lambda *_: pytest.fail("a batch ran"))
    data, both = (
        StimulusModule(photos, model.preprocessing),
        [callbacks.CorrelationCallback(), callbacks.InvarianceCallback()],
    )
    monkeypatch.setattr("invariscope.callbacks.capacity.free_on_host", lambda processes: 100_000)
    with pytest.raises(
        InputError, match=r"(?s)100.0 KB is free.*CorrelationCallback \d.*InvarianceCallback \d.*invariscope.run"
    ):
        lightning.Trainer(callbacks=both, **QUIET).test(model, data)


def test_a_loader_of_the_users_own_must_not_be_normalised(photos):
    model, callback = frozen("cnn"), callbacks.CorrelationCallback(layers=["pool"])
    images = images_of(StimulusModule(photos, model.preprocessing))
    trainer = lightning.Trainer(callbacks=[callback], **QUIET)
    trainer.test(model, torch.utils.data.DataLoader(images, 4), verbose=False)
    close(callback.matrices["pooled", "pool"], np.corrcoef(model.features(images, "pool", "pooled").double()))
    with pytest.raises(InputError, match="take Normalize out"):
        trainer.test(model, torch.utils.data.DataLoader((images - 0.45) / 0.22, 4))


def test_messages_speak_the_callers_language(cli, run, tmp_path):
    pictures = np.random.default_rng(0).integers(0, 256, (6, 4, 4), np.uint8)
    pictures[2] = 9
    model, labels = FrozenBackbone("pixels", size=4), list("aaabbb")
    data = StimulusModule(pictures, model.preprocessing, labels=labels)
    propagating, omitting = callbacks.InvarianceCallback(), callbacks.InvarianceCallback(nan="omit", name="omit")
    with pytest.warns(Notice) as heard:
        lightning.Trainer(callbacks=[propagating, omitting], **QUIET).test(model, data, verbose=False)
        results = run(model="pixels", size=4, stimuli=pictures, labels=labels)
    said = [str(notice.message) for notice in heard if notice.category is Notice]
    assert sum('nan="omit"' in text for text in said) == 2
    assert not any("--" in text for text in said)
    assert np.isnan([propagating.history[0]["mean"], results.invariance["mean"][0]]).all()
    close(
        omitting.history[0]["mean"],
        reference.invariance(np.corrcoef(np.delete(pictures, 2, 0).reshape(5, -1)), list("aabbb"))[0],
    )
    np.save(tmp_path / "x.npy", pictures)
    assert "--nan omit" in cli("run", "--model", "pixels", "--size", 4, "--stimuli", "x.npy", "--no-figures")
    with pytest.raises(InputError, match=r"Pass a `size` that it takes.$"):
        FrozenBackbone("timm/test_vit", weights="random", size=40)
    with pytest.raises(InputError, match=r"In Python: .*memory=\"\d+MB\""):
        run(model="pixels", memory="1kB")
