"""Saves a finished pass's small partial sums."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from numpy.typing import NDArray
from torchmetrics import Metric

from invariscope.engine.accumulators import PairInvariance, PearsonMatrix
from invariscope.engine.plan import Piece
from invariscope.results.progress import PassStore, Range


class SavePass(Callback):
    """Every process takes part in the sums. The one that has a store writes them, one matrix at a time."""

    def __init__(self, accumulators: Mapping[Piece, Metric], store: PassStore | None) -> None:
        self.accumulators, self.store = accumulators, store

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        with self.store.new_pass() if self.store else nullcontext() as save:
            for piece, accumulator in self.accumulators.items():
                if save:
                    save(Range(piece.layer, piece.kind, piece.start, piece.stop), _drained(accumulator))
                else:
                    _drained(accumulator)


def _drained(accumulator: Metric) -> dict[str, NDArray[Any]]:
    if isinstance(accumulator, PearsonMatrix | PairInvariance):
        tensors = accumulator.partial()._asdict()
    else:
        tensors = {"variance": accumulator.compute()}
    accumulator.reset()
    return {name: tensor.numpy(force=True) for name, tensor in tensors.items()}
