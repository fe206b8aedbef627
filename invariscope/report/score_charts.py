"""The charts that follow from `Scores`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from invariscope.report.charts import (
    RANKED_MENU,
    Axis,
    ChartChoice,
    ColourScale,
    Curve,
    Figure,
    HeatMap,
    Lines,
    MapAxis,
    PageSection,
    Style,
)
from invariscope.report.curves import LayerCurves, Models, Quantity, chart_choice_of, described, reference_marks
from invariscope.report.styles import GREY, SEQUENTIAL, model_style, short, with_caveats
from invariscope.scores.descriptions import ScoreAxis
from invariscope.scores.ranking import RANKING
from invariscope.scores.scores import Scores, numbered_axis, shares_figure
from invariscope.store.records import WHOLE, Key


def score_sections(groups: Sequence[tuple[Scores, pd.DataFrame]], models: Models) -> list[PageSection]:
    """Chart the scores that fill one table, over the layers and, for a training's checkpoints, over the epochs.

    Args:
        groups: each group's scores, with its rows of the numeric table.
        models: all models of the analysis.
    """
    table = groups[0][0].table
    if axis := numbered_axis(groups[0][0]):
        return [_map_section(groups, axis, models)]
    stem = table.figure or table.name
    chart_choices = []
    figures = []
    trainings = []
    printed = {}
    for scores, rows in groups:
        interval = f"95% interval for {scores.caption.generalises_to}"
        y_axis = Axis(scores.statistic.title)
        quantity = Quantity(table.name, table.value, y_axis, interval, ceiling=scores.statistic.ceiling_column)
        quantity = quantity._replace(ceiling_words=scores.statistic.ceiling_words)
        curves = LayerCurves(quantity, rows, models, scores.caption.references)
        if not curves.kinds(curves.models):  # such as a network's own decisions, which belong to no chosen layer
            continue
        entry = "" if scores.group == WHOLE else scores.group
        when = {axis.title: [label] for axis, label in scores.labels.items()} if len(groups) > 1 else {}
        name, title = (f"{stem}-{entry}", f"{table.title} ({entry})") if entry else (stem, table.title)
        chart_choices += curves.chart_choices(when, entry)
        if not scores.statistic.difference_of:
            trainings.append(curves.training_section(table.title, name, when, entry))
        if scores.caption.is_printed and shares_figure(scores):
            printed[scores.group] = curves
        elif scores.caption.is_printed:
            figures += curves.family_figures(name, title)
            if len(curves.families()) > 1:
                figures.append(curves.joint_figure(name, title))
    note = (
        f"These are {len(printed)} of {len(groups)}. {table.name}.csv has them all."
        if len(printed) < len(groups)
        else ""
    )
    figures += panel_figures(printed, stem, table.title, note)
    sections = [PageSection(table.title, table.note, chart_choices, figures)]
    if trainings:
        over_epochs = [chart_choice for section in trainings for chart_choice in section.chart_choices]
        sections.append(
            replace(trainings[0], chart_choices=over_epochs, figures=[f for t in trainings for f in t.figures])
        )
    return sections


def _map_section(groups: Sequence[tuple[Scores, pd.DataFrame]], along: ScoreAxis, models: Models) -> PageSection:
    """Chart each model's scores as a map of its layers against a numbered axis. Each label on other axes has a map."""
    table = groups[0][0].table
    values = pd.concat([rows[table.value] for _, rows in groups]).dropna()
    scale = ColourScale(groups[0][0].statistic.title, SEQUENTIAL, values.min(), values.max())
    by_other_labels = defaultdict(list)
    for scores, rows in groups:
        others = tuple((axis.title, str(label)) for axis, label in scores.labels.items() if axis != along)
        by_other_labels[others].append(rows.assign(position=scores.labels[along]))
    by_label = {model.label: model for model in models}
    chart_choices = []
    figures = []
    for others, parts in by_other_labels.items():
        entry = ", ".join(label for _, label in others)
        for (label, kind), rows in pd.concat(parts).groupby(["model", "features"], sort=False):
            model = by_label[str(label)]
            layers = rows.sort_values("depth", kind="stable")["layer"].unique().tolist()
            grid = rows.pivot(index="layer", columns="position", values=table.value).loc[layers]
            axes = MapAxis(layers, "Layer"), MapAxis([f"{position:g}" for position in grid], along.title)
            chart = HeatMap("", grid.to_numpy(float), *axes, scale, table=table.name, rows=rows.index.tolist())
            chart_choices.append(
                chart_choice_of(chart, model, str(kind), {title: [text] for title, text in others}, entry)
            )
            if not model.is_control:
                name = "-".join(filter(None, [table.figure or table.name, entry, model.label, str(kind)]))
                title = with_caveats(f"{table.title}: {described(model.label, str(kind), entry)}", [model])
                figures.append(Figure(name, title, [chart]))
    return PageSection(table.title, table.note, chart_choices, figures)


def panel_figures(groups: dict[str, LayerCurves], stem: str, title: str, note: str = "") -> list[Figure]:
    """Make a figure of all models for each kind of features, with a panel for each group, such as each view."""
    figures = []
    for kind in dict.fromkeys(kind for curves in groups.values() for kind in curves.kinds(curves.models)):
        charts = [replace(curves.over_depth(curves.models, kind), title=short(name)) for name, curves in groups.items()]
        charts[0] = replace(charts[0], caption=f"{note} {charts[0].caption}".strip())
        models = [model for curves in groups.values() for model in curves.models]
        figures.append(Figure(f"{stem}-{kind}", with_caveats(described(title, kind), models), charts, columns=4))
    return figures


def ranking_section(groups: Sequence[tuple[Scores, pd.DataFrame]], models: Models) -> PageSection:
    """Chart the models in the order of their held-out scores, with the controls and with chance or the ceiling.

    Args:
        groups: each group's scores, with its rows of the numeric ranking table.
        models: all models of the analysis.
    """
    by_label = {model.label: model for model in models}
    chart_choices = []
    figures = []
    for scores, all_rows in groups:
        if (rows := all_rows.dropna(subset="held_out")).empty:
            continue
        labels = rows["model"].tolist()
        group = str(rows["group"].iloc[0])
        axis = Axis("", -0.5, len(rows) - 0.5, range(len(rows)), labels)
        curves = []
        for position, label in enumerate(labels):
            row = rows.iloc[[position]]
            y, low, high = (row[name].to_numpy(float) for name in ("held_out", "ci_low", "ci_high"))
            style = Style(model_style(by_label[label]).colour, width=1.8, marker="filled")
            style = style._replace(marker="open") if by_label[label].is_control else style
            curves.append(Curve(label, style, np.array([position], float), y, (), low, high, row.index.tolist(), False))
        lines, ranges = reference_marks(scores.caption.references, axis)
        was_chosen = any(map(scores.was_chosen, all_rows["model"]))
        interval = f"95% interval for {scores.caption.generalises_to}"
        y_axis = Axis(f"{scores.statistic.title}, corrected" if was_chosen else scores.statistic.title)
        keys = [Key(*cells) for cells in rows[list(Key._fields)].itertuples(index=False)]
        tops = np.array([scores.cells[key].get(scores.statistic.ceiling_column) for key in keys], float)
        if np.isfinite(tops).any():
            style = Style(GREY, "none", marker="open")
            lines.append(
                Curve(
                    scores.statistic.ceiling_words.capitalize(), style, np.arange(len(tops), dtype=float), tops, labels
                )
            )
        best = "layer and time" if scores.caption.times else "layer"
        notes = [f"Scores are corrected for the choice of each model's best {best}."] if was_chosen else []
        notes += ["Controls have open circles."] if any(by_label[label].is_control for label in labels) else []
        caption = " ".join(notes)
        chart = Lines(
            "", axis, y_axis, [*curves, *lines], RANKING, interval, True, ranges, caption=caption, is_sideways=True
        )
        entry = "" if group == WHOLE else group
        chart_choices.append(
            ChartChoice(
                chart,
                f"All models, ranked for {entry}" if entry else "All models",
                {RANKED_MENU: [group]} if len(groups) > 1 else {},
            )
        )
        title = with_caveats(f"Models in order: {entry}" if entry else "Models in order", models)
        leads_alone = scores is groups[0][0] and sum(each.table == scores.table for each, _ in groups) == 1
        if (scores.caption.is_printed or scores.caption.times) and not numbered_axis(scores):
            figures.append(Figure("ranking" if leads_alone else f"ranking-{entry}", title, [chart]))
    note = "Any choice of a layer was made on other data than those that score it. ranking_pairs.csv says which differ."
    return PageSection("Models in order", note, chart_choices, figures)
