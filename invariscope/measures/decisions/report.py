"""A network's decisions in a report: its accuracy and its consistency, over the levels of each transform."""

import numpy as np
import pandas as pd

from invariscope.config.transforms import ORIGINAL, view_of
from invariscope.errors import series
from invariscope.measures.tolerance.charts import VIEW_MENU, level_axis
from invariscope.measures.tolerance.views import changing_views, middle_views
from invariscope.report.answers import MOST_MODELS, Answer, number
from invariscope.report.charts import Axis, ChartChoice, Curve, Figure, Lines, PageSection
from invariscope.report.curves import Models
from invariscope.report.measure_report import MeasureReport
from invariscope.report.styles import PlotOptions, model_style, short, with_caveats
from invariscope.representations.models import MeasuredModel

_INTERVAL = "95% interval for new images"
_MOST_NAMED_VIEWS = 6
_AGGREGATES = {"mean": "the mean", "sum": "the sum", "max": "the largest"}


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
        present = [model for model in models if (table["model"] == model.label).any()]
        main = [model for model in present if not model.is_control] or present
        return Answer([_in_words(model, table[table["model"] == model.label]) for model in main[:MOST_MODELS]])

    def methods(self, models: Models, plot_options: PlotOptions) -> list[str]:
        """Say how outputs became decisions, for the methods paragraph."""
        sentences = []
        for config in (model.origin.options for model in models if len(model.measurements.table("accuracy"))):
            how = _AGGREGATES[config.get("aggregate", "mean")]
            which = " of the 16 of Geirhos et al. (2018)" if config.get("classes") == "imagenet16" else ""
            sentences.append(
                f"A network's decision was the most probable class{which}, where a class's probability was {how} of "
                "its outputs' softmax probabilities."
                if config.get("classes", "imagenet") != "imagenet"
                else "A network's decision was its most probable output."
            )
        return [
            *dict.fromkeys(sentences),
            "Accuracy had Wilson's 95% interval. Consistency was the share of images whose decision a view left "
            "unchanged (Zhang, 2019).",
        ]

    def citations(self, models: Models) -> list[str]:
        """Also cite the authors of the 16 classes, if those were used."""
        has_theirs = any(model.origin.options.get("classes") == "imagenet16" for model in models)
        return [self.citation, *(["geirhos2018generalisation"] if has_theirs else [])]


def _in_words(model: MeasuredModel, rows: pd.DataFrame) -> str:
    """Say how often one model decides right, and how often its decisions survive some views."""
    original = rows[rows["transform"] == ORIGINAL].iloc[0]
    sentences = []
    if pd.notna(original["accuracy"]):
        sentences.append(
            f"{model.label} decides with an accuracy of {number(original['accuracy'])}, {_INTERVAL} "
            f"{number(original['ci_low'])} to {number(original['ci_high'])}."
        )
    consistency = dict(zip(map(view_of, rows["transform"], rows["level"]), rows["consistency"], strict=True))
    views = middle_views(view for view in changing_views(model.measurements) if view in consistency)
    if parts := [f"{number(consistency[view])} under {view.label}" for view in views[:_MOST_NAMED_VIEWS]]:
        sentences.append(f"The share of the decisions of {model.label} that stay the same is {series(parts)}.")
    return " ".join(sentences) or f"decisions.csv has the decision of {model.label} on each image."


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
        chart_choices.append(ChartChoice(charts[-1], str(transform), {VIEW_MENU: [view.label for view in views]}))
    figures = [Figure(f"{column}-curves", with_caveats(title, models), charts, columns=4)] if charts else []
    return PageSection(title, note, chart_choices, figures)
