"""Saves a finished pass's small partial sums."""

from collections.abc import Callable, Mapping

from lightning.pytorch import Callback, LightningModule, Trainer

from invariscope.callbacks.stream import Feed
from invariscope.store.passes import PassStore, Range


class SavePass(Callback):
    """Every rank takes part in the all-reduces. Rank 0, which has the store, writes one matrix at a time."""

    def __init__(self, feeds: Mapping[Range, Feed], store: PassStore | None, saved: Callable[[Range], object]) -> None:
        self.feeds, self.store, self.saved = feeds, store, saved

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.store:
            with self.store.new_pass() as save:
                for which, feed in self.feeds.items():
                    save(which, feed.drain())
                    self.saved(which)
        else:
            for feed in self.feeds.values():
                feed.accumulator.sums()  # they stay on this rank's device
                feed.accumulator.reset()
