"""Loads networks from torchvision and timm, with the preprocessing that their library records."""

import inspect
from dataclasses import replace
from functools import partial

import torch
import torchvision

from invariscope.config.preprocessing import Preprocessing
from invariscope.errors import InputError, as_input_error, nearest
from invariscope.io.privacy import file_name
from invariscope.models.checkpoints import load_into
from invariscope.models.descriptions import Backbone, ModelSpec
from invariscope.models.downloads import FILE_ADVICE

HUB_ADVICE = (
    "Check the name and the connection. For a gated model, accept its terms on huggingface.co and run "
    f"`hf auth login`.\n{FILE_ADVICE}"
)


def with_weights(backbone: Backbone, spec: ModelSpec) -> Backbone:
    """Load the checkpoint that `spec.weights` names into a backbone. For `pretrained` and `random`, do nothing."""
    if spec.weights in ("pretrained", "random"):
        return backbone
    return load_into(backbone, spec.weights, spec.state_key)


def from_torchvision(name: str, spec: ModelSpec) -> Backbone:
    """Build one of torchvision's classifiers. `name` may end in the weights' name, as in `resnet50.IMAGENET1K_V1`."""
    name, _, variant = name.partition(".")
    known = torchvision.models.list_models(torchvision.models)
    if name not in known:
        raise InputError(f"--model: torchvision has no classifier {name!r}. {nearest(name, known)}")
    variants = torchvision.models.get_model_weights(name).__members__
    weights = variants.get(variant.upper() or "DEFAULT")
    if weights is None:
        raise InputError(f"--model: torchvision's {name} has no weights {variant!r}. {nearest(variant, variants)}")
    if spec.weights == "pretrained":
        with as_input_error(f"Cannot get torchvision's weights for {name} from {weights.url}", FILE_ADVICE):
            module = torchvision.models.get_model(name, weights=weights, **spec.args)
    else:
        with as_input_error(f"Cannot build {name}", "Check its args."):
            module = torchvision.models.get_model(name, **spec.args)
        if spec.weights != "random" and hasattr(module, "transform_input") and "transform_input" not in spec.args:
            if file_name(spec.weights) != file_name(weights.url):
                raise InputError(
                    f"torchvision's own {name}, and what is tuned from it, rescales its input once more.\nFor such "
                    "weights, give `args: {transform_input: true}` in a config. For others, give `false`."
                )
            module.transform_input = True
    recipe = weights.transforms()
    side = recipe.crop_size[0]
    preprocessing = Preprocessing(
        (side, side), recipe.interpolation.value, tuple(recipe.mean), tuple(recipe.std), side / recipe.resize_size[0]
    )
    return with_weights(Backbone(module, preprocessing, source=f"torchvision/{name}.{weights.name}"), spec)


def from_timm(name: str, spec: ModelSpec) -> Backbone:
    """Build one of timm's models, with the weights and for the input size that `spec` asks for."""
    import timm

    if not timm.is_model(name):
        raise InputError(f"--model: timm has no {name!r}. {nearest(name, timm.list_models())}")
    pretrained = spec.weights == "pretrained"
    with as_input_error(f"Cannot get timm's {name}", HUB_ADVICE if pretrained else "Check its tag and args."):
        build = partial(timm.create_model, name, pretrained=pretrained)
        state = torch.get_rng_state()
        module = build(**spec.args)
        # These families start each residual branch at zero, so an untrained block would do nothing.
        if spec.weights == "random" and "zero_init_last" in inspect.signature(type(module)).parameters:
            torch.set_rng_state(state)
            module = build(**{"zero_init_last": False, **spec.args})
    preprocessing = timm_preprocessing(module.pretrained_cfg)
    if spec.fit == "crop" and vars(module)["pretrained_cfg"].get("crop_mode") == "border":
        raise InputError(f"timm pads the pictures for {name}, which invariscope cannot do. Pass --fit stretch.")
    side = spec.args.get("img_size", preprocessing.size)
    built_for = (side, side) if isinstance(side, int) else (side[0], side[1])
    backbone = Backbone(module, replace(preprocessing, size=built_for))
    backbone = replace(backbone, source=vars(module)["pretrained_cfg"].get("hf_hub_id") or f"timm/{name}")
    return resized(with_weights(backbone, spec), spec)


def timm_preprocessing(recipe: object) -> Preprocessing:
    """Turn a timm model's `pretrained_cfg` into a Preprocessing."""
    assert isinstance(recipe, dict)
    _, height, width = recipe["input_size"]
    mean, std = tuple(recipe["mean"]), tuple(recipe["std"])
    fraction = recipe.get("crop_pct") or 1.0
    squashes = recipe.get("crop_mode") == "squash"
    return Preprocessing((height, width), recipe["interpolation"], mean, std, fraction, crop_squashes=squashes)


def resized(backbone: Backbone, spec: ModelSpec) -> Backbone:
    """Set a timm model to the size in `spec`, which interpolates the position embeddings that it has loaded."""
    resize = getattr(backbone.module, "set_input_size", None)
    if resize and spec.size not in (None, backbone.preprocessing.size):
        with as_input_error("The model cannot be set to this --size", "Choose another, or leave it out."):
            resize(img_size=spec.size)
    return backbone
