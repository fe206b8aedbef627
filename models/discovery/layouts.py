"""Finds an activation's axes and leading tokens, from the probe and the library's metadata or from the user."""

import math
import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase

import numpy as np

from invariscope.errors import InputError
from invariscope.models.descriptions import Layout
from invariscope.models.discovery.axes import class_tokens
from invariscope.models.discovery.probe import Seen, Trace

EXAMPLES = "NCHW, NHWC, NTC, NTC+cls, or NTC+cls+4 for a class token and four more before the patches"
_SPELLING = re.compile(r"(?P<axes>[nchwt]+)(?P<cls>\+cls)?(?:\+(?P<more>\d{1,6}))?")


def parse_layout(text: str) -> Layout:
    """Turn the text of `--layout`, such as `NCHW` or `NTC+cls+4`, into a Layout."""
    match = _SPELLING.fullmatch(text.lower().replace(" ", ""))
    if not match or "".join(sorted(match["axes"])) not in ("cn", "cnt", "chnw"):
        raise InputError(f"layout: {text!r} is not understood. Write {EXAMPLES}.")
    leading = (1 if match["cls"] else 0) + int(match["more"] or 0)
    if leading and "t" not in match["axes"]:
        raise InputError(f"layout: {text!r} has leading tokens but no token axis T.")
    return Layout(match["axes"].upper(), leading, 0 if match["cls"] else None)


class Layouts:
    """Finds the layout of each activation in a trace.

    `given` is the user's `--layout`. It is one layout for every activation with that many axes, or a mapping from
    patterns of module paths to layouts.
    """

    def __init__(self, trace: Trace, given: str | Mapping[str, str] | None) -> None:
        self.trace = trace
        patterns = {"*": given} if isinstance(given, str) else given or {}
        self.given = {pattern: parse_layout(text) for pattern, text in patterns.items()}
        for pattern, layout in self.given.items():
            if not any(_applies(pattern, layout, seen) for seen in trace.points.values()):
                raise InputError(f"layout: no module that matches {pattern!r} gives the axes {layout.axes}.")
        self.has_class_token = bool(class_tokens(trace.root.module))

    def find(self, seen: Seen) -> Layout | str:
        """Return an activation's layout, or else a phrase that says why the layout is in doubt."""
        if seen.batch is None:
            return "no axis is the batch, one entry an image"
        for pattern, layout in self.given.items():
            if _applies(pattern, layout, seen):
                if layout.axes.index("N") != seen.batch:
                    return f"layout {layout.axes} cannot be, since the batch is on axis {seen.batch}"
                return layout if layout.patches(seen.shape) > 0 else "the layout leaves no patch tokens"
        others = [axis for axis in range(len(seen.shape)) if axis != seen.batch]
        if not 1 <= len(others) <= 3:
            return f"it has {len(seen.shape)} axes, not 2, 3 or 4"
        channel = seen.mark.channel
        if channel not in others:
            long = [axis for axis in others if seen.shape[axis] > 1] or others[:1]
            if len(long) > 1:
                return "its channel axis is in doubt"
            channel = long[0]
        letters = iter("HW" if len(others) == 3 else "T")
        axes = "".join(
            "N" if i == seen.batch else "C" if i == channel else next(letters) for i in range(len(seen.shape))
        )
        if "T" in axes and seen.shape[axes.index("T")] > 1:
            return self._with_leading(axes, seen.shape[axes.index("T")])
        return Layout(axes)

    def _with_leading(self, axes: str, length: int) -> Layout | str:
        """Count the tokens before the patches in a sequence, and return its layout or the reason for doubt."""
        if length not in self.trace.sequences:
            return "its tokens cannot be traced to the image"
        constant, cls = self.trace.sequences[length]
        leading = constant.index(False)
        if any(constant[leading:]):
            return "tokens that are no patches lie among or after the patches"
        if length - leading not in self.trace.grids and not any(self._grids(length - leading)):
            return f"its {length - leading} tokens that depend on the image form no grid of patches"
        module = self.trace.root.module
        declared = getattr(module, "num_prefix_tokens", None)
        if leading and declared not in (None, leading):
            return f"it shows {leading} leading tokens where the model declares {declared}"
        # timm and transformers put the class token first.
        from_library = declared is not None or hasattr(module, "config")
        if cls is None and leading and self.has_class_token and (leading == 1 or from_library):
            cls = 0
        return Layout(axes, leading, cls)

    def grid(self, layout: Layout, seen: Seen, first: Seen) -> tuple[int, int] | None:
        """Find the (height, width) of an activation's positions, or return None if they cannot be laid out as a map.

        Tokens must show that they run row by row. That is checked in `first`, the earliest layer with as many tokens.
        """
        if "H" in layout.axes:
            return seen.shape[layout.axes.index("H")], seen.shape[layout.axes.index("W")]
        grid = next(self._grids(layout.patches(seen.shape)), None)
        change = np.array(first.mark.change[layout.leading :])
        if grid and change.size == math.prod(grid) and min(grid) > 1:
            top, bottom = np.split(change.reshape(grid), [grid[0] // 2])
            left, right = np.split(top, [grid[1] // 2], 1)
            return grid if right.mean() > 1.2 * max(left.mean(), bottom.mean()) else None
        return grid

    def _grids(self, count: int) -> Iterator[tuple[int, int]]:
        """Yield the heights and widths that a grid of `count` patches could have, the likeliest first."""
        height, width = self.trace.size
        exact = ((height // p, width // p) for p in range(1, min(height, width) + 1) if height % p == width % p == 0)
        halved = ((math.ceil(height / 2**k), math.ceil(width / 2**k)) for k in range(8))
        return ((h, w) for h, w in (*self.trace.maps, *exact, *halved) if h * w == count)


def _applies(pattern: str, layout: Layout, seen: Seen) -> bool:
    """Say whether a layout that the user gave for a pattern of module paths is meant for this activation."""
    return len(layout.axes) == len(seen.shape) and fnmatchcase(seen.point.path, pattern)
