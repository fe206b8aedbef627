"""Layers against each other, and tests and differences of their invariance."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from invariscope.analysis import resampling, scores
from invariscope.analysis.brain import WHOLE
from invariscope.analysis.layers import Layers, SavedLayer
from invariscope.analysis.scores import Mask, Pairs, upper
from invariscope.analysis.tables import Tables, adjusted, estimate, pairs_of
from invariscope.config.options import CompareOptions
from invariscope.errors import InputError, notify, some
from invariscope.store.records import Floats, Integers, Key
from invariscope.store.statistics import block_means, summarise


def without_brain(layers: Layers, options: CompareOptions, leave_out: str) -> Tables:
    run = layers.run
    tables: Tables = {}
    has_invariance = bool(run.categories) and (np.bincount(run.codes) > 1).sum() > 1
    if options.against:
        if not has_invariance:
            raise InputError("--against needs --brain, or stimuli with at least two categories of two images.")
        tables["differences"] = list(_invariance_differences(layers, options.against, leave_out, options.seed))
    if options.against and options.level == "image" and not layers.has_matrices:
        notify("Without N×N matrices there are differences only. --level category compares the layers too.")
        return tables
    tables["similarity"] = list(_similarities(layers, options))
    if has_invariance and layers.has_matrices:
        tables["invariance_tests"] = adjusted(_invariance_tests(layers, options))
    return tables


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
    codes = layers.run.codes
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
    codes = layers.run.codes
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
                summarise(pairs_of(part if by_category else block_means(part, codes[measured][stay]))).mean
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
            yield *key, WHOLE, against, *estimate(difference[0], difference[1:])
