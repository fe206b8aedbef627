"""An analysis with a further axis that the product does not know: how like its kth nearest other each image is."""

import numpy as np

from invariscope.analysis.base import Analysis, Findings
from invariscope.config.analyses import AnalysisOptions
from invariscope.scores.descriptions import Caption, ScoreAxis, ScoreTable, Statistic
from invariscope.scores.ranking import held_out_by_halves
from invariscope.scores.scores import Scores
from invariscope.stats.choosing import halves
from invariscope.stats.estimates import Estimate

RANK = ScoreAxis("rank", "Neighbour")


def at_rank(layers, rank, seed):
    by_image = {layer.key: np.sort(layer.correlation())[:, -1 - rank] for layer in layers.with_matrices}
    estimates = {key: Estimate(x.mean(), (x.sum() - x) / (len(x) - 1)) for key, x in by_image.items()}
    masks = halves(np.zeros(len(layers.stimuli.ids), int), seed)
    on_halves = {key: [values[mask].mean() for mask in masks] for key, values in by_image.items()}
    table = ScoreTable("neighbours", "How near the neighbours are")
    held_out = held_out_by_halves(estimates, on_halves, seed)
    return Scores.of(table, Statistic("r", -1, 1), estimates, Caption("new images"), at={RANK: rank}, held_out=held_out)


def neighbours(layers, options):
    return Findings([Scores.stack([at_rank(layers, rank, options.seed) for rank in (1, 2, 5)])])


NEIGHBOURS = Analysis("neighbourhood", AnalysisOptions, neighbours)
