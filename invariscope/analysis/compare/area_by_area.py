"""Hands each subject's area to every analysis of it, so that its matrices are made only once."""

from typing import Protocol

from invariscope.analysis.compare.options import CompareOptions
from invariscope.io.progress import progress
from invariscope.representations.recorded_area import RecordedArea, recorded_areas
from invariscope.representations.recordings import BrainData


class OfAreas(Protocol):
    """An analysis that takes one area's subjects after the other."""

    def add(self, subject: RecordedArea) -> None:
        """Take one subject's area."""

    def end_area(self) -> None:
        """Finish the area whose subjects were added."""


def area_by_area(brain: BrainData, options: CompareOptions, *analyses: OfAreas | None) -> None:
    """Go through the areas once, with those of the analyses that are not None."""
    for subjects in recorded_areas(brain, options.zscore):
        for subject in progress(subjects, "Reading the subjects"):
            for analysis in filter(None, analyses):
                analysis.add(subject)
            subject.forget_matrices()
        for analysis in filter(None, analyses):
            analysis.end_area()
