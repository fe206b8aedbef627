"""The options of `compare`, and the words for its methods."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, model_validator

from invariscope.config.analyses import AnalysisOptions, AreaOptions, BaselineOptions, DeviceOptions
from invariscope.config.fields import option
from invariscope.config.options import MATRIX_RANGE_HELP
from invariscope.config.values import Count, Distinct, Interval, Name, Word
from invariscope.errors import series
from invariscope.stats.methods import METHODS, Method

_NEIGHBOURS = 10


def _method_name(name: str) -> str:
    """Refuse a name that is no method's."""
    if name not in METHODS:
        raise ValueError(f"the methods are {series(METHODS)}")
    return name


class CompareOptions(DeviceOptions, AnalysisOptions, BaselineOptions, AreaOptions):
    """The options of `compare`."""

    by: Distinct[Name] | None = option(None, "COLUMN", "invariance by these columns of the stimuli", "+")
    beyond: Distinct[Name] | None = option(
        None, "NAME", "also the partial correlation, given pixels, baselines or MODEL:LAYER", "+"
    )
    level: Word[Literal["image", "category"]] = option(
        "image", "L", "compare each two images (image, the default) or categories (category)"
    )
    method: Word[Annotated[str, AfterValidator(_method_name)]] = option(
        "spearman", "M", f"how likeness is scored: {series(METHODS, 'or')} (default: spearman)"
    )
    neighbours: Count | None = option(None, "N", f"for --method knn (default: {_NEIGHBOURS})")
    distance: Word[Literal["correlation", "euclidean", "crossnobis"]] | None = option(
        None, "D", "between two stimuli: correlation (default), euclidean or crossnobis"
    )
    noise: Word[Literal["diagonal", "shrinkage", "none"]] | None = option(
        None, "HOW", "what crossnobis whitens by: diagonal (default), shrinkage or none"
    )
    leave_out: Word[Literal["categories", "images", "subjects"]] | None = option(
        None, "UNIT", "what intervals take to be new: images (default with --brain), categories, or only subjects"
    )
    permutations: Annotated[int, Field(ge=1, le=10**6)] = option(
        9999, "N", "shuffles in each test (default: 9999; with --brain, 999 for cka and knn, and 199 for procrustes)"
    )
    matrix_range: Interval | None = option(None, "VALUE", MATRIX_RANGE_HELP, 2)

    @model_validator(mode="before")
    @classmethod
    def _with_shuffles_of_the_method(cls, values: Any) -> Any:
        """Give a method that scores each shuffle anew its own, lower default."""
        method = METHODS.get(str(values.get("method")).strip().lower())
        if method and values.get("brain") is not None and values.get("permutations") is None:
            return {**values, "permutations": method.permutations}
        return values

    @property
    def asks_for_labels(self) -> bool:
        """Whether the layers' invariance is measured anew: by `--by`, or by the categories that `--labels` may give."""
        return bool(self.by or (self.labels and not self.across))

    @property
    def method_used(self) -> Method:
        return METHODS[self.method]

    @property
    def method_name(self) -> str:
        """The name of the method, as it stands within a sentence."""
        return self.method_used.name

    @property
    def match_leaves_out(self) -> str:
        """What the intervals of the match to a brain take to be new."""
        return str(self.leave_out) if self.method_used.has_jackknife else "subjects"

    @property
    def distance_used(self) -> str:
        return self.distance or ("euclidean" if self.method_used.needs_geometry else "correlation")

    @property
    def noise_used(self) -> str:
        return self.noise or "diagonal"

    @property
    def neighbours_used(self) -> int:
        """The number of neighbours, or 0 for a method that takes none."""
        return self.neighbours or (_NEIGHBOURS if "{neighbours}" in self.method_used.definition else 0)

    @property
    def method_in_words(self) -> str:
        """What follows `were compared by` in the methods."""
        definition = self.method_used.definition.format(neighbours=self.neighbours_used)
        return definition or f"{self.method_name} (Kriegeskorte et al., 2008)"

    @property
    def distances_in_words(self) -> str:
        """What is compared of a layer, for the methods paragraph."""
        if self.method_used.needs_geometry:
            return "features"
        averaged = ", averaged over each block of two categories," if self.level == "category" else ""
        return (
            f"{'distances 1 − R' if self.distance_used == 'correlation' else 'squared Euclidean distances'}{averaged}"
        )
