"""Where a job happens: in this process, or in a fresh one that Lightning multiplies.

Lightning starts its workers by running the command line again. That would repeat a script's side effects, and
cannot work in a notebook, so it is given a command line of its own: `invariscope.pipeline.worker`.
"""

import gc
import json
import os
import platform
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cloudpickle

from invariscope.config.options import JobOptions
from invariscope.distributed.launchers import check_launcher, find_launcher
from invariscope.errors import InputError, as_input_error, notify

if TYPE_CHECKING:
    from invariscope.pipeline.job import Job

MakeJob = Callable[[], "Job[Any, Any]"]
MARK = "\x1einvariscope:"
"""A worker prints this before the name of a file that holds a message for the process that launched it."""
_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


def launch(make_job: MakeJob, options: JobOptions) -> Path | None:
    """Do a job on the devices that the options name. Return its folder, or None for a dry run.

    Args:
        make_job: is called once in each process that takes part. It is sent to other processes through cloudpickle.
        options: where the job runs, and where it is saved.
    """
    launcher = find_launcher()
    check_launcher(options, launcher)
    distributed = sys.modules.get("torch.distributed")
    in_callers_group = distributed is not None and distributed.is_available() and distributed.is_initialized()
    if launcher is None and not options.dry_run and (options.devices not in (None, 1) or in_callers_group):
        return _in_workers(make_job, options)
    return run_here(make_job, options)


def run_here(make_job: MakeJob, options: JobOptions) -> Path | None:
    """Do the job, or this rank's share of it, in this process. PyTorch is imported only now."""
    with _frozen_imports() as imports_are_done:
        from invariscope.pipeline.job import run_job

        job = make_job()
        imports_are_done()
        return run_job(job, options)


@contextmanager
def _frozen_imports() -> Iterator[Callable[[], None]]:
    """Keep the garbage collector off what is imported until the yielded function is called.

    PyTorch's first import makes a million lasting objects, and each full collection would walk them all.
    """
    if "torch" in sys.modules or not gc.isenabled() or gc.get_freeze_count():  # counting them is slow
        yield lambda: None
        return

    def freeze() -> None:
        """Put all objects made so far out of the collector's reach, and turn it on again."""
        gc.freeze()
        gc.enable()

    gc.collect()
    gc.disable()
    try:
        yield freeze
    finally:
        gc.enable()
        gc.unfreeze()


def _in_workers(make_job: MakeJob, options: JobOptions) -> Path:
    """Do the job in a fresh process that Lightning multiplies, and pass on its output, notices and errors.

    The workers share one standard input and leave when it closes. So they also leave if this process is killed.
    """
    if platform.system() == "Windows":
        raise InputError("Several devices need Linux or macOS; WSL will do. On Windows, pass --devices 1.")
    environment = {key: value for key, value in os.environ.items() if key not in _RANK_VARIABLES}
    environment |= {"PYTHONPATH": os.pathsep.join(entry or "." for entry in sys.path), "PYTHONIOENCODING": "utf-8"}
    kind = text = causes = ""
    with tempfile.TemporaryDirectory(prefix="invariscope-", ignore_cleanup_errors=True) as scratch:
        with as_input_error(
            "The model or the stimuli cannot be sent to other processes", "Use one device, or pass files."
        ):
            Path(scratch, "job").write_bytes(cloudpickle.dumps((make_job, options)))
        command = [sys.executable, "-m", "invariscope.pipeline.worker", scratch]
        pipe = subprocess.PIPE
        with subprocess.Popen(
            command, stdin=pipe, stdout=pipe, env=environment, encoding="utf-8", errors="replace"
        ) as first:
            assert first.stdin
            assert first.stdout
            dismiss = first.stdin.close
            threading.Thread(target=lambda: (first.wait(), dismiss()), daemon=True).start()
            for line in first.stdout:  # until the last worker has gone
                printed, _, name = line.partition(MARK)
                print(printed, end="")
                if name and not first.stdin.closed:
                    with suppress(FileNotFoundError):  # the first worker has just died, and the rest tidied up
                        kind, text, causes = json.loads(Path(scratch, name.strip()).read_bytes())
                    if kind == "notice":
                        notify(text)
                    else:
                        dismiss()
    if kind == "finished":
        return Path(text)
    if kind == "bad input":
        raise InputError(text) from ChildProcessError(causes)
    cause = text if kind == "crashed" else f"Status {first.returncode}: the system may have run out of memory."
    raise ChildProcessError(f"{cause}\nA process failed. The same command, with the same --out, keeps finished passes.")
