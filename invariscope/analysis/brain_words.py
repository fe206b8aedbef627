"""What the analyses of brain data share: the words for their intervals, and the account of how data were read."""

from invariscope.analysis.base import Findings
from invariscope.representations.recordings import BrainData
from invariscope.scores.descriptions import ScoreAxis
from invariscope.stats.estimates import LEAST_SUBJECTS

AREA = ScoreAxis("area", "Brain area")


def generalises_to(left_out: str | None, n_subjects: int) -> str:
    """Say what an interval speaks of, such as `new images and subjects` or `new images in these 2 subjects`."""
    if left_out == "subjects":
        return "new subjects"
    if n_subjects >= LEAST_SUBJECTS:
        return f"new {left_out} and subjects"
    return f"new {left_out} in {'this subject' if n_subjects == 1 else f'these {n_subjects} subjects'}"


def how_it_was_read(brain: BrainData) -> Findings:
    """Put into the record, and at the top of the page, how each file of brain data was understood."""
    warnings = ["The brain data have no ids: rows follow stimuli.csv."] if brain.by_order else []
    return Findings(facts=brain.facts(), warnings=warnings, record={"brain": brain.readings})
