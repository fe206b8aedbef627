"""What the methods say of the match to the brain."""

from collections.abc import Sequence

import numpy as np

from invariscope.analysis.compare.options import RSA_CITATION, CompareOptions
from invariscope.analysis.compare.repeats_ceiling import MOST_IMAGES
from invariscope.errors import counted
from invariscope.representations.halves import HALVINGS
from invariscope.representations.recordings import BrainData
from invariscope.scores import shuffles
from invariscope.scores.ranking import by_halves_in_words
from invariscope.scores.scores import Scores
from invariscope.stats import resampling
from invariscope.stats.arrays import Integers
from invariscope.stats.estimates import LEAST_SUBJECTS
from invariscope.stats.subsets import MOST_RESCORED


def _any_has(scores: Sequence[Scores], column: str) -> bool:
    return any(row[column] is not None for each in scores for row in each.cells.values())


def citations(scores: Sequence[Scores]) -> list[str]:
    """List the keys of the works that the methods of these scores cite."""
    keys = [RSA_CITATION, shuffles.CITATION]
    if any(estimate.by_subject is not None for each in scores for estimate in each.estimates.values()):
        keys.append("schutt2023statistical")
    if _any_has(scores, "ceiling_repeats"):
        keys.append("bovy2011extreme")
    return keys


def methods(scores: Sequence[Scores], brain: BrainData, options: CompareOptions) -> list[str]:
    """Describe the comparison and its ceilings for the methods."""
    n_subjects = max(map(len, brain.by_area.values()))
    responses = f"1 − Pearson's r of the {'z-scored ' if options.zscore else ''}responses"
    source = {"responses": responses, "similarity": "1 − similarity", "distance": "as given"}[brain.kind]
    whose, averaged = (
        (f"each of {n_subjects} subjects", ", and the scores averaged") if n_subjects > 1 else ("one subject", "")
    )
    stimuli = counted(len(brain.positions), brain.rows_are)
    if options.level != brain.rows_are:
        stimuli = f"the categories of {stimuli}"
    sentences = [
        f"Each layer's {options.distances_in_words} were compared by {options.method_name} with the distances "
        f"({source}) of {whose}, over all pairs of {stimuli}{averaged} "
        "(Kriegeskorte et al., 2008)."
    ]
    if _any_has(scores, "ceiling_low"):
        pooled = "z-scores" if options.method == "pearson" else "ranks"
        sentences.append(
            f"The noise ceiling between subjects spans each one's mean score against the averaged {pooled} of the "
            "others, and of all."
        )
    if _any_has(scores, "ceiling_repeats"):
        sentences.append(
            "The noise ceiling from repeats estimates what a subject's noiseless distances would score. The distances' "
            f"reliability came from two sets with independent noise, over {HALVINGS} seeded draws, and the spread of "
            "the noiseless ones from deconvolution with a normal mixture (Bovy, Hogg and Roweis, 2011)."
        )
        if options.level == "image" and len(brain.positions) > MOST_IMAGES:
            sentences.append(f"That ceiling was estimated on {MOST_IMAGES:,} images that were drawn at random.")
    return sentences


def statistics_methods(
    of_all_areas: Scores, brain: BrainData, options: CompareOptions, codes: Integers, are_rotated: bool
) -> list[str]:
    """Describe the intervals, the test and the choice of layers for the methods."""
    scores = of_all_areas.slices()
    n_subjects = max(map(len, brain.by_area.values()))
    sentences = [_intervals_in_words(scores, brain, options, codes)]
    family = shuffles.family_of(of_all_areas)
    sentences.append(shuffles.shuffles_in_methods(options.permutations, options.seed, are_rotated, family))
    if any(each.has_choice for each in scores):
        has_new_subjects = n_subjects >= LEAST_SUBJECTS and options.leave_out != "subjects"
        sentences.extend(
            by_halves_in_words(
                f"{options.leave_out}{' and the subjects' if has_new_subjects else ''}", "match to the brain"
            )
        )
    return sentences


def _intervals_in_words(scores: Sequence[Scores], brain: BrainData, options: CompareOptions, codes: Integers) -> str:
    """Say where the intervals come from, and what they generalise to. `codes` has each stimulus's category."""
    n_cases = len(np.unique(codes)) if options.leave_out == "categories" else len(brain.positions)
    origin = f"{'an infinitesimal' if n_cases > MOST_RESCORED else 'a'} jackknife over {options.leave_out}"
    if options.leave_out == "images" and resampling.strata_of(codes).any():
        origin += ", stratified by category"
    if options.leave_out == "subjects":
        origin = "the t distribution over subjects"
    elif max(map(len, brain.by_area.values())) >= LEAST_SUBJECTS:
        origin += (
            ", plus the variance over subjects, with the noise of subject × stimulus counted once (Schütt et al., "
            "2023) and Welch–Satterthwaite degrees of freedom"
        )
    scope = " or ".join(dict.fromkeys(each.caption.generalises_to for each in scores))
    return f"The 95% intervals of the match to the brain came from {origin}, and were for {scope}."
