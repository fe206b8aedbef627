"""What the docs of 91c9ca2 offer is still there, and the callbacks give the command's numbers."""

import importlib
import inspect
import re

import lightning
import nets
import numpy as np
import pytest
import reference
import torch
import yaml
from helpers import LABELS, ROOT, TESTS, Listened, close
from processes import on_ranks

import invariscope
from invariscope import Notice
from invariscope.callbacks import CorrelationCallback, InvarianceCallback, VarianceCallback
from invariscope.models import find_layers

RELEASED = {
    "invariscope:run": "dry_run options",
    "invariscope:load": "path",
    "invariscope:InputError": None,
    "invariscope:Notice": None,
    "invariscope.cli:main": "arguments",
    "invariscope.results:Results": "path",
    "invariscope.models:find_layers": "module size layers granularity layout",
    "invariscope.engine:PearsonMatrix": "n_images span",
    "invariscope.engine:PairInvariance": "n_images n_categories span sliced dtype",
    "invariscope.engine:FeatureMapVariance": "n_images",
    "invariscope.callbacks:InvarianceCallback": "network layers n_images n_categories features token_norm",
    "invariscope.callbacks:CorrelationCallback": "network layers n_images features token_norm",
    "invariscope.callbacks:VarianceCallback": "network layers n_images",
    "invariscope.callbacks:FigureCallback": "results band",
    "invariscope.callbacks:FigureLogger": "folder",
}
FLAGS = {
    "run": "model weights label features granularity layers size fit no-token-norm layout state-key stimuli categories "
    "labels key image-axes pixel-range per-category measures nan controls band devices accelerator num-nodes precision "
    "batch-size memory dry-run config seed out",
    "layers": "model size granularity layers layout config all",
    "compare": "brain key kind axes ids level method against leave-out permutations seed out",
    "report": "out band",
    "export": "to level overwrite",
}


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_name_keeps_its_place_and_its_arguments(name):
    module, _, attribute = name.partition(":")
    found = getattr(importlib.import_module(module), attribute)
    if RELEASED[name]:
        parameters = iter(inspect.signature(found).parameters)
        assert all(old in parameters for old in RELEASED[name].split())  # in their order
    else:
        assert issubclass(found, Exception)


@pytest.mark.parametrize("command", FLAGS)
def test_released_flags(cli, capsys, command):
    with pytest.raises(SystemExit):
        cli(command, "--help")
    assert {f"--{flag}" for flag in FLAGS[command].split()} <= set(capsys.readouterr().out.split())


def test_the_released_members_of_results():
    results = invariscope.load(TESTS / "fixtures/run-format-1")
    members = "invariance variance stimuli ids categories keys correlation category_correlation labelled gram pairs"
    assert all(hasattr(results, name) for name in f"{members} figures path config info".split())
    assert isinstance(results, invariscope.results.Results)


def in_a_trainer(paths, labels, **trainer):
    """Category 1 has no image, and an awkward `labels` has a category of one."""
    module, codes = Listened(), torch.tensor(["a_bcde".index(label) for label in labels])
    layers, count = find_layers(module.network, (16, 16), ["conv1", "relu2"]), len(paths)
    callbacks = [
        InvarianceCallback(module.network, layers, n_images=count, n_categories=6, features=["pooled", "raw"]),
        CorrelationCallback(module.network, layers, n_images=count, features=["pooled", "raw"]),
        VarianceCallback(module.network, layers, n_images=count),
    ]
    data = torch.utils.data.TensorDataset(reference.pixels(paths, (16, 16)).float(), codes)
    lightning.Trainer(accelerator="cpu", callbacks=callbacks, logger=False, **trainer).test(
        module, torch.utils.data.DataLoader(data, batch_size=4), verbose=False
    )
    matrices = {"/".join(key): matrix.tolist() for key, matrix in callbacks[1].matrices.items()}
    return callbacks[0].history, matrices, callbacks[2].history


def equal_the_command(found, run, paths, labels):
    from PIL import Image

    images = np.stack([Image.open(path) for path in paths])
    results = run(model=nets.cnn(), stimuli=images, labels=labels, size=16, layers=["conv1", "relu2"])
    invariance, matrices, variance = found
    numbers = ["mean", "sem", "ci_low", "ci_high", "n_images", "n_categories"]
    expected = results.invariance.set_index(["features", "layer"])
    assert len(invariance) == len(matrices) == 4
    assert expected[numbers].notna().all(axis=None)
    for row in invariance:
        close([row[name] for name in numbers], expected.loc[(row["features"], row["layer"]), numbers], 5e-6)
    for key in results.keys():  # noqa: SIM118
        close(matrices[f"{key.features}/{key.layer}"], results.correlation(*key), 5e-6)
    close([row["variance"] for row in variance], results.variance["variance"], 5e-6)


AWKWARD = [*LABELS[:-1], "e"]


def test_the_callbacks_equal_the_command(run, photos):
    paths = sorted(photos.glob("*/*.png"))
    equal_the_command(in_a_trainer(paths, LABELS), run, paths, LABELS)
    with pytest.warns(Notice, match="one image.*4, 5"):
        found = in_a_trainer(paths, AWKWARD)
    equal_the_command(found, run, paths, AWKWARD)


@pytest.mark.slow
def test_the_callbacks_equal_the_command_under_ddp(run, photos):
    paths = sorted(map(str, photos.glob("*/*.png")))
    for found in on_ranks(2, lambda: in_a_trainer(paths, AWKWARD, devices=2, strategy="ddp")):
        equal_the_command(found, run, paths, AWKWARD)


def test_one_version_is_printed_recorded_and_cited(cli, capsys, pixels, s4):
    version = invariscope.__version__
    with pytest.raises(SystemExit):
        cli("--version")
    assert capsys.readouterr().out == f"invariscope {version}\n"
    assert pixels(s4).info["versions"]["invariscope"] == version
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == version
    assert re.search(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text(), re.M)[1] == version
    assert invariscope.load(TESTS / "fixtures/run-format-2").info["versions"]["invariscope"] != version
