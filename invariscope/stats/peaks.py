"""When each layer's score peaks, and whether deeper layers peak later, with intervals from a bootstrap."""

import numpy as np

from invariscope.stats.arrays import Floats

N_RESAMPLES = 2000


def resampled_counts(n_cases: int, seed: int) -> Floats:
    """Draw how often each subject or image is in each resample. The first row is the study itself, with each once."""
    rng = np.random.default_rng([seed, N_RESAMPLES])
    counts = np.ones((1 + N_RESAMPLES, n_cases), np.float32)
    for row in counts[1:]:
        row[:] = np.bincount(rng.integers(n_cases, size=n_cases), minlength=n_cases)
    return counts  # type: ignore[return-value]


def means_of_subjects(values: Floats, counts: Floats) -> Floats:
    """Give the (resamples, layers) means of (subjects, layers) values, skipping NaN."""
    with np.errstate(invalid="ignore"):
        return np.asarray(counts @ np.nan_to_num(values) / (counts @ np.isfinite(values).astype(float)))


def scores_of_images(values: Floats, deviations: Floats, counts: Floats) -> Floats:
    """Give the (resamples, layers) scores to the first order, from each image's (layers, images) part of the error.

    Scoring a resample anew would pair each image with its own copies, which no new study does.
    """
    centred = np.nan_to_num(deviations - deviations.mean(1, keepdims=True))
    return np.asarray(values - (counts - 1) @ centred.T.astype(counts.dtype))  # a deviation is that of leaving it out


class RunningPeaks:
    """Finds the time of each layer's highest score in each resample, as the times come.

    Attributes:
        times: (resamples, layers), NaN where there has been no score. Of equal scores, the earliest counts.
    """

    def __init__(self, n_layers: int) -> None:
        self.times = np.full((1 + N_RESAMPLES, n_layers), np.nan)
        self._highest = np.full(self.times.shape, -np.inf)

    def add(self, time: float, scores: Floats) -> None:
        """Take one time's scores. Of equal ones, the earliest stays the peak."""
        is_higher = scores > self._highest + 1e-12
        np.copyto(self._highest, scores, where=is_higher)
        self.times[is_higher] = time


def with_interval(resampled: Floats) -> tuple[float, float, float]:
    """Give the study's own value, which is the first, and the percentile interval of the others.

    The ends are rounded outward to values that occurred, since a peak lies at one of the recorded times.
    """
    low = np.nanquantile(resampled[1:], 0.025, method="lower")
    high = np.nanquantile(resampled[1:], 0.975, method="higher")
    return float(resampled[0]), float(low), float(high)


def slopes_over_depth(peak_times: Floats, depths: Floats) -> Floats:
    """Fit a line to each row of (resamples, layers) times by least squares, and give its slope."""
    centred = depths - depths.mean()
    return np.asarray((peak_times - peak_times[:, :1]) @ centred / (centred @ centred))
