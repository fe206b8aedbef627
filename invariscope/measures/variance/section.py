"""Feature-map variance in a report."""

import pandas as pd

from invariscope.report.answers import Answer, Peaks
from invariscope.report.charts import Axis, Topic
from invariscope.report.curves import LayerCurves, Models, Quantity
from invariscope.report.section import Section, peak_answer
from invariscope.report.styles import Look


class VarianceSection(Section):
    """Shows the variance over depth, with the steps that attend or subsample."""

    table = "variance"
    citation = "park2022vision"

    def topics(self, table: pd.DataFrame, models: Models, look: Look) -> list[Topic]:
        """Make the chart of feature-map variance over depth."""
        curves = LayerCurves(Quantity(self.table, "variance", Axis("Feature-map variance", low=0)), table, models)
        return [curves.step_topic("Feature-map variance", "How much a channel varies over positions.", "variance")]

    def answer(self, table: pd.DataFrame, models: Models) -> Answer:
        return peak_answer(table, "variance", "feature-map variance", models)

    def methods(self, models: Models, look: Look) -> list[str]:
        """Describe feature-map variance, for the methods paragraph."""
        return [
            "Feature-map variance was the unbiased variance over positions, averaged over channels and images, "
            "without standardising tokens (Park and Kim, 2022)."
        ]

    def peaks(self, table: pd.DataFrame) -> Peaks:
        return Peaks("Variance at each model's peak", table, ["model"], "variance")
