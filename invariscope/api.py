"""`run` and `load`. Each imports what it needs when it is called, so that `import invariscope` is quick."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, Literal, overload

if TYPE_CHECKING:
    from invariscope.results import Results


@overload
def run(*, dry_run: Literal[False] = False, **options: Any) -> Results: ...
@overload
def run(*, dry_run: Literal[True], **options: Any) -> None: ...
def run(*, dry_run: bool | None = None, **options: Any) -> Results | None:
    """Measure one or more models, save the run in a folder, and return its results.

    The options are those of `invariscope run`, with `_` for `-`, and a config's: `models`, `args`, `mean` and
    `std`. `model` may be a `torch.nn.Module`; `stimuli` a `Dataset`, an array or a tensor; `labels` a sequence.
    The caller's module, random state and logging are left as they were. A dry run prints the plan, and has no
    results.

    Raises:
        InputError: for bad input, with a message that says what to do.

    >>> run(model="pixels", size=16, no_figures=True, out="a").invariance[["layer", "n_images"]]
        layer  n_images
    0  pixels        32
    """
    from invariscope.config.settings import resolve
    from invariscope.pipeline.launch import launch

    folder = launch(resolve({"dry_run": dry_run, **options}))
    return load(folder) if folder else None


def load(path: str | os.PathLike[str]) -> Results:
    """Open a finished run. This needs no PyTorch.

    >>> _ = run(model="pixels", size=16, no_figures=True, out="a")
    >>> load("a").correlation("pixels", "raw", "pixels").shape
    (32, 32)
    """
    from invariscope.results import Results

    return Results(path)
