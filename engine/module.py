"""The LightningModule around a frozen backbone."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Self

import torch
from lightning.pytorch import LightningModule

from invariscope.config.fields import check
from invariscope.config.options import ModelOptions
from invariscope.config.settings import entry_config, resolve
from invariscope.config.values import Seed
from invariscope.engine.activation import Activation
from invariscope.engine.precision import float32_precision
from invariscope.errors import InputError, errors_for_python, nearest
from invariscope.models.backbone import Examined, examine, in_format, load_backbone, spec_of
from invariscope.models.blame import as_network_error
from invariscope.models.descriptions import Layer
from invariscope.models.discovery.layers import no_such_layer
from invariscope.models.fusion import Fusion
from invariscope.models.taps import Listener, run_to, tap
from invariscope.stimuli.batches import Batch
from invariscope.stimuli.tensors import as_floats, normalise

_OVERSHOOT = 0.25
"""How far a bicubic filter may take an image past 0 or 1."""


class _Options(ModelOptions):
    """The options that a `FrozenBackbone` takes: a model's, and the seed for untrained weights."""

    seed: Seed = 0


class FrozenBackbone(LightningModule):
    """A frozen vision network with its preprocessing and its layers. It stays in evaluation mode.

    In a Trainer's validation and test loops it runs each batch and keeps nothing: the callbacks take the activations.

    Args:
        model: anything that `--model` takes, or a torch module, which is copied.
        **options: a model's options in `invariscope.run`, such as `weights`, `size`, `layers`, `granularity`, `fit`,
            `mean` and `std`; and `seed`, for untrained weights.

    Attributes:
        layers: the chosen layers, in the order in which they run. Each has a `name` and a `depth`.
        preprocessing: the size, the filter, the mean and the std. `StimulusModule` takes it.
        network: the torch module itself.
        allow_tf32: set it to let a GPU round float32 products to TF32, as `--precision tf32` does.

    Examples:
        >>> model = FrozenBackbone("alexnet", weights="random", size=64, layers=["C1", "C2"])
        >>> images = torch.rand(2, 3, 64, 64)
        >>> {name: tuple(output.shape) for name, output in model(images).items()}
        {'C1': (2, 64, 7, 7), 'C2': (2, 192, 3, 3)}
        >>> tuple(model.features(images, "C2", "pooled").shape)
        (2, 192)
    """

    @errors_for_python()
    def __init__(self, model: Any, **options: Any) -> None:
        super().__init__()
        # A run examines each model once, on rank 0, and passes what it found.
        self.config, backbone, self.profile = model if isinstance(model, Examined) else _examined(model, options)
        self.network = backbone.module
        self._backbone = replace(in_format(backbone, self.profile.channels_last), named=None)
        self.preprocessing = self.profile.preprocessing
        self.layers = list(self.profile.choice.tapped)
        self.token_norm = not self.config.options.no_token_norm
        self.allow_tf32 = False
        self.last_layer = self.layers[-1]
        """The layer at which a step of a Trainer's loop stops the network."""
        self._streaming_to: Layer | None = None
        self._fusion: Fusion | None = None
        # Lightning sends rank 0's weights to the others before each loop. Spare it those past the last layer.
        unused = self.network.state_dict().keys() - set(self.profile.used)
        self._ddp_params_and_buffers_to_ignore = [f"network.{name}" for name in unused]
        self.eval()

    @property
    def default_features(self) -> list[str]:
        """The kinds of features that a callback measures unless it is told otherwise."""
        offered = self.config.source.features
        return list(offered) if len(offered) == 1 else list(self.config.options.features or ["pooled"])

    @property
    def options(self) -> dict[str, Any]:
        """The resolved options as plain values, for a logger."""
        resolved = {key: getattr(self.preprocessing, key) for key in ("size", "mean", "std")}
        return dict(json.loads(json.dumps(entry_config(self.config, resolved), default=str)))

    def forward(self, images: torch.Tensor, layer: str | Layer | None = None) -> dict[str, torch.Tensor]:
        """Normalise (B, 3, H, W) images in 0…1, and return a copy of each layer's output by its name.

        The network stops after the last layer, or after the one `layer` that is wanted. Gradients reach the images,
        and never the weights.
        """
        outputs: dict[str, torch.Tensor] = {}

        def keep(name: str, output: torch.Tensor) -> None:
            """Keep a copy of one layer's output, which a later in-place operation could change."""
            outputs[name] = output.clone()

        kept = [] if self._streaming_to else self.layers if layer is None else [self.layer(layer)]
        self._run(images, self._streaming_to or kept[-1], {each: partial(keep, each.name) for each in kept})
        return outputs

    def features(self, images: torch.Tensor, layer: str | Layer, kind: str = "raw") -> torch.Tensor:
        """Return the (B, D) features that a run correlates, for (B, 3, H, W) images in 0…1. Gradients reach the images.

        `kind` is `raw`, `pooled` or `cls`. The network stops after that layer.
        """
        layer = self.layer(layer)
        if kind not in layer.widths:
            raise InputError(f"The layer {layer.name} has no {kind!r} features. It has {', '.join(layer.widths)}.")
        outputs: list[torch.Tensor] = []
        self._run(images, layer, {layer: outputs.append})
        with torch.autocast(images.device.type, enabled=False):
            return Activation(outputs[0], layer.layout, self.token_norm).features(kind)

    def use_format(self, channels_last: bool) -> None:
        """Lay the weights and the feature maps out in memory with the channels last, or as PyTorch does by default."""
        self._backbone = in_format(self._backbone, channels_last)

    def layer(self, which: str | Layer) -> Layer:
        """Look up one of `layers` by its name."""
        name = which if isinstance(which, str) else which.name
        by_name = {layer.name: layer for layer in self.layers}
        if name not in by_name:
            raise InputError(
                f"This FrozenBackbone has no layer {name!r}. {nearest(name, by_name)} Its `layers` adds others."
            )
        return by_name[name]

    @errors_for_python()
    def stream(self, images: torch.Tensor, last: Layer) -> None:
        """Run `forward` up to a layer, for the hooks that callbacks have set. No output is kept."""
        what = f"on the way to the layer {last.name}, for a batch of {tuple(images.shape)} on {images.device}"
        advice = "It must take any batch size and any picture. Mend it, or try another --batch-size or --accelerator."
        self._streaming_to = last
        try:
            with (
                as_network_error(self.network, what, advice),
                self._fusion.applied() if self._fusion else nullcontext(),
            ):
                self(images)
        finally:
            self._streaming_to = None

    def test_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        """Run one batch up to the last layer, for the callbacks' hooks. Refuse images that are already normalised."""
        images = _images_in(batch)
        if not isinstance(batch, Batch) and (images.is_cpu or batch_idx == 0):  # looking makes the host wait for a GPU
            _check_not_normalised(images)
        self.stream(images, self.last_layer)

    def validation_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        self.test_step(batch, batch_idx, dataloader_idx)

    def on_test_start(self) -> None:
        self._fusion = Fusion(self.network, self.profile.trial.fused) if self.device.type == "cpu" else None

    def on_test_end(self) -> None:
        self._fusion = None

    on_validation_start = on_test_start
    on_validation_end = on_test_end

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        """Convert the network as `to` or `double` asks, including tensors that it did not register as buffers."""
        for part in self.network.modules():
            plain = {name: value for name, value in vars(part).items() if isinstance(value, torch.Tensor)}
            vars(part).update({name: fn(value) for name, value in plain.items() if value.ndim})
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        return self

    def _run(self, images: torch.Tensor, last: Layer, listeners: Mapping[Layer, Listener]) -> None:
        """Normalise (B, 3, H, W) images, and run the network up to `last`, giving each listener its layer's output."""
        if images.ndim != 4 or images.shape[1] != 3:
            raise InputError(f"FrozenBackbone takes images of the shape (B, 3, H, W), not {tuple(images.shape)}.")
        weight = next((weight for weight in self.network.parameters() if weight.is_floating_point()), None)
        inputs = normalise(images, self.preprocessing)
        checks = [(layer.point, partial(layer.check_batch, n_images=len(images))) for layer in listeners]
        hooks = tap(self.network, [*checks, *((layer.point, listener) for layer, listener in listeners.items())])
        if inputs.requires_grad and any(isinstance(part, torch.nn.RNNBase) for part in self.network.modules()):
            hooks.enter_context(_without_cudnn())
        with hooks, float32_precision("tf32" if self.allow_tf32 else "ieee"):
            run_to(self._backbone, inputs if weight is None else inputs.to(weight.dtype), last.point)


@contextmanager
def _without_cudnn() -> Iterator[None]:
    """Switch cuDNN off within a `with`. It refuses a recurrent layer's backward pass in evaluation mode."""
    usual = torch.backends.cudnn.enabled
    torch.backends.cudnn.enabled = False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = usual


def _examined(model: Any, options: dict[str, Any]) -> Examined:
    """Load the one model that a user's options name, and find its layers."""
    seed = check(_Options, options).seed
    config, *others = resolve(options | {"model": model}).entries
    if others:
        raise InputError("A FrozenBackbone has one model with one set of weights. Make one for each.")
    spec = spec_of(config, seed)
    backbone = load_backbone(spec)
    profile = examine(backbone, spec)
    if profile.choice.unmatched:
        raise no_such_layer(profile.choice.unmatched[0], profile.choice.names)
    return Examined(config, backbone, profile)


def _images_in(batch: Any) -> torch.Tensor:
    """Take the images out of a batch: the first item of a tuple, or the one four-dimensional tensor of a dict."""
    if isinstance(batch, Mapping):
        found = [value for value in batch.values() if isinstance(value, torch.Tensor) and value.ndim == 4]
        batch = found[0] if len(found) == 1 else None
    images = batch[0] if isinstance(batch, tuple | list) else batch
    if not isinstance(images, torch.Tensor):
        raise InputError("A batch must be images, a tuple that starts with them, or a dict with one tensor of images.")
    return images


def _check_not_normalised(images: torch.Tensor) -> None:
    """Refuse images with values well outside 0…1, which shows that a loader has normalised them already."""
    low, high = (float(end) for end in as_floats(images).aminmax())
    if low < -_OVERSHOOT or high > 1 + _OVERSHOOT:
        raise InputError(
            f"FrozenBackbone normalises its images itself, and this batch has values from {low:g} to {high:g}. "
            "Give it uint8 or 0…1: take Normalize out of the loader's transform."
        )
