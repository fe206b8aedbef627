"""The layers of one or several runs of the same stimuli, with their matrices in one order of images."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from invariscope.config.analyses import AnalysisOptions
from invariscope.errors import InputError, notify, some
from invariscope.io.names import composed
from invariscope.stats.arrays import Floats, Integers, Mask
from invariscope.stats.geometry import Geometry
from invariscope.stats.invariance import block_means
from invariscope.stats.similarity import is_constant, upper
from invariscope.store.records import Key
from invariscope.store.saved import SavedRun
from invariscope.study.labellings import Labellings
from invariscope.study.matching import Matcher
from invariscope.study.models import SavedModel, listing, runs_of

MAX_COMPARED = 5_000
"""The most images or categories in a comparison. Every layer's pairs of them are in memory together."""


@dataclass(frozen=True)
class SavedLayer:
    """One kind of features of one layer. Its matrices are read when they are asked for, in the first run's order."""

    key: Key
    depth: float
    model: SavedModel
    image_order: Integers
    """The position in this layer's own run of each image of the first run."""
    category_order: Integers
    """The position in this layer's own run of each category of the first run."""

    @property
    def saved_key(self) -> Key:
        """The key under which its own run knows this layer."""
        return self.model.saved_key(self.key)

    @property
    def width(self) -> int:
        """The number of its features."""
        return next(each.widths[self.key.features] for each in self.model.info.layers if each.name == self.key.layer)

    @property
    def omits(self) -> bool:
        """Whether its run left out the images that have no correlation, as `--nan omit` does."""
        return bool(self.model.run.config["nan"] == "omit")

    def correlation(self, among: Any = slice(None)) -> Floats:
        """Read the correlations between the images that `among` picks, which by default are all."""
        rows = self.image_order[among]
        return np.asarray(self.model.run.correlation(*self.saved_key)[rows].take(rows, 1))

    def defined_images(self) -> Mask:
        """Say for each image whether it has a correlation, which constant or infinite features do not give."""
        with self.model.run.group(self.saved_key, "correlation") as group:
            return np.asarray(np.isfinite(group["image_norm"][()])[self.image_order])

    def category_correlation(self) -> Floats:
        """Read the (K, K) mean correlations within and between the categories."""
        order = self.category_order
        return self.model.run.category_correlation(*self.saved_key)[np.ix_(order, order)]

    def gram(self) -> Floats:
        """Compute the (N, N) inner products of the images' features, which are not centred."""
        return self.model.run.gram(*self.saved_key)[np.ix_(self.image_order, self.image_order)]

    def geometry(self) -> Geometry:
        """Read all that fixes the distances between the images' features."""
        saved, order = self.model.run.geometry(self.saved_key), self.image_order
        return Geometry(saved.correlation[np.ix_(order, order)], saved.mean[order], saved.norm[order], saved.width)

    def centred_gram(self) -> Floats | None:
        """Compute the Gram matrix of the features, centred over images, or give None and say why there is none."""
        geometry = self.geometry()
        gram = geometry.centred_gram()
        if not geometry.finite:
            reason = "its features are not finite."
        elif not np.trace(gram) > 0:
            reason = "its features are the same for all images."
        elif geometry.is_blurred():
            reason = "rounding swamps its saved matrix. Make the run again."
        else:
            return gram
        notify(f"{self.key} is left out, since {reason}")
        return None


class Distances(NamedTuple):
    """How far apart some layers put every two stimuli."""

    keys: list[Key]
    n_stimuli: int
    values: Floats
    """1 − R, as (layers, pairs), with the pairs in the order of SciPy's condensed distances."""


class Layers:
    """Every layer of some models, whose runs must have the same stimuli. This is what an analysis works on.

    Attributes:
        models: the models, controls included.
        runs: their runs.
        run: the first of those, which is the one whose ids sort first. All matrices follow its order of images and of
            categories.
        by_key: every layer, by its model, kind of features and name.
        depths: the depth of every layer, extra ones included, by its model and its name.
        with_matrices: the layers that have a correlation matrix, of the images or at least of the categories.
    """

    def __init__(self, models: Sequence[SavedModel], options: AnalysisOptions | None = None) -> None:
        self.models, self.runs, self._options = models, runs_of(models), options or AnalysisOptions()
        # Folds and halves follow the order of the images, so that must not depend on which run was named first.
        self.runs.sort(key=lambda run: (list(map(composed, run.ids)), run.categories) if len(models) > 1 else ())
        self.run = self.runs[0]
        orders = {run: _orders(self.run, run) for run in self.runs}
        self.by_key: dict[Key, SavedLayer] = {}
        self.depths = {(model.label, layer.name): layer.depth for model in models for layer in model.info.all_layers}
        for model in models:
            for key in model.keys():  # noqa: SIM118
                self.by_key[key] = SavedLayer(key, self.depths[key.model, key.layer], model, *orders[model.run])
        self.with_matrices = [self.by_key[key] for model in models for key in model.matrix_keys()]

    @property
    def have_image_matrices(self) -> bool:
        """Whether every run saved N×N matrices."""
        return all(run.has_matrices for run in self.runs)

    @cached_property
    def labellings(self) -> Labellings:
        """The columns that label the images: those of the stimuli, and those of `--labels`."""
        return Labellings(self.matcher())

    def matcher(self, level: str = "image") -> Matcher:
        """Make the matcher that finds which image, or which category, each row of a user's file is about."""
        return Matcher(self.runs, self._options, level)

    def require_image_matrices(self, needed_by: str, most_images: int = MAX_COMPARED) -> None:
        """Refuse runs without N×N matrices, or with too many images. `needed_by` names what needs them."""
        if lacking := [run.path for run in self.runs if not run.has_matrices]:
            raise InputError(
                f"{needed_by} needs N×N matrices, which {lacking[0]} lacks. Make it with --measures correlation."
            )
        if (count := len(self.run.ids)) > most_images:
            raise InputError(f"{count:,} images pass the limit of {most_images:,} for {needed_by}. Run a subset.")

    def distances(self, level: str, unit: str, positions: Integers) -> "Distances":
        """Read 1 − R for every pair of stimuli in each layer that can be compared, and give a notice for the others.

        Args:
            level: `image` for correlations between images, or `category` for their means by category.
            unit: whether `positions` are those of images or of categories.
            positions: the images or categories that take part.
        """
        codes = self.run.codes[positions] if unit == "image" else positions
        _check_size(level, len(positions), len(np.unique(codes)))
        if not self.with_matrices:
            self.require_image_matrices("This comparison")
        has_whole_categories = unit == "category" or len(positions) == len(self.run.ids)
        count = len(positions) if level == "image" else len(np.unique(codes))
        found, constant, undefined = list[Key](), [], []
        values = np.empty((len(self.with_matrices), count * (count - 1) // 2))
        for layer in self.with_matrices:
            if level == "category" and has_whole_categories:
                matrix = layer.category_correlation()[np.ix_(np.unique(codes), np.unique(codes))]
            else:
                matrix = layer.correlation(positions)
                if level == "category" and (layer.omits or not np.isnan(matrix).any()):
                    matrix = block_means(matrix, codes)
            if np.isnan(upper(matrix)).any() and not layer.omits:
                undefined.append(layer.key)
            elif is_constant(upper(matrix)):
                constant.append(layer.key)
            else:
                values[len(found)] = 1 - upper(matrix)
                found.append(layer.key)
        if constant:
            notify(f"Left out, since R is constant: {some(constant)}.")
        if undefined:
            notify(f"Left out, since some image has no correlation (make the run with --nan omit): {some(undefined)}.")
        if not found:
            raise InputError("No layer is left to compare: each has a constant R, or an image with no correlation.")
        return Distances(found, count, values[: len(found)])


def _check_size(level: str, n_positions: int, n_categories: int) -> None:
    """Refuse a comparison of too many or of too few images or categories."""
    count = n_positions if level == "image" else n_categories
    if count > MAX_COMPARED:
        has_fewer_categories = level == "image" and 3 <= n_categories <= MAX_COMPARED
        advice = "Try --level category." if has_fewer_categories else "Run a subset."
        raise InputError(f"{count:,} stimuli pass the limit of {MAX_COMPARED:,} for a comparison. {advice}")
    if count < 3:
        raise InputError(f"{count} stimuli or categories are too few to compare: it takes 3, and 4 for an interval.")


def _orders(first: SavedRun, run: SavedRun) -> tuple[Integers, Integers]:
    """Find where a run has each image and each category of the first. Refuse a run of other stimuli."""
    if run is first:
        return np.arange(len(run.ids)), np.arange(len(run.categories))
    there, here = listing(first), listing(run)
    if different := [name for name in there | here if there.get(name) != here.get(name)]:
        raise InputError(
            f"{first.path} and {run.path} differ in their stimuli or categories: {some(different)}.\n"
            "Compare runs of the same stimuli."
        )
    if run.info["stimuli"]["digest"] != first.info["stimuli"]["digest"]:
        raise InputError(
            f"{first.path} and {run.path} have different pictures under the same ids.\n"
            "Compare runs of the same stimuli."
        )
    return _positions(first.ids, run.ids), _positions(first.categories, run.categories)


def _positions(wanted: Sequence[str], names: Sequence[str]) -> Integers:
    """Find the position of each wanted name among the names."""
    by_name = {composed(name): position for position, name in enumerate(names)}
    return np.array([by_name[composed(name)] for name in wanted], int)
