"""All that is checked and decided before the first image runs."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from invariscope.errors import InputError, notify, some
from invariscope.models.backbone import Backbone, examine, load_network
from invariscope.models.layers import no_such_layer
from invariscope.models.records import Layer, Network, Request
from invariscope.options import RunOptions
from invariscope.results.records import LayerInfo, ModelInfo
from invariscope.settings import Entry, Settings
from invariscope.stimuli.records import Stimuli
from invariscope.stimuli.sources import open_stimuli

MATRICES_BY_DEFAULT = 2_000
MAX_MATRIX_IMAGES = 100_000


@dataclass(frozen=True)
class Task:
    """One model's part of a run."""

    entry: int
    """Its position in the settings."""
    backbone: Backbone
    info: ModelInfo

    @property
    def layers(self) -> list[Layer]:
        measured = {layer.name for layer in self.info.layers}
        return [layer for layer in self.backbone.choice.layers if layer.name in measured]


class Networks:
    """Loads an entry's network, and holds on to the latest only."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.latest: dict[int, Network] = {}

    def __getitem__(self, entry: int) -> Network:
        if entry not in self.latest:
            self.latest.clear()
            self.latest[entry] = load_network(request(self.settings.entries[entry], self.settings.run.seed))
        return self.latest[entry]


def request(entry: Entry, seed: int) -> Request:
    names = ("args", "state_key", "size", "mean", "std", "granularity", "layers", "layout")
    return Request(entry.model, entry.weights, seed=seed, **{name: getattr(entry.options, name) for name in names})


def stimuli_of(run: RunOptions) -> Stimuli:
    names = ("categories", "labels", "key", "image_axes", "pixel_range", "per_category", "seed")
    return open_stimuli(run.stimuli, **{name: getattr(run, name) for name in names})


def choose_measures(asked: list[Any] | None, stimuli: Stimuli) -> list[str]:
    """What was asked for, or else all that the stimuli allow."""
    count, sizes = len(stimuli.ids), Counter(stimuli.labels)
    obstacles = {}
    if sum(size > 1 for size in sizes.values()) < 2:
        obstacles["invariance"] = (
            "Invariance needs at least two categories of two images: category folders, a category column, "
            "or for an array --categories or --labels."
        )
    if count < 2:
        obstacles["correlation"] = "Correlation needs at least two images."
    elif count > MAX_MATRIX_IMAGES:
        obstacles["correlation"] = f"{count:,} images pass the limit of {MAX_MATRIX_IMAGES:,} for N×N matrices."
    elif count > MATRICES_BY_DEFAULT and not asked:
        obstacles["correlation"] = (
            f"Past {MATRICES_BY_DEFAULT:,} images, N×N matrices are made only with --measures correlation."
        )
    for measure, obstacle in obstacles.items():
        if not asked:
            notify(obstacle)
        elif measure in asked:
            raise InputError(f"{obstacle}\nLeave {measure} out of --measures.")
    measures = [m for m in ("invariance", "correlation", "variance") if m in (asked or [m]) and m not in obstacles]
    if "invariance" in measures and (single := [name for name in stimuli.categories if sizes[name] == 1]):
        notify(f"These categories have one image, and are left out of invariance: {some(single)}.")
    return measures


def prepare_tasks(settings: Settings, networks: Networks, measures: list[str]) -> list[Task]:
    """Get every model's weights and layers. A model with nothing to measure has a task without layers."""
    tasks = []
    for position, entry in enumerate(settings.entries):
        try:
            backbone = examine(networks[position], request(entry, settings.run.seed))
        except InputError as error:
            raise InputError(f"{entry.label}: {error}") from error.__cause__
        tasks.append(Task(position, backbone, _info(entry, backbone, measures)))
    choices = [task.backbone.choice for task in tasks]
    for pattern in dict.fromkeys(pattern for choice in choices for pattern in choice.unmatched):
        asked = [
            c for c, entry in zip(choices, settings.entries, strict=True) if pattern in (entry.options.layers or ())
        ]
        if all(pattern in choice.unmatched for choice in asked):
            raise no_such_layer(pattern, [name for choice in asked for name in choice.names])
    main = [(task, entry) for task, entry in zip(tasks, settings.entries, strict=True) if not entry.control_for]
    gaps = [gap for task, entry in main for gap in _gaps(task, entry, measures)]
    layers = [layer for task, _ in main for layer in task.info.layers]
    if not any(layer.widths or measures == ["variance"] for layer in layers):
        raise InputError("\n".join([*gaps[:3], "Choose other --features or --layers."]))
    for gap in gaps:
        notify(gap)
    return tasks


def _info(entry: Entry, backbone: Backbone, measures: list[str]) -> ModelInfo:
    kinds = [] if measures == ["variance"] else entry.options.features or ["pooled", "raw", "cls"]
    if entry.model == "pixels":
        kinds = [kind for kind in kinds if kind == "raw"]
    layers = [
        LayerInfo(
            layer.name,
            layer.depth,
            layer.step,
            layer.step_from,
            {kind: width for kind, width in layer.widths.items() if kind in kinds},
            has_variance="variance" in measures and layer.positions > 1,
            tokens=layer.layout.tokens,
        )
        for layer in backbone.choice.layers
    ]
    measured = tuple(layer for layer in layers if layer.widths or layer.has_variance)
    return ModelInfo(entry.label, entry.network, entry.untrained, entry.control_for, measured)


def _gaps(task: Task, entry: Entry, measures: list[str]) -> list[str]:
    """What was asked of a model, and it cannot give."""
    layers = task.backbone.choice.layers
    if not layers:
        return [f"{entry.label} has none of these --layers, and is left out."]
    gaps = []
    for kind in entry.options.features or () if measures != ["variance"] else ():
        if not any(kind in layer.widths for layer in task.info.layers):
            hint = (
                " If a leading token is the class token, say so with `layout`."
                if any(layer.layout.leading for layer in layers)
                else ""
            )
            gaps.append(f"{entry.label} has no {kind} features.{hint}")
    if "variance" in measures and (flat := [layer.name for layer in layers if layer.positions == 1]):
        gaps.append(f"{entry.label}: a layer with one position has no variance: {some(flat)}.")
    return gaps
