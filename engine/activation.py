"""One layer's output for a batch, in the forms that measures take. This is the one definition of features."""

from functools import cached_property

import torch

from invariscope.engine.kernels import standardise
from invariscope.models.descriptions import Layout


class Activation:
    """One layer's output for a batch, from which measures take features, patches or maps.

    What it gives may share memory with the output, which an in-place ReLU can overwrite after the hook. Half precision
    is raised to float32 first. Gradients pass through.
    """

    def __init__(self, output: torch.Tensor, layout: Layout, token_norm: bool) -> None:
        self.layout = layout
        self.token_norm = token_norm
        values = layout.arrange(output)
        self._values = values if values.dtype in (torch.float32, torch.float64) else values.float()

    def __len__(self) -> int:
        return len(self._values)

    def patches(self) -> torch.Tensor:
        """Give the values as (B, positions, C), without class or register tokens, and not standardised."""
        return self._patches(self._values)

    def maps(self) -> torch.Tensor:
        """Give the patches back on their grid, as (B, H, W, C)."""
        assert self.layout.grid
        return self.patches().reshape(len(self._values), *self.layout.grid, -1)

    def features(self, kind: str) -> torch.Tensor:
        """Give the (B, D) features of the kind `pooled`, `raw` or `cls`."""
        if kind == "cls":
            return self._standardised[:, self.layout.cls]
        return self._pooled if kind == "pooled" else self._patches(self._standardised).flatten(1)

    def centre(self) -> torch.Tensor:
        """Give the (B, C) raw features at the position (H // 2, W // 2)."""
        assert self.layout.grid
        height, width = self.layout.grid
        return self._patches(self._standardised)[:, height // 2 * width + width // 2]

    @cached_property
    def _pooled(self) -> torch.Tensor:
        return self._patches(self._standardised).mean(1)

    def _patches(self, values: torch.Tensor) -> torch.Tensor:
        """Drop the leading tokens from (B, positions, C) values."""
        return values[:, self.layout.leading :] if self.layout.leading else values

    @cached_property
    def _standardised(self) -> torch.Tensor:
        """The values with each token standardised across its channels, if this layer has tokens and that is wanted."""
        return standardise(self._values) if self.layout.tokens and self.token_norm else self._values
