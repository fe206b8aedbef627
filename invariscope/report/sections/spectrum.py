"""The spectrum in a report."""

import pandas as pd
from matplotlib.figure import Figure

from invariscope.report.charts import Chart, Figures
from invariscope.report.figures.curves import by_depth, panel_grid, step_figure, titled
from invariscope.report.figures.style import short, styled
from invariscope.report.sections.base import Models, Section, peaks
from invariscope.report.sections.variance import VARIANCE_STUDY

_HIGHEST = "Log amplitude, highest frequency"
_METHODS = (
    "The spectrum was log(|F| + 1e-6) along the diagonal of each feature map's 2-D Fourier transform F, averaged "
    "over channels and images, less its value at frequency 0 (Park and Kim, 2022)."
)


def _highest(table: pd.DataFrame) -> pd.DataFrame:
    return table.drop_duplicates(["model", "layer"], keep="last")


def _figures(table: pd.DataFrame, models: Models, band: str) -> Figures:
    yield "spectrum", _over_frequency(table, models)
    yield "spectrum-highest", step_figure(_highest(table), "log_amplitude", models, _HIGHEST)


@styled
def _over_frequency(table: pd.DataFrame, models: Models) -> Figure:
    groups = dict(iter(table.groupby("model", sort=False)))
    figure, panels = panel_grid(len(groups))
    for panel, (label, rows) in zip(panels, groups.items(), strict=True):
        panel.set(title=short(str(label)), xlabel="Frequency (π)", ylabel="Relative log amplitude", xlim=(0, 1))
        by_depth(panel, rows, "frequency", "log_amplitude")
    return titled(figure, "Spectrum", models, depth_bar=True)


def _parts(table: pd.DataFrame, models: Models, band: str) -> list[Chart]:
    note = "How much of a map is fine detail, relative to its mean. Attention lowers it, and convolutions raise it."
    shown = "spectrum", "log_amplitude", "Relative log amplitude"
    return [Chart("Spectrum", note, *shown, kind="profile", x="frequency", x_title="Frequency (π)")]


def _answer(table: pd.DataFrame, models: Models) -> list[str]:
    return peaks(_highest(table), "log_amplitude", "log amplitude at the highest frequency", models)


SECTION = Section(_figures, _parts, _answer, lambda *_: [_METHODS], VARIANCE_STUDY)
