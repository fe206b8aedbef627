"""One statistic for each layer, in the one form that analyses and measures both hand over.

From `Scores` alone follow the intervals, the rows of a table, paired differences, a chart and the answer's sentences.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from invariscope.io.frames import Row
from invariscope.stats.estimates import Estimate
from invariscope.store.records import WHOLE, Key


class Statistic(NamedTuple):
    """What a score is."""

    name: str
    """The name as it stands within a sentence, such as `balanced accuracy`."""
    low: float = -np.inf
    high: float = np.inf
    """It cannot lie outside `low` to `high`, and neither can its interval."""
    higher_is_better: bool = True

    @property
    def title(self) -> str:
        """The name as it stands on an axis."""
        return self.name[:1].upper() + self.name[1:]

    def of_difference(self) -> "Statistic":
        """Describe the difference between two such scores."""
        span = self.high - self.low
        return Statistic(f"difference in {self.name}", -span, span, self.higher_is_better)


class Reference(NamedTuple):
    """A value that scores are read against, such as chance. With `high` it is a range, such as a noise ceiling."""

    label: str
    low: float
    high: float | None = None


class ScoreTable(NamedTuple):
    """The table that some scores fill, and the chart that shows it."""

    name: str
    title: str
    """The title of the table's chart."""
    note: str = ""
    """A sentence that says how to read the chart."""
    columns: tuple[str, ...] = ("model", "features", "layer", "depth", "group", "score", "ci_low", "ci_high")
    """The key's fields, `depth`, `group`, `value`, `ci_low`, `ci_high` and the `details`, in the order of the file."""
    value: str = "score"
    """The name of the column that holds the score."""
    menu: str = "Group"
    """What tells its groups apart, such as `Brain area`."""
    figure: str = ""
    """The beginning of its figures' file names, if that is not the table's name."""
    is_saved: bool = True
    """Whether it becomes a file. One that the runs' own folders already hold is only shown."""
    differences: str = "differences"
    """The name of the table for their paired differences."""
    difference_columns: tuple[str, ...] = ("group",)
    """The columns that name the group in that table."""
    panel_for_each_group: bool = False
    """Whether, in print, the groups share one figure. Otherwise each group has figures of its own."""
    ceiling: str = ""
    """A column that holds the highest value that each score could have. Charts show it above the score."""
    has_own_answer: bool = False
    """Whether its analysis words the answer itself."""


@dataclass(frozen=True)
class Scores:
    """One statistic's estimate for each layer, for one group such as a brain area or a labelling."""

    table: ScoreTable
    statistic: Statistic
    estimates: Mapping[Key, Estimate]
    generalises_to: str
    """What the intervals speak of, such as `new images`."""
    group: str = WHOLE
    cells: Row = field(default_factory=dict)
    """Further cells that all these layers' rows share, by column."""
    details: Mapping[Key, Row] = field(default_factory=dict)
    """Further cells of each layer's own row, by column."""
    references: Sequence[Reference] = ()
    best_at: str = "scores best at"
    """The words between a model and its best layer in the answer, such as `matches the brain best at`."""
    remarks: Mapping[Key, str] = field(default_factory=dict)
    """A sentence for the answer to add if a layer is its model's best, by that layer."""
    notes: Sequence[str] = ()
    """Sentences that follow those on the models."""
    subtracted: str = ""
    """If the scores are paired differences, what was subtracted, in words."""
    is_printed: bool = True
    """Whether the printed figures show this group. The page shows every group."""
    ranked_as: str = ""
    """What the ranking calls this group, if not by its own name."""
    held_out: Mapping[str, Estimate | None] | None = None
    """Each model's score when its layer is chosen on other data, by its label. With this, the models are ranked.

    A model has None if the data are too few for that.
    """
    relative: Mapping[Key, float] = field(default_factory=dict)
    """For pair invariance, each layer's relative invariance. A verdict that this contradicts becomes `depends`."""

    @classmethod
    def joined(cls, parts: Sequence["Scores"]) -> "Scores":
        """Gather several models' scores of one group into one record."""
        return replace(
            parts[0],
            estimates={key: estimate for part in parts for key, estimate in part.estimates.items()},
            held_out={model: estimate for part in parts for model, estimate in (part.held_out or {}).items()},
            relative={key: value for part in parts for key, value in part.relative.items()},
        )

    @property
    def merits(self) -> dict[Key, float]:
        """The value of each layer, with its sign turned if need be so that higher is better."""
        sign = 1 if self.statistic.higher_is_better else -1
        return {key: sign * estimate.value for key, estimate in self.estimates.items()}

    @property
    def has_choice(self) -> bool:
        """Whether some model has a held-out score for which one of several layers was chosen."""
        n_layers = Counter(key.model for key in self.estimates)
        return any(estimate and n_layers[model] > 1 for model, estimate in (self.held_out or {}).items())

    def interval(self, key: Key) -> tuple[float, float | None, float | None]:
        """Give one layer's value and the ends of its 95% interval, which are None where the data are too few."""
        return self.estimates[key].with_interval(self.statistic.low, self.statistic.high)


def best_key(merits: Mapping[Key, float], model: str) -> Key | None:
    """Find the layer of that model with the highest finite value, if it has one."""
    of_model = {key: merit for key, merit in merits.items() if key.model == model and np.isfinite(merit)}
    return max(of_model, key=of_model.__getitem__, default=None)
