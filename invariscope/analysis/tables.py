"""The tables of a comparison. compare.json and docs/compare.md say how each number is made."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from invariscope.analysis import resampling, scores
from invariscope.analysis.brain import WHOLE, Brain
from invariscope.analysis.layers import Layers, SavedLayer
from invariscope.analysis.scores import Mask, Pairs, upper
from invariscope.errors import InputError, notify, some
from invariscope.options import CompareOptions
from invariscope.results.records import Floats, Integers, Key
from invariscope.results.statistics import block_means, interval, pair_invariance, summarise

Tables = dict[str, list[tuple[Any, ...]]]

COLUMNS = {
    "comparison": [
        *Key._fields,
        "group",
        "score",
        "ci_low",
        "ci_high",
        "ceiling_low",
        "ceiling_high",
        "p",
        "p_adjusted",
    ],
    "subjects": [*Key._fields, "group", "subject", "score", "n_pairs"],
    "brain_invariance": ["group", "subject", "mean", "ci_low", "ci_high"],
    "invariance_tests": [*Key._fields, "mean", "p", "p_adjusted"],
    "differences": [*Key._fields, "group", "against", "difference", "ci_low", "ci_high"],
    "similarity": [*(f"{name}_{side}" for side in "ab" for name in Key._fields), "score"],
}


def with_brain(layers: Layers, brain: Brain, options: CompareOptions, leave_out: str) -> Tables:
    codes = layers.run._codes[brain.positions] if brain.unit == "image" else brain.positions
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
                (*key, group, *_estimate(each[row].mean(), left_out[:, row], each[row]), *ceiling, p[row])
            )
            counts = (models.present[row] & subjects.present).sum(1)
            tables["subjects"] += [(*key, group, *values) for values in zip(names, each[row], counts, strict=True)]
        for key, partner in partners.items():
            a, b = keys.index(key), keys.index(partner)
            paired = each[a] - each[b]
            tables["differences"].append(
                (*key, group, partner.model, *_estimate(paired.mean(), left_out[:, a] - left_out[:, b], paired))
            )
    tables["comparison"] = _adjusted(tables["comparison"])
    return tables | {"brain_invariance": list(_brain_invariance(brain, codes))}


def without_brain(layers: Layers, options: CompareOptions, leave_out: str) -> Tables:
    run = layers.run
    tables: Tables = {}
    has_invariance = bool(run.categories) and (np.bincount(run._codes) > 1).sum() > 1
    if options.against:
        if not has_invariance:
            raise InputError("--against needs --brain, or stimuli with at least two categories of two images.")
        tables["differences"] = list(_invariance_differences(layers, options.against, leave_out, options.seed))
    if options.against and options.level == "image" and not layers.has_matrices:
        notify("Without N×N matrices there are differences only. --level category compares the layers too.")
        return tables
    tables["similarity"] = list(_similarities(layers, options))
    if has_invariance and layers.has_matrices:
        tables["invariance_tests"] = _adjusted(_invariance_tests(layers, options))
    return tables


def as_frames(tables: Tables) -> dict[str, pd.DataFrame]:
    return {name: pd.DataFrame(tables[name], columns=columns) for name, columns in COLUMNS.items() if tables.get(name)}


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


def _estimate(
    value: float, left_out: Floats, subjects: Floats | None = None
) -> tuple[float, float | None, float | None]:
    if len(left_out) < 3 or not np.isfinite(left_out).all():
        notify("The stimuli or categories are too few for some intervals, which are left empty.")
        return value, None, None
    return value, *interval(value, left_out, subjects)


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


def _adjusted(rows: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """Adds Holm's adjustment of the last column."""
    return [(*row, p) for row, p in zip(rows, resampling.holm(np.array([row[-1] for row in rows])), strict=True)]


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
            summary = summarise(_pairs_of(block_means(matrix, codes) if brain.unit == "image" else matrix))
            if np.isnan(summary.mean):
                notify(f"Subject {subject} ({group}) has too few pairs for an invariance.")
            else:
                yield group, subject, summary.mean, summary.ci_low, summary.ci_high


def _pairs_of(categories: Floats) -> Floats:
    """The pair invariances of the categories that have an R_AA."""
    used = ~np.isnan(np.diagonal(categories))
    return pair_invariance(categories[np.ix_(used, used)])


def _similarities(layers: Layers, options: CompareOptions) -> Iterator[tuple[Any, ...]]:
    matrices = layers.similarities(options.level, "image", np.arange(len(layers.run.ids)))
    if options.method == "cka":
        table = _cka([layer for layer in layers.all if layer.key in matrices], matrices)
    else:
        pairs = Pairs(np.array([upper(1 - matrix) for matrix in matrices.values()]), options.method)
        table = scores.score(pairs, pairs)
    for a, row in zip(matrices, table, strict=True):
        yield from ((*a, *b, value) for b, value in zip(matrices, row, strict=True))


def _cka(layers: Sequence[SavedLayer], matrices: Mapping[Key, Floats]) -> Floats:
    """Each two layers on the images that both have."""
    alike = _by_images({row: matrices[layer.key] for row, layer in enumerate(layers)})
    table = np.full((len(layers), len(layers)), np.nan)
    for has, rows in alike:
        for also, columns in alike:
            both = np.flatnonzero(has & also)
            if len(both) < 4:
                raise InputError(f"{len(both)} images are too few for CKA, which needs 4.")
            centred = {row: scores.u_centred(layers[row].gram()[np.ix_(both, both)]) for row in {*rows, *columns}}
            table[np.ix_(rows, columns)] = scores.cka(
                *(np.array([centred[row] for row in side]) for side in (rows, columns))
            )
    return table


def _by_images(matrices: Mapping[int, Floats]) -> list[tuple[Mask, list[int]]]:
    """Layers grouped by which images have a correlation in them."""
    groups: dict[bytes, tuple[Mask, list[int]]] = {}
    for row, matrix in matrices.items():
        has = ~np.isnan(np.diagonal(matrix))
        groups.setdefault(has.tobytes(), (has, []))[1].append(row)
    return list(groups.values())


def invariance_weights(codes: Integers) -> Floats:
    """The mean invariance is a weighted sum of R's pairs, so shuffling the labels shuffles the weights."""
    count, own = len(np.unique(codes)), np.bincount(codes)[codes]
    within, between = 2 / (count * own * (own - 1)), -2 / (count * (count - 1) * np.outer(own, own))
    return upper(np.where(codes == codes[:, None], within, between))


def _invariance_tests(layers: Layers, options: CompareOptions) -> list[tuple[Any, ...]]:
    codes = layers.run._codes
    matrices = {row: layer.correlation() for row, layer in enumerate(layers.all)}
    results: dict[int, tuple[float, float]] = {}
    for has, rows in _by_images(matrices):
        sizes = np.bincount(codes[has], minlength=codes.max() + 1)
        used = np.flatnonzero(has & (sizes[codes] > 1))
        spoiled = (~has & (np.bincount(codes)[codes] > 1)).any()
        rows = [row for row in rows if (sizes > 1).sum() > 1 and (layers.all[row].omits or not spoiled)]
        if rows:
            weights = invariance_weights(codes[used])
            values = np.array([upper(matrices[row][np.ix_(used, used)]) for row in rows])
            p = resampling.weighted_test(values, weights, len(used), options.permutations, options.seed)
            results |= dict(zip(rows, zip(values @ weights, p, strict=True), strict=True))
    if lost := [layer.key for row, layer in enumerate(layers.all) if row not in results]:
        notify(f"Not tested, since their invariance is undefined: {some(lost)}.")
    return [(*layers.all[row].key, *results[row]) for row in sorted(results)]


def _invariance_differences(layers: Layers, against: str, leave_out: str, seed: int) -> Iterator[tuple[Any, ...]]:
    codes = layers.run._codes
    sizes = np.bincount(codes)
    measured = np.flatnonzero(sizes > 1 if leave_out == "categories" else sizes[codes] > 1)
    stays = [np.full(len(measured), True), *resampling.leave_out_groups(measured, seed)]

    def estimates(layer: SavedLayer) -> Floats:
        """The invariance, then the same without each group."""
        by_category = leave_out == "categories"
        matrix = (layer.category_correlation() if by_category else layer.correlation())[np.ix_(measured, measured)]
        if np.isnan(matrix).any() and not layer.omits:
            return np.full(len(stays), np.nan)
        parts = ((matrix[np.ix_(stay, stay)], stay) for stay in stays)
        return np.array(
            [
                summarise(_pairs_of(part if by_category else block_means(part, codes[measured][stay]))).mean
                for part, stay in parts
            ]
        )

    partners = layers.partners(against, [layer.key for layer in layers.all])
    wanted = [layer for layer in layers.all if layer.key in partners or layer.key in partners.values()]
    values = {layer.key: estimates(layer) for layer in resampling.progress(wanted, "Intervals")}
    for key, partner in partners.items():
        difference = values[key] - values[partner]
        if np.isnan(difference[0]):
            notify(f"No difference for {key}: an invariance is undefined.")
        else:
            yield *key, WHOLE, against, *_estimate(difference[0], difference[1:])
