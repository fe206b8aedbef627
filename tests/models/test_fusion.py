"""Whatever is fused, a run gives the values of the user's network as it is."""

import copy

import numpy as np
import pytest
import timm
import torch
import torchvision
from helpers import close
from torch import nn
from torch.nn.utils import parametrizations, prune

from invariscope import Notice, cpu
from invariscope.models.fusion import Fusion, fast_linear

PICTURES = np.random.default_rng(0).integers(0, 256, (5, 32, 32, 3), np.uint8)
PICTURES[1] = 7


@pytest.fixture(autouse=True)
def blas_keeps_up(monkeypatch):
    """Each test chooses its way, so that both run on any processor."""
    monkeypatch.setattr(cpu, "onednn_outruns_blas", lambda: False)


@pytest.fixture
def on_zen_5(monkeypatch):
    monkeypatch.setattr(cpu, "onednn_outruns_blas", lambda: True)


def with_statistics(network):
    for norm in (part for part in network.modules() if isinstance(part, nn.BatchNorm2d)):
        for values in (norm.running_mean, norm.running_var, norm.weight.data, norm.bias.data):
            values += torch.rand_like(values) - 0.4
    return network.eval()


def resnet(library="torchvision", block="BasicBlock"):
    torch.manual_seed(0)
    if library == "transformers":
        import transformers

        config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])
        return with_statistics(transformers.ResNetModel(config))
    code = {"torchvision": torchvision, "timm": timm}[library].models.resnet
    return with_statistics(code.ResNet(getattr(code, block), [2, 1, 1, 1]))


@pytest.fixture
def fused_in_a_right_run(run):
    """Compares a run with the plain network's layers, and returns what run.json says was fused."""

    def check(network, layers):
        how = {
            "size": 32,
            "mean": [0.5] * 3,
            "std": [0.25] * 3,
            "features": "raw",
            "measures": "correlation",
            "no_token_norm": True,
        }
        results, found = run(model=network, label="net", stimuli=PICTURES, layers=layers, **how), {}
        assert all("forward" not in vars(part) for part in network.modules())
        for name in layers:
            network.get_submodule(name).register_forward_hook(
                lambda module, x, y, name=name: found.setdefault(name, y.clone()).clone()
            )
        with torch.no_grad(), np.errstate(invalid="ignore"):
            network.eval()((torch.tensor(PICTURES).permute(0, 3, 1, 2) / 255 - 0.5) / 0.25)
            for name in layers:
                close(results.correlation("net", "raw", name), np.corrcoef(found[name].flatten(1).double()))
        return results.info["models"][0]["fused"]

    return check


@pytest.mark.parametrize(
    ("library", "block", "layer", "count"),
    [
        ("torchvision", "BasicBlock", "layer2", 7),
        ("torchvision", "Bottleneck", "layer1", 7),
        ("timm", "BasicBlock", "layer2", 7),
        ("timm", "Bottleneck", "layer1", 7),
        ("transformers", "", "encoder.stages.1", 9),
    ],
)
def test_the_libraries_blocks_are_fused(fused_in_a_right_run, library, block, layer, count):
    assert len(fused_in_a_right_run(resnet(library, block), [layer])) == count


def test_nothing_is_fused_across_a_measured_layer(fused_in_a_right_run):
    layers = ["conv1", "layer1.0.bn1", "layer1.0.bn2", "layer2.0.bn2", "layer2.0.downsample"]
    expected = ["layer1.1.conv1", "layer1.1.conv2", "layer2.0.conv1", "layer2.0.downsample.0"]
    assert fused_in_a_right_run(resnet(), layers) == expected


class SharedGrid(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.position = nn.Conv2d(3, 8, 3, padding=1), nn.Sequential(nn.Conv2d(2, 8, 1))
        self.grid, self.out = nn.Parameter(torch.randn(1, 2, 32, 32)), nn.ReLU()

    def forward(self, x):
        return self.out(self.stem(x) + self.position(self.grid))


class ChangesItsWeightsForRealImages(nn.Module):
    def __init__(self):
        super().__init__()
        self.out = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU())

    def forward(self, x):
        self.out[0].bias.data.fill_(0.5 if x.abs().max() <= 2 else 0)
        return self.out(x)


@pytest.mark.parametrize("network", [SharedGrid, ChangesItsWeightsForRealImages])
def test_a_hand_written_network_runs_as_it_is(fused_in_a_right_run, network):
    assert fused_in_a_right_run(network(), ["out"]) == []


def hooked(convolution):
    convolution.register_forward_hook(lambda module, x, y: y.flip(1) if x[0].abs().max() <= 2 else y)
    return convolution


@pytest.mark.parametrize(
    "wrap",
    [nn.utils.spectral_norm, parametrizations.weight_norm, lambda c: prune.l1_unstructured(c, "weight", 0.5), hooked],
)
def test_hooks_and_parametrisations_take_effect(fused_in_a_right_run, wrap):
    network = nn.Sequential(wrap(nn.Conv2d(3, 8, 3)), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU())
    assert fused_in_a_right_run(network, ["3"]) == []


def test_a_channel_that_is_nan_stays_nan(fused_in_a_right_run):
    network = nn.Sequential(nn.Conv2d(3, 36, 3), nn.BatchNorm2d(36), nn.ReLU(), nn.MaxPool2d(2))
    network[1].running_var[1] = torch.nan
    with pytest.warns(Notice, match="no correlation for 0, 1, 2, 3, 4"):
        assert fused_in_a_right_run(network, ["3"]) == []


@pytest.mark.parametrize("spoiled", [torch.nan, torch.inf, 3e38])
def test_a_fused_block_hides_no_nan_and_no_overflow(spoiled):
    block = resnet().layer2.to(memory_format=torch.channels_last)
    maps = torch.rand(2, 64, 8, 8).contiguous(memory_format=torch.channels_last)
    maps[1, :, :2, :2] = spoiled
    with torch.no_grad():
        plain = copy.deepcopy(block)(maps)
        with (fusion := Fusion(block)).applied():
            block(maps[:1])
            assert len(fusion.used) == 3
            torch.testing.assert_close(block(maps), plain, equal_nan=True)


def test_the_trial_sees_one_wrong_value(fused_in_a_right_run, monkeypatch):
    def wrong(self, *arguments, right=cpu.FusedConvolution.__call__):
        result = right(self, *arguments)
        result[:, 5, 6, 7] += 1
        return result

    monkeypatch.setattr(cpu.FusedConvolution, "__call__", wrong)
    assert fused_in_a_right_run(nn.Sequential(nn.Conv2d(3, 36, 3), nn.ReLU(), nn.Identity()), ["2"]) == []


@pytest.mark.parametrize(("count", "height", "width"), [(3, 14, 14), (2, 9, 23), (1, 70, 66), (30, 12, 12)])
def test_winograds_convolution_equals_the_direct_one_in_float64(count, height, width):
    convolution = nn.Conv2d(128, 130, 3, padding=1).requires_grad_(False)
    maps, shortcut = (torch.randn(count, n, height, width).to(memory_format=torch.channels_last) for n in (128, 130))
    assert cpu.WinogradConvolution.suits(convolution, maps.shape)
    operation = cpu.WinogradConvolution(convolution.weight, convolution.bias)
    expected = convolution.double()(maps.double())
    close(operation(maps, None, relu=False), expected, 2e-5)
    close(found := operation(maps, shortcut, relu=True), (expected + shortcut).relu(), 2e-5)
    assert found.is_contiguous(memory_format=torch.channels_last)


def test_a_run_uses_winograds_convolution_only_where_it_fits(fused_in_a_right_run, monkeypatch):
    others = [{"padding": 0}, {"padding": 2, "dilation": 2}, {"padding": 1, "groups": 2}, {"padding": 1, "stride": 2}]
    wide = [nn.Conv2d(128, 128, 3, **how) for how in ({"padding": 1, "bias": False}, *others)]
    shapes, make = [], cpu.WinogradConvolution.__init__
    monkeypatch.setattr(cpu.WinogradConvolution, "__init__", lambda *given: (shapes.append(given[2]), make(*given))[1])
    network = nn.Sequential(nn.Sequential(nn.Conv2d(3, 128, 1), *wide, nn.ReLU()))
    assert len(fused_in_a_right_run(network, ["0"])) == 6
    assert shapes == [None, None]  # the one without a bias, in the trial and in the run


def test_winograds_method_is_left_out_where_the_direct_sum_is_faster(on_zen_5):
    assert not cpu.WinogradConvolution.suits(nn.Conv2d(128, 128, 3, padding=1), (3, 128, 14, 14))


def transformer():
    torch.manual_seed(0)
    how = {"embed_dim": 24, "depth": 2, "num_heads": 2, "qkv_bias": False, "class_token": False, "global_pool": "avg"}
    return timm.models.VisionTransformer(32, 8, **how).eval()


def test_linear_layers_stay_as_they_are_on_other_processors(fused_in_a_right_run):
    assert fused_in_a_right_run(transformer(), ["blocks.1"]) == []


def test_linear_layers_go_through_onednn_and_can_still_be_measured(fused_in_a_right_run, on_zen_5):
    expected = [f"blocks.{n}.{name}" for n in (0, 1) for name in ("attn.qkv", "attn.proj", "mlp.fc1", "mlp.fc2")]
    assert fused_in_a_right_run(transformer(), ["blocks.0.mlp.fc1", "blocks.1"]) == expected


def test_a_run_uses_onednn_for_the_linear_layers_that_it_lists(fused_in_a_right_run, on_zen_5, monkeypatch):
    batch_sizes, right = set(), cpu.onednn_linear
    monkeypatch.setattr(cpu, "onednn_linear", lambda *given: (batch_sizes.add(len(given[0])), right(*given))[1])
    fused_in_a_right_run(transformer(), ["blocks.0"])
    assert batch_sizes == {1, len(PICTURES)}  # the trial and the run


def test_the_trial_sees_one_wrong_value_of_a_linear_layer(fused_in_a_right_run, on_zen_5, monkeypatch):
    def wrong(*arguments, right=cpu.onednn_linear):
        result = right(*arguments)
        result[:, 5, 6] += 0.001
        return result

    monkeypatch.setattr(cpu, "onednn_linear", wrong)
    assert fused_in_a_right_run(transformer(), ["blocks.1"]) == []


@pytest.mark.parametrize("spoiled", [0, torch.nan, torch.inf])
@pytest.mark.parametrize("shape", [(6,), (0, 6), (5, 6), (2, 5, 6), (2, 3, 5, 6)])
def test_a_linear_layer_through_onednn_equals_float64(shape, spoiled):
    layer = nn.Linear(6, 4)
    values = torch.randn(shape[::-1]).permute(*reversed(range(len(shape))))  # not contiguous
    values[:1, ...][..., :1] = spoiled
    with torch.no_grad():
        expected = copy.deepcopy(layer).double()(values.double())
        torch.testing.assert_close(fast_linear(layer, values), expected.float(), equal_nan=True)


def test_a_linear_layer_keeps_its_gradient_and_its_autocast():
    layer = nn.Linear(6, 4)
    fast_linear(layer, torch.ones(5, 6)).sum().backward()
    close(layer.weight.grad, np.full((4, 6), 5))
    with torch.no_grad(), torch.autocast("cpu"):
        assert fast_linear(layer, torch.ones(5, 6)).dtype == torch.bfloat16
