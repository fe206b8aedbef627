"""A representation that the product does not know: a plain array of features, such as a bank of filters gives."""

from dataclasses import dataclass

import numpy as np

from invariscope.representations.base import Representation
from invariscope.representations.collection import Representations
from invariscope.representations.models import MeasuredModel
from invariscope.representations.origins import Origin, StimulusSet
from invariscope.stats.geometry import Geometry
from invariscope.store.records import Key, LayerInfo, ModelInfo


@dataclass
class PlainArray(Representation):
    key: Key
    features: np.ndarray
    depth: float = 1

    def geometry(self):
        return Geometry.of_features(self.features)


def representations_of(name, features, labels):
    categories, codes = np.unique(labels, return_inverse=True)
    stimuli = StimulusSet.of([str(row) for row in range(len(labels))], categories.tolist(), codes)
    layer = LayerInfo("array", 1, "", 1, {"raw": features.shape[1]}, False)
    info = ModelInfo(name, name, False, (), (layer,))
    model = MeasuredModel(info, Origin(stimuli), record={"description": "Its features were given as an array."})
    return Representations([PlainArray(Key(name, "raw", "array"), features)], [model], stimuli)
