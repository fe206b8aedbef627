"""Under torchrun or srun, a failure on one rank ends every rank, with its cause."""

import atexit
import os
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch.distributed as dist

from invariscope.errors import InputError, brief, say

_SECONDS = 0.5


class _End(NamedTuple):
    status: int
    cause: str = ""


@contextmanager
def ending_together(debug: bool) -> Iterator[None]:
    """A thread on each rank all-gathers how it stands, over a gloo group of its own.

    So it hears of a failure while the rank computes or waits in NCCL, and notices a rank that was killed.
    """
    group: Any = dist.new_group(backend="gloo")
    own: list[_End] = []
    changed = threading.Event()

    def watch() -> None:
        ends: list[_End | None] = [None] * dist.get_world_size()
        while not all(ends):
            changed.wait(_SECONDS)
            changed.clear()
            try:
                dist.all_gather_object(ends, own[0] if own else None, group)
            except RuntimeError:
                ends = [_End(1, "A rank has gone: the system may have killed it, for instance for its memory.")]
            if failure := next((end for end in ends if end and end.status), None):
                if failure not in own:
                    say(f"error: {failure.cause}")
                    _leave(failure.status)
                return

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
        own.append(_End(0))
    except BaseException as error:
        status, cause = (2, str(error)) if isinstance(error, InputError) else (1, brief(error))
        if debug:  # now, since the launcher may end this rank as soon as another has left
            say(f"Rank {dist.get_rank()}: {traceback.format_exc()}")
        own.append(_End(status, f"Rank {dist.get_rank()} failed: {cause}"))
        atexit.register(_leave, status)  # it runs before Lightning's handler, which under NCCL waits for the peers
        raise
    finally:
        changed.set()
        thread.join(None if own[0].status == 0 else 10)


def _leave(status: int) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
