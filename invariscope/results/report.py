"""The report of one or several runs."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from invariscope.errors import InputError
from invariscope.results import pages
from invariscope.results.figures import BANDS, run_figures
from invariscope.results.figures.style import save, short
from invariscope.results.files import filling, new_folder
from invariscope.results.methods import citations_of, methods_of
from invariscope.results.reader import Results
from invariscope.results.records import KINDS
from invariscope.results.views import Levels, Shown, curves, gallery_rows, grid_of, joined, shown_models

KIND_NAMES = {"pooled": "pooled features", "raw": "raw features", "cls": "class token"}
_MATRIX_CELLS = 2_500_000


def report(runs: Sequence[Results], out: Path | None, band: str | None) -> Path:
    """Figures and the page again: in a single run's own folder, unless `out` names another."""
    folder = out or (runs[0].path if len(runs) == 1 else new_folder("reports"))
    own = len(runs) == 1 and folder.resolve() == runs[0].path.resolve()
    if not own and any((folder / name).exists() for name in ("run.json", "compare.json", "unfinished")):
        raise InputError(f"--out: {folder} holds a run or a comparison, whose report would be lost. Choose another.")
    band = band or runs[0].config["band"]
    with filling(folder) as staging:
        for name, figure in run_figures(runs, band):
            save(figure, staging / "figures", name)
        write_run_report(runs, staging, band, ", ".join(run.path.name for run in runs))
    return folder


def write_run_report(runs: Sequence[Results], folder: Path, band: str, title: str) -> None:
    models = shown_models(runs)
    invariance, variance = joined(models, "invariance"), joined(models, "variance")
    charts = []
    if len(invariance):
        note = f"How much more alike a layer sees images of one category than of two. Shaded: {BANDS[band]}."
        charts.append(
            pages.chart("Invariance", "Pair invariance", note, views_by_kind(curves(invariance, "mean", band), models))
        )
    if len(variance):
        table = variance.assign(value=variance["variance"], low=np.nan, high=np.nan)
        views = {model.label: pages.view(table, [model]) for model in models if (table["model"] == model.label).any()}
        charts.append(
            pages.chart("Feature-map variance", "Variance", "How much a channel varies over positions.", views)
        )
    tables = {"invariance.csv": invariance, "variance.csv": variance, "stimuli.csv": runs[0].stimuli}
    page = pages.Page(
        title=title,
        summary=summary_of(models),
        warnings=warnings_of(models),
        methods=" ".join(methods_of(run, band) for run in runs),
        citations=list(dict.fromkeys(citation for run in runs for citation in citations_of(run))),
        notices=list(dict.fromkeys(notice for run in runs for notice in run.info["notices"])),
        galleries=galleries_of(runs),
        charts=charts,
        matrices=matrices_of(models),
        tables={name: table for name, table in tables.items() if len(table)},
    )
    pages.write_page(page, folder)


def views_by_kind(
    table: pd.DataFrame, models: Sequence[Shown], levels: Levels | None = None
) -> dict[str, dict[str, Any]]:
    """`pixels` as a control is the baseline in each."""
    baseline = table["model"].isin([model.label for model in models if model.quiet and model.info.network == "pixels"])
    kinds = [kind for kind in KINDS if (table["features"][~baseline] == kind).any()]
    return {
        KIND_NAMES[kind]: pages.view(table[(table["features"] == kind) | baseline], models, levels) for kind in kinds
    }


def summary_of(models: Sequence[Shown]) -> str:
    sets = dict.fromkeys(
        f"{len(run.ids):,} images" + (f" in {len(run.categories):,} categories" if run.categories else "")
        for run in (model.results for model in models)
    )
    return f"{', '.join(model.label for model in models)}, on {' and on '.join(sets)}."


def warnings_of(models: Sequence[Shown]) -> list[str]:
    warnings = []
    if untrained := [model.label for model in models if model.info.untrained]:
        warnings.append(f"Untrained weights: {', '.join(untrained)}. These show the architecture, and nothing learned.")
    if any(model.results.info["stimuli"]["synthetic"] for model in models):
        warnings.append("Synthetic stimuli: invariscope drew these textures. They are no published study's images.")
    if len({model.results.info["stimuli"]["digest"] for model in models}) > 1:
        warnings.append("These runs used different stimuli, so their curves differ by more than the models.")
    return warnings


def galleries_of(runs: Sequence[Results]) -> list[dict[str, Any]]:
    galleries = []
    for run in {run.info["stimuli"]["digest"]: run for run in runs}.values():
        rows = [
            (name, [(image, pages.picture_url(pixels)) for image, pixels in row]) for name, row in gallery_rows(run)
        ]
        galleries.append({"rows": rows, "shown": sum(len(row) for _, row in rows), "of": len(run.ids)})
    return galleries


def matrices_of(models: Sequence[Shown]) -> list[dict[str, Any]]:
    """Large matrices are averaged down, so that the page stays a few megabytes."""
    keys = [(position, key) for position, model in enumerate(models) for key in model.matrix_keys()]
    if not keys:
        return []
    grids = [grid_of(model.results, max(32, min(256, math.isqrt(_MATRIX_CELLS // len(keys))))) for model in models]
    axes = [
        pages.grid(g.names(), g.edges(), [short(name, 24) for name in g.run.categories], g.caption()) for g in grids
    ]
    items = (
        ([model, KIND_NAMES[features], layer], n, grids[n].matrix(models[n].saved_label, features, layer))
        for n, (model, features, layer) in keys
    )
    return [pages.matrices("Correlation matrices", ["Model", "Features", "Layer"], "Pearson r", axes, items)]
