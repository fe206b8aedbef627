"""What each layer explains beyond some simple models: its partial correlation, and the shares of the variance."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from invariscope.analysis.base import Findings, TableReader
from invariscope.analysis.brain_words import AREA
from invariscope.analysis.compare.layer_matches import Match
from invariscope.analysis.compare.match_estimates import MatchEstimator
from invariscope.analysis.compare.options import CompareOptions
from invariscope.analysis.compare.predictors import Predictor
from invariscope.errors import InputError, notify, series, some
from invariscope.io.frames import Row
from invariscope.report.charts import Axis, Curve, Figure, Lines, PageSection, Style
from invariscope.report.curves import Models, chart_choice_of, described
from invariscope.report.styles import GREY, PALETTE, short, with_caveats
from invariscope.representations.collection import Representations
from invariscope.scores.areas import area_in_words
from invariscope.scores.descriptions import ZERO, Caption, ScoreTable, Statistic
from invariscope.scores.scores import Scores
from invariscope.stats.subsets import SubsetScores
from invariscope.store.records import WHOLE, Key

PARTIAL = ScoreTable(
    "partial",
    "Match beyond simple models",
    "The correlation that is left once the simple models are taken out of both the layer's and the brain's distances.",
    columns=(*Key._fields, "depth", "group", "beyond", "score", "ci_low", "ci_high"),
)
PARTITION = "partition"
SHARES = {
    "unique": ("Only the layer", PALETTE[0]),
    "shared": ("Both", PALETTE[5]),
    "others": ("Only the simple models", GREY),
}
"""By its column, the label and the colour of each share."""
_MOST_PRINTED_AREAS = 4


def in_words(predictors: Sequence[Predictor]) -> str:
    """Name all that is taken out, as it follows `beyond`. The clauses that begin with `whether` come last."""
    return series(sorted((short(each.words, 64) for each in predictors), key=lambda words: words.startswith("whether")))


def partial_scores(
    area: str,
    matches: Mapping[Key, Match],
    predictors: Sequence[Predictor],
    estimator: MatchEstimator,
    caption: Caption,
) -> Scores:
    """Give one area's partial scores. `caption` is that of its plain scores."""
    partials = _partials(matches, predictors)
    if not partials:
        raise InputError("--beyond names every layer, so none is left to explain anything beyond them.")
    estimates = estimator.estimates(partials)
    if undefined := [key for key, each in estimates.items() if np.isnan(each.value)]:
        notify(f"These have no partial score, since nothing is left of them or of a subject: {some(undefined)}.")
    name = estimator.options.method_name
    words = f"the partial correlation: {name} once the simple models are taken out of both sides"
    caption = replace(
        caption,
        best_at=f"has its highest partial score for {area_in_words(area)} at",
        references=[ZERO],
        notes=(),
        question=f"What does each model explain of the brain, beyond {in_words(predictors)}?",
    )
    return Scores.of(
        PARTIAL,
        Statistic(f"partial {name}", -1, 1, words=words),
        estimates,
        caption,
        at={AREA: area},
        shared_cells=_beyond_cell(predictors),
        held_out=estimator.held_out(area, estimates, partials),
    )


def share_rows(
    area: str, matches: Mapping[Key, Match], predictors: Sequence[Predictor], layers: Representations
) -> list[Row]:
    """Give one area's rows of the shares of the variance, each averaged over the subjects."""
    rows: list[Row] = []
    for key in _partials(matches, predictors):
        whose = {**key._asdict(), "depth": layers.depths[key[::2]], "group": area, **_beyond_cell(predictors)}
        shares = np.asarray(matches[key].shares).mean(0).tolist()
        rows.append(whose | dict(zip(SHARES, shares, strict=True)))
    return rows


def _partials(matches: Mapping[Key, Match], predictors: Sequence[Predictor]) -> dict[Key, SubsetScores]:
    """Pick the partial scores of the layers that are not themselves taken out."""
    taken_out = {each.key for each in predictors}
    return {key: match.partial for key, match in matches.items() if match.partial and key not in taken_out}


def _beyond_cell(predictors: Sequence[Predictor]) -> dict[str, str]:
    return {"beyond": ", ".join(each.name for each in predictors)}


def shares_found(
    rows: Sequence[Row], predictors: Sequence[Predictor], models: Models, options: CompareOptions
) -> Findings:
    """Give the table of the shares with its charts, and the sentences for the methods."""
    ranked = "ranked " if options.method == "spearman" else ""
    return Findings(
        tables={PARTITION: rows},
        sections=partial(_sections, in_words(predictors), ranked, models),
        methods=[
            f"We also took the partial correlation of each layer's {ranked}distances with each subject's, beyond "
            f"{in_words(predictors)}, by regressing those predictors' {ranked}distances out of both. It was averaged "
            "over the subjects, and its interval and its choice of layers were made as for the plain score.",
            f"The variance of each subject's {ranked}distances was divided into what only the layer, both, and only "
            "those predictors explained, from the R² of three linear regressions. The shares were averaged over the "
            "subjects.",
        ],
    )


def _sections(beyond: str, ranked: str, models: Models, read_table: TableReader) -> list[PageSection]:
    """Chart each network's shares. In print, each model and kind of features has a figure of its areas."""
    table = read_table(PARTITION)
    has_areas = table["group"].nunique() > 1
    y_axis = Axis("Share of the brain's variance")
    chart_choices = []
    figures = []
    for model in models:
        for kind, of_kind in table[table["model"] == model.label].groupby("features", sort=False):
            charts = []
            for area, rows in of_kind.groupby("group", sort=False):
                entry = "" if area == WHOLE else str(area)
                charts.append(_stacked(rows, short(entry), y_axis))
                when = {AREA.title: [entry]} if has_areas else {}
                chart_choices.append(chart_choice_of(charts[-1], model, str(kind), when, entry))
            if not model.is_control:
                rest = f", first {_MOST_PRINTED_AREAS} areas" if len(charts) > _MOST_PRINTED_AREAS else ""
                title = with_caveats(f"{described(model.label, str(kind))}{rest}, beyond {beyond}", [model])
                figures.append(
                    Figure(f"{PARTITION}-{model.label}-{kind}", title, charts[:_MOST_PRINTED_AREAS], columns=2)
                )
    note = f"What the layer and the simple models explain of the brain's {ranked}distances, divided into three shares."
    return [PageSection("Shares of the variance", note, chart_choices, figures)]


def _stacked(rows: pd.DataFrame, title: str, y_axis: Axis) -> Lines:
    """Stack the shares as a bar for each layer. A negative share hangs below 0."""
    names = rows["layer"].tolist()
    axis = Axis("Layer", -0.5, len(names) - 0.5, range(len(names)), names)
    x = (np.arange(len(names))[:, None] + [-0.4, -0.4, 0.4, 0.4]).ravel()
    top = np.zeros(len(names))
    curves = []
    for column, (label, colour) in SHARES.items():
        values = rows[column].fillna(0).to_numpy(float)
        start = np.where(values < 0, 0, top)
        top = top + values.clip(0)
        # The shape runs along the bars' tops and back along their bottoms. Between two bars it has no height.
        upper, lower = np.c_[start, start + values, start + values, start].ravel(), start.repeat(4)
        style = Style(colour, width=0, marker="none", fill=0.85)
        curves.append(Curve(label, style, np.r_[x, x[::-1]], np.r_[upper, lower[::-1]], rows=rows.index.tolist()))
    caption = (
        "A shared part below 0 means that each explains more beside the other." if (rows["shared"] < 0).any() else ""
    )
    return Lines(title, axis, y_axis, curves, PARTITION, caption=caption)
