"""The list of measures. It names their code without importing it, so that reading the flags needs no PyTorch."""

from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator

from invariscope.config.fields import Checked, option
from invariscope.config.transforms import DEFAULT_TRANSFORMS
from invariscope.config.values import Distinct, NarrowFeatures, Text, Word


class MeasureListing(NamedTuple):
    """Where a measure's code is, and what must be known of it before that is imported."""

    measure: str
    """The `MODULE:NAME` of its subclass of `Measure`, which computes it."""
    report: str = ""
    """The `MODULE:NAME` of its subclass of `MeasureReport`, which reports it.

    Without one, only its tables are shown.
    """
    options: type[Checked] = Checked
    """Its own options. They become flags of `run`, and the measure gets their values."""
    is_named: bool = True
    """Whether `--measures` takes its name. If not, it is measured when other options call for it."""
    default_transforms: tuple[str, ...] = ()
    """The transforms that naming it implies, unless `--transforms` gives others."""


def _classes(value: str | Path) -> str | Path:
    """Read `--classes` as the name of a built-in set of classes, or else as a path."""
    name = str(value).strip().lower()
    return name if name in ("imagenet", "imagenet16") else Path(value)


class FeaturesOptions(Checked):
    """The option that asks for each image's features to be kept."""

    save_features: Distinct[NarrowFeatures] | None = option(
        None, "F", "also keep these features of every image: pooled, cls", "+"
    )


class DecisionsOptions(Checked):
    """The options that turn a network's outputs into decisions."""

    classes: Annotated[Text | Path, AfterValidator(_classes)] | None = option(
        None, "C", "what the outputs are called, for decisions: imagenet, imagenet16, or a table of class and index"
    )
    aggregate: Word[Literal["mean", "sum", "max"]] | None = option(
        None, "HOW", "a class's probability, from its outputs': mean (default), sum or max"
    )


def _code(name: str, has_report: bool = True) -> tuple[str, str]:
    """Give the places of a built-in measure's code and of its report."""
    report = f"invariscope.measures.{name}.report:{name.capitalize()}Report" if has_report else ""
    return f"invariscope.measures.{name}.measure:{name.capitalize()}", report


MEASURES = {
    "invariance": MeasureListing(*_code("invariance")),
    "correlation": MeasureListing(*_code("correlation", has_report=False)),
    "tolerance": MeasureListing(*_code("tolerance"), default_transforms=DEFAULT_TRANSFORMS),
    "decisions": MeasureListing(*_code("decisions"), DecisionsOptions),
    "channels": MeasureListing(*_code("channels")),
    "variance": MeasureListing(*_code("variance")),
    "spectrum": MeasureListing(*_code("spectrum")),
    "dimension": MeasureListing(*_code("dimension"), is_named=False),
    "features": MeasureListing(*_code("features", has_report=False), FeaturesOptions, is_named=False),
}
"""Every measure by its name, in the order in which a report shows them."""


def named_measures() -> list[str]:
    return [name for name, listing in MEASURES.items() if listing.is_named]
