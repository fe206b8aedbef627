"""The charts of tolerance: over views and layers, over depth, over levels, and the pictures behind them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from invariscope.config.transforms import TRANSFORMS, View, view_of
from invariscope.measures.tolerance.scores import per_image
from invariscope.measures.tolerance.views import changing_views, deepest_layer, middle_levels_in_words, middle_views
from invariscope.report.answers import layer_cell
from invariscope.report.charts import (
    Axis,
    ChartChoice,
    ColourScale,
    Curve,
    Figure,
    HeatMap,
    Lines,
    MapAxis,
    PageSection,
    Picture,
    Sheet,
)
from invariscope.report.curves import MOST_BANDS, LayerCurves, Models, Quantity, chart_choice_of, described, layer_curve
from invariscope.report.matrices import icons_of
from invariscope.report.score_charts import panel_figures
from invariscope.report.styles import DEPTH_KEY, SEQUENTIAL, model_style, short, with_caveats
from invariscope.representations.models import MeasuredModel
from invariscope.stats.arrays import Floats
from invariscope.store.records import Key

VIEW_MENU = "View"
_INTERVAL = "95% interval for new images"
_PICTURES_A_ROW = 10


def tolerance_sections(table: pd.DataFrame, models: Models) -> list[PageSection]:
    """Make every chart of tolerance. One menu chooses the view for all of them."""
    views = [view_of(*cells) for cells in zip(table["transform"], table["level"], strict=True)]
    table = table.assign(view=[view.label for view in views])
    by_view = {view: table[table["view"] == view.label] for view in dict.fromkeys(views)}
    return [
        _maps(table, models),
        _over_depth(by_view, models),
        _over_levels(table, models),
        _all_models_over_levels(table, models),
        _geometry(by_view, models),
        _extreme_images(models),
        _views(models),
    ]


def _parts(table: pd.DataFrame, models: Models) -> Iterator[tuple[MeasuredModel, str, pd.DataFrame]]:
    """Yield each model with each of its kinds of features, and their rows."""
    for model in models:
        for kind, rows in table[table["model"] == model.label].groupby("features", sort=False):
            yield model, str(kind), rows


def _by_transform(views: Sequence[View]) -> dict[str, list[View]]:
    """Group views by their transform."""
    groups = defaultdict(list)
    for view in views:
        groups[view.transform].append(view)
    return groups


def _maps(table: pd.DataFrame, models: Models) -> PageSection:
    """Chart each model's tolerance as a map, with a row for each view and a column for each layer."""
    chart_choices = []
    figures = []
    for model, kind, rows in _parts(table, models):
        views = rows.drop_duplicates("view")
        layers = rows["layer"].unique().tolist()
        values = rows.pivot(index="view", columns="layer", values="tolerance").loc[views["view"], layers]
        edges = [*np.flatnonzero(~views["transform"].duplicated()).tolist(), len(views)]
        axes = MapAxis(views["view"].tolist(), edges=edges), MapAxis(layers, "Layer")
        scale = ColourScale("Tolerance", SEQUENTIAL, 0, 1)
        chart = HeatMap("", values.to_numpy(float), *axes, scale, table="tolerance", rows=rows.index.tolist())
        chart_choices.append(chart_choice_of(chart, model, kind))
        if not model.is_control:
            title = with_caveats(described(model.label, kind), [model])
            figures.append(Figure(f"tolerance-{model.label}-{kind}", title, [chart]))
    note = "At 1, a view looks just like its image to the layer. At 0, it is no more like that image than like another."
    return PageSection("Tolerance to each view", note, chart_choices, figures)


def _over_depth(by_view: dict[View, pd.DataFrame], models: Models) -> PageSection:
    """Chart the tolerance to each view over the layers. In print, each transform is shown at its middle level."""
    quantity = Quantity("tolerance", "tolerance", Axis("Tolerance"), _INTERVAL)
    curves = {view: LayerCurves(quantity, rows, models) for view, rows in by_view.items()}
    chart_choices = [
        each
        for view, view_curves in curves.items()
        for each in view_curves.chart_choices({VIEW_MENU: [view.label]}, view.label)
    ]
    changing = {view for model in models for view in changing_views(model.measurements)}
    printed = {view.label: curves[view] for view in middle_views(view for view in curves if view in changing)}
    figures = panel_figures(printed, "tolerance-all-models", "Tolerance", middle_levels_in_words(changing))
    return PageSection("Tolerance over depth", "This shows the view that is chosen at the top.", chart_choices, figures)


def _geometry(by_view: dict[View, pd.DataFrame], models: Models) -> PageSection:
    """Chart, for each view, how well the layers keep the relations between images."""
    quantity = Quantity("tolerance", "geometry", Axis("Geometry (Pearson r)"))
    chart_choices = []
    for view, rows in by_view.items():
        chart_choices += LayerCurves(quantity, rows, models).chart_choices({VIEW_MENU: [view.label]}, view.label)
    note = (
        "Whether the images keep their relations under the view. Where this is high and tolerance is low, the layer "
        "moves with the image."
    )
    return PageSection("Geometry", note, chart_choices)


def _over_levels(table: pd.DataFrame, models: Models) -> PageSection:
    """Chart each transform over its levels, with a curve for each layer."""
    chart_choices = []
    figures = []
    for model, kind, rows in _parts(table, models):
        charts = []
        for transform, of_transform in rows.groupby("transform", sort=False):
            charts.append(_level_chart(str(transform), of_transform))
            chart_choices.append(
                chart_choice_of(
                    charts[-1], model, kind, {VIEW_MENU: list(of_transform["view"].unique())}, charts[-1].title
                )
            )
        if not model.is_control:
            title = with_caveats(described(model.label, kind), [model])
            figures.append(Figure(f"tolerance-curves-{model.label}-{kind}", title, charts, columns=4))
    note = "This shows the chosen view's transform. Each layer's curve passes through 1 where the image is unchanged."
    return PageSection("Tolerance over the levels", note, chart_choices, figures)


def _all_models_over_levels(table: pd.DataFrame, models: Models) -> PageSection:
    """Chart each transform over its levels, with a curve for each model, at the layer that the answer speaks of."""
    keys = {model: deepest_layer(model) for model in models if model.keys()}
    deepest = table[pd.MultiIndex.from_frame(table[list(Key._fields)]).isin(list(keys.values()))]
    has_bars = sum(not model.is_control for model in keys) > MOST_BANDS
    caption = "Each model is shown at its deepest measured layer."
    charts = []
    chart_choices = []
    for transform, rows in deepest.groupby("transform", sort=False):
        axis, views = level_axis([view_of(str(transform), level) for level in rows["level"].unique()])
        curves = [
            _over_levels_of(model, key, own, views)
            for model, key in keys.items()
            if len(own := rows[rows["model"] == model.label])
        ]
        charts.append(
            Lines(
                short(str(transform)),
                axis,
                Axis("Tolerance"),
                curves,
                "tolerance",
                _INTERVAL,
                has_bars,
                caption=caption,
            )
        )
        chart_choices.append(
            ChartChoice(charts[-1], f"All models, {transform}", {VIEW_MENU: list(rows["view"].unique())})
        )
    title = "Tolerance of all models over the levels"
    figures = [Figure("tolerance-levels-all-models", with_caveats(title, models), charts, columns=4)] if charts else []
    return PageSection(title, "This shows the chosen view's transform.", chart_choices, figures)


def _over_levels_of(model: MeasuredModel, key: Key, rows: pd.DataFrame, views: Sequence[View]) -> Curve:
    """Make one model's curve along these views. It passes through 1 at the one that leaves the image as it is."""
    measured = map(view_of, rows["transform"], rows["level"])
    values = dict(zip(measured, rows[["tolerance", "ci_low", "ci_high"]].to_numpy(float), strict=True))
    values = {view: np.ones(3) for view in views if view.is_neutral} | values
    x = [position for position, view in enumerate(views) if view in values]
    y, low, high = np.transpose([values[views[position]] for position in x])
    label = model.label if model.info.is_pixel_baseline else f"{model.label}, {layer_cell(key)}"
    names = [views[position].level_label for position in x]
    ends: tuple[Floats | None, Floats | None] = (None, None) if model.is_control else (low, high)
    return Curve(label, model_style(model, key.features), np.array(x, float), y, names, *ends, rows=rows.index.tolist())


def level_axis(views: Sequence[View]) -> tuple[Axis, list[View]]:
    """Make an axis over the levels of one transform, and list the view at each tick.

    The levels are evenly spaced, and include the one that leaves the image as it is.
    """
    transform = views[0].transform
    if views[0].level is None:
        title = ""
        ticks = [View("", None), views[0]]
        labels = ["original", transform]
    else:
        levels = sorted({TRANSFORMS[transform].neutral, *(view.level or 0 for view in views)})
        title = TRANSFORMS[transform].unit
        ticks = [View(transform, level) for level in levels]
        labels = [view.level_label for view in ticks]
    title = title[:1].upper() + title[1:] if title.isascii() else title
    return Axis(title, -0.3, len(ticks) - 0.7, range(len(ticks)), labels), ticks


def _level_chart(transform: str, rows: pd.DataFrame) -> Lines:
    """Chart one transform over its levels, with a curve for each layer."""
    axis, views = level_axis([view_of(transform, level) for level in rows["level"].unique()])
    curves = []
    for layer, of_layer in rows.groupby("layer", sort=False):
        measured = {
            view_of(transform, level): r for level, r in zip(of_layer["level"], of_layer["tolerance"], strict=True)
        }
        values = [measured.get(view, 1) for view in views]
        depth = of_layer["depth"].iloc[0]
        curves.append(layer_curve(str(layer), depth, axis.ticks, values, axis.labels, of_layer.index.tolist()))
    return Lines(short(transform), axis, Axis("Tolerance"), curves, "tolerance", key=DEPTH_KEY)


def _views(models: Models) -> PageSection:
    """Show the first image under each view, a transform to a row. A sheet that models share is printed once."""
    chart_choices = []
    figures = []
    sheets = {}
    printed = set()
    for model in models:
        pictures = model.measurements.view_pictures()
        if (content := pictures.tobytes()) not in sheets:
            original = Picture("original", pictures[0])
            rows = dict[str, list[Picture]]()
            for view, pixels in zip(model.measurements.views, pictures[1:], strict=True):
                row = rows.setdefault("" if view.level is None else view.transform, [original])
                row.append(Picture(view.level_label or view.transform, pixels))
            starts = ((name, row, start) for name, row in rows.items() for start in range(0, len(row), _PICTURES_A_ROW))
            sheets[content] = Sheet("", [(name, row[start : start + _PICTURES_A_ROW]) for name, row, start in starts])
        chart_choices.append(chart_choice_of(sheets[content], model, ""))
        if not model.is_control and content not in printed:
            printed.add(content)
            title = f"One image, as {short(model.label)} saw it"
            figures.append(Figure(f"views-{model.label}", title, [sheets[content]]))
    return PageSection("Views", "One image, as the model saw it.", chart_choices, figures)


def _extreme_images(models: Models) -> PageSection:
    """Show the images whose tolerance to each transform is least and greatest, at each model's last layer."""
    chart_choices = []
    for model in models:
        if not model.stimuli.has_pictures:
            continue
        icons = icons_of(model.stimuli)
        ids = model.stimuli.ids
        views = model.measurements.views
        changing = changing_views(model.measurements)
        for kind in model.info.kinds:
            layer = model.info.layers_with(kind)[-1].name
            values = per_image(model, Key(model.label, kind, layer))
            for transform, transform_views in _by_transform(views).items():
                if not (counted := [views.index(view) for view in transform_views if view in changing]):
                    continue
                tolerance = values.per_image(counted)
                ends = values.extremes([views.index(view) for view in transform_views])
                rows = [
                    (f"{word} tolerant", [Picture(f"{ids[row]}\n{tolerance[row]:.2f}", icons[row]) for row in end])
                    for word, end in zip(("Least", "Most"), ends, strict=True)
                ]
                when = {VIEW_MENU: [view.label for view in transform_views]}
                chart_choices.append(chart_choice_of(Sheet("", rows), model, kind, when, f"{layer}, {transform}"))
    note = "A number is the image's tolerance at the deepest measured layer, averaged over this transform's levels."
    return PageSection("Least and most tolerant images", note, chart_choices)
