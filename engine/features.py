"""From a tapped activation to what each measure takes."""

from collections.abc import Collection

import torch

from invariscope.engine.kernels import standardise
from invariscope.models.records import Layout

VARIANCE = "variance"


def features(
    activation: torch.Tensor, layout: Layout, kinds: Collection[str], token_norm: bool
) -> dict[str, torch.Tensor]:
    """`pooled`, `raw` and `cls` as (B, D), and for VARIANCE the patches as they are, (B, P, C). All float32."""
    values = layout.arrange(activation.detach()).float()
    found = {VARIANCE: values[:, layout.leading :]} if VARIANCE in kinds else {}
    if layout.tokens and token_norm and set(kinds) - {VARIANCE}:
        values = standardise(values)
    patches = values[:, layout.leading :]
    if "pooled" in kinds:
        found["pooled"] = patches.mean(1)
    if "raw" in kinds:
        found["raw"] = patches.flatten(1)
    if "cls" in kinds:
        found["cls"] = values[:, layout.cls]
    return found
