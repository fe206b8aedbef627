"""Each layer's tolerance to each view, as `Scores`, from the values that a run saved for every image."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from invariscope.config.transforms import View
from invariscope.stats.choosing import halves, on_halves_from_jackknife
from invariscope.stats.estimates import Estimate
from invariscope.stats.tolerance import PerImage
from invariscope.store.records import Key
from invariscope.study.layers import SavedLayer
from invariscope.study.models import SavedModel
from invariscope.study.ranking import held_out_by_halves
from invariscope.study.scores import Scores, ScoreTable, Statistic
from invariscope.study.views import changing_views, middle_views, views_in

TOLERANCE_TABLE = ScoreTable(
    "tolerance",
    "Tolerance",
    menu="View",
    is_saved=False,
    differences="tolerance_differences",
    difference_columns=("transform", "level"),
    panel_for_each_group=True,
)


def per_image(model: SavedModel, key: Key) -> PerImage:
    """Read one layer's values for every view and image, in the order of the model's own run."""
    with model.run.group(model.saved_key(key)) as group:
        return PerImage.saved_in(group)


def scores_by_view(layers: Sequence[SavedLayer], seed: int) -> dict[View, Scores]:
    """Estimate these layers' tolerance to each view that changes some image.

    Each model also gets a held-out score, for which its layer is chosen on half of the images. `seed` splits them.
    """
    models = {layer.model.label: layer.model for layer in layers}
    views = {label: views_in(model.run, model.saved_label) for label, model in models.items()}
    changing = {label: changing_views(model.run, model.saved_label) for label, model in models.items()}
    estimates: dict[View, dict[Key, Estimate]] = defaultdict(dict)
    for layer in (layer for layer in layers if views[layer.key.model]):
        saved = PerImage(*(values[:, layer.image_order] for values in per_image(layer.model, layer.key)))
        for position, view in enumerate(views[layer.key.model]):
            if view in changing[layer.key.model] and np.isfinite(saved.same[position]).sum() > 2:
                _, _, estimates[view][layer.key] = saved.of_view(position).estimate()
    printed = middle_views(estimates)
    masks = halves(np.zeros(len(layers[0].image_order) if layers else 0, int), seed)
    scores = {}
    for view, by_layer in estimates.items():
        on_halves = {key: on_halves_from_jackknife(estimate, masks) for key, estimate in by_layer.items()}
        scores[view] = Scores(
            TOLERANCE_TABLE,
            Statistic("tolerance", high=1),
            by_layer,
            "new images",
            group=view.label,
            cells={"transform": view.transform, "level": view.level},
            is_printed=view in printed,
            held_out=held_out_by_halves(by_layer, on_halves, seed),
        )
    return scores
