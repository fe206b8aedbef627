"""The two studies' models, and `pixels`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from invariscope.config.hub import HUB_NAMES
from invariscope.config.preprocessing import Preprocessing
from invariscope.config.sources import PIXELS
from invariscope.errors import InputError, as_input_error
from invariscope.models.cifar_resnet import STAGES, cifar_resnet50
from invariscope.models.descriptions import Backbone, ModelSpec, Point
from invariscope.models.downloads import download
from invariscope.models.huggingface import from_hub
from invariscope.models.libraries import from_torchvision, resized, with_weights

_RELEASE = "https://github.com/xxxnell/how-do-vits-work-storage/releases/download/v0.1/"
_CIFAR = Preprocessing((32, 32), "bilinear", (0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761))
_BICUBIC = Preprocessing(resample="bicubic")


@dataclass(frozen=True)
class Preset:
    """A model that has a short name of its own: how to build it, and what its layers are called."""

    build: Callable[[ModelSpec], Backbone]
    named: Callable[[str], dict[str, Point]] | None = None
    """The study's names for a granularity's layers. A transformer's are found like any other's."""


def _alexnet(granularity: str) -> dict[str, Point]:
    """Name AlexNet's five convolutional layers as the texture study does. They are the same at every granularity."""
    return {f"C{n}": Point(f"features.{index}") for n, index in enumerate((2, 5, 7, 9, 12), 1)}


def _vgg16(granularity: str) -> dict[str, Point]:
    """Name VGG16's blocks, or at a finer granularity its convolutions, as the texture study does."""
    blocks = enumerate([(1, 4), (6, 9), (11, 13, 16), (18, 20, 23), (25, 27, 30)], 1)
    if granularity == "block":
        return {f"B{b}": Point(f"features.{block[-1]}") for b, block in blocks}
    return {f"B{b}.C{c}": Point(f"features.{index}") for b, block in blocks for c, index in enumerate(block, 1)}


def _resnet50(stem: str, granularity: str) -> dict[str, Point]:
    """Name ResNet-50's stages, blocks or convolutions as the texture study does.

    `stem` is the path of its first layer.
    """
    points = {"stem": Point(stem)}
    for stage, count in enumerate(STAGES, 1):
        if granularity == "block":
            points[f"L{stage}"] = Point(f"layer{stage}")
            continue
        for block in range(count):
            name = f"L{stage}.B{block}"
            path = f"layer{stage}.{block}"
            if granularity == "layer":
                points[f"{name}.C1"] = Point(f"{path}.conv2", "input")
                points[f"{name}.C2"] = Point(f"{path}.conv3", "input")
                name += ".C3"
            points[name] = Point(path)
    return points


def _cifar_vit(**args: Any) -> torch.nn.Module:
    """Build the variance study's ViT-Ti for CIFAR-100, without its weights."""
    from timm.models.vision_transformer import VisionTransformer

    shape = {"img_size": 32, "patch_size": 2, "embed_dim": 192, "depth": 12, "num_heads": 3}
    return VisionTransformer(**{**shape, "qkv_bias": False, "num_classes": 100, **args})


def _from_variance_study(build: Callable[..., torch.nn.Module], checkpoint: str, spec: ModelSpec) -> Backbone:
    """Build one of the variance study's CIFAR networks, by default with the checkpoint that its authors released."""
    if spec.weights == "pretrained":
        spec = replace(spec, weights=str(download(_RELEASE + checkpoint, may_change=False)))
    with as_input_error(f"Cannot build {spec.model}", "Check its args."):
        module = build(**spec.args)
    return resized(with_weights(Backbone(module, _CIFAR, source=f"how-do-vits-work/{checkpoint}"), spec), spec)


def _pixels(spec: ModelSpec) -> Backbone:
    """Build the model that is the image itself: an identity, with no normalisation."""
    if spec.weights not in ("pretrained", "random"):
        raise InputError(f"pixels has no weights, so {spec.weights} cannot be loaded into it.")
    return Backbone(torch.nn.Identity(), Preprocessing(mean=(0.0, 0.0, 0.0), std=(1.0, 1.0, 1.0)))


def _transformer(repository: str, preprocessing: Preprocessing, **configuration: Any) -> Preset:
    """Make the preset for a ViT-Base on Hugging Face. Its `configuration` is known here, so it can be built offline."""
    base = {"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12}
    return Preset(partial(from_hub, repository, known=base | configuration, preprocessing=preprocessing))


PRESETS = {
    "alexnet": Preset(partial(from_torchvision, "alexnet.IMAGENET1K_V1"), _alexnet),
    "vgg16": Preset(partial(from_torchvision, "vgg16.IMAGENET1K_V1"), _vgg16),
    "resnet50": Preset(partial(from_torchvision, "resnet50.IMAGENET1K_V2"), partial(_resnet50, "maxpool")),
    "vit": _transformer(
        HUB_NAMES["vit"],
        replace(_BICUBIC, mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5)),
        model_type="vit",
        architectures=["ViTForImageClassification"],
        num_labels=1000,
    ),
    "dinov1": _transformer(HUB_NAMES["dinov1"], _BICUBIC, model_type="vit"),
    "dinov1-b8": _transformer(HUB_NAMES["dinov1-b8"], _BICUBIC, model_type="vit", patch_size=8),
    "dinov3": _transformer(HUB_NAMES["dinov3"], _BICUBIC, model_type="dinov3_vit", num_register_tokens=4),
    "vit-ti-cifar": Preset(partial(_from_variance_study, _cifar_vit, "vit_ti_cifar100_9857b21357.pth.tar")),
    "resnet50-cifar": Preset(
        partial(_from_variance_study, cifar_resnet50, "resnet_50_cifar100_691cc9a9e4.pth.tar"),
        partial(_resnet50, "layer0"),
    ),
    PIXELS: Preset(_pixels, lambda granularity: {PIXELS: Point("")}),
}
