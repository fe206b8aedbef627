"""A comparison's figures, methods paragraph and report."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from invariscope.analysis.brain import WHOLE, Brain
from invariscope.analysis.layers import Layers
from invariscope.analysis.resampling import MOST_GROUPS
from invariscope.config.options import CompareOptions
from invariscope.report import pages
from invariscope.report import runs as report
from invariscope.report.figures.curves import depth_figure, layer_figure
from invariscope.report.figures.matrices import similarity_figure
from invariscope.report.figures.style import save, short, with_file_names
from invariscope.report.methods import citations_of, methods_of
from invariscope.report.shown import Levels, ShownModel, curves, families, joined
from invariscope.store.records import Floats, Key

_METHODS = {"spearman": "Spearman's rho", "pearson": "Pearson's r", "kendall": "Kendall's tau-a", "cka": "Linear CKA"}
_RSA = (
    "Kriegeskorte, N. et al. (2008). Matching categorical object representations in inferior temporal cortex of man "
    "and monkey. Neuron. (Representational similarity analysis.)"
)
_HSIC = "Song, L. et al. (2012). Feature Selection via Dependence Maximization. JMLR. (The unbiased HSIC estimator.)"


@dataclass(frozen=True)
class Plot:
    """Curves that become both figures and a chart of the page."""

    name: str
    title: str
    measure: str
    table: pd.DataFrame
    levels: Levels


def present(
    tables: Mapping[str, pd.DataFrame],
    layers: Layers,
    brain: Brain | None,
    options: CompareOptions,
    notices: Sequence[str],
    folder: Path,
    title: str,
) -> None:
    models = layers.models
    plots = list(_plots(tables, models, options))
    similarity = _similarity(tables["similarity"]) if "similarity" in tables else None
    measure = _METHODS[options.method]

    def figures() -> Iterator[tuple[str, Figure]]:
        for plot in plots:
            drawn = [model for model in models if (plot.table["model"] == model.label).any()]
            named = families(drawn)
            for name, family in named.items():
                yield (
                    f"{plot.name}-{name}",
                    layer_figure(
                        plot.table, f"{plot.title}: {name}", family, plot.measure, "95% interval", plot.levels
                    ),
                )
            if len(named) != 1:
                yield (
                    plot.name,
                    depth_figure(plot.table, drawn, plot.measure, "95% interval", plot.levels, plot.title),
                )
        if similarity:
            yield "similarity", similarity_figure(*similarity, measure, models)

    for name, figure in with_file_names(figures()):
        save(figure, folder / "figures", name)
    runs = list(dict.fromkeys(model.results for model in models))
    note = "Shaded: 95% interval. Hover for values."
    page = pages.Page(
        title=title,
        summary=report.summary_of(models),
        warnings=report.warnings_of(models)
        + (["The brain data have no ids: rows follow stimuli.csv."] if brain and brain.by_order else []),
        methods=" ".join([*(methods_of(run, "ci") for run in runs), _methods(tables, brain, options)]),
        citations=[
            *dict.fromkeys(c for run in runs for c in citations_of(run)),
            _HSIC if options.method == "cka" else _RSA,
        ],
        notices=notices,
        galleries=report.galleries_of(runs),
        charts=[pages.chart(p.title, p.measure, note, pages.views_by_kind(p.table, models, p.levels)) for p in plots],
        matrices=[*([_heat_map(*similarity, measure)] if similarity else []), *report.matrices_of(models)],
        tables={f"{name}.csv": table for name, table in tables.items()},
    )
    pages.write_page(page, folder)


def _plots(tables: Mapping[str, pd.DataFrame], models: Sequence[ShownModel], options: CompareOptions) -> Iterator[Plot]:
    depths = {(model.label, layer.name): layer.depth for model in models for layer in model.info.layers}
    measure = _METHODS[options.method] if options.brain else "pair invariance"
    against = short(options.against or "")
    kinds = [
        ("comparison", "score", "brain", "Match to the brain", measure),
        ("differences", "difference", "differences", f"Difference from {against}", f"Difference in {measure}"),
    ]
    for source, value, name, title, axis in kinds:
        for group, rows in tables[source].groupby("group", sort=False) if source in tables else ():
            first = rows.iloc[0]
            levels: dict[str, tuple[float, float | None]] = (
                {"No difference": (0.0, None)} if source == "differences" else {}
            )
            if source == "comparison" and pd.notna(first["ceiling_low"]):
                levels["Noise ceiling"] = first["ceiling_low"], first["ceiling_high"]
            table = curves(rows, value).assign(
                depth=[depths[key] for key in zip(rows["model"], rows["layer"], strict=True)]
            )
            yield Plot(
                name if group == WHOLE else f"{name}-{group}",
                title if group == WHOLE else f"{title} ({group})",
                axis,
                table,
                levels,
            )
    invariance = joined(models, "invariance")
    if len(invariance):
        own = tables["brain_invariance"].groupby("group", sort=False) if "brain_invariance" in tables else ()
        marks = {"Brain" if group == WHOLE else f"Brain, {group}": (rows["mean"].mean(), None) for group, rows in own}
        yield Plot("invariance", "Invariance", "Pair invariance", curves(invariance, "mean"), marks)


def _similarity(table: pd.DataFrame) -> tuple[list[Key], Floats]:
    keys = list(dict.fromkeys(map(Key._make, table[["model_a", "features_a", "layer_a"]].itertuples(index=False))))
    return keys, table["score"].to_numpy(float).reshape(len(keys), len(keys))


def _heat_map(keys: list[Key], scores: Floats, measure: str) -> dict[str, Any]:
    blocks = [key[:2] for key in keys]
    starts = [position for position, block in enumerate(blocks) if blocks.index(block) == position]
    names = [f"{short(keys[start].model, 24)} {keys[start].features}" for start in starts]
    grid = pages.grid(list(map(str, keys)), np.array([*starts, len(keys)], float), names, f"{len(keys)} layers")
    return pages.matrices("Layer against layer", [], measure, [grid], [([], 0, scores)])


def _methods(tables: Mapping[str, pd.DataFrame], brain: Brain | None, options: CompareOptions) -> str:
    method = _METHODS[options.method]
    averaged = ", averaged over each block of two categories," if options.level == "category" else ""
    sentences = []
    if brain:
        source = {
            "responses": "1 − Pearson's r of the responses, repeats averaged",
            "similarity": "1 − similarity",
            "distance": "as given",
        }[brain.kind]
        rows = f"{len(brain.positions):,} {'images' if brain.unit == 'image' else 'categories'}"
        sentences.append(
            f"Each layer's distances 1 − R{averaged} were compared by {method} with the distances ({source}) of "
            f"each of {len(brain.subjects)} subject(s), over all pairs of {rows}, and the scores averaged "
            "(Kriegeskorte et al., 2008)."
        )
        if len(brain.subjects) > 1:
            pooled = "z-scores" if options.method == "pearson" else "ranks"
            sentences.append(
                f"The noise ceiling spans each subject's mean score against the averaged {pooled} "
                "of the others, and of all."
            )
    elif options.method == "cka":
        sentences.append("Layers were compared by linear CKA with the unbiased HSIC estimator (Song et al., 2012).")
    elif "similarity" in tables:
        sentences.append(f"Layers' distances 1 − R{averaged} were compared with each other by {method}.")
    if brain or "differences" in tables:
        subjects = (
            ", plus the variance over subjects, with Welch–Satterthwaite degrees of freedom"
            if brain and len(brain.subjects) > 1
            else ""
        )
        paired = f" Differences from {options.against} are paired." if options.against else ""
        sentences.append(
            f"95% intervals come from a jackknife over {options.leave_out} (past {MOST_GROUPS}, over {MOST_GROUPS} "
            f"seeded groups of them){subjects}, and generalise to new {options.leave_out}"
            f"{' and subjects' if subjects else ' for this subject only' if brain else ''}.{paired}"
        )
    if brain or "invariance_tests" in tables:
        sentences.append(
            f"One-sided p-values come from {options.permutations:,} shuffles of the stimuli's labels "
            f"(seed {options.seed}), and were adjusted by Holm's method over all rows."
        )
    return " ".join(sentences)
