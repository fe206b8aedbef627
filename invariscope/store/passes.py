"""A run's finished passes on disk. Each holds the states of some ranges of features, and how they merge."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from invariscope.errors import InputError
from invariscope.stats.arrays import Arrays
from invariscope.store.merging import Merge, PassState, merge_files
from invariscope.store.parts import PartStore


class FeatureRange(NamedTuple):
    """The features from `start` up to `stop` of one measure of one layer."""

    measure: str
    layer: str
    features: str
    start: int
    stop: int

    def overlaps(self, other: "FeatureRange") -> bool:
        """Say whether the two ranges have a feature in common."""
        return self[:3] == other[:3] and self.start < other.stop and other.start < self.stop


class PassStore(PartStore):
    """The passes of one model. A pass is the run's unit of saved work."""

    @contextmanager
    def new_pass(self) -> Iterator[Callable[[FeatureRange, Mapping[str, PassState]], None]]:
        """Yield a function that saves one range's states. The pass counts as done only once the block ends."""

        def save_range(which: FeatureRange, states: Mapping[str, PassState]) -> None:
            """Save one range's states, with the rule by which each merges over the passes."""
            merges = {name: state.over_passes for name, state in states.items()}
            save({"range": which, "merges": merges}, {name: state.values for name, state in states.items()})

        with self.new_part() as save:
            yield save_range

    def done(self) -> list[FeatureRange]:
        """List the ranges of features whose sums the finished passes have saved."""
        return [FeatureRange(*entry.label["range"]) for entry in self.entries()]

    def merged(self, measure: str, layer: str, features: str, width: int) -> Arrays:
        """Merge each state of one measure of one layer over the passes, which together must cover `width` features."""
        by_range = dict(zip(self.done(), self.entries(), strict=True))
        ranges = sorted(which for which in by_range if which[:3] == (measure, layer, features))
        if [0, *(which.stop for which in ranges)] != [*(which.start for which in ranges), width]:
            raise InputError(f"A pass in {self.folder} was lost during the run. The same command does it again.")
        return {
            name: merge_files([by_range[which].files[name] for which in ranges], Merge(rule))
            for name, rule in by_range[ranges[0]].label["merges"].items()
        }

    def _repeats(self, label: Any, other: Any) -> bool:
        return FeatureRange(*label["range"]).overlaps(FeatureRange(*other["range"]))
