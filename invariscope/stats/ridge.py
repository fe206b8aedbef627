"""Ridge regression with an intercept, from the features' Gram matrix alone.

It equals scikit-learn's `RidgeCV` on the features themselves, given the same penalties and sample weights. One
eigendecomposition serves every penalty and target.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from invariscope.stats.arrays import Floats, Integers, Mask
from invariscope.stats.devices import CPU, Array, Device, namespace, on_device, on_host
from invariscope.stats.splits import Split

MAX_IMAGES = 20_000
PENALTIES = np.logspace(-12, 4, 33)
"""The penalties that can be chosen, as multiples of the features' total variance."""
_GRID = range(16, len(PENALTIES))
"""The penalties that are always tried. Those below are tried only while the error keeps falling."""
_LEAST_GAIN = 1e-3
_LARGE = 4e9
"""A problem is large from so many images² × targets on, such as 2,000 images and 1,000 units."""
METHODS = (
    "The fit was ridge regression with an intercept on all features, solved exactly from their Gram matrix. In each "
    "fold, the penalty was chosen by leave-one-out squared error within the training images, from 17 values between "
    "10⁻⁴ and 10⁴ times the features' total variance. Where the smallest won, the search went on in half decades "
    "while the error fell by over 0.1%."
)
QUICK_METHODS = (
    "Of those 17 penalties, every fourth was tried in float32, and then the neighbours of each unit's best, two steps "
    "and one step away."
)


def is_large(n_images: int, n_targets: int) -> bool:
    """Say whether a full search for each target's penalty would take so long that the quick one is used."""
    return n_images**2 * n_targets >= _LARGE


class Readout(NamedTuple):
    """What one fold's fit predicts for the held-out images, and how well it does within the training images."""

    predictions: Floats
    """The predicted targets, as (held-out images, targets)."""
    choices: Integers
    """The position in PENALTIES of the penalty that each target got."""
    errors: Floats
    """Each training picture's residual when it is left out, as (pictures, targets), times the root of its weight.

    If the pictures have sources, all that share one with the picture are left out with it.
    """
    mean: Floats
    """The weighted mean of each target over the training images."""


class Ridge:
    """One fold of the images whose features have this Gram matrix.

    Args:
        held_out: the images to predict.
        pictures: for each image, a number that its copies share. The copies of a held-out image never train. Those
            that do train become one point with their mean target, so that leave-one-out leaves out all of them.
        classes: each image's class, if every class is to weigh the same in the fit.
        trains: the images that may train, if those are not all the others.
        sources: each image's source in each of some columns, as (images, columns). The penalty is then chosen by
            leaving out whole sources.
        device: where the decomposition and the large products are computed. Arguments and results are NumPy's.

    Attributes:
        trained: the first image of each training picture.
    """

    def __init__(
        self,
        gram: Floats,
        held_out: Mask,
        pictures: Integers | None = None,
        classes: Integers | None = None,
        trains: Mask | None = None,
        sources: Integers | None = None,
        device: Device = CPU,
    ) -> None:
        self._device = device
        pictures = np.arange(len(gram)) if pictures is None else pictures
        self.held_out = held_out
        self.pictures = pictures
        rows = np.flatnonzero(~np.isin(pictures, pictures[held_out]) if trains is None else trains)
        weights = np.ones(len(rows)) if classes is None else 1 / np.bincount(classes[rows])[classes[rows]]
        weights *= len(rows) / weights.sum()
        _, first, point = np.unique(pictures[rows], return_index=True, return_inverse=True)
        totals = np.bincount(point, weights)
        self.trained: Integers = rows[first]
        self._classes = None if classes is None else classes[self.trained]
        self._average = scipy.sparse.csr_array((weights / totals[point], (point, rows)), (len(totals), len(gram)))
        self._shares = totals / totals.sum()
        self._roots = np.sqrt(totals)
        self.penalties: Floats = PENALTIES * (np.trace(gram) / len(gram) - gram.mean())

        inner = gram[np.ix_(self.trained, self.trained)]
        outer = gram[np.ix_(held_out, self.trained)]
        centre = self._shares @ inner
        for block in (inner, outer):
            block -= centre
            block -= (block @ self._shares)[:, None]
            block *= self._roots
        inner *= self._roots[:, None]
        # The intercept's direction becomes the largest, and is dropped. Among many zeros it could not be told apart.
        direction = np.sqrt(self._shares * 2 * (np.trace(inner) + self.penalties[_GRID[0]]))
        for row, component in zip(inner, direction, strict=True):
            row += component * direction
        inner = self._there(inner)
        variances, axes = namespace(inner).linalg.eigh(inner)
        del inner
        self._axes = axes[:, :-1] * 1  # a copy without gaps, whose products are faster
        self._inverses = 1 / (on_host(variances)[:-1].clip(0) + self.penalties[:, None])
        self._leverage = on_host(self._there(self._inverses) @ (self._axes**2).T)
        self._outer = self._there(outer) @ self._axes
        self._blocks = [] if sources is None or not sources.size else _left_out_together(sources[self.trained])
        self._solvers: dict[int, scipy.sparse.csr_array] = {}

    @classmethod
    def for_fold(
        cls, gram: Floats, split: Split, fold: int, classes: Integers | None = None, device: Device = CPU
    ) -> Self:
        """Set up the regression for one fold of a split."""
        held_out, trains = split.sides(fold)
        return cls(gram, held_out, split.pictures, classes, trains, split.sources, device)

    def _there(self, values: NDArray[Any]) -> Array:
        return on_device(values, self._device)

    def _rotated(self, targets: Floats) -> tuple[Array, Floats]:
        """Give the centred training targets in the coordinates of the axes, and their means."""
        by_picture = self._average @ targets
        mean = self._shares @ by_picture
        return self._axes.T @ self._there(self._roots[:, None] * (by_picture - mean)), mean

    def _shrunk(self, rotated: Array, choices: Integers) -> Array:
        """Apply to each column the inverse of the penalised Gram matrix, for its own choice of the penalty."""
        return self._there(self._inverses.T.take(choices, 1)) * rotated

    def fit(self, targets: Floats, together: bool = False, is_quick: bool = False) -> Readout:
        """Fit (all images, targets) values, of which only the training images' are read, and predict the held-out ones.

        Each target gets its own penalty, unless they are to be fitted `together`. A search that `is_quick` tries about
        half of the penalties, in float32. The fit itself is the same.
        """
        rotated, mean = self._rotated(targets)
        choices = self._choose(rotated, together, is_quick)
        shrunk = self._shrunk(rotated, choices)
        errors = on_host(self._axes @ shrunk)
        if self._blocks:
            for choice in np.unique(choices):
                errors[:, choices == choice] = self._without_sources(choice) @ errors[:, choices == choice]
        else:
            errors /= self._leverage.T.take(choices, 1)
        return Readout(on_host(self._outer @ shrunk) + mean, choices, errors, mean)

    def dual_form(self, gram: Floats, targets: Floats) -> tuple[Floats, Floats]:
        """Fit the targets, and give the (all images, targets) coefficients A and the intercepts b of that fit.

        The prediction for new features x is b + Σ A[i] · ⟨x, xᵢ⟩, where x is centred in the same way as for `gram`.
        """
        fit = self.fit(targets)
        coefficients = np.zeros(targets.shape)
        duals = self._roots[:, None] * on_host(self._axes @ self._shrunk(self._rotated(targets)[0], fit.choices))
        coefficients[self.trained] = duals - duals.mean(0)  # only rounding keeps their sum from 0
        return coefficients, fit.mean - self._shares @ gram[self.trained] @ coefficients

    def relative_errors(self, fit: Readout, targets: Floats) -> Floats:
        """Compute each target's leave-one-out squared error, over its variance. It is NaN for a constant target."""
        spread = np.square(self._roots) @ np.square(self._average @ targets - fit.mean)
        varies = spread > 1e-20 * np.square(fit.mean) * len(self._roots)
        return np.asarray(np.square(fit.errors).sum(0) / np.where(varies, spread, np.nan))

    def spread(self, fit: Readout, targets: Floats) -> Floats:
        """Compute how far each target's fitted and predicted values lie from its mean, as a root mean square."""
        rotated = on_host(self._rotated(targets)[0])
        shares_kept = 1 - self._inverses[fit.choices].T * self.penalties[fit.choices]
        squares = np.square(shares_kept * rotated).sum(0) + np.square(fit.predictions - fit.mean).sum(0)
        return np.asarray(np.sqrt(squares / (np.square(self._roots).sum() + len(fit.predictions))))

    def _without_sources(self, choice: int) -> scipy.sparse.csr_array:
        """Make the matrix that turns the dual coefficients into each picture's residual without its sources.

        With G the inverse of the penalised Gram matrix, the residuals of a block B of pictures that are all left out
        are inv(G[B, B]) @ (G @ y)[B]. For a single picture that is the usual leave-one-out formula.
        """
        if choice not in self._solvers:
            scaled = self._axes * self._there(np.sqrt(self._inverses[choice]))
            inverse = on_host(scaled @ scaled.T)
            values = []
            rows = []
            columns = []
            for blocks, scored in self._blocks:
                picked = (blocks[:, :, None] == scored[:, None, :]).astype(float)
                solved = np.linalg.solve(inverse[blocks[:, :, None], blocks[:, None, :]], picked)
                values.append(solved.ravel())
                rows.append(np.broadcast_to(scored[:, None, :], solved.shape).ravel())
                columns.append(np.broadcast_to(blocks[:, :, None], solved.shape).ravel())
            places = np.concatenate(rows), np.concatenate(columns)
            self._solvers[choice] = scipy.sparse.csr_array((np.concatenate(values), places), inverse.shape)
        return self._solvers[choice]

    def typical_size(self, fit: Readout, targets: Floats) -> float:
        """Say how far the features move a prediction for a new image from the mean, as a root mean square."""
        by_picture = self._average @ targets
        moved = by_picture - self._shares @ by_picture - fit.errors * ((1 - self._shares) / self._roots)[:, None]
        return float(np.sqrt(self._shares @ np.square(moved).mean(1)))

    def effects(self, fit: Readout, slopes: Floats, centred: bool = False) -> Floats:
        """Say how a score changes when each training picture is left out of the fit, with the penalty kept.

        `slopes` is (held-out images, targets): how the score changes with each prediction. Leaving a picture out
        moves a prediction by exactly minus its leave-one-out residual times its weight in that prediction. A score
        that is `centred` does not see the intercept.
        """
        pulls = on_host(self._axes @ self._shrunk(self._outer.T @ self._there(slopes), fit.choices))
        through_intercept = 0 if centred else self._pulls_on_mean(fit) @ slopes.sum(0)
        return -np.asarray(np.einsum("pt,pt->p", pulls, fit.errors) + through_intercept)

    def pair_effects(
        self, fit: Readout, slopes: Floats, held_out: Integers, trained: Integers, centred: bool
    ) -> Floats:
        """Split `effects` by the held-out image that they act through, for some of these and some training pictures.

        A score that is `centred` does not change when all predictions move together, so that part is left out.
        """
        effects = np.zeros((len(held_out), len(trained)))
        outer = self._outer[self._there(held_out)] - (self._outer.mean(0) if centred else 0)
        axes = self._axes[self._there(trained)]
        for choice in np.unique(fit.choices):
            targets = fit.choices == choice
            weights = on_host((outer * self._there(self._inverses[choice])) @ axes.T)
            effects -= weights * (slopes[held_out][:, targets] @ fit.errors[trained][:, targets].T)
        return effects if centred else effects - slopes[held_out] @ self._pulls_on_mean(fit)[trained].T

    def _pulls_on_mean(self, fit: Readout) -> Floats:
        """Compute how far each training picture moves the intercept, as (pictures, targets).

        With classes, the others of its class take over its weight, so only what sets it apart from them counts.
        """
        residuals = fit.errors / self._roots[:, None]
        if self._classes is not None:
            residuals *= 1 - self._shares[:, None]
            for in_class in (self._classes == k for k in np.unique(self._classes)):
                residuals[in_class] -= np.average(residuals[in_class], 0, self._shares[in_class])
        return np.asarray(self._shares[:, None] * residuals)

    @cached_property
    def _axes_in_float32(self) -> Array:
        return namespace(self._axes).astype(self._axes, namespace(self._axes).float32)

    def _errors(self, rotated: Array, choice: int) -> Floats:
        """Compute some targets' summed squares of leave-one-out errors under one penalty, in the targets' precision."""
        xp = namespace(rotated)
        axes = self._axes if rotated.dtype == xp.float64 else self._axes_in_float32
        scale = self._inverses[choice].max()  # it cancels, and keeps the values within the range of float32
        duals = axes @ (xp.astype(self._there(self._inverses[choice, :, None] / scale), rotated.dtype) * rotated)
        if self._blocks:
            return np.asarray(np.square(self._without_sources(choice) @ on_host(duals) * scale).sum(0))
        duals *= xp.astype(self._there(scale / self._leverage[choice, :, None]), rotated.dtype)
        duals *= duals
        return on_host(xp.sum(duals, axis=0, dtype=xp.float64))

    def _quick_choices(self, rotated: Array) -> Integers:
        """Find each target's best penalty on the grid: among every fourth, and then among ever closer neighbours."""
        xp = namespace(rotated)
        lengths = xp.sqrt(xp.sum(rotated**2, axis=0))
        rotated = xp.astype(rotated / xp.where(lengths > 0, lengths, xp.ones_like(lengths)), xp.float32)
        errors = np.full((len(PENALTIES), rotated.shape[1]), np.inf)
        errors[_GRID[::4]] = [self._errors(rotated, choice) for choice in _GRID[::4]]
        for step in (2, 1):
            best = _GRID[0] + errors[_GRID].argmin(0)
            for choice in _GRID:
                if len(targets := np.flatnonzero(abs(best - choice) == step)):
                    errors[choice, targets] = self._errors(rotated[:, self._there(targets)], choice)
        return np.asarray(_GRID[0] + errors[_GRID].argmin(0))

    def _choose(self, rotated: Array, together: bool, is_quick: bool) -> Integers:
        """Find the penalty with the least leave-one-out error, on the grid and then below it."""

        def errors(choice: int, targets: Mask | None = None) -> Floats:
            """Compute the errors of all targets, or of the marked ones."""
            each = self._errors(
                rotated if targets is None else rotated[:, self._there(np.flatnonzero(targets))], choice
            )
            return np.full(len(each), each.sum()) if together else each

        if is_quick:
            choices = self._quick_choices(rotated)
            least = np.full(len(choices), np.inf)
            if (are_lowest := choices == _GRID[0]).any():
                least[are_lowest] = errors(_GRID[0], are_lowest)
        else:
            on_grid = np.array([errors(choice) for choice in _GRID])
            choices = _GRID[0] + on_grid.argmin(0)
            least = on_grid.min(0)
        for choice in reversed(range(_GRID[0])):
            if not (searching := choices == choice + 1).any():
                break
            lower = np.full(len(choices), np.inf)
            lower[searching] = errors(choice, searching)
            falls = lower < (1 - _LEAST_GAIN) * least
            choices[falls] = choice
            least[falls] = lower[falls]
        return np.asarray(choices)


def _left_out_together(sources: Integers) -> list[tuple[Integers, Integers]]:
    """List which pictures must be left out to predict which, given their (pictures, columns) sources.

    Pictures with the same sources are predicted together, without every picture that shares any of these sources.
    Such blocks are stacked by their size, so that each entry is a pair of arrays: (blocks, left out) and (blocks,
    predicted).
    """
    by_size = defaultdict(list)
    for combination in np.unique(sources, axis=0):
        shares = sources == combination
        left_out = np.flatnonzero(shares.any(1))
        predicted = np.flatnonzero(shares.all(1))
        by_size[len(left_out), len(predicted)].append((left_out, predicted))
    return [(np.array([a for a, _ in pairs]), np.array([b for _, b in pairs])) for pairs in by_size.values()]


class KeptSolvers:
    """Sets up the folds of Gram matrices, and keeps those that fit in so much memory for further targets."""

    def __init__(self, most_bytes: int = 0) -> None:
        self._free_bytes = most_bytes
        self._kept: dict[tuple[bytes, int], Ridge] = {}

    def of(self, gram: Floats, split: Split, folds: Sequence[int], device: Device) -> Iterator[tuple[int, Ridge]]:
        """Yield each of these folds with its regression."""
        size = 2 * gram.nbytes
        may_keep = bool(self._kept) or size <= self._free_bytes
        arrays = (gram, split.folds, split.pictures, split.sources) if may_keep else ()
        problem = hashlib.sha256(b"".join(each.tobytes() for each in arrays)).digest()
        for fold in folds:
            solver = self._kept.get((problem, fold)) or Ridge.for_fold(gram, split, fold, device=device)
            if size <= self._free_bytes and (problem, fold) not in self._kept:
                self._kept[problem, fold] = solver
                self._free_bytes -= size
            yield fold, solver
