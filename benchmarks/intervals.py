"""Seeded simulations: do the 95% intervals cover the truth, and do the tests keep their level?

    python benchmarks/intervals.py

An image is its category's signal plus its own, in a latent space. Two layers and each subject see that space through
weights and noise of their own. The truth is the mean estimate over many fresh draws of categories, images and
subjects. One subject's interval speaks of that subject, who then stays the same in all draws. The last row shows what
becomes of it as a claim about other subjects, and has no target.
"""

import numpy as np

from invariscope.stats import resampling
from invariscope.stats.estimates import Estimate
from invariscope.stats.invariance import block_means, invariance_weights, pair_invariance, summarise
from invariscope.stats.rdms import Rdm, correlate
from invariscope.stats.shuffling import ShuffledScores, ShuffledSums
from invariscope.stats.similarity import upper
from invariscope.stats.subsets import LayersOnSubsets

DRAWS, TRUTH_DRAWS, NULL_DRAWS, SHUFFLES, LATENT = 1000, 3000, 2000, 199, 30
# Categories, images in each, subjects, and the strength of the categories.
SAME, ANOTHER = "1 (the same)", "1 (another each time)"
DESIGNS = [(8, 4, 4, 1.0), (8, 4, SAME, 1.0), (6, 8, 4, 0.5), (12, 3, 8, 2.0), (4, 8, 4, 1.0), (3, 10, 4, 0.0)]
DESIGNS += [(8, 4, ANOTHER, 1.0)]


def draw(rng, categories, each, subjects, strength, related=True):
    """The images' categories, two layers' R, and the subjects' R."""
    codes = np.repeat(np.arange(categories), each)
    signal = strength * rng.uniform(0.6, 1.4, (categories, 1)) * rng.normal(size=(categories, LATENT))
    latent = signal[codes] + rng.normal(size=(len(codes), LATENT))
    weights = np.linspace(0, 1.5, LATENT)
    layers = [np.corrcoef(latent * w + rng.normal(0, noise, latent.shape)) for w, noise in ((1, 0.7), (weights, 1.0))]
    seen = latent if related else signal[rng.permutation(codes)] + rng.normal(size=latent.shape)
    people = np.random.default_rng(0) if subjects == SAME else rng
    views = (
        seen * people.uniform(0.3, 1.7, LATENT) + rng.normal(0, people.uniform(1, 2.5), seen.shape)
        for _ in range(1 if subjects in (SAME, ANOTHER) else subjects)
    )
    return codes, np.array(layers), np.array([np.corrcoef(view) for view in views])


def estimates(rng, design, with_intervals):
    """Invariance, its difference, the score and its difference, each with its interval if asked."""
    codes, layers, brain = draw(rng, *design)
    pairs = [pair_invariance(block_means(matrix, codes)) for matrix in layers]
    first_layer, gap = summarise(pairs[0]), summarise(pairs[0] - pairs[1])
    models, subjects = Rdm.of_rows(upper(1 - layers), "spearman"), Rdm.of_rows(upper(1 - brain), "spearman")
    each = correlate(models, subjects)
    if not with_intervals:
        return first_layer.mean, gap.mean, each[0].mean(), (each[0] - each[1]).mean()
    left = LayersOnSubsets(models, codes if design[0] >= 4 else np.arange(len(codes)), []).scores(subjects).left_out
    first, second = map(Estimate.of_subjects, each, left)
    scored = first.with_interval()[1:], first.minus(second).with_interval()[1:]
    return first_layer[2:], gap[2:], *scored


def rejections(rng, design):
    """With labels that mean nothing, and with a brain that is unrelated to the layer."""
    codes, layers, brain = draw(rng, *design, related=False)
    seed = int(rng.integers(2**32))
    weights = invariance_weights(rng.permutation(codes))
    layer, subjects = (Rdm.of_rows(upper(1 - each), "spearman") for each in (layers[:1], brain))
    tests = (
        ShuffledSums([weights], SHUFFLES, seed).of(upper(layers[:1]))[..., 0],
        ShuffledScores(subjects, SHUFFLES, seed).of(layer),
    )
    return tuple(resampling.p_values(shuffles)[0] <= 0.05 for shuffles in tests)


def main():
    print("| categories × images, subjects, strength | invariance | its difference | score | its difference | ", end="")
    print("invariance test | score test |\n|" + " --- |" * 7)
    missed = False
    for number, design in enumerate(DESIGNS):
        rng = np.random.default_rng(number)
        truth = np.mean([estimates(rng, design, False) for _ in range(TRUTH_DRAWS)], 0)
        intervals = np.array([estimates(rng, design, True) for _ in range(DRAWS)])
        covered = ((intervals[:, :, 0] <= truth) & (truth <= intervals[:, :, 1])).mean(0)
        rejected = np.mean([rejections(rng, design) for _ in range(NULL_DRAWS)], 0)
        print(
            "| {} × {}, {}, {} | ".format(*design)
            + " | ".join(f"{share:.1%}" for share in (*covered, *rejected))
            + " |",
            flush=True,
        )
        missed |= ANOTHER not in design and (covered.min() < 0.9 or rejected.min() < 0.03 or rejected.max() > 0.07)
    return missed


if __name__ == "__main__":
    raise SystemExit(int(main()))
