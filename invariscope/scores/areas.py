"""One statistic of each brain area, from its subjects' own estimates, and the verdicts on which area is above which."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

from invariscope.errors import notify, some
from invariscope.scores.ranking import Verdict, verdict_on
from invariscope.stats.estimates import Estimate
from invariscope.store.records import WHOLE

Interval = tuple[float | None, float | None, float | None]
"""A value and the ends of its interval, each of which may be missing."""


class AreaScore(NamedTuple):
    """One statistic of one brain area."""

    area: str
    by_subject: Mapping[str, Estimate]
    """The estimates of the subjects that count."""
    estimate: Estimate | None
    """The mean over those subjects."""
    is_lower_bound: bool = False
    """Whether trial noise could not be corrected for."""

    @classmethod
    def of(
        cls, area: str, by_subject: Mapping[str, Estimate | None], are_stimuli_new: bool, is_lower_bound: bool = False
    ) -> Self:
        """Average over the subjects that have an estimate, if at least half of them have.

        Among many subjects of pure noise, some pass any test of signal by chance. Those alone must not give a value.
        """
        counted = {subject: estimate for subject, estimate in by_subject.items() if estimate is not None}
        if not counted or 2 * len(counted) < len(by_subject):
            return cls(area, {}, None, is_lower_bound)
        return cls(area, counted, Estimate.over_subjects(list(counted.values()), are_stimuli_new), is_lower_bound)

    @property
    def name(self) -> str:
        """What a sentence or an axis calls the area."""
        return "the brain" if self.area == WHOLE else self.area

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
    """It is None if the two cannot be compared."""


def gaps_between(areas: Sequence[AreaScore], are_stimuli_new: bool) -> list[AreaGap]:
    """Subtract each area's score from each earlier one's, within the subjects that have both."""
    pairs = list(itertools.combinations(areas, 2))
    differences = {}
    unpaired = []
    for first, second in pairs:
        if first.is_lower_bound or second.is_lower_bound or first.estimate is None or second.estimate is None:
            continue
        in_both = [subject for subject in first.by_subject if subject in second.by_subject]
        if in_both:
            by_subject = [first.by_subject[subject].minus(second.by_subject[subject]) for subject in in_both]
            differences[first.area, second.area] = Estimate.over_subjects(by_subject, are_stimuli_new)
        else:
            unpaired.append(f"{first.area} and {second.area}")
    if unpaired:
        notify(
            f"These areas have no subject in common, and so are not tested against each other: {some(unpaired)}. If "
            "several files are of one subject, say so with --subjects."
        )
    gaps = []
    for first, second in pairs:
        gap = AreaGap(first.area, second.area)
        if difference := differences.get((first.area, second.area)):
            interval = difference.with_interval(n_intervals=len(differences))
            gap = AreaGap(first.area, second.area, *interval, verdict_on(*interval))
        gaps.append(gap)
    return gaps
