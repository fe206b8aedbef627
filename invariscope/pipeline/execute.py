"""The passes over the stimuli, each a `Trainer.test`. Their partial sums go to the run's folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from invariscope import cpu
from invariscope.callbacks.process import Interruptible, Progress
from invariscope.callbacks.saving import SavePass
from invariscope.callbacks.stream import Feed, Stream
from invariscope.distributed.world import World
from invariscope.engine import memory
from invariscope.engine.module import FrozenBackbone
from invariscope.engine.plan import Piece, pass_cost, state_bytes
from invariscope.errors import InputError
from invariscope.io import progress
from invariscope.measures import MEASURES
from invariscope.models.backbone import in_format, weights_digest
from invariscope.models.records import Backbone
from invariscope.pipeline.inputs import Inputs
from invariscope.pipeline.prepare import ModelPlan, RunPlan
from invariscope.stimuli.cache import Pixels
from invariscope.stimuli.datamodule import Loader, Step, StimulusModule, shard, shard_groups
from invariscope.stimuli.views import Viewer
from invariscope.store.folder import RunFolder
from invariscope.store.passes import PassStore, Range

_LEAST_FLOPS = 1e8
"""What decoding an image counts as, in the time that is left."""


class Executed(NamedTuple):
    pixels: Pixels
    """With the previews of every rank."""
    peaks: list[int]
    """Each rank's peak memory."""


def execute(plan: RunPlan, inputs: Inputs, world: World, folder: RunFolder | None) -> Executed:
    """Every rank calls this, and only rank 0 has the folder."""
    pixels = Pixels(inputs.stimuli, {model.fit for model in plan.models}, plan.decoding.keep)
    total = sum(
        _flops(model, pieces) + sum(map(_product_flops, pieces))
        for model in plan.models
        for pieces in model.plan.passes
    )
    # A little more than the sum, which rounding must not pass.
    with progress.bar(
        total=total * (1 + 1e-9), bar_format=progress.SHARE, smoothing=0, disable=world.rank > 0 or not total
    ) as bar:
        passes = _Passes(plan, inputs, world, pixels, memory.Arena(world.device), bar)
        for model in (model for model in plan.models if model.plan.passes):
            passes.run(model, folder.passes(model.position, plan.identity) if folder else None)
        del passes
        bar.n = bar.total
    inputs.loaded.clear()
    for previews in world.all_gather(pixels.previews):
        pixels.previews.thumbnails |= previews.thumbnails
        pixels.previews.icons |= previews.icons
    return Executed(pixels, world.all_gather(memory.peak_bytes(world.device)))


def _flops(model: ModelPlan, pieces: Sequence[Piece]) -> float:
    return model.work.n_images * (pass_cost(pieces) * model.profile.trial.flops + _LEAST_FLOPS)


def _product_flops(piece: Piece) -> float:
    return piece.footprint.flops * (piece.stop - piece.start)


@dataclass(frozen=True)
class _Passes:
    plan: RunPlan
    inputs: Inputs
    world: World
    pixels: Pixels
    arena: memory.Arena
    bar: Any

    def run(self, model: ModelPlan, store: PassStore | None) -> None:
        is_reloaded = model.position not in self.inputs.loaded
        backbone = in_format(self.inputs.backbone(model.position), model.profile.channels_last)
        if store and is_reloaded and weights_digest(backbone, model.profile.used) != model.profile.weights_digest:
            raise InputError(
                f"The weights of {model.info.label} have changed since the run began.\n"
                "Put them back to go on, or start anew with another --out."
            )
        for number, pieces in enumerate(model.plan.passes, 1):
            self.bar.set_description_str(
                f"{model.info.label}, pass {number} of {len(model.plan.passes)}", refresh=False
            )
            self._run_pass(model, backbone, pieces, store)

    def _run_pass(self, model: ModelPlan, backbone: Backbone, pieces: Sequence[Piece], store: PassStore | None) -> None:
        settings, world = self.inputs.settings, self.world
        ranges = {Range(piece.measure, piece.layer, piece.features, piece.start, piece.stop): piece for piece in pieces}
        feeds = dict(zip(ranges, self._feeds(model, pieces), strict=True))
        viewing = [feed.layer for feed in feeds.values() if feed.measure.sees_views]
        deepest = max((feed.layer for feed in feeds.values()), key=model.layers.index)
        last = deepest, max(viewing, key=model.layers.index, default=deepest)
        viewer = Viewer(model.design.views if viewing else (), settings.run.fill, settings.run.seed)
        loader = Loader(
            self.pixels, model.fit, self._steps(model), len(viewer.views), self.plan.decoding.threads, model.work.on_gpu
        )
        callbacks = [
            Interruptible(),
            Stream(backbone.module, list(feeds.values()), not settings.entries[model.position].options.no_token_norm),
            Progress(self.bar, _flops(model, pieces) / len(loader)),
            SavePass(feeds, store, lambda which: self.bar.update(_product_flops(ranges[which]))),
        ]
        module = FrozenBackbone(backbone, model.profile, last, settings.run.precision, viewer)
        with cpu.reusing_memory():
            world.trainer(callbacks).test(module, datamodule=StimulusModule(loader), verbose=False)

    def _feeds(self, model: ModelPlan, pieces: Sequence[Piece]) -> list[Feed]:
        def sizes(pieces: Sequence[Piece]) -> list[int]:
            return [state_bytes(model.work, piece, model.plan.sliced) for piece in pieces]

        allowed = model.plan.room - sum(piece.footprint.table for piece in pieces)
        rooms = self.arena.lend(sizes(pieces), max(sum(sizes(others)) for others in model.plan.passes), allowed)
        layers, feeds = {layer.name: layer for layer in model.layers}, []
        for piece, room in zip(pieces, rooms, strict=True):
            measure = MEASURES[piece.measure]
            accumulator = measure.accumulator(model.design, piece.width, (piece.start, piece.stop), model.plan.sliced)
            accumulator.room = room
            feeds.append(Feed(measure, layers[piece.layer], piece.features, accumulator))
        return feeds

    def _steps(self, model: ModelPlan) -> list[Step]:
        how = model.plan.batch_size, self.world.rank, self.world.world_size
        if model.design.views:
            return shard_groups(model.design.groups, *how)
        return [(rows, None) for rows in shard(model.work.n_images, *how)]
