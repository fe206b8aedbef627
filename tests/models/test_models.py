"""The rows under Models in inputs.md, and how layers are found and chosen."""

import argparse
import copy
import http.server
import sys
import threading

import nets
import numpy as np
import pytest
import reference
import safetensors.torch
import torch
import transformers
from helpers import CNN, ROOT, close, same_results
from torch import nn

from invariscope import InputError, Notice
from invariscope.engine.activation import Activation
from invariscope.models import find_layers
from invariscope.models.backbone import examine, load_backbone
from invariscope.models.descriptions import ModelSpec

SMALL = {"hidden_size": 12, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 8}
SMALL |= {"image_size": 16, "patch_size": 4}


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, value):
        return self.function(value)


class Tokens(nn.Module):
    """A 2x2 image's pixels as patches, with constant tokens before or after them."""

    def __init__(self, cls=(), registers=(), trailing=False):
        super().__init__()
        self.trailing = trailing
        if cls:
            self.cls_token = nn.Parameter(torch.tensor(cls).view(1, 1, 1).repeat(1, 1, 3))
        self.registers = nn.Parameter(torch.tensor(registers).view(1, -1, 1).repeat(1, 1, 3))
        self.blocks = nn.Sequential(nn.Identity(), nn.Identity())

    def forward(self, images):
        fixed = [tokens.expand(len(images), -1, -1) for tokens in self.parameters()]
        patches = [images.flatten(2).transpose(1, 2)]
        return self.blocks(torch.cat(patches + fixed if self.trailing else fixed + patches, 1))


def features_of(network, patches, **how):
    layer = find_layers(network, (2, 2), **how)[-1]
    activation = network(torch.tensor(patches, dtype=torch.float32).view(1, 1, 2, 2).repeat(1, 3, 1, 1)).detach()
    return {kind: float(Activation(activation, layer.layout, False).features(kind)[0, 0]) for kind in layer.widths}


def test_an_in_place_relu_does_not_overwrite_the_layer_before(run, photos):
    results = run(
        model=nn.Sequential(Apply(lambda x: x - 0.3), nn.ReLU(inplace=True)), stimuli=photos, size=8, layers=["0", "1"]
    )
    shifted = reference.pixels([photos / name for name in results.ids], (8, 8)).flatten(1) - 0.3
    close(results.correlation("Sequential", "raw", "0"), np.corrcoef(shifted))
    close(results.correlation("Sequential", "raw", "1"), np.corrcoef(shifted.relu()))


def test_a_module_in_training_mode_is_measured_frozen_and_left_as_it_was(run, photos):
    network = nets.cnn().train()
    before = copy.deepcopy(network.state_dict())
    same_results(*(run(model=network, stimuli=photos, size=16, batch_size=size) for size in (1, 7)))
    find_layers(network, (16, 16))
    assert all(part.training and not part._forward_hooks for part in network.modules())
    assert all(weight.requires_grad and weight.is_contiguous() for weight in network.parameters())
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)


def test_class_and_register_tokens_are_no_patches():
    assert features_of(Tokens([100.0], [50.0] * 4), [1, 2, 3, 4]) == {"pooled": 2.5, "raw": 1, "cls": 100}


def test_without_a_class_token(run, photos):
    assert features_of(Tokens(), [10, 2, 3, 5]) == {"pooled": 5, "raw": 10}
    options = {"stimuli": photos, "size": 16}
    with pytest.raises(InputError, match="no cls features"):
        run(model=Tokens(), features="cls", **options)
    for more in ({"model": Tokens(), "features": ["cls", "raw"]}, {"model": [Tokens(), nets.vit()], "features": "cls"}):
        with pytest.warns(Notice, match="Tokens has no cls"):
            assert ("Tokens", "cls", "B1") not in run(**options, **more).keys()  # noqa: SIM118


@pytest.mark.parametrize("batch_size", [2, 4])
def test_tokens_before_the_batch(run, photos, batch_size):
    first = nn.Sequential(nn.Conv2d(3, 4, 4, 4), Apply(lambda x: x.flatten(2).transpose(1, 2)))
    twin = nn.Sequential(first[0], Apply(lambda x: x.flatten(2).permute(2, 0, 1)))
    same_results(*(run(model=net, stimuli=photos, size=8, layers="1", batch_size=batch_size) for net in (first, twin)))


def test_a_cube_of_equal_sides_is_not_guessed_from_its_shape():
    network = nn.Sequential(nn.Conv2d(3, 8, 1), Apply(lambda x: x.permute(0, 2, 3, 1).contiguous()))
    assert [layer.layout.axes for layer in find_layers(network, (8, 8), ["0", "1"])] == ["NCHW", "NHWC"]


def test_doubt_asks_for_a_layout():
    hidden = Apply(lambda x: torch.einsum("nchw->nhwc", x))
    with pytest.raises(InputError, match=r"channel axis is in doubt.\s+Give `layout`"):
        find_layers(hidden, (4, 4))
    assert find_layers(hidden, (4, 4), layout="nhwc")[0].widths == {"pooled": 3, "raw": 48}
    with pytest.raises(InputError, match="after the patches"):
        find_layers(Tokens([1.0], trailing=True), (2, 2))
    with_mean = nn.Sequential(Tokens(), Apply(lambda x: torch.cat([x.mean(1, keepdim=True), x], 1)))
    with pytest.raises(InputError, match="no grid"):
        find_layers(with_mean, (2, 2), "1")
    assert features_of(with_mean, [10, 2, 3, 5], layers="1", layout={"1": "NTC+cls"}) == {
        "pooled": 5,
        "raw": 10,
        "cls": 5,
    }
    with pytest.raises(InputError, match="batch is on axis 0"):
        find_layers(with_mean, (2, 2), "1", layout="TNC")


@pytest.mark.parametrize("part", [nn.BatchNorm2d(3, track_running_stats=False), Apply(nn.functional.dropout)])
def test_values_that_depend_on_the_batch_or_on_chance_are_refused(run, photos, part):
    with pytest.raises(InputError, match="answers differently"):
        run(model=nn.Sequential(part), stimuli=photos, size=8)


def test_a_network_that_views_and_squeezes(run, photos):
    network = nn.Sequential(nn.Conv2d(3, 4, 3), Apply(lambda x: x.view(len(x), -1, 1).squeeze()))
    results = run(model=network, stimuli=photos, size=8, layers=["0", "1"], batch_size=5)
    close(results.correlation("Sequential", "pooled", "1"), results.correlation("Sequential", "raw", "0"))


def test_names_paths_wildcards_and_depth():
    def found(*patterns, **how):
        return {layer.name: layer.depth for layer in find_layers(nets.vit(), (16, 16), patterns, **how)}

    assert found() == {"embed": 0, "B1": 0.5, "B2": 1}
    assert found("B*") == {"B1": 0.5, "B2": 1}
    assert found("blocks.0") == {"blocks.0": 0.5}
    assert list(found("logits", "final", "b2").items()) == [("B2", 0.5), ("final", 0.75), ("logits", 1)]
    assert found("*.attn", granularity="subblock") == {"B1.attn": 0.25, "B2.attn": 0.75}
    assert [layer.name for layer in find_layers(nets.cnn(), (16, 16), "conv*")] == ["conv1", "conv2"]
    relu = nn.ReLU()
    assert [layer.name for layer in find_layers(nn.Sequential(relu, nn.Conv2d(3, 2, 1), relu), (4, 4), "0")] == [
        "0#1",
        "0#2",
    ]


def test_a_shrinking_grid_counts_as_feature_maps():
    import timm

    swin = timm.models.SwinTransformer(32, 2, embed_dim=8, depths=(1, 2), num_heads=(1, 1), window_size=4)
    layers = find_layers(swin.eval(), (32, 32))
    assert [(layer.layout.axes, layer.layout.tokens, layer.positions) for layer in layers] == [
        ("NHWC", False, 256),
        ("NHWC", False, 64),
    ]


def test_a_layer_need_only_be_in_one_model(run, photos):
    with pytest.warns(Notice, match="pixels has none"):
        results = run(
            model=[CNN, nets.vit(), "pixels"], stimuli=photos, size=16, layers=["conv2", "B1"], features="raw"
        )
    assert [key.layer for key in results.keys()] == ["conv2", "B1"]  # noqa: SIM118


@pytest.mark.parametrize(
    ("arguments", "offer"),
    [
        (["--model", CNN, "--size", 16, "--layers", "conv1.weight"], "Nearest: conv1"),
        (["--model", "vgg61"], "Nearest: vgg16"),
        (["--model", "torchvision/resnet81"], "resnet18"),
        (["--model", "timm/resnet81"], "resnet18"),
        (["--model", f"{CNN}n"], "Nearest: cnn"),
        (["--model", CNN, "--size", 2], "--size"),
    ],
)
def test_a_wrong_name_gets_the_nearest(cli, arguments, offer):
    assert offer in cli("run", *arguments, status=2)


def test_the_layers_command(cli):
    lines = cli("layers", "--model", "alexnet", "--size", "64x264").splitlines()
    assert lines[2].split() == ["C1", "0.000", "64x7x32", "NCHW", "pooled", "raw", "features.2"]
    assert "fc6, fc7, logits" in lines[7]


def test_a_timm_models_own_mean_and_std(run, monkeypatch):
    from timm.layers import PatchEmbed

    seen, forward = [], PatchEmbed.forward
    monkeypatch.setattr(PatchEmbed, "forward", lambda self, images: seen.append(images) or forward(self, images))
    white = np.full((2, 8, 8), 255, np.uint8)
    run(model="timm/vit_tiny_patch16_224", args={"depth": 1}, weights="random", stimuli=white, size="32x48")
    assert seen[-1].shape == (2, 3, 32, 48)
    assert (seen[-1] == 1).all()


@pytest.fixture
def locked_door():
    """A server of our own, on loopback, that answers as the hub does for a gated model."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(401)
            self.send_header("X-Error-Code", "GatedRepo")
            self.end_headers()

        do_HEAD = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_weights_that_cannot_be_had_stop_the_run_before_its_first_model(cli, locked_door, tmp_path, monkeypatch):
    template = locked_door + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", locked_door)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    gated = cli("run", "--model", "pixels", "dinov3", "--out", "out", status=2)
    assert "gated repo" in gated
    assert "hf auth login" in gated
    assert "--weights" in gated
    assert "401" in cli("run", "--model", CNN, "--weights", f"{locked_door}/x.pth", "--out", "out", status=2)
    assert not (tmp_path / "out").exists()


def prefixed(state, prefix):
    return {prefix + key: value for key, value in state.items()}


def loaded(path, **more):
    request = ModelSpec(more.pop("model", CNN), str(path), size=(16, 16), **more)
    network = load_backbone(request)
    examine(network, request)
    return network.module.state_dict()


@pytest.fixture
def trained():
    return {key: value + 1 for key, value in nets.cnn().state_dict().items()}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: state,
        lambda state: {"state_dict": state, "epoch": 3, "best": np.float64(0.5), "args": argparse.Namespace(lr=1)},
        lambda state: {"model": prefixed(state, "module."), "optimizer": {"state": {0: {"step": torch.ones(1)}}}},
        lambda state: {"state_dict": prefixed(state, "model.") | {"loss.weight": torch.ones(3)}},
        None,
    ],
)
def test_checkpoints_nested_prefixed_or_safetensors(tmp_path, trained, wrap):
    path = tmp_path / ("x.ckpt" if wrap else "x.safetensors")
    (torch.save if wrap else safetensors.torch.save_file)(wrap(trained) if wrap else trained, path)
    torch.testing.assert_close(dict(loaded(path)), trained)


def test_a_checkpoints_code_is_not_run(tmp_path, trained):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"state_dict": trained, "extra": Marker()}, tmp_path / "x.pth")
    with pytest.raises(InputError, match="no code in it is run"):
        loaded(tmp_path / "x.pth")
    assert not (tmp_path / "ran").exists()


def test_only_weights_past_the_last_tap_may_be_missing(tmp_path, trained):
    torch.save(
        {key: value for key, value in trained.items() if "conv2" not in key and "head" not in key}, tmp_path / "x.pth"
    )
    assert torch.equal(loaded(tmp_path / "x.pth", layers=["pool"])["conv1.bias"], trained["conv1.bias"])
    with pytest.raises(InputError, match=r"lack 2 .*conv2\.weight, conv2\.bias"):
        loaded(tmp_path / "x.pth")
    with pytest.raises(InputError, match=r"conv1\.weight"):
        loaded(tmp_path / "x.pth", layers=["pool"], args={"width": 7})


def test_a_deeper_networks_checkpoint_is_refused(tmp_path):
    state = nets.vit().state_dict()
    torch.save(state | {"blocks.2.norm1.weight": torch.ones(12)}, tmp_path / "x.pth")
    with pytest.raises(InputError, match=r"another network.*blocks\.2"):
        loaded(tmp_path / "x.pth", model=nets.vit())


def test_two_sets_of_weights_need_a_key(tmp_path, trained):
    torch.save({"student": nets.cnn().state_dict(), "teacher": prefixed(trained, "backbone.")}, tmp_path / "x.pth")
    with pytest.raises(InputError, match=r"--state-key student, --state-key teacher\.backbone"):
        loaded(tmp_path / "x.pth")
    torch.testing.assert_close(dict(loaded(tmp_path / "x.pth", state_key="teacher")), trained)


def test_a_hugging_face_folder_and_its_file_as_weights(run, photos, tmp_path):
    network = transformers.ViTModel(transformers.ViTConfig(**SMALL), add_pooling_layer=False).to(torch.bfloat16)
    network.save_pretrained(tmp_path / "vit")
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(tmp_path / "vit")
    state = safetensors.torch.load_file(tmp_path / "vit/model.safetensors")
    torch.save({"state_dict": prefixed(state, "model.")}, tmp_path / "whole.ckpt")
    torch.save({key: value for key, value in state.items() if ".1." not in key}, tmp_path / "half.ckpt")
    options = {"model": f"hf/{tmp_path / 'vit'}", "stimuli": photos, "label": "x"}
    results = run(**options)
    images = reference.pixels([photos / name for name in results.ids], (16, 16), 0.5, 0.5)
    last = network.double().eval()(images, output_hidden_states=True).hidden_states[2].detach()
    close(results.correlation("x", "raw", "B2"), np.corrcoef(reference.features(last, "raw", 1)))
    same_results(run(**options, weights=tmp_path / "whole.ckpt"), results)
    with pytest.raises(InputError, match="lack"):
        run(**options, weights=tmp_path / "half.ckpt")


def test_clips_vision_tower(run, photos, tmp_path):
    clip = transformers.CLIPModel(transformers.CLIPConfig(vision_config=SMALL, text_config=SMALL))
    clip.save_pretrained(tmp_path / "clip")
    processor = transformers.CLIPImageProcessor(size={"shortest_edge": 16}, crop_size=16)
    processor.save_pretrained(tmp_path / "clip")
    results = run(model=f"hf/{tmp_path / 'clip'}", stimuli=photos, label="x")
    images = reference.pixels(
        [photos / name for name in results.ids], (16, 16), processor.image_mean, processor.image_std, 3
    )
    last = clip.vision_model.double().eval()(images, output_hidden_states=True).hidden_states[2].detach()
    close(results.correlation("x", "cls", "B2"), np.corrcoef(reference.features(last, "cls", 1)))


@pytest.mark.parametrize("neighbour", ["models.py", "models/small.py"])
def test_a_file_gets_its_own_neighbour_called_models(tmp_path, monkeypatch, neighbour):
    monkeypatch.syspath_prepend(ROOT)
    module = neighbour.removesuffix(".py").replace("/", ".")
    for width in (4, 5):
        folder = tmp_path / f"lab{width}"
        (folder / neighbour).parent.mkdir(parents=True)
        (folder / neighbour).write_text(f"WIDTH = {width}\n")
        (folder / "net.py").write_text(
            f"import torch, {module}\ndef build(): return torch.nn.Conv2d(3, {module}.WIDTH, 1)\n"
        )
        assert load_backbone(ModelSpec(f"{folder / 'net.py'}:build")).module.out_channels == width
    assert "models" not in sys.modules


def test_untraining_leaves_nothing_trained():
    for build in (nets.vit, nets.cnn):
        first, second = build(), build()
        for value in second.state_dict().values():
            value += 1
        a, b, other = (
            load_backbone(ModelSpec(net, "random", seed=seed)).module.state_dict()
            for net, seed in ((first, 0), (second, 0), (first, 1))
        )
        torch.testing.assert_close(a, b, rtol=0, atol=0)
        assert all(value.isfinite().all() for value in a.values())
        assert not all(torch.equal(a[key], other[key]) for key in a)
    first.register_buffer("codebook", torch.randn(3))
    with pytest.raises(InputError, match="codebook"):
        load_backbone(ModelSpec(first, "random"))
