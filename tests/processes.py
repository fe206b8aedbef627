"""New processes for the tests, which start at once because they are forked from one that has imported the libraries.

Importing PyTorch and Lightning takes far longer than a tiny run. So only the tests of how processes are started use
`subprocess`. A test of what several ranks compute uses `on_ranks`.
"""

import atexit
import multiprocessing
import os
import pickle
import socket
import sys
import tempfile
from pathlib import Path

import cloudpickle

from invariscope.cli import program

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["invariscope.pipeline.run", "invariscope.callbacks", "pytest", "timm"])


def _work(pickled, environment, folder):
    os.environ.clear()
    os.environ.update(environment)
    with (folder / "printed").open("w") as printed:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(printed.fileno(), stream.fileno())
    try:
        (folder / "value").write_bytes(pickle.dumps(pickle.loads(pickled)()))
    finally:
        atexit._run_exitfuncs()  # as at the end of a program, which multiprocessing leaves out


class Forked:
    """Calls a function in a new process, with this one's folder and environment and any further variables."""

    def __init__(self, function, **variables):
        self._folder = tempfile.TemporaryDirectory()
        arguments = cloudpickle.dumps(function), os.environ | variables, Path(self._folder.name)
        self._process = _CONTEXT.Process(target=_work, args=arguments)
        self._process.start()

    def end(self, seconds=240):
        """Wait for the process, or kill it. Then `status`, `printed` and the function's `value` are known."""
        self._process.join(seconds)
        self._process.kill()
        self._process.join()
        with self._folder as name:
            self.status, self.printed = self._process.exitcode, Path(name, "printed").read_text()
            self.value = pickle.loads(Path(name, "value").read_bytes()) if self.status == 0 else None
        return self


def command(*words):
    """Make the function that is `invariscope run` with these words, as a program."""

    def as_program():
        sys.argv = ["invariscope", *map(str, words)]
        if status := program("run"):
            sys.exit(status)

    return as_program


def values_of(processes):
    ended = [process.end() for process in processes]
    assert not any(each.status for each in ended), "\n".join(each.printed for each in ended)
    return [each.value for each in ended]


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return str(listener.getsockname()[1])


def on_ranks(count, function):
    """Call a function on so many ranks, with the variables that torchrun would give them. List each one's value."""
    world = {"TORCHELASTIC_RUN_ID": "test", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "GROUP_RANK": "0"}
    world |= {"WORLD_SIZE": f"{count}", "LOCAL_WORLD_SIZE": f"{count}"}
    return values_of([Forked(function, **world, RANK=f"{rank}", LOCAL_RANK=f"{rank}") for rank in range(count)])
