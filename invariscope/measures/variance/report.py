"""Feature-map variance in a report."""

import pandas as pd

from invariscope.report.answers import Answer
from invariscope.report.charts import Axis, PageSection
from invariscope.report.curves import LayerCurves, Models, Quantity
from invariscope.report.measure_report import MeasureReport, peak_answer
from invariscope.report.styles import PlotOptions


class VarianceReport(MeasureReport):
    """Shows the variance over depth, with the steps that attend or subsample."""

    table = "variance"
    citation = "park2022vision"

    def sections(self, table: pd.DataFrame, models: Models, plot_options: PlotOptions) -> list[PageSection]:
        """Make the chart of feature-map variance over depth."""
        curves = LayerCurves(Quantity(self.table, "variance", Axis("Feature-map variance", low=0)), table, models)
        return [curves.step_section("Feature-map variance", "How much a channel varies over positions.", "variance")]

    def answer(self, table: pd.DataFrame, models: Models) -> Answer:
        return peak_answer(table, "variance", "feature-map variance", models, f"{self.table}.csv")

    def methods(self, models: Models) -> list[str]:
        """Describe feature-map variance, for the methods."""
        return [
            "Feature-map variance was the unbiased variance over positions, averaged over channels and images, "
            "without standardising tokens (Park and Kim, 2022)."
        ]
