"""The times of a recording, and how they are written."""

from typing import NamedTuple

from invariscope.stats.arrays import Floats

MOST_TIMES = 2000
SAMPLES = "samples"
"""Stands for the unit where the times only count the samples."""


class Times(NamedTuple):
    """The rising times at which a brain was recorded."""

    values: Floats
    unit: str = ""
    """It is empty unless the user or the file has stated it."""

    @property
    def title(self) -> str:
        """The name of an axis of these times."""
        return f"Time ({self.unit})" if self.unit else "Time"

    def are(self, other: "Times") -> bool:
        return self.unit == other.unit and self.values.tolist() == other.values.tolist()

    def written(self, *times: float) -> str:
        """Write one time, or the ends of a span.

        >>> Times(None, "ms").written(-25, 125), Times(None, SAMPLES).written(3, 3), Times(None).written(0.5)
        ('−25 to 125 ms', 'sample 3', '0.5')
        """
        ends = list(dict.fromkeys(f"{time:z.6g}".replace("-", "−") for time in times))
        if self.unit == SAMPLES:
            return f"{'samples' if ends[1:] else 'sample'} {' to '.join(ends)}"
        return f"{' to '.join(ends)} {self.unit}".strip()

    @property
    def in_words(self) -> str:
        """Their number and their span, such as `18 times (−425 to 425 ms)`."""
        count = len(self.values)
        return f"{count:,} time{'s' if count > 1 else ''} ({self.written(self.values[0], self.values[-1])})"
