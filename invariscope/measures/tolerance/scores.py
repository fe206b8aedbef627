"""Each layer's tolerance to each view, as `Scores`, from the values that a run saved for every image."""

from collections import defaultdict

import numpy as np

from invariscope.config.transforms import View
from invariscope.measures.tolerance.per_image import PerImage
from invariscope.measures.tolerance.views import changing_views, middle_views
from invariscope.representations.base import LayerRepresentation
from invariscope.representations.collection import Representations
from invariscope.representations.models import MeasuredModel
from invariscope.scores.descriptions import Caption, ScoreAxis, ScoreTable, Statistic
from invariscope.scores.ranking import held_out_by_halves
from invariscope.scores.scores import Scores
from invariscope.stats.choosing import halves, on_halves_from_jackknife
from invariscope.stats.estimates import Estimate
from invariscope.store.records import Key

VIEW = ScoreAxis("view", "View", shares_figure=True, columns=("transform", "level"))
_TABLE = ScoreTable("tolerance", "Tolerance", columns=(*Key._fields, "depth", "group", "score", "ci_low", "ci_high"))
_STATISTIC = Statistic(
    "tolerance", high=1, words="tolerance, which is 1 where a change makes no difference to the layer"
)
_QUESTION = "How tolerant is each model's most tolerant layer?"
_EARLY = "The most tolerant layer is often an early one. To ask about another, name it with --layers and --features."


def per_image(model: MeasuredModel, key: Key) -> PerImage:
    """Read one layer's values for every view and image, in the order of the model's own run."""
    with model.measurements.arrays(key.features, key.layer) as arrays:
        return PerImage.saved_in(arrays, (len(model.measurements.views), len(model.stimuli.ids)))


def scores_by_view(layers: Representations, seed: int) -> dict[View, Scores]:
    """Estimate these layers' tolerance to each view that changes some image.

    Each model also gets a held-out score, for which its layer is chosen on half of the images. `seed` splits them.
    """
    views = {model.label: model.measurements.views for model in layers.models}
    changing = {model.label: changing_views(model.measurements) for model in layers.models}
    estimates: dict[View, dict[Key, Estimate]] = defaultdict(dict)
    for layer in layers:
        if not (isinstance(layer, LayerRepresentation) and views[layer.key.model]):
            continue
        saved = PerImage(*(values[:, layer.image_order] for values in per_image(layer.model, layer.key)))
        for position, view in enumerate(views[layer.key.model]):
            if view in changing[layer.key.model] and np.isfinite(saved.same[position]).sum() > 2:
                _, _, estimates[view][layer.key] = saved.of_view(position).estimate()
    printed = middle_views(estimates)
    masks = halves(np.zeros(len(layers.stimuli.ids), int), seed)
    scores = {}
    for view, by_layer in estimates.items():
        on_halves = {key: on_halves_from_jackknife(estimate, masks) for key, estimate in by_layer.items()}
        scores[view] = Scores.of(
            _TABLE,
            _STATISTIC,
            by_layer,
            Caption(
                "new images", "is most tolerant at", notes=[_EARLY], is_printed=view in printed, question=_QUESTION
            ),
            at={VIEW: view.label},
            shared_cells={"transform": view.transform, "level": view.level},
            held_out=held_out_by_halves(by_layer, on_halves, seed),
        )
    return scores
