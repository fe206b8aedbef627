"""The answer of `behaviour`, and those of its charts that do not follow from its scores."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from invariscope.errors import series
from invariscope.io.frames import Row
from invariscope.measures.decisions.decided import DECISIONS
from invariscope.report.answers import MOST_MODELS, gap_in_words, main_and_rivals, number, place
from invariscope.report.charts import Axis, Curve, Figure, Lines, Picture, Sheet, Style, Topic, Variant
from invariscope.report.curves import Models, variant_of
from invariscope.report.matrices import icons_of
from invariscope.report.styles import model_style, short, with_caveats
from invariscope.representations.collection import Representations
from invariscope.scores.descriptions import ScoreAxis
from invariscope.scores.ranking import Ranking
from invariscope.scores.scores import Scores
from invariscope.stats.arrays import Floats, Integers
from invariscope.store.records import Key

STATISTIC = ScoreAxis("statistic", "Statistic")
_N_PICTURES = 8
_MOST_CHARTED_CLASSES = 100

ByName = Mapping[str, Scores]
"""Holds the scores of the networks' own decisions, or those of the read-outs, by the name of their statistic."""


def answer_of(scores: Sequence[Scores], models: Models, by: str, conflict: str | None, held_out: str) -> list[str]:
    """Say how each network decides beside people, and then at which layer a read-out is most like them."""
    defined = [
        each
        for each in scores
        if each.labels[STATISTIC] != "kappa" or np.isfinite(list(each.signed_scores.values())).any()
    ]
    own = {each.labels[STATISTIC]: each for each in defined if next(iter(each.estimates)).features == DECISIONS}
    read_out = {each.labels[STATISTIC]: each for each in defined if next(iter(each.estimates)).features != DECISIONS}
    sentences = [*_of_decisions(own, models, by, conflict), *_of_read_outs(read_out, models, by)]
    if len(defined) < len(scores):
        sentences.append("Error consistency (κ) is undefined where neither the model nor a subject ever errs.")
    if read_out:
        sentences.append(
            f"The read-outs are scored on held-out data: {held_out}. A read-out is told the right answers for "
            "other images, so compare layers with each other, and not with a network's own decisions."
        )
    return sentences


def _in_order(by_name: ByName, models: Models) -> Iterator[tuple[Ranking, int, str]]:
    """Yield the best few models' places in the ranking by κ or else accuracy, each with a sentence on its rivals."""
    if not by_name:
        return
    scores = by_name.get("kappa", by_name["accuracy"])
    ranking = Ranking.of(scores, models)
    labels = [standing.best.model for standing in ranking.standings]
    for label, rivals in list(main_and_rivals(ranking, models).items())[:MOST_MODELS]:
        gaps = [gap_in_words(gap, models) for rival in rivals if (gap := ranking.gap(label, rival))]
        yield ranking, labels.index(label), f"In {scores.statistic.name}, {label} {series(gaps)}." if gaps else ""


def _with_interval(value: float, low: float | None, high: float | None, scores: Scores) -> str:
    """Write a value, and its interval if it has one."""
    if low is None or high is None or np.isnan(value):
        return "undefined" if np.isnan(value) else number(value)
    return f"{number(value)} (95% interval for {scores.caption.generalises_to} {number(low)} to {number(high)})"


def _beside_people(scores: Scores, key: Key, whose: str = "people's") -> str:
    """Write one observer's value with its interval, and people's own if it is known."""
    people = scores.cells[key]["people"]
    return _with_interval(*scores.interval(key), scores) + (
        "" if people is None else f", and {whose} is {number(people)}"
    )


def _of_decisions(by_name: ByName, models: Models, by: str, conflict: str | None) -> Iterator[str]:
    """Yield a paragraph on each network's own decisions."""
    for ranking, position, comparison in _in_order(by_name, models):
        key = ranking.standings[position].best
        sentences = [f"The accuracy of {key.model} is {_beside_people(by_name['accuracy'], key)}."]
        if kappa := by_name.get("kappa"):
            sentences += [
                f"Its error consistency (κ) with people is {_beside_people(kappa, key, 'that between people')}.",
                f"Its accuracy allows a κ of at most {number(kappa.cells[key]['kappa_max'])}.",
            ]
        if bias := by_name.get("bias"):
            sentences.append(f"Its bias towards {by}, against {conflict}, is {_beside_people(bias, key)}.")
        yield " ".join(filter(None, [*sentences, comparison]))


def _of_read_outs(by_name: ByName, models: Models, by: str) -> Iterator[str]:
    """Yield a paragraph on each model's best layer."""
    for ranking, position, comparison in _in_order(by_name, models):
        key, score, held_out, low, high = ranking.standings[position]
        accuracy, kappa = by_name["accuracy"], by_name.get("kappa")
        sentences = [f"A read-out of {key.model} is most accurate at {place(key)}, with {number(score)}."]
        if kappa:
            sentences = [
                f"A read-out of {key.model} errs most like people at {place(key)}, with κ = {number(score)}. Its "
                f"accuracy there is {number(accuracy.estimates[key].value)}, which allows at most "
                f"{number(kappa.cells[key]['kappa_max'])}."
            ]
        if bias := by_name.get("bias"):
            sentences.append(f"Its bias towards {by} there is {_beside_people(bias, key)}.")
        if held_out is None:
            sentences.append("That layer was picked on these same data, which biases its value upward.")
        else:
            value = _with_interval(held_out, low, high, kappa or accuracy)
            sentences.append(f"With the layer chosen on other data, {'κ' if kappa else 'the accuracy'} is {value}.")
        yield " ".join(filter(None, [*sentences, comparison]))


def bias_topic(rows: Sequence[Row], models: Models, by: str) -> Topic:
    """Chart each network's bias on the images of each class, beside people's. The classes are in people's order."""
    title, table = "Bias for each class", pd.DataFrame(rows)
    if table.empty or table["class"].nunique() > _MOST_CHARTED_CLASSES:
        return Topic(title)
    means = table[["people", "bias"]].astype(float).groupby(table["class"], sort=False).mean()
    means = means.sort_values(["people", "bias"])
    names, curves = means.index.tolist(), []
    if means["people"].notna().any():
        points = np.arange(len(names), dtype=float), means["people"].to_numpy()
        curves.append(Curve("People", Style("#000000", "none", 1.8), *points, names))
    shown = [model for model in models if not model.is_control and (table["model"] == model.label).any()]
    for model in shown:
        own = table[table["model"] == model.label]
        x, style = (
            np.array([names.index(name) for name in own["class"]], float),
            model_style(model)._replace(dash="none"),
        )
        counts = [
            f"{name}, from {count} decisions" for name, count in zip(own["class"], own["n_decisions"], strict=True)
        ]
        curves.append(Curve(model.label, style, x, own["bias"].to_numpy(float), counts, rows=own.index.tolist()))
    across = Axis(f"The image's {short(by)}", -0.5, len(names) - 0.5, range(len(names)), names)
    caption = "A class has no point where no decision followed either label." if table["bias"].isna().any() else ""
    chart = Lines("", across, Axis(f"Bias towards {short(by)}", -0.03, 1.03), curves, "bias_by_class", caption=caption)
    note = "Of the decisions that follow one of an image's two labels, the share that follow the first."
    figure = Figure("bias-by-class", with_caveats(title, shown), [chart])
    return Topic(title, note, [Variant(chart, "All models", {})], [figure])


def disagreement_topic(
    layers: Representations, images: Integers, right: NDArray[Any], answers: Mapping[str, NDArray[Any]], people: Floats
) -> Topic:
    """Show the images that people get right and a network does not, and those where it is the other way round.

    Args:
        layers: those of the analysis.
        images: the rows in the run of some images. The other arrays have a value for each of them.
        right: the right class.
        answers: each network's decision, by the network's label.
        people: the share of trials in which people were right.
    """
    icons, variants, figures = icons_of(layers.stimuli), [], []
    can_show = np.isfinite(people) & np.isin(images, list(icons))
    for model in (model for model in layers.models if model.label in answers and not model.is_control):
        said, rows = answers[model.label], []
        for name, gap in (
            ("People are right", np.where(said != right, people, 0)),
            ("The network is right", np.where(said == right, 1 - people, 0)),
        ):
            ranked = [n for n in np.argsort(-np.nan_to_num(gap), kind="stable") if can_show[n] and gap[n] >= 0.5]
            pictures = [
                Picture(f"{right[n]}\npeople: {people[n]:.0%}\nsaid: {said[n]}", icons[images[n]])
                for n in ranked[:_N_PICTURES]
            ]
            rows += [(name, pictures)] if pictures else []
        if rows:
            caption = (
                "" if can_show.sum() == np.isfinite(people).sum() else "The run kept pictures of only some images."
            )
            sheet = Sheet("", rows, caption=caption)
            variants.append(variant_of(sheet, model, ""))
            title = with_caveats(f"Where {model.label} and people disagree most", [model])
            figures.append(Figure(f"disagreements-{model.label}", title, [sheet]))
    note = (
        "Under each image are the right answer, the share of trials in which people gave it, and what the network said."
    )
    return Topic("Where a network and people disagree most", note, variants, figures)
