"""Which metamers are to be grown, whether the networks allow it, and how many fit the memory at once."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import torch

from invariscope.distributed.world import World
from invariscope.engine import memory
from invariscope.engine.module import FrozenBackbone
from invariscope.engine.synthesis import Tap, let_gradient_pass_relu, starting_noise
from invariscope.errors import InputError, counted, say, size_text
from invariscope.io.names import distinct_file_names
from invariscope.measures.base import Design, make_measure
from invariscope.models.backbone import BackboneProfile, Examined, examine, spec_of
from invariscope.models.blame import as_network_error
from invariscope.models.descriptions import Layer
from invariscope.pipeline import budget, provenance
from invariscope.pipeline.inputs import Inputs
from invariscope.pipeline.selection import Model, examine_models
from invariscope.report.methods import METHODS_FILES
from invariscope.store.folder import CHARTS, TABLES, JobFolder
from invariscope.store.identity import Identity
from invariscope.store.parts import PartStore
from invariscope.synthesis.options import MOST_PICTURES, SearchOptions

TABLE_NAMES = ("metamers", "transfer", "originals")
_LARGEST_BATCH = {"cpu": 8, "cuda": 64}
"""A larger batch is hardly faster, and a killed command would lose more."""
_HEADROOM = 1.5
_SEARCH = 2
"""Counts the changes to the search, so that a job does not go on from pictures that another search grew."""
LOGITS = "logits"


class Metamer(NamedTuple):
    """One metamer of a layer."""

    row: int
    """The position of its original among the stimuli."""
    start: int


@dataclass(frozen=True, eq=False)
class Series:
    """The metamers of one model's layer, for one kind of features."""

    model: Model
    layer: Layer
    features: str
    folder: PurePosixPath
    """Where its files go, within the job's folder."""
    picture_bytes: int
    """The memory that growing one picture takes."""
    batch_size: int = 1
    to_grow: Sequence[Metamer] = ()
    """The pictures that the folder does not yet hold."""


@dataclass(frozen=True)
class MetamersPlan:
    """All that every rank needs to know of the job."""

    models: Sequence[Model]
    whole: Mapping[str, BackboneProfile]
    """Each network's usual layers and its logits, by the model's label. The judges use them."""
    series: Sequence[Series]
    pictures: Sequence[Metamer]
    """The pictures that each series has."""
    file_names: Sequence[str]
    """The stem of each stimulus's files."""
    search: SearchOptions
    identity: Identity
    is_finished: bool = False

    def path_of(self, series: Series, picture: Metamer) -> str:
        """Give the path of a metamer's file, within the job's folder."""
        return f"{series.folder}/{self.file_names[picture.row]}-{picture.start}.png"

    def path_of_original(self, series: Series, row: int) -> str:
        """Give the path of a stimulus as a series' model sees it, within the job's folder."""
        return f"originals/{series.folder.parts[1]}/{self.file_names[row]}.png"

    def store(self, series: Series, folder: JobFolder) -> PartStore:
        """Open the store of a series' finished batches. Each has the list of its pictures for a label."""
        return PartStore(folder.parts_folder(self.series.index(series)), {**self.identity, "search": _SEARCH})

    def files(self) -> list[str]:
        """List the files of the finished job that its record vouches for."""
        metamers = (self.path_of(series, picture) for series in self.series for picture in self.pictures)
        originals = (
            self.path_of_original(series, row) for series in self.series for row in range(len(self.file_names))
        )
        return [*(f"{name}.csv" for name in TABLE_NAMES), TABLES, CHARTS, *metamers, *dict.fromkeys(originals)]

    def summary(self) -> str:
        """Say in one line how much work is left."""
        count = sum(len(series.to_grow) for series in self.series)
        total = len(self.series) * len(self.pictures)
        # A step runs the network forward and then backward, which takes as much arithmetic again.
        flops = 2 * self.search.steps * sum(len(series.to_grow) * flops_of(series) for series in self.series)
        n_layers = len({(series.model.position, series.layer) for series in self.series})
        sizes = f"{counted(len(self.file_names), 'image')}, {counted(n_layers, 'layer')}"
        of_total = f" of {total:,}" if count < total else ""
        return (
            f"{counted(count, 'metamer')} to grow{of_total} ({sizes}, "
            f"{counted(self.search.starts, 'start')}), in at most {counted(self.search.steps, 'step')} each. "
            f"That is at most {flops / 1e12:.3g} TFLOP, or about {_duration(flops / 5e10)} on one CPU core."
        )

    def in_words(self) -> str:
        """Describe the whole plan, for a dry run."""
        lines = [
            f"  {series.model.info.label}, {series.layer.name} ({series.features}): batches of {series.batch_size}, "
            f"{size_text(series.batch_size * series.picture_bytes)} a device"
            for series in self.series
        ]
        return "\n".join([self.summary(), *lines])


def flops_of(series: Series) -> float:
    """Estimate the arithmetic of one picture's way to a series' layer."""
    trial = series.model.profile.trial
    return max(trial.flops * trial.reach[series.layer.name], 1e6)


def _duration(seconds: float) -> str:
    """Write a rough time in its most fitting unit."""
    for unit, length in (("day", 86400), ("hour", 3600)):
        if seconds >= 2 * length:
            return counted(round(seconds / length), unit)
    return counted(math.ceil(seconds / 60), "minute")


def make_plan(
    inputs: Inputs, search: SearchOptions, world: World, free: int | None, folder: JobFolder | None
) -> MetamersPlan:
    """Check the input, claim the folder, and plan the pictures that it lacks. A dry run has no folder."""
    settings = inputs.settings
    if folder:
        folder.check_usable(
            [*(f"{name}.csv" for name in TABLE_NAMES), "metamers", "originals", TABLES, CHARTS, *METHODS_FILES]
        )
    stimuli = inputs.stimuli
    _check_count(len(stimuli.ids), len(settings.entries), search)
    digests = stimuli.digests()
    design = Design(stimuli.ids, stimuli.categories, stimuli.codes(), seed=settings.run.seed)
    # The layers and the features are those that a run would correlate.
    device = world.device if memory.has_gpu(world.device) else None
    examined = examine_models(inputs, design, {"correlation": make_measure("correlation")}, device)
    models = [model for model in examined if model.targets]
    _check_count(len(stimuli.ids), sum(len(model.targets) for model in models), search)

    of_run = provenance.identity_of(settings, stimuli, models, digests)
    targets = {f"{label}'s layers": results["correlation"]["targets"] for label, results in of_run["results"].items()}
    options = {"--seed": settings.run.seed, "--steps": search.steps, "--starts": search.starts}
    identity = of_run["stimuli"] | options | targets | {f"the model {k}": v for k, v in of_run["models"].items()}
    name_of_model = distinct_file_names()
    name_of_image = distinct_file_names()
    whole = {}
    every_series = []
    for model in models:
        label = model.info.label
        whole[label] = _whole_network(model, inputs, device)
        every_series += _series_of(model, name_of_model(label), inputs, device)
    plan = MetamersPlan(
        models,
        whole,
        every_series,
        [Metamer(row, start) for row in range(len(stimuli.ids)) for start in range(search.starts)],
        [name_of_image(name.removesuffix(PurePosixPath(name).suffix)) for name in stimuli.ids],
        search,
        identity,
    )
    if folder and folder.holds_finished(identity, essential=plan.files()):
        return replace(plan, is_finished=True)
    allowed, source = budget.allowed_bytes(settings.run, free)
    planned = []
    for series in plan.series:
        entries = plan.store(series, folder).entries() if folder else []
        done = {Metamer(*picture) for entry in entries for picture in entry.label}
        to_grow = [picture for picture in plan.pictures if picture not in done]
        wanted = settings.run.batch_size or _LARGEST_BATCH[world.accelerator]
        wanted = min(wanted, max(1, math.ceil(len(to_grow) / world.world_size)))
        if (needed := series.picture_bytes * (wanted if settings.run.batch_size else 1)) > allowed:
            raise InputError(
                f"Metamers of {series.layer.name} of {series.model.info.label} need at least --memory "
                f"{math.ceil(needed / 1e6)}MB on each device, and {source}.\n"
                "Allow more, or lower --batch-size or --size."
            )
        planned.append(replace(series, to_grow=to_grow, batch_size=min(wanted, allowed // series.picture_bytes)))
    plan = replace(plan, series=planned)
    if folder:
        folder.claim(identity)
        one_of_each = sum(budget.pixel_bytes(series.model.fit, deep=False) for series in planned)
        folder.check_room(2 * len(plan.pictures) * one_of_each)
        say(plan.summary())
    return plan


def _check_count(n_images: int, n_layers: int, search: SearchOptions) -> None:
    """Refuse a job of too many pictures."""
    if (count := n_images * n_layers * search.starts) > MOST_PICTURES:
        raise InputError(
            f"{counted(n_images, 'image')}, {counted(n_layers, 'layer')} and {counted(search.starts, 'start')} make "
            f"{count:,} metamers, which passes the limit of {MOST_PICTURES:,}.\n"
            "Choose fewer with --per-category, --categories, --layers or --starts."
        )


def _whole_network(model: Model, inputs: Inputs, device: torch.device | None) -> BackboneProfile:
    """Examine a network's usual layers and its logits, whichever layers its metamers are for."""
    spec = replace(spec_of(inputs.settings.entries[model.position], inputs.settings.run.seed), asked_layers=[LOGITS])
    try:
        return examine(inputs.backbone(model.position), replace(spec, layers=None, granularity="block"), device)
    except InputError:  # such as a network of which only the layers that the user named can be read
        return examine(inputs.backbone(model.position), spec, device)


def _series_of(model: Model, name: str, inputs: Inputs, device: torch.device | None) -> list[Series]:
    """List a model's series, after trying each on one picture. `name` is that of the model's folder."""
    config = inputs.settings.entries[model.position]
    name_of_layer = distinct_file_names()
    found = []
    backbone = FrozenBackbone(Examined(config, inputs.backbone(model.position), model.profile))
    names = {layer: name_of_layer(layer.name) for layer in model.layers}
    for _, layer, kind in sorted(model.targets, key=lambda target: target.features):
        try:
            needed = _try(backbone, layer, kind, device)
        except InputError as error:
            raise InputError(f"{model.info.label}: {error}") from error.__cause__
        folder = PurePosixPath("metamers", name, kind, names[layer])
        found.append(Series(model, layer, kind, folder, needed))
    return found


def _try(backbone: FrozenBackbone, layer: Layer, kind: str, device: torch.device | None) -> int:
    """Take one gradient, and refuse a layer that gives none. Return the memory that growing one picture takes."""
    kept: dict[int, int] = {}

    def count(tensor: torch.Tensor) -> Any:
        """Note the size of a tensor that the backward pass will need."""
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()  # the tensor itself would make a cycle of references

    backbone.to(device)
    picture = starting_noise(backbone.preprocessing.size, 0, "", 0)[None].to(device).requires_grad_()
    advice = "Metamers need a network whose output can be differentiated with respect to its input."
    with as_network_error(backbone.network, f"in taking the gradient of {layer.name}", advice), torch.enable_grad():
        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            features = Tap(backbone, layer, kind)(picture)
        let_gradient_pass_relu(features)
        weights = torch.rand(features.shape, generator=torch.Generator().manual_seed(0)).to(features.device)
        gradients = torch.autograd.grad(features, picture, weights, allow_unused=True) if features.requires_grad else ()
    for weight in backbone.state_dict().values():
        kept.pop(weight.untyped_storage().data_ptr() if isinstance(weight, torch.Tensor) else 0, None)
    backbone.cpu()
    gradient = next(iter(gradients), None)
    if gradient is None or not gradient.any() or not gradient.isfinite().all():
        cause = "is not finite"
        if gradient is None:
            cause = "is missing: the network detaches its input, turns it into integers, or runs under no_grad"
        elif not gradient.any():
            cause = "is 0 everywhere: the network rounds or thresholds its input, or the layer is silent"
        raise InputError(
            f"the gradient of the layer {layer.name} {cause}.\n{advice} Mend it, or choose earlier --layers."
        )
    activations = sum(kept.values()) + 2 * backbone.profile.trial.peak_bytes
    return int(_HEADROOM * activations) + 12 * picture.nbytes + 5 * features.nbytes
