"""The options of `metamers`: its own, and those that it shares with `run`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from invariscope.config.fields import Checked, check, option
from invariscope.config.options import JobOptions, ModelOptions, StimulusOptions
from invariscope.config.settings import ModelConfig, Settings, resolve
from invariscope.errors import InputError, nearest

MOST_PICTURES = 10_000
MOST_STEPS = 100_000
SHARED_WITH_RUN = (
    *ModelOptions.model_fields,
    *StimulusOptions.model_fields,
    *(name for name in JobOptions.model_fields if name != "precision"),
    "config",
    "seed",
    "no_figures",
)
"""The options of `run` that `metamers` takes too."""
OWN_HELP = {
    "features": "raw (default), pooled or cls",
    "seed": "for the noise, the textures and untrained weights (default: 0)",
    "batch_size": "pictures at once on each device (default: chosen from the memory)",
    "out": "the folder for the results (default: a new one in metamers/)",
}
"""The help for those of them that mean something else here."""


class SearchOptions(Checked):
    """The options of the search for a metamer."""

    steps: Annotated[int, Field(ge=1, le=MOST_STEPS)] = option(
        2000, "N", "the most steps for a picture (default: 2000). It stops sooner if its error stops falling"
    )
    starts: Annotated[int, Field(ge=1, le=MOST_PICTURES)] = option(
        1, "N", "metamers of each image, each from other noise (default: 1)"
    )


def resolve_metamers(values: Mapping[str, Any]) -> tuple[Settings, SearchOptions]:
    """Check the options, and merge those that `run` has too as it does. Of a config, its controls are left out."""
    known = (*SHARED_WITH_RUN, "models", *SearchOptions.model_fields)
    for name in values:
        if name not in known:
            raise InputError(f"metamers has no option {name!r}. {nearest(name, known)}")
    own = {name: value for name, value in values.items() if name in SearchOptions.model_fields}
    settings = resolve({name: value for name, value in values.items() if name not in own})
    run = settings.run.model_copy(update={"precision": "32", "transforms": None, "nan": "propagate"})
    entries = tuple(_with_features(entry) for entry in settings.entries if not entry.control_for)
    return replace(settings, run=run, entries=entries), check(SearchOptions, own)


def _with_features(entry: ModelConfig) -> ModelConfig:
    """Give a model raw features, unless others were asked for."""
    return replace(entry, options=entry.options.model_copy(update={"features": entry.options.features or ["raw"]}))
