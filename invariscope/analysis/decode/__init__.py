"""`invariscope decode`: how well a label can be read out of each layer and each brain area, on held-out images."""

from functools import partial

import numpy as np

from invariscope.analysis.base import Analysis, Findings
from invariscope.analysis.brain_words import check_brain_options, check_no_model_is_called_brain, how_it_was_read
from invariscope.analysis.decode.across import decode_across
from invariscope.analysis.decode.held_out import decode_held_out
from invariscope.analysis.decode.over_time import decode_over_time
from invariscope.analysis.decode.tasks import DecodeOptions
from invariscope.analysis.over_time.courses import FILES
from invariscope.analysis.readouts import find_pictures, plan_read_outs, with_baselines_of
from invariscope.errors import InputError, series
from invariscope.readers.brain.reading import read_brain
from invariscope.representations.collection import Representations
from invariscope.representations.recordings import BrainData
from invariscope.stats import ridge


def decode(layers: Representations, options: DecodeOptions) -> Findings:
    """Read the labels out of the layers and the areas. With a brain, the layers get only the images that it has."""
    layers.require_image_matrices("decode", ridge.MAX_IMAGES)
    plan_read_outs(layers, n_targets=len(options.by))
    pictures = find_pictures(layers, "decode")
    brain = _responses(layers, options) if options.brain else None
    check_brain_options(options, brain)
    if brain:
        pictures = np.where(np.isin(np.arange(len(pictures)), brain.positions), pictures, -1)
    read_out = partial(decode_across if options.across else decode_held_out, pictures=pictures, options=options)
    found = decode_over_time(layers, brain, options, read_out) if brain and brain.times else read_out(layers, brain)
    n_classes = {by: len(set(layers.labellings.get("--by", by).codes[pictures >= 0]) - {-1}) for by in options.by}
    decoded = series(f"{by} ({count} classes)" for by, count in n_classes.items())
    out_of = series(name for name, is_there in (("each layer", layers.models), ("each brain area", brain)) if is_there)
    methods = [
        f"From {out_of} we decoded {decoded}, by regressing the one-hot labels with one penalty and choosing the "
        "largest prediction. Every class weighed the same in the fit.",
        "Accuracy was the mean over classes of the share of held-out images that were right.",
    ]
    how_read = [how_it_was_read(brain, layers.stimuli, options)] if brain else []
    return Findings(methods=methods).then(found, *how_read)


def _responses(layers: Representations, options: DecodeOptions) -> BrainData:
    """Read the brain data, and refuse any that are no responses."""
    if options.kind not in (None, "responses"):
        raise InputError("decode reads labels out of responses. For distances or similarities, use compare.")
    check_no_model_is_called_brain(layers)
    return read_brain(options.model_copy(update={"kind": "responses"}), layers.matcher())


_TABLES = ("decoding", "decoding_across", "predictions", "folds", "subjects")
DECODE = Analysis(
    "decoding",
    DecodeOptions,
    decode,
    files=[f"{name}.csv" for name in _TABLES] + FILES,
    takes_brain_alone=True,
    with_controls=with_baselines_of,
)
