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
    """
    from invariscope.launch import launch
    from invariscope.settings import resolve

    folder = launch(resolve({"dry_run": dry_run, **options}))
    return load(folder) if folder else None


def load(path: str | os.PathLike[str]) -> Results:
    """Open a finished run. This needs no PyTorch."""
    from invariscope.results import Results

    return Results(path)
