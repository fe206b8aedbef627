"""Tolerance, for a Trainer of the user's own."""

from collections.abc import Sequence
from typing import Any, Unpack

import torch

from invariscope.callbacks.base import LayerChoice, LoopOptions
from invariscope.callbacks.views import ViewsCallback
from invariscope.config.transforms import DEFAULT_TRANSFORMS
from invariscope.errors import errors_for_python


class ToleranceCallback(ViewsCallback):
    """Measures whether images still look like themselves to each layer, once they are shifted, turned or degraded.

    After each validation or test loop it makes forward passes of its own, and logs `tolerance/FEATURES/LAYER/VIEW`.
    Its `history` has the columns of tolerance.csv. `MeasureCallback` describes the arguments that are not listed here.

    Args:
        images: (N, 3, H, W), as uint8 or in 0…1, and not normalised: views are made before that. By default they are
            those of the loop's `StimulusModule`.
        transforms: the changes to make, as `--transforms` takes them.
        fill: what a warp shows past the picture's edge: `mirror`, `wrap` or `grey`.
        mean: the mean with which each view is normalised for a network of your own. A timm network has its own, and a
            `FrozenBackbone` normalises in its `forward`.
        std: the standard deviation that goes with `mean`.
        batch_size: for `images`. A `StimulusModule` has its own.
        seed: for the groups and the random views. By default it is the `StimulusModule`'s, or else 0.

    Examples:
        >>> callback = ToleranceCallback(transforms=["flip", "shift:2"], layers=["C2"])
        >>> _ = quiet_trainer(callback).test(model, data, verbose=False)
        >>> [row["transform"] for row in callback.history]
        ['flip', 'shift']
    """

    @errors_for_python()
    def __init__(
        self,
        network: torch.nn.Module | None = None,
        layers: LayerChoice = None,
        images: torch.Tensor | None = None,
        *,
        transforms: Sequence[Any] = DEFAULT_TRANSFORMS,
        fill: str = "mirror",
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        features: Sequence[str] | None = None,
        token_norm: bool | None = None,
        batch_size: int = 16,
        seed: int | None = None,
        **options: Unpack[LoopOptions],
    ) -> None:
        self._take_views(images, transforms=transforms, fill=fill, mean=mean, std=std, batch_size=batch_size, seed=seed)
        super().__init__("tolerance", network, layers, None, features, token_norm, **options)
        if images is not None:
            self._design(None, None)
