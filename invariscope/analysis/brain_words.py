"""What the analyses of brain data share: the words for their intervals, and the account of how data were read."""

from pathlib import Path

import numpy as np

from invariscope.analysis.base import Findings
from invariscope.config.analyses import BrainOptions
from invariscope.errors import counted, series, some
from invariscope.report.methods import reading_in_words
from invariscope.representations.recordings import BrainData
from invariscope.scores.descriptions import ScoreAxis
from invariscope.stats.estimates import LEAST_SUBJECTS

AREA = ScoreAxis("area", "Brain area")
_READING_OPTIONS = ("key", "axes", "ids", "units", "roles", "ignore_diagonal")


def generalises_to(left_out: str | None, n_subjects: int) -> str:
    """Say what an interval speaks of, such as `new images and subjects` or `new images in these 2 subjects`."""
    if left_out == "subjects":
        return "new subjects"
    if n_subjects >= LEAST_SUBJECTS:
        return f"new {left_out} and subjects"
    return f"new {left_out} in {'this subject' if n_subjects == 1 else f'these {n_subjects} subjects'}"


def how_it_was_read(brain: BrainData, options: BrainOptions) -> Findings:
    """Put into the record, the methods and the top of the page how each file of brain data was understood."""
    warnings = ["The brain data have no ids: rows follow stimuli.csv."] if brain.by_order else []
    methods = [
        _what_was_recorded(brain),
        *_what_was_averaged(brain),
        reading_in_words("The brain data", options.model_dump(mode="json"), _READING_OPTIONS),
    ]
    return Findings(data_methods=methods, facts=brain.facts(), warnings=warnings, record={"brain": brain.readings})


def _what_was_recorded(brain: BrainData) -> str:
    """Say of what kind the data are, where they came from, and how many subjects, areas and stimuli they have."""
    kind = {"responses": "responses", "similarity": "similarities", "distance": "distances"}[brain.kind]
    files = some(dict.fromkeys(Path(reading["file"]).name for reading in brain.readings))
    subjects = counted(len({recording.subject for recording in brain.recordings}), "subject")
    areas = f" in {series(brain.by_area)}" if len(brain.by_area) > 1 else ""
    n_units = sum(len(recording.units) for recording in brain.recordings)
    units = f", with {counted(n_units, 'unit')} in all" if brain.kind == "responses" else ""
    stimuli = counted(len(brain.positions), brain.rows_are)
    return f"The brain data ({files}) were {kind} for {stimuli}, from {subjects}{areas}{units}."


def _what_was_averaged(brain: BrainData) -> list[str]:
    """Say that repeats were averaged, if there were any."""
    most = max(int(np.bincount(recording.trial_stimuli()).max()) for recording in brain.recordings)
    return [f"Each subject's repeats, of which there were up to {most:,}, were averaged."] if most > 1 else []
