"""What the answers and the methods say of clusters and peaks."""

from collections.abc import Sequence

from invariscope.analysis.over_time.courses import Course
from invariscope.report.answers import number
from invariscope.stats.clusters import LEAST_SUBJECTS_FOR_FLIPS
from invariscope.stats.peaks import N_RESAMPLES

CITATIONS = ["maris2007nonparametric", "sassenhagen2019cluster"]
ENDS_ARE_NOT_TESTED = "A cluster shows that there is an effect, but not when it begins or ends."
_NO_CLAIM_ON_ENDS = "We drew no conclusion from a cluster's first or last time (Sassenhagen and Draschkow, 2019)."


def largest_cluster(course: Course) -> tuple[str, str]:
    """Write the span of a map's heaviest cluster if its p is below 0.05, and that p, for two cells."""
    if not course.clusters:
        return "not tested", ""
    if not len(course.clusters.p):
        return "none", ""
    p = course.clusters.p[0]
    return course.times.written(*course.extent(1)[:2]) if p < 0.05 else "none", f"{p:.2g}"


def untested_in_words(courses: Sequence[Course]) -> str:
    """Say that some maps had too few subjects for a test. The text is empty if all were tested."""
    if all(course.clusters for course in courses):
        return ""
    return f"An area with fewer than {LEAST_SUBJECTS_FOR_FLIPS} subjects is not tested."


def too_few_subjects(statistic: str, count: int | None = None) -> str:
    """Say that a statistic was not tested at all. `count` is how many subjects have it."""
    having = f", and {count} {'has' if count == 1 else 'have'} it" if count else ""
    return (
        f"The {statistic} has no clusters or peaks, since their test takes {LEAST_SUBJECTS_FOR_FLIPS} subjects{having}."
    )


def in_a_cluster(course: Course) -> str:
    """Name the heaviest cluster of a map that has any with p < 0.05, and count the others."""
    assert course.clusters
    span, p = largest_cluster(course)
    count = int((course.clusters.p < 0.05).sum())
    return f"in {'a cluster' if count == 1 else f'{count} clusters, the heaviest'} over {span} (p = {p})"


def significant(value: float) -> str:
    """Write a number to three digits, whether the times are in seconds or in milliseconds."""
    return number(value, 0) if abs(value) >= 100 else f"{value:z.3g}".replace("-", "−")


def flips_in_methods(what: str, neighbours: str, family: str, n_subjects: int, n_flips: int) -> list[str]:
    """Describe the test over subjects. `what` names the values, and `family` all that a cluster is set against."""
    flips = f"all {2**n_subjects:,}" if 2**n_subjects <= n_flips + 1 else f"{n_flips:,} random"
    return [
        f"We tested {what} by a cluster-based permutation test (Maris and Oostenveld, 2007). Neighbouring {neighbours} "
        "whose one-sided t passed p = 0.05 formed a cluster, whose mass was their sum of t. Each cluster was set "
        f"against the largest of {family}, under {flips} flips of the subjects' signs. That test was for new subjects "
        "on these stimuli.",
        _NO_CLAIM_ON_ENDS,
    ]


def shuffles_in_methods(family: str) -> list[str]:
    """Describe the test that shuffles the stimuli."""
    return [
        "For lack of subjects, the cluster-based permutation test (Maris and Oostenveld, 2007) used those shuffles of "
        "the stimuli. Each score was standardised by its shuffles. Neighbouring layers and times above 1.645 formed a "
        f"cluster, whose mass was their sum of z. Each cluster was set against the largest of {family}, under each "
        "shuffle. That test was for these subjects.",
        _NO_CLAIM_ON_ENDS,
    ]


def peaks_in_methods(of_what: str, resampled: str) -> str:
    """Describe the peaks of `each layer` or `each area`. `resampled` is empty if they have no intervals."""
    sentence = f"The peak of {of_what} in a cluster with p < 0.05 was the time of its highest score."
    if not resampled:
        return sentence
    return f"{sentence} Its 95% percentile interval came from {N_RESAMPLES:,} bootstrap resamples of {resampled}."
