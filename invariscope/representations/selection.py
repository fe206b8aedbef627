"""Narrows the models of a report or an analysis to those, and to the layers and features, that the options name."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from invariscope.config.options import SelectionOptions
from invariscope.errors import InputError, nearest, notify, some
from invariscope.io.names import composed
from invariscope.representations.models import MeasuredModel


def selected(
    models: Sequence[MeasuredModel], options: SelectionOptions, also: Sequence[str] = ()
) -> list[MeasuredModel]:
    """Keep what `--model`, `--features` and `--layers` name. Refuse a name that matches nothing.

    The models that `also` names, alone or as MODEL:LAYER, stay whatever `--model` says.
    `pixels` has one layer that stands for all, so only `--model` leaves it out.
    """
    if not options.narrows:
        return list(models)
    labels = _matching("--model", options.model, [composed(model.label) for model in models])
    labels |= {
        composed(model.label) for model in models for name in also if f"{name}:".startswith(f"{composed(model.label)}:")
    }
    models = [model for model in models if composed(model.label) in labels]
    names = _matching("--layers", options.layers, [layer.name for model in models for layer in model.info.layers])
    kinds = _matching("--features", options.features, [kind for model in models for kind in model.info.kinds])
    kept = []
    for model in models:
        layers = [
            replace(layer, widths={kind: width for kind, width in layer.widths.items() if kind in kinds})
            for layer in model.info.layers
            if layer.name in names and (not options.features or kinds & layer.widths.keys())
        ]
        if model.info.is_pixel_baseline or layers or not (options.features or options.layers):
            info = model.info if model.info.is_pixel_baseline else replace(model.info, layers=tuple(layers))
            kept.append(replace(model, info=info))
    if not kept:
        raise InputError("No model has those --features in those --layers. Name others.")
    if lost := [model.label for model in models if model.label not in {each.label for each in kept}]:
        notify(f"Left out, since they have none of these layers or features: {some(lost)}.")
    return kept


def _matching(flag: str, patterns: Sequence[str] | None, names: Collection[str]) -> set[str]:
    """Find the names that equal a pattern, or else match it as wildcards. Without patterns, all names do."""
    found = set() if patterns else set(names)
    for pattern in patterns or ():
        if not (matches := {pattern} & set(names) or {name for name in names if fnmatchcase(name, pattern)}):
            raise InputError(f"{flag}: these runs have no {pattern!r}. {nearest(pattern, names)}")
        found |= matches
    return found
