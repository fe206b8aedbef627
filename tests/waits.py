"""Makes a wait for the GPU inside a step an error. A run that loads its network from here does so on every rank."""

from contextlib import ExitStack, contextmanager
from unittest import mock

import nets
import torch
from lightning.pytorch.loops.evaluation_loop import _EvaluationLoop

from invariscope.callbacks.stream import Stream


def _strictly(function):
    def strict(*arguments, **more):
        is_outermost = not getattr(torch.cuda, "in_strict_step", False) and torch.cuda.is_initialized()
        if not is_outermost:
            return function(*arguments, **more)
        torch.cuda.in_strict_step = True
        torch.cuda.set_sync_debug_mode("error")
        try:
            return function(*arguments, **more)
        finally:
            torch.cuda.in_strict_step = False
            torch.cuda.set_sync_debug_mode("default")

    return strict


@contextmanager
def forbidden_in_steps():
    """Lightning's whole step counts, with the batch's transfer, and so do the passes that tolerance makes itself."""
    with ExitStack() as undo:
        for owner, name in ((_EvaluationLoop, "_evaluation_step"), (Stream, "run"), (Stream, "run_views")):
            undo.enter_context(mock.patch.object(owner, name, _strictly(getattr(owner, name))))
        yield


def _for_this_process():
    if not hasattr(torch.cuda, "forbidding_waits") and _EvaluationLoop._evaluation_step.__name__ != "strict":
        torch.cuda.forbidding_waits = forbidden_in_steps()
        torch.cuda.forbidding_waits.__enter__()


def cnn():
    _for_this_process()
    return nets.cnn()


def vit():
    _for_this_process()
    return nets.vit()


def invert(images):
    return 1 - images
