"""What an analysis is, and what it hands to the runner."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

import pandas as pd

from invariscope.config.analyses import AnalysisOptions
from invariscope.io.frames import Row
from invariscope.report.answers import Answer
from invariscope.report.charts import PageSection
from invariscope.representations.collection import Representations
from invariscope.scores.scores import Scores
from invariscope.stats.arrays import Arrays

OptionsT = TypeVar("OptionsT", bound=AnalysisOptions)
TableReader = Callable[[str], pd.DataFrame]
"""Gives the whole numeric table of that name."""


def _no_sections(_: TableReader) -> list[PageSection]:
    return []


@dataclass(frozen=True)
class Findings:
    """What an analysis has found. Only `scores` is needed: intervals, rows, charts and sentences follow from them."""

    scores: Sequence[Scores] = ()
    contrasts: Sequence[Scores] | None = None
    """The scores of which `--against` takes paired differences, if those are not `scores`."""
    tables: Mapping[str, Sequence[Row]] = field(default_factory=dict)
    """The rows of further tables, by name. The first row gives the order of the columns."""
    timed_tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """Exact tables on a recording over time. Their rows follow any others of the same table, which have no time."""
    only_shown: Collection[str] = ()
    """The names of the tables, also of scores, that only the page has, since the runs' own folders hold them."""
    private: Mapping[str, str] = field(default_factory=dict)
    """By table, a column that may identify people. Only the CSV file has it, and the page numbers the rows instead."""
    arrays: Mapping[str, Arrays] = field(default_factory=dict)
    """The datasets of each HDF5 file, by the file's name without its suffix."""
    files: Mapping[str, bytes | Path] = field(default_factory=dict)
    """Further files, by their paths within the folder. Each is given by its content, or by a file to copy."""
    sections: Callable[[TableReader], Sequence[PageSection]] = _no_sections
    """Makes further charts, and may read the finished tables for them. It is called only once those are saved."""
    answer: Answer = field(default_factory=Answer)
    """Further questions and remarks for the answer."""
    describes_scores: bool = False
    """Whether that answer describes the `scores`, so that the runner adds none on them."""
    data_methods: Sequence[str] = ()
    """The sentences for the methods that say which brain data or trials were used."""
    methods: Sequence[str] = ()
    """Those that say what was computed."""
    statistics_methods: Sequence[str] = ()
    """Those on the intervals, the tests and the choice of layers."""
    citations: Sequence[str] = ()
    """The keys, in `report/references.bib`, of the works that its methods come from."""
    facts: Sequence[tuple[str, str]] = ()
    """Named facts for the top of the page, such as how the brain data were read."""
    warnings: Sequence[str] = ()
    record: Mapping[str, Any] = field(default_factory=dict)
    """Further entries for the analysis's JSON record."""
    settled_options: Mapping[str, Any] = field(default_factory=dict)
    """The values that the analysis chose for the options in its `settles`."""
    following: Sequence["Findings"] = ()
    """The findings of the next analyses of a chain, in the order in which they are to be shown."""

    def then(self, *others: "Findings") -> "Findings":
        """Join these findings with those of later steps, into the findings of one analysis."""
        return replace(self, following=[*self.following, *others])

    def steps(self) -> list["Findings"]:
        """List these findings, and all that follow them."""
        return [self, *(step for other in self.following for step in other.steps())]


@dataclass(frozen=True)
class Analysis(Generic[OptionsT]):
    """A question that is put to the layers of saved runs. List it in `ANALYSES` to get its command and its function."""

    noun: str
    """What its result is called, such as `decoding`. Without `--out`, results go into a folder `decodings/`."""
    options: type[OptionsT]
    """Its options. Each field that `option` declares is also a flag."""
    run: Callable[[Representations, OptionsT], Findings]
    """Computes the findings. It neither draws nor writes."""
    files: Sequence[str] = ()
    """The files that it writes. A folder that holds one of them is refused before the work, and not only after it."""
    settles: Sequence[str] = ()
    """The options for which it chooses a value from the data, if the user gave none."""
    takes_brain_alone: bool = False
    """Whether it also works without a run, from `--brain` and `--labels`."""
    with_controls: Callable[[Representations, OptionsT], Representations] = lambda layers, _: layers
    """Adds the simple models that the options name. The runner's tables and figures then have them too."""
