"""A value together with all that its 95% interval is made from, so that two values give a paired difference."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from invariscope.stats.arrays import Floats

LEAST_SUBJECTS = 4
"""Fewer subjects say too little about other subjects. An interval is then for new stimuli in these same subjects."""


class Refits(NamedTuple):
    """How a read-out's score depends on the pictures that trained it, which a jackknife of its predictions misses."""

    effects: Floats
    """How the score changes when each of the jackknife's groups is left out of the fits."""
    pairs: Floats
    """The part of one picture's effect (column) that acts through another's prediction (row), for a sample of them.

    The entries are weighted so that sums of their products stand for all pairs.
    """

    @classmethod
    def total(cls, parts: Iterable["Refits"], scale: float = 1) -> "Refits":
        """Add up several sets of effects, such as those of the folds, and multiply them by `scale`."""
        return cls(*(scale * np.sum(values, 0) for values in zip(*parts, strict=True)))

    def added_variance(self, left_out: Floats) -> float:
        """Find what the fits add to the variance of the jackknife with these values.

        A picture changes the score as a test image and as a training image, so the variance is about the sum of the
        squares of both changes together. That counts each pair of pictures twice, and the surplus is taken off.
        """
        tested = left_out - left_out.mean()
        squares = float(np.vdot(self.pairs, self.pairs))
        mutual = float(np.vdot(self.pairs, self.pairs.T))
        return max(float(self.effects @ (2 * tested + self.effects)) - squares - mutual, mutual, 0)


class Estimate(NamedTuple):
    """A value, with what its interval is made from."""

    value: float
    left_out: Floats | None
    """The jackknife's values; None where the interval is not to generalise over stimuli."""
    subjects: Floats | None = None
    """Each subject's own value, if the interval is also to generalise over subjects."""
    cases: NDArray[np.bool] | None = None
    """Which images or categories were there to leave out, if not all."""
    refits: Refits | None = None
    ends: Callable[[float, float, float], tuple[float, float]] | None = None
    """Makes the interval from the value, its variance and Student's t, where value ± t · error would not do."""
    degrees: float | None = None
    """The degrees of freedom of the jackknife, if they are not one less than its number of values."""
    crossed: tuple["Estimate", ...] = ()
    """For data that are drawn in two ways at once, such as shapes and textures, `left_out` covers the first way.

    This then holds two more estimates of the same value: one leaves out the second way, and one the combinations.
    """
    by_subject: Floats | None = None
    """Each subject's own jackknife values, as (subjects, groups), if the subjects responded to the same stimuli.

    The noise of single responses shows both between subjects and between stimuli. With these it is counted once.
    """
    added_variance: float = 0
    """Variance that the jackknife does not show, such as that which comes from choosing a layer."""
    of_copies: tuple[float, float] | None = None
    """Variance that comes from the seeds of untrained copies, with its degrees of freedom."""

    @classmethod
    def of_control(cls, copies: Sequence["Estimate"], is_single: bool) -> "Estimate":
        """Average the untrained copies of one control. With `is_single`, the variance is that of one further copy.

        A network that is set against them is then asked whether it could be such a copy (Crawford and Howell, 1998).
        """
        if (count := len(copies)) == 1:
            return copies[0]
        variance = float(np.var([each.value for each in copies], ddof=1)) * (is_single + 1 / count)
        added = float(np.mean([each.added_variance for each in copies]))
        return cls.mean_of(copies)._replace(ends=copies[0].ends, added_variance=added, of_copies=(variance, count - 1))

    @classmethod
    def of_subjects(cls, values: Floats, left_out: Floats, degrees: float | None = None) -> "Estimate":
        """Average over subjects, given their (subjects,) values and their (subjects, groups) jackknife values.

        The interval is also for new subjects if there are at least LEAST_SUBJECTS.
        """
        estimate = cls(float(values.mean()), left_out.mean(0), degrees=degrees)
        return estimate._replace(subjects=values, by_subject=left_out) if len(values) >= LEAST_SUBJECTS else estimate

    @classmethod
    def over_subjects(cls, estimates: Sequence["Estimate"], are_stimuli_new: bool = True) -> "Estimate":
        """Average the subjects' own estimates, which may each lack some of the cases.

        The interval is for new subjects on these very stimuli, unless those are to be new as well.
        """
        values = np.array([each.value for each in estimates])
        if not are_stimuli_new:
            return cls(float(values.mean()), None, values) if len(values) > 1 else cls(float(values[0]), np.empty(0))
        left_out = np.array([each.for_every_case() for each in estimates])
        cases = np.any(
            [np.full(left_out.shape[1], True) if each.cases is None else each.cases for each in estimates], 0
        )
        degrees = [each.degrees for each in estimates if each.degrees is not None]
        refits = [each.refits for each in estimates if each.refits]
        return cls.of_subjects(values, left_out[:, cases], max(degrees, default=None))._replace(
            cases=cases,
            refits=Refits.total(refits, 1 / len(estimates)) if refits else None,
            crossed=tuple(map(cls.over_subjects, zip(*(each.crossed for each in estimates), strict=True))),
        )

    @classmethod
    def mean_of(cls, estimates: Sequence["Estimate"]) -> "Estimate":
        """Average several estimates from the same data."""
        first = estimates[0]
        if all(each is first for each in estimates):
            return first
        have_same_cases = all(np.array_equal(each.cases, first.cases) for each in estimates)  # type: ignore[arg-type]
        if not have_same_cases:
            return cls.mean_of([each._replace(left_out=each.for_every_case(), cases=None) for each in estimates])

        def mean(name: str) -> Any:
            """Average one of the fields, if the estimates have it."""
            return None if getattr(first, name) is None else np.mean([getattr(each, name) for each in estimates], 0)

        return cls(
            float(mean("value")),
            mean("left_out"),
            mean("subjects"),
            first.cases,
            first.refits and Refits.total((each.refits for each in estimates if each.refits), 1 / len(estimates)),
            degrees=first.degrees,
            crossed=tuple(map(cls.mean_of, zip(*(each.crossed for each in estimates), strict=True))),
            by_subject=mean("by_subject"),
        )

    @classmethod
    def in_all_ways(cls, ways: Sequence["Estimate"]) -> "Estimate":
        """Join one estimate, or the three of data that are drawn in two ways at once, into one."""
        return ways[0]._replace(crossed=tuple(ways[1:]))

    def deviations(self) -> Floats:
        """Give each image's or category's part of the error, such that their squares add up to the variance."""
        assert self.left_out is not None
        values: Floats = (self.left_out - self.left_out.mean()) * np.sqrt(1 - 1 / len(self.left_out))
        if self.cases is None:
            return values
        every = np.zeros(len(self.cases))
        every[self.cases] = values
        return every

    def among(self, cases: NDArray[np.bool]) -> "Estimate":
        """Note which images or categories were there to leave out, so that it can be paired with other estimates."""
        return self._replace(cases=cases)

    def for_every_case(self) -> Floats:
        """Give the jackknife's value for every image or category. Leaving out one that it never had changes nothing."""
        assert self.left_out is not None
        if self.cases is None:
            return self.left_out
        values = np.full(len(self.cases), self.value)
        values[self.cases] = self.left_out if len(self.left_out) else np.nan
        return values

    def minus(self, other: "Estimate") -> "Estimate":
        """Subtract another estimate from the same data, and keep what the paired difference's interval needs."""
        left_out = None
        alike = np.array_equal(self.cases, other.cases)  # type: ignore[arg-type]
        if self.left_out is not None and other.left_out is not None:
            left_out = self.left_out - other.left_out if alike else self.for_every_case() - other.for_every_case()
        subjects = None if self.subjects is None or other.subjects is None else self.subjects - other.subjects
        refits = self.refits and other.refits and Refits(*map(np.subtract, self.refits, other.refits))
        crossed = tuple(ours.minus(theirs) for ours, theirs in zip(self.crossed, other.crossed, strict=True))
        each = None if self.by_subject is None or other.by_subject is None else self.by_subject - other.by_subject
        cases = self.cases if alike else None
        of_copies = self.of_copies or other.of_copies
        if self.of_copies and other.of_copies:
            of_copies = self.of_copies[0] + other.of_copies[0], min(self.of_copies[1], other.of_copies[1])
        difference = Estimate(self.value - other.value, left_out, subjects, cases, refits, degrees=self.degrees)
        return difference._replace(
            crossed=crossed,
            by_subject=each,
            added_variance=self.added_variance + other.added_variance,
            of_copies=of_copies,
        )

    def with_interval(
        self, low: float = -np.inf, high: float = np.inf, n_intervals: int = 1
    ) -> tuple[float, float | None, float | None]:
        """Give the value and the ends of its 95% interval, which are cut off at `low` and `high`.

        The ends are None if there were too few images or categories, and NaN if the value itself is undefined. As one
        of `n_intervals`, it is widened by Šidák's rule, so that all of them together cover 95% of the time.
        """
        if self.left_out is not None and (self._degrees() < 2 or not np.isfinite(self.left_out).all()):
            end = np.nan if np.isnan(self.value) and self._degrees() > 1 else None
            return self.value, end, end
        variance, freedom = self.variance_and_freedom()
        t = float(stdtrit(freedom, (1 + 0.95 ** (1 / n_intervals)) / 2))
        start, stop = (self.ends or _symmetric)(self.value, variance, t)
        return self.value, max(start, low), min(stop, high)

    def _degrees(self) -> float:
        """Count the jackknife's degrees of freedom."""
        assert self.left_out is not None
        if self.crossed:
            return min(map(Estimate._degrees, (self._replace(crossed=()), self.crossed[0])))
        return len(self.left_out) - 1 if self.degrees is None else self.degrees

    def jackknife_variance(self) -> float:
        """Compute the variance that comes from the stimuli.

        For data that are drawn in two ways, the jackknives of both contain the noise of the single combinations. So
        that is subtracted once (Cameron, Gelbach and Miller, 2011).
        """
        assert self.left_out is not None
        variance = (len(self.left_out) - 1) * float(np.var(self.left_out))
        variance += self.refits.added_variance(self.left_out) if self.refits else 0
        if not self.crossed:
            return variance
        second, combinations = map(Estimate.jackknife_variance, self.crossed)
        return max(variance + second - combinations, variance, second)

    def _shared_variance(self) -> float:
        """Compute the variance from the subject × stimulus noise, which is part of the subjects' and the stimuli's."""
        if self.by_subject is None:
            return 0
        n_subjects, n_groups = self.by_subject.shape
        residuals = self.by_subject - self.by_subject.mean(0)
        residuals -= residuals.mean(1, keepdims=True)
        variance: float = float(np.square(residuals).sum()) * (1 - 1 / n_groups) / (n_subjects * (n_subjects - 1))
        if not self.crossed:
            return variance
        second, combinations = map(Estimate._shared_variance, self.crossed)
        return max(variance + second - combinations, 0)

    def variance_and_freedom(self) -> tuple[float, float]:
        """Add up the jackknife's variance, and that of the subjects and of untrained copies where there are any."""
        parts = []
        if self.left_out is not None:
            parts.append((self.jackknife_variance(), self._degrees()))
        if self.subjects is not None and len(self.subjects) > 1:
            parts.append((float(np.var(self.subjects, ddof=1)) / len(self.subjects), len(self.subjects) - 1))
        parts[0] = parts[0][0] + self.added_variance, parts[0][1]
        shared = self._shared_variance()
        if shared and shared >= parts[1][0]:  # the subjects differ by no more than their noise
            parts, shared = parts[:1], 0
        parts += [self.of_copies] if self.of_copies else []
        variance = sum(part for part, _ in parts) - shared
        if variance == 0:
            return 0, np.inf
        freedom = 1 / sum((part / variance) ** 2 / degrees for part, degrees in parts)  # Welch–Satterthwaite
        return variance, max(freedom, min(degrees for _, degrees in parts))


def jackknife_intervals(values: Floats, left_out: Floats, degrees: float, limit: float) -> list[list[float | None]]:
    """Give at once, for (rows,) values and (rows, groups) jackknife values, the ends that `Estimate` gives each row."""
    margins = stdtrit(max(degrees, 1), 0.975) * np.sqrt((left_out.shape[1] - 1) * left_out.var(1))
    ends = np.clip([values - margins, values + margins], -limit, limit).T.astype(object)
    ends[~np.isfinite(margins) & ~np.isnan(values) | (degrees < 2)] = None
    return ends.tolist()  # type: ignore[no-any-return]


def _symmetric(value: float, variance: float, t: float) -> tuple[float, float]:
    """Give the usual interval: the value, plus and minus t standard errors."""
    return value - t * variance**0.5, value + t * variance**0.5
