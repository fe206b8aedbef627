"""The work that a run does, counted without a clock."""

import copy
import re
from collections import Counter

import nets
import numpy as np
import pytest
import reference
import torch
import torchvision
from helpers import CNN, close
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from invariscope.engine import PearsonMatrix
from invariscope.engine.memory import Arena
from invariscope.engine.module import FrozenBackbone
from invariscope.io import progress
from invariscope.models.backbone import examine, load_backbone
from invariscope.models.records import ModelSpec
from invariscope.stimuli import images


def test_each_file_is_decoded_once_for_all_passes_models_and_pictures(run, photos, monkeypatch):
    decoded, decode = Counter(), images.decode
    monkeypatch.setattr(
        images, "decode", lambda opened, name, *rest: decoded.update([name]) or decode(opened, name, *rest)
    )
    results = run(
        models=[{"model": CNN, "size": 96}, {"model": nets.vit(), "size": 16}],
        stimuli=photos,
        memory="6MB",
        transforms="flip",
    )
    assert results.info["plan"][CNN]["passes"] > 1
    assert len(decoded) == len(results.icons()) == 11 and set(decoded.values()) == {1}


def test_kept_pixels_do_not_multiply_the_passes(pixels, photos, capsys):
    """Between these budgets, the resized images begin to fit."""
    for kilobytes in range(5800, 6600, 100):
        pixels(photos, size=160, measures="correlation", memory=f"{kilobytes}kB", dry_run=True)
    passes = [int(count) for count in re.findall(r"passes +(\d+)", capsys.readouterr().out)]
    assert len(passes) == 8 and 2 < max(passes) <= 1.5 * passes[0]


class Counting(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.count += 1
        return func(*args, **(kwargs or {}))


@pytest.mark.slow
@pytest.mark.parametrize(("measures", "before"), [(None, 10_858), ("invariance", 9_787)])
def test_a_batch_takes_a_third_of_the_first_releases_operations(run, monkeypatch, measures, before):
    counts, step = [], FrozenBackbone.test_step

    def counted(self, batch, batch_idx):
        with Counting() as mode:
            step(self, batch, batch_idx)
        counts.append(mode.count)

    monkeypatch.setattr(FrozenBackbone, "test_step", counted)
    options = {"categories": ["dots", "rings"], "per_category": 2, "batch_size": 2, "measures": measures}
    run(model="resnet50", weights="random", granularity="layer", **options)
    assert 1000 < counts[-1] <= before / 3


def resnet():
    torch.manual_seed(0)
    network = torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1, 1, 1, 1]).eval()
    for norm in (part for part in network.modules() if isinstance(part, nn.BatchNorm2d)):
        for values in (norm.running_mean, norm.running_var, norm.weight.data, norm.bias.data):
            values += torch.rand_like(values) - 0.4
    return network


@pytest.mark.parametrize(
    ("layers", "fused"), [(["layer2"], (6, 5)), (["conv1", "layer1.0.bn1", "layer1.0.bn2", "layer2.0.conv2"], (3, 1))]
)
def test_fusing_changes_no_measured_layer_and_not_the_users_module(run, photos, layers, fused):
    network, spec = resnet(), ModelSpec(resnet(), size=(32, 32), layers=layers)
    fusions = examine(load_backbone(spec), spec).trial.fusions
    assert (sum(bool(each.norm) for each in fusions), sum(bool(each.relu) for each in fusions)) == fused
    results, exact, found = (
        run(model=network, label="net", stimuli=photos, size=32, layers=layers),
        copy.deepcopy(network).double(),
        {},
    )
    for name in layers:
        exact.get_submodule(name).register_forward_hook(
            lambda module, x, y, name=name: found.update({name: y.detach().clone()})
        )
    exact(reference.pixels([photos / name for name in results.ids], (32, 32)))
    for name in layers:
        close(results.correlation("net", "raw", name), np.corrcoef(found[name].flatten(1)))
    assert all("forward" not in vars(part) for part in network.modules())


def test_a_fused_relu_swallows_no_nan(run):
    class Spoils(nn.Module):
        def forward(self, x):
            return x / (x.std((2, 3), keepdim=True) > 1e-4) * 0 + x

    pictures = np.random.default_rng(0).integers(0, 256, (3, 8, 8, 3), np.uint8)
    pictures[1] = 7
    results = run(
        model=nn.Sequential(Spoils(), nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 4, 3)),
        layers="3",
        stimuli=pictures,
        size=8,
    )
    assert np.isnan(np.diagonal(results.correlation("Sequential", "raw", "3"))).tolist() == [False, True, False]


def test_products_by_blas_across_tiles_and_runs():
    rows = torch.randn(1100, 8300, generator=torch.Generator().manual_seed(0)).relu_()
    metric = PearsonMatrix(len(rows))
    metric.update(rows)
    close(metric.compute(), np.corrcoef(rows.double()), 2e-6)


def test_passes_share_their_memory_unless_it_is_too_large():
    arena = Arena(torch.device("cpu"))
    first = arena.lend([100, 200], 1000, 5000)[0]
    assert arena.lend([900], 900, 5000)[0].data_ptr() == first.data_ptr()
    assert arena.lend([100], 100, 500)[0].untyped_storage().nbytes() < 600


def test_a_log_gets_few_whole_lines_with_the_time_left(capsys, monkeypatch):
    clock = iter(np.arange(10**6) / 10)
    monkeypatch.setattr(progress.time, "monotonic", lambda: next(clock))
    with progress.bar(total=200, bar_format=progress.SHARE) as bar:
        for _ in range(200):
            bar.update()
            bar.refresh()
    printed = capsys.readouterr().err
    assert "\r" not in printed and 3 <= len(lines := printed.splitlines()) <= 8 and "100%" in lines[-1]
    assert all(line.endswith(" left") for line in lines)
