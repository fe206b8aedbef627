"""Pair invariance under the run's categories, or under other columns of the stimuli, as `--by` asks."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from invariscope.analysis.against import NO_DIFFERENCE, against_in_words, difference_table
from invariscope.analysis.base import Findings
from invariscope.analysis.compare.options import CompareOptions
from invariscope.errors import InputError, notify, series, some
from invariscope.measures.invariance import scores as invariance
from invariscope.report.answers import Answer
from invariscope.representations.base import Representation
from invariscope.representations.collection import Representations
from invariscope.representations.labellings import Labelling
from invariscope.scores.descriptions import LABELLING, Caption, ScoreAxis, ScoreTable
from invariscope.scores.ranking import against_cells, by_halves_in_words
from invariscope.scores.scores import Scores
from invariscope.stats.estimates import Estimate
from invariscope.stats.invariance import INVARIANCE_COLUMNS, auc, invariance_row
from invariscope.store.records import Key

_TABLE = ScoreTable(
    "invariance_by",
    "Invariance by label",
    "How much more alike a layer finds images that share a label.",
    columns=("by", *Key._fields, "depth", *INVARIANCE_COLUMNS),
    value="mean",
)
_TWO_LABELLINGS = ScoreAxis("labellings", "Labellings")


def invariance_by_labels(layers: Representations, options: CompareOptions) -> Findings:
    """Measure each layer's invariance under each labelling, and the differences between every two labellings."""
    layers.require_image_matrices("--by")
    labellings = {name: layers.labellings.get("--by", name) for name in options.by or ["category"]}
    question = f"How much does each model group the images by {some(labellings, 4).replace(', ', ', or by ')}?"
    scores = [
        _scores(name, labels, layers.with_matrices, options.seed, question) for name, labels in labellings.items()
    ]
    by_image = {}
    if len(labellings) > 1 or options.leave_out == "images":
        for name, labels in labellings.items():
            by_image[name] = invariance.by_grouped_jackknife(layers.with_matrices, labels.codes, "images", options.seed)
    contrasts = [] if options.brain else scores
    if contrasts and options.leave_out == "images":
        contrasts = [
            Scores.of(_TABLE, invariance.PAIR_INVARIANCE, estimates, Caption("new images"), at={LABELLING: name})
            for name, estimates in by_image.items()
        ]
    statistics = [invariance.JACKKNIFE] if any(len(labels.names) > 2 for labels in labellings.values()) else []
    if corrected := [each.group for each in scores if each.has_choice]:
        statistics.extend(by_halves_in_words("categories", f"pair invariance by {series(corrected)}"))
    if contrasts and options.leave_out == "images" and against_in_words(options):
        statistics.append("The intervals of differences in pair invariance came from a jackknife over the images.")
    found = Findings(
        [Scores.stack(scores)],
        contrasts,
        methods=[invariance.DEFINITION, f"The categories were the values of {' and then of '.join(labellings)}."],
        statistics_methods=statistics,
        citations=[invariance.CITATION],
    )
    return found.then(_between_labellings(by_image)) if len(labellings) > 1 else found


def _scores(name: str, labels: Labelling, layers: Sequence[Representation], seed: int, question: str) -> Scores:
    """Estimate each layer's invariance under one labelling, leaving out each of its values in turn."""
    has_label = labels.codes >= 0
    codes = labels.codes[has_label]
    if (np.bincount(codes) > 1).sum() < 2:
        raise InputError(f"--by {name}: invariance needs two values that each label two images. Choose another column.")
    if single := [labels.names[k] for k in np.flatnonzero(np.bincount(codes) == 1)]:
        notify(f"These values of {name} label one image, and are left out: {some(single)}.")
    blocks = []
    details = {}
    for layer in layers:
        matrix = layer.correlation(has_label)
        means, sizes = invariance.means_by_label(matrix, codes, layer.omits)
        blocks.append((layer, means, sizes))
        details[layer.key] = invariance_row(means, sizes, auc(matrix, codes, layer.omits))
    found = invariance.ranked_invariance(blocks, codes, seed)
    return Scores.of(
        _TABLE,
        invariance.PAIR_INVARIANCE,
        found.estimates,
        Caption("new values of the label", f"groups the images by {name} most at", question=question),
        at={LABELLING: name},
        cells=details,
        held_out=found.held_out,
        cross_check=found.relative,
    )


def _between_labellings(by_image: Mapping[str, Mapping[Key, Estimate]]) -> Findings:
    """Subtract each labelling's invariance from each earlier one's. Their values differ, so images are left out."""
    table = difference_table("Difference between labellings")
    scores = [
        Scores.of(
            table,
            invariance.PAIR_INVARIANCE.of_difference(),
            {key: estimate.minus(by_image[second][key]) for key, estimate in by_image[first].items()},
            Caption("new images", references=[NO_DIFFERENCE], subtracted=f"that for {second}"),
            at={_TWO_LABELLINGS: f"{first} − {second}"},
            cells={key: against_cells(key._replace(model=second)) for key in by_image[first]},
        )
        for first, second in itertools.combinations(by_image, 2)
    ]
    remark = (
        f"{table.name}.csv has how much more each layer groups the images by one labelling than by another, with "
        "intervals that are not corrected for the number of layers."
    )
    return Findings(
        [Scores.stack(scores)],
        contrasts=[],
        answer=Answer(remarks=[remark]),
        describes_scores=True,
        statistics_methods=["Differences between labellings were paired, with a jackknife over the images."],
    )
