"""What a run measures: which measures, and of each model which layers and features."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from invariscope.config.settings import ModelConfig
from invariscope.config.transforms import views_of
from invariscope.errors import InputError, notify, some
from invariscope.measures import MEASURES
from invariscope.measures.base import Design
from invariscope.models.backbone import BackboneProfile, examine, spec_of
from invariscope.models.discovery.layers import no_such_layer
from invariscope.models.records import Backbone, Layer
from invariscope.pipeline.inputs import Inputs
from invariscope.stimuli.pixels import Fit, as_8_bits, fit
from invariscope.stimuli.views import Viewer
from invariscope.store.records import KINDS, LayerInfo, ModelInfo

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
    """In the settings."""
    profile: BackboneProfile
    info: ModelInfo
    targets: Sequence[Target]
    """In the order in which their layers run."""
    design: Design
    """With the views for this model's size."""
    fit: Fit
    transforms: dict[str, float]
    """A number from each of the user's own transforms, which shows an edit to its code."""

    @property
    def layers(self) -> list[Layer]:
        return list(dict.fromkeys(target.layer for target in self.targets))


def choose_measures(asked: Sequence[str] | None, design: Design) -> list[str]:
    """What was asked for, or else all that the stimuli allow."""
    chosen: list[str] = []
    for name, measure in MEASURES.items():
        implied = measure.implied(replace(design, measures=chosen))
        if implied or (name in asked if asked else measure.by_default):
            if not (obstacle := measure.obstacle(design, bool(asked))):
                chosen.append(name)
            elif implied:
                raise InputError(obstacle)
            elif asked:
                raise InputError(f"{obstacle}\nLeave {name} out of --measures.")
            else:
                notify(obstacle)
    return chosen


def examine_models(inputs: Inputs, design: Design, device: torch.device | None) -> list[Model]:
    """Get every model's weights and layers. A model with nothing to measure has no targets."""
    configs, run, measures = inputs.settings.entries, inputs.settings.run, design.measures
    models: list[Model] = []
    for position, config in enumerate(configs):
        try:
            backbone = inputs.backbone(position)
            if config.model == "pixels" and config.control_for:
                if (control := _pixel_control(config, backbone, models)) is None:
                    continue
                config, backbone = control
            how = Fit.of(backbone.preprocessing)
            own = replace(design, views=views_of(run.transforms, how.size) if run.transforms else ())
            transforms = _try_transforms(inputs, own, how)
            profile = examine(backbone, spec_of(config, run.seed), device)
        except InputError as error:
            raise InputError(f"{config.label}: {error}") from error.__cause__
        models.append(Model(position, profile, *_select(config, profile, own), own, how, transforms))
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
    main = [model for model in models if not model.info.control_for]
    of_features = any(MEASURES[name].of_features for name in measures)
    gaps = [gap for model in main for gap in _gaps(model, configs[model.position], measures, of_features)]
    if not any(target.features or not of_features for model in main for target in model.targets):
        raise InputError("\n".join([*gaps[:3], "Choose other --features or --layers."]))
    for kind in (kind for kind in design.saved if not any(kind in model.info.kinds for model in main)):
        raise InputError(f"--save-features: these models have no {kind} features. Leave {kind} out.")
    for gap in gaps:
        notify(gap)
    return models


def _pixel_control(
    config: ModelConfig, backbone: Backbone, models: Sequence[Model]
) -> tuple[ModelConfig, Backbone] | None:
    """Give `pixels` the picture of its model. None if an earlier model has that picture, but for the filter."""
    main = [model for model in models if not model.info.control_for]
    own = next(model for model in main if model.info.label in config.control_for)
    alike = [model for model in main if model.fit._replace(resample="") == own.fit._replace(resample="")]
    if alike[0] is not own:
        return None
    plain = backbone.preprocessing
    picture = replace(own.profile.preprocessing, mean=plain.mean, std=plain.std, bgr=False)
    picture = picture if picture.fit == "crop" else replace(picture, crop_fraction=plain.crop_fraction)
    served = tuple(model.info.label for model in alike)
    return replace(config, control_for=served), replace(backbone, preprocessing=picture)


def _try_transforms(inputs: Inputs, design: Design, how: Fit) -> dict[str, float]:
    """The user's own, on the first images."""
    views = [view for view in design.views if view.source is not None]
    if not views:
        return {}
    pixels = np.stack([as_8_bits(fit(inputs.stimuli.picture(name), how)) for name in design.ids[:_TRIED]])
    images, viewer = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255, Viewer(views, "mirror", design.seed)
    weights = torch.rand(images.shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) - 0.5
    return {
        view.transform: float((viewer(images, range(len(images)), n) * weights).sum()) for n, view in enumerate(views)
    }


def _select(config: ModelConfig, profile: BackboneProfile, design: Design) -> tuple[ModelInfo, list[Target]]:
    wanted = [
        kind
        for kind in (*(config.options.features or KINDS), *design.saved)
        if kind == "raw" or config.model != "pixels"
    ]
    targets: list[Target] = []
    infos = []
    for layer in profile.choice.layers:
        kinds = [kind for kind in layer.widths if kind in wanted]
        able = {name: MEASURES[name] for name in design.measures if not MEASURES[name].gap(layer)}
        own = [Target(name, layer, kind) for name in able for kind in (kinds if able[name].of_features else [""])]
        if own := [target for target in own if able[target.measure].takes(target.features, design)]:
            widths = {target.features: layer.widths[target.features] for target in own if target.features}
            infos.append(LayerInfo(layer.name, layer.depth, layer.step, layer.step_from, widths, layer.layout.tokens))
            targets += own
    info = ModelInfo(config.label, config.network, config.untrained, config.control_for, tuple(infos))
    return info, targets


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
