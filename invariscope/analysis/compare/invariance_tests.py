"""Tests whether each layer's invariance is more than shuffled categories give."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from invariscope.analysis.base import Findings
from invariscope.analysis.compare.options import CompareOptions
from invariscope.errors import notify, some
from invariscope.io.frames import Row
from invariscope.measures.invariance import scores as invariance
from invariscope.report.answers import Answer, name_of, place
from invariscope.representations.base import Representation
from invariscope.representations.collection import Representations
from invariscope.scores.shuffles import CITATION, p_in_words, p_value_cells, shuffles_in_methods
from invariscope.stats.arrays import Floats
from invariscope.stats.devices import on_device
from invariscope.stats.invariance import invariance_weights
from invariscope.stats.shuffling import ShuffledSums, are_rotations
from invariscope.stats.similarity import group_by_defined_images
from invariscope.store.records import Key


def invariance_tests_of(layers: Representations, options: CompareOptions) -> Findings:
    """Shuffle the images' categories, and count how often each layer's invariance is reached."""
    observed = _shuffled(layers, options)
    if untested := [layer.key for layer in layers.with_matrices if layer.key not in observed]:
        notify(f"Not tested, since their invariance is undefined: {some(untested)}.")
    if not (keys := [layer.key for layer in layers.with_matrices if layer.key in observed]):
        return Findings()
    p_values = p_value_cells(np.transpose([observed[key][1] for key in keys]))
    rows: dict[Key, Row] = {
        key: key._asdict() | {"mean": observed[key][0]} | cells for key, cells in zip(keys, p_values, strict=True)
    }
    answer = []
    if main := [key for key in keys if not layers.model_of(key).is_control]:
        best = max(main, key=lambda key: rows[key]["mean"])
        subject = f"{place(best)} of {name_of(layers.model_of(best))}, which groups them most by category,"
        answer.append(p_in_words(subject, rows[best]["p_family"], options.permutations))
    return Findings(
        tables={"invariance_tests": list(rows.values())},
        answer=Answer(remarks=answer),
        methods=[invariance.DEFINITION],
        statistics_methods=[
            "The invariance that was tested against chance was that by the images' category.",
            shuffles_in_methods(
                options.permutations, options.seed, are_rotations(len(layers.stimuli.ids), options.permutations)
            ),
        ],
        citations=[invariance.CITATION, CITATION],
    )


def _shuffled(layers: Representations, options: CompareOptions) -> dict[Key, tuple[float, Floats]]:
    """Give each layer whose invariance is defined its observed value, and its values under every shuffle."""
    codes = layers.stimuli.codes
    work = layers.work

    @lru_cache(1)
    def weights_for(used: tuple[int, ...]) -> tuple[Floats, ShuffledSums]:
        """Give each pair's weight in the invariance of these images, and prepare the shuffles of those weights."""
        weights = invariance_weights(codes[list(used)])
        return weights, ShuffledSums([on_device(weights, work.device)], options.permutations, options.seed)

    def compute(batch: Sequence[Representation]) -> list[tuple[float, Floats] | None]:
        """Test a batch of layers. Those with the same images share their shuffles."""
        results: dict[int, tuple[float, Floats]] = {}
        for is_defined, positions in group_by_defined_images(layer.defined_images() for layer in batch):
            sizes = np.bincount(codes[is_defined], minlength=codes.max() + 1)
            used = np.flatnonzero(is_defined & (sizes[codes] > 1))
            lacks_a_counted_image = (~is_defined & (np.bincount(codes)[codes] > 1)).any()
            positions = [n for n in positions if batch[n].omits or not lacks_a_counted_image]
            if positions and (sizes > 1).sum() > 1:
                weights, sums = weights_for(tuple(used.tolist()))
                rows = [batch[n].distances_among(used) for n in positions]
                for row in rows:  # the weights add up to 0, so correlations about their mean give the same sums
                    np.subtract(row.mean(), row, out=row)
                shuffles = sums.of([on_device(row, work.device) for row in rows])[..., 0]
                results |= {
                    n: (float(row @ weights), own) for n, row, own in zip(positions, rows, shuffles.T, strict=True)
                }
        return [results.get(position) for position in range(len(batch))]

    at_once = min(2**24, work.spare_bytes // 16) // len(codes) ** 2
    tested = work.each("Testing the invariance", layers.with_matrices, compute, at_once)
    return {layer.key: result for layer, result in tested if result}
