"""The spectrum in a report."""

import pandas as pd

from invariscope.report.answers import Answer
from invariscope.report.charts import Axis, Figure, Lines, PageSection
from invariscope.report.curves import LayerCurves, Models, Quantity, chart_choice_of, layer_curve
from invariscope.report.measure_report import MeasureReport, peak_answer
from invariscope.report.styles import DEPTH_KEY, PlotOptions, short, with_caveats


class SpectrumReport(MeasureReport):
    """Shows each layer's spectrum, and its highest frequency over depth."""

    table = "spectrum"
    citation = "park2022vision"

    def sections(self, table: pd.DataFrame, models: Models, plot_options: PlotOptions) -> list[PageSection]:
        """Make the charts of each layer's spectrum, and of its highest frequency over depth."""
        charts = {str(label): self._chart(str(label), rows) for label, rows in table.groupby("model", sort=False)}
        whole = PageSection(
            "Spectrum",
            "How much of a map is fine detail, relative to its mean. Attention lowers it, and convolutions raise it.",
            [chart_choice_of(charts[model.label], model, "") for model in models if model.label in charts],
            [Figure("spectrum", with_caveats("Spectrum", models), list(charts.values()), shares_y=False)],
        )
        quantity = Quantity(self.table, "log_amplitude", Axis("Relative log amplitude"))
        highest = LayerCurves(quantity, _at_highest_frequency(table), models)
        note = "The last point of each curve above, over depth."
        return [whole, highest.step_section("Spectrum at the highest frequency", note, "spectrum-highest")]

    def answer(self, table: pd.DataFrame, models: Models) -> Answer:
        """Say at which layer each model has the most fine detail."""
        name = "log amplitude at the highest frequency"
        return peak_answer(_at_highest_frequency(table), "log_amplitude", name, models, f"{self.table}.csv")

    def methods(self, models: Models) -> list[str]:
        """Describe the spectrum, for the methods."""
        return [
            "The spectrum was log(|F| + 1e-6) along the diagonal of each feature map's 2-D Fourier transform F, "
            "averaged over channels and images, less its value at frequency 0 (Park and Kim, 2022)."
        ]

    def _chart(self, label: str, rows: pd.DataFrame) -> Lines:
        """Chart one model's spectra, with a curve for each layer."""
        curves = []
        for layer, of_layer in rows.groupby("layer", sort=False):
            x, y = of_layer["frequency"].tolist(), of_layer["log_amplitude"].tolist()
            names = [f"{frequency:.3g} π" for frequency in x]
            curves.append(layer_curve(str(layer), of_layer["depth"].iloc[0], x, y, names, of_layer.index.tolist()))
        axes = Axis("Frequency (π radians a position)", -0.02, 1), Axis("Relative log amplitude")
        return Lines(short(label), *axes, curves, self.table, key=DEPTH_KEY)


def _at_highest_frequency(table: pd.DataFrame) -> pd.DataFrame:
    """Keep, of each layer's spectrum, the row of the highest frequency."""
    return table.drop_duplicates(["model", "layer"], keep="last")
