"""One model's passes over the stimuli, each a `Trainer.test`."""

from functools import partial

import torch
from torchmetrics import Metric
from tqdm.auto import tqdm

from invariscope.callbacks.process import Interruptible, Progress
from invariscope.callbacks.saving import SavePass
from invariscope.callbacks.stream import Stream
from invariscope.engine.accumulators import FeatureMapVariance, PairInvariance, PearsonMatrix
from invariscope.engine.memory import reusing_memory
from invariscope.engine.module import FrozenBackbone
from invariscope.engine.plan import Piece, Plan, Work
from invariscope.models.backbone import in_format
from invariscope.models.records import Network
from invariscope.prepare import Task
from invariscope.results.progress import PassStore
from invariscope.settings import Settings
from invariscope.stimuli.datamodule import StimulusModule
from invariscope.stimuli.pixels import fit
from invariscope.stimuli.records import Stimuli
from invariscope.team import Team


def run_passes(
    settings: Settings,
    task: Task,
    network: Network,
    stimuli: Stimuli,
    work: Work,
    plan: Plan,
    team: Team,
    store: PassStore | None,
) -> None:
    """Every process calls this. Only the first has a store."""
    options, how = settings.entries[task.entry].options, task.backbone.preprocessing
    crop = how.crop_fraction if options.fit == "crop" else None
    data = StimulusModule(
        stimuli, partial(fit, size=how.size, resample=how.resample, crop_fraction=crop), plan.batch_size
    )
    network = in_format(network, task.backbone.channels_last)
    total = work.n_images * len(plan.passes)
    with tqdm(total=total, desc=task.info.label, unit="image", disable=team.rank > 0, mininterval=0.5) as bar:
        for number, pieces in enumerate(plan.passes, 1):
            bar.set_postfix_str(f"pass {number} of {len(plan.passes)}", refresh=False)
            accumulators = {piece: _accumulator(work, plan, piece) for piece in pieces}
            feeds = {
                layer: fed
                for layer in task.layers
                if (
                    fed := [(piece.kind, metric) for piece, metric in accumulators.items() if piece.layer == layer.name]
                )
            }
            stream = Stream(network.module, feeds, token_norm=not options.no_token_norm)
            module = FrozenBackbone(network, list(feeds)[-1].point, settings.run.precision, task.backbone.used)
            trainer = team.trainer(
                [Interruptible(), stream, Progress(bar, work.n_images), SavePass(accumulators, store)]
            )
            with reusing_memory():
                trainer.test(module, datamodule=data, verbose=False)


def _accumulator(work: Work, plan: Plan, piece: Piece) -> Metric:
    if not piece.width:
        return FeatureMapVariance(work.n_images)
    span = piece.start, piece.stop
    if work.matrices:
        return PearsonMatrix(work.n_images, span=span)
    dtype = torch.float32 if work.value_bytes(piece) == 4 else torch.float64
    return PairInvariance(work.n_images, work.n_categories, span=span, sliced=plan.sliced, dtype=dtype)
