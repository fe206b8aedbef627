"""What `--beyond` names: controls, baselines, or single layers."""

from collections.abc import Sequence
from typing import NamedTuple

from invariscope.errors import InputError, nearest, series
from invariscope.io.names import composed
from invariscope.report.answers import name_of, place
from invariscope.representations.collection import Representations
from invariscope.store.records import Key


class Predictor(NamedTuple):
    """One thing that is taken out of both the layers' and the brain's distances."""

    key: Key
    name: str
    """What the column `beyond` calls it."""
    words: str
    """What follows `beyond` in a sentence."""


def names_of_baselines(names: Sequence[str], layers: Representations) -> list[str]:
    """Keep those of some names that must be a column or a file, since they name no model and no layer of one."""
    labels = [composed(model.label) for model in layers.models]
    if "pixels" in names and "pixels" not in labels and not layers.labellings.has("pixels"):
        raise InputError("--beyond pixels needs that control. Make the run with --controls, or add it with --extend.")
    return [name for name in names if not any(name == label or _is_layer_of(name, label, layers) for label in labels)]


def _is_layer_of(name: str, label: str, layers: Representations) -> bool:
    """Say whether a name begins with a model's label. A baseline's is followed by how it was read, and no layer."""
    return name.startswith(f"{label}:") and not any(
        model.baseline for model in layers.models if composed(model.label) == label
    )


def predictors_of(names: Sequence[str], layers: Representations) -> list[Predictor]:
    """Find what each name stands for. Refuse one that fits no layer, or several."""
    return [_predictor(name, layers) for name in names]


def _predictor(name: str, layers: Representations) -> Predictor:
    """Find the one layer that is called MODEL, MODEL:LAYER or MODEL:LAYER:FEATURES."""
    spellings = {
        key: [composed(":".join((key.model, key.layer, key.features)[:n])) for n in (1, 2, 3)]
        for key in layers.with_matrices.by_key
    }
    found = [key for key, own in spellings.items() if name in (*own, layers.model_of(key).record.get("typed"))]
    if not found:
        known = dict.fromkeys(own[1] for own in spellings.values())
        raise InputError(f"--beyond: the layers that are analysed have no {name!r}. {nearest(name, known)}")
    if len(found) > 1:
        choices = [spellings[key][2] for key in found]
        raise InputError(
            f"--beyond {name} could be {len(found)} layers. Name one, such as "
            f"{series([choices[0], choices[-1]], 'or')}."
        )
    (key,) = found
    model = layers.model_of(key)
    if model.info.is_pixel_baseline:
        return Predictor(key, model.label, model.baseline or f"the {name_of(model)}")
    return Predictor(key, name, f"{place(key)} of {name_of(model)}")
