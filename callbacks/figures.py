"""Figures of what a Trainer has measured, or of a saved run."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd
from lightning.pytorch import Callback, LightningModule, Trainer

from invariscope.callbacks.base import Loop, MeasureCallback, measuring
from invariscope.callbacks.loggers import log_figures
from invariscope.callbacks.metric import MetricCallback
from invariscope.callbacks.views import ViewsCallback
from invariscope.config.fields import check
from invariscope.config.options import ReportOptions
from invariscope.errors import notify
from invariscope.io.frames import numeric, table_of_rows
from invariscope.report.charts import Axis, Figure, Lines, PageSection
from invariscope.report.curves import LayerCurves, Quantity, described, layer_curve
from invariscope.report.figures import draw_sections
from invariscope.report.matrices import matrix_section
from invariscope.report.runs import Report
from invariscope.report.styles import DEPTH_KEY, PlotOptions, short, with_caveats
from invariscope.representations.from_runs import numbered
from invariscope.representations.measurements import MeasurementsInMemory
from invariscope.representations.models import MeasuredModel
from invariscope.representations.origins import Origin, StimulusSet
from invariscope.stimuli.datamodule import Loader
from invariscope.store.records import LayerInfo, ModelInfo
from invariscope.store.saved import SavedRun

_MOST_PANELS = 48
_MOST_NAMED_LAYERS = 8
"""Up to so many layers are named in a legend. More are told apart by a scale of depth."""


class FigureCallback(Callback):
    """Draws what the other callbacks of its Trainer have measured, at the end of each validation and test loop.

    In a fit it also draws how each layer moves over the steps. The figures go to each logger that takes them.

    Args:
        results: a saved run, to draw that at the end of a test loop instead.
        band: what the curves' bands show: `ci` or `sem`.
        matrix_range: fixes the matrices' colours, such as (-1, 1).

    Examples:
        >>> from invariscope.callbacks import FigureLogger, VarianceCallback
        >>> trainer = quiet_trainer(VarianceCallback(), FigureCallback())
        >>> trainer.logger = FigureLogger("figures")
        >>> _ = trainer.test(model, data, verbose=False)
    """

    def __init__(
        self, results: SavedRun | None = None, *, band: str = "ci", matrix_range: tuple[float, float] | None = None
    ) -> None:
        options = check(ReportOptions, {"band": band, "matrix_range": matrix_range}, "FigureCallback")
        self._results = results
        self._plot_options = PlotOptions(options.band or "ci", options.matrix_range)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Give a notice if there is no logger to take the figures, or nothing to draw."""
        if not trainer.loggers:
            notify("This Trainer has no logger, so FigureCallback draws nothing. Give it FigureLogger(folder).")
        elif self._results is None and not measuring(trainer):
            notify("This Trainer has no measure's callback, so FigureCallback has nothing to draw.")

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Draw the saved run if one was given, and otherwise what the other callbacks have just measured."""
        if self._results is None:
            self.on_validation_end(trainer, pl_module)
        elif trainer.is_global_zero:
            log_figures(trainer.loggers, draw_sections(Report.of_runs([self._results], self._plot_options).sections))

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Draw what the other callbacks have just measured, and send the figures to the loggers."""
        loops = {each: each.loop for each in measuring(trainer) if each.loop and each.loop.rows is not None}
        if self._results is None and loops and trainer.is_global_zero:
            models = {callback: _as_measured(callback, loop) for callback, loop in loops.items()}
            sections = _sections(models, self._plot_options)
            if trainer.state.fn == "fit":
                sections = itertools.chain(sections, itertools.starmap(_over_steps, models.items()))
            log_figures(trainer.loggers, draw_sections(sections), trainer.global_step)


def _as_measured(callback: MeasureCallback, loop: Loop) -> MeasuredModel:
    """Put one callback's latest results into the form in which the command's figures take a model."""
    frozen = loop.watched.frozen
    design = loop.design
    network = frozen.config.network if frozen else type(loop.watched.network).__name__
    label = callback.name or (frozen.config.label if frozen else network)
    layers = []
    for layer in dict.fromkeys(layer for layer, _ in loop.targets):
        widths = {kind: layer.widths[kind] for target_layer, kind in loop.targets if target_layer == layer and kind}
        layers.append(LayerInfo(layer.name, layer.depth, layer.step, layer.step_from, widths, layer.layout.tokens))
    info = ModelInfo(
        label,
        network,
        bool(frozen and frozen.config.untrained),
        (),
        tuple(layers),
        bool(frozen and frozen.config.source.is_pixel_baseline),
    )
    rows = [{"model": label} | row for row in loop.rows or ()]
    first = next(iter(callback.measure.tables), callback.measure_name)
    tables = {first: table_of_rows(rows, list(rows[0]) if rows else [])}
    tables |= {name: table.assign(model=label) for name, table in callback.further_tables.items()}
    is_synthetic = isinstance(loop.loader, Loader) and loop.loader.data.pixels.stimuli.synthetic
    sheet = callback.sheet if isinstance(callback, ViewsCallback) else None
    stimuli = StimulusSet.of(design.ids, design.categories, design.codes, is_synthetic)
    return MeasuredModel(info, Origin(stimuli), MeasurementsInMemory(tables, callback.arrays, sheet))


def _sections(models: dict[MeasureCallback, MeasuredModel], plot_options: PlotOptions) -> Iterator[PageSection]:
    """Make the same charts as the command. Callbacks of one measure, as of a student and its teacher, share them."""
    by_measure: dict[str, list[MeasuredModel]] = defaultdict(list)
    for callback, model in models.items():
        if isinstance(callback, MetricCallback):
            yield _metric_section(callback.measure_name, model)
        else:
            by_measure[callback.measure_name].append(model)
    with_image_matrices = {model.label for model in models.values() if model.measurements.has_image_matrices}
    for of_measure in by_measure.values():
        distinct = numbered(_with_distinct_labels(of_measure))
        # The matrix of the categories is drawn only where no callback has that of the images.
        mapped = [
            each for each in distinct if each.measurements.has_image_matrices or each.label not in with_image_matrices
        ]
        yield matrix_section(mapped, plot_options, {})
        yield from Report(distinct, plot_options).measure_sections()


def _with_distinct_labels(models: list[MeasuredModel]) -> list[MeasuredModel]:
    """Number the models that share a label, as two callbacks of one measure do for different layers of one network."""
    labels = [model.label for model in models]
    return [
        replace(model, info=replace(model.info, label=f"{model.label} (callback {position})"))
        if labels.count(model.label) > 1
        else model
        for position, model in enumerate(models, 1)
    ]


def _metric_section(name: str, model: MeasuredModel) -> PageSection:
    """Chart a user's metric over the layers. One that gives several numbers has no one curve, and gets no chart."""
    table = numeric(model.measurements.table("metric"))
    if not pd.api.types.is_numeric_dtype(table["value"]):
        return PageSection(name)
    curves = LayerCurves(Quantity(name, "value", Axis(name)), table, [model])
    return PageSection(name, figures=curves.family_figures(name))


def _over_steps(callback: MeasureCallback, model: MeasuredModel) -> PageSection:
    """Chart, for each kind of features, the numbers that a callback has logged in the validation loops of a fit."""
    loops: dict[tuple[Any, ...], list[dict[str, Any]]] = defaultdict(list)
    for row in callback.history:
        if row.get("stage") == "validate":
            loops[row.get("features", ""), row["step"], row["layer"], row["depth"]].append(row)
    points = [
        (*key, panel, value) for key, rows in loops.items() for panel, value in callback.measure.logged(rows).items()
    ]
    table = pd.DataFrame(points, columns=["features", "step", "layer", "depth", "panel", "value"])
    figures = []
    for kind, of_kind in table.sort_values("step", kind="stable").groupby("features", sort=False):
        if of_kind["panel"].nunique() <= _MOST_PANELS:
            charts = [
                _step_chart(str(name), rows, callback.measure_name)
                for name, rows in of_kind.groupby("panel", sort=False)
            ]
            name = "-".join(filter(None, [callback.measure_name, "steps", model.label, str(kind)]))
            figures.append(Figure(name, with_caveats(described(model.label, str(kind)), [model]), charts, columns=4))
    return PageSection(callback.measure_name, figures=figures)


def _step_chart(title: str, rows: pd.DataFrame, measure: str) -> Lines:
    """Chart one logged number over the training steps, with a curve for each layer."""
    curves = [
        layer_curve(str(layer), of_layer["depth"].iloc[0], of_layer["step"].tolist(), of_layer["value"].tolist())
        for layer, of_layer in rows.groupby("layer", sort=False)
    ]
    chart = Lines(short(title), Axis("Training step", is_whole=True), Axis(measure.capitalize()), curves, key=DEPTH_KEY)
    if len(curves) > _MOST_NAMED_LAYERS:
        return chart
    labels = [f"layer {curve.label}" if curve.label.isdigit() else curve.label for curve in curves]
    named = [replace(curve, label=label, is_in_legend=True) for curve, label in zip(curves, labels, strict=True)]
    return replace(chart, curves=named, key=None)
