"""What a run measures: which measures, and of each model which layers and features."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch

from invariscope.config.settings import ModelConfig
from invariscope.config.sources import KINDS
from invariscope.config.transforms import View, views_of
from invariscope.errors import InputError, notify, some
from invariscope.measures.base import Design, Measure
from invariscope.models.backbone import BackboneProfile, examine, spec_of
from invariscope.models.descriptions import Backbone, Layer
from invariscope.models.discovery.layers import no_such_layer
from invariscope.pipeline.inputs import Inputs
from invariscope.stimuli.pixels import Fit, as_8_bits, fit
from invariscope.stimuli.views import Viewer
from invariscope.store.records import LayerInfo, ModelInfo

_TRIED = 16


class Target(NamedTuple):
    """One measure of one layer. `features` is empty for a measure of the maps."""

    measure: str
    layer: Layer
    features: str


@dataclass(frozen=True)
class Model:
    """One model of a run, examined."""

    position: int
    """Its position among the entries of the settings."""
    profile: BackboneProfile
    info: ModelInfo
    targets: Sequence[Target]
    """What is measured of it, in the order in which the layers run."""
    design: Design
    """The run's design, with the views that suit this model's size."""
    fit: Fit
    transforms: dict[str, float]
    """A number from each of the user's own transforms, which shows an edit to its code."""
    measures: Mapping[str, Measure]
    """The run's measures, by name."""
    kept: frozenset[Target] = field(default=frozenset(), kw_only=True)
    """The targets whose results are taken from the finished run that this one extends."""
    earlier_views: Sequence[View] = field(default=(), kw_only=True)
    """The views that such a run has already measured. `design` then has only the others."""

    @property
    def layers(self) -> list[Layer]:
        """The layers of which anything is measured, in the order in which they run."""
        return list(dict.fromkeys(target.layer for target in self.targets))


def choose_measures(known: Mapping[str, Measure], asked: Sequence[str] | None, design: Design) -> dict[str, Measure]:
    """Pick the measures that were asked for, or else the default ones that the stimuli allow, and those implied."""
    chosen: dict[str, Measure] = {}
    for name, measure in known.items():
        is_implied = measure.is_implied(replace(design, measures=list(chosen)))
        if is_implied or (name in asked if asked else measure.is_default):
            if not (error := measure.stimuli_error(design, bool(asked))):
                chosen[name] = measure
            elif is_implied:
                raise InputError(error)
            elif asked:
                raise InputError(f"{error}\nLeave {name} out of --measures.")
            else:
                notify(error)
    return chosen


def examine_models(
    inputs: Inputs, design: Design, measures: Mapping[str, Measure], device: torch.device | None
) -> list[Model]:
    """Load each model, find its layers, and list what is measured of them. That list may be empty."""
    configs = inputs.settings.entries
    run = inputs.settings.run
    asked_layers = [name for measure in measures.values() for name in measure.own_layers]
    models: list[Model] = []
    for position, config in enumerate(configs):
        try:
            backbone = inputs.backbone(position)
            if config.source.is_pixel_baseline and config.control_for:
                if (control := _pixel_control(config, backbone, models)) is None:
                    continue
                config, backbone = control
            how = Fit.of(backbone.preprocessing)
            model_design = replace(design, views=views_of(run.transforms, how.size) if run.transforms else ())
            transforms = _try_transforms(inputs, model_design, how)
            profile = examine(backbone, replace(spec_of(config, run.seed), asked_layers=asked_layers), device)
            info, targets = _select(config, profile, measures)
            for target in targets:
                measures[target.measure].check_layer(target.layer)
        except InputError as error:
            raise InputError(f"{config.label}: {error}") from error.__cause__
        models.append(Model(position, profile, info, targets, model_design, how, transforms, measures))
        if config.options.fit == "crop" and how.crop_fraction is None and not config.control_for:
            notify(f"{config.label}: --fit crop follows its library's recipe, which resizes the whole picture.")
        height, width = np.median(inputs.stimuli.survey.sizes or [how.size], 0).astype(int).tolist()
        if not config.options.size and not config.control_for and max(how.size[0] / height, how.size[1] / width) > 2:
            notify(
                f"{config.label} enlarges these images more than twofold, from {height}x{width} to "
                f"{how.size[0]}x{how.size[1]}, which changes what its layers see. --size sets the size."
            )
    choices = [model.profile.choice for model in models]
    for pattern in dict.fromkeys(pattern for choice in choices for pattern in choice.unmatched):
        asked = [model.profile.choice for model in models if pattern in (configs[model.position].options.layers or ())]
        if all(pattern in choice.unmatched for choice in asked):
            raise no_such_layer(pattern, [name for choice in asked for name in choice.names])
    _check_what_is_left_out([model for model in models if not model.info.control_for], configs, measures)
    return models


def _check_what_is_left_out(
    models: Sequence[Model], configs: Sequence[ModelConfig], measures: Mapping[str, Measure]
) -> None:
    """Give a notice for each thing that a model cannot give, and refuse a run that would measure nothing asked for."""
    uses_features = any(measure.uses_features and not measure.own_layers for measure in measures.values())
    reasons = [reason for model in models for reason in _left_out(model, configs[model.position], uses_features)]
    for name, measure in measures.items():
        if measure.own_layers and not any(target.measure == name for model in models for target in model.targets):
            lacking = [reason for reason in reasons if reason.endswith(f"{name} needs.")]
            raise InputError(
                "\n".join([*lacking[:3], f"Choose a network that has one, or leave {name} out of --measures."])
            )
    if not any(target.features or not uses_features for model in models for target in model.targets):
        raise InputError("\n".join([*reasons[:3], "Choose other --features or --layers."]))
    for measure in measures.values():
        measure.check_features({kind for model in models for kind in model.info.kinds})
    for reason in reasons:
        notify(reason)


def _pixel_control(
    config: ModelConfig, backbone: Backbone, models: Sequence[Model]
) -> tuple[ModelConfig, Backbone] | None:
    """Give `pixels` the picture of its model. None if an earlier model has that picture, but for the filter."""
    main = [model for model in models if not model.info.control_for]
    first_model = next(model for model in main if model.info.label in config.control_for)
    alike = [model for model in main if model.fit._replace(resample="") == first_model.fit._replace(resample="")]
    if alike[0] is not first_model:
        return None
    plain = backbone.preprocessing
    picture = replace(first_model.profile.preprocessing, mean=plain.mean, std=plain.std, bgr=False)
    picture = picture if picture.fit == "crop" else replace(picture, crop_fraction=plain.crop_fraction)
    served = tuple(model.info.label for model in alike)
    return replace(config, control_for=served), replace(backbone, preprocessing=picture)


def _try_transforms(inputs: Inputs, design: Design, how: Fit) -> dict[str, float]:
    """Run each of the user's own transforms on the first images, and reduce its result to one number.

    That shows a failure early, and later shows whether the transform's code has been edited.
    """
    views = [view for view in design.views if view.source is not None]
    if not views:
        return {}
    pixels = np.stack([as_8_bits(fit(inputs.stimuli.picture(name), how)) for name in design.ids[:_TRIED]])
    images = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255
    viewer = Viewer(views, "mirror", design.seed)
    weights = torch.rand(images.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) - 0.5
    return {
        view.transform: float((viewer(images, range(len(images)), n) * weights).sum()) for n, view in enumerate(views)
    }


def _select(
    config: ModelConfig, profile: BackboneProfile, measures: Mapping[str, Measure]
) -> tuple[ModelInfo, list[Target]]:
    """List what is measured of one model, and describe the model as the saved run will."""
    required = [kind for measure in measures.values() for kind in measure.required_features()]
    wanted = [kind for kind in (*(config.options.features or KINDS), *required) if kind in config.source.features]
    targets: list[Target] = []
    chosen_layers: list[LayerInfo] = []
    extra_layers: list[LayerInfo] = []
    for layer in profile.choice.tapped:
        is_chosen = layer in profile.choice.layers
        layer_targets = [
            Target(name, layer, kind)
            for name, measure in measures.items()
            if (layer.name in measure.own_layers if measure.own_layers else is_chosen)
            for kind in _kinds_taken(measure, layer, wanted)
        ]
        if layer_targets:
            widths = {target.features: layer.widths[target.features] for target in layer_targets if target.features}
            info = LayerInfo(layer.name, layer.depth, layer.step, layer.step_from, widths, layer.layout.tokens)
            (chosen_layers if is_chosen else extra_layers).append(info)
            targets += layer_targets
    model = ModelInfo(
        label=config.label,
        network=config.network,
        untrained=config.untrained,
        control_for=config.control_for,
        layers=tuple(chosen_layers),
        is_pixel_baseline=config.source.is_pixel_baseline,
        extra_layers=tuple(extra_layers),
    )
    return model, targets


def _kinds_taken(measure: Measure, layer: Layer, wanted: Sequence[str]) -> list[str]:
    """List the kinds of a layer's features that a measure is taken of. "" stands for the layer's maps."""
    if measure.layer_skip_reason(layer):
        return []
    if not measure.uses_features:
        return [""]
    return [kind for kind in layer.widths if kind in wanted and kind in (measure.required_features() or wanted)]


def _left_out(model: Model, config: ModelConfig, uses_features: bool) -> list[str]:
    """Say, in a sentence each, what was asked of a model that it cannot give."""
    choice = model.profile.choice
    reasons = []
    if not choice.layers:
        return [f"{config.label} has none of these --layers, and is left out. To measure it, name some of its own."]
    has_leading_tokens = any(layer.layout.leading for layer in choice.layers)
    hint = " If a leading token is the class token, say so with --layout." if has_leading_tokens else ""
    for kind in config.options.features or ():
        if uses_features and kind not in model.info.kinds:
            reasons.append(f"{config.label} has no {kind} features.{hint}")
    skipped = defaultdict(list)
    for name, measure in model.measures.items():
        for absent in (layer for layer in measure.own_layers if layer not in {each.name for each in choice.tapped}):
            reasons.append(f"{config.label} has no layer {absent} with weights of its own, which {name} needs.")
        for own in (layer for layer in choice.tapped if layer.name in measure.own_layers):
            if reason := measure.layer_skip_reason(own):
                reasons.append(f"{config.label} {reason}, which {name} needs.")
        if not (measure.own_layers):
            for layer in choice.layers:
                skipped[measure.layer_skip_reason(layer)].append(layer.name)
    return reasons + [f"{config.label}: {reason}: {some(names)}." for reason, names in skipped.items() if reason]
