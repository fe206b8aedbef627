"""A run's stimuli and backbones, which each rank opens for itself."""

from functools import cached_property

from invariscope.config.settings import ModelConfig, Settings
from invariscope.models.backbone import load_backbone
from invariscope.models.records import Backbone, ModelSpec
from invariscope.stimuli.records import Stimuli
from invariscope.stimuli.sources import open_stimuli


class Inputs:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.loaded: dict[int, Backbone] = {}

    @cached_property
    def stimuli(self) -> Stimuli:
        names = ("categories", "labels", "key", "image_axes", "pixel_range", "per_category", "seed")
        return open_stimuli(self.settings.run.stimuli, **{name: getattr(self.settings.run, name) for name in names})

    def backbone(self, position: int) -> Backbone:
        """Of the model at that position in the settings. Only the latest is held on to."""
        if position not in self.loaded:
            self.loaded.clear()
            self.loaded[position] = load_backbone(spec_of(self.settings.entries[position], self.settings.run.seed))
        return self.loaded[position]


def spec_of(config: ModelConfig, seed: int) -> ModelSpec:
    names = ("args", "state_key", "size", "mean", "std", "granularity", "layers", "layout")
    return ModelSpec(config.model, config.weights, seed=seed, **{name: getattr(config.options, name) for name in names})
