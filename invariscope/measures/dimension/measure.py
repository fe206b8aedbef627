"""Dimension: the participation ratio of a layer's features over the images. It comes with the N×N matrices."""

from collections.abc import Sequence
from typing import ClassVar

from invariscope.io.frames import Row
from invariscope.measures.base import FEATURE_COLUMNS, Design, Finished, TableColumns, one_row
from invariscope.measures.correlation.measure import Correlation
from invariscope.models.descriptions import Layer
from invariscope.stats import geometry
from invariscope.stats.arrays import Arrays


class Dimension(Correlation):
    """Computes the plain and the corrected participation ratio from a layer's finished N×N matrix."""

    tables: ClassVar[TableColumns] = {"dimension": (*FEATURE_COLUMNS, *geometry.DIMENSION_COLUMNS)}
    is_default = False

    def is_implied(self, design: Design) -> bool:
        """Say whether the run makes N×N matrices, since the dimension always comes with them."""
        return "correlation" in design.measures

    def derived_from(self, design: Design) -> str:
        """Name the measure whose result the dimension is computed from."""
        return "correlation"

    def finish(self, states: Arrays, layer: Layer, features: str, design: Design) -> Finished:
        """Compute the plain and the corrected participation ratio from a layer's correlations."""
        images = geometry.Geometry(
            states["correlation"], states["image_mean"], states["image_norm"], layer.widths[features]
        )
        plain, corrected = geometry.dimension(images, design.omit)
        return Finished({"dimension": one_row({"plain": plain, "corrected": corrected})})

    def logged(self, rows: Sequence[Row]) -> dict[str, float]:
        """Return the two participation ratios for the logs, as far as they are defined."""
        values = {"": rows[0]["plain"], "corrected": rows[0]["corrected"]}
        return {suffix: value for suffix, value in values.items() if value is not None}
