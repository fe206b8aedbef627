"""The stimuli of an analysis that has no run. The table of `--labels` lists them, as a run's stimuli.csv would."""

from collections import Counter
from dataclasses import replace

import numpy as np

from invariscope.config.analyses import AnalysisOptions
from invariscope.errors import InputError, some
from invariscope.representations.collection import Representations
from invariscope.representations.labellings import read_labels
from invariscope.representations.origins import StimulusSet

_OF_LAYERS = ("model", "features", "layers", "against", "against_layer", "baselines", "beyond")


def without_a_run(options: AnalysisOptions) -> Representations:
    """Make a collection of no layers, for the stimuli that `--labels` lists. Refuse options that are about layers."""
    if about_layers := [name for name in _OF_LAYERS if getattr(options, name, None)]:
        raise InputError(f"--{about_layers[0].replace('_', '-')} is about a run's layers, and no run is named.")
    if not options.labels:
        raise InputError(
            "Without a run, --labels must list the stimuli: a table with a column 'id', and one for each label, such "
            "as 'category'.\nTo use a run, name its folder before any option."
        )
    path = options.labels.expanduser()
    ids = read_labels(path).ids
    if twice := [name for name, count in Counter(ids).items() if count > 1]:
        raise InputError(f"--labels: {path} must list each stimulus once, and has several rows for {some(twice)}.")
    stimuli = replace(StimulusSet.of(ids, [], np.full(len(ids), -1)), listed_in=path, read_from=str(path))
    uncategorised = Representations([], [], stimuli, options)
    labellings = uncategorised.labellings
    if not labellings.has("category"):
        return uncategorised
    names, codes = labellings.get("--labels", "category", is_quiet=True)
    if (codes < 0).any():  # the column still serves as any other does
        return uncategorised
    return Representations([], [], replace(stimuli, categories=names, codes=codes), options)
