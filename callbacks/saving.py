"""One pass of a run: it streams as every callback does, and saves the small partial sums instead of finishing them."""

from collections.abc import Callable, Sequence

from lightning.pytorch import LightningModule, Trainer

from invariscope.callbacks.stream import Stream, StreamCallback
from invariscope.store.passes import FeatureRange, PassStore


class SavePass(StreamCallback):
    """Runs one pass of a run, and saves the accumulators' states at its end.

    Every rank takes part in merging the states. Only rank 0 has the store, and it writes one matrix at a time.

    Args:
        stream: feeds the accumulators.
        ranges: which features each of the stream's feeds covers.
        store: where the pass is saved, or None on the other ranks.
        saved: is called with each range once it is written.
    """

    def __init__(
        self,
        stream: Stream,
        ranges: Sequence[FeatureRange],
        store: PassStore | None,
        saved: Callable[[FeatureRange], object],
    ) -> None:
        super().__init__(stream)
        self.ranges = ranges
        self.store = store
        self.saved = saved

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Merge each accumulator's states over the ranks, save them on rank 0, and free the device's memory."""
        assert self._stream
        if self._stream.viewer:
            self._stream.viewer.check()
        if self.store:
            with self.store.new_pass() as save:
                for which, feed in zip(self.ranges, self._stream.feeds, strict=True):
                    save(which, feed.take_states())
                    self.saved(which)
        else:
            for feed in self._stream.feeds:
                feed.accumulator.merged_over_ranks()  # they stay on this rank's device
                feed.accumulator.reset()
        self._end_stream()
