"""An analysis that the product does not know: the mean correlation between different images, layer by layer."""

import numpy as np

from invariscope.analysis.base import Analysis, Findings
from invariscope.config.analyses import AnalysisOptions
from invariscope.config.fields import option
from invariscope.scores.descriptions import Caption, Reference, ScoreTable, Statistic
from invariscope.scores.scores import Scores
from invariscope.stats.estimates import Estimate
from invariscope.stats.similarity import upper


class SpreadOptions(AnalysisOptions):
    power: int = option(1, "P", "raise each correlation to this power")


def spread(layers, options):
    estimates = {}
    for layer in layers.with_matrices:
        matrix = layer.correlation() ** options.power
        left_out = [upper(matrix[np.ix_(kept, kept)]).mean() for kept in ~np.eye(len(matrix), dtype=bool)]
        estimates[layer.key] = Estimate(upper(matrix).mean(), np.array(left_out))
    scores = Scores.of(
        ScoreTable("spread", "How far the images spread"),
        Statistic("mean correlation", -1, 1, higher_is_better=False),
        estimates,
        Caption("new images", best_at="spreads the images most at", references=[Reference("Unrelated", 0)]),
    )
    return Findings([scores], methods=["We averaged the correlations between different images."])


SPREAD = Analysis("spread", SpreadOptions, spread)
