"""From shuffled statistics to the p-values of a table, and the sentences that report them."""

from invariscope.analysis.compare.options import CompareOptions
from invariscope.errors import notify
from invariscope.stats import resampling
from invariscope.stats.arrays import Floats

CITATION = "westfall1993resampling"
ALL_LAYERS = "all layers and kinds of features of all models"


def p_value_cells(shuffles: Floats) -> list[dict[str, float]]:
    """Give each row of a table its `p`, Holm's `p_adjusted`, and the `p_family` of the maximum statistic.

    `shuffles` has the shape (1 + shuffles, rows), and begins with the values that were observed.
    """
    p, floor = resampling.p_values(shuffles), 1 / len(shuffles)
    if n_at_floor := int((p == floor).sum()):
        notify(
            f"In {n_at_floor} of {len(p)} rows p is at its floor of {floor:.3g}: none of the {len(shuffles) - 1:,} "
            f"shuffles reached the value. So p_family cannot fall below {floor:.3g}, nor Holm's p_adjusted below "
            f"{min(1, len(p) * floor):.3g}. More --permutations lower the floor."
        )
    columns = {"p": p, "p_adjusted": resampling.holm(p), "p_family": resampling.family_p_values(shuffles)}
    return [{name: float(values[row]) for name, values in columns.items()} for row in range(len(p))]


def verdict(subject: str, p_family: float, options: CompareOptions, family: str = ALL_LAYERS) -> str:
    """Say whether a value is more than shuffled labels give. `subject` names it, as in `that score`."""
    is_at_floor = p_family <= 1 / (options.permutations + 1)
    floor = f", the floor for {options.permutations:,} shuffles" if is_at_floor else ""
    verb = "is more than" if p_family < 0.05 else "is not clearly more than"
    return f"On these images, {subject} {verb} shuffled labels give (p = {p_family:.2g} over {family}{floor})."


def methods_sentence(options: CompareOptions, family: str = ALL_LAYERS) -> str:
    """Describe the test for the methods paragraph. `family` names all that its p-values are corrected over."""
    return (
        f"One-sided p-values come from {options.permutations:,} shuffles of the stimuli's labels (seed "
        f"{options.seed}), and were corrected for {family}, by the maximum of the standardised statistic (p_family; "
        "Westfall and Young, 1993) and by Holm's method (p_adjusted)."
    )
