"""From a spec to a frozen network, with its layers found and its weights checked."""

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import torch
import torchvision

from invariscope.config.preprocessing import Preprocessing
from invariscope.config.settings import ModelConfig
from invariscope.config.sources import source_of
from invariscope.errors import InputError, nearest, notify, some
from invariscope.io.digests import digest
from invariscope.io.privacy import without_secrets
from invariscope.io.seeds import seeded
from invariscope.models.blame import as_network_error
from invariscope.models.checkpoints import check_fit
from invariscope.models.custom import from_file, from_module
from invariscope.models.descriptions import Backbone, ModelSpec
from invariscope.models.discovery.layers import Choice, choose, choose_among
from invariscope.models.discovery.probe import Trace, probe
from invariscope.models.huggingface import from_hub
from invariscope.models.libraries import from_timm, from_torchvision
from invariscope.models.presets import PRESETS
from invariscope.models.trial import Trial, try_out

_LIBRARIES = {"torchvision": from_torchvision, "timm": from_timm, "hf": from_hub}


@dataclass(frozen=True)
class BackboneProfile:
    """All that is known of a backbone apart from its weights. It is small enough to send to the other ranks."""

    preprocessing: Preprocessing
    channels_last: bool
    choice: Choice
    trial: Trial
    weight_bytes: int
    used: list[str]
    """The names of the weights that the network reads on its way to the last tapped layer."""
    weights_digest: str
    """A digest of all its weights, whichever layers are chosen."""
    source: str
    description: str


class Examined(NamedTuple):
    """A model's options, its loaded network, and what the probe and the trial have shown of it."""

    config: ModelConfig
    backbone: Backbone
    profile: BackboneProfile


def spec_of(config: ModelConfig, seed: int) -> ModelSpec:
    """Gather from a model's entry in the settings all that it takes to build its backbone."""
    names = ("args", "state_key", "size", "fit", "mean", "std", "granularity", "layers", "layout")
    return ModelSpec(
        config.model, config.weights, seed=seed + config.copy, **{name: getattr(config.options, name) for name in names}
    )


def load_backbone(spec: ModelSpec) -> Backbone:
    """Build a backbone and freeze it, in float32 and in evaluation mode. The caller's random state is left alone."""
    with seeded(spec.seed):
        backbone = _build(spec)
    module = backbone.module.float().eval().requires_grad_(False)
    trained_with = backbone.preprocessing
    size = spec.size or trained_with.size
    mean = spec.mean or trained_with.mean
    std = spec.std or trained_with.std
    return replace(
        backbone, module=module, preprocessing=replace(trained_with, size=size, mean=mean, std=std, fit=spec.fit)
    )


def in_format(backbone: Backbone, channels_last: bool) -> Backbone:
    """Lay a backbone's convolution weights out in memory with the channels last, or else as PyTorch does by default."""
    memory_format = torch.channels_last if channels_last else torch.contiguous_format
    for weight in backbone.module.parameters():
        if weight.ndim == 4:
            weight.data = weight.data.contiguous(memory_format=memory_format)
    return replace(backbone, channels_last=channels_last)


def examine(backbone: Backbone, spec: ModelSpec, device: torch.device | None = None) -> BackboneProfile:
    """Find a backbone's layers and try them, on the CPU. If the network fails there, try on the run's device."""
    try:
        return _examine(backbone, spec)
    except InputError as error:
        if device is None or device.type == "cpu" or error.__cause__ is None:
            raise
    try:
        return _examine(replace(backbone, module=backbone.module.to(device)), spec)
    finally:
        backbone.module.cpu()


def weights_digest(backbone: Backbone, names: Sequence[str] | None = None) -> str:
    """Digest the named weights or, by default, all that the checkpoint gave. Those that it lacked are random."""
    state = backbone.module.state_dict()
    if names is None:
        names = [name for name, value in state.items() if name not in backbone.missing and _has_values(value)]
    return digest(state[name].contiguous().numpy(force=True).data for name in names)


def _has_values(entry: object) -> bool:
    """Say whether an entry of a state dict is a plain tensor. A lazy module's has no values before its first call."""
    return type(entry) is torch.Tensor and entry.layout == torch.strided and not entry.is_quantized


def _examine(backbone: Backbone, spec: ModelSpec) -> BackboneProfile:
    """Choose a network's layers, check its weights and its size, and measure what the layers cost."""
    all_weights = weights_digest(backbone)  # before a forward pass can change any
    if backbone.layers:
        choice = choose_among(backbone.layers, spec.layers)
        used = list(backbone.module.state_dict())
    else:
        backbone, choice, used = _discovered(backbone, spec)
    trial = Trial(0, {}, {})
    if choice.layers:
        check_fit(backbone, without_secrets(spec.weights), used)
        with as_network_error(backbone.module, "on a single image", "Look for a squeeze() without an axis."):
            trial = try_out(backbone, choice.tapped)
        if trial.repeats and spec.weights == "random":
            notify(f"Untrained, these layers only repeat the one before: {some(trial.repeats, 60)}.")
    state = backbone.module.state_dict()
    size = sum(value.nbytes for value in state.values() if isinstance(value, torch.Tensor))
    size += trial.fused_bytes
    how = backbone.preprocessing, backbone.channels_last
    return BackboneProfile(*how, choice, trial, size, used, all_weights, backbone.source, backbone.description)


def _discovered(backbone: Backbone, spec: ModelSpec) -> tuple[Backbone, Choice, list[str]]:
    """Probe a network. Give it in the memory format that it takes, with its layers and the weights that they use."""
    height, width = backbone.preprocessing.size
    with as_network_error(backbone.module, f"on RGB images of {height}x{width}", "Pass a --size that it takes."):
        backbone, trace = _probed(backbone)
    if trace.patch and (height % trace.patch[0] or width % trace.patch[1]):
        lower = "x".join(str(max(side // p, 1) * p) for side, p in zip((height, width), trace.patch, strict=True))
        raise InputError(
            f"--size {height}x{width} is no multiple of the {trace.patch[0]}x{trace.patch[1]} patches, so pixels "
            f"would be dropped. Try --size {lower}."
        )
    choice = choose(backbone, trace, spec.granularity, spec.layers, spec.layout, spec.asked_layers)
    return backbone, choice, trace.weights_until(choice.tapped[-1].point) if choice.layers else []


def _probed(backbone: Backbone) -> tuple[Backbone, Trace]:
    """Probe a backbone with its channels last, which is faster.

    If it fails so, as `view` on maps does, probe it plainly.
    """
    try:
        backbone = in_format(backbone, channels_last=True)
        return backbone, probe(backbone, backbone.preprocessing.size)
    except RuntimeError:
        backbone = in_format(backbone, channels_last=False)
        return backbone, probe(backbone, backbone.preprocessing.size)


def _build(spec: ModelSpec) -> Backbone:
    """Build the backbone that a spec names: a module, a preset, a function in a file, or a library's model."""
    name = spec.model
    if isinstance(name, torch.nn.Module):
        return from_module(name, spec)
    if not isinstance(name, str):
        raise InputError(f"model must be a name or a torch.nn.Module, not {type(name).__name__}.")
    if name in PRESETS:
        return replace(PRESETS[name].build(spec), named=PRESETS[name].named)
    if builder := source_of(name).builder:
        built: Backbone = pkgutil.resolve_name(builder)(name, spec)
        return built
    if ".py:" in name:
        return from_file(name, spec)
    library, _, rest = name.partition("/")
    if library in _LIBRARIES and rest:
        return _LIBRARIES[library](rest, spec)
    raise InputError(
        f"--model: there is no {name!r}. {_likely_meant(name)}\n"
        "Any other is torchvision/NAME, timm/NAME, hf/ID_OR_FOLDER, FILE.py:FUNCTION, or a folder that "
        "`encode --save-model` wrote."
    )


def _likely_meant(name: str) -> str:
    """Offer the name with its library, where one has it."""
    import timm

    if name.endswith(".py"):
        return f"Name the function that builds the network: --model {name}:FUNCTION"
    if "/" in name or Path(name).is_dir():
        return f"For a model of Hugging Face's, pass --model hf/{name}"
    known = {"timm": timm.is_model(name), "torchvision": name.partition(".")[0] in torchvision.models.list_models()}
    offers = [f"--model {library}/{name}" for library, has_it in known.items() if has_it]
    return f"Pass {' or '.join(offers)}" if offers else nearest(name, PRESETS)
