"""Finds the times at which an area has distances for only a few pairs, as when hardly any neuron spikes.

A score from so few pairs is often high by chance. Such a time keeps its rows, but is no peak and no best time.
"""

import numpy as np

from invariscope.errors import notify, some
from invariscope.representations.recordings import BrainData, Recording
from invariscope.stats.arrays import Mask


def thin_times(brain: BrainData) -> dict[str, Mask]:
    """Mark, for each area, the times that have under half as many pairs as its fullest one."""
    assert brain.times
    found = {}
    for area in brain.by_area:
        counts = [sum(_n_pairs(each) for each in at_time.by_area.get(area, ())) for at_time in brain.at_times]
        found[area] = 2 * np.array(counts) < max(counts)
        if thin := [brain.times.written(time) for time in brain.times.values[found[area] & (np.array(counts) > 0)]]:
            notify(
                f"Group {area} has under half its pairs at these times, which are never taken as a peak or as the best "
                f"time: {some(thin, 4)}."
            )
    return found


def _n_pairs(recording: Recording) -> float:
    """Count the pairs that have a distance. A stimulus to which all units respond alike has no correlation."""
    if not recording.units:
        first = recording.repeats[0]
        return float(np.count_nonzero(~np.isnan(first))) / first.ndim
    means = [
        (np.fmin.reduce(each, 1), np.fmax.reduce(each, 1))
        for each in (recording.means(block).mean for block in recording.blocks())
    ]
    lows, highs = zip(*means, strict=True)
    count = np.count_nonzero(np.fmax.reduce(highs) > np.fmin.reduce(lows))
    return float(count * (count - 1) / 2)
