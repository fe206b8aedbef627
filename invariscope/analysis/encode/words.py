"""The sentences that describe `encode` in the methods."""

from collections.abc import Sequence

from invariscope.analysis.holding_out import HoldOut, generalises_over, methods_sentences
from invariscope.config.analyses import ReadoutOptions
from invariscope.errors import counted
from invariscope.representations.recordings import BrainData
from invariscope.scores.ranking import WITHIN_FOLDS
from invariscope.scores.scores import Scores
from invariscope.stats import influence, ridge
from invariscope.stats.estimates import LEAST_SUBJECTS


def readout_methods(scores: Sequence[Scores], brain: BrainData, held: HoldOut, options: ReadoutOptions) -> list[str]:
    """Describe the read-out for the methods paragraph."""
    first_rows = [each.cells[each.keys[0]] for each in scores]
    n_units = sum(row["n_units"] for row in first_rows)
    n_images = max(row["n_images"] for row in first_rows)
    n_subjects = len({each.subject for each in brain.recordings})
    then_subjects = " and then subjects" if brain.most_subjects > 1 else ""
    over_folds = "in each held-out fold, averaged over the folds"
    if held.split.is_grouped:
        over_folds = "over all folds together, with each fold's predictions standardised about its training mean"
    sentences = [
        f"From each layer we predicted the mean responses of {counted(n_units, 'unit')} in "
        f"{counted(n_subjects, 'subject')} to {counted(n_images, 'image')}, with a penalty for each unit.",
        *methods_sentences(held, options, is_stratified=False),
        ridge.METHODS,
        ridge.QUICK_METHODS if ridge.is_large(len(held.images), n_units) else "",
        f"A unit's score was Pearson's r between its predicted and measured responses {over_folds}. The scores were "
        f"averaged over units{then_subjects}.",
    ]
    if any(each.caption.references for each in scores):
        sentences.append(
            "A unit's noise ceiling was √(1 − noise variance / total variance) of its mean responses to the "
            "scored images, or 0 if the noise was the larger. It came from the repeats, and was lowered as r is in "
            "samples of a fold's size. A repeat's baseline counted as noise only as far as the images differed in "
            "their repeats."
        )
    return sentences


def statistics_methods(scores: Sequence[Scores], n_subjects: int, options: ReadoutOptions) -> list[str]:
    """Describe the intervals, and the choice of layers if there was any."""
    plus_subjects = "added the variance over subjects, and " if n_subjects >= LEAST_SUBJECTS else ""
    jackknife = influence.METHODS.format(cases=generalises_over(options))
    sentences = [f"{jackknife}. The intervals {plus_subjects}were formed on the scale of Fisher's z."]
    if any(each.has_choice for each in scores):
        sentences.append(f"{WITHIN_FOLDS} Each unit's error was divided by its variance for that choice.")
    return sentences
