"""Single channels, for a Trainer of the user's own."""

from collections.abc import Sequence
from typing import Any, Unpack

import pandas as pd
import torch
from lightning.pytorch import LightningModule, Trainer

from invariscope.callbacks.base import LayerChoice, Loop, LoopOptions
from invariscope.callbacks.loaders import Category
from invariscope.callbacks.stream import Feed
from invariscope.callbacks.views import ViewsCallback
from invariscope.errors import errors_for_python
from invariscope.measures.channels.measure import notify_of_undefined


class ChannelsCallback(ViewsCallback):
    """Measures each channel's mean, spread, category selectivity and sparseness, and its tolerance to any `transforms`.

    Its `history` has the columns of channels.csv. It logs the medians over each layer's channels, as
    `channels/LAYER/RESPONSE/selectivity` and `…/kurtosis`. `ToleranceCallback` describes the arguments for the views.

    Args:
        transforms: the changes to make, as `--transforms` takes them. By default there are none.
        n_categories: the number of categories in a loader of your own. A `StimulusModule` knows its own.
        category: where a batch of your own has the categories, as for `InvarianceCallback`. Without this or
            `n_categories`, such a loader gives no selectivity.

    Examples:
        >>> callback = ChannelsCallback(layers=["C1"], transforms=["flip"])
        >>> _ = quiet_trainer(callback).test(model, data, verbose=False)
        >>> len(callback.history), list(callback.tolerance)
        (128, ['layer', 'depth', 'response', 'channel', 'transform', 'level', 'r', 'gain'])
    """

    @errors_for_python()
    def __init__(
        self,
        network: torch.nn.Module | None = None,
        layers: LayerChoice = None,
        images: torch.Tensor | None = None,
        *,
        transforms: Sequence[Any] | None = None,
        n_images: int | None = None,
        n_categories: int | None = None,
        category: Category = None,
        fill: str = "mirror",
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        token_norm: bool | None = None,
        batch_size: int = 16,
        seed: int | None = None,
        **options: Unpack[LoopOptions],
    ) -> None:
        self._take_views(images, transforms=transforms, fill=fill, mean=mean, std=std, batch_size=batch_size, seed=seed)
        super().__init__("channels", network, layers, n_images, None, token_norm, **options)
        self._take_categories(n_categories, category)

    @property
    def tolerance(self) -> pd.DataFrame:
        """The latest loop's tolerance of each channel to each view, with the columns of channel_tolerance.csv."""
        return self.further_table("channel_tolerance")

    def _finish(self, trainer: Trainer, module: LightningModule, loop: Loop, feeds: Sequence[Feed]) -> None:
        """Finish the loop as every callback does, and give a notice about the channels that are constant."""
        super()._finish(trainer, module, loop, feeds)
        if trainer.is_global_zero:
            notify_of_undefined(pd.DataFrame(loop.rows))
