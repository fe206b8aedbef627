"""The chart of relative invariance over the layers."""

import pandas as pd

from invariscope.measures.invariance.scores import RELATIVE_INVARIANCE, RELATIVE_NOTE
from invariscope.report.charts import Axis, PageSection
from invariscope.report.curves import LayerCurves, Models, Quantity


def relative_section(rows: pd.DataFrame, models: Models) -> PageSection:
    """Chart these rows of the numeric table `invariance`, for each network and for all together."""
    title = RELATIVE_INVARIANCE.title
    ends = ("relative_low", "relative_high")
    quantity = Quantity("invariance", "relative", Axis(title), "95% interval for new categories", ends=ends)
    curves = LayerCurves(quantity, rows, models)
    figures = curves.family_figures("relative-invariance", title)
    if len(curves.families()) > 1:
        figures.append(curves.joint_figure("relative-invariance", title))
    return PageSection(title, RELATIVE_NOTE, curves.chart_choices(), figures)
