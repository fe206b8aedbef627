"""The channels of saved runs, layer by layer, with their rows of both tables as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from invariscope.config.transforms import View, view_of
from invariscope.representations.models import MeasuredModel, joined_table
from invariscope.stats.arrays import Floats, Mask

MOST_KURTOSIS = 40
"""The tolerance of a sparser channel rests on a few images, so it stays out of a layer's median, and lists mark it."""
TOLERANCE_IN_WORDS = "A channel's tolerance is the least of its r, its gain and 1 / gain."
WITHOUT_GAINS = "This run saved no gains, so r stands alone, and is high even where a view nearly silences a channel."
LEAST_FIT_SCORE = 0.3
"""A channel that matches its recorded unit by less is set apart in the charts."""


@dataclass(frozen=True, eq=False)
class LayerChannels:
    """One response of all channels of one layer."""

    model: MeasuredModel
    layer: str
    response: str
    rows: pd.DataFrame
    """Their rows of the numeric table `channels`."""
    views: Sequence[View]
    r: Floats
    """The correlation of each channel's responses to the originals and to each view, as (channels, views)."""
    gain: Floats
    """The SD of the responses to the view over that to the originals. It is NaN where an older run did not save it."""

    @cached_property
    def tolerance(self) -> Floats:
        """The least of r, the gain and its inverse.

        A tolerant channel keeps both its order of images and its strength.
        """
        with np.errstate(divide="ignore"):
            return np.asarray(np.fmin(self.r, np.minimum(self.gain, 1 / self.gain)))

    @cached_property
    def names(self) -> list[str]:
        """Each channel's name or number, as text."""
        return [str(name) for name in self.rows["channel"]]

    @property
    def lacks_gains(self) -> bool:
        """Whether its tolerance to some view rests on r alone."""
        return bool((np.isfinite(self.r) & np.isnan(self.gain)).any())

    def column(self, name: str) -> Floats:
        """Give one column of the rows as numbers."""
        return self.rows[name].to_numpy(float)

    def tolerance_to(self, view: View) -> Floats:
        """Give each channel's tolerance to one view. All are NaN if this layer did not see it."""
        return self.tolerance[:, self.views.index(view)] if view in self.views else np.full(len(self.rows), np.nan)

    @property
    def is_sparse(self) -> Mask:
        """Which channels are too sparse for their tolerance to be trusted."""
        return self.column("kurtosis") > MOST_KURTOSIS

    @property
    def is_poorly_fitted(self) -> Mask:
        """Which channels stand for a recorded unit, and predict it badly."""
        return self.column("fit_score") < LEAST_FIT_SCORE


def channels_of(table: pd.DataFrame, models: Sequence[MeasuredModel]) -> list[LayerChannels]:
    """Split the numeric table `channels` by model, layer and response, and add each channel's tolerances."""
    by_label = {model.label: model for model in models}
    names = ["model", "layer", "response"]
    found = []
    of_views = joined_table(models, "channel_tolerance")
    if "gain" not in of_views:
        of_views["gain"] = np.nan
    places = of_views.groupby(names, sort=False).indices if len(of_views) else {}
    for key, rows in table.groupby(names, sort=False):
        label, layer, response = map(str, key)
        views: list[View] = []
        r = gain = np.empty((len(rows), 0))
        if key in places:  # each view has a block of rows, with the channels in their order
            own = of_views.iloc[places[key]]
            views = list(map(view_of, own["transform"].iloc[:: len(rows)], own["level"].iloc[:: len(rows)]))
            r, gain = (own[name].to_numpy(float).reshape(len(views), -1).T for name in ("r", "gain"))
        found.append(LayerChannels(by_label[label], layer, response, rows, views, r, gain))
    return found


def doubted_channels(layer: LayerChannels) -> dict[str, Mask]:
    """Mark the channels whose tolerance is not to be trusted, by each reason that applies to any, in words."""
    reasons = {
        f"a kurtosis above {MOST_KURTOSIS}": layer.is_sparse,
        f"a held-out score below {LEAST_FIT_SCORE}": layer.is_poorly_fitted,
    }
    return {reason: which for reason, which in reasons.items() if which.any()}
