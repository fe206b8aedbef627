"""Dimension in a report."""

import pandas as pd

from invariscope.report.charts import Chart, Figures
from invariscope.report.figures.curves import depth_figure
from invariscope.report.sections.base import Models, Section, peaks
from invariscope.report.shown import curves

_CITATION = (
    "Chun, C., Canatar, A., Chung, S. and Lee, D. (2026). Estimating Dimensionality of Neural Representations from "
    "Finite Samples. ICLR."
)
_METHODS = (
    "Dimension was the participation ratio of the features, centred over images, corrected for the number of images "
    "by unbiased estimates of its two terms (Chun et al., 2026)."
)
_AXIS = "Participation ratio, corrected"
_NOTE = "In how many directions the images differ. The table has the plain ratio too, which cannot pass N − 1."


def _figures(table: pd.DataFrame, models: Models, band: str) -> Figures:
    if (table["corrected"] > 0).any():
        yield "dimension", depth_figure(curves(table, "corrected", ""), models, _AXIS, "", title="Dimension")


def _answer(table: pd.DataFrame, models: Models) -> list[str]:
    return peaks(table, "corrected", "corrected dimension", models)


SECTION = Section(
    _figures,
    lambda *_: [Chart("Dimension", _NOTE, "dimension", "corrected", _AXIS)],
    _answer,
    lambda *_: [_METHODS],
    _CITATION,
)
