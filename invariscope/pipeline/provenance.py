"""What a run writes down about itself: its identity, its config and run.json."""

import json
import platform
import sys
from collections.abc import Sequence
from dataclasses import asdict
from importlib import metadata
from typing import Any

import numpy as np
from PIL import Image

from invariscope.config.settings import Settings, as_config
from invariscope.pipeline.selection import Model
from invariscope.stimuli.records import Stimuli
from invariscope.store.records import Gallery

_LIBRARIES = "invariscope torch torchvision lightning torchmetrics transformers timm pillow numpy"
_SHOWN_CATEGORIES, _SHOWN_EACH, _THUMBNAIL = 12, 8, 256


def identity_of(
    settings: Settings, models: Sequence[Model], digests: dict[str, str], measures: Sequence[str]
) -> dict[str, Any]:
    """All that decides the numbers, as JSON would give it back. Memory, batch size and devices do not."""
    run, by_label = settings.run, {}
    for model in models:
        options, preprocessing = settings.entries[model.position].options, asdict(model.profile.preprocessing)
        by_label[model.info.label] = {
            "size": "{}x{}".format(*preprocessing.pop("size")),
            "weights": model.profile.weights_digest,
            "preprocessing": preprocessing,
            "fit": options.fit,
            "token_norm": not options.no_token_norm,
            "layers": [[layer.name, layer.depth, layer.point] for layer in model.layers],
            "layout": [{k: v for k, v in asdict(layer.layout).items() if k != "grid"} for layer in model.layers],
            "features": sorted(model.info.kinds),
            "fingerprint": model.profile.trial.fingerprint,
        }
    own = {"labels": list(by_label), "measures": measures, "nan": run.nan, "precision": run.precision, "seed": run.seed}
    return dict(json.loads(json.dumps(digests | own | {"models": by_label})))


def config_of(settings: Settings, models: Sequence[Model], measures: Sequence[str]) -> dict[str, Any]:
    resolved = {
        model.info.label: {key: getattr(model.profile.preprocessing, key) for key in ("size", "mean", "std")}
        for model in models
    }
    return as_config(settings, resolved, list(measures))


def record_of(model: Model, settings: Settings) -> dict[str, Any]:
    """A model's entry in run.json."""
    config = settings.entries[model.position]
    return {
        "label": config.label,
        "weights": config.weights,
        "weights_digest": model.profile.weights_digest,
        "preprocessing": asdict(model.profile.preprocessing),
        "fit": config.options.fit,
        "token_norm": not config.options.no_token_norm,
    }


def versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "platform": sys.platform}
    for name in _LIBRARIES.split():
        found[name] = next((distribution.version for distribution in metadata.distributions(name=name)), "unknown")
    return found


def gallery_of(stimuli: Stimuli) -> Gallery:
    """Thumbnails of the first images of the first categories, so that figures need no stimuli later."""
    codes = stimuli.codes()
    each = _SHOWN_EACH if stimuli.categories else _SHOWN_EACH * 4
    rows = [int(row) for k in range(_SHOWN_CATEGORIES) for row in np.flatnonzero(codes == k)[:each]]
    thumbnails = {}
    for row in rows:
        picture = stimuli.picture(stimuli.ids[row])
        picture.thumbnail(
            (_THUMBNAIL * (2 if picture.width > 2 * picture.height else 1), _THUMBNAIL), Image.Resampling.LANCZOS
        )
        thumbnails[row] = np.asarray(picture)
    return thumbnails
