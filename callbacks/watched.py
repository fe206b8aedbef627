"""The network that a callback watches: a `FrozenBackbone`, or one of the user's own with its layers."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from lightning.pytorch import LightningModule

from invariscope.config.preprocessing import Preprocessing
from invariscope.engine.module import FrozenBackbone
from invariscope.engine.precision import float32_precision
from invariscope.errors import InputError
from invariscope.models.descriptions import Backbone, Layer
from invariscope.models.taps import evaluating, run_to, uncompiled
from invariscope.stimuli.tensors import normalise


@dataclass(frozen=True)
class Watched:
    """A network together with the layers that a callback hooks in it."""

    network: torch.nn.Module
    """The module whose parts the layers name."""
    layers: Sequence[Layer]
    """The hooked layers, in the order in which they run."""
    token_norm: bool
    frozen: FrozenBackbone | None = None
    """The wrapper around the network, if it has one."""
    preprocessing: Preprocessing | None = None
    """How to normalise images for a user's own network. Only tolerance needs it, to run the network itself."""

    @classmethod
    def of(cls, frozen: FrozenBackbone) -> "Watched":
        """Watch all the layers of a `FrozenBackbone`."""
        return cls(frozen.network, frozen.layers, frozen.token_norm, frozen)

    def run(self, images: torch.Tensor, last: Layer) -> None:
        """Take (B, 3, H, W) images in 0…1 through the network, as far as that layer."""
        if self.frozen is not None:
            self.frozen.stream(images, last)
            return
        assert self.preprocessing
        inputs = normalise(images, self.preprocessing)
        weight = next(self.network.parameters(), inputs)
        with evaluating(self.network), torch.no_grad(), float32_precision("ieee"):
            run_to(Backbone(self.network, channels_last=False), inputs.to(weight.dtype), last.point)


def watch(network: torch.nn.Module, layers: Sequence[Layer | str] | None, token_norm: bool | None) -> Watched:
    """Settle a callback's arguments. A `FrozenBackbone` supplies those that are left out."""
    network = uncompiled(network)
    layers = [layers] if isinstance(layers, str) else layers
    if isinstance(network, FrozenBackbone):
        chosen = {network.layer(layer) for layer in layers or network.layers}
        in_order = [layer for layer in network.layers if layer in chosen]
        return Watched(network.network, in_order, network.token_norm if token_norm is None else token_norm, network)
    found = [layer for layer in layers or () if isinstance(layer, Layer)]
    if not layers or len(found) < len(layers):
        raise InputError("Pass this network's `layers`, as invariscope.models.find_layers(network, size) gives them.")
    return Watched(network, sorted(found, key=lambda layer: layer.depth), token_norm is not False)


def only_backbone_in(module: LightningModule) -> FrozenBackbone:
    """Find the one `FrozenBackbone` that a module is or holds. Refuse a module with none or several."""
    found = [part for part in module.modules() if isinstance(part, FrozenBackbone)]
    if len(found) != 1:
        raise InputError(
            f"{type(module).__name__} holds {len(found)} FrozenBackbones, so the callback cannot tell what to watch. "
            "Pass `network`, and for a network of your own its `layers`."
        )
    return found[0]
