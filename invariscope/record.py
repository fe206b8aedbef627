"""What a run writes down about itself: its identity, its config and run.json."""

import platform
import sys
from collections.abc import Sequence
from dataclasses import asdict
from importlib import metadata
from typing import Any

import numpy as np
from PIL import Image

from invariscope.prepare import Task
from invariscope.results.records import FORMAT_VERSION, Gallery
from invariscope.settings import Settings, as_config
from invariscope.stimuli.records import Stimuli

_LIBRARIES = (
    "invariscope",
    "torch",
    "torchvision",
    "lightning",
    "torchmetrics",
    "transformers",
    "timm",
    "pillow",
    "numpy",
)
_SHOWN_CATEGORIES, _SHOWN_EACH, _THUMBNAIL = 12, 8, 256


def identity_of(
    settings: Settings, tasks: Sequence[Task], digests: dict[str, str], measures: list[str]
) -> dict[str, Any]:
    """All that decides the numbers, under names for a message. Memory, batch size and devices do not."""
    run = settings.run
    identity = {
        "the format": FORMAT_VERSION,
        "the stimuli's names, order or categories": digests["listing"],
        "the stimuli's content": digests["content"],
        "the models": [task.info.label for task in tasks],
        "--measures": measures,
        "--nan": run.nan,
        "--precision": run.precision,
        "--seed": run.seed,
    }
    for task in tasks:
        options, backbone = settings.entries[task.entry].options, task.backbone
        preprocessing = asdict(backbone.preprocessing)
        own = {
            "size": "{}x{}".format(*preprocessing.pop("size")),
            "weights": backbone.weights_digest,
            "mean, std or resizing": preprocessing,
            "fit": options.fit,
            "token norm": not options.no_token_norm,
            "layers": [[layer.name, layer.depth, layer.point] for layer in task.layers],
            "layout": [asdict(layer.layout) for layer in task.layers],
            "features": sorted({kind for layer in task.info.layers for kind in layer.widths}),
            "response to a test image": backbone.trial.fingerprint,
        }
        identity |= {f"{task.info.label}'s {name}": value for name, value in own.items()}
    return identity


def config_of(settings: Settings, tasks: Sequence[Task], measures: list[str]) -> dict[str, Any]:
    resolved = {
        task.info.label: {key: getattr(task.backbone.preprocessing, key) for key in ("size", "mean", "std")}
        for task in tasks
    }
    return as_config(settings, resolved, measures)


def models_of(settings: Settings, tasks: Sequence[Task]) -> list[dict[str, Any]]:
    entries = [settings.entries[task.entry] for task in tasks]
    return [
        {
            "label": entry.label,
            "weights": entry.weights,
            "weights_digest": task.backbone.weights_digest,
            "preprocessing": asdict(task.backbone.preprocessing),
            "fit": entry.options.fit,
            "token_norm": not entry.options.no_token_norm,
        }
        for entry, task in zip(entries, tasks, strict=True)
    ]


def versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "platform": sys.platform}
    for name in _LIBRARIES:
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
