"""Whether a network recognises metamers, which may be another network's: by its top output, and by its last layer."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from invariscope.engine.activation import Activation
from invariscope.engine.module import FrozenBackbone
from invariscope.models.backbone import BackboneProfile, Examined
from invariscope.pipeline.inputs import Inputs
from invariscope.pipeline.selection import Model
from invariscope.stats.arrays import Floats, Integers
from invariscope.stimuli.pixels import fit
from invariscope.synthesis.plan import LOGITS

_TIE = 1e-9


class Judgement(NamedTuple):
    """What a judge makes of some pictures."""

    features: Floats
    """The (pictures, C) pooled features of its last layer, each row centred and of length 1."""
    labels: Integers | None
    """Its top output for each picture, or None if it has no classifier."""


class Judge:
    """One model as a judge. It looks at its network's last layer, whichever layers the metamers are for."""

    def __init__(
        self, model: Model, profile: BackboneProfile, inputs: Inputs, device: torch.device, batch_size: int
    ) -> None:
        config = inputs.settings.entries[model.position]
        self._backbone = FrozenBackbone(Examined(config, inputs.backbone(model.position), profile)).to(device)
        self.label = model.info.label
        self.layer = profile.choice.layers[-1]
        self._kind = "pooled" if "pooled" in config.source.features else "raw"
        self._fit = model.fit._replace(crop_fraction=None)
        self._batch_size = batch_size

    @torch.no_grad()
    def look_at(self, paths: Sequence[Path]) -> Judgement:
        """Run the network on some saved pictures. One of another size is resized whole."""
        features = []
        labels = []
        for first in range(0, len(paths), self._batch_size):
            pixels = torch.from_numpy(np.stack([self._read(path) for path in paths[first : first + self._batch_size]]))
            outputs = self._backbone(pixels.permute(0, 3, 1, 2).to(self._backbone.device))
            activation = Activation(outputs[self.layer.name], self.layer.layout, self._backbone.token_norm)
            features.append(activation.features(self._kind).numpy(force=True).astype(float))
            if LOGITS in outputs and not self._backbone.layer(LOGITS).is_embedding:
                labels.append(outputs[LOGITS].reshape(len(pixels), -1).argmax(1).numpy(force=True))
        rows = np.concatenate(features)
        rows -= rows.mean(1, keepdims=True)
        with np.errstate(invalid="ignore"):
            return Judgement(
                rows / np.linalg.norm(rows, axis=1, keepdims=True), np.concatenate(labels) if labels else None
            )

    def _read(self, path: Path) -> NDArray[np.uint8]:
        """Read a saved picture at this judge's size."""
        with Image.open(path) as picture:
            return fit(picture.convert("RGB"), self._fit)


def identified(metamers: Judgement, originals: Judgement, rows: Integers) -> Floats:
    """Give each metamer's share of the other stimuli that are less like it than its original is. A tie counts half.

    `rows` has the position of each one's original. The share is NaN where the judge's features have no correlation.
    """
    shares = []
    for features, row in zip(metamers.features, rows, strict=True):
        similarities = originals.features @ features
        leads = np.delete(similarities[row] - similarities, row)
        leads = leads[np.isfinite(leads)]
        shares.append(np.mean((leads > _TIE) + (abs(leads) <= _TIE) / 2) if len(leads) else np.nan)
    return np.array(shares, float)
