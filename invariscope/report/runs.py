"""The report of one or several runs."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from invariscope.errors import InputError
from invariscope.io.files import filling, new_folder
from invariscope.report import pages
from invariscope.report.figures.matrices import matrix_figure, stimulus_figure
from invariscope.report.figures.style import save, short, with_file_names
from invariscope.report.methods import citations_of, methods_of
from invariscope.report.sections import SECTIONS
from invariscope.report.shown import ShownModel, gallery_rows, grid_of, joined, shown_models
from invariscope.store.saved import SavedRun

_MATRIX_CELLS = 2_500_000


def report(runs: Sequence[SavedRun], out: Path | None, band: str | None) -> Path:
    """Figures and the page again: in a single run's own folder, unless `out` names another."""
    folder = out or (runs[0].path if len(runs) == 1 else new_folder("reports"))
    own = len(runs) == 1 and folder.resolve() == runs[0].path.resolve()
    if not own and any((folder / name).exists() for name in ("run.json", "compare.json", "unfinished")):
        raise InputError(f"--out: {folder} holds a run or a comparison, whose report would be lost. Choose another.")
    band = band or runs[0].config["band"]
    with filling(folder) as staging:
        for name, figure in run_figures(runs, band):
            save(figure, staging / "figures", name)
        write_run_page(runs, staging, band, ", ".join(run.path.name for run in runs))
    return folder


def run_figures(runs: Sequence[SavedRun], band: str) -> Iterator[tuple[str, Figure]]:
    """Each with a name that is safe for a file. They are drawn one at a time."""
    return with_file_names(_figures(runs, band))


def _figures(runs: Sequence[SavedRun], band: str) -> Iterator[tuple[str, Figure]]:
    for run in {run.info["stimuli"]["digest"]: run for run in runs}.values():
        yield "stimuli", stimulus_figure(run)
    models = shown_models(runs)
    for model in models:
        for kind in [kind for kind in model.info.kinds if kind != "cls"] or model.info.kinds:
            yield f"matrices-{model.label}-{kind}", matrix_figure(model, kind)
    for name, table in _tables(models).items():
        yield from SECTIONS[name].figures(table, models, band)


def _tables(models: Sequence[ShownModel]) -> dict[str, pd.DataFrame]:
    return {name: table for name in SECTIONS if len(table := joined(models, name))}


def write_run_page(runs: Sequence[SavedRun], folder: Path, band: str, title: str) -> None:
    models = shown_models(runs)
    tables = _tables(models)
    charts = [chart for name, table in tables.items() for chart in SECTIONS[name].charts(table, models, band)]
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
        tables={f"{name}.csv": table for name, table in (tables | {"stimuli": runs[0].stimuli}).items()},
    )
    pages.write_page(page, folder)


def summary_of(models: Sequence[ShownModel]) -> str:
    sets = dict.fromkeys(
        f"{len(run.ids):,} images" + (f" in {len(run.categories):,} categories" if run.categories else "")
        for run in (model.results for model in models)
    )
    return f"{', '.join(model.label for model in models)}, on {' and on '.join(sets)}."


def warnings_of(models: Sequence[ShownModel]) -> list[str]:
    warnings = []
    if untrained := [model.label for model in models if model.info.untrained]:
        warnings.append(f"Untrained weights: {', '.join(untrained)}. These show the architecture, and nothing learned.")
    if any(model.results.info["stimuli"]["synthetic"] for model in models):
        warnings.append("Synthetic stimuli: invariscope drew these textures. They are no published study's images.")
    if len({model.results.info["stimuli"]["digest"] for model in models}) > 1:
        warnings.append("These runs used different stimuli, so their curves differ by more than the models.")
    return warnings


def galleries_of(runs: Sequence[SavedRun]) -> list[dict[str, Any]]:
    galleries = []
    for run in {run.info["stimuli"]["digest"]: run for run in runs}.values():
        rows = [
            (name, [(image, pages.picture_url(pixels)) for image, pixels in row]) for name, row in gallery_rows(run)
        ]
        galleries.append({"rows": rows, "shown": sum(len(row) for _, row in rows), "of": len(run.ids)})
    return galleries


def matrices_of(models: Sequence[ShownModel]) -> list[dict[str, Any]]:
    """Large matrices are averaged down, so that the page stays a few megabytes."""
    keys = [(position, key) for position, model in enumerate(models) for key in model.matrix_keys()]
    if not keys:
        return []
    grids = [grid_of(model.results, max(32, min(256, math.isqrt(_MATRIX_CELLS // len(keys))))) for model in models]
    axes = [
        pages.grid(g.names(), g.edges(), [short(name, 24) for name in g.run.categories], g.caption()) for g in grids
    ]
    items = (
        ([model, pages.KIND_NAMES[features], layer], n, grids[n].matrix(models[n].saved_label, features, layer))
        for n, (model, features, layer) in keys
    )
    return [pages.matrices("Correlation matrices", ["Model", "Features", "Layer"], "Pearson r", axes, items)]
