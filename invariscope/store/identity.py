"""All that decides a run's numbers, under three keys, and how two runs differ in it.

An identity is a plain dict, which run.json holds:

- `stimuli` has digests of the images, of their names and categories, and of their further columns.
- `models` has, by label, each model's preprocessing and a digest of all its weights. It also describes its layers.
- `results` has, by label and then by measure, the `settings` that change the measure's numbers, the `targets`, which
  are pairs of a layer and a kind of features, and the `views`.

Memory, batch size and devices are no part of it, since they change no number.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

Identity = Mapping[str, Any]

KEY_WORDS = {
    "listing": "the stimuli's names, order or categories",
    "content": "the stimuli's content",
    "columns": "the stimuli's further columns",
    "deep": "the stimuli's bit depth",
    "preprocessing": "mean, std or resizing",
    "token_norm": "token norm",
    "fingerprint": "response to a test image",
}
"""What messages call those keys of an identity whose own names would not be understood."""
_OF_VIEWS = ("--seed", "--fill", "transforms' fingerprint")


class ResultKey(NamedTuple):
    """Names the smallest thing that a run can hold or lack."""

    model: str
    layer: str
    features: str
    measure: str
    view: tuple[str, float | None] | None
    """A transform and its level, or None for the original images."""


def results_in(identity: Identity) -> list[ResultKey]:
    """List every result that an identity names."""
    return [
        ResultKey(model, layer, features, measure, view)
        for model, measures in identity["results"].items()
        for measure, entry in measures.items()
        for layer, features in entry["targets"]
        for view in [None, *((transform, level) for transform, level in entry["views"])]
    ]


def differences(stored: Identity, wanted: Identity) -> list[str]:
    """Say in words how a stored run differs from the wanted one. The list is empty if they are the same run."""
    return [*conflicts(stored, wanted), *_other_results(stored, wanted)] or _other_details(stored, wanted)


def conflicts(stored: Identity, wanted: Identity) -> list[str]:
    """Say in words what both runs have but define differently, so that their results cannot stand together."""
    found = changed_stimuli(stored, wanted)
    for label in wanted["models"]:
        if label in stored["models"]:
            found += conflicts_of_model(stored, wanted, label)
    # A new size or new weights change the response too, so it is named only where it is the one sign.
    return list(dict.fromkeys([change for change in found if KEY_WORDS["fingerprint"] not in change] or found))


def changed_stimuli(stored: Identity, wanted: Identity) -> list[str]:
    """Say in words how two runs' images differ. Their further columns change no number, and do not count."""
    return changed_values(_without(stored["stimuli"], "columns"), _without(wanted["stimuli"], "columns"))


def conflicts_of_model(stored: Identity, wanted: Identity, label: str) -> list[str]:
    """Say what makes two runs' models with this label different ones. This is the one rule for what is the same model.

    A layer's depth only places it among the layers that a run lists. What shapes the views counts only if both have
    any.
    """
    there, here = stored["models"][label], wanted["models"][label]
    found = changed_values(_without(there, "layers"), _without(here, "layers"), f"{label}'s ")
    for name in here["layers"]:
        if name in there["layers"]:
            theirs, ours = (_without(side["layers"][name], "depth") for side in (there, here))
            found += changed_values(theirs, ours, f"{label}'s layer {name}: ")
    for measure in (name for name in wanted["results"][label] if name in stored["results"][label]):
        entries = [side["results"][label][measure] for side in (stored, wanted)]
        ignored = () if all(entry["views"] for entry in entries) else _OF_VIEWS
        theirs, ours = (_without(entry["settings"], *ignored) for entry in entries)
        found += changed_values(theirs, ours)
    return found


def _without(values: Identity, *keys: str) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in keys}


def _other_details(stored: Identity, wanted: Identity) -> list[str]:
    """Say how two runs with the same results would still be saved differently: in columns, depths or the seed."""
    found = changed_values(stored["stimuli"], wanted["stimuli"])
    for label, model in wanted["models"].items():
        for name in model["layers"]:
            if name in stored["models"][label]["layers"]:
                found += changed_values(
                    stored["models"][label]["layers"][name], model["layers"][name], f"{label}'s layer {name}: "
                )
        for measure, entry in wanted["results"][label].items():
            found += changed_values(stored["results"][label][measure]["settings"], entry["settings"])
    return list(dict.fromkeys(found))


def changed_values(stored: Identity, wanted: Identity, owner: str = "") -> list[str]:
    """Name each key whose values differ, with both values where they are short. A key that one side lacks differs."""
    changes = []
    for key in {**wanted, **stored}:
        there, here = stored.get(key), wanted.get(key)
        if key not in stored or key not in wanted or not _is_same(key, there, here):
            values = f" ({there} there, {here} here)" if len(f"{there}{here}") < 70 else ""
            changes.append(f"{owner}{KEY_WORDS.get(key, key)}{values}")
    return changes


def _other_results(stored: Identity, wanted: Identity) -> Iterator[str]:
    """Say in which models, measures, layers, features or views the two runs' lists of results differ."""
    if list(stored["models"]) != list(wanted["models"]):
        yield from changed_values({"the models": list(stored["models"])}, {"the models": list(wanted["models"])})
        return
    sides = results_in(stored), results_in(wanted)
    measures = ({"--measures": sorted({result.measure for result in side})} for side in sides)
    if changes := changed_values(next(measures), next(measures)):
        yield from changes
        return
    for label in wanted["models"]:
        there, here = ([result for result in side if result.model == label] for side in sides)
        changes = changed_values(_summary(there), _summary(here), f"{label}'s ")
        yield from changes or ([] if set(there) == set(here) else [f"{label}'s results"])


def _summary(results: list[ResultKey]) -> dict[str, Any]:
    """List the layers, the kinds of features and the views that some results have. The order of the views counts."""
    return {
        "layers": sorted({result.layer for result in results}),
        "features": sorted({result.features for result in results} - {""}),
        "transforms": list(dict.fromkeys(result.view for result in results if result.view)),
    }


def _is_same(key: str, there: Any, here: Any) -> bool:
    """Compare two values, at any depth. Another processor rounds the response to a test image differently."""
    if isinstance(there, Mapping) and isinstance(here, Mapping):
        if key.endswith("fingerprint"):  # of each transform that both have
            return all(_is_same(key, there[name], here[name]) for name in there.keys() & here.keys())
        return not changed_values(there, here)
    if key.endswith("fingerprint") and isinstance(there, float) and isinstance(here, float):
        return math.isclose(there, here, rel_tol=1e-4)
    return bool(there == here)
