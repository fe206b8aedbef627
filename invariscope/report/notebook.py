"""What a run's and an analysis's results share in Python: drawing one figure, and their display in a notebook."""

import html
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import pandas as pd

from invariscope.errors import InputError, counted, nearest
from invariscope.report.charts import PageSection

if TYPE_CHECKING:
    from invariscope.report.figures import PrintFigure

_SHOWN_ROWS = 12


def one_figure(sections: Iterable[PageSection], name: str) -> "PrintFigure":
    """Draw the figure with this name. Sections that come after it are not even made."""
    from invariscope.report.figures import draw, named_figures

    names = []
    for figure in named_figures(sections):
        if name in (figure.name, f"{figure.name}.png", f"{figure.name}.pdf"):
            return draw(figure)
        names.append(figure.name)
    raise InputError(f"There is no figure {name!r}. {nearest(name, names)}")


def as_html(title: str, answer: Sequence[str], tables: Mapping[str, pd.DataFrame], sizes: Mapping[str, int]) -> str:
    """Show results in a notebook: their answer, the first rows of the given `tables`, and the sizes of all tables."""
    parts = [f"<p><b>{html.escape(title)}</b></p>", *(f"<p>{html.escape(sentence)}</p>" for sentence in answer)]
    for name, table in tables.items():
        rows = table.to_html(index=False, max_rows=_SHOWN_ROWS, float_format="{:.3f}".format, border=0)
        parts.append(f"<details open><summary><code>.{html.escape(name)}</code></summary>{rows}</details>")
    listed = ", ".join(f"<code>.{html.escape(name)}</code> ({counted(size, 'row')})" for name, size in sizes.items())
    parts.append(f"<p>Tables: {listed}. For a paper: <code>.figure(NAME)</code> and <code>.methods</code>.</p>")
    # Without these classes a notebook would set the text between two dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
