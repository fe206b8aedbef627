"""A fitted model as a network: a backbone up to one layer, and a linear read-out of recorded units from that layer."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch

from invariscope.config.fitted_record import COPY_AGAIN, WEIGHTS, read_record
from invariscope.engine.activation import Activation
from invariscope.errors import InputError, as_input_error
from invariscope.io.paths import as_typed_here
from invariscope.models.backbone import in_format, load_backbone, weights_digest
from invariscope.models.descriptions import Backbone, Layer, Layout, ModelSpec, NamedChannels, Point
from invariscope.models.discovery.probe import noise
from invariscope.models.taps import run_to, tap
from invariscope.stats.arrays import Arrays

LAYER = "units"
_READOUT = ("weights", "centre", "intercepts")


class _Readout(torch.nn.Module):
    """Predicts each unit from (B, D) features. They are centred first, so that a large mean costs no digits."""

    weights: torch.Tensor
    centre: torch.Tensor
    intercepts: torch.Tensor

    def __init__(self, arrays: Arrays) -> None:
        super().__init__()
        for name in _READOUT:
            setattr(self, name, torch.nn.Parameter(torch.from_numpy(arrays[name]).float(), requires_grad=False))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """Give the (B, units) predicted responses."""
        return torch.addmm(self.intercepts, features.to(self.centre.dtype) - self.centre, self.weights)


class FittedNetwork(torch.nn.Module):
    """Runs a backbone as far as the layer that the record names, and predicts the units from that layer's features."""

    def __init__(self, backbone: Backbone, record: Mapping[str, Any], arrays: Arrays) -> None:
        super().__init__()
        self.network = backbone.module
        self.units = _Readout(arrays)
        self._backbone = in_format(replace(backbone, named=None), record["channels_last"])
        self._point = Point(*record["point"])
        self._kind = record["features"]
        self._token_norm = record["token_norm"]
        self._layout = Layout(**record["layout"] | {"grid": None})

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Predict the (B, units) responses to normalised images. Mixed precision stops before the read-out."""
        outputs: list[torch.Tensor] = []
        with tap(self.network, [(self._point, outputs.append)]):
            run_to(self._backbone, images, self._point)
        with torch.autocast(images.device.type, enabled=False):
            features = Activation(outputs[0], self._layout, self._token_norm).features(self._kind)
            return torch.as_tensor(self.units(features))

    @torch.no_grad()
    def test_response(self) -> np.ndarray[Any, Any]:
        """Predict how far a fixed image of noise moves each unit from its mean. That shows an edit to the network."""
        return np.asarray((self(noise(1, self._backbone.preprocessing.size, self))[0] - self.units.intercepts).cpu())


def load_fitted(name: str, spec: ModelSpec) -> Backbone:
    """Build the fitted model in a folder. Refuse it if its network is no longer the one that it was fitted to."""
    folder = Path(name)
    record = read_record(folder)
    with as_input_error(f"--model: the fitted model in {folder} is damaged", COPY_AGAIN):
        with h5py.File(folder / WEIGHTS) as file:
            arrays = {key: file[key][()] for key in (*_READOUT, "scores", "test_response")}
            channels = NamedChannels(file["names"].asstr()[()].tolist(), arrays["scores"].tolist())
        own_spec = _network_spec(record, folder)
    _check_options(spec, own_spec)
    backbone = load_backbone(own_spec)
    is_same = weights_digest(backbone) == record["weights_digest"]
    network = FittedNetwork(backbone, record, arrays)
    expected = arrays["test_response"]
    if not is_same or not np.allclose(
        network.test_response(), expected, 0, 1e-2 * np.nanmax(abs(expected)) + 1e-6, True
    ):
        raise InputError(
            f"{own_spec.model} has other {'code' if is_same else 'weights'} than when {folder} was fitted, "
            "or the folder is damaged.\nPut the network back as it was, or fit the model again."
        )
    layer = Layer(LAYER, Point(LAYER), Layout("NC"), (1, len(channels.names)), depth=1.0, channels=channels)
    return Backbone(
        network,
        backbone.preprocessing,
        channels_last=record["channels_last"],
        source=record["source"],
        layers=[layer],
        description=record["description"],
    )


def _network_spec(record: Mapping[str, Any], folder: Path) -> ModelSpec:
    """Read from the record how to build the network. A checkpoint of the user's has a copy in the folder."""
    values = as_typed_here(record["network"], folder) | {
        key: tuple(record["network"][key]) for key in ("size", "mean", "std")
    }
    return ModelSpec(**values | ({"weights": str(folder / record["checkpoint"])} if record["checkpoint"] else {}))


def _check_options(asked: ModelSpec, own: ModelSpec) -> None:
    """Refuse options under which the read-out would get other features than it was fitted to."""
    for option in ("size", "mean", "std"):
        if (value := getattr(asked, option)) is not None and tuple(value) != getattr(own, option):
            fitted_with = ("x" if option == "size" else " ").join(map(str, getattr(own, option)))
            raise InputError(
                f"It was fitted with --{option} {fitted_with}, and holds only for that. Leave --{option} out, or give "
                "it to the other models in a config."
            )
    if asked.args:
        raise InputError("A fitted model takes no `args`. Leave them out.")
