"""Layers against brain data: scores, their differences, and the brain's own invariance."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from invariscope.analysis import resampling, scores
from invariscope.analysis.brain import Brain
from invariscope.analysis.layers import Layers
from invariscope.analysis.scores import Pairs, upper
from invariscope.analysis.tables import Tables, adjusted, estimate, pairs_of
from invariscope.config.options import CompareOptions
from invariscope.errors import InputError, notify, some
from invariscope.store.records import Floats, Integers
from invariscope.store.statistics import block_means, summarise


def with_brain(layers: Layers, brain: Brain, options: CompareOptions, leave_out: str) -> Tables:
    codes = layers.run.codes[brain.positions] if brain.unit == "image" else brain.positions
    matrices = layers.similarities(options.level, brain.unit, brain.positions)
    keys, count = list(matrices), len(next(iter(matrices.values())))
    partners = layers.partners(options.against, keys) if options.against else {}
    models = Pairs(np.array([upper(1 - matrices.pop(key)) for key in keys]), options.method)
    by_category = options.level == "image" and leave_out == "categories"
    stays = resampling.leave_out_groups(codes if by_category else np.arange(count), options.seed)
    tables: Tables = {"comparison": [], "subjects": [], "differences": []}
    for group, distances in zip(brain.groups, brain.distances(), strict=True):
        if options.level != brain.unit:
            distances = np.array([block_means(matrix, codes) for matrix in distances])
        names, subjects = _usable(group, brain.subjects, upper(distances), options.method)
        each = scores.score(models, subjects)
        left_out = resampling.jackknife(models, subjects, stays)
        ceiling = scores.noise_ceiling(subjects) if len(names) > 1 else (None, None)
        p = _score_tests(models, subjects, count, options)
        for row, key in enumerate(keys):
            tables["comparison"].append(
                (*key, group, *estimate(each[row].mean(), left_out[:, row], each[row]), *ceiling, p[row])
            )
            counts = (models.present[row] & subjects.present).sum(1)
            tables["subjects"] += [(*key, group, *values) for values in zip(names, each[row], counts, strict=True)]
        for key, partner in partners.items():
            a, b = keys.index(key), keys.index(partner)
            paired = each[a] - each[b]
            tables["differences"].append(
                (*key, group, partner.model, *estimate(paired.mean(), left_out[:, a] - left_out[:, b], paired))
            )
    tables["comparison"] = adjusted(tables["comparison"])
    return tables | {"brain_invariance": list(_brain_invariance(brain, codes))}


def _usable(group: str, names: Sequence[str], distances: Floats, method: str) -> tuple[list[str], Pairs]:
    usable = np.array([(~np.isnan(row)).sum() >= 3 and not scores.is_constant(row) for row in distances])
    if not usable.any():
        raise InputError(f"The brain data (group {group}) have no subject with 3 distances that are not all equal.")
    if not usable.all():
        notify(
            f"Group {group}: left out subjects with under 3 distances, or all equal: {some(np.array(names)[~usable])}."
        )
    if np.isnan(distances[usable]).any():
        notify("Some pairs are missing. Each subject is compared on its own, which subjects.csv counts.")
    return [name for name, keep in zip(names, usable, strict=True) if keep], Pairs(distances[usable], method)


def _score_tests(models: Pairs, subjects: Pairs, count: int, options: CompareOptions) -> Floats:
    """Layers that left images out (--nan omit) are tested on the images that they have."""
    p = np.full(len(models.values), np.nan)
    first, second = np.triu_indices(count, 1)
    for rows in models.alike:
        has = models.present[rows[0]]
        kept = len(np.union1d(first[has], second[has]))
        p[rows] = resampling.score_test(
            models.values[np.ix_(rows, has)],
            subjects.values[:, has],
            options.method,
            kept,
            options.permutations,
            options.seed,
        )
    return p


def _brain_invariance(brain: Brain, codes: Integers) -> Iterator[tuple[Any, ...]]:
    """By category, it takes a similarity matrix whose diagonal holds R_AA."""
    if brain.kind == "distance" or (codes < 0).any():
        return
    diagonal = np.diagonal(brain.matrices, axis1=2, axis2=3)
    if brain.unit == "category" and scores.is_constant(diagonal):
        notify("The brain data have no similarities within categories, and so no invariance.")
        return
    for group, matrices in zip(brain.groups, brain.matrices, strict=True):
        for subject, matrix in zip(brain.subjects, matrices, strict=True):
            summary = summarise(pairs_of(block_means(matrix, codes) if brain.unit == "image" else matrix))
            if np.isnan(summary.mean):
                notify(f"Subject {subject} ({group}) has too few pairs for an invariance.")
            else:
                yield group, subject, summary.mean, summary.ci_low, summary.ci_high
