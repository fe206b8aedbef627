"""Which views, and which layer, stand for a model in a summary of its tolerance."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from invariscope.config.transforms import View
from invariscope.io.frames import numeric
from invariscope.representations.measurements import Measurements
from invariscope.representations.models import MeasuredModel
from invariscope.store.records import Key


def unchanged_views(measurements: Measurements) -> list[View]:
    """Find the views that change no image, and so say nothing about the network.

    Such a view leaves the first image's pixels as they were, and has a tolerance of 1 in every layer.
    """
    if not measurements.views:
        return []
    by_view = numeric(measurements.table("tolerance")).groupby(["transform", "level"], sort=False, dropna=False)
    original, *pictures = measurements.view_pictures()
    return [
        view
        for view, lowest, picture in zip(measurements.views, by_view["tolerance"].min(), pictures, strict=True)
        if lowest > 1 - 1e-4 and np.array_equal(picture, original)
    ]


def changing_views(measurements: Measurements) -> list[View]:
    """List those of a model's views that change some image."""
    unchanged = unchanged_views(measurements)
    return [view for view in measurements.views if view not in unchanged]


def middle_levels_in_words(views: Iterable[View]) -> str:
    """Say that a summary of these views shows only middle levels. The text is empty if it leaves out no level."""
    views = set(views)
    if len(middle_views(views)) == len(views):
        return ""
    return "Each transform is shown at its middle level, and another level may give another order."


def middle_views(views: Iterable[View]) -> list[View]:
    """Pick the middle level of each transform, to stand for it in a summary."""
    by_transform = defaultdict(list)
    for view in dict.fromkeys(views):
        by_transform[view.transform].append(view)
    return [of_transform[len(of_transform) // 2] for of_transform in by_transform.values()]


def deepest_layer(model: MeasuredModel) -> Key:
    """Find a model's deepest measured layer, with its class token, or else with its pooled or raw features."""
    layer = [layer for layer in model.info.layers if layer.widths][-1]
    return Key(model.label, next(kind for kind in ("cls", "pooled", "raw") if kind in layer.widths), layer.name)
