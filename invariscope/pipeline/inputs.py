"""A run's stimuli and backbones, which each rank opens for itself."""

from functools import cached_property

from invariscope.config.settings import Settings
from invariscope.errors import InputError
from invariscope.models.backbone import load_backbone, spec_of, weights_digest
from invariscope.models.descriptions import Backbone
from invariscope.stimuli.datasets import Norm
from invariscope.stimuli.sources import open_stimuli_of
from invariscope.stimuli.stimulus_list import Stimuli


class Inputs:
    """Opens a run's stimuli and loads its backbones, each when it is first needed."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.loaded: dict[int, Backbone] = {}

    @cached_property
    def stimuli(self) -> Stimuli:
        return open_stimuli_of(self.settings.run, self.settings.run.seed, self._norms)

    def _norms(self) -> set[Norm]:
        """Collect the mean and std of each network, by which a Dataset that is already normalised is recognised."""
        networks = (
            n
            for n, entry in enumerate(self.settings.entries)
            if not entry.source.is_pixel_baseline and not entry.control_for
        )
        return {(how.mean, how.std) for how in (self.backbone(position).preprocessing for position in networks)}

    def backbone(self, position: int) -> Backbone:
        """Load the model at that position in the settings. Only the latest one stays in memory."""
        if position not in self.loaded:
            self.loaded.clear()
            self.loaded[position] = load_backbone(spec_of(self.settings.entries[position], self.settings.run.seed))
        return self.loaded[position]

    def check_same_weights(self, position: int, label: str, planned_digest: str) -> None:
        """Refuse a model that has to be loaded again, if its weights are no longer the planned ones.

        Only rank 0 needs to check, since Lightning sends its weights to the others.
        """
        if position not in self.loaded and weights_digest(self.backbone(position)) != planned_digest:
            raise InputError(
                f"The weights of {label} have changed since the command began.\n"
                "Put them back to go on, or start anew with another --out."
            )

    def check_same_stimuli(self, listing: str) -> None:
        """Refuse this rank's stimuli unless they have the listing that rank 0 found."""
        if self.stimuli.listing() != listing:
            raise InputError("The stimuli differ between the nodes. Give every node the same files.")
