"""Feature-map variance in a report."""

from typing import Any

import numpy as np
import pandas as pd

from invariscope.report import pages
from invariscope.report.figures.curves import step_figure
from invariscope.report.sections.base import Figures, Models, Section

VARIANCE_STUDY = "Park, N. and Kim, S. (2022). How Do Vision Transformers Work? ICLR."
_METHODS = (
    "Feature-map variance was the unbiased variance over positions, averaged over channels and images, "
    "without standardising tokens (Park and Kim, 2022)."
)


def _figures(table: pd.DataFrame, models: Models, band: str) -> Figures:
    yield "variance", step_figure(table, "variance", models, "Feature-map variance", bottom=0)


def _charts(table: pd.DataFrame, models: Models, band: str) -> list[dict[str, Any]]:
    table = table.assign(value=table["variance"], low=np.nan, high=np.nan)
    views = {model.label: pages.view(table, [model]) for model in models if (table["model"] == model.label).any()}
    return [pages.chart("Feature-map variance", "Variance", "How much a channel varies over positions.", views)]


SECTION = Section(_figures, _charts, lambda run, band: _METHODS, VARIANCE_STUDY)
