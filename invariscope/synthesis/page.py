"""The page of `metamers`: its answer, its sheets, and how well each judge recognises the pictures."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from invariscope.errors import counted, series
from invariscope.io.frames import numeric
from invariscope.report.answers import MOST_MODELS, Answer, number
from invariscope.report.charts import Axis, Figure, PageSection, Picture, Sheet
from invariscope.report.curves import LayerCurves, Models, Quantity, chart_choice_of, described
from invariscope.report.methods import methods_of
from invariscope.report.page import Page
from invariscope.report.styles import with_caveats
from invariscope.representations.models import MeasuredModel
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
    paragraphs = [
        _in_words(model, kind, metamers, transfer) for model in models[:MOST_MODELS] for kind in model.info.kinds
    ]
    caution = "A search that is not finished overstates invariance, so read each picture with its error."
    first = Key(models[0].label, models[0].info.kinds[0], "")
    answer = Answer([*paragraphs, caution], layers={first.model: first})
    judges = series(f"{layer} of {label}" for label, layer in judged_at.items())
    judging = (
        f"Each model judged every model's matched metamers, resized whole, by the pooled features of its last layer "
        f"({judges}). A metamer's identification was the share of the other stimuli with which it correlated less than "
        "with its original, with a 95% jackknife interval over the images."
    )
    methods = methods_of(models, [*how_grown, judging], ["feather2023model"])
    sections = [_sheets(models, metamers, tables["originals"], folder), _transfer(models, transfer)]
    return Page.of(models[0].stimuli.folder.name, models, answer, sections, tables, methods, notices)


def _in_words(model: MeasuredModel, kind: str, metamers: pd.DataFrame, transfer: pd.DataFrame) -> str:
    """Say how many of a model's pictures are matched, and what is left of the originals at the first and last layer."""
    rows = metamers[(metamers["model"] == model.label) & (metamers["features"] == kind)]
    whose = described(model.label, kind)
    if rows["matched"].isna().all():
        return f"{whose}: with one stimulus, nothing says whether a picture is matched. Its error is under it."
    matched = rows[rows["matched"].astype(bool)]
    sentences = [
        f"{whose}: {len(matched):,} of {counted(len(rows), 'picture')} {'is' if len(matched) == 1 else 'are'} matched."
    ]
    if matched.empty:
        return sentences[0]
    likeness = matched["pixel_r"].astype(float).groupby(matched["layer"], sort=False).mean()
    ends = dict.fromkeys([likeness.index[0], last := likeness.index[-1]])
    correlations = series(f"{number(likeness[layer])} at {layer}" for layer in ends)
    sentences.append(f"On average their pixels correlate with the originals' by {correlations}.")
    judged = transfer[(transfer["model"] == model.label) & (transfer["features"] == kind) & (transfer["layer"] == last)]
    if shares := list(_judgements(judged.dropna(subset="identified")[:MOST_MODELS])):
        sentences.append(f"For those of {last}, the identification is {series(shares)}. Chance is 0.5.")
    return " ".join(sentences)


def _judgements(rows: pd.DataFrame) -> Iterator[str]:
    """Yield each judge's share of identified metamers, in words."""
    for judge, value, low, high in rows[["judge", "identified", "ci_low", "ci_high"]].itertuples(index=False):
        interval = "" if pd.isna(low) else f" (95% interval {number(low)} to {number(high)})"
        yield f"{number(value)} by {judge}{interval}"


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
                text = f"{cells['layer']}\nerror {cells['error']:.3f}" + ("\nnot matched" if has_failed else "")
                pictures.append(Picture(text, (folder / cells["path"]).read_bytes(), has_failed))
            rows.append((f"{image}, start {start}" if every["start"].any() else image, pictures))
        sheet = Sheet("", rows, caption=caption, can_be_enlarged=True)
        chart_choices.append(chart_choice_of(sheet, model, kind))
        title = with_caveats(f"Metamers of {described(model.label, kind)}", [model])
        figures.append(Figure(f"metamers-{model.label}-{kind}", title, [sheet]))
    note = (
        "A layer cannot tell a matched picture from the original, so it ignores what the picture has lost. Choose a "
        "picture to enlarge it beside its original, and to step through the layers."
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
    quantity = Quantity("transfer", "identified", Axis("Identified", -0.02, 1.02), "95% interval for new images")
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
