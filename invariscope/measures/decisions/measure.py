"""Decisions: the class that a network's own output gives each image, and whether that survives each view."""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch

from invariscope.config.measures import DecisionsOptions
from invariscope.config.transforms import ORIGINAL, View
from invariscope.distributed import collectives
from invariscope.engine import kernels
from invariscope.engine.accumulators import Accumulator, State, to_device
from invariscope.engine.activation import Activation
from invariscope.engine.plan import Footprint
from invariscope.errors import InputError, counted, notify, some
from invariscope.io.digests import digest
from invariscope.io.frames import Row
from invariscope.io.names import not_among, positions_among
from invariscope.measures.base import Design, Finished, Measure, TableColumns
from invariscope.measures.decisions.classes import Classes, read_classes
from invariscope.measures.decisions.decided import why_numbers_name_no_outputs
from invariscope.models.descriptions import Layer
from invariscope.stats.accuracy import interval_of_share
from invariscope.stats.arrays import Arrays, Integers
from invariscope.stimuli.batches import Batch, Part
from invariscope.stimuli.tensors import on_device_of

_REDUCTIONS = {"mean": "mean", "sum": "sum", "max": "amax"}


class Decisions(Measure):
    """Takes the most probable class of each image and of each of its views, from the layer `logits`."""

    tables: ClassVar[TableColumns] = {
        "accuracy": ("model", "transform", "level", "accuracy", "ci_low", "ci_high", "consistency", "n_images"),
        "decisions": ("model", "id", "transform", "level", "decision", "probability"),
    }
    uses_features = False
    own_layers = ("logits",)
    sees_views = True
    options: DecisionsOptions

    @cached_property
    def _named_classes(self) -> Classes | None:
        """The classes of `--classes`, if it was given."""
        return None if self.options.classes is None else read_classes(self.options.classes)

    def _classes(self, n_outputs: int) -> Classes:
        """Give the classes for a network with so many outputs. Without `--classes`, each output is its own."""
        return self._named_classes or Classes({str(index): [index] for index in range(n_outputs)})

    def is_implied(self, design: Design) -> bool:
        """Say whether one of its options was given, which no other measure has a use for."""
        return bool(self.options.classes or self.options.aggregate)

    def settings(self) -> dict[str, Any]:
        """Describe the classes by their content, since a table may move or be edited."""
        classes = self._named_classes and digest([json.dumps(self._named_classes.outputs).encode()])
        return {"classes": classes, "aggregate": self.options.aggregate or "mean"}

    def layer_skip_reason(self, layer: Layer) -> str:
        """Say why an embedding gives no decisions."""
        return "ends in an embedding and has no classifier" if layer.is_embedding else ""

    def check_layer(self, layer: Layer) -> None:
        """Refuse a network whose outputs the classes do not fit."""
        if self._named_classes:
            self._named_classes.check_fit(layer.widths["raw"], self.options.classes)

    def footprint(self, layer: Layer, features: str, design: Design) -> Footprint:
        """State the memory for a decision and a probability for each image and view."""
        kept = 8 * (len(design.ids) + 1) * (4 + 2 * len(design.views))
        return Footprint(column=8, table=kept, finishing=kept, sums=kept, views=len(design.views))

    def accumulator(self, design: Design, width: int, span: tuple[int, int], sliced: bool) -> Accumulator:
        return _Choices(len(design.ids), len(design.views), self._named_classes, self.options.aggregate or "mean")

    def update(self, accumulator: Accumulator, activation: Activation, features: str, batch: Batch) -> None:
        accumulator.update(activation.patches().flatten(1), batch.row, batch.category, batch.part)

    def finish(self, states: Arrays, layer: Layer, features: str, design: Design) -> Finished:
        """List each decision, and score those of each view against the categories and against the original's."""
        names = list(self._classes(layer.widths["raw"]).outputs)
        views = [View(ORIGINAL, None), *design.views]
        chosen = states["choices"][..., 0].astype(int)
        probabilities = states["choices"][..., 1]
        chosen[np.isnan(probabilities)] = -1
        right = self._right_classes(names, states["categories"].astype(int), design)
        rows = [
            {"transform": view.transform, "level": view.level} | _scored(of_view, chosen[0], right, design.omit)
            for view, of_view in zip(views, chosen, strict=True)
        ]
        labels = np.array([*(names if self._named_classes else range(len(names))), None], object)
        transforms, levels = (np.array(cells, object) for cells in list(zip(*views, strict=True))[:2])
        decisions = {
            "id": np.tile(np.array(design.ids, object), len(views)),
            "transform": transforms.repeat(len(design.ids)),
            "level": levels.repeat(len(design.ids)),
            "decision": labels[chosen].ravel(),
            "probability": probabilities.ravel(),
        }
        undecided = [design.ids[row] for row in np.flatnonzero((chosen < 0).any(0)).tolist()]
        outcome = "are left out" if design.omit else "make accuracy and consistency NaN (--nan omit leaves them out)"
        notice = f"images whose outputs are not finite have no decision, and {outcome}: {some(undecided)}."
        return Finished(
            {"accuracy": {name: [row[name] for row in rows] for name in rows[0]}, "decisions": decisions},
            {"classes": np.array([name.encode() for name in names])},
            notice if undecided else "",
        )

    def _right_classes(self, names: Sequence[str], codes: Integers, design: Design) -> Integers | None:
        """Give the position of each image's category among the classes, or None unless every category is a class."""
        if design.categories and not 0 <= codes.min() <= codes.max() < len(design.categories):
            raise InputError(
                f"The loader's categories run from {codes.min()} to {codes.max()}, and {len(design.categories)} were "
                "named or counted. They must be numbers from 0, each with a name in `categories` if you give that."
            )
        if others := not_among(design.categories, names):
            advice = f"The classes are {some(names)}." if self._named_classes else "Name the outputs with --classes."
            notify(
                f"The decisions have no accuracy, for want of a class for {counted(len(others), 'category')}: "
                f"{some(others)}. {advice}"
            )
        elif design.categories and not self._named_classes and len(design.categories) != len(names):
            notify(f"The decisions have no accuracy: {why_numbers_name_no_outputs(design.categories, names)}")
            return None
        return None if others or not design.categories else np.array(positions_among(design.categories, names))[codes]

    def after_earlier_views(self, earlier: Finished, later: Finished) -> Finished:
        """Put the new views' rows after the earlier ones. The originals' rows, which both have, are kept once."""
        tables = {}
        for name, columns in later.tables.items():
            is_new = np.array(columns["transform"], object) != ORIGINAL
            tables[name] = {column: np.array(cells, object)[is_new] for column, cells in columns.items()}
        return Finished(super().after_earlier_views(earlier, Finished(tables)).tables, later.arrays, later.notice)

    def logged(self, rows: Sequence[Row]) -> dict[str, float]:
        """Give the accuracy, and each view's accuracy and consistency, for the logs."""
        values = {"accuracy": rows[0]["accuracy"]}
        for row in rows[1:]:
            values |= {
                f"{name}/{View(row['transform'], row['level'])}": row[name] for name in ("accuracy", "consistency")
            }
        return {name: value for name, value in values.items() if value is not None}


def _scored(chosen: Integers, original: Integers, right: Integers | None, omit: bool) -> dict[str, Any]:
    """Compute one view's accuracy and consistency. Each array has a class for each image, or −1 for no decision."""
    counts = (chosen >= 0) & (original >= 0)
    n_images = int(counts.sum()) if omit else len(chosen)
    is_defined = counts.any() if omit else counts.all()
    accuracy: Sequence[float | None] = [None if right is None else np.nan] * 3
    if is_defined and right is not None:
        share = float(np.mean((chosen == right)[counts]))
        accuracy = share, *interval_of_share(share, n_images)
    consistency = float(np.mean((chosen == original)[counts])) if is_defined else np.nan
    values = dict(zip(("accuracy", "ci_low", "ci_high"), accuracy, strict=True))
    return values | {"consistency": consistency, "n_images": n_images}


class _Choices(Accumulator):
    """Keeps each image's most probable class and its probability, for the original and for each view."""

    choices: torch.Tensor
    """(1 + views, images + 1, 2). The last image takes the fillers."""

    def __init__(self, n_images: int, n_views: int, classes: Classes | None, aggregate: str) -> None:
        super().__init__(n_images)
        self.n_views = n_views
        self.classes = classes
        self.reduction = _REDUCTIONS[aggregate]
        self._members: torch.Tensor | None = None
        self.add_state("choices", torch.empty(0), dist_reduce_fx=None)

    @torch.no_grad()
    def update(
        self, logits: torch.Tensor, index: torch.Tensor, category: torch.Tensor | None, part: Part | None
    ) -> None:
        """Decide on a batch's (B, outputs) logits. `part` says which view they are of, if any."""
        logits, rows = self._taken(logits, index)
        if not self.choices.numel():
            self.choices = kernels.zeros((1 + self.n_views, self.n_images + 1, 2), torch.float64, rows.device)
        position = 0 if part is None or part.view is None else 1 + part.view
        self.choices[position].index_add_(0, rows, self._decide(logits.double()))
        if not position:
            codes = torch.zeros_like(rows) if category is None else to_device(rows.device, category, torch.int32)
            self._record(rows, codes[:, None].double())

    def _decide(self, logits: torch.Tensor) -> torch.Tensor:
        """Give the position of each image's most probable class, and that probability, as (B, 2).

        The classes are compared before the softmax's division, so that they stay apart when all are very improbable.
        """
        listed = logits
        groups = None
        if self.classes:
            if self._members is None:
                members = [(output, n) for n, outputs in enumerate(self.classes.outputs.values()) for output in outputs]
                self._members = on_device_of(logits, np.array(members, np.int64))
            listed = logits.index_select(1, self._members[:, 0])
            groups = self._members[:, 1]
        highest = listed.amax(1, keepdim=True)
        odds = (listed - highest).exp()
        if self.classes and groups is not None:
            by_class = odds.new_zeros(len(odds), len(self.classes.outputs))
            odds = by_class.scatter_reduce(1, groups.expand_as(odds), odds, self.reduction, include_self=False)
        best, position = odds.max(1)
        return torch.stack([position.double(), best * (highest[:, 0] - logits.logsumexp(1)).exp()], 1)

    def compute(self) -> torch.Tensor:
        """Give all ranks' choices, as (1 + views, images, 2)."""
        return collectives.all_reduce(self.choices[:, :-1].contiguous().clone())

    def states(self) -> dict[str, State]:
        """Check that each image came once, and give the choices with each image's category."""
        return {"categories": State.whole(self._numbers()[:, 0]), "choices": State.whole(self.compute())}
