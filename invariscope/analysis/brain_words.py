"""What the analyses of brain data share: the words for their intervals, and the account of how data were read."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from invariscope.analysis.base import Findings
from invariscope.config.analyses import AreaOptions, BrainOptions
from invariscope.errors import InputError, counted, series, some
from invariscope.report.methods import reading_in_words
from invariscope.representations.collection import Representations
from invariscope.representations.origins import StimulusSet
from invariscope.representations.recordings import BrainData
from invariscope.scores.areas import AreaScore
from invariscope.scores.descriptions import ScoreAxis
from invariscope.stats.estimates import LEAST_SUBJECTS
from invariscope.store.records import BRAIN, WHOLE

AREA = ScoreAxis("area", "Brain area")
_READING_OPTIONS = ("key", "axes", "ids", "units", "roles", "ignore_diagonal")


def generalises_to(left_out: str | None, n_subjects: int) -> str:
    """Say what an interval speaks of, such as `new images and subjects` or `new images in these 2 subjects`."""
    if left_out == "subjects":
        return "new subjects"
    if n_subjects >= LEAST_SUBJECTS:
        return f"new {left_out} and subjects"
    return f"new {left_out} in {'this subject' if n_subjects == 1 else f'these {n_subjects} subjects'}"


def values_of(columns: Sequence[str]) -> str:
    """Name the labels of some columns, such as `categories` or `values of object`."""
    return "categories" if list(columns) == ["category"] else f"values of {series(columns, 'or')}"


def areas_generalise_to(left_out: str, areas: Iterable[AreaScore]) -> str:
    """Say what the intervals of some areas speak of. They may differ in their numbers of subjects."""
    counts = {len(area.by_subject) for area in areas if area.estimate}
    if len(counts) < 2 or min(counts) >= LEAST_SUBJECTS or left_out == "subjects":
        return generalises_to(left_out, max(counts, default=1))
    if max(counts) < LEAST_SUBJECTS:
        return f"new {left_out} in these subjects"
    return f"new {left_out}, and new subjects where an area has at least {LEAST_SUBJECTS}"


def over_subjects_in_words(statistic: str, left_out: str, areas: Sequence[AreaScore]) -> list[str]:
    """Say, for the methods, how an area's statistic and its interval followed from those of several subjects."""
    most = max((len(area.by_subject) for area in areas), default=0)
    if most < 2:
        return []
    sentence = f"An area's {statistic} was the mean over its subjects, and its interval "
    if left_out == "subjects":
        return [f"{sentence}came from the t distribution over them alone."]
    added = f"added their variance where they were at least {LEAST_SUBJECTS}, with the noise of single responses "
    return [sentence + (f"{added}counted once." if most >= LEAST_SUBJECTS else "was for those subjects.")]


def check_brain_options(options: AreaOptions, brain: BrainData | None) -> None:
    """Refuse options that describe brain data where there are none, or none of the right kind."""
    if not brain and (idle := [name for name in BrainOptions.model_fields if getattr(options, name)]):
        raise InputError(f"--{idle[0].replace('_', '-')} describes brain data. Name the files with --brain.")
    if options.zscore and not (brain and brain.kind == "responses"):
        raise InputError("--zscore scales units, so it needs --brain with responses. Leave it out.")


def check_no_model_is_called_brain(layers: Representations) -> None:
    """Refuse a model whose rows could not be told from the recording's."""
    if any(model.label == BRAIN for model in layers.models):
        raise InputError(
            f"A model is labelled {BRAIN!r}, as the recording is in these tables. Make its run with another --label."
        )


def how_it_was_read(brain: BrainData, stimuli: StimulusSet, options: BrainOptions) -> Findings:
    """Put into the record, the methods and the top of the page how each file of brain data was understood."""
    warnings = [f"The brain data have no ids: rows follow {stimuli.table_path.name}."] if brain.by_order else []
    methods = [
        _what_was_recorded(brain),
        *_when_it_was_recorded(brain),
        *_what_was_averaged(brain),
        reading_in_words("The brain data", options.model_dump(mode="json"), _READING_OPTIONS),
    ]
    return Findings(data_methods=methods, facts=brain.facts(), warnings=warnings, record={"brain": brain.readings})


def _what_was_recorded(brain: BrainData) -> str:
    """Say of what kind the data are, where they came from, and how many subjects, areas and stimuli they have."""
    kind = {"responses": "responses", "similarity": "similarities", "distance": "distances"}[brain.kind]
    files = some(dict.fromkeys(Path(reading["file"]).name for reading in brain.readings))
    subjects = counted(len({recording.subject for recording in brain.recordings}), "subject")
    areas = f" in {series(brain.by_area)}" if list(brain.by_area) != [WHOLE] else ""
    n_units = sum(len(recording.units) for recording in brain.recordings)
    units = f", with {counted(n_units, 'unit')} in all" if brain.kind == "responses" else ""
    stimuli = counted(len(brain.positions), brain.rows_are)
    return f"The brain data ({files}) were {kind} for {stimuli}, from {subjects}{areas}{units}."


def _when_it_was_recorded(brain: BrainData) -> list[str]:
    """Say at which times the data were analysed, or over which they were averaged."""
    if brain.times:
        return [f"They had {brain.times.in_words}, each of which was analysed alone."]
    windows = dict.fromkeys(reading["window"] for reading in brain.readings if reading["window"])
    return [f"Their values were first averaged over {series(windows, 'or')}."] if windows else []


def _what_was_averaged(brain: BrainData) -> list[str]:
    """Say that repeats were averaged, if there were any."""
    most = max(int(np.bincount(recording.trial_stimuli()).max()) for recording in brain.recordings)
    return [f"Each subject's repeats, of which there were up to {most:,}, were averaged."] if most > 1 else []
