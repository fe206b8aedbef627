"""A run's stimuli and backbones, which each rank opens for itself."""

from functools import cached_property

from invariscope.config.settings import ModelConfig, Settings
from invariscope.models.backbone import load_backbone
from invariscope.models.records import Backbone, ModelSpec, Preprocessing
from invariscope.stimuli.datasets import Norm
from invariscope.stimuli.pixels import Fit
from invariscope.stimuli.records import Stimuli
from invariscope.stimuli.sources import open_stimuli


class Inputs:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.loaded: dict[int, Backbone] = {}

    @cached_property
    def stimuli(self) -> Stimuli:
        names = ("categories", "labels", "key", "image_axes", "pixel_range", "per_category", "seed", "normalised")
        run = self.settings.run
        return open_stimuli(run.stimuli, **{name: getattr(run, name) for name in names}, norms=self._norms)

    def _norms(self) -> set[Norm]:
        networks = (
            n for n, entry in enumerate(self.settings.entries) if entry.model != "pixels" and not entry.control_for
        )
        return {(how.mean, how.std) for how in (self.backbone(position).preprocessing for position in networks)}

    def backbone(self, position: int) -> Backbone:
        """Of the model at that position in the settings. Only the latest is held on to."""
        if position not in self.loaded:
            self.loaded.clear()
            self.loaded[position] = load_backbone(spec_of(self.settings.entries[position], self.settings.run.seed))
        return self.loaded[position]


def spec_of(config: ModelConfig, seed: int) -> ModelSpec:
    names = ("args", "state_key", "size", "mean", "std", "granularity", "layers", "layout")
    return ModelSpec(config.model, config.weights, seed=seed, **{name: getattr(config.options, name) for name in names})


def fit_of(config: ModelConfig, how: Preprocessing) -> Fit:
    return Fit(how.size, how.resample, how.crop_fraction if config.options.fit == "crop" else None)
