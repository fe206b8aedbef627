"""What the measures' callbacks share: from a Trainer's loop to accumulators, and on to `history` and the logs."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal, TypedDict

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import LightningModule, Trainer

from invariscope.callbacks import loaders
from invariscope.callbacks.capacity import must_slice
from invariscope.callbacks.handover import Handover
from invariscope.callbacks.loggers import log_from_callback, log_options
from invariscope.callbacks.stream import Feed, Stream, StreamCallback
from invariscope.callbacks.watched import Watched, only_backbone_in, watch
from invariscope.engine.module import FrozenBackbone
from invariscope.engine.plan import Shard
from invariscope.errors import InputError, counted, errors_for_python, keeping_notices, notify
from invariscope.io.frames import exact_table, numeric, rows_of, stacked
from invariscope.measures.base import Design, Finished, Measure, make_measure
from invariscope.models.descriptions import Layer
from invariscope.stats.arrays import Arrays
from invariscope.stimuli.datamodule import Loader, StimulusModule

HistoryRow = dict[str, Any]
LayerChoice = Sequence[Layer | str] | None


class LoopOptions(TypedDict, total=False):
    """The arguments that every measure's callback takes. `MeasureCallback` describes them."""

    name: str | None
    dataloader_idx: int
    nan: Literal["propagate", "omit"]


@dataclass
class CallbackResults:
    """A callback's results. They are what comes back from a forked or spawned process."""

    history: list[HistoryRow] = field(default_factory=list)
    arrays: dict[tuple[str, str], Arrays] = field(default_factory=dict)
    """The arrays of the latest loop, by kind of features and layer."""
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    """The latest loop's rows of the measure's tables after the first, by name. They are exact."""


@dataclass
class Loop:
    """What a callback measures in one loop."""

    watched: Watched
    design: Design
    targets: list[tuple[Layer, str]]
    """The pairs of a layer and a kind of features that are measured. For a measure of the maps, the kind is ""."""
    loader: Any
    rows: list[HistoryRow] | None = None
    """What the loop added to the history. It stays None if the loop gave no values."""


class MeasureCallback(StreamCallback):
    """The base of the callbacks that measure. It watches one dataloader of each validation and test loop.

    That loop's step must run the network once on each batch. With a `FrozenBackbone` and a `StimulusModule`, no
    argument is needed. The examples of the other callbacks use the `model`, `data` and `quiet_trainer` of the example
    here.

    Args:
        network: the module to watch. By default it is the Trainer's `FrozenBackbone`.
        layers: the result of `find_layers`. For a `FrozenBackbone`, the names of some of its layers, or by default all.
        n_images: how many images the loader gives, over all ranks. By default it is taken from the dataset.
        features: some of `pooled`, `raw` and `cls`. By default they are the `FrozenBackbone`'s, or else `pooled`.
        token_norm: whether each token is standardised across its channels, as it is by default.
        name: tells two callbacks of one class apart, and comes first in what they log.
        dataloader_idx: which of the loop's dataloaders to watch.
        nan: `omit` leaves out an image that has no correlation, where `propagate` makes its values NaN.

    Attributes:
        history: a row for each loop, kind of features and layer, with `epoch`, `step`, `stage`, `depth` and the columns
            of the measure's table.

    Examples:
        >>> model = FrozenBackbone("alexnet", weights="random", size=64, layers=["C1", "C2"])
        >>> data = StimulusModule("textures", model.preprocessing, per_category=2)
        >>> def quiet_trainer(*callbacks):
        ...     return Trainer(callbacks=list(callbacks), devices=1, logger=False, enable_progress_bar=False)
    """

    needs_order = False
    """Whether the results have a row for each image."""
    needs_categories = False

    def __init__(
        self,
        measure_name: str,
        network: torch.nn.Module | None,
        layers: LayerChoice,
        n_images: int | None,
        features: Sequence[str] | None,
        token_norm: bool | None,
        *,
        name: str | None = None,
        dataloader_idx: int = 0,
        nan: Literal["propagate", "omit"] = "propagate",
    ) -> None:
        super().__init__(dataloader_idx=dataloader_idx)
        if nan not in ("propagate", "omit"):
            raise InputError(f'nan must be "propagate" or "omit", not {nan!r}.')
        self.measure_name = measure_name
        self.name = name
        self.loop: Loop | None = None
        self._network = network
        self._layers = layers
        self._token_norm = token_norm
        self._n_images = n_images
        self._features = [features] if isinstance(features, str) else features
        self._omit = nan == "omit"
        self._category: loaders.Category = None
        self._n_categories: int | None = None
        self._counted_categories: dict[tuple[int, int], int] = {}
        self._kept = Handover(CallbackResults())
        self._checkpointed = list[HistoryRow]()
        # A key must not change once the Trainer has it, so it holds only what is known now.
        known: Any = [layers, self._features]
        if network is not None:
            known = [(layer.name, kind) for layer, kind in self._targets(self._watch(network))]
        self._state_key = f"{type(self).__name__}{known}{[name, dataloader_idx] if name or dataloader_idx else ''}"

    @cached_property
    def measure(self) -> Measure:
        """The measure that this callback takes."""
        return make_measure(self.measure_name)

    @property
    def history(self) -> list[HistoryRow]:
        """A row for each loop, kind of features and layer so far, with the columns of the measure's table."""
        return self._kept.value.history

    @history.setter
    def history(self, rows: list[HistoryRow]) -> None:
        self._kept.value.history[:] = rows

    @property
    def arrays(self) -> dict[tuple[str, str], Arrays]:
        """The arrays of the latest loop, as results.h5 names them, by kind of features and layer."""
        return self._kept.value.arrays

    @property
    def further_tables(self) -> dict[str, pd.DataFrame]:
        """The latest loop's rows of the measure's tables after the first, with None in their empty cells."""
        return self._kept.value.tables

    def further_table(self, name: str) -> pd.DataFrame:
        """Give one of the `further_tables` for computing. It is empty if the latest loop did not make it."""
        return numeric(self.further_tables.get(name, pd.DataFrame()))

    @property
    def state_key(self) -> str:
        """The key under which a checkpoint holds this callback's history."""
        return self._state_key

    def state_dict(self) -> dict[str, Any]:
        """Give the history as JSON, for a checkpoint."""
        return {"history": json.dumps(self.history)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the history from a checkpoint, unless the present history already begins with it.

        So testing an earlier checkpoint after the fit forgets no later epoch.
        """
        self._checkpointed = json.loads(state_dict["history"])
        if json.dumps(self.history[: len(self._checkpointed)]) != state_dict["history"]:
            self.history = self._checkpointed

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Log the options of the backbone and of the stimuli. Only the Trainer's first measuring callback does so."""
        if self is measuring(trainer)[0]:
            parts = {"model": pl_module, "stimuli": getattr(trainer, "datamodule", None)}
            ours = {key: part for key, part in parts.items() if isinstance(part, FrozenBackbone | StimulusModule)}
            log_options(trainer.loggers, {key: value for part in ours.values() for key, value in part.options.items()})

    @errors_for_python()
    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Go back to a checkpoint's history if the fit resumes from one, and check the fit's validation."""
        if trainer.ckpt_path:  # a fit that goes back to a checkpoint measures the later steps anew
            self.history = self._checkpointed
        if trainer.enable_validation:  # now, and not only after an epoch of training
            for loader in loaders.validation_loaders(trainer)[self._dataloader_idx :][:1]:
                self._check_loader(loader)
        if not trainer.enable_validation and trainer.is_global_zero:
            notify(
                f"This fit has no validation loop, so {type(self).__name__} measures nothing in it. Give it a "
                "validation loader and a validation_step, or call trainer.test afterwards."
            )

    @errors_for_python()
    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Work out what this loop measures: which network, which layers, and which images."""
        self.loop = None
        available = loaders.loaders_of(trainer)
        if not 0 <= self._dataloader_idx < len(available):
            message = f"{type(self).__name__} has dataloader_idx={self._dataloader_idx}, and this loop has "
            message += counted(len(available), "loader")
            if not self.history:
                raise InputError(f"{message}. They count from 0.")
            notify(f"{message}, so it is not measured.")
            return
        watched = self._watch(only_backbone_in(pl_module) if self._network is None else self._network)
        loader = available[self._dataloader_idx]
        targets = self._targets(watched)
        design = replace(
            self._design(loader, watched), omit=self._omit, on_gpu=trainer.strategy.root_device.type == "cuda"
        )
        self.loop = Loop(watched, design, targets, loader)

    def on_test_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Check the names and the memory of all measuring callbacks together, and start their accumulators.

        Only by now does every callback of the Trainer know its loop.
        """
        if self.loop is None:
            return
        loops = {callback: callback.loop for callback in measuring(trainer) if callback.loop}
        self._check_names(self.loop, loops)
        if self is next(iter(loops)):
            shards = {
                f"{n}. {type(each).__name__}": each.shards(loop) for n, (each, loop) in enumerate(loops.items(), 1)
            }
            sliced = must_slice(trainer, shards, max(map(_batch_bytes, loops.values())))
            if not trainer.sanity_checking:
                for callback, loop in loops.items():
                    callback.start_stream(loop, sliced)

    @errors_for_python()
    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Finish the measure and log it, unless the loop was limited to some of the images."""
        if self.loop is None or self._stream is None:
            return
        limit = trainer.limit_test_batches if trainer.testing else trainer.limit_val_batches
        seen = self._stream.seen * trainer.world_size
        count = len(self.loop.design.ids)
        if seen < count and (isinstance(limit, int) or limit < 1):
            notify(f"{type(self).__name__} saw {seen} of {count} images, as the loop is limited, and gives no values.")
        else:
            self._finish(trainer, pl_module, self.loop, self._stream.feeds)
        self._end_stream()

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.on_test_start(trainer, pl_module)

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.on_test_epoch_start(trainer, pl_module)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.on_test_epoch_end(trainer, pl_module)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Let go of the last loop's network and dataloader."""
        self.loop = None

    def shards(self, loop: Loop) -> list[Shard]:
        """List the states that this loop needs, in the form in which the memory plan counts them."""
        measure = self._accumulating(loop.design)
        shards = []
        for layer, kind in loop.targets:
            width = measure.width(layer, kind)
            footprint = measure.footprint(layer, kind, loop.design)
            shards.append(Shard(self.measure_name, layer.name, kind, 0, width, width, 1, footprint))
        return shards

    def start_stream(self, loop: Loop, sliced: bool) -> None:
        """Make this loop's accumulators."""
        measure = self._accumulating(loop.design)
        feeds = []
        for layer, kind in loop.targets:
            width = measure.width(layer, kind)
            feeds.append(Feed(measure, layer, kind, measure.accumulator(loop.design, width, (0, width), sliced)))
        category_of = partial(loaders.categories_in, category=self._category) if self.needs_categories else None
        # With `n_images`, the user may count other images than the loader's items, such as a video's frames.
        size_of = loaders.size_of if self._n_images is None else lambda batch: None
        self._stream = Stream(loop.watched, feeds, category_of=category_of, size_of=size_of)

    def _take_categories(self, n_categories: int | None, category: loaders.Category) -> None:
        """Keep the arguments on a loader's categories. A measure that can do without them reads them only if asked."""
        self._n_categories = n_categories
        self._category = category
        self.needs_categories |= n_categories is not None or category is not None

    def _accumulating(self, design: Design) -> Measure:
        """Find the measure whose accumulators this callback must feed.

        That is its own, unless it derives from another.
        """
        source = self.measure.derived_from(design)
        return make_measure(source) if source else self.measure

    def _watch(self, network: torch.nn.Module) -> Watched:
        """Settle which layers of the network this callback hooks."""
        return watch(network, self._layers, self._token_norm)

    def _targets(self, watched: Watched) -> list[tuple[Layer, str]]:
        """List the pairs of a layer and a kind of features to measure. Refuse a kind that no layer has."""
        kinds: Sequence[str] = [""]
        if self.measure.uses_features:
            kinds = self._features or (watched.frozen.default_features if watched.frozen else ["pooled"])
        for kind in kinds:
            if kind and not any(kind in layer.widths for layer in watched.layers):
                raise InputError(f"These layers have no {kind!r} features. Give a list of pooled, raw or cls.")
        layers = [layer for layer in watched.layers if not self.measure.layer_skip_reason(layer)]
        if not (targets := [(layer, kind) for layer in layers for kind in kinds if kind in ("", *layer.widths)]):
            raise InputError(f"These layers have none of what {type(self).__name__} measures.")
        for layer in layers:
            self.measure.check_layer(layer)
        return targets

    def _design(self, loader: Any, watched: Watched) -> Design:
        """Find out from the dataloader which images and categories will come, and refuse those that do not suit."""
        if isinstance(loader, Loader):
            if self._category is not None or self._n_images not in (None, len(loader.data.ids)):
                raise InputError(
                    "A StimulusModule knows its images and categories. Leave out `n_images` and `category`."
                )
            design = Design(loader.data.ids, loader.data.categories, loader.data.pixels.stimuli.codes())
            if obstacle := self.measure.stimuli_error(design, True):
                raise InputError(obstacle)
            if self.needs_categories and not design.categories:
                raise InputError(f"{type(self).__name__} needs categories, and these stimuli have none.")
            return design
        self._check_loader(loader)
        n_images = self._n_images or loaders.count_images(loader)
        n_categories = 0
        if self.needs_categories:
            dataset = id(getattr(loader, "dataset", loader)), n_images
            if not self._n_categories and dataset not in self._counted_categories:
                self._counted_categories[dataset] = loaders.count_categories(loader, self._category)
            n_categories = self._n_categories or self._counted_categories[dataset]
        return numbered(n_images, n_categories)

    def _check_loader(self, loader: Any) -> None:
        """Refuse a loader of the user's own that would not give each image once, in an order that suits."""
        loaders.check_order(loader, self.needs_order)
        if self._n_images is None:
            loaders.check_drops_nothing(loader)

    def _check_names(self, loop: Loop, loops: dict["MeasureCallback", Loop]) -> None:
        """Refuse two callbacks that would log different things under one name, since Lightning would average them."""
        for other, theirs in loops.items():
            same_source = theirs.watched.network is loop.watched.network and theirs.loader is loop.loader
            names = [{(layer.name, kind) for layer, kind in each.targets} for each in (loop, theirs)]
            if (
                (other.measure_name, other.name) == (self.measure_name, self.name)
                and not same_source
                and names[0] & names[1]
            ):
                raise InputError(f"Two of {type(self).__name__} would log under the same names. Give each a name=.")

    def _finish(self, trainer: Trainer, module: LightningModule, loop: Loop, feeds: Sequence[Feed]) -> None:
        """Turn the loop's accumulators into rows of the history, and log their numbers."""
        stage = "test" if trainer.testing else "validate"
        when = {"epoch": trainer.current_epoch, "step": trainer.global_step, "stage": stage}
        rows = []
        logged = {}
        further = defaultdict(list)
        self._kept.value.arrays = {}
        with keeping_notices():
            for feed in feeds:
                names = ({"features": feed.features} if feed.features else {}) | {"layer": feed.layer.name}
                finished = self._finished(feed, loop.design)
                self.arrays[feed.features, feed.layer.name] = finished.arrays
                columns = next(iter(finished.tables.values()), {})
                others = replace(finished, tables=dict(list(finished.tables.items())[1:]))
                for name, table in self.measure.named_tables(others, "", feed.layer, feed.features).items():
                    further[name].append(table.drop(columns="model"))
                plain_rows = json.loads(json.dumps(rows_of(exact_table(columns))))  # so that a checkpoint can hold them
                rows += [when | names | {"depth": feed.layer.depth} | values for values in plain_rows]
                for suffix, value in self.measure.logged(plain_rows).items():
                    logged["/".join(filter(None, [self.name, self.measure_name, *names.values(), suffix]))] = value
        loop.rows = rows
        self._kept.value.tables = {name: stacked(parts) for name, parts in further.items()}
        self.history.extend(rows)
        log_from_callback(module, logged)
        if trainer.is_global_zero:
            self._kept.hand_over()

    def _finished(self, feed: Feed, design: Design) -> Finished:
        """Compute the result of one layer from its accumulator, and give a notice for what is undefined."""
        states = {name: state.values for name, state in feed.take_states().items()}
        finished = feed.measure.finish(states, feed.layer, feed.features, design)
        if finished.notice:
            notify(f"{feed.layer.name} {feed.features}".strip() + f": {finished.notice}")
        if feed.measure is self.measure:
            return finished
        return self.measure.finish(finished.arrays, feed.layer, feed.features, design)


def numbered(n_images: int, n_categories: int = 0) -> Design:
    """Make a design in which images and categories are named by their numbers.

    The true categories come only with the batches. Until then, all images count as the first category's.
    """
    ids, categories = ([str(number) for number in range(count)] for count in (n_images, n_categories))
    return Design(ids, categories, np.zeros(n_images, np.int64))


def measuring(trainer: Trainer) -> list[MeasureCallback]:
    """List those of a Trainer's callbacks that take a measure."""
    return [callback for callback in vars(trainer)["callbacks"] if isinstance(callback, MeasureCallback)]


def _batch_bytes(loop: Loop) -> int:
    """Estimate the memory that a batch takes on its way through the network. It is 0 where no trial has shown that."""
    size = loop.loader.data.batch_size if isinstance(loop.loader, Loader) else getattr(loop.loader, "batch_size", 1)
    frozen = loop.watched.frozen
    return frozen.profile.trial.peak_bytes * min(size or 1, len(loop.design.ids)) if frozen else 0
