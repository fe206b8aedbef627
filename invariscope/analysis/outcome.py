"""An analysis's findings, with all that follows from them: tests, differences, tables, the answer and the charts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from invariscope.analysis.against import against_in_words, differences_of
from invariscope.analysis.base import Findings
from invariscope.config.analyses import AnalysisOptions
from invariscope.config.sources import KINDS
from invariscope.io.frames import Row, numeric, stacked, table_of_rows
from invariscope.report.answers import Answer, whole_answer
from invariscope.report.charts import PageSection
from invariscope.report.matrices import matrix_section, stimuli_sections
from invariscope.report.methods import Methods, listed_in_words, methods_of, reading_in_words
from invariscope.report.score_answers import answer_of_table
from invariscope.report.score_charts import ranking_section, score_sections
from invariscope.report.styles import PlotOptions
from invariscope.representations.collection import Representations
from invariscope.representations.models import with_depths
from invariscope.scores.descriptions import TIME, ScoreTable
from invariscope.scores.ranking import PAIR_COLUMNS, RANKING, RANKING_PAIRS, SIMULTANEOUS, Ranking
from invariscope.scores.rows import score_rows
from invariscope.scores.scores import Scores
from invariscope.scores.shuffles import with_p_values
from invariscope.version import VERSION

_READING_OPTIONS = ("na", "label_case", "count_from", "skip_unknown")


class _Placed(NamedTuple):
    """One slice of scores, with the place of its rows in its own table, and in the ranking if it has any there."""

    scores: Scores
    rows: slice
    ranking_rows: slice | None


class _Step(NamedTuple):
    """One analysis of a chain, with the slices that fill each of its tables of scores."""

    findings: Findings
    by_table: dict[ScoreTable, list[_Placed]]


class Outcome:
    """Works out, from an analysis's findings alone, all that its folder will hold.

    Attributes:
        findings: those of each step of the analysis.
        private: by table, a column that may identify people.
        answer: what the command ends with.
    """

    def __init__(self, findings: Findings, layers: Representations, options: AnalysisOptions) -> None:
        self._layers = layers
        self._options = options
        self._rows: dict[str, list[Row]] = defaultdict(list)
        self.findings = findings.steps()
        self.private = {table: column for each in self.findings for table, column in each.private.items()}
        self._steps = [self._add_step(each) for each in self.findings]
        parts = [part for step in self._steps for part in self._answers_of(step)]
        self.answer = whole_answer(parts, layers.models)
        tables = {name: _table_of(rows) for name, rows in self._rows.items() if rows}
        if RANKING in tables and RANKING_PAIRS not in tables:  # a single model
            tables[RANKING_PAIRS] = table_of_rows([], PAIR_COLUMNS)
        self._n_timeless = {name: len(table) for name, table in tables.items()}
        self._tables = {name: with_depths(table, layers.models) for name, table in tables.items()}
        self._rows.clear()
        timed: dict[str, pd.DataFrame] = {}
        for name, table in (each for step in self.findings for each in step.timed_tables.items()):
            both = [timed.get(name, self._tables.get(name, pd.DataFrame())), with_depths(table, layers.models)]
            timed[name] = _with_time_last(stacked(both) if len(both[0].columns) else both[1])
        self._tables = timed | self._tables | timed  # which puts them first

    def saved_tables(self) -> dict[str, pd.DataFrame]:
        """Give the tables that become CSV files."""
        only_shown = {name for each in self.findings for name in each.only_shown}
        return {name: table for name, table in self._tables.items() if name not in only_shown}

    @cached_property
    def shown_tables(self) -> dict[str, pd.DataFrame]:
        """All tables as the page shows them, with numbers in place of people's names."""
        numbered = {
            name: self._tables[name].assign(**{column: [str(n + 1) for n in range(len(self._tables[name]))]})
            for name, column in self.private.items()
        }
        return self._tables | numbered

    @cached_property
    def methods(self) -> Methods:
        """The methods of all steps, and the works that they cite."""
        options = self._options
        statistics = [sentence for each in self.findings for sentence in each.statistics_methods]
        if len(self._tables.get(RANKING_PAIRS, ())):
            statistics.append(SIMULTANEOUS)
        if subtracted := against_in_words(options):
            statistics.append(f"Each layer's difference from {subtracted} was paired, and its interval not corrected.")
        statistics.append(f"Whatever this analysis drew at random came from the seed {options.seed}.")
        keys = [
            key for each in self.findings for scores in each.scores for part in scores.slices() for key in part.keys
        ]
        given = options.model_dump(mode="json")
        labels = [f"Further labels of the images came from {options.labels.name}."] if options.labels else []
        if not self._layers.models:
            labels = [listed_in_words(self._layers.stimuli)]
            statistics.append(f"All was computed with invariscope {VERSION}.")
        return methods_of(
            self._layers.models,
            [sentence for each in self.findings for sentence in each.methods],
            [key for each in self.findings for key in each.citations],
            stimuli=[*labels, reading_in_words("The tables that name the images", given, _READING_OPTIONS)],
            data=[sentence for each in self.findings for sentence in each.data_methods],
            statistics=statistics,
            uses_features=not keys or any(key.features in KINDS for key in keys),
        )

    def sections(self) -> Iterator[PageSection]:
        """Make the charts of each step of the analysis, then those of the stimuli, which only the page shows."""
        models = self._layers.models
        ranked = {position: self._ranked(step) for position, step in enumerate(self._steps)}
        first_ranked = next((position for position, slices in ranked.items() if slices), None)
        for position, step in enumerate(self._steps):
            if position == first_ranked:
                yield ranking_section([each for slices in ranked.values() for each in slices], models)
            for table, slices in step.by_table.items():
                rows = numeric(self._tables[table.name])
                yield from score_sections([(each.scores, rows.iloc[each.rows]) for each in slices], models)
            yield from step.findings.sections(self._read)
        plot_options = PlotOptions(matrix_range=getattr(self._options, "matrix_range", None))
        for section in (matrix_section(models, plot_options, self.answer.layers), *stimuli_sections(models)):
            yield PageSection(section.title, section.note, section.chart_choices)

    def _read(self, name: str) -> pd.DataFrame:
        """Give a numeric table. Where only some of its rows have a time, charts of the others must not get those."""
        return numeric(self._tables[name].iloc[: self._n_timeless.get(name)])

    def _add_step(self, findings: Findings) -> _Step:
        """Add the rows of one step: of its scores, of the differences that the options ask for, and of its tables."""
        slices = [each for scores in findings.scores for each in with_p_values(scores).slices()]
        if against_in_words(self._options):
            contrasts = findings.scores if findings.contrasts is None else findings.contrasts
            for scores in contrasts:
                slices += [differences_of(each, self._layers.models, self._options) for each in scores.slices()]
        slices = [scores for scores in slices if scores.keys]
        by_table: dict[ScoreTable, list[_Placed]] = {scores.table: [] for scores in slices}
        for table, placed in by_table.items():
            for scores in slices:
                if scores.table == table:
                    rows = self._add_rows(table.name, score_rows(scores, self._layers.depths))
                    placed.append(_Placed(scores, rows, self._add_ranking(scores)))
        for name, further_rows in findings.tables.items():
            self._add_rows(name, further_rows)
        return _Step(findings, by_table)

    def _add_rows(self, table: str, rows: Sequence[Row]) -> slice:
        """Add rows to the table of that name, and say where in it they lie."""
        self._rows[table] += rows
        return slice(len(self._rows[table]) - len(rows), len(self._rows[table]))

    def _add_ranking(self, scores: Scores) -> slice | None:
        """Rank the models if the scores have held-out values, and say where their rows lie in the ranking's table."""
        if not scores.held_out:
            return None
        tables = Ranking.of(scores, self._layers.models).tables(self._layers.depths)
        places = {name: self._add_rows(name, rows) for name, rows in tables.items()}
        return places[RANKING]

    def _ranked(self, step: _Step) -> list[tuple[Scores, pd.DataFrame]]:
        """List a step's slices that are ranked, each with its rows of the numeric ranking table."""
        slices = [each for of_table in step.by_table.values() for each in of_table]
        ranking = numeric(self._tables.get(RANKING, pd.DataFrame()))
        ranked = [(each.scores, ranking.iloc[each.ranking_rows]) for each in slices if each.ranking_rows]
        return [(scores, rows) for scores, rows in ranked if len(rows)]

    def _answers_of(self, step: _Step) -> list[Answer]:
        """Put each of a step's tables of scores into words, and add the step's own sentences."""
        own = step.findings.answer
        described = {scores.table for scores in step.findings.scores} if step.findings.describes_scores else set()
        of_tables = [
            answer_of_table([each.scores for each in slices], self._layers.models, self._options.against)
            for table, slices in step.by_table.items()
            if table not in described
        ]
        return [own, *of_tables] if described else [*of_tables, own]


def _table_of(rows: Sequence[Row]) -> pd.DataFrame:
    """Make a table with the columns of the first row. If any row has a time, the others get an empty one."""
    if not any(TIME in row for row in rows):
        return table_of_rows(rows, list(rows[0]))
    return _with_time_last(table_of_rows(({TIME: None, **row} for row in rows), list({**rows[0], TIME: None})))


def _with_time_last(table: pd.DataFrame) -> pd.DataFrame:
    return table[sorted(table.columns, key=lambda name: name == TIME)]
