"""The plain records that say what some scores are, and how they are to be shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from invariscope.representations.times import Times

TIME = "time"
"""The last column of a table whose rows are of several times."""


class Statistic(NamedTuple):
    """What a score is."""

    name: str
    """The name as it stands within a sentence, such as `balanced accuracy`."""
    low: float = -np.inf
    high: float = np.inf
    """It cannot lie outside `low` to `high`, and neither can its interval."""
    higher_is_better: bool = True
    ceiling_column: str = ""
    """A column that holds the highest value that each score could have. Charts show it above the score."""
    cross_check: str = ""
    """The name of a second statistic. A verdict that this one contradicts becomes `depends`."""
    difference_of: str = ""
    """If the scores are paired differences, the name of the statistic whose values were subtracted."""
    words: str = ""
    """What an answer calls it after `The score is`, if its name alone would not be understood."""
    ceiling_words: str = "the most that its accuracy allows"
    """What a legend calls the `ceiling_column`. That may also be a floor, such as chance."""

    @property
    def title(self) -> str:
        """The name as it stands on an axis."""
        return self.name[:1].upper() + self.name[1:]

    def of_difference(self) -> "Statistic":
        """Describe the difference between two such scores."""
        span = self.high - self.low
        return Statistic(f"difference in {self.name}", -span, span, self.higher_is_better, difference_of=self.name)


class ScoreAxis(NamedTuple):
    """An axis along which each layer has several scores, such as the brain areas.

    Its labels are texts, which each get a chart of lines, or numbers, which together get a map.
    """

    name: str
    """The name of the dimension, and of the column that holds its labels."""
    title: str
    """What it is called in a menu or in a figure, such as `Brain area`."""
    shares_figure: bool = False
    """Whether its labels, being many, are panels of one figure and share the answer's sentences."""
    columns: tuple[str, ...] = ()
    """The columns that spell out a label in a table of differences, which then is named after the scores' table."""


LABELLING = ScoreAxis("by", "Labelling")
"""The columns of the stimuli that `--by` names."""


class ScoreTable(NamedTuple):
    """The table that some scores fill, and the chart that shows it."""

    name: str
    title: str
    """The title of the table's chart."""
    note: str = ""
    """A sentence that says how to read the chart."""
    columns: tuple[str, ...] = ()
    """The columns of the file. By default they are the layer's, the axes, the score, its interval and any others."""
    value: str = "score"
    """The name of the column that holds the score."""
    figure: str = ""
    """The beginning of its figures' file names, if that is not the table's name."""


class Reference(NamedTuple):
    """A value that scores are read against, such as chance. With `high` it is a range, such as a noise ceiling."""

    label: str
    low: float
    high: float | None = None
    words: str = ""
    """What a sentence calls it, if that is not its label in lower case."""


ZERO = Reference("No effect", 0)


@dataclass(frozen=True)
class Caption:
    """What a reader must know of the scores at one place on their axes, such as those of one brain area."""

    generalises_to: str
    """What the intervals speak of, such as `new images`."""
    best_at: str = "scores best at"
    """The words between a model and its best layer in the answer, such as `matches the brain best at`."""
    references: Sequence[Reference] = ()
    notes: Sequence[str] = ()
    """Sentences that follow those on the models."""
    subtracted: str = ""
    """If the scores are paired differences, what was subtracted, in words."""
    ranked_as: str = ""
    """What the ranking calls these scores, if not by their labels."""
    is_printed: bool = True
    """Whether the printed figures show these scores. The page shows all."""
    question: str = ""
    """The question that the scores answer. Of several slices, the answer takes that of the first."""
    times: Times | None = None
    """The times of a recording, if each score is that at its layer's best one. Its row then has the cell `time`."""
