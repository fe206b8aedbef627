"""The options of `compare`, and the words for its methods."""

from typing import Annotated, Literal

from pydantic import Field

from invariscope.config.analyses import AnalysisOptions, AreaOptions, DeviceOptions
from invariscope.config.fields import option
from invariscope.config.options import MATRIX_RANGE_HELP
from invariscope.config.values import Distinct, Interval, Name, Word

RSA_CITATION = "kriegeskorte2008representational"
_METHODS = {"spearman": "Spearman's rho", "pearson": "Pearson's r", "kendall": "Kendall's tau-a", "cka": "linear CKA"}


class CompareOptions(DeviceOptions, AnalysisOptions, AreaOptions):
    """The options of `compare`."""

    by: Distinct[Name] | None = option(None, "COLUMN", "invariance by these columns of the stimuli", "+")
    level: Word[Literal["image", "category"]] = option("image", "L", "image (default) or category")
    method: Word[Literal["spearman", "pearson", "kendall", "cka"]] = option(
        "spearman", "M", "spearman (default), pearson, kendall; cka between layers"
    )
    leave_out: Word[Literal["categories", "images", "subjects"]] | None = option(
        None, "UNIT", "what intervals take to be new: images (default with --brain), categories, or only subjects"
    )
    permutations: Annotated[int, Field(ge=1, le=10**6)] = option(9999, "N", "shuffles in each test (default: 9999)")
    matrix_range: Interval | None = option(None, "R", MATRIX_RANGE_HELP, 2)

    @property
    def asks_for_labels(self) -> bool:
        """Whether the layers' invariance is measured anew: by `--by`, or by the categories that `--labels` may give."""
        return bool(self.by or (self.labels and not self.across))

    @property
    def method_name(self) -> str:
        """The name of the method, as it stands within a sentence."""
        return _METHODS[self.method]

    @property
    def distances_in_words(self) -> str:
        """What is compared of a layer, for the methods paragraph."""
        averaged = ", averaged over each block of two categories," if self.level == "category" else ""
        return f"distances 1 − R{averaged}"
