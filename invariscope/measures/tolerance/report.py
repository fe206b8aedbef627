"""Tolerance in a report. Its charts and its sentences each have a file beside this one."""

import numpy as np
import pandas as pd

from invariscope.config.transforms import TRANSFORMS, WARPS
from invariscope.errors import InputError, notify, series, some
from invariscope.io.frames import numeric, stacked
from invariscope.measures.tolerance.answer import tolerance_answer
from invariscope.measures.tolerance.charts import tolerance_sections
from invariscope.measures.tolerance.scores import VIEW, scores_by_view
from invariscope.report.answers import Answer
from invariscope.report.charts import PageSection
from invariscope.report.curves import Models
from invariscope.report.measure_report import MeasureReport
from invariscope.report.styles import PlotOptions
from invariscope.representations.collection import Representations
from invariscope.representations.models import origins_of
from invariscope.representations.origins import Origin
from invariscope.scores.scores import Scores

_FILLS = {"mirror": "mirrored", "wrap": "wrapped around", "grey": "filled with grey"}


class ToleranceReport(MeasureReport):
    """Shows which views each layer tolerates, and says which the network's last layer does."""

    table = "tolerance"
    citation = "biscione2021convolutional"
    leads_answer = True
    axis = VIEW

    def sections(self, table: pd.DataFrame, models: Models, plot_options: PlotOptions) -> list[PageSection]:
        return tolerance_sections(table, [model for model in models if (table["model"] == model.label).any()])

    def answer(self, table: pd.DataFrame, models: Models) -> Answer:
        """Say which views each model's last layer tolerates, and how each model compares with its controls."""
        return tolerance_answer(table, [model for model in models if (table["model"] == model.label).any()])

    def methods(self, models: Models) -> list[str]:
        """Describe the views and the definition of tolerance, for the methods."""
        with_views = [model for model in models if model.measurements.views]
        return [
            *(sentence for origin in origins_of(with_views) for sentence in _how_views_were_made(origin, with_views)),
            "Tolerance was (s − d) / (1 − d), where s is the mean correlation of a view with its own image, and d that "
            "with the other images of its group (after Biscione and Bowers, 2021).",
            "Geometry was the correlation of the originals' similarities with those of their views.",
        ]

    def statistics_methods(self, models: Models, plot_options: PlotOptions) -> list[str]:
        return ["The 95% intervals of tolerance came from a jackknife, which left out one image at a time."]

    def can_score(self, layers: Representations) -> bool:
        return any(model.measurements.views for model in layers.models)

    def scores(self, layers: Representations, leave_out: str, seed: int) -> list[Scores]:
        """Estimate each layer's tolerance to each view. Refuse runs whose views were made in different ways."""
        models = [model for model in layers.models if model.measurements.views]
        has_warps = any(view.transform in WARPS for model in models for view in model.measurements.views)
        for name in ("seed", "fill") if has_warps else ("seed",):
            if len(values := {model.origin.options[name] for model in models}) > 1:
                raise InputError(
                    "These runs have other views or groups, which would pass for differences in tolerance: "
                    f"--{name} is {some(sorted(values))}.\nMake them with the same."
                )
        return list(scores_by_view(layers, seed).values())

    def ranked_scores(self, layers: Representations, seed: int) -> list[Scores]:
        """Give the scores for each view, or none with a notice if the runs' views cannot be compared."""
        try:
            return self.scores(layers, "images", seed)
        except InputError as error:
            notify(f"Tolerance is not ranked. {error}")
            return []


def _how_views_were_made(origin: Origin, models: Models) -> list[str]:
    """Describe one run's transforms, their levels, and the groups within which its images were compared."""
    table = numeric(stacked([model.measurements.table("tolerance") for model in models if model.origin is origin]))
    levels = table.groupby("transform", sort=False)["level"].unique()
    listed = [
        f"{name} ({TRANSFORMS[str(name)].unit}: {', '.join(f'{level:g}' for level in of_transform)})"
        if np.isfinite(of_transform).any()
        else str(name)
        for name, of_transform in levels.items()
    ]
    sentences = [f"Views were made from the resized images, before normalisation, by {series(listed)}."]
    if {"noise", "scramble", "phase"} & set(levels.index):
        sentences.append(f"What is random in a view came from the seed {origin.options['seed']}.")
    if any(name in WARPS for name in levels.index):
        sentences.append(f"Warps were bilinear, and what lay past the edge was {_FILLS[origin.options['fill']]}.")
    if (n_groups := origin.stimuli.table["tolerance_group"].nunique()) > 1:
        return [
            *sentences,
            f"For tolerance, the images were assigned at random (seed {origin.options['seed']}) to {n_groups} groups.",
        ]
    return [*sentences, "For tolerance, all images formed one group."]
