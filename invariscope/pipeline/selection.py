"""What a run measures: which measures, and of each model which layers and features."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from invariscope.config.settings import ModelConfig
from invariscope.errors import InputError, notify, some
from invariscope.measures import MEASURES
from invariscope.measures.base import Design
from invariscope.models.backbone import BackboneProfile, examine
from invariscope.models.discovery.layers import no_such_layer
from invariscope.models.records import Layer
from invariscope.pipeline.inputs import Inputs, spec_of
from invariscope.store.records import KINDS, LayerInfo, ModelInfo


class Target(NamedTuple):
    """One measure of one layer. `features` is empty for a measure of the maps."""

    measure: str
    layer: Layer
    features: str


@dataclass(frozen=True)
class Model:
    """One model of a run, examined."""

    position: int
    """In the settings."""
    profile: BackboneProfile
    info: ModelInfo
    targets: Sequence[Target]
    """In the order in which their layers run."""

    @property
    def layers(self) -> list[Layer]:
        return list(dict.fromkeys(target.layer for target in self.targets))


def choose_measures(asked: Sequence[str] | None, design: Design) -> list[str]:
    """What was asked for, or else all that the stimuli allow."""
    chosen = []
    for name, measure in MEASURES.items():
        if name in asked if asked else measure.by_default:
            if not (obstacle := measure.obstacle(design, bool(asked))):
                chosen.append(name)
            elif asked:
                raise InputError(f"{obstacle}\nLeave {name} out of --measures.")
            else:
                notify(obstacle)
    return chosen


def examine_models(inputs: Inputs, measures: Sequence[str]) -> list[Model]:
    """Get every model's weights and layers. A model with nothing to measure has no targets."""
    configs, models = inputs.settings.entries, []
    for position, config in enumerate(configs):
        try:
            profile = examine(inputs.backbone(position), spec_of(config, inputs.settings.run.seed))
        except InputError as error:
            raise InputError(f"{config.label}: {error}") from error.__cause__
        models.append(_select(position, config, profile, measures))
    choices = [model.profile.choice for model in models]
    for pattern in dict.fromkeys(pattern for choice in choices for pattern in choice.unmatched):
        asked = [c for c, config in zip(choices, configs, strict=True) if pattern in (config.options.layers or ())]
        if all(pattern in choice.unmatched for choice in asked):
            raise no_such_layer(pattern, [name for choice in asked for name in choice.names])
    main = [model for model in models if not model.info.control_for]
    of_features = any(MEASURES[name].of_features for name in measures)
    gaps = [gap for model in main for gap in _gaps(model, configs[model.position], measures, of_features)]
    if not any(target.features or not of_features for model in main for target in model.targets):
        raise InputError("\n".join([*gaps[:3], "Choose other --features or --layers."]))
    for gap in gaps:
        notify(gap)
    return models


def _select(position: int, config: ModelConfig, profile: BackboneProfile, measures: Sequence[str]) -> Model:
    wanted = [kind for kind in config.options.features or KINDS if kind == "raw" or config.model != "pixels"]
    targets: list[Target] = []
    infos = []
    for layer in profile.choice.layers:
        kinds = [kind for kind in layer.widths if kind in wanted]
        able = {name: MEASURES[name] for name in measures if not MEASURES[name].gap(layer)}
        if own := [Target(name, layer, kind) for name in able for kind in (kinds if able[name].of_features else [""])]:
            widths = {target.features: layer.widths[target.features] for target in own if target.features}
            infos.append(LayerInfo(layer.name, layer.depth, layer.step, layer.step_from, widths, layer.layout.tokens))
            targets += own
    info = ModelInfo(config.label, config.network, config.untrained, config.control_for, tuple(infos))
    return Model(position, profile, info, targets)


def _gaps(model: Model, config: ModelConfig, measures: Sequence[str], of_features: bool) -> list[str]:
    """What was asked of a model, and it cannot give."""
    layers = model.profile.choice.layers
    if not layers:
        return [f"{config.label} has none of these --layers, and is left out."]
    leading = any(layer.layout.leading for layer in layers)
    hint = " If a leading token is the class token, say so with --layout." if leading else ""
    absent = [kind for kind in config.options.features or () if of_features and kind not in model.info.kinds]
    lacking = defaultdict(list)
    for name in measures:
        for layer in layers:
            lacking[MEASURES[name].gap(layer)].append(layer.name)
    return [f"{config.label} has no {kind} features.{hint}" for kind in absent] + [
        f"{config.label}: {reason}: {some(names)}." for reason, names in lacking.items() if reason
    ]
