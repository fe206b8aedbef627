"""Feature-map variance in a report."""

import pandas as pd

from invariscope.report.charts import Chart, Figures
from invariscope.report.figures.curves import step_figure
from invariscope.report.sections.base import Models, Section, peaks

VARIANCE_STUDY = "Park, N. and Kim, S. (2022). How Do Vision Transformers Work? ICLR."
_METHODS = (
    "Feature-map variance was the unbiased variance over positions, averaged over channels and images, "
    "without standardising tokens (Park and Kim, 2022)."
)
_CHART = Chart(
    "Feature-map variance", "How much a channel varies over positions.", "variance", "variance", "Variance", alone=True
)


def _figures(table: pd.DataFrame, models: Models, band: str) -> Figures:
    yield "variance", step_figure(table, "variance", models, "Feature-map variance", bottom=0)


def _answer(table: pd.DataFrame, models: Models) -> list[str]:
    return peaks(table, "variance", "feature-map variance", models)


SECTION = Section(_figures, lambda *_: [_CHART], _answer, lambda *_: [_METHODS], VARIANCE_STUDY)
