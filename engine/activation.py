"""One layer's output for a batch, in the forms that measures take."""

from functools import cached_property

import torch

from invariscope.engine.accumulators import on
from invariscope.engine.kernels import standardise
from invariscope.engine.memory import with_float64
from invariscope.models.records import Layout


class Activation:
    """Valid only inside its hook: an in-place ReLU may overwrite it next. Everything it gives is float32."""

    def __init__(self, output: torch.Tensor, layout: Layout, token_norm: bool) -> None:
        self.layout, self.token_norm = layout, token_norm
        output = output.detach() if output.requires_grad else output
        self._values = on(with_float64(output.device), layout.arrange(output), torch.float32)

    def patches(self) -> torch.Tensor:
        """(B, positions, C), without class or register tokens, and not standardised."""
        return self._patches(self._values)

    def maps(self) -> torch.Tensor:
        """(B, H, W, C): the patches, back on their grid."""
        assert self.layout.grid
        return self.patches().reshape(len(self._values), *self.layout.grid, -1)

    def features(self, kind: str) -> torch.Tensor:
        """(B, D) features of the kind `pooled`, `raw` or `cls`."""
        if kind == "cls":
            return self._standardised[:, self.layout.cls]
        patches = self._patches(self._standardised)
        return patches.mean(1) if kind == "pooled" else patches.flatten(1)

    def _patches(self, values: torch.Tensor) -> torch.Tensor:
        return values[:, self.layout.leading :] if self.layout.leading else values

    @cached_property
    def _standardised(self) -> torch.Tensor:
        return standardise(self._values) if self.layout.tokens and self.token_norm else self._values
