"""What `invariscope.run` and `invariscope.load` return."""

from typing import TYPE_CHECKING, Literal

from invariscope.report.notebook import as_html, one_figure
from invariscope.report.runs import Report
from invariscope.report.styles import PlotOptions
from invariscope.store.saved import SavedRun

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["Results"]


class Results(SavedRun):
    """A finished run, with its tables, matrices and figures. Matrices are read from its folder when they are asked for.

    Each measure's table, such as `invariance` or `tolerance`, is an attribute. It is a DataFrame, which is empty if the
    run did not take that measure.

    Attributes:
        path: the run's folder.
        info: the content of run.json.
        config: the content of config.yaml.
        stimuli: the table of the images.
        ids: the images' names, in the order of the N×N matrices.
        categories: the categories' names, in the order of the K×K matrices.
    """

    def figures(
        self, band: Literal["ci", "sem"] = "ci", matrix_range: tuple[float, float] | None = None
    ) -> dict[str, "Figure"]:
        """Draw the run's figures anew, and return them by the names of their files."""
        from invariscope.report.figures import draw_sections

        return dict(draw_sections(Report.of_runs([self], PlotOptions(band, matrix_range)).sections))

    def figure(
        self, name: str, band: Literal["ci", "sem"] = "ci", matrix_range: tuple[float, float] | None = None
    ) -> "Figure":
        """Draw one of the run's figures, which is much quicker than drawing all.

        Args:
            name: the name of its file in `figures/`, such as `all-models`. A wrong name gets the nearest ones.
            band: what the curves' bands show.
            matrix_range: fixes the matrices' colours, such as (-1, 1).
        """
        return one_figure(Report.of_runs([self], PlotOptions(band, matrix_range)).each_section(), name)

    @property
    def answer(self) -> list[str]:
        """The sentences that the command ends with."""
        return Report.of_runs([self]).answer.sentences

    @property
    def methods(self) -> str:
        """The methods for a paper. references.bib has the works that it cites."""
        return Report.of_runs([self], PlotOptions(self.config["band"])).methods.text

    def _repr_html_(self) -> str:
        """Show the answer in a notebook."""
        report = Report.of_runs([self])
        sizes = {measure.table: len(table) for measure, table in report.measures}
        return as_html(repr(self).strip("<>"), report.answer, sizes)
