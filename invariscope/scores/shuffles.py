"""From shuffled statistics to p-values that are corrected over all layers and all axes, and to their sentences."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from invariscope.errors import notify
from invariscope.io.frames import Row
from invariscope.scores.scores import Scores
from invariscope.stats import resampling
from invariscope.stats.arrays import Floats
from invariscope.store.records import Key

CITATION = "westfall1993resampling"
ALL_LAYERS = "all the layers, kinds of features and models that were analysed"


def with_p_values(scores: Scores) -> Scores:
    """Add the p-values to each row's cells, if the scores have shuffles. All their entries and axes are one family."""
    if "shuffles" not in scores.data:
        return scores
    return with_cells(scores, p_value_cells(shuffles_of(scores)), is_tested=True)


def shuffles_of(scores: Scores) -> Floats:
    """Give the (1 + shuffles, rows) values of all rows that the scores fill, signed so that higher is better."""
    is_scored = np.not_equal(scores.data["cells"].to_numpy(), np.array(None))
    sign = 1 if scores.statistic.higher_is_better else -1
    return np.asarray(sign * scores.data["shuffles"].to_numpy()[is_scored].T)


def with_cells(scores: Scores, further: Sequence[Row], **attributes: bool) -> Scores:
    """Add further cells to each row that the scores fill."""
    cells = scores.data["cells"].to_numpy().copy()
    is_scored = np.not_equal(cells, np.array(None))
    cells[is_scored] = [own | more for own, more in zip(cells[is_scored], further, strict=True)]
    data = scores.data.assign(cells=scores.data["cells"].copy(data=cells))
    return replace(scores, data=data.assign_attrs(attributes))


def family_of(scores: Scores) -> str:
    """Name all that the p-values of these scores are corrected over."""
    sizes = {axis: scores.data.sizes.get(axis.name, 1) for axis in scores.axes}
    return ", ".join(
        [ALL_LAYERS, *(f"in all {size} {axis.title.lower()}s" for axis, size in sizes.items() if size > 1)]
    )


def remark_on(scores: Scores, key: Key, subject: str) -> str:
    """Say whether the layer that `subject` names scores more than shuffles give. It is empty if there was no test."""
    if "is_tested" not in scores.data.attrs:
        return ""
    return p_in_words(subject, scores.cells[key]["p_family"], scores.data.sizes["shuffle"] - 1)


def p_value_cells(shuffles: Floats) -> list[dict[str, float]]:
    """Give each row of a table its `p`, Holm's `p_adjusted`, and the `p_family` of the maximum statistic.

    `shuffles` has the shape (1 + shuffles, rows), and begins with the values that were observed.
    """
    p = resampling.p_values(shuffles)
    notify_of_floor(p, len(shuffles) - 1)
    columns = {"p": p, "p_adjusted": resampling.holm(p), "p_family": resampling.family_p_values(shuffles)}
    return [{name: float(values[row]) for name, values in columns.items()} for row in range(len(p))]


def notify_of_floor(p: Floats, n_shuffles: int) -> None:
    """Say how many of a family's p-values are as low as so many shuffles allow."""
    floor = 1 / (n_shuffles + 1)
    if n_at_floor := int((p == floor).sum()):
        notify(
            f"In {n_at_floor} of {len(p)} rows p is at its floor of {floor:.3g}: none of the {n_shuffles:,} "
            f"shuffles reached the value. So p_family cannot fall below {floor:.3g}, nor Holm's p_adjusted below "
            f"{min(1, len(p) * floor):.3g}. More --permutations lower the floor."
        )


def p_in_words(subject: str, p_family: float, n_shuffles: int) -> str:
    """Say whether the layer that `subject` names scores more than it does under shuffled labels."""
    is_at_floor = p_family <= 1 / (n_shuffles + 1)
    floor = f", the floor for {n_shuffles:,} shuffles" if is_at_floor else ""
    verb = "scores higher" if p_family < 0.05 else "does not score clearly higher"
    return f"On these images, {subject} {verb} than with shuffled labels (corrected p = {p_family:.2g}{floor})."


def shuffles_in_methods(n_shuffles: int, seed: int, are_rotations: bool, family: str = ALL_LAYERS) -> str:
    """Describe the test for the methods paragraph. `family` names all that its p-values are corrected over."""
    return (
        f"One-sided p-values came from {n_shuffles:,} shuffles of the stimuli's labels (seed "
        f"{seed}), and were corrected for {family}, by the maximum of the standardised statistic (p_family; "
        "Westfall and Young, 1993) and by Holm's method (p_adjusted)."
    ) + (
        " The shuffles were the rotations of rings on which the stimuli lay in random orders." if are_rotations else ""
    )
