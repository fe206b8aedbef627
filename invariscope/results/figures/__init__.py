"""The figures of one or several runs, as matplotlib objects."""

from collections.abc import Iterator, Sequence

from matplotlib.figure import Figure

from invariscope.results.figures.curves import depth_figure, layer_figure, pooled_and_raw_figure, variance_figure
from invariscope.results.figures.matrices import matrix_figure, stimulus_figure
from invariscope.results.figures.style import with_file_names
from invariscope.results.reader import Results
from invariscope.results.views import curves, families, joined, shown_models

BANDS = {"ci": "95% interval", "sem": "± SEM over pairs"}


def run_figures(runs: Sequence[Results], band: str) -> Iterator[tuple[str, Figure]]:
    """Each with a name that is safe for a file. They are drawn one at a time."""
    return with_file_names(_figures(runs, band))


def _figures(runs: Sequence[Results], band: str) -> Iterator[tuple[str, Figure]]:
    for run in {run.info["stimuli"]["digest"]: run for run in runs}.values():
        yield "stimuli", stimulus_figure(run)
    models = shown_models(runs)
    for model in models:
        for kind in [kind for kind in model.info.kinds if kind != "cls"] or model.info.kinds:
            yield f"matrices-{model.label}-{kind}", matrix_figure(model, kind)
    invariance = joined(models, "invariance")
    if len(invariance):
        table = curves(invariance, "mean", band)
        for name, family in families(models).items():
            if (table["model"] == family[-1].label).any():
                yield f"invariance-{name}", layer_figure(table, name, family, "Pair invariance", BANDS[band])
                if {"pooled", "raw"} <= set(family[-1].info.kinds):
                    yield f"pooled-and-raw-{name}", pooled_and_raw_figure(table, name, family, BANDS[band])
        yield "all-models", depth_figure(table, models, "Pair invariance", BANDS[band])
    variance = joined(models, "variance")
    if len(variance):
        yield "variance", variance_figure(variance, models)
