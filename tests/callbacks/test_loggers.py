"""Numbers and figures, read back from real TensorBoard, W&B and MLflow stores on this machine."""

import io
import json
from types import SimpleNamespace

import lightning
import nets
import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from helpers import CNN, QUIET, Listened, close
from lightning.pytorch.loggers import CSVLogger, MLFlowLogger, TensorBoardLogger, WandbLogger
from PIL import Image
from torchmetrics import MeanMetric

import invariscope
from invariscope import InputError, Notice, callbacks
from invariscope.callbacks.loggers import mlflow_name
from invariscope.engine import FrozenBackbone
from invariscope.models import find_layers
from invariscope.stimuli import StimulusModule

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")]


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    settings = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    for name, value in (
        settings | {f"WANDB_{kind}_DIR": str(tmp_path) for kind in ("CACHE", "CONFIG", "DATA")}
    ).items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    yield
    import wandb

    wandb.finish()
    wandb.teardown()


def from_tensorboard(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(folder)).Reload()
    return SimpleNamespace(
        numbers={tag: [event.value for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]},
        figures={tag: io.BytesIO(events.Images(tag)[-1].encoded_image_string) for tag in events.Tags()["images"]},
        options=yaml.safe_load((folder / "hparams.yaml").read_text()),
    )


def from_wandb(folder):
    """An offline run is a log of records in blocks of 32 KiB, each piece after a header of 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    (path,) = folder.glob("wandb/offline-run-*/*.wandb")
    data, position, record, found = path.read_bytes(), 7, b"", SimpleNamespace(numbers={}, options={})
    while position + 7 <= len(data):
        if (left := -position % 32768) < 7:
            position += left
        size, kind = int.from_bytes(data[position + 4 : position + 6], "little"), data[position + 6]
        record, position = record + data[position + 7 : position + 7 + size], position + 7 + size
        if kind in (1, 4):  # a whole record, or the last piece of one
            parsed, record = Record.FromString(record), b""
            for item in parsed.history.item:
                found.numbers.setdefault(item.key or ".".join(item.nested_key), []).append(json.loads(item.value_json))
            found.options |= {item.key: json.loads(item.value_json) for item in parsed.config.update}
    found.figures = {file.name.rsplit("_", 2)[0]: file for file in path.parent.glob("files/media/images/figures/*.png")}
    return found


def from_mlflow(folder):
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{folder / 'mlflow.db'}")
    (run,) = client.search_runs([each.experiment_id for each in client.search_experiments()])
    assert run.info.status == "FINISHED"
    histories = {key: client.get_metric_history(run.info.run_id, key) for key in run.data.metrics}
    return SimpleNamespace(
        numbers={
            key: [each.value for each in sorted(own, key=lambda each: each.step)] for key, own in histories.items()
        },
        figures={file.stem: file for file in folder.glob(f"mlflow/{run.info.run_id}/artifacts/figures/*.png")},
        options=run.data.params,
    )


def three_loggers(folder):
    return [
        TensorBoardLogger(folder, name="", version="board"),
        WandbLogger(save_dir=folder, project="test"),
        MLFlowLogger(tracking_uri=f"sqlite:///{folder / 'mlflow.db'}", artifact_location=(folder / "mlflow").as_uri()),
    ]


def three_stores(folder):
    import wandb

    wandb.finish()
    return [from_tensorboard(folder / "board"), from_wandb(folder), from_mlflow(folder)]


def numbers_of(store, name):
    return store.numbers.get(name) or store.numbers[mlflow_name(name)]


def is_a_picture(file):
    return np.asarray(Image.open(file)).std() > 10


def test_from_a_users_trainer(photos, tmp_path):
    model = FrozenBackbone(nets.cnn(), size=16, label="net", layers=["conv1", "relu2"])
    invariance, metric = callbacks.InvarianceCallback(), callbacks.MetricCallback(MeanMetric(), "mean+")
    every = [invariance, metric, callbacks.CorrelationCallback(features="raw"), callbacks.FigureCallback()]
    trainer = lightning.Trainer(callbacks=every, **QUIET | {"logger": [*three_loggers(tmp_path), CSVLogger(tmp_path)]})
    with pytest.warns(Notice, match="CSVLogger takes no figures"):
        trainer.test(model, StimulusModule(photos, model.preprocessing), verbose=False)
    for store in three_stores(tmp_path):
        close(store.numbers["invariance/pooled/relu2"], [invariance.history[1]["mean"]], 1e-6)
        close(numbers_of(store, "mean+/pooled/conv1"), [metric.history[0]["value"]], 1e-6)
        assert store.figures.keys() == {
            "invariance-net",
            "relative-invariance-net",
            "all-models",
            "matrices-net-raw",
            "mean+-net",
        }
        assert all(map(is_a_picture, store.figures.values()))
        assert store.options["size"] == "16x16"
    table = pd.read_csv(next(tmp_path.glob("lightning_logs/*/metrics.csv")))
    close(table["invariance/pooled/relu2"].dropna(), [invariance.history[1]["mean"]], 1e-6)


def check_run(results, store, label):
    close(
        numbers_of(store, f"invariance/{label}/pooled"), results.invariance.query(f"model == '{label}'")["mean"], 1e-6
    )
    assert store.figures.keys() == {path.stem for path in (results.path / "figures").glob("*.png")}
    assert all(map(is_a_picture, store.figures.values()))
    assert store.options["nan"] == "propagate"


TINY = {"size": 16, "layers": ["conv1", "relu2"], "features": "pooled", "measures": "invariance", "accelerator": "cpu"}


def test_from_run_with_names_that_mlflow_would_merge(photos, tmp_path):
    models = {"model": CNN, "weights": ["pretrained", "random"], "label": ["a+b", "a#b"]}
    results = invariscope.run(**models, **TINY, stimuli=photos, logger=three_loggers(tmp_path), out=tmp_path / "run")
    for store in [*three_stores(tmp_path), from_tensorboard(results.path / "logs")]:
        for label in models["label"]:
            check_run(results, store, label)
    table = pd.read_csv(results.path / "logs/metrics.csv").set_index(["model", "layer"])
    close(table.loc[("a#b", "relu2"), "invariance/a#b/pooled"], results.invariance["mean"].iloc[-1], 1e-9)
    assert "logger" not in results.config  # repeating the run sends nothing


def test_from_the_command(cli, photos, tmp_path):
    flags = [word for key, value in TINY.items() for word in (f"--{key}", *np.atleast_1d(value))]
    cli(
        "run",
        "--model",
        CNN,
        "--label",
        "net",
        *flags,
        "--stimuli",
        photos,
        "--logger",
        "wandb",
        "mlflow",
        "--out",
        "my run",
    )
    results = invariscope.load(tmp_path / "my run")
    for read in (from_wandb, from_mlflow):
        check_run(results, read(results.path), "net")


def test_a_logger_that_is_missing_or_fails_loses_nothing(run, s4, monkeypatch, tmp_path):
    failing = CSVLogger(tmp_path)
    failing.log_metrics = lambda *_: 1 / 0
    with pytest.raises(InputError, match=r"run is saved.*a logger failed"):
        run(model="pixels", size=2, stimuli=s4, logger=failing, out=tmp_path / "out")
    assert len(invariscope.load(tmp_path / "out").invariance)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="pip install wandb"):
        patch.setattr("importlib.util.find_spec", lambda name: None)
        run(model="pixels", logger="wandb")


def test_a_fit_draws_each_measure_and_how_layers_move_over_the_steps(tmp_path):
    module, images = Listened(), torch.rand(8, 3, 16, 16)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(images, torch.arange(8) % 2), 4)
    watched = module.network, find_layers(module.network, (16, 16), ["conv1", "relu2"])
    every = [
        *(
            getattr(callbacks, f"{name}Callback")(*watched, name="net")
            for name in ("Invariance", "Variance", "Spectrum")
        ),
        callbacks.ToleranceCallback(*watched, images, transforms="flip", mean=0, std=1, name="net"),
        callbacks.FigureCallback(),
    ]
    trainer = lightning.Trainer(max_epochs=2, callbacks=every, **QUIET | {"logger": callbacks.FigureLogger(tmp_path)})
    trainer.fit(module, loader, loader)
    drawn = {path.stem for path in tmp_path.glob("*.png") if is_a_picture(path)}
    steps = {
        f"{name}-steps-net{kind}"
        for name, kind in (("invariance", "-pooled"), ("variance", ""), ("tolerance", "-pooled"))
    }
    assert steps | {"invariance-net", "matrices-net-pooled", "variance", "spectrum", "views-net"} <= drawn


def test_a_saved_run_is_drawn_at_the_end_of_a_test_loop(pixels, s4, tmp_path):
    results = pixels(s4)
    how = QUIET | {"logger": callbacks.FigureLogger(tmp_path / "figures")}
    trainer = lightning.Trainer(callbacks=[callbacks.FigureCallback(results)], **how)
    trainer.test(Listened(), torch.utils.data.DataLoader([[torch.zeros(3, 16, 16)]]), verbose=False)
    assert {path.stem for path in (tmp_path / "figures").glob("*.pdf")} == results.figures().keys()


@pytest.mark.parametrize("name", ["a/../b", "/a//b/", "模型/x", "a" * 300, "relu#2"])
def test_mlflow_takes_our_names_as_they_are(name):
    from mlflow.utils.validation import _validate_metric

    _validate_metric(mlflow_name(name), 0.0, 0, 0)
    assert mlflow_name(name) != mlflow_name(name + "+")
    assert mlflow_name(name).isascii()
