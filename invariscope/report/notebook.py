"""What a run's and an analysis's results share in Python: drawing one figure, and their display in a notebook."""

import html
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import pandas as pd

from invariscope.errors import InputError, counted, nearest
from invariscope.report.answers import Answer
from invariscope.report.charts import PageSection

if TYPE_CHECKING:
    from invariscope.report.figures import PrintFigure


def one_figure(sections: Iterable[PageSection], name: str) -> "PrintFigure":
    """Draw the figure with this name. Sections that come after it are not even made."""
    from invariscope.report.figures import draw, named_figures

    names = []
    for figure in named_figures(sections):
        if name in (figure.name, f"{figure.name}.png", f"{figure.name}.pdf"):
            return draw(figure)
        names.append(figure.name)
    raise InputError(f"There is no figure {name!r}. {nearest(name, names)}")


def as_html(title: str, answer: Answer, sizes: Mapping[str, int]) -> str:
    """Show results in a notebook: their answer, and the sizes of their tables."""
    parts = [f"<p>{html.escape(title)}</p>"]
    for question in answer.questions:
        parts.append(f"<p><b>{html.escape(question.text)}</b></p>")
        parts.append(pd.DataFrame(list(question.rows), columns=list(question.header)).to_html(index=False, border=0))
        parts.append(f"<p>{html.escape(' '.join([question.footnote, *question.sentences]))}</p>")
    parts += [f"<p>{html.escape(remark)}</p>" for remark in answer.remarks]
    listed = ", ".join(f"<code>.{html.escape(name)}</code> ({counted(size, 'row')})" for name, size in sizes.items())
    parts.append(f"<p>Tables: {listed}. For a paper: <code>.figure(NAME)</code> and <code>.methods</code>.</p>")
    # Without these classes a notebook would set the text between two dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'
