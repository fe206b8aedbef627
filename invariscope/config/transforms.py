"""What `--transforms` names: each transform with its levels."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from invariscope.errors import InputError, nearest

WARPS = ("shift", "shift-y", "rotate", "scale")
"""The transforms that can show what lies past the edge, and so depend on `--fill`."""
DEFAULT_TRANSFORMS = ("shift", "rotate", "scale", "flip")
MAX_VIEWS = 1000


class Transform(NamedTuple):
    """What the levels of a built-in transform mean. The defaults describe one that has no levels, such as `flip`."""

    unit: str = ""
    """What a level is, in words."""
    label: str = ""
    """The format that writes a level with its unit. It gets the level, and then the level as a percentage."""
    neutral: float = 0
    """The level that leaves an image as it is."""
    levels: tuple[float, ...] = ()
    """The levels that are used when the user names none."""
    allows: Callable[[float], bool] = math.isfinite
    allowed: str = "any number"
    """The levels that `allows` takes, in words."""


TRANSFORMS = {
    "shift": Transform("pixels to the right", "{:g} px", 0, (1, 2, 4, 8, 16, 32)),
    "shift-y": Transform("pixels down", "{:g} px", 0, (1, 2, 4, 8, 16, 32)),
    "rotate": Transform(
        "degrees anticlockwise", "{:g}°", 0, (5, 15, 45, 90, 180), lambda a: abs(a) <= 360, "from -360 to 360"
    ),
    "scale": Transform("factor", "×{:g}", 1, (0.5, 0.71, 1.41, 2), lambda s: 0.01 <= s <= 100, "from 0.01 to 100"),
    "flip": Transform(),
    "contrast": Transform("factor", "×{:g}", 1, (0.5, 0.25, 0.1), lambda c: 0 <= c <= 100, "from 0 to 100"),
    "blur": Transform("σ in pixels", "σ {:g} px", 0, (1, 2, 4, 8), lambda s: 0 <= s <= 1000, "from 0 to 1000"),  # noqa: RUF001
    "noise": Transform("standard deviation", "SD {:g}", 0, (0.05, 0.1, 0.2), lambda s: 0 <= s <= 10, "from 0 to 10"),
    "grey": Transform(),
    "scramble": Transform(
        "tiles a side", "{0:g}×{0:g} tiles", 1, (2, 4, 8), lambda n: n >= 1 and n % 1 == 0, "a whole number from 1 up"
    ),
    "phase": Transform("share of a random phase", "{1:g}% random", 0, (0.5, 1), lambda s: 0 <= s <= 1, "from 0 to 1"),
}


ORIGINAL = "none"
"""What a table has for the transform of an image that is unchanged."""


class View(NamedTuple):
    """One transform at one level."""

    transform: str
    level: float | None
    source: Any = None
    """The `FILE.py:FUNCTION`, or the function itself, if this is a transform of the user's own."""

    def __str__(self) -> str:
        """Name the view as loggers do, such as `rotate 90`."""
        return self.transform if self.level is None else f"{self.transform} {self.level:g}"

    @property
    def is_neutral(self) -> bool:
        """Whether it stands for the image as it is: it has no transform, or the level that changes nothing."""
        return not self.transform or (self.level is not None and self.level == TRANSFORMS[self.transform].neutral)

    @property
    def level_label(self) -> str:
        """The level with its unit, such as `90°`. It is empty for a transform without levels."""
        return "" if self.level is None else TRANSFORMS[self.transform].label.format(self.level, 100 * self.level)

    @property
    def label(self) -> str:
        """The view as figures and sentences name it, such as `rotate 90°`."""
        return f"{self.transform} {self.level_label}".strip()


def views_of(transforms: Sequence[Any], size: tuple[int, int] | None = None) -> list[View]:
    """List the views that `--transforms` names, for images of that size. Without a size, check what can be checked."""
    views = list(dict.fromkeys(view for spec in without_all(transforms) for view in _parse(spec, size)))
    from_files = [view.transform for view in views if view.source is not None]
    if twice := [name for name in from_files if name == ORIGINAL or sum(view.transform == name for view in views) > 1]:
        raise InputError(f"--transforms: two would be called {twice[0]!r}. Rename the function.")
    if not 0 < len(views) <= MAX_VIEWS:
        raise InputError(f"--transforms gives {len(views):,} views at this --size. Give from 1 to {MAX_VIEWS:,}.")
    return views


def without_all(transforms: Sequence[Any]) -> list[Any]:
    """Replace the word `all` by the names of the transforms, except for those that are named beside it."""
    named = [spec for spec in transforms if not _is_all(spec)]
    taken = {view.transform for spec in named for view in _parse(spec, None)}
    return [*(name for name in TRANSFORMS if len(named) < len(transforms) and name not in taken), *named]


def _is_all(spec: Any) -> bool:
    return isinstance(spec, str) and spec.strip().lower() == "all"


def _parse(spec: Any, size: tuple[int, int] | None) -> Iterator[View]:
    """Yield the views of one item of `--transforms`: `NAME`, `NAME:LEVEL,LEVEL`, or a function of the user's."""
    if callable(spec) or ".py:" in str(spec):
        name = getattr(spec, "__name__", type(spec).__name__) if callable(spec) else spec.rpartition(":")[2]
        yield View(name, None, spec)
        return
    name, colon, listed = (part.strip() for part in str(spec).lower().partition(":"))
    if name not in TRANSFORMS:
        raise InputError(
            f"--transforms: there is no {name!r}. {nearest(name, TRANSFORMS)}\n"
            "Write NAME, NAME:LEVEL,LEVEL, all or FILE.py:FUNCTION, with spaces between transforms only."
        )
    transform = TRANSFORMS[name]
    if not transform.unit:
        if colon:
            raise InputError(f"--transforms: {name} takes no level. Write {name} alone.")
        yield View(name, None)
        return
    height, width = size or (math.inf, math.inf)
    side = {"shift": width, "shift-y": height, "scramble": min(height, width) + 1}.get(name, math.inf)
    if not colon:
        most = side if name == "scramble" else side / 2
        yield from (View(name, float(level)) for level in transform.levels if level < most)
    if colon:
        for text in listed.split(","):
            try:
                level = float(text) + 0.0
            except ValueError:
                raise InputError(
                    f"--transforms: in {spec}, {text!r} is no number. Write "
                    f"{name}:{transform.levels[0]:g},{transform.levels[1]:g}."
                ) from None
            if not transform.allows(level) or abs(level) >= side:
                allowed = f"less than {side}, for this --size" if transform.allows(level) else transform.allowed
                raise InputError(
                    f"--transforms: {name}:{text} is out of range. Its level ({transform.unit}) is {allowed}."
                )
            yield View(name, level)


def view_of(transform: str, level: float | None) -> View:
    """Make a view from its two cells in a table. A transform without levels has an empty `level`, or NaN."""
    return View(transform, None if level is None or math.isnan(level) else level)
