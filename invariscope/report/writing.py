"""Writes an analysis's figures and its page into its folder, once its numbers are safe."""

from collections.abc import Iterable
from pathlib import Path

from invariscope.errors import InputError, brief, notify
from invariscope.io.safe_writing import atomic_directory
from invariscope.report.charts import PageSection
from invariscope.report.ownership import owner_of_drawings
from invariscope.report.page import Page, write_page
from invariscope.report.second_drawer import files_of


def write_figures(sections: Iterable[PageSection], folder: Path) -> None:
    """Draw every figure of these sections into `figures/`, as PNG and PDF. matplotlib is imported only now."""
    from invariscope.report.figures import named_figures

    for files in files_of(named_figures(sections)):
        files.write(folder / "figures")


def write_figures_and_page(page: Page, folder: Path) -> None:
    """Write a page and its figures, all or none of them. A failure to draw gives a notice, since the numbers stand."""
    try:
        with atomic_directory(folder, owner_of_drawings(folder)) as staging:
            write_figures(page.sections, staging)
            write_page(page, staging, folder)
    except InputError:
        raise
    except Exception as error:
        notify(f"The numbers are saved, and the figures failed ({brief(error)}).")
