"""A network gets the picture and the weights that are its own, and so do its controls."""

import re
import shlex
from pathlib import Path

import nets
import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from helpers import CNN, PIXELS, close
from PIL import Image
from torch import nn

import invariscope
from invariscope import InputError
from invariscope.engine import FrozenBackbone
from invariscope.models.backbone import load_backbone
from invariscope.models.descriptions import ModelSpec
from invariscope.stimuli.pixels import Fit, fit

RNG = np.random.default_rng(0)
PICTURE = Image.fromarray(RNG.integers(0, 256, (45, 61, 3), np.uint8)).resize((183, 135), Image.Resampling.BICUBIC)
SMALL = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
VIT = transformers.ViTConfig(image_size=16, patch_size=8, **SMALL)


def seen_by(model, **options):
    """The picture under --fit crop, as (3, H, W) in 0…255."""
    how = load_backbone(ModelSpec(model, "random", fit="crop", **options)).preprocessing
    return fit(PICTURE, Fit.of(how)).transpose(2, 0, 1)


@pytest.mark.parametrize("mode", ["center", "squash"])
def test_timms_crop(mode):
    args = {"pretrained_cfg_overlay": {"crop_mode": mode, "crop_pct": 0.9}}
    recipe = timm.data.resolve_model_data_config(timm.create_model("test_resnet", **args))
    theirs = timm.data.create_transform(**recipe, normalize=False)(PICTURE)
    close(seen_by("timm/test_resnet", args=args), theirs, 0)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("Beit", {"size": 48, "crop_size": 32, "do_center_crop": False}),
        ("DeiT", {"size": {"height": 47, "width": 47}, "crop_size": 32}),
        ("CLIP", {"size": {"shortest_edge": 35}, "crop_size": 32}),
        ("ConvNext", {"size": {"shortest_edge": 32}}),
        ("ConvNext", {"size": {"shortest_edge": 384}}),
        ("Levit", {"size": {"shortest_edge": 56}, "crop_size": 56}),
        ("PoolFormer", {"size": {"shortest_edge": 32}, "crop_size": 32}),
    ],
)
def test_a_processors_size_and_crop(tmp_path, kind, settings):
    processor = getattr(transformers, f"{kind}ImageProcessor")(**settings)
    for part in (processor, VIT):
        part.save_pretrained(tmp_path)
    theirs = processor(images=PICTURE, do_normalize=False, do_rescale=False, return_tensors="pt")["pixel_values"][0]
    close(seen_by(f"hf/{tmp_path}"), theirs, 2)  # torchvision rounds otherwise than Pillow


@pytest.mark.parametrize("wrapper", ["", "torch.nn.Sequential"])
def test_a_timm_network_from_a_file_keeps_its_recipe(tmp_path, wrapper):
    code = f"import timm, torch\ndef build():\n    return {wrapper}(timm.create_model('test_efficientnet_gn'))\n"
    (tmp_path / "own.py").write_text(code)
    found, right = (
        load_backbone(ModelSpec(name, "random")) for name in (f"{tmp_path}/own.py:build", "timm/test_efficientnet_gn")
    )
    assert found.preprocessing == right.preprocessing
    assert right.preprocessing.mean == (0.5, 0.5, 0.5)


def test_recipes_that_cannot_be_followed():
    both = nn.Sequential(timm.create_model("test_efficientnet_gn"), timm.create_model("resnet10t"))
    with pytest.raises(InputError, match="Pass --mean and --std"):
        load_backbone(ModelSpec(both))
    assert load_backbone(ModelSpec(both, mean=(0.1,) * 3, std=(0.2,) * 3)).preprocessing.mean == (0.1,) * 3
    args = {"pretrained_cfg_overlay": {"crop_mode": "border"}}
    with pytest.raises(InputError, match="--fit stretch"):
        seen_by("timm/test_resnet", args=args)
    assert Fit.of(load_backbone(ModelSpec("timm/test_resnet", "random", args)).preprocessing).crop_fraction is None


def test_a_transformers_mean_is_its_processors_or_the_users(cli, photos):
    transformers.ViTModel(VIT).save_pretrained("vit")
    words = ["run", "--model", "hf/vit", "--stimuli", photos, "--no-figures"]
    advice = re.search(r"--mean 0\.5 --std 0\.5", cli(*words, status=2))[0]
    cli(*words, *advice.split(), "--out", "told")
    transformers.ViTImageProcessor(size=16).save_pretrained("vit")
    module = transformers.ViTModel.from_pretrained("vit")
    own = invariscope.run(model=module, stimuli=photos, no_figures=True)
    close(own.invariance["mean"], invariscope.load("told").invariance["mean"], 1e-6)
    assert own.config["models"][0]["mean"] == [0.5] * 3


def test_whether_googlenet_rescales_its_input_is_not_guessed(tmp_path):
    args = {"init_weights": False, "aux_logits": False}
    torch.save({"conv1.conv.weight": torch.zeros(64, 3, 7, 7)}, own := tmp_path / "mine.pth")
    with pytest.raises(InputError, match="transform_input: true"):
        load_backbone(ModelSpec("torchvision/googlenet", str(own), args))
    assert load_backbone(
        ModelSpec("torchvision/googlenet", str(own), args | {"transform_input": True})
    ).module.transform_input
    theirs = own.rename(tmp_path / Path(torchvision.models.GoogLeNet_Weights.DEFAULT.url).name)
    assert load_backbone(ModelSpec("torchvision/googlenet", str(theirs), args)).module.transform_input


@pytest.mark.parametrize("prefixes", [("module.encoder_q.", "module.encoder_k."), ("", "ema."), ("net.", "net.ema.")])
def test_each_offered_state_key_loads_its_weights(tmp_path, prefixes):
    network, file = nets.cnn(), str(tmp_path / "both.pt")
    states = [
        {prefix + key: value + n for key, value in network.state_dict().items()} for n, prefix in enumerate(prefixes)
    ]
    torch.save(states[0] | states[1] if "" in prefixes else {"state_dict": states[0] | states[1]}, file)
    with pytest.raises(InputError) as refusal:
        load_backbone(ModelSpec(network, file))
    offered = re.findall(r"--state-key ([^\s,]+)", str(refusal.value))
    abbreviated = [(0, "encoder_q")] if "encoder_q" in prefixes[0] else []
    for n, key in [*enumerate(offered), *abbreviated]:
        close(
            load_backbone(ModelSpec(network, file, state_key=key)).module.conv1.weight,
            network.conv1.weight.detach() + n,
        )
    assert len(offered) == 2


def test_a_name_without_its_library_is_offered_with_it(cli):
    for name, offered in (("test_resnet", "timm/test_resnet"), ("squeezenet1_1", "torchvision/squeezenet1_1")):
        advice = re.search(r"--model \w+/\w+", cli("layers", "--model", name, status=2))[0]
        assert cli("layers", *shlex.split(advice)).startswith(offered)
    assert "--model hf/facebook/dinov2-small" in cli("layers", "--model", "facebook/dinov2-small", status=2)


def test_the_pixel_control_sees_what_its_model_sees(run, photos):
    models = [{"model": CNN, "size": size, "label": name} for name, size in (("a", 16), ("b", 12), ("c", 16))]
    how = {"stimuli": photos, "fit": "crop", "transforms": "shift:4", "features": "raw"}
    results = run(models=models, controls=True, layers="relu2", **how)
    controls = {model.label: model.control_for for model in results.models if model.network == "pixels"}
    assert {label: tuple(served) for label, served in controls.items()} == {
        "pixels": ("a", "c"),
        "pixels for b": ("b",),
    }
    for label, size in zip(controls, (16, 12), strict=True):
        right = run(model="pixels", size=size, **how)
        close(results.correlation(label, "raw", "pixels"), right.correlation(*PIXELS), 1e-9)
        close(results.tolerance.query(f"model == '{label}'")["tolerance"], right.tolerance["tolerance"], 1e-9)


def test_a_wide_layer_whose_images_are_nearly_alike(run, tmp_path):
    labels = np.arange(24) // 8
    pictures = (RNG.integers(0, 128, (3, 32, 32, 3))[labels] + RNG.integers(0, 128, (24, 32, 32, 3))).astype(np.uint8)
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        network = nn.Sequential(
            *(part for n in range(12) for part in (nn.Conv2d(16 if n else 3, 16, 3, padding=1), nn.ReLU()))
        )
    results = run(model=network, stimuli=pictures, labels=labels, size=32, layers="23", features="raw")
    images = torch.tensor(pictures).permute(0, 3, 1, 2) / 255
    x = FrozenBackbone(network, size=32, layers="23").double().features(images.double(), "23").numpy()
    gram = (x - x.mean(0)) @ (x - x.mean(0)).T
    assert results.correlation(*results.keys()[0]).min() > 0.99998
    close(results.dimension["plain"] / (np.trace(gram) ** 2 / (gram**2).sum()), 1, 0.01)
    assert invariscope.decode(results, folds=4, no_figures=True, out=tmp_path / "d").decoding["accuracy"][0] == 1
    rows = results.geometry(results.keys()[0])
    noise = np.triu(RNG.normal(0, 1e-7, (24, 24)), 1)
    assert not rows.is_blurred()
    assert rows._replace(correlation=rows.correlation + noise + noise.T).is_blurred()
