"""The presets, the configs and the published values."""

import hashlib
import pickle

import numpy as np
import pandas as pd
import pytest
import reference
import timm
import torch
import torch.nn.functional as F
import torchvision
from helpers import ROOT, close
from torchvision.models.feature_extraction import create_feature_extractor

from invariscope import InputError
from invariscope.config.settings import resolve
from invariscope.models.backbone import examine, load_backbone
from invariscope.models.descriptions import ModelSpec
from invariscope.models.discovery.layers import choose
from invariscope.models.discovery.probe import probe
from invariscope.models.taps import run_to, tap
from invariscope.stimuli.sources import open_stimuli

pytestmark = pytest.mark.slow

STAGES = [(stage, block) for stage, count in enumerate((3, 4, 6, 3), 1) for block in range(count)]


@pytest.mark.parametrize("model", ["alexnet", "vgg16", "vit"])
def test_published_values(run, shared, request, model):
    if model == "vit":
        request.getfixturevalue("hub")("google/vit-base-patch16-224")
    weights = "pretrained" if model == "vit" else request.getfixturevalue("cnn_weights") / f"{model}.pth"
    results = run(config="study", model=model, weights=weights, stimuli=shared / "study/stimuli")
    published = pd.read_csv(shared / "study/published.csv").query("model == @model")
    both = published.merge(results.invariance, on=["model", "features", "layer"])
    assert len(both) == len(published) > 0
    close(both["mean_x"], both["mean_y"], 0.012)
    if model == "vit":
        close(results.invariance.query("features == 'cls' and layer == 'B12'")["mean"], 0.26, 0.012)


def test_dinov1s_published_values(run, shared, hub):
    """The preset's own repository has not been reachable. timm has the same weights."""
    hub(name := "timm/vit_base_patch16_224.dino")
    results = run(model=name, label="dinov1", size="64x256", stimuli=shared / "study/stimuli", measures="invariance")
    published = pd.read_csv(shared / "study/published.csv").query("model == 'dinov1'")
    both = published.merge(results.invariance, on=["model", "features", "layer"])
    assert len(both) == len(published) > 0
    close(both["mean_x"], both["mean_y"], 0.012)


def test_the_first_run_needs_no_options(run, hub):
    hub("google/vit-base-patch16-224")
    pooled = run().invariance.query("features == 'pooled'").set_index("layer")["mean"]
    assert pooled["B8"] > pooled["embed"] + 0.05


def tapped(network, images, granularity, layers=None):
    chosen = choose(network, probe(network, images.shape[2:]), granularity, layers, None).layers
    found = {}
    listeners = [(layer.point, lambda value, name=layer.name: found.update({name: value.clone()})) for layer in chosen]
    with tap(network.module, listeners):
        run_to(network, images, chosen[-1].point)
    return found, chosen


VGG_NAMES = [f"B{b}.C{c}" for b, count in enumerate((2, 2, 3, 3, 3), 1) for c in range(1, count + 1)]
VGG_LAYERS = dict(
    zip(VGG_NAMES, (f"features.{n}" for n in (1, 4, 6, 9, 11, 13, 16, 18, 20, 23, 25, 27, 30)), strict=True)
)
ALEXNET = {f"C{n}": f"features.{index}" for n, index in enumerate((2, 5, 7, 9, 12), 1)}
NODES = {
    "alexnet": [ALEXNET] * 3 + [{"fc6": "classifier.2", "fc7": "classifier.5", "logits": "classifier.6"}],
    "vgg16": [
        {f"B{n}": f"features.{index}" for n, index in enumerate((4, 9, 16, 23, 30), 1)},
        *[VGG_LAYERS] * 2,
        {"fc6": "classifier.1", "fc7": "classifier.4", "logits": "classifier.6"},
    ],
    "resnet50": [
        {"stem": "maxpool"} | {f"L{n}": f"layer{n}" for n in range(1, 5)},
        {"stem": "maxpool"} | {f"L{s}.B{b}": f"layer{s}.{b}" for s, b in STAGES},
        {"stem": "maxpool"}
        | {
            f"L{s}.B{b}.C{c}": f"layer{s}.{b}.{relu}"
            for s, b in STAGES
            for c, relu in enumerate(("relu", "relu_1", "relu_2"), 1)
        },
        {"logits": "fc"},
    ],
}


@pytest.mark.parametrize("model", NODES)
def test_cnn_taps_equal_torchvisions_nodes(model):
    network, images = load_backbone(ModelSpec(model, "random")), torch.randn(2, 3, 64, 72)
    for granularity, nodes in zip(("block", "subblock", "layer", None), NODES[model], strict=True):
        found, _ = tapped(network, images, granularity or "block", None if granularity else list(nodes))
        expected = create_feature_extractor(network.module, {node: name for name, node in nodes.items()})(images)
        assert list(found) == list(nodes)
        for name in nodes:
            torch.testing.assert_close(found[name], expected[name], rtol=1e-4, atol=1e-5 * float(expected[name].max()))


@pytest.mark.parametrize(
    ("model", "patch", "leading"), [("vit", 16, 1), ("dinov1", 16, 1), ("dinov1-b8", 8, 1), ("dinov3", 16, 5)]
)
def test_transformer_taps_equal_hidden_states_without_the_network(model, patch, leading, monkeypatch):
    monkeypatch.setattr("socket.socket.connect", lambda *arguments: pytest.fail("random weights used the network"))
    network, images = load_backbone(ModelSpec(model, "random")), torch.randn(2, 3, 16, 32)
    found, layers = tapped(network, images, "subblock")
    updates = []
    for path, module in network.module.named_modules():
        if path.endswith(".attention") and not path.endswith("attention.attention"):
            module.register_forward_hook(
                lambda _, args, output: updates.append(output[0] if isinstance(output, tuple) else output)
            )
    states = network.module(images, output_hidden_states=True, **network.keywords).hidden_states
    assert list(found) == ["embed", *(f"B{n}.{half}" for n in range(1, 13) for half in ("attn", "mlp"))]
    assert {(layer.layout.leading, layer.layout.cls, layer.shape) for layer in layers} == {
        (leading, 0, (1, leading + 512 // patch**2, 768))
    }
    close(found["embed"], states[0], 1e-4)
    for n in range(1, 13):
        close(found[f"B{n}.attn"], states[n - 1] + updates[n - 1], 1e-4)
        close(found[f"B{n}.mlp"], states[n], 1e-4)
    assert [layer.step for layer in layers] == ["", *["attends", ""] * 12]


def test_a_size_that_drops_pixels_is_refused():
    request = ModelSpec("timm/vit_tiny_patch16_224", "random", size=(64, 264), args={"depth": 1})
    with pytest.raises(InputError, match="64x256"):
        examine(load_backbone(request), request)


@pytest.fixture
def cifar(tmp_path, monkeypatch):
    """Six images in the files that torchvision reads, which it is told to accept."""
    images = np.random.default_rng(0).integers(0, 256, (6, 3072), np.uint8)
    monkeypatch.setenv("INVARISCOPE_DATA", str(tmp_path))
    for reader, key in ((torchvision.datasets.CIFAR10, "labels"), (torchvision.datasets.CIFAR100, "fine_labels")):
        folder = tmp_path / reader.base_folder
        folder.mkdir()

        def saved(name, value, folder=folder):
            (folder / name).write_bytes(pickle.dumps(value))
            return hashlib.md5((folder / name).read_bytes()).hexdigest()

        name = reader.test_list[0][0]
        monkeypatch.setattr(reader, "train_list", [])
        monkeypatch.setattr(reader, "test_list", [[name, saved(name, {"data": images, key: [1, 0] * 3})]])
        monkeypatch.setitem(reader.meta, "md5", saved(reader.meta["filename"], {reader.meta["key"]: ["ant", "bee"]}))
    return torch.tensor(images.reshape(6, 3, 32, 32) / 255)


def resnet_blocks(state, maps):
    def unit(maps, name, stride=1):
        weight = state[f"{name}.0.weight"]
        norm = (state[f"{name}.1.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        return F.batch_norm(F.conv2d(maps, weight, None, stride, weight.shape[2] // 2), *norm)

    yield (maps := unit(maps, "layer0").relu())
    for stage, block in STAGES:
        name, stride = f"layer{stage}.{block}", 2 if stage > 1 and not block else 1
        branch = unit(unit(unit(maps, f"{name}.conv1").relu(), f"{name}.conv2", stride).relu(), f"{name}.conv3")
        yield (maps := (branch + (maps if block else unit(maps, f"{name}.shortcut", stride))).relu())


def vit_blocks(network, images):
    yield (tokens := network._pos_embed(network.patch_embed(images)))
    for block in network.blocks:
        yield (tokens := tokens + block.attn(block.norm1(tokens)))
        yield (tokens := tokens + block.mlp(block.norm2(tokens)))


def test_the_variance_study_from_checkpoints_in_its_own_format(run, shared, cifar, tmp_path, monkeypatch):
    torch.manual_seed(0)
    state = {}
    for name, *shape in map(str.split, (shared / "variance/resnet50_cifar_keys.txt").read_text().splitlines()):
        values = torch.randn([10 if "classifier" in name and n == "100" else int(n) for n in shape])
        state[name] = (
            values / values[0].numel() ** 0.5 if len(shape) > 1 else 1 + values / 10 if shape else torch.tensor(1)
        )
    vit = timm.models.VisionTransformer(32, 2, num_classes=100, embed_dim=192, num_heads=3, qkv_bias=False)
    for name, weights in (("resnet_50_cifar100_691cc9a9e4", state), ("vit_ti_cifar100_9857b21357", vit.state_dict())):
        torch.save({"epoch": 300, "state_dict": weights}, tmp_path / f"{name}.pth.tar")
    monkeypatch.setattr("invariscope.models.presets._RELEASE", f"{tmp_path.as_uri()}/")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    results = run(config="variance-cifar100")

    images = (cifar - torch.tensor([0.5071, 0.4867, 0.4408]).view(3, 1, 1)) / torch.tensor(
        [0.2675, 0.2565, 0.2761]
    ).view(3, 1, 1)
    resnet = [reference.variance(maps) for maps in resnet_blocks({k: v.double() for k, v in state.items()}, images)]
    tokens = [reference.variance(t, 1) for t in vit_blocks(vit.double().eval().requires_grad_(False), images)]
    assert (len(resnet), len(tokens)) == (17, 25)
    np.testing.assert_allclose(results.variance["variance"], resnet + tokens, rtol=1e-5)
    for panel, steps, last in zip(
        results.figures()["variance"].axes, ([4, 8, 14], range(1, 25, 2)), (16, 24), strict=True
    ):
        close(
            [(span.get_x() * last, span.get_width() * last) for span in panel.patches],
            [(step - 1, 1) for step in steps],
        )


def test_cifar10_has_its_class_names(cifar):
    stimuli = open_stimuli("cifar10", per_category=2)
    assert (stimuli.ids, stimuli.labels) == (["0", "1", "2", "3"], ["bee", "ant", "bee", "ant"])
    close(np.asarray(stimuli.picture("3")), cifar[3].permute(1, 2, 0) * 255)


@pytest.mark.parametrize("path", sorted((ROOT / "configs").glob("*.yaml")), ids=lambda path: path.stem)
def test_every_config_is_understood(path):
    from invariscope.models.presets import PRESETS

    entries = resolve({"config": path.stem, "stimuli": "textures"}).entries
    assert entries
    assert all(entry.model in PRESETS for entry in entries)


def test_the_imagenet_config_asks_for_a_folder():
    with pytest.raises(InputError, match="--stimuli"):
        resolve({"config": "variance-imagenet"})


def test_the_names_that_the_help_lists_are_the_presets():
    from invariscope.config.sources import PRESET_NAMES
    from invariscope.models.presets import PRESETS

    assert set(PRESET_NAMES) == set(PRESETS)
