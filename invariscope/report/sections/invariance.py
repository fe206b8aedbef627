"""Pair invariance in a report."""

from typing import Any

import pandas as pd

from invariscope.report import pages
from invariscope.report.figures.curves import depth_figure, layer_figure, pooled_and_raw_figure
from invariscope.report.sections.base import Figures, Models, Section
from invariscope.report.shown import curves, families
from invariscope.store.saved import SavedRun

BANDS = {"ci": "95% interval", "sem": "± SEM over pairs"}
TEXTURE_STUDY = (
    "Du, F. Visual Invariance Analysis of CNNs and ViTs. github.com/dufengtong/visual-invariance-analysis. "
    "The pair-invariance measure is Miguel Angel Nuñez Ochoa's."
)


def _figures(invariance: pd.DataFrame, models: Models, band: str) -> Figures:
    table = curves(invariance, "mean", band)
    for name, family in families(models).items():
        if (table["model"] == family[-1].label).any():
            yield f"invariance-{name}", layer_figure(table, name, family, "Pair invariance", BANDS[band])
            if {"pooled", "raw"} <= set(family[-1].info.kinds):
                yield f"pooled-and-raw-{name}", pooled_and_raw_figure(table, name, family, BANDS[band])
    yield "all-models", depth_figure(table, models, "Pair invariance", BANDS[band])


def _charts(table: pd.DataFrame, models: Models, band: str) -> list[dict[str, Any]]:
    note = f"How much more alike a layer sees images of one category than of two. Shaded: {BANDS[band]}."
    return [
        pages.chart("Invariance", "Pair invariance", note, pages.views_by_kind(curves(table, "mean", band), models))
    ]


def _methods(run: SavedRun, band: str) -> str:
    spread = (
        "Bands are the standard deviation over pairs divided by the root of their number, which understates "
        "the uncertainty, since pairs share categories."
        if band == "sem"
        else "Bands are 95% jackknife intervals, leaving out one category at a time; they need three categories."
    )
    return (
        "The invariance of categories A and B was (R_AA + R_BB) / 2 − R_AB, with R_AA the mean over pairs of "
        "different images of A and R_AB the mean over A × B, averaged over all pairs of categories "
        f"(Du, with the measure of Nuñez Ochoa). {spread}"
    )


SECTION = Section(_figures, _charts, _methods, TEXTURE_STUDY)
