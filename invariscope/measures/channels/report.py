"""Single channels in a report. Their charts and their browser each have a file beside this one."""

import numpy as np
import pandas as pd

from invariscope.errors import counted, series
from invariscope.measures.channels.browser import browser_section
from invariscope.measures.channels.by_layer import (
    TOLERANCE_IN_WORDS,
    WITHOUT_GAINS,
    LayerChannels,
    channels_of,
    left_out_of_lists,
)
from invariscope.measures.channels.charts import distribution_sections, summary_views
from invariscope.report.answers import MOST_MODELS, Answer, number
from invariscope.report.charts import PageSection
from invariscope.report.curves import Models
from invariscope.report.measure_report import MeasureReport
from invariscope.report.styles import PlotOptions

_MOST_NAMED_VIEWS = 4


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
        """Describe the pooled responses of each model's last layer."""
        last = table[table["response"] == "pooled"]
        last = last[last["layer"] == last.groupby("model")["layer"].transform("last")]
        layers = channels_of(last, models)
        main = [each for each in layers if not each.model.is_control] or layers
        return Answer([_in_words(each) for each in main[:MOST_MODELS]])

    def methods(self, models: Models, plot_options: PlotOptions) -> list[str]:
        """Define a channel's responses and statistics, for the methods paragraph."""
        sentences = [
            "A channel's pooled response was its mean over positions, and its centre response its value at the central "
            "position (Pospisil, Pasupathy and Bair, 2018). Sparseness was the excess kurtosis over the images."
        ]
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
        return sentences


def _in_words(layer: LayerChannels) -> str:
    """Say how selective a layer's channels are, and over what range their tolerance to a few views lies."""
    sentences = [f"{layer.model.label} has {counted(len(layer.rows), 'channel')} in its layer {layer.layer}."]
    medians = {"category selectivity": layer.rows["selectivity"].dropna(), "kurtosis": layer.rows["kurtosis"].dropna()}
    if parts := [f"{name} {number(values.median())}" for name, values in medians.items() if len(values)]:
        sentences.append(f"Their pooled responses have a median {series(parts)}.")
    counts = ~layer.is_sparse & ~layer.is_poorly_fitted
    ranges = []
    for view in summary_views([layer])[:_MOST_NAMED_VIEWS]:
        is_counted = counts & np.isfinite(layer.tolerance_to(view))
        if len(values := layer.tolerance_to(view)[is_counted]):
            by_name = {"r": layer.r, "gain": layer.gain}
            defined = {
                name: pd.Series(each[is_counted, layer.views.index(view)]).dropna() for name, each in by_name.items()
            }
            parts = [f"{name} {number(each.median())}" for name, each in defined.items() if len(each)]
            spread = f"{number(values.min())} to {number(values.max())}; median {series(parts)}"
            ranges.append(f"{number(np.median(values))} to {view.label} ({spread})")
    if ranges:
        sentences.append(f"Their median tolerance, with its range, is {series(ranges)}.")
        sentences.append(WITHOUT_GAINS if layer.lacks_gains else TOLERANCE_IN_WORDS)
        if left_out := [f"{count} {reason}" for reason, count in left_out_of_lists(layer).items()]:
            sentences.append(f"That leaves out {series(left_out)}.")
    return " ".join(sentences)
