"""What a saved run holds of a network's own decisions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from invariscope.config.transforms import ORIGINAL
from invariscope.io.names import composed, positions_among
from invariscope.io.privacy import file_name
from invariscope.io.tables import as_name
from invariscope.representations.models import MeasuredModel
from invariscope.stats.arrays import Integers
from invariscope.store.records import Key

DECISIONS = "decisions"
"""The name of their table, which also stands in the column `features` wherever they are scored."""
_LAYER = "logits"
_AGGREGATES = {"mean": "the mean", "sum": "the sum", "max": "the largest"}


class Decided(NamedTuple):
    """One network's decisions on the original images."""

    key: Key
    classes: list[str]
    chosen: Integers
    """The position of each image's decision among the classes, or −1 if its outputs were not finite."""


def has_decisions(model: MeasuredModel) -> bool:
    """Say whether a model's run took its decisions."""
    return len(model.measurements.table("accuracy")) > 0


def why_numbers_name_no_outputs(labels: Sequence[str], outputs: Sequence[str]) -> str:
    """Explain that numbered labels are taken for a network's outputs only if there are as many of both."""
    return (
        f"the {len(labels):,} numbered labels need not be the network's outputs of those numbers, since it has "
        f"{len(outputs):,}. Say which outputs they are with --classes."
    )


def has_named_classes(model: MeasuredModel) -> bool:
    """Say whether a model's decisions are among the classes of `--classes`, and not just its outputs' numbers."""
    return any(part.options.get("classes") for part in model.origin.all_parts)


def decisions_of(model: MeasuredModel, ids: Sequence[str]) -> Decided:
    """Read a model's decisions on the images with these ids."""
    classes = [name.decode() for name in model.measurements.arrays_of_maps(_LAYER)["classes"]]
    rows = model.measurements.table(DECISIONS)
    rows = rows[rows["transform"] == ORIGINAL].dropna(subset="decision")
    by_id = dict(zip(map(composed, rows["id"]), map(as_name, rows["decision"]), strict=True))
    chosen = positions_among((by_id.get(composed(name), "") for name in ids), classes)
    return Decided(Key(model.label, DECISIONS, _LAYER), classes, np.array(chosen))


def _options_of(models: Sequence[MeasuredModel]) -> list[tuple[str, str]]:
    """List the distinct values of `--classes` and `--aggregate` with which these models' decisions were taken."""
    found = []
    for model in filter(has_decisions, models):
        options = next(part.options for part in model.origin.all_parts if DECISIONS in part.options.get("measures", ()))
        found.append((options.get("classes", ""), options.get("aggregate", "mean")))
    return list(dict.fromkeys(found))


def decisions_in_words(models: Sequence[MeasuredModel]) -> list[str]:
    """Say, for the methods, how these models' outputs became decisions."""
    sentences = []
    for classes, aggregate in _options_of(models):
        if classes in ("", "imagenet"):
            named = ", named by ImageNet's classes" if classes else ""
            sentences.append(f"A network's decision was its most probable output{named}.")
            continue
        which = f"The table {file_name(classes)} assigned a network's outputs to classes"
        if classes == "imagenet16":
            which = "Following Geirhos et al. (2018), 207 of ImageNet's 1,000 outputs were assigned to 16 classes"
        sentences.append(
            f"{which}, and any other output was ignored. A class's probability was {_AGGREGATES[aggregate]} of its "
            "outputs' softmax probabilities, and the decision was the most probable class."
        )
    return sentences


def citations_of_classes(models: Sequence[MeasuredModel]) -> list[str]:
    """Cite the authors of the 16 classes, if those were used."""
    return ["geirhos2018generalisation"] if any(classes == "imagenet16" for classes, _ in _options_of(models)) else []
