"""The side of a measure that needs no PyTorch: its charts, its sentences and its estimates."""

import pkgutil
from abc import ABC, abstractmethod
from typing import ClassVar

import pandas as pd

from invariscope.config.measures import MEASURES
from invariscope.report.answers import Answer, Question, layer_in_words, main_models, name_of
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
    """The key, in `report/references.bib`, of the work that the measure comes from."""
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
    def methods(self, models: Models) -> list[str]:
        """Give the sentences that say how the measure was taken of these models."""

    def statistics_methods(self, models: Models, plot_options: PlotOptions) -> list[str]:
        """Give the sentences on its intervals."""
        return []

    def citations(self, models: Models) -> list[str]:
        """List the keys of the works that its methods cite for these models."""
        return [self.citation]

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


def peak_answer(table: pd.DataFrame, column: str, name: str, models: Models, file: str) -> Answer:
    """Say at which layer each model's value in that column is highest. `name` is what a sentence calls the value."""
    peaks = table.dropna(subset=column).sort_values(column).groupby("model").last()
    found = {name_of(model): peaks.loc[model.label] for model in main_models(models) if model.label in peaks.index}
    if not found:
        return Answer(remarks=[f"No layer has a defined {name}."])
    rows = [[label, str(row["layer"]), f"{row[column]:.3g}".replace("-", "−")] for label, row in found.items()]
    sentence = f"The {name} of {rows[0][0]} is highest at {layer_in_words(rows[0][1])}."
    return Answer([Question.of(f"Where is the {name} highest?", ["model", "layer", name], rows, [sentence], file)])


def all_measure_reports() -> list[MeasureReport]:
    return [pkgutil.resolve_name(listing.report)() for listing in MEASURES.values() if listing.report]
