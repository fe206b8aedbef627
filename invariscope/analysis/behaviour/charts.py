"""The charts of `behaviour` that do not follow from its scores."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from invariscope.io.frames import Row
from invariscope.report.charts import Axis, ChartChoice, Curve, Figure, Lines, PageSection, Picture, Sheet, Style
from invariscope.report.curves import Models, chart_choice_of
from invariscope.report.matrices import icons_of
from invariscope.report.styles import model_style, short, with_caveats
from invariscope.representations.collection import Representations
from invariscope.stats.arrays import Floats, Integers

_N_PICTURES = 8
_MOST_CHARTED_CLASSES = 100


def bias_section(rows: Sequence[Row], models: Models, by: str) -> PageSection:
    """Chart each network's bias on the images of each class, beside people's. The classes are in people's order."""
    title = "Bias for each class"
    table = pd.DataFrame(rows)
    if table.empty or table["class"].nunique() > _MOST_CHARTED_CLASSES:
        return PageSection(title)
    means = table[["people", "bias"]].astype(float).groupby(table["class"], sort=False).mean()
    means = means.sort_values(["people", "bias"])
    names = means.index.tolist()
    curves = []
    if means["people"].notna().any():
        points = np.arange(len(names), dtype=float), means["people"].to_numpy()
        curves.append(Curve("People", Style("#000000", "none", 1.8), *points, names))
    shown = [model for model in models if not model.is_control and (table["model"] == model.label).any()]
    for model in shown:
        own = table[table["model"] == model.label]
        x = np.array([names.index(name) for name in own["class"]], float)
        style = model_style(model)._replace(dash="none")
        counts = [
            f"{name}, from {count} decisions" for name, count in zip(own["class"], own["n_decisions"], strict=True)
        ]
        curves.append(Curve(model.label, style, x, own["bias"].to_numpy(float), counts, rows=own.index.tolist()))
    across = Axis(f"The image's {short(by)}", -0.5, len(names) - 0.5, range(len(names)), names)
    caption = "A class has no point where no decision followed either label." if table["bias"].isna().any() else ""
    chart = Lines("", across, Axis(f"Bias towards {short(by)}", -0.03, 1.03), curves, "bias_by_class", caption=caption)
    note = "Of the decisions that follow one of an image's two labels, the share that follow the first."
    figure = Figure("bias-by-class", with_caveats(title, shown), [chart])
    return PageSection(title, note, [ChartChoice(chart, "All models", {})], [figure])


def disagreement_section(
    layers: Representations,
    images: Integers,
    right: NDArray[Any],
    answers: Mapping[str, NDArray[Any]],
    people: Floats,
    seed: int,
) -> PageSection:
    """Show the images that people get right and a network does not, and those where it is the other way round.

    Args:
        layers: those of the analysis.
        images: the rows in the run of some images. The other arrays have a value for each of them.
        right: the right class.
        answers: each network's decision, by the network's label.
        people: the share of trials in which people were right.
        seed: draws the images that are shown among those that tie.
    """
    icons = icons_of(layers.stimuli)
    chart_choices = []
    figures = []
    can_show = np.isfinite(people) & np.isin(images, list(icons))
    lots = np.random.default_rng(seed).permutation(len(images))
    for model in layers.models:
        if not (model.label in answers and not model.is_control):
            continue
        said = answers[model.label]
        rows = []
        notes = []
        for name, gap in (
            ("People are right", np.where(said != right, people, 0)),
            ("The network is right", np.where(said == right, 1 - people, 0)),
        ):
            ranked = [n for n in np.lexsort((lots, -np.nan_to_num(gap))) if can_show[n] and gap[n] >= 0.5]
            pictures = [
                Picture(f"{right[n]}\npeople: {people[n]:.0%}\nsaid: {said[n]}", icons[images[n]])
                for n in ranked[:_N_PICTURES]
            ]
            rows += [(name, pictures)] if pictures else []
            if len(ranked) > _N_PICTURES and (last := gap[ranked[_N_PICTURES - 1]]) == gap[ranked[_N_PICTURES]]:
                n_tied = np.sum(gap[ranked] == last)
                n_drawn = np.sum(gap[ranked[:_N_PICTURES]] == last)
                notes.append(f"Where {name.lower()}, {n_tied} images tie, of which seed {seed} drew {n_drawn}.")
        if rows:
            if can_show.sum() < np.isfinite(people).sum():
                notes.append("The run kept pictures of only some images.")
            sheet = Sheet("", rows, caption=" ".join(notes))
            chart_choices.append(chart_choice_of(sheet, model, ""))
            title = with_caveats(f"Where {model.label} and people disagree most", [model])
            figures.append(Figure(f"disagreements-{model.label}", title, [sheet]))
    note = (
        "Under each image are the right answer, the share of trials in which people gave it, and what the network said."
    )
    return PageSection("Where a network and people disagree most", note, chart_choices, figures)
