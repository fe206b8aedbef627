"""`invariscope encode`: how well each layer predicts each unit's response to held-out images."""

from invariscope.analysis.base import Analysis, Findings
from invariscope.analysis.brain_words import how_it_was_read
from invariscope.analysis.encode.over_time import encode_over_time
from invariscope.analysis.encode.responses import EncodeOptions, encode_responses
from invariscope.analysis.over_time.courses import FILES
from invariscope.analysis.readouts import find_pictures, plan_read_outs, with_baselines_of
from invariscope.errors import InputError
from invariscope.readers.brain.reading import read_brain
from invariscope.representations.collection import Representations
from invariscope.stats import ridge

__all__ = ["ENCODE", "EncodeOptions"]


def encode(layers: Representations, options: EncodeOptions) -> Findings:
    """Read the responses, and fit a read-out of each recorded unit to each layer: once, or at each time."""
    if not options.brain or options.kind not in (None, "responses"):
        raise InputError(
            "encode predicts responses: name them with --brain. For distances or similarities, use compare."
        )
    layers.require_image_matrices("encode", ridge.MAX_IMAGES)
    brain = read_brain(options.model_copy(update={"kind": "responses"}), layers.matcher())
    if brain.times and options.save_model:
        raise InputError("--save-model saves one fit, and each time has its own. Choose the times with --window.")
    # Under --groups, the predictions of the layer in hand and of the best ones are kept, with their slopes.
    kept_bytes = 6 * brain.bytes_of_means if options.sources else 0
    plan_read_outs(layers, sum(len(each.units) for each in brain.recordings), kept_bytes=kept_bytes)
    pictures = find_pictures(layers, "encode")
    found = (encode_over_time if brain.times else encode_responses)(layers, brain, pictures, options)
    return found.then(how_it_was_read(brain, layers.stimuli, options))


_FILES = ["encoding.csv", "encoding.h5", "units.csv", "subjects.csv", "folds.csv", *FILES]
ENCODE = Analysis("encoding", EncodeOptions, encode, files=_FILES, with_controls=with_baselines_of)
