"""From a request to a frozen network, with its layers found and its weights checked."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch

from invariscope.errors import InputError, blaming, nearest
from invariscope.models.checkpoints import check_fit
from invariscope.models.custom import from_file, from_module
from invariscope.models.huggingface import from_hub
from invariscope.models.layers import Choice, choose
from invariscope.models.libraries import from_timm, from_torchvision
from invariscope.models.presets import PRESETS
from invariscope.models.probe import Trace, probe
from invariscope.models.records import Network, Preprocessing, Request
from invariscope.models.trial import Trial, try_out

_LIBRARIES = {"torchvision": from_torchvision, "timm": from_timm, "hf": from_hub}


@dataclass(frozen=True)
class Backbone:
    """What is known of a network, without the network: small enough to send to every process."""

    preprocessing: Preprocessing
    channels_last: bool
    choice: Choice
    trial: Trial
    weight_bytes: int
    used: list[str]
    """The weights that are read up to the last layer."""
    weights_digest: str
    """Of those."""


def load_network(request: Request) -> Network:
    """Frozen, in float32 and in eval mode. The caller's random state is left alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(request.seed)
        network = _build(request)
    module = network.module.float().eval().requires_grad_(False)
    own = network.preprocessing
    size, mean, std = request.size or own.size, request.mean or own.mean, request.std or own.std
    return replace(network, module=module, preprocessing=replace(own, size=size, mean=mean, std=std))


def in_format(network: Network, channels_last: bool) -> Network:
    memory_format = torch.channels_last if channels_last else torch.contiguous_format
    for weight in network.module.parameters():
        if weight.ndim == 4:
            weight.data = weight.data.contiguous(memory_format=memory_format)
    return replace(network, channels_last=channels_last)


def examine(network: Network, request: Request) -> Backbone:
    height, width = network.preprocessing.size
    what = f"The model does not run on RGB images of {height}x{width}"
    with blaming(what, "Pass a --size that it takes."):
        network, trace = _probed(network)
    if trace.patch and (height % trace.patch[0] or width % trace.patch[1]):
        lower = "x".join(str(max(side // p, 1) * p) for side, p in zip((height, width), trace.patch, strict=True))
        raise InputError(
            f"--size {height}x{width} is no multiple of the {trace.patch[0]}x{trace.patch[1]} patches, so pixels "
            f"would be dropped. Try --size {lower}."
        )
    choice = choose(network, trace, request.granularity, request.layers, request.layout)
    used, trial = [], Trial(0, {}, {})
    if choice.layers:
        used = trace.weights_until(choice.layers[-1].point)
        check_fit(network, request.weights, used)
        with blaming("The model does not run on a single image", "Look for a squeeze() without an axis."):
            trial = try_out(network, choice.layers)
    state = network.module.state_dict()
    size = sum(value.nbytes for value in state.values() if isinstance(value, torch.Tensor))
    return Backbone(
        network.preprocessing, network.channels_last, choice, trial, size, used, _digest(state[k] for k in used)
    )


def _probed(network: Network) -> tuple[Network, Trace]:
    """`channels_last` is faster, but a network that calls `view` on its maps cannot take it."""
    try:
        network = in_format(network, channels_last=True)
        return network, probe(network, network.preprocessing.size)
    except RuntimeError:
        network = in_format(network, channels_last=False)
        return network, probe(network, network.preprocessing.size)


def _digest(weights: Iterable[torch.Tensor]) -> str:
    total = hashlib.sha256()
    for weight in weights:
        total.update(weight.contiguous().numpy().data)
    return total.hexdigest()


def _build(request: Request) -> Network:
    name = request.model
    if isinstance(name, torch.nn.Module):
        return from_module(name, request)
    if not isinstance(name, str):
        raise InputError(f"model must be a name or a torch.nn.Module, not {type(name).__name__}.")
    if name in PRESETS:
        return replace(PRESETS[name].build(request), named=PRESETS[name].named)
    if ".py:" in name:
        return from_file(name, request)
    library, _, rest = name.partition("/")
    if library in _LIBRARIES and rest:
        return _LIBRARIES[library](rest, request)
    raise InputError(
        f"--model: there is no {name!r}. {nearest(name, PRESETS)}\n"
        "Any other is torchvision/NAME, timm/NAME, hf/ID_OR_FOLDER or FILE.py:FUNCTION."
    )
