"""`invariscope compare`: a short chain of analyses, each in a file of this folder.

With brain data, the layers are matched to it, and its areas are measured as layers are. Without, the layers are
compared with each other, their invariance is tested, and the models are ranked by what the runs measured. Either way,
`--by` adds invariance under other labels, and `--across` adds tolerance to a variation of the stimuli.
"""

import numpy as np

from invariscope.analysis.against import against_in_words
from invariscope.analysis.base import Analysis, Findings
from invariscope.analysis.brain_words import check_brain_options, how_it_was_read
from invariscope.analysis.compare.across import TolerancesAcross
from invariscope.analysis.compare.area_by_area import area_by_area
from invariscope.analysis.compare.brain_invariance import NO_LABELS, AreaInvariances
from invariscope.analysis.compare.brain_match import BrainMatch
from invariscope.analysis.compare.budget import plan_comparison
from invariscope.analysis.compare.by_labels import invariance_by_labels
from invariscope.analysis.compare.contrasts import contrasts_of_measures, rankings_of_measures, reports_with_scores
from invariscope.analysis.compare.invariance_tests import invariance_tests_of
from invariscope.analysis.compare.options import CompareOptions
from invariscope.analysis.compare.over_time import compare_over_time
from invariscope.analysis.compare.predictors import names_of_baselines
from invariscope.analysis.compare.similarity import compare_layers
from invariscope.analysis.over_time.courses import FILES
from invariscope.errors import InputError, notify, some
from invariscope.io.names import composed
from invariscope.measures.invariance.scores import has_invariance
from invariscope.readers.baselines import with_baselines
from invariscope.readers.brain.reading import read_brain
from invariscope.report.methods import CORRELATION
from invariscope.representations.collection import MAX_COMPARED, Representations
from invariscope.representations.recordings import BrainData

_TABLES = [
    *("comparison", "subjects", "similarity", "invariance_tests", "invariance_by", "tolerance_across"),
    *("partial", "partition", "above_chance"),
    *("areas", "area_pairs", "brain_invariance", "brain_and_layers", "brain_tolerance", "area_tolerance_pairs"),
]


def compare(layers: Representations, options: CompareOptions) -> Findings:
    """Choose the analyses that the options ask for, and run them."""
    _check_options(options, layers)
    brain = read_brain(options, layers.matcher(options.level)) if options.brain else None
    check_brain_options(options, brain)
    settled = {
        "leave_out": options.leave_out or _default_leave_out(layers, brain, options),
        "kind": brain and brain.kind,
    }
    options = options.model_copy(update=settled)
    plan_comparison(layers, brain, options)
    _check_distances(options, brain)
    measured = layers.with_correlations() if options.baselines or options.beyond else layers
    by_labels = [invariance_by_labels(measured, options)] if layers.models and options.asks_for_labels else []
    if brain:
        steps = [*_with_brain(layers, measured, brain, options), *by_labels]
    else:  # what the options ask for by name is shown first
        across = [TolerancesAcross(measured, None, options).findings()] if options.across else []
        steps = [*across, *_without_brain(layers, measured, options, by_labels)]
    methods = [CORRELATION] if layers.models else []
    return Findings(methods=methods, record={"brain": None}, settled_options=settled).then(*steps)


def _with_baselines(layers: Representations, options: CompareOptions) -> Representations:
    """Add the baselines, and the columns and files that only `--beyond` names."""
    layers = with_baselines(layers, options.baselines or (), "--baselines")
    return with_baselines(layers, names_of_baselines(options.beyond or (), layers), "--beyond")


def _with_brain(
    layers: Representations, measured: Representations, brain: BrainData, options: CompareOptions
) -> list[Findings]:
    """Run every analysis of the brain's areas. `measured` are the layers that have an invariance and a tolerance."""
    if not layers.models:
        _check_brain_alone(layers, brain, options)
    if len({tuple(recording.stimuli) for recording in brain.recordings}) > 1:
        notify("The subjects or areas have different stimuli. Each one's own values are of the stimuli that it has.")
    how_read = how_it_was_read(brain, layers.stimuli, options)
    if brain.times:
        return [*compare_over_time(layers, measured, brain, options), how_read]
    across = TolerancesAcross(measured, brain, options) if options.across else None
    match = BrainMatch(layers, brain, options) if layers.models else None
    invariances = AreaInvariances(measured, brain, options)
    area_by_area(brain, options, invariances, across, match)
    of_areas = invariances.findings()
    if not (match or across or of_areas.tables):
        raise InputError(NO_LABELS)
    return [*(each.findings() for each in (across, match) if each), how_read, of_areas]


def _check_brain_alone(layers: Representations, brain: BrainData, options: CompareOptions) -> None:
    """Refuse a recording without a run, if nothing of its own can be measured."""
    if idle := [name for name in ("distance", "noise", "neighbours") if getattr(options, name)]:
        raise InputError(f"--{idle[0]} is for the match to a run's layers, and no run is named.")
    if brain.kind == "distance":
        raise InputError("Distances have no invariance of their own. Name a run to compare them with.")
    if not (options.by or layers.labellings.has("category")):
        raise InputError(
            f"{options.labels} has no column 'category'. Name the column to group the stimuli by with --by. It has: "
            f"{some(layers.labellings.columns) or 'none'}."
        )
    if len(brain.positions) > MAX_COMPARED:
        raise InputError(
            f"{len(brain.positions):,} stimuli pass the limit of {MAX_COMPARED:,}. List fewer in --labels."
        )


def _without_brain(
    everything: Representations, layers: Representations, options: CompareOptions, by_labels: list[Findings]
) -> list[Findings]:
    """Run the analyses that need no brain data. What the options ask for by name is shown first.

    `everything` also has the baselines whose distances are given, which are only compared with the layers.
    """
    is_paired = bool(against_in_words(options))
    if options.against in {composed(model.label) for model in everything.models if model not in layers.models}:
        raise InputError(
            f"--against {options.against} needs --brain, since that baseline has no invariance or tolerance."
        )
    can_pair = bool(reports_with_scores(layers))
    has_categories = bool(layers.with_matrices) and has_invariance(layers.stimuli)
    if is_paired and not (can_pair or options.by or options.across):
        raise InputError(
            "--against needs --brain, runs with --transforms, or stimuli with two categories of two images."
        )
    rankings = [*by_labels, *rankings_of_measures(layers, options)]
    if is_paired:
        rankings.append(contrasts_of_measures(layers, options))
    lacks_matrices = not layers.with_matrices or (options.level == "image" and not layers.have_image_matrices)
    if rankings and lacks_matrices and "method" not in options.model_fields_set:
        advice = " --level category does that." if has_categories else ""
        notify(f"Without N×N matrices, the layers are not compared with each other.{advice}")
        return rankings
    similarity = compare_layers(everything, options)
    tests = [invariance_tests_of(layers, options)] if has_categories and layers.have_image_matrices else []
    if {"method", "distance", "baselines"} & options.model_fields_set:
        return [similarity, *rankings, *tests]
    return [*rankings, *tests, similarity]


def _default_leave_out(layers: Representations, brain: BrainData | None, options: CompareOptions) -> str:
    """Choose what the intervals take to be new.

    A match to the brain speaks of new images of the same categories. Invariance speaks of new categories, which are its
    units, if there are four.
    """
    if options.level == "category" or not layers.have_image_matrices:
        return "categories"
    return "categories" if not brain and len(np.unique(layers.stimuli.codes)) >= 4 else "images"


def _check_options(options: CompareOptions, layers: Representations) -> None:
    """Refuse options that contradict each other, or that these runs cannot serve."""
    if not options.brain and options.leave_out == "subjects":
        raise InputError("--leave-out subjects needs --brain. Leave it out.")
    method = options.method_used
    if method.needs_geometry and options.level == "category":
        raise InputError(f"--method {options.method} compares image by image. At --level category, use spearman.")
    if method.needs_geometry and options.distance not in (None, "euclidean"):
        raise InputError(f"--method {options.method} takes inner products, and no distances. Leave out --distance.")
    if options.neighbours and "{neighbours}" not in method.definition:
        raise InputError("--neighbours is for --method knn. Pass that, or leave it out.")
    if options.noise and options.distance != "crossnobis":
        raise InputError("--noise is for --distance crossnobis. Pass that, or leave it out.")
    if options.beyond and not options.brain:
        raise InputError("--beyond asks what a layer explains of a brain. Name its data with --brain.")
    if options.beyond and options.method not in ("spearman", "pearson"):
        raise InputError(
            f"--beyond takes a regression, which {method.name} has none of. Pass --method spearman or --method pearson."
        )
    needs_categories = options.level == "category" or (options.leave_out == "categories" and layers.models)
    if needs_categories and not layers.stimuli.categories:
        raise InputError(
            f"The stimuli of {layers.stimuli.listed_in or layers.stimuli.folder} have no categories. Pass --level "
            "image --leave-out images."
        )
    if options.level == "category" and options.leave_out == "images":
        raise InputError("At --level category, intervals leave out categories. Pass --leave-out categories.")


def _check_distances(options: CompareOptions, brain: BrainData | None) -> None:
    """Refuse a method or a distance that the brain data cannot serve."""
    if brain and brain.kind != "responses" and options.method_used.needs_geometry:
        raise InputError(f"--method {options.method} needs responses. For {brain.kind} data, use spearman or knn.")
    if options.noise and not (brain and brain.kind == "responses"):
        raise InputError("--noise whitens responses, so it needs --brain with responses. Leave it out.")


COMPARE = Analysis(
    "comparison",
    CompareOptions,
    compare,
    files=[f"{name}.csv" for name in _TABLES] + FILES,
    settles=["leave_out", "kind"],
    takes_brain_alone=True,
    with_controls=_with_baselines,
)
