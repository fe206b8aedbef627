"""Loads networks with transformers, from a hub id, a folder, or a preset's configuration."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from invariscope.config.preprocessing import Preprocessing
from invariscope.errors import InputError, as_input_error
from invariscope.models.checkpoints import find_state
from invariscope.models.descriptions import Backbone, ModelSpec
from invariscope.models.libraries import HUB_ADVICE

_RISE = 230
_MEAN_ADVICE = (
    "For ImageNet's, pass --mean 0.485 0.456 0.406 --std 0.229 0.224 0.225. For those of Google's ViTs, pass "
    "--mean 0.5 --std 0.5."
)


def from_hub(
    name: str, spec: ModelSpec, known: Mapping[str, Any] | None = None, preprocessing: Preprocessing | None = None
) -> Backbone:
    """Load a transformers model by its hub id or folder, and wrap the part that takes images as a Backbone.

    If the configuration is `known` and the preprocessing is given, only pretrained weights need a connection.
    """
    import transformers

    with _quiet(), as_input_error(f"Cannot get {name}", HUB_ADVICE):
        if known is not None and spec.weights != "pretrained":
            config = transformers.AutoConfig.for_model(**{**known, **spec.args})
        else:
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False, **spec.args)
        whole, report = _build(name, config, spec)
        path, module = _vision_tower(name, whole)
        preprocessing = preprocessing or _preprocessing(name, getattr(config, "vision_config", config), spec)

    def inside(keys: Any) -> frozenset[str]:
        """Keep the keys of weights that belong to the image network, without that network's prefix."""
        return frozenset(key.removeprefix(path) for key in keys if key.startswith(path))

    missing = inside(report.get("missing_keys", ())) | inside(key for key, *_ in report.get("mismatched_keys", ()))
    surplus = inside(report.get("unexpected_keys", ()))
    source = Path(name).name if Path(name).is_dir() else name
    return Backbone(module, preprocessing, keywords(module), missing, surplus, source=source)


def preprocessing_of(module: Any, spec: ModelSpec) -> Preprocessing:
    """Read the preprocessing of the repository or folder that a user's own transformers model was loaded from."""
    name = module.name_or_path
    config = getattr(module.config, "vision_config", module.config)
    try:
        with _quiet(), as_input_error(f"Cannot get the image processor of {name}", _MEAN_ADVICE):
            return _preprocessing(name, config, spec)
    except InputError:
        if not (spec.mean and spec.std):
            raise
        return Preprocessing(_pair(getattr(config, "image_size", 224)))


def keywords(module: torch.nn.Module) -> dict[str, bool]:
    """Return the extra arguments for a model's `forward`, which ask it to interpolate position embeddings if it can."""
    parts = (module, getattr(module, "base_model", module))
    able = any("interpolate_pos_encoding" in inspect.signature(part.forward).parameters for part in parts)
    return {"interpolate_pos_encoding": True} if able else {}


def _build(name: str, config: Any, spec: ModelSpec) -> tuple[Any, Mapping[str, Any]]:
    """Build the model with the weights that `spec` asks for. Also return transformers' report of missing weights."""
    import transformers

    classifies = any("ForImageClassification" in kind for kind in config.architectures or ())
    auto: Any = transformers.AutoModelForImageClassification if classifies else transformers.AutoModel
    if spec.weights == "random":
        return auto.from_config(config, dtype=torch.float32), {}
    how = {"config": config, "dtype": torch.float32, "output_loading_info": True, "ignore_mismatched_sizes": True}
    if spec.weights == "pretrained":
        module, report = auto.from_pretrained(name, trust_remote_code=False, **how)
        return module, report
    with torch.device("meta"):
        empty = auto.from_config(config)
    # transformers renames the hub's keys as it loads, so the file goes through its loader.
    state = find_state(spec.weights, spec.state_key, empty.state_dict(), empty.base_model.state_dict())
    module, report = type(empty).from_pretrained(None, state_dict=state, **how)
    return module, report


def _vision_tower(name: str, whole: Any) -> tuple[str, torch.nn.Module]:
    """Find the part of a model that takes images alone, and return the prefix of its weights and that part."""
    if getattr(whole.config, "vision_config", None) is not None or whole.config.is_encoder_decoder:
        for path, part in whole.named_modules():
            if path.rpartition(".")[2] in ("vision_model", "vision_tower", "vision_encoder"):
                return f"{path}.", part
            if path == "encoder" and getattr(part, "main_input_name", None) == "pixel_values":
                return f"{path}.", part
    if whole.main_input_name != "pixel_values":
        raise InputError(f"--model: {name} takes {whole.main_input_name}, and has no part that takes images alone.")
    return "", whole


def _preprocessing(name: str, config: Any, spec: ModelSpec) -> Preprocessing:
    """Work out a model's input size, crop, mean and std from its image processor."""
    import transformers

    if Path(name).is_dir() and not any(Path(name).glob("*processor_config.json")):
        if spec.weights != "random" and not (spec.mean and spec.std):
            raise InputError(f"{name} has no image processor, so its mean and std are unknown.\n{_MEAN_ADVICE}")
        return Preprocessing(_pair(getattr(config, "image_size", 224)))
    processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    recipe = processor.to_dict()
    resizing = _resizing(recipe, config)
    size = resizing.size
    if spec.fit == "crop":
        resizing = _as_measured(resizing, processor, name)

    # Some processors skip the mean and std, shift or scale again, or swap channels: plain colours show the sum.
    plain = [Image.new("RGB", size[::-1], colour) for colour in ("black", "white", "red")]
    values = processor(images=plain, return_tensors="pt")["pixel_values"].double().numpy()
    black, white, red = values[:, :, values.shape[2] // 2, values.shape[3] // 2]
    found = np.round([-black / (white - black), 1 / (white - black)], 9)
    declared = np.broadcast_to(
        np.reshape([recipe.get("image_mean") or 0, recipe.get("image_std") or 1], (2, -1)), (2, 3)
    )
    mean, std = (declared if np.allclose(found, declared, atol=1e-5) else found).tolist()
    resample = Image.Resampling(int(recipe.get("resample", Image.Resampling.BILINEAR))).name.lower()
    return replace(resizing, resample=resample, mean=tuple(mean), std=tuple(std), bgr=bool(red[2] > black[2]))


def _resizing(recipe: Mapping[str, Any], config: Any) -> Preprocessing:
    """Read the input size and the crop from a processor's settings, which also hold values that it does not use."""
    given = recipe.get("size") or getattr(config, "image_size", 224)
    size = resized = _pair(given)
    fraction = 1.0
    squashes = not (isinstance(given, Mapping) and given.get("shortest_edge"))
    if recipe.get("crop_size") and recipe.get("do_center_crop"):
        size = _pair(recipe["crop_size"])
        fraction = recipe.get("crop_pct") or min(1.0, min(size) / min(resized))
    elif "ConvNext" in recipe.get("image_processor_type", ""):  # it crops by itself, and only below this size
        fraction, squashes = (recipe["crop_pct"], False) if min(size) < 384 else (1.0, True)
    return Preprocessing(size, crop_fraction=fraction, crop_squashes=squashes, crop_rounds_down=True)


def _as_measured(declared: Preprocessing, processor: Any, name: str) -> Preprocessing:
    """Correct a processor's declared crop by what it does to a picture, since some have a rule in their code.

    The picture's red rises evenly downwards and its green across, so their slopes give the size that it was resized to.
    """
    height, width = 1200, 1600
    ramps = np.random.default_rng(0).uniform(0, 255 - _RISE, (height, width, 3))  # so that rounding averages out
    ramps[..., 0] += np.linspace(0, _RISE, height)[:, None]
    ramps[..., 1] += np.linspace(0, _RISE, width)
    pictures = [Image.fromarray(ramps.round().astype(np.uint8)), Image.new("RGB", (width, height), "black")]
    pictures.append(Image.new("RGB", (width, height), "white"))
    shown, black, white = processor(images=pictures, return_tensors="pt")["pixel_values"].double().numpy()
    if shown.shape[1:] != declared.size:
        return declared
    with np.errstate(invalid="ignore", divide="ignore"):
        shown = ((shown - black) / (white - black))[:, 2:-2, 2:-2]
    if not np.isfinite(shown).all():
        raise InputError(f"The processor of {name} pads the pictures, which invariscope cannot do. Pass --fit stretch.")
    # Only one channel changes along each axis, so their sum has its slope whatever their order.
    tall, wide = (
        _RISE / 255 / np.polyfit(np.arange(len(line)), line, 1)[0]
        for line in (shown.sum(0).mean(1), shown.sum(0).mean(0))
    )
    squashes = abs(wide / tall - declared.size[1] / declared.size[0]) < abs(wide / tall - width / height)
    is_as_declared = abs(tall - declared.size[0] / declared.crop_fraction) < 1.5 and squashes == declared.crop_squashes
    return (
        declared
        if is_as_declared
        else replace(declared, crop_fraction=declared.size[0] / round(tall), crop_squashes=bool(squashes))
    )


def _pair(size: Any) -> tuple[int, int]:
    """Turn a size, as transformers spells it in any of its ways, into (height, width)."""
    if isinstance(size, Mapping):
        size = (size["height"], size["width"]) if size.get("height") else size["shortest_edge"]
    return (size, size) if isinstance(size, int) else (size[0], size[1])


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence transformers inside the `with`.

    Its report of missing weights would alarm users even where they are unused.
    """
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
