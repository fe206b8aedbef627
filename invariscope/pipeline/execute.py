"""The passes over the stimuli, each a `Trainer.test`. Their partial sums go to the run's folder."""

from functools import partial

from tqdm.auto import tqdm

from invariscope.callbacks.process import Interruptible, Progress
from invariscope.callbacks.saving import SavePass
from invariscope.callbacks.stream import Feed, Stream
from invariscope.distributed.world import World
from invariscope.engine import memory
from invariscope.engine.module import FrozenBackbone
from invariscope.measures import MEASURES
from invariscope.measures.base import Design
from invariscope.models.backbone import in_format
from invariscope.pipeline.inputs import Inputs
from invariscope.pipeline.prepare import ModelPlan, RunPlan
from invariscope.stimuli.datamodule import StimulusModule
from invariscope.stimuli.pixels import fit
from invariscope.store.folder import RunFolder
from invariscope.store.passes import PassStore, Range


def execute(plan: RunPlan, inputs: Inputs, world: World, folder: RunFolder | None) -> list[int]:
    """Every rank calls this, and only rank 0 has the folder. Returns each rank's peak memory."""
    for model in plan.models:
        if model.plan.passes:
            _run_passes(model, plan.design, inputs, world, folder.passes(model.position) if folder else None)
    inputs.loaded.clear()
    return world.all_gather(memory.peak_bytes(world.device))


def _run_passes(model: ModelPlan, design: Design, inputs: Inputs, world: World, store: PassStore | None) -> None:
    options, how, plan = inputs.settings.entries[model.position].options, model.profile.preprocessing, model.plan
    crop = how.crop_fraction if options.fit == "crop" else None
    resize = partial(fit, size=how.size, resample=how.resample, crop_fraction=crop)
    data = StimulusModule(inputs.stimuli, resize, plan.batch_size)
    backbone = in_format(inputs.backbone(model.position), model.profile.channels_last)
    layers, count = {layer.name: layer for layer in model.layers}, len(design.ids)
    with tqdm(None, model.info.label, count * len(plan.passes), unit="image", disable=world.rank > 0) as bar:
        for number, pieces in enumerate(plan.passes, 1):
            bar.set_postfix_str(f"pass {number} of {len(plan.passes)}", refresh=False)
            feeds = {}
            for piece in pieces:
                measure, span = MEASURES[piece.measure], (piece.start, piece.stop)
                accumulator = measure.accumulator(design, piece.width, span, plan.sliced)
                feed = Feed(measure, layers[piece.layer], piece.features, accumulator)
                feeds[Range(piece.measure, piece.layer, piece.features, *span)] = feed
            last = max((feed.layer for feed in feeds.values()), key=model.layers.index)
            module = FrozenBackbone(backbone, last.point, inputs.settings.run.precision, model.profile.used)
            stream = Stream(backbone.module, list(feeds.values()), token_norm=not options.no_token_norm)
            trainer = world.trainer([Interruptible(), stream, Progress(bar, count), SavePass(feeds, store)])
            with memory.reusing_memory():
                trainer.test(module, datamodule=data, verbose=False)
