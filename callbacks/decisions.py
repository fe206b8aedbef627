"""A network's decisions, for a Trainer of the user's own."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import pandas as pd
import torch

from invariscope.callbacks.base import LayerChoice, LoopOptions
from invariscope.callbacks.loaders import Category, class_names, renumbers
from invariscope.callbacks.views import ViewsCallback
from invariscope.config.fields import check
from invariscope.config.measures import DecisionsOptions
from invariscope.errors import InputError, errors_for_python
from invariscope.io.names import not_among
from invariscope.io.tables import as_name
from invariscope.measures.base import Design, make_measure
from invariscope.measures.decisions.classes import read_classes
from invariscope.stimuli.datamodule import Loader


class DecisionsCallback(ViewsCallback):
    """Measures a network's accuracy, and whether its decisions stay the same under any `transforms`.

    Its `history` has the columns of accuracy.csv. It logs `decisions/LAYER/accuracy`, and for each view
    `…/accuracy/VIEW` and `…/consistency/VIEW`. `ToleranceCallback` describes the arguments for the views.

    Args:
        layers: the one layer that holds the outputs. By default it is the `FrozenBackbone`'s layer `logits`.
        classes: what the outputs are called, as `--classes` takes it.
        aggregate: how a class's probability follows from its outputs': `mean` (the default), `sum` or `max`.
        n_categories: the number of categories in a loader of your own. A `StimulusModule` knows its own.
        category: where a batch of your own has the categories, as for `InvarianceCallback`. Such a loader
            gives an accuracy if you pass this, `n_categories` or `categories`, or if its dataset names the `classes`.
        categories: the class that each of that loader's numbers stands for, from 0 on. By default these are the
            dataset's own `classes`, or else the `classes` given here if they are as many and in sorted order.

    Examples:
        >>> from invariscope.engine import FrozenBackbone
        >>> classifier = FrozenBackbone("alexnet", weights="random", size=64, layers=["logits"])
        >>> callback = DecisionsCallback(transforms=["flip"])
        >>> _ = quiet_trainer(callback).test(classifier, data, verbose=False)
        >>> [row["transform"] for row in callback.history], len(callback.decisions)
        (['none', 'flip'], 32)
    """

    needs_order = True

    @errors_for_python()
    def __init__(
        self,
        network: torch.nn.Module | None = None,
        layers: LayerChoice = ("logits",),
        images: torch.Tensor | None = None,
        *,
        classes: str | os.PathLike[str] | None = None,
        aggregate: str | None = None,
        transforms: Sequence[Any] | None = None,
        n_images: int | None = None,
        n_categories: int | None = None,
        category: Category = None,
        categories: Sequence[str] | None = None,
        fill: str = "mirror",
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        batch_size: int = 16,
        seed: int | None = None,
        **options: Unpack[LoopOptions],
    ) -> None:
        if not layers or (not isinstance(layers, str) and len(layers) > 1):
            raise InputError("DecisionsCallback takes one layer, which holds the outputs, such as `logits`.")
        own = check(DecisionsOptions, {"classes": classes, "aggregate": aggregate}, type(self).__name__)
        self.measure = make_measure("decisions", own)
        self._take_views(images, transforms=transforms, fill=fill, mean=mean, std=std, batch_size=batch_size, seed=seed)
        super().__init__("decisions", network, layers, n_images, None, False, **options)
        self._categories = [] if categories is None else list(map(as_name, categories))
        self._class_names = list(read_classes(own.classes).outputs) if own.classes else []
        self._take_categories(len(self._categories) or n_categories, category)

    def _design(self, loader: Any, watched: Any) -> Design:
        """Describe the images, and name the numbered categories of a user's own loader after the classes."""
        if self._class_names and not isinstance(loader, Loader) and class_names(loader):
            self.needs_categories = True
        design = super()._design(loader, watched)
        classes = self._class_names
        if isinstance(loader, Loader) or not design.categories:
            return design
        if self._categories or not classes or not not_among(design.categories, classes):
            return replace(design, categories=self._categories or design.categories)
        are_renumbered = renumbers(loader)
        if len(own_names := class_names(loader)) >= len(design.categories) and not are_renumbered:
            return replace(design, categories=own_names)
        if are_renumbered or len(classes) != len(design.categories) or classes != sorted(classes):
            raise InputError(
                f"The loader has {len(design.categories):,} numbered categories, and it is in doubt which of the "
                f"{len(classes):,} classes each is. Name them in the order of their numbers, as in "
                f"categories={classes[:2]}."
            )
        return replace(design, categories=classes)

    @property
    def decisions(self) -> pd.DataFrame:
        return self.further_table("decisions")
