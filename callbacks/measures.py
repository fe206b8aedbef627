"""A callback for each measure. `MeasureCallback` describes the arguments that they share."""

from collections.abc import Sequence
from typing import Unpack

import numpy as np
import torch
from numpy.typing import NDArray

from invariscope.callbacks.base import LayerChoice, LoopOptions, MeasureCallback
from invariscope.callbacks.loaders import Category
from invariscope.callbacks.watched import Watched
from invariscope.errors import InputError
from invariscope.models.descriptions import Layer
from invariscope.stats.arrays import Floats


class InvarianceCallback(MeasureCallback):
    """Measures how much more alike the images within categories are than those between, in each layer.

    It logs `invariance/FEATURES/LAYER`, and its `history` has the columns of invariance.csv.

    Args:
        n_categories: the number of categories in a loader of your own, which are numbered from 0. Without it, the
            dataset is read once more at the start, to count them.
        category: where a batch has the categories, as a key or a function of the batch. By default they are its second
            item.

    Examples:
        >>> callback = InvarianceCallback(features=["raw"])
        >>> _ = quiet_trainer(callback).test(model, data, verbose=False)
        >>> [(row["layer"], row["n_categories"]) for row in callback.history]
        [('C1', 8), ('C2', 8)]
    """

    needs_categories = True

    def __init__(
        self,
        network: torch.nn.Module | None = None,
        layers: LayerChoice = None,
        *,
        n_images: int | None = None,
        n_categories: int | None = None,
        features: Sequence[str] | None = None,
        token_norm: bool | None = None,
        category: Category = None,
        **options: Unpack[LoopOptions],
    ) -> None:
        super().__init__("invariance", network, layers, n_images, features, token_norm, **options)
        self._take_categories(n_categories, category)


class _OfFeatures(MeasureCallback):
    """A callback that needs nothing but the features."""

    measure_name: str

    def __init__(
        self,
        network: torch.nn.Module | None = None,
        layers: LayerChoice = None,
        *,
        n_images: int | None = None,
        features: Sequence[str] | None = None,
        token_norm: bool | None = None,
        **options: Unpack[LoopOptions],
    ) -> None:
        super().__init__(self.measure_name, network, layers, n_images, features, token_norm, **options)


class CorrelationCallback(_OfFeatures):
    """Computes the (N, N) correlations between the images' features, with the rows in the loader's order.

    Examples:
        >>> callback = CorrelationCallback(features=["raw"])
        >>> _ = quiet_trainer(callback).test(model, data, verbose=False)
        >>> tuple(callback.matrices["raw", "C2"].shape)
        (16, 16)
    """

    measure_name = "correlation"
    needs_order = True

    @property
    def matrices(self) -> dict[tuple[str, str], Floats]:
        """The latest loop's matrices, by kind of features and layer."""
        return {key: arrays["correlation"] for key, arrays in self.arrays.items()}


class DimensionCallback(_OfFeatures):
    """Estimates along how many directions the images differ in each layer, as the participation ratio.

    It logs the plain ratio as `dimension/FEATURES/LAYER`, and the corrected one under the same name with `/corrected`.

    Examples:
        >>> callback = DimensionCallback()
        >>> _ = quiet_trainer(callback).test(model, data, verbose=False)
        >>> 1 < callback.history[0]["plain"] < 15
        True
    """

    measure_name = "dimension"


class FeaturesCallback(_OfFeatures):
    """Keeps every image's pooled features or class token, as (N, C), in the way that `--save-features` does.

    Examples:
        >>> callback = FeaturesCallback()
        >>> _ = quiet_trainer(callback).test(model, data, verbose=False)
        >>> tuple(callback.features["pooled", "C2"].shape)
        (16, 192)
    """

    measure_name = "features"
    needs_order = True

    @property
    def features(self) -> dict[tuple[str, str], NDArray[np.float32]]:
        """The latest loop's N × C features, by their kind and layer."""
        return {key: arrays["features"] for key, arrays in self.arrays.items()}

    def _targets(self, watched: Watched) -> list[tuple[Layer, str]]:
        """List the layers' pooled features and class tokens. Refuse raw features, which must stay on the device."""
        targets = [(layer, kind) for layer, kind in super()._targets(watched) if kind != "raw"]
        if not targets or "raw" in (self._features or ()):
            raise InputError('Raw features never leave the device. Pass features=["pooled"] or ["cls"].')
        return targets


class _OfMaps(MeasureCallback):
    """A callback that measures the feature maps, whatever the kinds of features."""

    measure_name: str

    def __init__(
        self,
        network: torch.nn.Module | None = None,
        layers: LayerChoice = None,
        *,
        n_images: int | None = None,
        **options: Unpack[LoopOptions],
    ) -> None:
        super().__init__(self.measure_name, network, layers, n_images, None, False, **options)


class VarianceCallback(_OfMaps):
    """Measures how much each layer's activations vary over the image, and logs that as `variance/LAYER`.

    A layer with only one position is left out.

    Examples:
        >>> callback = VarianceCallback()
        >>> _ = quiet_trainer(callback).test(model, data, verbose=False)
        >>> [row["layer"] for row in callback.history]
        ['C1', 'C2']
    """

    measure_name = "variance"


class SpectrumCallback(_OfMaps):
    """Measures which spatial frequencies each layer's maps hold. Its `history` has a row for each frequency.

    It logs the log amplitude at the highest frequency, as `spectrum/LAYER`.

    Examples:
        >>> callback = SpectrumCallback(layers=["C1"])
        >>> _ = quiet_trainer(callback).test(model, data, verbose=False)
        >>> [round(row["frequency"], 2) for row in callback.history]
        [0.0, 0.29, 0.57, 0.86]
    """

    measure_name = "spectrum"
