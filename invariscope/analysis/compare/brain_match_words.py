"""What the methods say of the match to the brain."""

from collections.abc import Sequence

import numpy as np

from invariscope.analysis.compare.layer_matches import LayerMatches
from invariscope.analysis.compare.options import CompareOptions
from invariscope.analysis.compare.repeats_ceiling import MOST_IMAGES
from invariscope.errors import counted
from invariscope.representations.halves import HALVINGS
from invariscope.representations.recordings import BrainData
from invariscope.scores import shuffles
from invariscope.scores.ranking import by_halves_in_words
from invariscope.scores.scores import Scores
from invariscope.stats.estimates import LEAST_SUBJECTS
from invariscope.stats.subsets import MOST_RESCORED

_WHITENING = {
    "none": "The responses were not whitened.",
    "diagonal": "Each unit was first divided by the standard deviation of its trials about their stimuli's means.",
    "shrinkage": "The responses were first whitened by the covariance of the trials about their stimuli's means, whose "
    "correlations were shrunk towards 0 (Schäfer and Strimmer, 2005).",
}


def _any_has(scores: Sequence[Scores], column: str) -> bool:
    return any(row[column] is not None for each in scores for row in each.cells.values())


def why_no_ceiling(options: CompareOptions) -> str:
    """Say why an area has no noise ceiling."""
    if options.method_used.form:
        return "This method has no noise ceiling."
    repeats = "enough repeats in every subject, or " if options.distance_used == "correlation" else "several "
    return f"There is no noise ceiling: it takes {repeats}subjects with the same pairs."


def why_no_interval(options: CompareOptions) -> list[str]:
    """Say, if so, that the method has no interval over images."""
    if options.method_used.has_jackknife:
        return []
    return ["This method has no interval for new images, so an interval or a verdict takes several subjects."]


def citations(scores: Sequence[Scores], brain: BrainData, options: CompareOptions) -> list[str]:
    """List the keys of the works that the methods of these scores cite."""
    keys = [*options.method_used.citations, shuffles.CITATION]
    if options.distance == "crossnobis" and brain.kind == "responses":
        keys += ["walther2016reliability", "schafer2005shrinkage" if options.noise == "shrinkage" else ""]
    if any(estimate.by_subject is not None for each in scores for estimate in each.estimates.values()):
        keys.append("schutt2023statistical")
    if _any_has(scores, "ceiling_repeats"):
        keys.append("bovy2011extreme")
    return keys


def methods(scores: Sequence[Scores], brain: BrainData, options: CompareOptions) -> list[str]:
    """Describe the comparison and its ceilings for the methods."""
    n_subjects = brain.most_subjects
    responses = f"the {'z-scored ' if options.zscore else ''}responses"
    responses = {
        "correlation": f"1 − Pearson's r of {responses}",
        "euclidean": f"squared Euclidean, between {responses}",
        "crossnobis": f"cross-validated, between {responses}",
    }[options.distance_used]
    source = {"responses": responses, "similarity": "1 − similarity", "distance": "as given"}[brain.kind]
    whose, averaged = (
        (f"each of {n_subjects} subjects", ", and the scores averaged") if n_subjects > 1 else ("one subject", "")
    )
    stimuli = counted(len(brain.positions), brain.rows_are)
    if options.level != brain.rows_are:
        stimuli = f"the categories of {stimuli}"
    theirs = f"the distances ({source}) of {whose}, over all pairs of"
    if options.method_used.needs_geometry:
        theirs = f"the {'z-scored ' if options.zscore else ''}mean responses of {whose}, over"
    sentences = [
        f"Each layer's {options.distances_in_words} were compared with {theirs} {stimuli}{averaged}. They were "
        f"compared by {options.method_in_words}."
    ]
    if options.distance == "crossnobis" and brain.kind == "responses":
        sentences.append(
            "For the match, the repeats were kept apart. A cross-validated distance (Walther et al., 2016) was "
            "K_ii + K_jj − 2 K_ij, with K_ij the mean product of stimulus i in one repeat with stimulus j in another, "
            f"once each repeat's least-squares baseline was taken off. {_WHITENING[options.noise_used]}"
        )
    if options.method_used.has_chance:
        sentences.append(
            "Chance was each subject's mean score under the shuffles of the stimuli. Rankings and differences were of "
            "the score less chance."
        )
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
    of_all_areas: Scores, leading: Scores, brain: BrainData, options: CompareOptions, matches: LayerMatches
) -> list[str]:
    """Describe the intervals, the test and the choice of layers for the methods."""
    scores = leading.slices()
    sentences = [_intervals_in_words(scores, brain, options, matches)]
    family = shuffles.family_of(of_all_areas)
    sentences.append(shuffles.shuffles_in_methods(options.permutations, options.seed, matches.are_rotated, family))
    if any(each.has_choice for each in scores):
        sentences.extend(choice_in_words(brain, options))
    return sentences


def choice_in_words(brain: BrainData, options: CompareOptions) -> list[str]:
    """Describe how the layers were chosen on one half of the data."""
    least = 2 if options.match_leaves_out == "subjects" else LEAST_SUBJECTS
    has_new_subjects = brain.most_subjects >= least and options.leave_out != "subjects"
    return by_halves_in_words(
        f"{options.leave_out}{' and the subjects' if has_new_subjects else ''}", "match to the brain"
    )


def _intervals_in_words(
    scores: Sequence[Scores], brain: BrainData, options: CompareOptions, matches: LayerMatches
) -> str:
    """Say where the intervals come from, and what they generalise to."""
    if options.match_leaves_out == "subjects" and brain.most_subjects == 1:
        return "The match to the brain had no interval, since this method has one only over subjects."
    n_cases = len(np.unique(matches.codes)) if options.leave_out == "categories" else len(brain.positions)
    origin = f"{'an infinitesimal' if n_cases > MOST_RESCORED else 'a'} jackknife over {options.leave_out}"
    if len(matches.strata) < n_cases:
        origin = f"a jackknife over {len(matches.strata)} random groups of {options.leave_out}"
    if matches.strata.any():
        origin += ", stratified by category"
    if options.match_leaves_out == "subjects":
        origin = "the t distribution over subjects"
    elif brain.most_subjects >= LEAST_SUBJECTS:
        origin += (
            ", plus the variance over subjects, with the noise of subject × stimulus counted once (Schütt et al., "
            "2023) and Welch–Satterthwaite degrees of freedom"
        )
    scope = " or ".join(dict.fromkeys(each.caption.generalises_to for each in scores))
    return f"The 95% intervals of the match to the brain came from {origin}, and were for {scope}."
