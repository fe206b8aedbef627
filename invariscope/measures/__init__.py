"""One file a measure. The planner, the passes, the saving and the callbacks know them only through `MEASURES`."""

from invariscope.measures.base import Measure
from invariscope.measures.correlation import Correlation
from invariscope.measures.dimension import Dimension
from invariscope.measures.features import Features
from invariscope.measures.invariance import Invariance
from invariscope.measures.spectrum import Spectrum
from invariscope.measures.tolerance import Tolerance
from invariscope.measures.variance import Variance

MEASURES: dict[str, Measure] = {
    "invariance": Invariance(),
    "correlation": Correlation(),
    "variance": Variance(),
    "spectrum": Spectrum(),
    "tolerance": Tolerance(),
    "dimension": Dimension(),
    "features": Features(),
}  # fmt: skip
