"""What a run writes down about itself: its identity, its config and run.json."""

import json
import platform
import sys
from collections.abc import Sequence
from dataclasses import asdict
from importlib import metadata
from typing import Any

from invariscope.config.options import RunOptions
from invariscope.config.settings import Settings, as_config
from invariscope.distributed.world import World
from invariscope.io.digests import digest
from invariscope.io.privacy import without_secrets
from invariscope.pipeline.selection import Model
from invariscope.stimuli.stimulus_list import Stimuli
from invariscope.store.identity import Identity
from invariscope.version import VERSION

_LIBRARIES = "torch torchvision lightning torchmetrics transformers timm pillow numpy"


def identity_of(settings: Settings, stimuli: Stimuli, models: Sequence[Model], digests: dict[str, str]) -> Identity:
    """Gather all that decides the numbers, in the form that JSON would give back. See `store/identity.py`."""
    columns = stimuli.columns and digest([json.dumps(stimuli.columns).encode()])
    optional = {"columns": columns, "deep": stimuli.survey.deep}
    identity = {
        "stimuli": digests | {key: value for key, value in optional.items() if value},
        "models": {model.info.label: _model_key(model, settings) for model in models},
        "results": {model.info.label: _result_keys(model, settings.run) for model in models},
    }
    return dict(json.loads(json.dumps(identity)))


def identity_of_model(identity: Identity, label: str) -> Identity:
    """Cut a run's identity down to what one model's passes depend on."""
    return {"stimuli": identity["stimuli"], "model": identity["models"][label], "results": identity["results"][label]}


def _model_key(model: Model, settings: Settings) -> dict[str, Any]:
    """Describe one model: its weights, its preprocessing, and where each measured layer is."""
    preprocessing = _recipe(model)
    layers = {
        layer.name: {
            "depth": layer.depth,
            "point": layer.point,
            "layout": {key: value for key, value in asdict(layer.layout).items() if key != "grid"},
            "fingerprint": model.profile.trial.fingerprint[layer.name],
        }
        for layer in model.layers
    }
    return {
        "size": "{}x{}".format(*preprocessing.pop("size")),
        "weights": model.profile.weights_digest,
        "preprocessing": preprocessing,
        "fit": model.profile.preprocessing.fit,
        "token_norm": not settings.entries[model.position].options.no_token_norm,
        "layers": layers,
    }


def _result_keys(model: Model, run: RunOptions) -> dict[str, Any]:
    """Describe what each measure computes of one model, and with which settings."""
    results = {}
    for name, measure in model.measures.items():
        options = {"nan": run.nan, "precision": run.precision, "seed": run.seed} | measure.settings()
        settings: dict[str, Any] = {f"--{key.replace('_', '-')}": value for key, value in options.items()}
        views = [view[:2] for view in model.design.views] if measure.sees_views else []
        if views:
            settings |= {"--fill": run.fill, "transforms' fingerprint": model.transforms}
        if targets := [(target.layer.name, target.features) for target in model.targets if target.measure == name]:
            results[name] = {"settings": settings, "targets": targets, "views": views}
    return results


def config_of(settings: Settings, models: Sequence[Model], measures: Sequence[str]) -> dict[str, Any]:
    """Give the content of config.yaml: the options that repeat the run, with each model's size, mean and std."""
    resolved = {
        model.info.label: {key: getattr(model.profile.preprocessing, key) for key in ("size", "mean", "std")}
        for model in models
    }
    return as_config(settings, resolved, list(measures))


def record_of(model: Model, settings: Settings, world: World) -> dict[str, Any]:
    """Give one model's entry in run.json."""
    config = settings.entries[model.position]
    can_fuse = world.accelerator == "cpu" and not settings.run.precision.endswith("mixed")
    return {
        "label": config.label,
        "weights": without_secrets(config.weights),
        "checkpoint": model.profile.source,
        "description": model.profile.description,
        "weights_digest": model.profile.weights_digest,
        "preprocessing": _recipe(model),
        "fit": model.profile.preprocessing.fit,
        "token_norm": not config.options.no_token_norm,
        "fused": list(model.profile.trial.fused) if can_fuse else [],
        "layers": {
            layer.name: {
                "layout": str(layer.layout),
                "leading_tokens": layer.layout.leading,
                "patches": layer.positions,
            }
            for layer in model.layers
        },
    } | ({"copy": config.copy} if config.copy else {})


def _recipe(model: Model) -> dict[str, Any]:
    """Give a model's preprocessing as a dict, without `fit`. The details of a crop are in it only if they are used."""
    recipe = asdict(model.profile.preprocessing)
    crops = recipe.pop("fit") == "crop"
    details = {key: recipe.pop(key) for key in ("crop_squashes", "crop_rounds_down")}
    return recipe | {key: value for key, value in details.items() if value and crops}


def versions() -> dict[str, str]:
    """Look up the versions of Python and of the libraries that can change a run's numbers."""
    found = {"python": platform.python_version(), "platform": sys.platform, "invariscope": VERSION}
    for name in _LIBRARIES.split():
        found[name] = next((distribution.version for distribution in metadata.distributions(name=name)), "unknown")
    return found
