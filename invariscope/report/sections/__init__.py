"""What a run's report shows of each measure: one file a measure, and the dict that lists them."""

from invariscope.report.sections import dimension, invariance, spectrum, tolerance, variance
from invariscope.report.sections.base import Section

SECTIONS: dict[str, Section] = {
    "invariance": invariance.SECTION,
    "tolerance": tolerance.SECTION,
    "variance": variance.SECTION,
    "spectrum": spectrum.SECTION,
    "dimension": dimension.SECTION,
}  # fmt: skip
