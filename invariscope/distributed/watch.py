"""Under torchrun or srun, a failure on one rank ends every rank, with its cause."""

import atexit
import os
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, NamedTuple

import torch.distributed as dist

from invariscope.errors import InputError, brief, notify, say

_SECONDS = 0.5
_TO_CONNECT = timedelta(seconds=60)


class _End(NamedTuple):
    """How one rank has ended: its exit status, and for a failure the cause."""

    status: int
    cause: str = ""


@contextmanager
def ending_together(debug: bool) -> Iterator[None]:
    """End every rank, with the cause, if any of them fails within the `with`.

    A thread on each rank keeps asking the others how they stand, over a gloo group of its own. So it hears of a failure
    even while its rank computes or waits in NCCL, and it notices a rank that was killed.
    """
    if not _can_use_gloo():
        if dist.get_rank() == 0:
            notify(
                "The ranks cannot reach each other over gloo, so if one fails, the others may wait for it. To mend "
                "that, set GLOO_SOCKET_IFNAME to the network interface that links the nodes."
            )
        yield
        return
    group: Any = dist.new_group(backend="gloo")
    my_end: list[_End] = []
    changed = threading.Event()

    def watch() -> None:
        """Exchange each rank's state twice a second, until all have ended or one has failed."""
        ends: list[_End | None] = [None] * dist.get_world_size()
        while not all(ends):
            changed.wait(_SECONDS)
            changed.clear()
            try:
                dist.all_gather_object(ends, my_end[0] if my_end else None, group)
            except RuntimeError:
                ends = [_End(1, "A rank has gone: the system may have killed it, for instance for its memory.")]
            if failure := next((end for end in ends if end and end.status), None):
                if failure not in my_end:
                    say(f"error: {failure.cause}")
                    _leave(failure.status)
                return

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
        my_end.append(_End(0))
    except BaseException as error:
        status, cause = (2, str(error)) if isinstance(error, InputError) else (1, brief(error))
        if debug:  # now, since the launcher may end this rank as soon as another has left
            say(f"Rank {dist.get_rank()}: {traceback.format_exc()}")
        my_end.append(_End(status, f"Rank {dist.get_rank()} failed: {cause}"))
        atexit.register(_leave, status)  # it runs before Lightning's handler, which under NCCL waits for the peers
        raise
    finally:
        changed.set()
        thread.join(None if my_end[0].status == 0 else 10)


def _can_use_gloo() -> bool:
    """Try to connect all ranks over gloo, which fails between nodes whose names resolve to the loopback address."""
    is_connected = False
    with suppress(RuntimeError):
        dist.new_group(backend="gloo", timeout=_TO_CONNECT)
        is_connected = True
    of_ranks = [False] * dist.get_world_size()
    dist.all_gather_object(of_ranks, is_connected)
    return all(of_ranks)


def _leave(status: int) -> None:
    """End this process at once, without waiting for any other."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
