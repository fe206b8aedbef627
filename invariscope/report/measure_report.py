"""The side of a measure that needs no PyTorch: its charts, its sentences and its estimates."""

import pkgutil
from abc import ABC, abstractmethod
from typing import ClassVar

import pandas as pd

from invariscope.config.measures import MEASURES
from invariscope.report.answers import Answer, SummaryRows, number
from invariscope.report.charts import PageSection
from invariscope.report.curves import Models
from invariscope.report.styles import PlotOptions
from invariscope.representations.collection import Representations
from invariscope.scores.descriptions import ScoreAxis
from invariscope.scores.scores import Scores


class MeasureReport(ABC):
    """One measure's part of a report. Its methods get the measure's numeric `table`, for all models of the report."""

    table: ClassVar[str]
    """The name of the measure's first table. A report has this part if that table has rows."""
    citation: ClassVar[str] = ""
    """The key, in `report/references.py`, of the work that the measure comes from."""
    leads_answer: ClassVar[bool] = False
    """Whether its sentences are the answer. The other measures speak only where there is no such measure."""
    axis: ClassVar[ScoreAxis | None] = None
    """The further axis of the scores that it hands over, if they have one."""
    is_by_category: ClassVar[bool] = False
    """Whether those scores are about the stimuli's categories, so that `compare --by` replaces them."""

    @abstractmethod
    def sections(self, table: pd.DataFrame, models: Models, plot_options: PlotOptions) -> list[PageSection]:
        """Make the measure's charts."""

    @abstractmethod
    def answer(self, table: pd.DataFrame, models: Models) -> Answer:
        """Say what the measure shows, in a few sentences."""

    @abstractmethod
    def methods(self, models: Models, plot_options: PlotOptions) -> list[str]:
        """Give the sentences that describe the measure in the methods paragraph."""

    def citations(self, models: Models) -> list[str]:
        """List the keys of the works that its methods cite for these models."""
        return [self.citation]

    def summary_rows(self, table: pd.DataFrame) -> SummaryRows | None:
        """Name the rows that `run` prints, if this is the report's first measure."""
        return None

    def can_score(self, layers: Representations) -> bool:
        """Say whether `scores` has anything to give for these layers."""
        return False

    def scores(self, layers: Representations, leave_out: str, seed: int) -> list[Scores]:
        """Hand over the slices of each layer's estimates, for paired differences between any of these layers.

        Args:
            layers: of runs that have the same stimuli.
            leave_out: what the intervals should generalise to, `categories` or `images`, if the measure can choose.
            seed: deals the jackknife's groups.
        """
        return []

    def ranked_scores(self, layers: Representations, seed: int) -> list[Scores]:
        """Hand over each layer's estimate with each model's held-out score, by which `compare` ranks the models."""
        return []


def peak_answer(table: pd.DataFrame, column: str, name: str, models: Models) -> Answer:
    """Say at which layer each model's value in that column is highest. `name` is what a sentence calls the value."""
    peaks = table.dropna(subset=column).sort_values(column).groupby("model").last()
    labels = [model.label for model in models if not model.is_control and model.label in peaks.index]
    return Answer(
        [f"The {name} of {label} peaks at {peaks['layer'][label]}: {number(peaks[column][label])}." for label in labels]
    )


def all_measure_reports() -> list[MeasureReport]:
    return [pkgutil.resolve_name(listing.report)() for listing in MEASURES.values() if listing.report]
