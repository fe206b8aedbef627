"""How much memory and time a comparison needs. The counts of copies are measured ones, rounded up."""

from invariscope.analysis.compare.options import CompareOptions
from invariscope.analysis.compare.repeats_ceiling import LEAST_REPEATED, MOST_IMAGES
from invariscope.representations.collection import MAX_COMPARED, Representations
from invariscope.representations.recordings import BrainData
from invariscope.stats.subsets import MOST_RESCORED

_OF_ANY_WORK = 150e6
"""The bytes of strips, of blocks of units and of shuffles, whose sizes do not grow with the data."""
_SECONDS_A_PAIR = 4e-8
"""The time on a CPU of one pair in one step, such as ranking an RDM or finding a match's interval."""


def plan_comparison(layers: Representations, brain: BrainData | None, options: CompareOptions) -> None:
    """Choose the device, and refuse a comparison that does not fit the memory."""
    has_images = brain.rows_are == "image" if brain else layers.have_image_matrices
    n_images = len(brain.positions) if brain else len(layers.stimuli.ids)
    n_compared = n_images if options.level == "image" else len(set(layers.stimuli.codes))
    if n_compared > MAX_COMPARED and (has_images or brain):
        return  # which the comparison refuses, with the limit
    n_pairs = n_compared**2 / 2 if has_images or options.level == "category" else 0
    square = 8 * n_images**2 if has_images or brain else 0
    of_a_run = 8 * len(layers.stimuli.ids) ** 2 if layers.models and has_images else 0
    n_subjects = brain.most_subjects if brain else 1
    n_rings = 1 + min(options.permutations / max(1, n_compared), 100)

    # Each subject's RDM stays, with a mask of its gaps, and so do the shuffles' weights on each of their rings.
    held = n_pairs * (5 * n_subjects + 4 * n_rings)
    # Of the steps, only one is under way at a time. The first two read a layer, and shuffle it.
    steps = [of_a_run + 8 * n_pairs, 24 * n_pairs] if brain else [of_a_run + 16 * n_pairs, 44 * n_pairs]
    if options.by or options.labels or options.across or options.distance_used != "correlation":
        steps.append((8 if options.across else 4) * max(square, of_a_run))
    if brain and brain.kind != "distance":
        steps.append((9 if options.across else 4) * square)
    if brain and any(len(each.trial_stimuli()) > len(each.stimuli) for each in brain.recordings):
        sampled = min(n_images, MOST_IMAGES + LEAST_REPEATED) if options.level == "image" else n_images
        steps.append(_OF_ANY_WORK + 20 * 8 * sampled**2)  # for the ceiling from the repeats
    if brain and brain.kind != "responses":
        steps.append(8 * n_pairs * (1 + max(len(recording.repeats) for recording in brain.recordings)))
    if options.method_used.form:  # each matrix is there whole, described, prepared, and cut for two threads
        steps.append(8 * n_compared**2 * 10 * (n_subjects + 1))
    if brain and options.distance == "crossnobis":
        n_values = max(len(each.trial_stimuli()) * len(each.units) for each in brain.recordings)
        steps.append(9 * square + 8 * n_values * (6 if options.noise == "shrinkage" else 0))
    held += 5 * n_pairs * len(options.beyond or ())
    is_ranked_anew = options.leave_out == "categories" and len(layers.stimuli.categories) <= MOST_RESCORED
    if options.method == "kendall" or (brain and is_ranked_anew):
        steps.append(n_pairs * (24 * (n_subjects + 1) + 160))
    n_matches = len(layers.with_matrices) * (len(brain.recordings) + 4 if brain else 6)
    advice = "--level category needs far less." if options.level == "image" and layers.stimuli.categories else ""
    layers.work.plan(
        _OF_ANY_WORK + held + max(steps),
        0 if options.method_used.form else n_matches * n_pairs * _SECONDS_A_PAIR,
        advice,
    )
