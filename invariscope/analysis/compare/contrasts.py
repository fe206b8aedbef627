"""Rankings and paired differences of what the runs measured. Each measure's section hands over its own estimates."""

from invariscope.analysis.base import Findings
from invariscope.analysis.compare.options import CompareOptions
from invariscope.errors import InputError
from invariscope.io.names import composed
from invariscope.report.measure_report import MeasureReport, all_measure_reports
from invariscope.report.styles import PlotOptions
from invariscope.representations.collection import Representations
from invariscope.scores.ranking import by_halves_in_words
from invariscope.scores.scores import Scores


def reports_with_scores(layers: Representations) -> list[MeasureReport]:
    return [measure for measure in all_measure_reports() if measure.can_score(layers)]


def rankings_of_measures(layers: Representations, options: CompareOptions) -> list[Findings]:
    """Gather the measures' scores, for the runner to rank the models by them."""
    steps = []
    for measure in reports_with_scores(layers):
        if measure.is_by_category and options.asks_for_labels:  # the labellings of --by take its place
            continue
        if slices := measure.ranked_scores(layers, options.seed):
            statistics = measure.statistics_methods(layers.models, PlotOptions())
            if any(each.has_choice for each in slices):
                cases = "categories" if measure.is_by_category else "images"
                statistics.extend(by_halves_in_words(cases, slices[0].statistic.name))
            scores = Scores.stack(slices)
            steps.append(
                Findings(
                    [scores],
                    contrasts=[],
                    only_shown=[scores.table.name],
                    methods=measure.methods(layers.models),
                    statistics_methods=statistics,
                    citations=[measure.citation],
                )
            )
    return steps


def contrasts_of_measures(layers: Representations, options: CompareOptions) -> Findings:
    """Gather the measures' estimates, for the runner to take their differences."""
    contrasts = []
    methods = []
    statistics = []
    citations = []
    for measure in reports_with_scores(layers):
        if measure.is_by_category and options.by:  # the labellings of --by take its place
            continue
        slices = measure.scores(layers, str(options.leave_out), options.seed)
        if measure.axis:  # models may differ in their labels on it, as they do in their views
            slices = [each for each in slices if _has_both_sides(each, options)]
            if not slices:
                raise InputError(
                    f"--against: {options.against or 'the layer'} has no {measure.axis.title.lower()} in common with "
                    "another model. Give the runs the same --transforms."
                )
        contrasts.append(Scores.stack(slices))
        methods += measure.methods(layers.models)
        statistics.append(
            f"The intervals of differences in {slices[0].statistic.name} came from a jackknife, and were for "
            f"{slices[0].caption.generalises_to}."
        )
        citations.append(measure.citation)
    return Findings(contrasts=contrasts, methods=methods, statistics_methods=statistics, citations=citations)


def _has_both_sides(scores: Scores, options: CompareOptions) -> bool:
    """Say whether these scores hold what is to be subtracted, and something to subtract it from."""
    models = {composed(key.model) for key in scores.estimates}
    return options.against in (None, *models) and (bool(options.against_layer) or len(models) > 1)
