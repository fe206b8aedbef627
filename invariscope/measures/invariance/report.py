"""Pair invariance in a report."""

import numpy as np
import pandas as pd

from invariscope.io.frames import numeric
from invariscope.measures.invariance import scores as invariance
from invariscope.measures.invariance.charts import relative_section
from invariscope.report.answers import Answer
from invariscope.report.charts import Axis, Figure, PageSection
from invariscope.report.curves import LayerCurves, Models, Quantity
from invariscope.report.measure_report import MeasureReport
from invariscope.report.score_answers import CONTROLS_SEED, controls_answer, ranked_answer
from invariscope.report.styles import PlotOptions, with_caveats
from invariscope.representations.collection import Representations
from invariscope.scores.descriptions import Caption
from invariscope.scores.ranking import RANKING, Ranking, by_halves_in_words
from invariscope.scores.scores import Scores

_BANDS = {"ci": "95% interval for new categories", "sem": "mean ± SEM over pairs"}


class InvarianceReport(MeasureReport):
    """Shows invariance over the layers, and names each model's most invariant layer."""

    table = "invariance"
    citation = invariance.CITATION
    leads_answer = True
    is_by_category = True

    def sections(self, table: pd.DataFrame, models: Models, plot_options: PlotOptions) -> list[PageSection]:
        """Make the charts of invariance over depth, for each family of models and for all together."""
        quantity = Quantity(
            self.table, "mean", Axis("Pair invariance"), _BANDS[plot_options.band], plot_options.band == "sem"
        )
        curves = LayerCurves(quantity, table, models)
        figures = curves.family_figures("invariance")
        for name, family in curves.families().items():
            if {"pooled", "raw"} <= set(curves.kinds(family)):
                chart = curves.kinds_together(family, ["pooled", "raw"])
                figures.append(Figure(f"pooled-and-raw-{name}", with_caveats(name, family), [chart]))
        figures.append(curves.joint_figure("all-models", "All models"))
        over_layers = PageSection("Invariance", invariance.INVARIANCE_TABLE.note, curves.chart_choices(), figures)
        return [over_layers, relative_section(table, models), curves.training_section("Invariance", "invariance")]

    def answer(self, table: pd.DataFrame, models: Models) -> Answer:
        """Give each model's invariance at its best layer, and set it against the model's controls."""
        models = [model for model in models if (table["model"] == model.label).any()]
        each = [invariance.scores_by_category(Representations.of([model]), CONTROLS_SEED) for model in models]
        scores = Scores.of_all_models(each)
        ranking = Ranking.of(scores, models, against_controls_only=True)
        depths = {(model.label, layer.name): layer.depth for model in models for layer in model.info.layers}
        choice = by_halves_in_words("categories", scores.statistic.name) if scores.has_choice else []
        of_ranking = Answer(tables={RANKING: ranking.tables(depths)[RANKING]}, methods=choice)
        return Answer.joined(
            [ranked_answer([scores], [ranking], models), of_ranking, controls_answer([ranking], models)]
        )

    def methods(self, models: Models) -> list[str]:
        """Define invariance, and say so if a category had too few images for it."""
        has_single = any(1 in np.bincount(model.stimuli.codes) for model in models if model.stimuli.categories)
        return [invariance.DEFINITION, "A category with a single image was left out of that." if has_single else ""]

    def statistics_methods(self, models: Models, plot_options: PlotOptions) -> list[str]:
        """Describe the intervals, and the bands if they show something else."""
        sem = (
            "The figures' bands of invariance are the standard deviation over pairs divided by the root of their "
            "number, which understates the uncertainty, since pairs share categories."
        )
        measured = [model for model in models if len(model.measurements.table(self.table))]
        has_intervals = any(numeric(model.measurements.table(self.table))["ci_low"].notna().any() for model in measured)
        return [invariance.JACKKNIFE if has_intervals else "", *([sem] if plot_options.band == "sem" else [])]

    def can_score(self, layers: Representations) -> bool:
        return bool(layers.with_matrices) and invariance.has_invariance(layers.stimuli)

    def scores(self, layers: Representations, leave_out: str, seed: int) -> list[Scores]:
        """Estimate each layer's invariance, with its values when each category or image is left out."""
        estimates = invariance.by_grouped_jackknife(layers.with_matrices, layers.stimuli.codes, leave_out, seed)
        return [
            Scores.of(invariance.INVARIANCE_TABLE, invariance.PAIR_INVARIANCE, estimates, Caption(f"new {leave_out}"))
        ]

    def ranked_scores(self, layers: Representations, seed: int) -> list[Scores]:
        """Estimate each layer's invariance for new categories, and choose each model's layer on half of them."""
        return [invariance.scores_by_category(layers, seed)]
