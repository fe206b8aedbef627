"""Files to labelled images, and `StimulusModule`, which serves them to a Trainer."""

from invariscope.stimuli.datamodule import StimulusModule

__all__ = ["StimulusModule"]
