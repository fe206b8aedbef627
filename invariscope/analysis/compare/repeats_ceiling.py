"""One subject's noise ceiling for a comparison, from its repeats."""

from dataclasses import replace

import numpy as np

from invariscope.analysis.compare.options import CompareOptions
from invariscope.representations.halves import noisy_matrices
from invariscope.representations.recorded_area import RecordedArea
from invariscope.stats import ceilings
from invariscope.stats.arrays import Floats, Integers, Mask
from invariscope.stats.invariance import block_means
from invariscope.stats.similarity import upper

MOST_IMAGES = 1500
"""A random sample of so many images tells the ceiling about as well as all do."""
LEAST_REPEATED = 200


def ceiling_from_repeats(
    subject: RecordedArea, codes: Integers, averages_categories: bool, options: CompareOptions
) -> tuple[float, float] | None:
    """Estimate the ceiling with its standard error. There is none without repeats.

    Args:
        subject: one subject's area.
        codes: the category of each of its stimuli.
        averages_categories: whether its images are averaged into categories, before they are compared.
        options: give the method and the seed.
    """
    if len(subject.recording.trial_stimuli()) == len(subject.recording.stimuli):
        return None
    is_scored = np.full(len(codes), True)
    if options.level == "image" and subject.has_stimulus.sum() > MOST_IMAGES:
        is_kept, is_scored = _sample(subject, options.seed)
        subject = _among(subject, is_kept, options.zscore)
        codes, is_scored = codes[is_kept], is_scored[is_kept]
    if (matrices := noisy_matrices(subject, options.seed)) is None:
        return None

    def distances(matrix: Floats) -> Floats:
        """Turn one of the subject's matrices into its distances for each pair, at the level that is compared."""
        matrix = matrix if subject.kind == "distance" else 1 - matrix
        return upper(block_means(matrix, codes) if averages_categories else matrix)

    measured = distances(np.where(np.outer(is_scored, is_scored), subject.whole, np.nan))
    copies = ceilings.NoisyCopies(
        measured,
        distances(matrices.adjusted),
        (np.array([distances(half) for half in both]) for both in matrices.halves),
        np.zeros(len(measured)) if averages_categories else upper(matrices.kinds),
        upper(codes[:, None] == codes) if options.level == "image" else np.full(len(measured), False),
    )
    return ceilings.repeats_ceiling(copies, options.method, options.seed)


def _sample(subject: RecordedArea, seed: int) -> tuple[Mask, Mask]:
    """Draw the images that are scored. Mark those with some repeated ones, which show their noise, and then alone."""
    order = np.random.default_rng(seed).permutation(np.flatnonzero(subject.has_stimulus))
    is_scored = np.isin(np.arange(len(subject.has_stimulus)), order[:MOST_IMAGES])
    is_kept = is_scored.copy()
    is_kept[order[subject.is_repeated[order]][:LEAST_REPEATED]] = True
    return is_kept, is_scored


def _among(subject: RecordedArea, is_kept: Mask, zscore: bool) -> RecordedArea:
    """Keep a subject's data for only the marked stimuli."""
    recording = subject.recording
    positions = subject.positions[is_kept]
    rows = np.isin(recording.positions, positions)
    sessions = None if recording.sessions is None else recording.sessions[rows]
    fewer = replace(recording, rows=recording.rows[rows], positions=recording.positions[rows], sessions=sessions)
    return RecordedArea(fewer, subject.kind, positions, zscore)
