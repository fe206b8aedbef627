"""The page of `metamers`: its answer, its sheets, and how well each judge recognises the pictures."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from invariscope.engine.synthesis import MATCHED_BELOW
from invariscope.errors import series
from invariscope.io.frames import numeric
from invariscope.report.answers import Answer, Question, layer_cell, layer_in_words, name_of, number
from invariscope.report.charts import Axis, Figure, PageSection, Picture, Sheet
from invariscope.report.curves import LayerCurves, Models, Quantity, chart_choice_of, described
from invariscope.report.methods import methods_of
from invariscope.report.page import Page
from invariscope.report.styles import with_caveats
from invariscope.scores.descriptions import Reference
from invariscope.store.records import Key

_MOST_ROWS = 16
_MOST_PICTURE_BYTES = 20_000_000
"""The sheets get fewer rows if their pictures, which are kept exactly, would take more than this."""


def page_of(
    models: Models,
    tables: Mapping[str, pd.DataFrame],
    folder: Path,
    how_grown: Sequence[str],
    judged_at: Mapping[str, str],
    notices: Sequence[str],
) -> Page:
    """Gather all that the page and the figures show.

    Args:
        models: those that the metamers are for.
        tables: the exact tables `metamers`, `transfer` and `originals`.
        folder: holds the pictures.
        how_grown: the methods' sentences on the search.
        judged_at: the layer at which each model judged, by the model's label.
        notices: those of the command.
    """
    metamers = tables["metamers"]
    transfer = numeric(tables["transfer"])
    first = Key(models[0].label, models[0].info.kinds[0], "")
    answer = Answer([_question(models, numeric(metamers), transfer)], layers={first.model: first})
    judges = series(f"{layer} of {label}" for label, layer in judged_at.items())
    judging = (
        f"Each model judged every model's matched metamers, resized whole, by the pooled features of its last layer "
        f"({judges}). A metamer's identification was the share of the other stimuli with which it correlated less than "
        "with its original."
    )
    methods = methods_of(models, [*how_grown, judging], ["feather2023model"], statistics=_intervals_in_words(transfer))
    sections = [_sheets(models, metamers, tables["originals"], folder), _transfer(models, transfer)]
    return Page.of(models[0].stimuli.folder.name, models, answer, sections, tables, methods, notices)


def _intervals_in_words(transfer: pd.DataFrame) -> list[str]:
    """Describe the intervals of the identification, if there are any."""
    if transfer["ci_low"].isna().all():
        return []
    return [
        "The 95% interval of the mean identification came from a jackknife over the images. Where all images had the "
        "same value, it was instead the binomial bound on the share of images that could differ."
    ]


def _question(models: Models, metamers: pd.DataFrame, transfer: pd.DataFrame) -> Question:
    """Give, for each layer, how many pictures are matched and what is left of their originals."""
    names = {model.label: name_of(model) for model in models}
    by_itself = transfer[transfer["judge"] == transfer["model"]].set_index(list(Key._fields))
    rows = []
    likeness = {}
    for cells, own in metamers.groupby(list(Key._fields), sort=False):
        key = Key(*map(str, cells))
        matched = own[own["matched"].astype(float) == 1]
        count = "" if own["matched"].isna().all() else f"{len(matched):,} of {len(own):,}"
        rows.append([names[key.model], layer_cell(key), count, number(own["error"].mean()), "", ""])
        if len(matched):
            likeness[key] = number(matched["pixel_r"].mean())
            rows[-1][-2:] = likeness[key], number(by_itself["identified"][key])
    header = ["model", "layer", "matched", "error", "pixel r", "recognised"]
    return Question.of(
        "What does each layer ignore?", header, rows, _sentences(likeness, names, metamers), "metamers.csv"
    )


def _sentences(likeness: Mapping[Key, str], names: Mapping[str, str], metamers: pd.DataFrame) -> Iterator[str]:
    """Say what is left of the originals at the first model's first and last layer, and explain the table's words."""
    if of_first := [key for key in likeness if key[:2] == next(iter(likeness))[:2]]:
        correlations = series(
            f"{likeness[key]} at {layer_in_words(key.layer)}" for key in dict.fromkeys([of_first[0], of_first[-1]])
        )
        name = names[of_first[0].model]
        yield f"The pixels of the metamers of {name} correlate with the originals' by {correlations}."
    if metamers["matched"].isna().all():
        yield "With one stimulus, nothing says whether the search has succeeded."
    else:
        yield (
            "A picture is matched if the layer finds it under half as far from its original as the most similar other "
            "image, and as its starting noise. Any other is a failed search, and says nothing of the layer."
        )
    yield "The error is the relative distance between their features. The later columns count only matched pictures."
    if likeness:
        yield (
            "Recognised is the share of other images that the network's own last layer finds less like the metamer "
            "than its original is, and chance is 0.5."
        )


def _sheets(models: Models, metamers: pd.DataFrame, originals: pd.DataFrame, folder: Path) -> PageSection:
    """Make a sheet for each model and kind of features: a row for each image, with its metamers by depth."""
    every = metamers[["id", "start"]].drop_duplicates()
    shown = _rows_to_show(every, originals, sum((folder / path).stat().st_size for path in metamers["path"]))
    caption = ""
    if len(shown) < len(every):
        caption = f"These are {len(shown)} of {len(every):,} rows. The folder has every picture."
    paths = originals.set_index(["model", "id"])["path"].to_dict()
    chart_choices = []
    figures = []
    for model, kind in [(each, kind) for each in models for kind in each.info.kinds]:
        own = metamers[(metamers["model"] == model.label) & (metamers["features"] == kind)]
        rows = []
        for image, start in shown:
            pictures = [Picture("original", (folder / paths[model.label, image]).read_bytes())]
            for cells in own[(own["id"] == image) & (own["start"] == start)].to_dict("records"):
                has_failed = cells["matched"] is not None and not cells["matched"]
                text = f"{cells['layer']}\nerror {cells['error']:.3f}"
                if cells["matched"] is not None:
                    text += f"\nlimit {MATCHED_BELOW * min(cells['nearest'], cells['first_error']):.3f}"
                text += "\nnot matched" if has_failed else ""
                pictures.append(Picture(text, (folder / cells["path"]).read_bytes(), has_failed))
            rows.append((f"{image}, start {start}" if every["start"].any() else image, pictures))
        sheet = Sheet("", rows, caption=caption, can_be_enlarged=True)
        chart_choices.append(chart_choice_of(sheet, model, kind))
        title = with_caveats(f"Metamers of {described(model.label, kind)}", [model])
        figures.append(Figure(f"metamers-{model.label}-{kind}", title, [sheet]))
    note = (
        "A picture is matched if its error is under its limit. A layer cannot tell such a picture from the original, "
        "so it ignores what the picture has lost. Choose a picture to enlarge it beside its original, and to step "
        "through the layers."
    )
    return PageSection("Metamers", note, chart_choices, figures)


def _rows_to_show(every: pd.DataFrame, originals: pd.DataFrame, all_bytes: int) -> list[tuple[str, int]]:
    """Pick the images and starts for the sheets, in their order. Each category gets a row before any gets a second."""
    count = int(np.clip(len(every) * _MOST_PICTURE_BYTES // all_bytes, 1, _MOST_ROWS))
    categories = every["id"].map(dict(zip(originals["id"], originals["category"].fillna(""), strict=True)))
    turns = every.assign(turn=every.groupby([categories, "start"]).cumcount())
    chosen = turns.sort_values(["start", "turn"], kind="stable")[:count].sort_index()
    return list(zip(chosen["id"], chosen["start"], strict=True))


def _transfer(models: Models, transfer: pd.DataFrame) -> PageSection:
    """Chart, for each judge, how well it identifies each layer's metamers."""
    quantity = Quantity("transfer", "identified", Axis("Recognised", -0.02, 1.02), "95% interval for new images")
    chart_choices = []
    figures = []
    for judge, rows in transfer.dropna(subset="identified").groupby("judge", sort=False):
        curves = LayerCurves(quantity, rows, models, [Reference("Chance", 0.5)])
        chart_choices += curves.chart_choices({"Judge": [str(judge)]}, f"judged by {judge}")
        figures.append(curves.joint_figure(f"transfer-{judge}", f"Metamers as {judge} identifies them"))
    note = (
        "The share of the other stimuli that a judge finds less like a metamer than its original is. Only matched "
        "pictures count, and transfer.csv says how many each layer has."
    )
    return PageSection("Whether networks recognise them", note, chart_choices, figures)
