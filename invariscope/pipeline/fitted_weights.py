"""Turns a read-out's dual coefficients into weights, by running the network once more over a run's images.

For centred features X and dual coefficients A, the weights are XᵀA. They are added up on the device, batch by batch.
"""

import json
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from invariscope.analysis.refitting import DualForm, FittedFiles
from invariscope.config.fitted_record import FORMAT_VERSION, RECORD
from invariscope.config.options import StimulusOptions
from invariscope.config.settings import FROM_PYTHON, resolve
from invariscope.distributed.gpus import count_gpus, why_unusable
from invariscope.engine import memory
from invariscope.engine.fitted_network import FittedNetwork
from invariscope.engine.module import FrozenBackbone
from invariscope.errors import InputError, size_text
from invariscope.io import progress
from invariscope.io.memory import free_on_host
from invariscope.io.paths import as_saved, as_typed_here
from invariscope.models.backbone import Examined, examine, spec_of, weights_digest
from invariscope.pipeline.inputs import Inputs
from invariscope.stats.arrays import Arrays, Floats
from invariscope.stimuli.cache import Pixels
from invariscope.stimuli.pixels import Fit
from invariscope.stimuli.stimulus_list import Stimuli
from invariscope.stimuli.tensors import as_floats, on_device_of
from invariscope.store.records import Key
from invariscope.store.saved import SavedRun

_MOST_IMAGES_A_BATCH = 16
_MOST_CHECKED = 100
_LARGEST_ERROR = 0.1
"""An error of this share of the predictions' standard deviation lowers their r by half a percent."""
_AGAIN = "Put them back as they were, or make the run again."


def fitted_files(dual: DualForm, folder: Path) -> FittedFiles:
    """Run the network over the run's images, and give the content of the files of the fitted model in that folder."""
    run = SavedRun(dual.run)
    key = dual.key
    device = torch.device("cuda", 0) if count_gpus() and not why_unusable(0, [0]) else torch.device("cpu")
    inputs = _inputs_of(run, key.model)
    examined = _same_network(inputs, run, key, device)
    module = FrozenBackbone(examined)
    layer = module.layer(key.layer)
    batch_size = _batch_size(layer.widths[key.features], len(dual.names), module, device)
    stimuli = inputs.stimuli
    if list(stimuli.ids) != run.ids or stimuli.digests()["content"] != run.info["stimuli"]["digest"]:
        raise InputError(
            f"--save-model: the images in {inputs.settings.run.stimuli} have changed since the run.\n{_AGAIN}"
        )
    coefficients = np.c_[dual.coefficients, np.full(len(run.ids), 1 / len(run.ids))]  # the last column gives the mean
    precision = run.config["precision"]
    with _at_precision(module.to(device), precision):
        totals = _weighted_features(module, stimuli, key, coefficients, batch_size)
    _check_predictions(module, stimuli, dual, totals, batch_size, precision)
    totals = totals.cpu()
    module.cpu()

    spec = spec_of(examined.config, run.config["seed"])
    how = module.preprocessing
    checkpoint = f"checkpoint/{Path(spec.weights).name}" if Path(spec.weights).is_absolute() else None
    network = {"model": spec.model, "weights": checkpoint or spec.weights, "args": spec.args, "seed": spec.seed}
    record: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "source": f"a read-out of {key.layer} of {examined.profile.source or examined.config.network}",
        "description": dual.description,
        "network": network
        | {"state_key": spec.state_key, "size": how.size, "fit": how.fit, "mean": how.mean, "std": how.std},
        "checkpoint": checkpoint,
        "weights_digest": examined.profile.weights_digest,
        "layer": key.layer,
        "features": key.features,
        "point": layer.point,
        "layout": asdict(layer.layout),
        "token_norm": module.token_norm,
        "channels_last": examined.profile.channels_last,
    }
    arrays: Arrays = {"weights": totals[:, :-1].numpy(), "centre": totals[:, -1].numpy(), "intercepts": dual.intercepts}
    arrays["test_response"] = FittedNetwork(examined.backbone, record, arrays).test_response()
    arrays |= {"names": np.array(dual.names, object), "scores": dual.scores}
    record = as_saved(record, inputs.settings.typed_relative, folder)
    files: dict[str, bytes | Path] = {RECORD: json.dumps(record, indent=1, ensure_ascii=False).encode()}
    return FittedFiles(arrays, files | ({checkpoint: Path(spec.weights)} if checkpoint else {}))


def _inputs_of(run: SavedRun, label: str) -> Inputs:
    """Open a run's stimuli and one of its models again. Refuse those that were objects in Python."""
    config = as_typed_here(run.config, run.path)
    entries = {entry["label"]: entry for entry in config["models"]}
    info = next(info for info in run.models if info.label == label)
    if label not in entries and info.is_pixel_baseline:
        raise InputError("--save-model cannot save the control of pixels. Make a run with --model pixels for that.")
    if any(record.get("copy") for record in run.info["models"] if record["label"] == label):
        raise InputError(f"--save-model cannot save {label}. Make a run with --weights random and its --seed for that.")
    entry = entries.get(label) or entries[info.control_for[0]] | {"weights": "random", "label": label}
    for what, source in (("network was", entry["model"]), ("images were", run.config["stimuli"])):
        if source.endswith(FROM_PYTHON):
            raise InputError(
                f"--save-model runs the network over the images once more, and this run's {what} an object in Python.\n"
                "Make the run from files: the network as FILE.py:FUNCTION, and the images in a folder or an array file."
            )
    stimulus_options = {name: config[name] for name in StimulusOptions.model_fields if name in config}
    return Inputs(resolve(stimulus_options | {"seed": run.config["seed"], "models": [entry]}))


def _same_network(inputs: Inputs, run: SavedRun, key: Key, device: torch.device) -> Examined:
    """Load the run's network. Refuse it if its weights, or its response to a test image, have changed since."""
    config = inputs.settings.entries[0]
    backbone = inputs.backbone(0)
    profile = examine(backbone, spec_of(config, run.config["seed"]), device)
    saved = next(record for record in run.info["models"] if record["label"] == key.model)["weights_digest"]
    if saved not in (profile.weights_digest, weights_digest(backbone, profile.used)):  # older formats have the second
        raise InputError(f"--save-model: the weights of {key.model} have changed since the run.\n{_AGAIN}")
    if "results" in run.info["identity"]:  # older formats have no response of each layer
        response = run.info["identity"]["models"][key.model]["layers"][key.layer]["fingerprint"]
        if not math.isclose(response, profile.trial.fingerprint.get(key.layer, math.nan), rel_tol=1e-4):
            raise InputError(
                f"--save-model: the code or the options of {key.model} have changed since the run.\n{_AGAIN}"
            )
    return Examined(config, backbone, profile)


def _batch_size(n_features: int, n_units: int, module: FrozenBackbone, device: torch.device) -> int:
    """Choose how many images fit beside the weights. Refuse weights that do not fit, as float64 and then as float32."""
    free = free_on_host(1)
    free = min(free, memory.free_on_gpu(device) - module.profile.weight_bytes) if device.type == "cuda" else free
    needed = 12 * n_features * (n_units + 1)
    an_image = 2 * module.profile.trial.peak_bytes + 16 * n_features
    if needed + an_image > 0.8 * free:
        raise InputError(
            f"--save-model: the weights of {n_units:,} units on {n_features:,} features take {size_text(needed)}, and "
            f"{size_text(free)} are free.\nChoose fewer with --units, or pass --features pooled."
        )
    return min(_MOST_IMAGES_A_BATCH, int(0.8 * free - needed) // an_image)


@contextmanager
def _at_precision(module: FrozenBackbone, precision: str) -> Iterator[None]:
    """Run the network as the run did, since the coefficients belong to the features that it had there."""
    half = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}.get(precision)
    module.allow_tf32 = precision == "tf32"
    with torch.autocast(module.device.type, half, enabled=half is not None):
        yield
    module.allow_tf32 = False


def _features(
    module: FrozenBackbone, stimuli: Stimuli, key: Key, rows: Sequence[int], batch_size: int
) -> Iterator[tuple[Sequence[int], torch.Tensor]]:
    """Yield some of these rows at a time, with their images' (B, D) features on the device."""
    how = Fit.of(module.preprocessing)
    here = torch.empty(0, device=module.device)
    decode = partial(Pixels(stimuli, {how}, keep=False, previews=False).get, how=how)
    with ThreadPoolExecutor() as pool:
        for start in progress.bar(range(0, len(rows), batch_size), desc="Saving", bar_format=progress.SHARE):
            batch = rows[start : start + batch_size]
            images = torch.stack([as_floats(torch.tensor(pixels)) for pixels in pool.map(decode, batch)])
            yield (
                batch,
                module.features(on_device_of(here, images.numpy()).permute(0, 3, 1, 2), key.layer, key.features),
            )


@torch.no_grad()
def _weighted_features(
    module: FrozenBackbone, stimuli: Stimuli, key: Key, coefficients: Floats, batch_size: int
) -> torch.Tensor:
    """Sum the images' features, weighted by each column of (images, columns) coefficients, into (features, columns)."""
    width = module.layer(key.layer).widths[key.features]
    totals = torch.zeros(width, coefficients.shape[1], dtype=torch.float64, device=module.device)
    for rows, features in _features(module, stimuli, key, range(len(coefficients)), batch_size):
        totals.addmm_(features.double().T, on_device_of(totals, coefficients[rows]))
    return totals.float()


@torch.no_grad()
def _check_predictions(
    module: FrozenBackbone, stimuli: Stimuli, dual: DualForm, totals: torch.Tensor, batch_size: int, precision: str
) -> None:
    """Refuse weights that do not give the fit's own predictions in plain float32, on images from all over the run."""
    sample = np.unique(np.linspace(0, len(dual.predictions) - 1, _MOST_CHECKED).round().astype(int)).tolist()
    batches = _features(module, stimuli, dual.key, sample, batch_size)
    found = torch.cat([(features - totals[:, -1]) @ totals[:, :-1] for _, features in batches]).numpy(force=True)
    errors = np.sqrt(np.square(found - dual.predictions[sample]).mean(0)) / dual.predictions.std(0).clip(1e-300)
    if not errors.max() <= _LARGEST_ERROR:
        advice = "Try other --layers or --features, or check that the network gives the same output each time."
        if precision != "32":
            advice = (
                f"The fit rests on the rounding of --precision {precision}. Make the run again with --precision 32."
            )
        raise InputError(
            f"--save-model: the saved model would not be the one that was scored. Its predictions differ from the "
            f"fit's by up to {errors.max():.0%} of their spread.\n{advice}"
        )
