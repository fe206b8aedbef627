"""Rankings and paired differences of what the runs measured. Each measure's section hands over its own estimates."""

from invariscope.analysis.base import Findings
from invariscope.analysis.compare.options import CompareOptions
from invariscope.errors import InputError
from invariscope.io.names import composed
from invariscope.report.sections import all_sections
from invariscope.report.sections.base import Section
from invariscope.report.styles import Look
from invariscope.representations.collection import Representations
from invariscope.study.invariance import INVARIANCE_TABLE
from invariscope.study.ranking import by_halves_in_words
from invariscope.study.scores import Scores, ScoreTable


def sections_with_scores(layers: Representations) -> list[tuple[Section, ScoreTable]]:
    """List the sections that have estimates for these layers, each with the description of those."""
    return [(each, each.score_table) for each in all_sections() if each.score_table and each.can_score(layers)]


def rankings_of_measures(layers: Representations, options: CompareOptions) -> list[Findings]:
    """Gather the measures' scores, for the runner to rank the models by them."""
    steps = []
    for section, table in sections_with_scores(layers):
        is_replaced = (options.by or options.labels) and table == INVARIANCE_TABLE  # by the labellings of --by
        if not is_replaced and (scores := section.ranked_scores(layers, options.seed)):
            methods = section.methods(layers.models, Look())
            if any(each.has_choice for each in scores):
                methods.append(by_halves_in_words(scores[0].generalises_to.removeprefix("new ")))
            steps.append(Findings(scores, contrasts=[], methods=methods, citations=[section.citation]))
    return steps


def contrasts_of_measures(layers: Representations, options: CompareOptions) -> Findings:
    """Gather the measures' estimates, for the runner to take their differences."""
    contrasts, methods, citations = [], [], []
    for section, table in sections_with_scores(layers):
        if options.by and table.differences == "differences":  # the labellings of --by fill that table instead
            continue
        scores = section.scores(layers, str(options.leave_out), options.seed)
        if table.panel_for_each_group:  # models may differ in their groups, as they do in their views
            scores = [each for each in scores if _has_both_sides(each, options)]
        if not scores:
            raise InputError(
                f"--against: {options.against or 'the layer'} has no {table.menu.lower()} in common with another "
                "model. Give the runs the same --transforms."
            )
        contrasts += scores
        methods += section.methods(layers.models, Look())
        methods.append(
            f"The intervals of differences in {scores[0].statistic.name} are for {scores[0].generalises_to}."
        )
        citations.append(section.citation)
    return Findings(contrasts=contrasts, methods=methods, citations=citations)


def _has_both_sides(scores: Scores, options: CompareOptions) -> bool:
    """Say whether these scores hold what is to be subtracted, and something to subtract it from."""
    models = {composed(key.model) for key in scores.estimates}
    return options.against in (None, *models) and (bool(options.against_layer) or len(models) > 1)
