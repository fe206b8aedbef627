"""One statistic of each brain area, from its subjects' own estimates, and the verdicts on which area is above which."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, Self

import numpy as np

from invariscope.errors import notify, some
from invariscope.representations.recorded_area import RecordedArea
from invariscope.scores.ranking import Verdict, verdict_on
from invariscope.stats.estimates import LEAST_SUBJECTS, Estimate
from invariscope.store.records import WHOLE

Interval = tuple[float | None, float | None, float | None]
"""A value and the ends of its interval, each of which may be missing."""


def area_in_words(area: str) -> str:
    """Say what a sentence or an axis calls an area. Data without areas are `the brain`."""
    return "the brain" if area == WHOLE else area


class AreaScore(NamedTuple):
    """One statistic of one brain area."""

    area: str
    by_subject: Mapping[str, Estimate]
    """The estimates of the subjects that count."""
    estimate: Estimate | None
    """The mean over those subjects."""
    is_lower_bound: bool = False
    """Whether trial noise could not be corrected for."""
    stimuli: Mapping[str, bytes] = MappingProxyType({})
    """By subject, a key that is the same wherever the same stimuli were recorded."""
    is_of_similarities: bool = False
    """Whether the data are given similarities, whose scale is not known."""

    @classmethod
    def of(
        cls, subjects: Sequence[RecordedArea], by_subject: Mapping[str, Estimate | None], are_stimuli_new: bool
    ) -> Self:
        """Average over the subjects that have an estimate, if at least half of them have.

        Among many subjects of pure noise, some pass any test of signal by chance. Those alone must not give a value.
        """
        area = subjects[0].recording.area
        is_lower_bound = any(not each.has_noise_estimate for each in subjects if each.recording.subject in by_subject)
        counted = {subject: estimate for subject, estimate in by_subject.items() if estimate is not None}
        is_of_similarities = subjects[0].kind == "similarity"
        if not counted or 2 * len(counted) < len(by_subject):
            return cls(area, {}, None, is_lower_bound, is_of_similarities=is_of_similarities)
        stimuli = {each.recording.subject: each.has_stimulus.tobytes() for each in subjects}
        mean = Estimate.over_subjects(list(counted.values()), are_stimuli_new)
        return cls(area, counted, mean, is_lower_bound, stimuli, is_of_similarities)

    @property
    def name(self) -> str:
        """What a sentence or an axis calls the area."""
        return area_in_words(self.area)

    def interval(self, low: float = float("-inf"), high: float = float("inf")) -> Interval:
        return (None, None, None) if self.estimate is None else self.estimate.with_interval(low, high)


class AreaGap(NamedTuple):
    """One area's score minus another's, with an interval that holds for all pairs of areas together."""

    area_a: str
    area_b: str
    difference: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    verdict: Verdict | None = None
    """It is None if the two were not tested against each other."""
    scope: str = ""
    """Says what the test rests on, such as `in the 2 subjects that have both`, unless that is all of both areas."""

    def row(self) -> dict[str, object]:
        return {name: cell for name, cell in self._asdict().items() if name != "scope"}


OnSharedStimuli = Callable[[str, str, str], tuple[Estimate, Estimate] | None]
"""Takes a subject and two areas that it has on different stimuli.

Gives both estimates on the shared ones, if it can.
"""


def differ_in_stimuli(areas: Sequence[AreaScore]) -> bool:
    """Say whether some subject or area was recorded with other stimuli than another."""
    return len({key for area in areas for key in area.stimuli.values()}) > 1


def gaps_between(
    areas: Sequence[AreaScore], statistic: str, are_stimuli_new: bool, on_shared_stimuli: OnSharedStimuli | None = None
) -> list[AreaGap]:
    """Subtract each area's score from each earlier one's, within the subjects and on the stimuli that both have.

    Without `on_shared_stimuli`, a subject whose two areas have different stimuli does not count. `statistic` names the
    score in notices.
    """
    pairs = list(itertools.combinations(areas, 2))
    differences = {}
    untested = []
    for first, second in pairs:
        if first.is_lower_bound or second.is_lower_bound or first.estimate is None or second.estimate is None:
            continue
        if first.by_subject.keys() & second.by_subject.keys():
            found = _paired(first, second, are_stimuli_new, on_shared_stimuli)
        else:
            found = _unpaired(first, second)
        if found:
            differences[first.area, second.area] = found
        else:
            untested.append(f"{first.area} and {second.area}")
    if untested:
        notify(
            f"In {statistic}, these areas are not tested against each other: {some(untested)}. That takes the same "
            f"stimuli in both, and either a subject that has both or {LEAST_SUBJECTS} subjects for each. If several "
            "files are of one subject, say so with --subjects."
        )
    gaps = []
    for names in [(first.area, second.area) for first, second in pairs]:
        gap = AreaGap(*names)
        if names in differences:
            difference, scope = differences[names]
            value, low, high = difference.with_interval(n_intervals=len(differences))
            gap = AreaGap(*names, value, low, high, None if low is None else verdict_on(value, low, high), scope)
            if scope:
                notify(f"The difference between {' and '.join(names)} in {statistic} is taken {scope}.")
        gaps.append(gap)
    return gaps


def _paired(
    first: AreaScore, second: AreaScore, are_stimuli_new: bool, on_shared_stimuli: OnSharedStimuli | None
) -> tuple[Estimate, str] | None:
    """Average the differences within the subjects that have both areas, and say what they rest on."""
    differences = []
    are_fewer_stimuli = False
    for subject in [subject for subject in first.by_subject if subject in second.by_subject]:
        if first.stimuli[subject] == second.stimuli[subject]:
            differences.append(first.by_subject[subject].minus(second.by_subject[subject]))
        elif on_shared_stimuli and (both := on_shared_stimuli(subject, first.area, second.area)):
            differences.append(both[0].minus(both[1]))
            are_fewer_stimuli = True
    if not differences:
        return None
    scope = ["on the stimuli that both have"] if are_fewer_stimuli else []
    if len(differences) < max(len(first.by_subject), len(second.by_subject)):
        scope.append(
            f"in the {len(differences)} subjects that have both"
            if differences[1:]
            else "in the one subject that has both"
        )
    return Estimate.over_subjects(differences, are_stimuli_new), ", ".join(scope)


def _unpaired(first: AreaScore, second: AreaScore) -> tuple[Estimate, str] | None:
    """Subtract the means of two areas from different subjects, if there are enough with the same stimuli.

    Only the stimuli are paired. The variance of each area's subjects is added, as in Welch's test.
    """
    assert first.estimate
    assert second.estimate
    sides = [np.array([each.value for each in area.by_subject.values()]) for area in (first, second)]
    fewest = min(map(len, sides))
    if fewest < LEAST_SUBJECTS or set(first.stimuli.values()) != set(second.stimuli.values()):
        return None
    of_subjects = sum(float(values.var(ddof=1)) / len(values) for values in sides)
    ours, theirs = (each._replace(subjects=None, by_subject=None) for each in (first.estimate, second.estimate))
    difference = ours.minus(theirs)
    of_stimuli = np.zeros(fewest) if difference.left_out is None else difference.left_out

    degrees = min(fewest, len(of_stimuli)) - 1
    return Estimate(
        difference.value, of_stimuli, degrees=degrees, added_variance=of_subjects
    ), "between different subjects"
