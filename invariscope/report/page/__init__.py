"""Writes the records of `report/charts.py` into one self-contained HTML page.

Users' text reaches the page only through the template's escaping, or as JSON that its scripts set as text.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import jinja2
import pandas as pd

from invariscope.io.privacy import folder_remover, without_any_folder
from invariscope.report.answers import Answer
from invariscope.report.charts import HeatMap, Lines, PageSection
from invariscope.report.methods import Methods, facts_of, folders_of
from invariscope.report.ownership import MAKER
from invariscope.report.page.data import ModelEntry, page_data
from invariscope.representations.models import MeasuredModel, differ_in_stimuli, origins_of

MAX_TABLE_ROWS = 30_000
"""A longer table is left to its file, unless a chart needs it."""


@dataclass(frozen=True)
class Page:
    """All that a page says, as plain records that refer to no run."""

    title: str
    models: Sequence[ModelEntry]
    answer: Answer
    sections: Sequence[PageSection]
    tables: Mapping[str, pd.DataFrame]
    """They are exact, as for their files."""
    methods: Methods
    notices: Sequence[str]
    facts: Sequence[tuple[str, str]]
    """Named facts for the top of the page, such as each model's network."""
    warnings: Sequence[str]
    folders: Sequence[str]
    """The user's folders, which the page must not name."""

    @classmethod
    def of(
        cls,
        title: str,
        models: Sequence[MeasuredModel],
        answer: Answer,
        sections: Sequence[PageSection],
        tables: Mapping[str, pd.DataFrame],
        methods: Methods,
        notices: Sequence[str],
        facts: Sequence[tuple[str, str]] = (),
        warnings: Sequence[str] = (),
        inputs: Sequence[str] = (),
    ) -> Self:
        """Make the page of some models, adding their facts and warnings. `inputs` are the paths that were read."""
        entries = [
            ModelEntry(each.label, each.info.kinds, each.is_control, each.info.is_pixel_baseline) for each in models
        ]
        about = [*facts_of(models), *facts], [*_warnings(models), *warnings], folders_of(models, inputs)
        return cls(title, entries, answer, sections, tables, methods, notices, *about)


def write_page(page: Page, folder: Path, beside: Path | None = None) -> None:
    """Write report.html into the folder. `beside` is the folder in which it will lie, if that is another."""
    from plotly.offline import get_plotlyjs

    sections = [section for section in page.sections if section.chart_choices]
    charts = (chart_choice.chart for section in sections for chart_choice in section.chart_choices)
    needed = {chart.table for chart in charts if isinstance(chart, Lines | HeatMap)}
    tables = {name: table for name, table in page.tables.items() if len(table) <= MAX_TABLE_ROWS or name in needed}
    private = folder_remover(page.folders)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("invariscope.report", "page"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.policies["json.dumps_kwargs"] = {"allow_nan": False, "separators": (",", ":")}
    text = templates.get_template("report.html").render(
        title=private(page.title),
        answer=page.answer,
        private=private,
        files={path.stem for path in (beside or folder).glob("*.csv")},
        facts=[(private(name), private(fact)) for name, fact in page.facts],
        warnings=map(private, page.warnings),
        table_sizes={name: len(table) for name, table in page.tables.items() if len(table)},
        methods=page.methods.paragraphs(),
        citations=page.methods.references(),
        notices=[without_any_folder(private(notice)) for notice in page.notices],
        data=page_data(page.models, sections, tables, page.answer, private),
        maker=MAKER,
        plotly=get_plotlyjs(),
    )
    (folder / "report.html").write_text(text, encoding="utf-8")


def _warnings(models: Sequence[MeasuredModel]) -> list[str]:
    """Say what a reader must know of these models and their stimuli before reading on."""
    warnings = [f"{model.label}: {model.description}" for model in models if model.description]
    if untrained := [model.label for model in models if model.info.untrained]:
        warnings.append(f"Untrained weights: {', '.join(untrained)}. These show the architecture, and nothing learned.")
    if any(model.stimuli.is_synthetic for model in models):
        warnings.append("Synthetic stimuli: invariscope drew these textures. They are no published study's images.")
    if differ_in_stimuli(origins_of(models)):
        warnings.append(
            "These runs used different stimuli or categories, so their curves differ by more than the models."
        )
    return warnings
