"""Balanced accuracy of a ridge read-out on held-out images, and its interval."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri

from invariscope.stats.arrays import Floats, Integers, mean_of_present
from invariscope.stats.devices import CPU, Device
from invariscope.stats.estimates import Estimate, Refits
from invariscope.stats.influence import Influence, centred_within
from invariscope.stats.ridge import Ridge
from invariscope.stats.splits import Cases, Split


class ClassifiedFold(NamedTuple):
    """What one layer's classifier makes of one fold."""

    error: float
    """Its leave-one-out squared error on the training images, by which layers can be chosen."""
    predicted: Integers
    """The class that it gives each held-out image."""
    refits: list[Refits]
    """How its training images sway the accuracy, for each of the split's kinds of cases."""


class Gain(NamedTuple):
    """What a score gains when each image is given a certain class."""

    classes: Integers
    amounts: Floats


@dataclass(frozen=True)
class ClassShares:
    """Each tested class's share of right images. Called as an estimate's `ends`, it gives `interval_of_shares`."""

    shares: Floats
    sizes: Integers
    n_cases: Integers
    of_single_cases: float = 0
    """The part of the variance that comes from classes with one tested case. Wilson's form allows for it by itself."""

    def __call__(self, value: float, variance: float, t: float) -> tuple[float, float]:
        variance = max(0, variance - self.of_single_cases)
        return interval_of_shares(self.shares, self.sizes, self.n_cases, value, variance, t)


def plain_accuracy(labels: Integers, split: Split) -> list[Gain]:
    """Describe the share of right images as gains. Unlike the balanced accuracy, it counts every image alike."""
    return [Gain(labels, _weights(np.zeros_like(labels), split))]


def classify(
    gram: Floats, labels: Integers, split: Split, gains: Sequence[Gain] = (), device: Device = CPU
) -> dict[int, ClassifiedFold]:
    """Fit a classifier for each fold on its training images, and predict the classes of its held-out images.

    The `refits` are those of the score that has these `gains`, which by default is the balanced accuracy.
    """
    targets = (labels[:, None] == np.arange(labels.max() + 1)).astype(float)
    gains = gains or [Gain(labels, _weights(labels, split))]
    folds = {}
    for fold in split.fold_numbers():
        solver = Ridge.for_fold(gram, split, fold, labels, device)
        fit = solver.fit(targets, together=True)
        held_out = solver.held_out
        width = 2**0.5 * solver.typical_size(fit, targets) * (split.pictures.max() + 1) ** -0.2
        slopes = np.zeros(fit.predictions.shape)
        for classes, amounts in gains:
            slopes += _slopes(fit.predictions, classes[held_out], width) * amounts[held_out, None]
        influences = [Influence(cases) for cases in split.cases]
        for influence in influences:
            influence.add(solver, fit, slopes)
        error = float(np.square(fit.errors).sum())
        folds[fold] = ClassifiedFold(error, fit.predictions.argmax(1), [each.refits() for each in influences])
    return folds


def predictions_of(folds: Mapping[int, ClassifiedFold], split: Split) -> Integers:
    """Gather the class that each image was given when it was held out. It is −1 for an image that only trains."""
    predicted = np.full(len(split.folds), -1)
    for number, fold in folds.items():
        predicted[split.folds == number] = fold.predicted
    return predicted


def with_refits(estimate: Estimate, folds: Mapping[int, ClassifiedFold]) -> Estimate:
    """Add to an estimate from these folds' predictions what their training images add to its variance."""
    refits = map(Refits.total, zip(*(fold.refits for fold in folds.values()), strict=True))
    ways = zip((estimate, *estimate.crossed), refits, strict=True)
    return Estimate.in_all_ways([way._replace(refits=of_way) for way, of_way in ways])


def balanced_accuracy(folds: Mapping[int, ClassifiedFold], labels: Integers, split: Split) -> Estimate:
    """Estimate the mean over classes of the share of held-out images that are right.

    The folds may come from different layers.
    """
    tested = split.folds >= 0
    right = (predictions_of(folds, split) == labels)[tested]
    weights = _weights(labels, split)[tested]
    classes = np.unique(labels[tested], return_inverse=True)[1]
    pictures = split.pictures[tested]
    shares = np.bincount(classes, right) / np.bincount(classes)
    value = float(shares.mean())
    n_cases = np.array([_count_by_class(classes, cases.of_picture[pictures]) for cases in split.cases])
    within_classes = []
    ways = []
    for cases, counts in zip(split.cases, n_cases, strict=True):
        groups = cases.groups[cases.of_picture[pictures]]
        by_case = np.bincount(cases.of_picture[pictures], weights * (right - shares[classes]), len(cases.groups))
        surplus = centred_within((by_case * _leverage(cases))[cases.is_tested], cases.classes[cases.is_tested])
        left_out = value - np.bincount(cases.groups[cases.is_tested], surplus, cases.groups.max() + 1).astype(float)
        within_classes.append(Estimate(value, left_out, degrees=cases.degrees))
        # One case shows no spread within its class, so such a class is set against the mean of all classes instead.
        of_single_cases = np.bincount(groups, weights * (right - value) * (counts[classes] == 1), len(left_out))
        ways.append(Estimate(value, left_out - of_single_cases, degrees=cases.degrees))
    estimate, narrower = (with_refits(Estimate.in_all_ways(each), folds) for each in (ways, within_classes))
    added = estimate.jackknife_variance() - narrower.jackknife_variance()
    return estimate._replace(ends=ClassShares(shares, _count_by_class(classes, pictures), n_cases.min(0), added))


def mean_accuracy(subjects: Sequence[Estimate]) -> Estimate:
    """Average several subjects' accuracies for the same classes.

    Their interval keeps the form of Wilson's. The subjects saw the same pictures, so their decisions count as no more
    independent cases than one subject's.
    """
    if len(subjects) == 1:
        return subjects[0]
    ends = subjects[0].ends
    if tallies := [astuple(each.ends) for each in subjects if isinstance(each.ends, ClassShares)]:
        shares, sizes, n_cases, of_single_cases = (np.array(values) for values in zip(*tallies, strict=True))
        ends = ClassShares(shares.mean(0), sizes.sum(0), n_cases.max(0), of_single_cases.mean() / len(subjects))
    return Estimate.over_subjects(subjects)._replace(ends=ends)


def mean_over_tests(shares: Floats, n_images: int) -> Estimate:
    """Average the balanced accuracies of several tests, with an interval for new classes.

    The tests share their images, and the images of a class may resemble each other in ways that no column tells.
    Leaving out whole classes allows for both.

    Args:
        shares: the (tests, classes) share of right images, with NaN for a class that a test lacks.
        n_images: how many images were tested in all. The interval is at least as wide as Wilson's for so many.
    """
    is_tested = np.isfinite(shares)
    sums = np.nansum(shares, 1, keepdims=True)
    counts = is_tested.sum(1, keepdims=True)
    with np.errstate(invalid="ignore"):
        left_out = mean_of_present((sums - np.nan_to_num(shares)) / (counts - is_tested))
    cases = is_tested.sum(0) > 0
    return Estimate(float(np.mean(sums / counts)), left_out[cases], cases=cases, ends=partial(_no_narrower, n_images))


def _no_narrower(n_images: int, value: float, variance: float, t: float) -> tuple[float, float]:
    """Give the usual interval, widened where it is narrower than Wilson's, as when all classes do equally well."""
    low, high = interval_of_share(value, n_images)
    return min(low, value - t * variance**0.5), max(high, value + t * variance**0.5)


def _leverage(cases: Cases) -> Floats:
    """Find by how much more than its residual each case's absence changes its stratum's mean, beside equal cases.

    A large case pulls that mean towards itself, and so has a small residual. The jackknife undoes that.
    """
    totals = np.bincount(cases.classes, cases.n_tested)[cases.classes].clip(1)
    counts = np.bincount(cases.classes, cases.is_tested)[cases.classes].clip(1)
    return np.asarray((1 - 1 / counts) / (1 - cases.n_tested / totals).clip(1e-9))


def _weights(labels: Integers, split: Split) -> Floats:
    """Give each image's weight in the balanced accuracy, if it is held out."""
    sizes = np.bincount(labels[split.folds >= 0], minlength=labels.max() + 1)
    return np.asarray(1 / (np.count_nonzero(sizes) * sizes.clip(1)[labels]))


def _count_by_class(classes: Integers, things: Integers) -> Integers:
    """Count the distinct things, such as pictures, that the images of each class have."""
    return np.bincount(np.unique(np.c_[classes, things], axis=0)[:, 0])


def _slopes(predictions: Floats, labels: Integers, width: float) -> Floats:
    """Say how being given its label changes with each prediction. That is a step, which is smoothed over `width`."""
    rows = np.arange(len(labels))
    slopes = np.zeros(predictions.shape)
    rivals = np.where(labels[:, None] == np.arange(predictions.shape[1]), -np.inf, predictions).argmax(1)
    if width > 0:
        margins = (predictions[rows, labels] - predictions[rows, rivals]) / width
        slopes[rows, labels] = np.exp(-(margins**2) / 2) / (width * np.sqrt(2 * np.pi))
        slopes[rows, rivals] = -slopes[rows, labels]
    return slopes


def interval_of_share(share: float, count: int) -> tuple[float, float]:
    """Give Wilson's 95% interval for the share of so many independent images."""
    z = float(ndtri(0.975))
    middle = (share + z**2 / (2 * count)) / (1 + z**2 / count)
    reach = z * (share * (1 - share) / count + z**2 / (4 * count**2)) ** 0.5 / (1 + z**2 / count)
    return min(share, max(0.0, middle - reach)), max(share, min(1.0, middle + reach))


def interval_of_shares(
    shares: Floats, sizes: Integers, n_cases: Integers, value: float, variance: float, t: float
) -> tuple[float, float]:
    """Give the 95% interval of a balanced accuracy, from each class's share of right answers.

    `sizes` counts each class's pictures, and `n_cases` its independent cases, which are fewer if pictures share their
    sources. Taking the standard error at each end already allows for few pictures, so Student's t is needed only then.
    """
    if (n_cases < sizes).any():
        variance *= (t / 1.96) ** 2
    return _lower_end(shares, sizes, n_cases, variance), 1 - _lower_end(1 - shares, sizes, n_cases, variance)


def _lower_end(shares: Floats, sizes: Integers, n_cases: Integers, variance: float) -> float:
    """Find the accuracy from which the observed one lies 1.96 standard errors away, with the error taken there.

    This is Wilson's interval for a mean of several shares. Where `variance` passes that of independent images, the
    error grows in proportion. The end is never above the exact one for a read-out that gets every image right.
    """

    def binomial(rates: Floats, counts: Integers) -> float:
        """Compute the variance of the balanced accuracy, if each image is right independently at these rates."""
        return float(np.mean(rates * (1 - rates) / counts) / len(counts))

    def likeliest(pull: float) -> Floats:
        """Find the likeliest rates of the classes, among all whose mean is lower by as much as `pull` sets."""
        total = pull + sizes
        hits = shares * sizes
        return np.asarray(2 * hits / (total + np.sqrt(np.maximum(total**2 - 4 * pull * hits, 0)))).clip(0, 1)

    def excess(log_pull: float) -> float:
        """Measure by how much the observed accuracy passes 1.96 standard errors above the accuracy at this pull."""
        rates = likeliest(np.exp(log_pull))
        return float(shares.mean() - rates.mean() - 1.96 * np.sqrt(inflation * binomial(rates, sizes))) - 1e-12

    def all_right(log_pull: float) -> Floats:
        """Find the likeliest rates at this pull for a read-out that got every image right."""
        return np.asarray(np.minimum(1, n_cases / np.exp(log_pull)))

    if not shares.any():
        return 0.0
    # One image's worth is added to both, so that the ratio stays sound when nearly all images are right.
    least = float(np.mean(1 / (len(sizes) * sizes) ** 2))
    inflation = max(1, (variance + least) / (binomial(shares, sizes) + least))
    exact = brentq(lambda log_pull: n_cases @ np.log(all_right(log_pull)) - np.log(0.025), -20, 40)
    return float(min(likeliest(np.exp(brentq(excess, -20, 40))).mean(), all_right(exact).mean()))
