"""The passes over the stimuli, each a `Trainer.test`. Their partial sums go to the run's folder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from invariscope import cpu
from invariscope.callbacks.process import Interruptible, Progress
from invariscope.callbacks.saving import SavePass
from invariscope.callbacks.stream import Feed, Stream
from invariscope.callbacks.watched import Watched
from invariscope.distributed.world import World
from invariscope.engine import formats, memory
from invariscope.engine.module import FrozenBackbone
from invariscope.engine.plan import Shard, pass_cost, state_bytes
from invariscope.io import progress
from invariscope.models.backbone import Examined
from invariscope.pipeline.inputs import Inputs
from invariscope.pipeline.prepare import ModelPlan, RunPlan
from invariscope.stats.arrays import Arrays
from invariscope.stimuli.cache import Pixels
from invariscope.stimuli.datamodule import StimulusModule
from invariscope.stimuli.views import Viewer
from invariscope.store.folder import JobFolder
from invariscope.store.passes import FeatureRange, PassStore

_LEAST_FLOPS = 1e8
"""The arithmetic that decoding one image counts as, when the remaining time is estimated."""


class Executed(NamedTuple):
    """What is left in memory after the passes, and is needed to publish the run."""

    pixels: Pixels
    """The source of the images, which by now has every rank's small previews of them."""
    peaks: list[int]
    """The most memory that each rank has used, in bytes."""
    model_arrays: dict[str, Arrays]
    """Pictures of what each model was shown, by its label. Models that were shown the same share one array."""


def execute(plan: RunPlan, inputs: Inputs, world: World, folder: JobFolder | None) -> Executed:
    """Run every pass that the plan has left. Every rank calls this, and only rank 0 has the folder."""
    pixels = Pixels(inputs.stimuli, {model.fit for model in plan.models}, plan.decoding.keep)
    total = sum(
        _flops(model, shards) + sum(map(_product_flops, shards))
        for model in plan.models
        for shards in model.plan.passes
    )
    with progress.share_bar(total, smoothing=0, disable=world.rank > 0 or not total) as bar:
        passes = _Passes(plan, inputs, world, pixels, memory.Arena(world.device), bar)
        for model in plan.models:
            if model.plan.passes:
                passes.run(model, plan.passes(model, folder) if folder else None)
        del passes
        bar.n = bar.total
    inputs.loaded.clear()
    for previews in world.all_gather(pixels.previews):
        pixels.previews.thumbnails |= previews.thumbnails
        pixels.previews.icons |= previews.icons
    shown = _shown_to_models(plan, pixels, inputs.settings.run.fill) if folder else {}
    return Executed(pixels, world.all_gather(memory.peak_bytes(world.device)), shown)


def _shown_to_models(plan: RunPlan, pixels: Pixels, fill: str) -> dict[str, Arrays]:
    """Make, for each model that saw views, a picture of the first image and of each view of it."""
    sheets = {}
    by_model = {}
    for model in plan.models:
        if not model.design.views:
            continue
        if model.fit not in sheets:
            first = torch.tensor(pixels.get(0, model.fit)).permute(2, 0, 1)
            sheets[model.fit] = Viewer([*model.earlier_views, *model.design.views], fill, model.design.seed).sheet(
                first
            )
        by_model[model.info.label] = {"views": sheets[model.fit]}
    return by_model


def _flops(model: ModelPlan, shards: Sequence[Shard]) -> float:
    """Estimate the arithmetic of one pass over all images, for the progress bar."""
    return model.work.n_images * (pass_cost(shards) * model.profile.trial.flops + _LEAST_FLOPS)


def _product_flops(shard: Shard) -> float:
    """Estimate the arithmetic of one shard's products at the end of its pass, for the progress bar."""
    return shard.footprint.flops * (shard.stop - shard.start)


@dataclass(frozen=True)
class _Passes:
    """Runs the passes of one model after another, with one buffer and one progress bar for all."""

    plan: RunPlan
    inputs: Inputs
    world: World
    pixels: Pixels
    arena: memory.Arena
    bar: Any

    def run(self, model: ModelPlan, store: PassStore | None) -> None:
        """Load one model and run its passes. Refuse weights that have changed since the plan was made."""
        if store:
            self.inputs.check_same_weights(model.position, model.info.label, model.profile.weights_digest)
        settings = self.inputs.settings
        backbone = self.inputs.backbone(model.position)
        module = FrozenBackbone(Examined(settings.entries[model.position], backbone, model.profile))
        module.allow_tf32 = settings.run.precision == "tf32"
        n_forwards = model.work.n_images * (1 + len(model.design.views)) * len(model.plan.passes)
        if model.design.on_gpu and n_forwards >= formats.LEAST_IMAGES * self.world.world_size:
            formats.use_faster_format(module, self.world.device, model.plan.batch_size, settings.run.precision)
        data = StimulusModule(self.pixels, module.preprocessing, batch_size=model.plan.batch_size)
        data.threads = self.plan.decoding.threads
        data.groups = model.design.groups if model.design.views else None
        for number, shards in enumerate(model.plan.passes, 1):
            self.bar.set_description_str(
                f"{model.info.label}, pass {number} of {len(model.plan.passes)}", refresh=False
            )
            self._run_pass(model, module, data, shards, store)

    def _run_pass(
        self,
        model: ModelPlan,
        module: FrozenBackbone,
        data: StimulusModule,
        shards: Sequence[Shard],
        store: PassStore | None,
    ) -> None:
        """Run one `Trainer.test` that feeds these shards, and saves their states."""
        run = self.inputs.settings.run
        ranges = {
            FeatureRange(shard.measure, shard.layer, shard.features, shard.start, shard.stop): shard for shard in shards
        }
        has_views = any(shard.footprint.views for shard in shards)
        viewer = Viewer(model.design.views, run.fill, run.seed) if has_views else None
        stream = Stream(Watched.of(module), self._feeds(model, shards), viewer)
        stream.views_at_once = model.plan.batch_size if model.design.on_gpu else 0
        module.last_layer = stream.layers[-1]
        callbacks = [
            SavePass(stream, list(ranges), store, self._saved(ranges)),
            Progress(self.bar, _flops(model, shards) / len(data.test_dataloader())),
            Interruptible(),
        ]
        with cpu.reusing_memory():
            self.world.trainer(callbacks, run.precision).test(module, datamodule=data, verbose=False)

    def _saved(self, ranges: dict[FeatureRange, Shard]) -> Callable[[FeatureRange], object]:
        """Make the function that advances the bar when a range is saved.

        It must not refer to `self`, or the Trainer's reference cycles would keep the buffer alive.
        """
        bar = self.bar
        return lambda which: bar.update(_product_flops(ranges[which]))

    def _feeds(self, model: ModelPlan, shards: Sequence[Shard]) -> list[Feed]:
        """Make the accumulator of each shard of a pass, with its part of the shared buffer."""

        def sizes(shards: Sequence[Shard]) -> list[int]:
            """List the bytes that this rank keeps for each of these shards."""
            return [state_bytes(model.work, shard, model.plan.sliced) for shard in shards]

        allowed = model.plan.room - sum(shard.footprint.table for shard in shards)
        rooms = self.arena.allocate(sizes(shards), max(sum(sizes(others)) for others in model.plan.passes), allowed)
        layers = {layer.name: layer for layer in model.layers}
        feeds = []
        for shard, room in zip(shards, rooms, strict=True):
            measure = model.measures[shard.measure]
            accumulator = measure.accumulator(model.design, shard.width, (shard.start, shard.stop), model.plan.sliced)
            accumulator.room = room
            feeds.append(Feed(measure, layers[shard.layer], shard.features, accumulator))
        return feeds
