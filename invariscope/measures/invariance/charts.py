"""The charts of pair invariance and of relative invariance over the layers."""

from collections.abc import Sequence

import pandas as pd

from invariscope.measures.invariance.scores import INVARIANCE_TABLE, PAIR_INVARIANCE, RELATIVE_INVARIANCE, RELATIVE_NOTE
from invariscope.report.charts import Axis, PageSection
from invariscope.report.curves import LayerCurves, Models, Quantity
from invariscope.scores.descriptions import Reference

_FOR_NEW_CATEGORIES = "95% interval for new categories"


def invariance_section(rows: pd.DataFrame, models: Models, references: Sequence[Reference]) -> PageSection:
    """Chart the pair invariance in these rows of the numeric table `invariance`, beside some references."""
    quantity = Quantity("invariance", "mean", Axis(PAIR_INVARIANCE.title), _FOR_NEW_CATEGORIES)
    return _over_layers(
        LayerCurves(quantity, rows, models, references), "invariance", "Invariance", INVARIANCE_TABLE.note
    )


def relative_section(rows: pd.DataFrame, models: Models, references: Sequence[Reference] = ()) -> PageSection:
    """Chart the relative invariance in these rows of the numeric table `invariance`, beside some references."""
    title = RELATIVE_INVARIANCE.title
    quantity = Quantity(
        "invariance", "relative", Axis(title), _FOR_NEW_CATEGORIES, ends=("relative_low", "relative_high")
    )
    return _over_layers(LayerCurves(quantity, rows, models, references), "relative-invariance", title, RELATIVE_NOTE)


def _over_layers(curves: LayerCurves, stem: str, title: str, note: str) -> PageSection:
    """Make a figure for each network, and one of all if there are several."""
    figures = curves.family_figures(stem, title)
    if len(curves.families()) > 1:
        figures.append(curves.joint_figure(stem, title))
    return PageSection(title, note, curves.chart_choices(), figures)
