"""Whether float32 arithmetic may be rounded to TF32 or bfloat16. PyTorch keeps this as global state."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Literal

import torch


@contextmanager
def float32_precision(on_cuda: Literal["ieee", "tf32"]) -> Iterator[None]:
    """A CPU's arithmetic is always plain float32. The caller's settings come back afterwards."""
    backends: Any = torch.backends
    settings = [(backends.cuda.matmul, on_cuda), (backends.cudnn.conv, on_cuda)]
    settings += [(backends.mkldnn.matmul, "ieee"), (backends.mkldnn.conv, "ieee")]
    with ExitStack() as undo:
        for setting, _ in settings:
            undo.callback(_restore, setting, setting.fp32_precision)
        # Lightning reads the older switch, which raises where the two disagree: as they may already, for the caller.
        with suppress(RuntimeError):
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("high" if on_cuda == "tf32" else "highest")
        for setting, precision in settings:
            setting.fp32_precision = precision
        yield


def _restore(setting: Any, precision: str) -> None:
    """A setting of `none` reads as its parent's, and should go on following it."""
    setting.fp32_precision = "none"
    if setting.fp32_precision != precision:
        setting.fp32_precision = precision
