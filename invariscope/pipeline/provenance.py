"""What a run writes down about itself: its identity, its config and run.json."""

import json
import platform
import sys
from collections.abc import Sequence
from dataclasses import asdict
from importlib import metadata
from typing import Any

from invariscope.config.settings import Settings, as_config
from invariscope.distributed.world import World
from invariscope.io.digests import digest
from invariscope.io.privacy import without_secrets
from invariscope.pipeline.selection import Model
from invariscope.stimuli.records import Stimuli

_LIBRARIES = "invariscope torch torchvision lightning torchmetrics transformers timm pillow numpy"


def identity_of(
    settings: Settings, stimuli: Stimuli, models: Sequence[Model], digests: dict[str, str], measures: Sequence[str]
) -> dict[str, Any]:
    """All that decides the numbers, as JSON would give it back. Memory, batch size and devices do not."""
    run, by_label = settings.run, {}
    for model in models:
        options, preprocessing = settings.entries[model.position].options, _recipe(model)
        by_label[model.info.label] = {
            "size": "{}x{}".format(*preprocessing.pop("size")),
            "weights": model.profile.weights_digest,
            "preprocessing": preprocessing,
            "fit": model.profile.preprocessing.fit,
            "token_norm": not options.no_token_norm,
            "layers": [[layer.name, layer.depth, layer.point] for layer in model.layers],
            "layout": [{k: v for k, v in asdict(layer.layout).items() if k != "grid"} for layer in model.layers],
            "features": sorted(model.info.kinds),
            "fingerprint": model.profile.trial.fingerprint,
        }
        if model.design.views:
            views = [view[:2] for view in model.design.views]
            by_label[model.info.label] |= {
                "transforms": views,
                "fill": run.fill,
                "transforms' fingerprint": model.transforms,
            }
    own = {"labels": list(by_label), "measures": measures, "nan": run.nan, "precision": run.precision, "seed": run.seed}
    columns = stimuli.columns and digest([json.dumps(stimuli.columns).encode()])
    optional = {"columns": columns, "deep": stimuli.survey.deep, "save_features": sorted(run.save_features or ())}
    own |= {key: value for key, value in optional.items() if value}
    return dict(json.loads(json.dumps(digests | own | {"models": by_label})))


def config_of(settings: Settings, models: Sequence[Model], measures: Sequence[str]) -> dict[str, Any]:
    resolved = {
        model.info.label: {key: getattr(model.profile.preprocessing, key) for key in ("size", "mean", "std")}
        for model in models
    }
    return as_config(settings, resolved, list(measures))


def record_of(model: Model, settings: Settings, world: World) -> dict[str, Any]:
    """A model's entry in run.json."""
    config = settings.entries[model.position]
    can_fuse = world.accelerator == "cpu" and not settings.run.precision.endswith("mixed")
    return {
        "label": config.label,
        "weights": without_secrets(config.weights),
        "checkpoint": model.profile.source,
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
    }


def _recipe(model: Model) -> dict[str, Any]:
    """The preprocessing, without `fit`, which has a key of its own. The details of a crop count only where used."""
    recipe = asdict(model.profile.preprocessing)
    crops = recipe.pop("fit") == "crop"
    details = {key: recipe.pop(key) for key in ("crop_squashes", "crop_rounds_down")}
    return recipe | {key: value for key, value in details.items() if value and crops}


def versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "platform": sys.platform}
    for name in _LIBRARIES.split():
        found[name] = next((distribution.version for distribution in metadata.distributions(name=name)), "unknown")
    return found
