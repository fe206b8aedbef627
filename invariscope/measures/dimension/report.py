"""Dimension in a report."""

import pandas as pd

from invariscope.report.answers import Answer
from invariscope.report.charts import Axis, PageSection
from invariscope.report.curves import LayerCurves, Models, Quantity
from invariscope.report.measure_report import MeasureReport, peak_answer
from invariscope.report.styles import PlotOptions


class DimensionReport(MeasureReport):
    """Shows the corrected participation ratio over the layers."""

    table = "dimension"
    citation = "chun2026estimating"

    def sections(self, table: pd.DataFrame, models: Models, plot_options: PlotOptions) -> list[PageSection]:
        """Make the chart of the corrected dimension over depth, if any layer has one."""
        if not (table["corrected"] > 0).any():
            return []
        curves = LayerCurves(Quantity(self.table, "corrected", Axis("Participation ratio, corrected")), table, models)
        note = "In how many directions the images differ. The table has the plain ratio too, which cannot pass N − 1."
        return [PageSection("Dimension", note, curves.chart_choices(), [curves.joint_figure("dimension", "Dimension")])]

    def answer(self, table: pd.DataFrame, models: Models) -> Answer:
        return peak_answer(table, "corrected", "number of dimensions in use", models, f"{self.table}.csv")

    def methods(self, models: Models) -> list[str]:
        """Describe the participation ratio, for the methods."""
        return [
            "Dimension was the participation ratio of the features, centred over images, corrected for the number of "
            "images by unbiased estimates of its two terms (Chun et al., 2026)."
        ]
