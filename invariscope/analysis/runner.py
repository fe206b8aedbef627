"""The steps that every analysis shares, from its options to its folder.

The runner guards and locks the folder, calls the analysis, and adds intervals and paired differences to its scores. It
then writes the answer, saves the tables, and hands the charts to `report/`.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import pandas as pd

from invariscope.analysis import load_analysis
from invariscope.analysis.against import against_in_words, differences_of, partners
from invariscope.analysis.base import Findings
from invariscope.analysis.folder import AnalysisFolder
from invariscope.analysis.saved import Tables
from invariscope.config.analyses import AnalysisOptions
from invariscope.errors import InputError, brief, keeping_notices, notify
from invariscope.io.frames import Row, numeric, table_of_rows
from invariscope.io.paths import without_working_folder
from invariscope.report.answers import Answer, Peaks, answer_of_table, closing
from invariscope.report.charts import Topic
from invariscope.report.matrices import matrix_topic, stimuli_topics
from invariscope.report.methods import Methods, methods_of
from invariscope.report.page import Page
from invariscope.report.page.stored import save_page
from invariscope.report.score_charts import ranking_topic, score_topics
from invariscope.report.styles import Look
from invariscope.report.writing import write_figures_and_page
from invariscope.representations.collection import Representations
from invariscope.representations.from_runs import models_of
from invariscope.representations.models import with_depths
from invariscope.representations.selection import selected
from invariscope.store.analyses import save_tables
from invariscope.store.folder import RESULTS
from invariscope.store.records import Key
from invariscope.store.saved import SavedRun
from invariscope.study.ranking import PAIR_COLUMNS, RANKING, RANKING_PAIRS, SIMULTANEOUS, Ranking
from invariscope.study.scores import Scores, ScoreTable


def analyse_runs(name: str, runs: Sequence[SavedRun], options: AnalysisOptions) -> Tables:
    """Run the analysis of that name on the layers of saved runs that the options choose."""
    if len({run.path.resolve() for run in runs}) < len(runs):
        raise InputError("A run is named twice.")
    with keeping_notices() as notices:
        layers = Representations.of(selected(models_of(runs), options, options.against), options)
    return run_analysis(name, layers, options, [run.path / RESULTS for run in runs], notices)


def run_analysis(
    name: str,
    layers: Representations,
    options: AnalysisOptions,
    inputs: Sequence[Path] = (),
    earlier_notices: Sequence[str] = (),
) -> Tables:
    """Run the analysis of that name, write its folder, and return its tables.

    Args:
        name: its name in `ANALYSES`.
        layers: what it works on.
        options: its own options.
        inputs: the files that the representations come from. The record has their digests.
        earlier_notices: those that were given while the representations were made.
    """
    analysis = load_analysis(name)
    with keeping_notices() as notices:
        notices += earlier_notices
        _check_against(layers, options)
        folder = AnalysisFolder(name, analysis, inputs, options)
        with folder.locked() as staging:
            result = _Result(analysis.run(layers, options.model_copy(update={"out": folder.path})), layers, options)
            steps, saved = result.steps, result.saved_tables()
            entries = {key: value for step in steps for key, value in step.record.items()}
            entries |= {"private": result.private} if result.private else {}
            result.methods.write(staging)
            save_tables(result.shown_tables, staging)
            page = _saved_page(result, folder, notices, staging)
            folder.save(
                staging,
                saved,
                {file: arrays for step in steps for file, arrays in step.arrays.items()},
                {path: content for step in steps for path, content in step.files.items()},
                {option: value for step in steps for option, value in step.settled_options.items()},
                entries | {"answer": result.answer.sentences, "notices": list(map(without_working_folder, notices))},
            )
        if page and not options.no_figures:
            write_figures_and_page(page, folder.path)
    tables = {table: numeric(rows) for table, rows in saved.items()}
    return Tables(tables, result.shown_tables, folder.path, result.answer.sentences, result.peaks())


def _check_against(layers: Representations, options: AnalysisOptions) -> None:
    """Refuse a wrong `--against` or `--against-layer` before the work."""
    extra = [Key(model.label, "", layer.name) for model in layers.models for layer in model.info.extra_layers]
    partners(dict.fromkeys([*layers.by_key, *extra], 0.0), layers.models, options)


def _saved_page(result: "_Result", folder: AnalysisFolder, notices: list[str], staging: Path) -> Page | None:
    """Make the analysis's charts, and save them as data. A failure there gives a notice, since the numbers stand."""
    try:
        page = result.page(folder, notices)
        save_page(page, staging)
    except OSError:
        raise
    except Exception as error:
        notify(f"The numbers are saved, and the figures failed ({brief(error)}).")
        return None
    return page


class _Result:
    """An analysis's findings, with all that follows from them: differences, tables, the answer and the page."""

    def __init__(self, findings: Findings, layers: Representations, options: AnalysisOptions) -> None:
        self.steps, self._layers, self._options = findings.steps(), layers, options
        self.private = {table: column for step in self.steps for table, column in step.private.items()}
        self._rows: dict[str, list[Row]] = defaultdict(list)
        self._score_rows: dict[int, slice] = {}  # where in its table the rows of each Scores lie, by its id
        self._groups = [self._by_table(step) for step in self.steps]
        self._ranked: list[tuple[Scores, slice]] = []  # the scores that are ranked, with their rows of the ranking
        answers = []
        for step, by_table in zip(self.steps, self._groups, strict=True):
            has_own_answer = any(table.has_own_answer for table in by_table)
            answers.append(Answer(list(step.answer) if has_own_answer else []))
            for groups in by_table.values():
                for scores in groups:
                    self._add_rows(scores)
                    self._add_ranking(scores)
                if not groups[0].table.has_own_answer:
                    answers.append(answer_of_table(groups, layers.models, options.against))
            for name, rows in (*step.tables.items(), *step.shown_tables.items()):
                self._rows[name] += rows
            answers.append(Answer([] if has_own_answer else list(step.answer)))
        self.answer = Answer.joined(answers)
        self.answer.sentences += closing(self.answer, layers.models)
        tables = {name: table_of_rows(rows, list(rows[0])) for name, rows in self._rows.items() if rows}
        if RANKING in tables and RANKING_PAIRS not in tables:  # a single model
            tables[RANKING_PAIRS] = table_of_rows([], PAIR_COLUMNS)
        self._tables = {name: with_depths(table, layers.models) for name, table in tables.items()}
        self._rows.clear()

    def saved_tables(self) -> dict[str, pd.DataFrame]:
        """Give the tables that become files."""
        only_shown = {table.name for tables in self._groups for table in tables if not table.is_saved}
        only_shown |= {name for step in self.steps for name in step.shown_tables}
        return {name: table for name, table in self._tables.items() if name not in only_shown}

    def peaks(self) -> Peaks | None:
        """Name the rows that the command prints: each model's best, if the answer begins with such scores."""
        leading = (tables for step, tables in zip(self.steps, self._groups, strict=True) if tables or step.answer)
        for table, groups in next(leading, {}).items():
            if not groups[0].subtracted:
                rows, statistic = numeric(self._tables[table.name]), groups[0].statistic
                by = [*(name for name in ("group", "by", "statistic") if name in rows), "model", "features"]
                name = statistic.name if all(each.statistic == statistic for each in groups) else "scores"
                return Peaks(f"Each model's best {name}", rows, by, table.value, statistic.higher_is_better)
        return None

    @cached_property
    def methods(self) -> Methods:
        """The methods paragraph of all steps, and the works that it cites."""
        sentences = [sentence for step in self.steps for sentence in step.methods]
        if len(self._tables.get(RANKING_PAIRS, ())):
            sentences.append(SIMULTANEOUS)
        if subtracted := against_in_words(self._options):
            sentences.append(f"Differences from {subtracted} are paired.")
        return methods_of(self._layers.models, sentences, [key for step in self.steps for key in step.citations])

    @cached_property
    def shown_tables(self) -> dict[str, pd.DataFrame]:
        """All tables as the page shows them, with numbers in place of people's names."""
        numbered = {
            name: self._tables[name].assign(**{column: [str(n + 1) for n in range(len(self._tables[name]))]})
            for name, column in self.private.items()
        }
        return self._tables | numbered

    def page(self, folder: AnalysisFolder, notices: Sequence[str]) -> Page:
        """Gather all that the figures and the page show."""
        return Page.of(
            folder.path.name,
            self._layers.models,
            self.answer,
            list(self._topics()),
            self.shown_tables,
            self.methods,
            notices,
            facts=[
                *(fact for step in self.steps for fact in step.facts),
                ("Analysed", f"{datetime.now(UTC):%Y-%m-%d}"),
            ],
            warnings=[warning for step in self.steps for warning in step.warnings],
            inputs=[str(path.absolute()) for path in folder.inputs],
        )

    def _by_table(self, step: Findings) -> dict[ScoreTable, list[Scores]]:
        """Sort one step's scores, and the paired differences that the options ask for, by the table that they fill."""
        contrasts = step.scores if step.contrasts is None else step.contrasts
        asked = contrasts if against_in_words(self._options) else ()
        differences = [differences_of(scores, self._layers.models, self._options) for scores in asked]
        by_table = defaultdict(list)
        for scores in (*step.scores, *differences):
            if scores.estimates:
                by_table[scores.table].append(scores)
        return by_table

    def _add_rows(self, scores: Scores) -> None:
        """Add a row for each layer to the scores' table, with the ends of its interval."""
        rows = self._rows[scores.table.name]
        self._score_rows[id(scores)] = slice(len(rows), len(rows) + len(scores.estimates))
        for key in scores.estimates:
            value, low, high = scores.interval(key)
            if low is None:
                notify("The stimuli, categories or subjects are too few for some intervals, which are left empty.")
            cells = key._asdict() | {"depth": self._layers.depths[key.model, key.layer], "group": scores.group}
            cells |= {scores.table.value: value, "ci_low": low, "ci_high": high}
            cells |= {**scores.cells, **scores.details.get(key, {})}
            rows.append({name: cells[name] for name in scores.table.columns})

    def _add_ranking(self, scores: Scores) -> None:
        """Add the models' rows to the two tables of the ranking, if the scores have held-out values."""
        if scores.held_out:
            first = len(self._rows[RANKING])
            for name, rows in Ranking.of(scores, self._layers.models).tables(self._layers.depths).items():
                self._rows[name] += rows
            self._ranked.append((scores, slice(first, len(self._rows[RANKING]))))

    def _topics(self) -> Iterator[Topic]:
        """Make the charts of each step of the analysis, then those of the runs, which only the page shows."""
        models = self._layers.models
        for step, tables in zip(self.steps, self._groups, strict=True):
            if self._ranked and any(scores is self._ranked[0][0] for scores in step.scores):
                ranking = numeric(self._tables[RANKING])
                yield ranking_topic([(scores, ranking.iloc[rows]) for scores, rows in self._ranked], models)
            for table, groups in tables.items():
                rows = numeric(self._tables[table.name])
                yield from score_topics(
                    [(scores, rows.iloc[self._score_rows[id(scores)]]) for scores in groups], models
                )
            yield from step.topics()
        look = Look(matrix_range=getattr(self._options, "matrix_range", None))
        for topic in (matrix_topic(models, look, self.answer.layers), *stimuli_topics(models)):
            yield Topic(topic.title, topic.note, topic.variants)
