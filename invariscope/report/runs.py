"""The report of one or several runs: its answer, its figures and its page."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

import pandas as pd

from invariscope.config.options import ReportOptions, SelectionOptions
from invariscope.errors import InputError, series
from invariscope.io.frames import numeric, table_of_rows, write_csv
from invariscope.io.safe_writing import atomic_directory, new_folder
from invariscope.report.answers import Answer, whole_answer
from invariscope.report.charts import PageSection
from invariscope.report.matrices import matrix_section, stimuli_sections
from invariscope.report.measure_report import MeasureReport, all_measure_reports
from invariscope.report.methods import CORRELATION, Methods, methods_of
from invariscope.report.ownership import owner_of_drawings
from invariscope.report.page import Page, write_page
from invariscope.report.score_answers import CONTROLS_TABLE
from invariscope.report.styles import PlotOptions
from invariscope.report.writing import write_figures
from invariscope.representations.from_runs import models_of
from invariscope.representations.models import MeasuredModel, joined_table, origins_of, with_depths
from invariscope.representations.selection import selected
from invariscope.scores.ranking import AGAINST_COLUMNS
from invariscope.store.folder import signs_of_results
from invariscope.store.records import Key
from invariscope.store.saved import SavedRun
from invariscope.version import VERSION


class Report:
    """All that can be said and shown of some models. Each part is worked out once, when it is first needed."""

    def __init__(self, models: Sequence[MeasuredModel], plot_options: PlotOptions | None = None) -> None:
        self.models = models
        self.plot_options = plot_options or PlotOptions()
        self._tables: dict[str, pd.DataFrame] = {}

    @classmethod
    def of_runs(
        cls, runs: Sequence[SavedRun], plot_options: PlotOptions | None = None, only: SelectionOptions | None = None
    ) -> Self:
        """Report on the models of saved runs, or on the part of them that `only` chooses."""
        return cls(selected(models_of(runs, side_by_side=True), only or SelectionOptions()), plot_options)

    @cached_property
    def measures(self) -> list[tuple[MeasureReport, pd.DataFrame]]:
        """The report of each measure that these runs took, with its numeric table."""
        tables = [(measure, self._table(measure.table)) for measure in all_measure_reports()]
        return [(measure, numeric(table)) for measure, table in tables if len(table)]

    @cached_property
    def answer(self) -> Answer:
        """What the leading measures say or, if there are none, what the others say."""
        speaking = [each for each in self.measures if each[0].leads_answer] or self.measures
        parts = [measure.answer(table, self.models) for measure, table in speaking]
        return whole_answer(parts, self.models)

    @cached_property
    def answer_tables(self) -> dict[str, pd.DataFrame]:
        """The exact tables that the answer's scores and verdicts come from: the ranking, and the controls."""
        tables = {name: table_of_rows(rows, list(rows[0])) for name, rows in self.answer.tables.items() if rows}
        if (controls := tables.get(CONTROLS_TABLE)) is not None:
            in_order = controls[["statistic", *Key._fields, "group", *AGAINST_COLUMNS]]
            tables[CONTROLS_TABLE] = with_depths(in_order, self.models).assign(verdict=controls["verdict"])
        return tables

    @cached_property
    def sections(self) -> list[PageSection]:
        """Every chart, in the order of the page."""
        return list(self.each_section())

    def each_section(self) -> Iterator[PageSection]:
        """Make the sections one at a time. The matrices, which are slow to read, come after the measures."""
        yield from self.measure_sections()
        yield matrix_section(self.models, self.plot_options, self.answer.layers)
        yield from stimuli_sections(self.models)

    def measure_sections(self) -> Iterator[PageSection]:
        """Make the sections of each measure that has a report."""
        for measure, table in self.measures:
            yield from measure.sections(table, self.models, self.plot_options)

    @cached_property
    def methods(self) -> Methods:
        """The methods, and the works that they cite."""
        measures = [measure for measure, _ in self.measures]
        has_correlations = any(model.matrix_keys() or model.measurements.views for model in self.models)
        sentences = [CORRELATION] if has_correlations else []
        sentences += [sentence for measure in measures for sentence in measure.methods(self.models)]
        statistics = [
            each for measure in measures for each in measure.statistics_methods(self.models, self.plot_options)
        ]
        citations = [key for measure in measures for key in measure.citations(self.models)]
        return methods_of(self.models, sentences, citations, statistics=[*statistics, *self.answer.methods])

    def write_text(self, folder: Path) -> None:
        """Write the methods and their references, and the tables that the answer rests on."""
        self.methods.write(folder)
        for name, table in self.answer_tables.items():
            write_csv(folder / f"{name}.csv", [table])

    def page(self, title: str) -> Page:
        """Gather the answer, the charts, the tables and the methods into the record of a page."""
        measures = [measure for measure, _ in self.measures]
        origins = [part for origin in origins_of(self.models) for part in origin.all_parts]
        names = [
            *(measure.table for measure in measures),
            *(name for each in self.models for name in each.measurements.table_names),
        ]
        tables = {name: self._table(name) for name in names} | self.answer_tables
        tables = {name: table for name, table in tables.items() if len(table)} | {"stimuli": origins[0].stimuli.table}
        notices = list(dict.fromkeys(notice for origin in origins for notice in origin.record["notices"]))
        older = {origin.record["versions"]["invariscope"] for origin in origins} - {VERSION}
        warnings = (
            [
                f"invariscope {series(sorted(older))} took these measurements. This page's answer, verdicts and "
                f"methods are those of {VERSION}, and may differ from the controls.csv and methods.txt that the run "
                "wrote then."
            ]
            if older
            else []
        )
        return Page.of(title, self.models, self.answer, self.sections, tables, self.methods, notices, warnings=warnings)

    def _table(self, name: str) -> pd.DataFrame:
        """Join the runs' tables of that name, with None in their empty cells."""
        if name not in self._tables:
            self._tables[name] = joined_table(self.models, name)
        return self._tables[name]


def write_report(runs: Sequence[SavedRun], options: ReportOptions) -> tuple[Report, Path]:
    """Draw the figures and the page again, by default in a single run's folder. Return the report and that folder."""
    first = runs[0]
    is_whole_run = len(runs) == 1 and not options.narrows
    folder = options.out.expanduser() if options.out else first.path if is_whole_run else new_folder("reports")
    plot_options = PlotOptions(
        options.band or first.config["band"], options.matrix_range or first.config.get("matrix_range")
    )
    report = Report.of_runs(runs, plot_options, options)
    with atomic_directory(folder, owner_of_drawings(folder)) as staging:
        is_own_folder = is_whole_run and folder.resolve() == first.path.resolve()
        if not is_own_folder and signs_of_results(folder):
            raise InputError(f"--out: {folder} holds a run or an analysis, whose report would be lost. Choose another.")
        write_figures(report.sections, staging)
        write_page(report.page(", ".join(run.path.name for run in runs)), staging, folder)
    with atomic_directory(folder, lambda path: "keep") as staging:
        report.write_text(staging)
        if is_own_folder:
            for path in list(staging.iterdir()):
                if (folder / path.name).exists():  # the run's own, which its record vouches for
                    path.unlink()
    return report, folder
