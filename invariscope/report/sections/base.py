"""One measure's part of a report."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from invariscope.report.shown import ShownModel
from invariscope.store.saved import SavedRun

Models = Sequence[ShownModel]
Figures = Iterator[tuple[str, Figure]]


class Section(NamedTuple):
    """`figures` and `charts` take the measure's table, the models, and what bands show: `ci` or `sem`."""

    figures: Callable[[pd.DataFrame, Models, str], Figures]
    charts: Callable[[pd.DataFrame, Models, str], list[dict[str, Any]]]
    methods: Callable[[SavedRun, str], str]
    citation: str
