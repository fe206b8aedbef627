"""The job `metamers`: each series of pictures is one `Trainer.test`, whose batches the ranks share out."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch.utils.data import DataLoader

from invariscope import cpu
from invariscope.callbacks.process import Interruptible
from invariscope.config.settings import Settings
from invariscope.distributed.world import World
from invariscope.engine.module import FrozenBackbone
from invariscope.engine.synthesis import Synthesis, Tap, Wanted, starting_noise
from invariscope.errors import notify
from invariscope.io import progress
from invariscope.io.memory import free_on_host
from invariscope.io.threads import in_parallel
from invariscope.models.backbone import Examined
from invariscope.pipeline.budget import pixel_bytes
from invariscope.pipeline.inputs import Inputs
from invariscope.pipeline.job import Job
from invariscope.report.page.stored import load_page
from invariscope.report.writing import write_figures_and_page
from invariscope.stimuli.cache import Pixels
from invariscope.stimuli.pixels import Fit, as_8_bits
from invariscope.store.analyses import load_tables, read_analysis_record
from invariscope.store.folder import JobFolder
from invariscope.store.parts import PartStore
from invariscope.synthesis.options import SearchOptions
from invariscope.synthesis.plan import Metamer, MetamersPlan, Series, flops_of, make_plan
from invariscope.synthesis.publish import publish

_ALWAYS_KEPT_BYTES = 200_000_000
_KEPT_SHARE = 0.25
"""The resized stimuli stay in the host's memory if they take at most this share of it, since each batch needs all."""


class MetamersJob(Job[MetamersPlan, Pixels]):
    """Its unit of saved work is one batch of pictures."""

    name = "metamers"
    parent_folder = "metamers"

    def __init__(self, settings: Settings, search: SearchOptions) -> None:
        self._inputs = Inputs(settings)
        self._search = search

    def prepare(self, world: World, free_bytes: int | None, folder: JobFolder | None) -> MetamersPlan:
        """Load and try the models, and plan the pictures that the folder does not yet hold."""
        return make_plan(self._inputs, self._search, world, free_bytes, folder)

    def describe(self, plan: MetamersPlan) -> str:
        return plan.in_words()

    def is_finished(self, plan: MetamersPlan) -> bool:
        return plan.is_finished

    def execute(self, plan: MetamersPlan, world: World, folder: JobFolder | None) -> Pixels:
        """Grow this rank's share of each series. Return the source of the stimuli's pixels, for publishing."""
        stimuli = self._inputs.stimuli
        fits = {model.fit for model in plan.models}
        if world.rank:
            self._inputs.check_same_stimuli(plan.identity["listing"])
        size = len(stimuli.ids) * sum(pixel_bytes(how, stimuli.survey.deep) for how in fits)
        allowed = self._inputs.settings.run.memory if world.accelerator == "cpu" else None
        most_kept = max(_ALWAYS_KEPT_BYTES, _KEPT_SHARE * (allowed or free_on_host(world.per_node)))
        pixels = Pixels(stimuli, fits, keep=size <= most_kept, previews=False)
        total = sum(_work_of(series, world) for series in plan.series)
        how: dict[str, Any] = {"smoothing": 0, "disable": world.rank > 0 or not total}
        with progress.share_bar(total * plan.search.steps, **how) as bar:
            for series in plan.series:
                if series.to_grow:
                    bar.set_description_str(f"{series.model.info.label}, {series.layer.name}", refresh=False)
                    end = bar.n + _work_of(series, world) * plan.search.steps
                    self._grow(plan, series, pixels, world, plan.store(series, folder) if folder else None, bar)
                    bar.update(max(0, end - bar.n))  # for the steps that pictures did not need
            bar.n = bar.total
        return pixels

    def _grow(
        self, plan: MetamersPlan, series: Series, pixels: Pixels, world: World, store: PartStore | None, bar: Any
    ) -> None:
        """Run the test loop of one series. Every rank has equally many batches, of which its last may be empty."""
        settings = self._inputs.settings
        model = series.model
        size = series.batch_size
        if store:
            self._inputs.check_same_weights(model.position, model.info.label, model.profile.weights_digest)
        loaded = self._inputs.backbone(model.position)
        own = series.to_grow[world.rank :: world.world_size]
        ids = pixels.stimuli.ids
        batches = [own[first : first + size] for first in range(0, len(series.to_grow[:: world.world_size]), size)]

        def wanted(pictures: Sequence[Metamer]) -> Wanted:
            """Gather the originals and the starting noise of one batch."""
            rows = [row for row, _ in pictures]
            noise = [starting_noise(model.fit.size, settings.run.seed, ids[row], start) for row, start in pictures]
            return Wanted(rows, _originals(pixels, model.fit, rows), torch.stack(noise) if rows else torch.empty(0))

        def stimuli() -> Iterator[torch.Tensor]:
            """Yield all the stimuli, a batch at a time."""
            rows = range(len(ids))
            return (_originals(pixels, model.fit, rows[first : first + size]) for first in rows[::size])

        backbone = FrozenBackbone(Examined(settings.entries[model.position], loaded, model.profile))
        advance = partial(_advance, bar, flops_of(series))
        synthesis = Synthesis(Tap(backbone, series.layer, series.features), plan.search.steps, stimuli, advance)
        loader: DataLoader[Any] = DataLoader(batches, None, collate_fn=wanted)  # type: ignore[arg-type]
        trainer = world.trainer([_SaveBatches(batches, world, store), Interruptible()], "32", has_gradients=True)
        with cpu.reusing_memory():
            trainer.test(synthesis, loader, verbose=False)

    def publish(self, plan: MetamersPlan, done: Pixels, world: World, folder: JobFolder, notices: list[str]) -> None:
        """Write the pictures, let every model judge them, and write the tables."""
        publish(plan, self._inputs, done, world, folder, notices)

    def repair(self, plan: MetamersPlan, path: Path) -> None:
        """Say that nothing was left to do. A damaged file would have made the job count as unfinished."""
        notify(f"{path} holds these metamers, finished. Nothing was computed again.")

    def present(self, plan: MetamersPlan, path: Path) -> None:
        """Draw the sheets and the page, unless they are not wanted or are already there."""
        if not self._inputs.settings.run.no_figures and not (plan.is_finished and (path / "report.html").exists()):
            tables = load_tables(path, read_analysis_record(path / f"{self.name}.json")["format_version"])
            write_figures_and_page(load_page(path, tables), path)


def _work_of(series: Series, world: World) -> float:
    """Estimate the arithmetic of one step of rank 0's pictures in a series, for the progress bar."""
    return flops_of(series) * len(series.to_grow[:: world.world_size])


def _advance(bar: Any, flops: float, n_pictures: int) -> None:
    bar.update(n_pictures * flops)


def _originals(pixels: Pixels, how: Fit, rows: Sequence[int]) -> torch.Tensor:
    """Give some stimuli at a model's size, as (B, 3, H, W) bytes."""
    decoded = in_parallel(lambda row: as_8_bits(pixels.get(row, how)), rows, threads=4)
    arrays = np.array(list(decoded), np.uint8).reshape(len(rows), *how.size, 3)
    return torch.from_numpy(arrays).permute(0, 3, 1, 2)


class _SaveBatches(Callback):
    """After each step of the loop, gathers every rank's finished pictures, which rank 0 then saves."""

    def __init__(self, batches: Sequence[Sequence[Metamer]], world: World, store: PartStore | None) -> None:
        self._batches = batches
        self._world = world
        self._store = store

    def on_test_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        """Save each rank's arrays under the list of their pictures."""
        finished = self._world.all_gather((self._batches[batch_idx], outputs))
        if self._store:
            with self._store.new_part() as save:
                for pictures, arrays in finished:
                    if pictures:
                        save([list(picture) for picture in pictures], arrays)
