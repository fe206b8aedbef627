"""Single channels in a report. Their charts and their browser each have a file beside this one."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from invariscope.config.transforms import View
from invariscope.errors import series
from invariscope.measures.channels.browser import browser_section
from invariscope.measures.channels.by_layer import (
    LEAST_FIT_SCORE,
    MOST_KURTOSIS,
    WITHOUT_GAINS,
    LayerChannels,
    channels_of,
    doubted_channels,
)
from invariscope.measures.channels.charts import distribution_sections, summary_views
from invariscope.report.answers import Answer, Question, name_of, number
from invariscope.report.charts import PageSection
from invariscope.report.curves import Models
from invariscope.report.measure_report import MeasureReport
from invariscope.report.styles import PlotOptions

_MOST_NAMED_VIEWS = 3


class ChannelsReport(MeasureReport):
    """Shows how each layer's channels differ in selectivity and tolerance, and lets a reader browse them."""

    table = "channels"
    citation = "pospisil2018artiphysiology"
    leads_answer = True

    def sections(self, table: pd.DataFrame, models: Models, plot_options: PlotOptions) -> list[PageSection]:
        """Make the charts of the distributions, and the browser. The colours of the control `pixels` are left out."""
        layers = channels_of(table, models)
        layers = [each for each in layers if not (each.model.is_control and each.model.info.is_pixel_baseline)]
        return [*distribution_sections(layers), browser_section(layers)]

    def answer(self, table: pd.DataFrame, models: Models) -> Answer:
        """Describe the pooled responses of each model's deepest measured layer."""
        last = table[table["response"] == "pooled"]
        last = last[last["layer"] == last.groupby("model")["layer"].transform("last")]
        layers = channels_of(last, models)
        main = [each for each in layers if not each.model.is_control] or layers
        views = summary_views(main)[:_MOST_NAMED_VIEWS]
        header = ["model", "layer", "channels", "selectivity", "kurtosis", *(view.label for view in views)]
        sentences = ["The table has medians over the channels' pooled responses."]
        if any(each.rows["selectivity"].notna().any() for each in main):
            sentences.append("Selectivity is the share of a channel's variance that the categories explain.")
        sentences.append("A high kurtosis means that few images drive a channel.")
        if views:
            meaning = "At 1, the view keeps both the channel's order of the images and its strength."
            sentences.append(f"A view's column has the tolerance to that transform's middle level. {meaning}")
            sentences.append(WITHOUT_GAINS if any(each.lacks_gains for each in main) else "")
            if left_out := [f"{which.sum():,} with {reason}" for reason, which in doubted_channels(main[0]).items()]:
                sentences.append(f"For {name_of(main[0].model)}, that median leaves out {series(left_out)}.")
        text = "How selective and how tolerant are single channels?" if views else "How selective are single channels?"
        return Answer([Question.of(text, header, [_row(each, views) for each in main], sentences, "channels.csv")])

    def methods(self, models: Models) -> list[str]:
        """Define a channel's responses and statistics, for the methods."""
        tables = [table for model in models if len(table := model.measurements.table(self.table))]
        sentences = ["A channel's pooled response was its mean over positions."]
        if any((table["response"] == "centre").any() for table in tables):
            sentences.append(
                "Its centre response was its value at the central position (Pospisil, Pasupathy and Bair, 2018)."
            )
        sentences.append("Sparseness was the excess kurtosis over the images.")
        if any(model.stimuli.categories for model in models):
            sentences.append(
                "Category selectivity was the share of a channel's variance that the categories explained, corrected "
                "for chance."
            )
        if any(len(model.measurements.table("tolerance")) for model in models):
            sentences.append(
                "A channel's r was the correlation, over the images, of its responses to the originals and to their "
                "views, and its gain the standard deviation of the latter over that of the former. Its tolerance was "
                "the least of r, the gain and 1 / gain."
            )
            poorly_fitted = ""
            if any(table["fit_score"].notna().any() for table in tables):
                poorly_fitted = f", and fitted units with a held-out score below {LEAST_FIT_SCORE}"
            sentences.append(
                "The median tolerance of a layer left out channels with a kurtosis above "
                f"{MOST_KURTOSIS}{poorly_fitted}."
            )
        return sentences


def _row(layer: LayerChannels, views: Sequence[View]) -> list[str]:
    """Make one layer's row of the answer's table."""
    counts = ~layer.is_sparse & ~layer.is_poorly_fitted
    columns = [
        layer.column("selectivity"),
        layer.column("kurtosis"),
        *(layer.tolerance_to(view)[counts] for view in views),
    ]
    defined = [values[np.isfinite(values)] for values in columns]
    medians = [number(float(np.median(values))) if len(values) else "" for values in defined]
    return [name_of(layer.model), layer.layer, f"{len(layer.rows):,}", *medians]
