"""How an analysis gets through its layers: on which device, within how much memory, and shared with which processes."""

import math
import time
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from invariscope.errors import InputError, Notice, counted, keeping_notices, notify, say, size_text
from invariscope.io import progress
from invariscope.io.memory import DEFAULT_SHARE, free_on_host
from invariscope.representations.base import Representation
from invariscope.stats.devices import CPU, Device
from invariscope.store.layer_results import LayerResults

Result = TypeVar("Result")
LEAST_SECONDS_FOR_A_GPU = 15
"""Work that a CPU does in less time would not repay importing PyTorch and starting a GPU."""
_MOSTLY_FIXED_BYTES = 500_000_000
"""Of a smaller need than this, a large part does not depend on the images."""
_SAVED_AFTER_SECONDS = 1
"""A step that has taken so long begins to save its finished layers."""


class Gpu(NamedTuple):
    """A GPU that works."""

    device: Device
    name: str
    free_bytes: int


@dataclass(frozen=True)
class Team:
    """This process's place among those that share an analysis. All of them take every step, and only rank 0 writes."""

    rank: int = 0
    size: int = 1
    gather: Callable[[Any], list[Any]] = lambda value: [value]
    """Collects each process's value into a list, which all of them get."""
    find_gpu: Callable[[], Gpu | None] = lambda: None
    """Starts this process's GPU, if it is to have one."""
    needs_gpu: bool = False
    """Whether that GPU was asked for, so that it is used however short the work is."""
    per_node: int = 1


@dataclass
class LayerWork:
    """What an analysis needs to compute its layers. `plan` comes first, and settles `device` and `spare_bytes`."""

    team: Team = field(default_factory=Team)
    memory: int | None = None
    """The bytes that `--memory` allows on each device."""
    saved: LayerResults | None = None
    device: Device = CPU
    spare_bytes: int = 2**30
    """What is left of the memory beside the least that the work needs. It may hold more layers at a time."""
    stage: str = ""
    """Tells apart steps of the same name, such as those at each time of a recording."""

    def plan(self, needed_bytes: float, seconds_on_a_cpu: float, advice: str = "") -> None:
        """Choose the device. Refuse work that does not fit its memory, and say how much would do.

        The matrices are read and prepared on the CPU in any case, so the work must fit there too.
        """
        team = self.team
        on_host = min(team.gather(int(DEFAULT_SHARE * free_on_host(team.per_node))))
        gpu = team.find_gpu() if team.needs_gpu or seconds_on_a_cpu > LEAST_SECONDS_FOR_A_GPU else None
        on_gpu = min(team.gather(int(DEFAULT_SHARE * gpu.free_bytes) if gpu else 0))
        if gpu and not team.needs_gpu and on_gpu < needed_bytes:
            notify(f"This analysis uses the CPU, since the GPU has only {size_text(on_gpu)} free.")
            gpu = None
        free = min(on_host, on_gpu) if gpu else on_host
        allowed = min(self.memory or free, int(free / DEFAULT_SHARE))
        if needed_bytes > allowed:
            source = (
                f"--memory is {size_text(allowed)}" if allowed == self.memory else f"only {size_text(allowed)} is free"
            )
            other_ways = f", or use fewer images. {advice}" if needed_bytes > _MOSTLY_FIXED_BYTES else "."
            raise InputError(
                f"This analysis needs at least --memory {math.ceil(needed_bytes / 1e6)}MB on each device, and "
                f"{source}.\n"
                f"Allow more{other_ways}".strip()
            )
        self.spare_bytes = allowed - int(needed_bytes)
        if gpu:
            self.device = gpu.device
            if team.size == 1:
                say(f"Running on {gpu.device} ({gpu.name}).")

    def each(
        self,
        step: str,
        layers: Sequence[Representation],
        compute: Callable[[Sequence[Representation]], Sequence[Result]],
        at_once: int = 1,
        classes: Collection[type] = (),
    ) -> Iterator[tuple[Representation, Result]]:
        """Yield each layer with its result, in their order. The processes share out the layers that are not yet saved.

        Args:
            step: names this step of the analysis, for the progress bar and for the saved results.
            layers: all that it is for.
            compute: gives the results of some layers, each of which must not depend on the others.
            at_once: the most layers that it takes at a time.
            classes: those of the records that a result holds.
        """
        team = self.team
        saved = self.saved
        step += self.stage
        labels = [(step, *layer.key) for layer in layers]
        is_saved = team.gather([bool(saved and saved.has(label)) for label in labels])[0]
        if any(is_saved):
            say(f"{step}: going on after {counted(sum(is_saved), 'finished layer')}.")
        waiting = [position for position in range(len(layers)) if not is_saved[position]]
        at_once = max(1, min(at_once, math.ceil(len(waiting) / team.size)))
        finished: dict[int, tuple[Result, list[str]]] = {}
        started = time.monotonic()
        how: dict[str, Any] = {"desc": step, "bar_format": progress.SHARE, "delay": 2, "leave": False}
        with progress.bar(total=len(layers), initial=sum(is_saved), **how) as bar:
            for position, layer in enumerate(layers):
                if is_saved[position]:
                    finished[position] = team.gather(saved and saved.load(labels[position], classes))[0]
                elif position not in finished:
                    own = waiting[team.rank * at_once :][:at_once]
                    del waiting[: team.size * at_once]
                    for of_rank in team.gather(_with_notices(compute, layers, own)):
                        finished |= of_rank
                    if saved and time.monotonic() - started > _SAVED_AFTER_SECONDS:
                        saved.save([(labels[each], result) for each, result in finished.items()])
                    bar.update(len(finished))
                result, notices = finished.pop(position)
                for notice in notices:
                    notify(notice)
                yield layer, result


def _with_notices(
    compute: Callable[[Sequence[Representation]], Sequence[Result]],
    layers: Sequence[Representation],
    own: Sequence[int],
) -> dict[int, tuple[Result, list[str]]]:
    """Compute the layers at some positions. Their notices go with each result, to be given wherever that is used."""
    if not own:
        return {}
    with keeping_notices() as notices, warnings.catch_warnings(action="ignore", category=Notice):
        results = compute([layers[position] for position in own])
    return {position: (result, notices) for position, result in zip(own, results, strict=True)}
