"""A finished analysis, as Python gets it: its tables, its answer, its methods and its figures."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import pandas as pd

from invariscope.analysis import ANALYSES
from invariscope.config.options import ReportOptions
from invariscope.errors import InputError, as_input_error, some
from invariscope.io.frames import numeric
from invariscope.io.safe_writing import atomic_directory
from invariscope.report.answers import Answer, answer_in_record
from invariscope.report.notebook import as_html, one_figure
from invariscope.report.ownership import owner_of_drawings
from invariscope.report.page import Page, write_page
from invariscope.report.page.stored import load_page
from invariscope.report.writing import write_figures
from invariscope.store.analyses import REPEAT_IT, load_tables, read_analysis_record
from invariscope.store.folder import signs_of_results

if TYPE_CHECKING:
    from invariscope.report.figures import PrintFigure


def record_in(folder: Path) -> Path | None:
    """Find the record of the analysis, or of the metamers, that a folder holds."""
    with as_input_error(f"Cannot open {str(folder)[:200]}", "Check the path."):
        return next((path for name in (*ANALYSES, "metamers") if (path := folder / f"{name}.json").is_file()), None)


class Tables(dict[str, pd.DataFrame]):
    """A finished analysis, or finished metamers. Each of its CSV files is a DataFrame, by name and as an attribute.

    Attributes:
        path: the analysis's folder.
        answer: the sentences that the command ends with.
        whole_answer: those sentences with their questions and small tables.
    """

    def __init__(
        self, tables: Mapping[str, pd.DataFrame], shown: Mapping[str, pd.DataFrame], path: Path, answer: Answer
    ) -> None:
        super().__init__(tables)
        self.path = path
        self.answer = answer.sentences
        self.whole_answer = answer
        self._shown = shown

    @classmethod
    def saved_with(cls, record: Path) -> Self:
        """Open the analysis whose JSON record this is. Its charts are read only when they are asked for."""
        folder = record.parent.absolute()
        content = read_analysis_record(record)
        shown = load_tables(folder, content["format_version"])
        saved = {name: numeric(table) for name, table in shown.items() if (folder / f"{name}.csv").exists()}
        for name, column in content.get("private", {}).items():  # only the CSV file has people's names
            if name in saved:
                with as_input_error(f"Cannot read {folder / name}.csv", REPEAT_IT):
                    cells = pd.read_csv(folder / f"{name}.csv", converters={column: str})[column]
                    saved[name][column] = cells.str.replace(r"^'(?=[=+\-@])", "", regex=True)
        return cls(saved, shown, folder, answer_in_record(content))

    def __getattr__(self, name: str) -> pd.DataFrame:
        """Give a table as an attribute, such as `tables.decoding`."""
        if name not in self:
            raise AttributeError(f"There is no table {name!r}, only {some(self, 12)}.")
        return self[name]

    @cached_property
    def _page(self) -> Page:
        return load_page(self.path, self._shown)

    @property
    def methods(self) -> str:
        """The methods for a paper. references.bib has the works that it cites."""
        return self._page.methods.text

    def figures(self) -> dict[str, "PrintFigure"]:
        """Draw the analysis's figures anew with matplotlib, and return them by the names of their files."""
        from invariscope.report.figures import draw_sections

        return dict(draw_sections(self._page.sections))

    def figure(self, name: str) -> "PrintFigure":
        """Draw the one figure whose file in `figures/` has this name, such as `ranking`."""
        return one_figure(self._page.sections, name)

    def draw_again(self, options: ReportOptions) -> Path:
        """Write the figures and the page, by default into the analysis's own folder, and return that folder."""
        if changes := sorted(options.model_fields_set - {"out"}):
            raise InputError(
                f"--{changes[0].replace('_', '-')} would change what the analysis in {self.path} shows. Give it to the "
                "analysis's own command, with another --out."
            )
        folder = options.out.expanduser() if options.out else self.path
        page = self._page
        with atomic_directory(folder, owner_of_drawings(folder)) as staging:
            if folder.resolve() != self.path.resolve() and signs_of_results(folder):
                raise InputError(
                    f"--out: {folder} holds a run or an analysis, whose report would be lost. Choose another."
                )
            write_figures(page.sections, staging)
            write_page(page, staging, folder)
        return folder

    def __repr__(self) -> str:
        return f"<Analysis in {self.path}, with the tables {', '.join(self)}>"

    def _repr_html_(self) -> str:
        """Show the answer in a notebook."""
        return as_html(f"Analysis in {self.path}", self.whole_answer, {name: len(each) for name, each in self.items()})
