"""The one score that an answer reports of each model, and that model's verdicts."""

from typing import NamedTuple

from invariscope.io.names import composed
from invariscope.report.answers import name_of
from invariscope.report.curves import Models
from invariscope.representations.models import MeasuredModel, later_copies
from invariscope.scores.descriptions import TIME
from invariscope.scores.ranking import Ranking
from invariscope.scores.scores import Scores, best_key
from invariscope.store.records import Key


class Reported(NamedTuple):
    """The one score that an answer gives of one model in one slice."""

    scores: Scores
    ranking: Ranking
    model: MeasuredModel
    best: Key
    interval: tuple[float, float | None, float | None]
    """The score, and the ends of its interval."""
    is_biased: bool
    """Whether it is that of the best of several layers, with no correction for that choice."""

    @property
    def when(self) -> str:
        """The time of its best score, as in `at 120 ms`. It is empty unless the recording is over time."""
        times = self.scores.caption.times
        return f"at {times.written(self.scores.cells[self.best][TIME])}" if times else ""


def reported_in(scores: Scores, ranking: Ranking, models: Models) -> list[Reported]:
    """List the models' scores in one slice, from the best. Each is the held-out score where there is one."""
    standings = {each.best.model: each for each in ranking.standings if each.held_out is not None}
    found = []
    later = later_copies(models)
    for model in (each for each in models if each.label not in later):
        if standing := standings.get(model.label):
            assert standing.held_out is not None
            interval = standing.held_out, standing.low, standing.high
            found.append(Reported(scores, ranking, model, standing.best, interval, False))
        elif best := best_key(scores.signed_scores, model.label):
            found.append(Reported(scores, ranking, model, best, scores.interval(best), scores.was_chosen(model.label)))
    sign = 1 if scores.statistic.higher_is_better else -1
    return sorted(found, key=lambda each: -sign * each.interval[0])


def verdicts_of(reported: Reported, models: Models, against: str | None = None) -> dict[str, str]:
    """Give a model's verdict against each kind of its controls, and against the model that `--against` names."""
    verdicts: dict[str, str] = {}
    for other in models:
        gap = reported.ranking.gap(reported.model.label, other.label)
        if not gap or gap.low is None:  # without an interval, nothing was tested
            continue
        if reported.model.is_compared_with(other):
            kind = "pixels" if other.info.is_pixel_baseline else "untrained"
            verdicts.setdefault(name_of(other) if other.baseline else kind, gap.verdict)
        elif composed(other.label) == against and not reported.model.is_control:
            verdicts[name_of(other)] = gap.verdict
    return verdicts
