"""A network's decisions in a report: its accuracy and its consistency, over the levels of each transform."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from invariscope.config.transforms import ORIGINAL, View, view_of
from invariscope.measures.decisions.decided import citations_of_classes, decisions_in_words, has_decisions
from invariscope.measures.tolerance.charts import VIEW_MENU, level_axis
from invariscope.measures.tolerance.views import changing_views, middle_views
from invariscope.report.answers import Answer, Question, main_models, name_of, number, value_and_interval
from invariscope.report.charts import Axis, ChartChoice, Curve, Figure, Lines, PageSection
from invariscope.report.curves import Models
from invariscope.report.measure_report import MeasureReport
from invariscope.report.styles import PlotOptions, model_style, short, with_caveats
from invariscope.representations.models import MeasuredModel

_INTERVAL = "95% interval for new images"
_MOST_NAMED_VIEWS = 3


class DecisionsReport(MeasureReport):
    """Shows how often each network decides right, and how often a view changes its mind."""

    table = "accuracy"
    citation = "zhang2019making"
    leads_answer = True

    def sections(self, table: pd.DataFrame, models: Models, plot_options: PlotOptions) -> list[PageSection]:
        """Chart the accuracy of each model, and both the accuracy and the consistency over each transform's levels."""
        models = [model for model in models if (table["model"] == model.label).any()]
        consistency = "The share of images whose decision is still that of the original."
        sections = [_over_levels(table, models, "consistency", consistency)]
        if table["accuracy"].notna().any():
            accuracy = "The share of images whose decision is their category."
            sections[:0] = [_of_originals(table, models, accuracy), _over_levels(table, models, "accuracy", accuracy)]
        return sections

    def answer(self, table: pd.DataFrame, models: Models) -> Answer:
        """Give each model's accuracy, and its consistency at the middle level of each transform."""
        main = main_models([model for model in models if (table["model"] == model.label).any()])
        views = middle_views(changing_views(main[0].measurements))[:_MOST_NAMED_VIEWS]
        originals = table[table["transform"] == ORIGINAL].set_index("model")
        main.sort(key=lambda model: -originals["accuracy"].astype(float).fillna(-1)[model.label])
        rows = [_row(model, table[table["model"] == model.label], views) for model in main]
        if not any(cell for row in rows for cell in row[1:]):
            return Answer(remarks=["decisions.csv has each model's decision on each image."])
        sentences = []
        if pd.notna(originals["accuracy"][main[0].label]):
            n_categories = len(main[0].stimuli.categories)
            sentences.append(
                f"{name_of(main[0])} is right on {rows[0][1]} images, where guessing among the {n_categories} "
                f"categories would give an accuracy of {number(1 / n_categories)}."
            )
            sentences.append("Intervals are for new images.")
        if views:
            sentences.append(
                "The later columns have the share of decisions that stay the same, at each transform's middle level."
            )
        header = ["model", "right", "accuracy", "95% interval", *(f"same after {view.label}" for view in views)]
        return Answer([Question.of("How does each network decide?", header, rows, sentences, "accuracy.csv")])

    def methods(self, models: Models) -> list[str]:
        """Say how outputs became decisions, and what consistency is if there were views."""
        sentences = decisions_in_words(models)
        if any(model.measurements.views for model in models if has_decisions(model)):
            sentences.append("Consistency was the share of images whose decision a view left unchanged (Zhang, 2019).")
        return sentences

    def statistics_methods(self, models: Models, plot_options: PlotOptions) -> list[str]:
        """Name the interval of the accuracy, if any model has one."""
        tables = [model.measurements.table("accuracy") for model in models if has_decisions(model)]
        return ["Accuracy had Wilson's 95% interval."] if any(each["accuracy"].notna().any() for each in tables) else []

    def citations(self, models: Models) -> list[str]:
        """Cite the source of consistency if there were views, and the authors of the 16 classes if those were used."""
        has_views = any(model.measurements.views for model in models if has_decisions(model))
        return [*([self.citation] if has_views else []), *citations_of_classes(models)]


def _row(model: MeasuredModel, rows: pd.DataFrame, views: Sequence[View]) -> list[str]:
    """Make one model's row of the answer's table."""
    original = rows[rows["transform"] == ORIGINAL].iloc[0]
    accuracy = ["", "", ""]
    if pd.notna(original["accuracy"]):
        count = f"{round(original['accuracy'] * original['n_images']):,} of {int(original['n_images']):,}"
        accuracy = [count, *value_and_interval(original["accuracy"], original["ci_low"], original["ci_high"])]
    consistency = dict(zip(map(view_of, rows["transform"], rows["level"]), rows["consistency"], strict=True))
    return [name_of(model), *accuracy, *(number(consistency[view]) if view in consistency else "" for view in views)]


def _of_originals(table: pd.DataFrame, models: Models, note: str) -> PageSection:
    """Chart each model's accuracy on the images as they are."""
    curves = []
    labels = [model.label for model in models]
    for position, model in enumerate(models):
        row = table[(table["model"] == model.label) & (table["transform"] == ORIGINAL)]
        y, low, high = (row[name].to_numpy(float) for name in ("accuracy", "ci_low", "ci_high"))
        style = model_style(model)._replace(width=1.8, marker="open" if model.is_control else "filled")
        curves.append(Curve(model.label, style, np.array([position], float), y, (), low, high, list(row.index), False))
    across = Axis("", -0.5, len(models) - 0.5, range(len(models)), labels)
    chart = Lines("", across, Axis("Accuracy", -0.02, 1.02), curves, "accuracy", _INTERVAL, has_bars=True)
    figure = Figure("accuracy", with_caveats("Accuracy", models), [chart])
    return PageSection("Accuracy", note, [ChartChoice(chart, "All models", {})], [figure])


def _over_levels(table: pd.DataFrame, models: Models, column: str, note: str) -> PageSection:
    """Chart accuracy or consistency over the levels of each transform, with a curve for each model."""
    chart_choices = []
    charts = []
    title = f"{column.capitalize()} over the levels"
    for transform, of_transform in table[table["transform"] != ORIGINAL].groupby("transform", sort=False):
        views = [view_of(str(transform), level) for level in of_transform["level"].unique()]
        axis, ticks = level_axis(views)
        curves = []
        for model in models:
            if not (of_transform["model"] == model.label).any():
                continue
            own = table[(table["model"] == model.label) & table["transform"].isin([ORIGINAL, transform])]
            by_view = dict(zip(map(view_of, own["transform"], own["level"]), own.index, strict=True))
            # A tick that no model was shown is the level that leaves the image as it is.
            places = [by_view.get(view) if view in views else by_view[view_of(ORIGINAL, None)] for view in ticks]
            x = [n for n, place in enumerate(places) if place is not None]
            rows = own.loc[[places[n] for n in x]]
            has_interval = column == "accuracy" and not model.is_control
            low, high = (rows[end].to_numpy(float) if has_interval else None for end in ("ci_low", "ci_high"))
            points = np.array(x, float), rows[column].to_numpy(float), [axis.labels[n] for n in x]
            curves.append(Curve(model.label, model_style(model), *points, low, high, list(rows.index)))
        interval = _INTERVAL if any(curve.low is not None for curve in curves) else ""
        down = Axis(column.capitalize(), -0.02, 1.02)
        charts.append(Lines(short(str(transform)), axis, down, curves, "accuracy", interval))
        chart_choices.append(
            ChartChoice(charts[-1], f"All models, {transform}", {VIEW_MENU: [view.label for view in views]})
        )
    figures = [Figure(f"{column}-curves", with_caveats(title, models), charts, columns=4)] if charts else []
    return PageSection(title, note, chart_choices, figures)
