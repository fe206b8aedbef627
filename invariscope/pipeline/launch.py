"""Where a run happens: in this process, or in a fresh one that Lightning multiplies.

Lightning starts its workers by running the command line again. That would repeat a script's side effects, and
cannot work in a notebook, so it is given a command line of its own: `invariscope.pipeline.worker`.
"""

import gc
import importlib.util
import json
import os
import platform
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import cloudpickle

from invariscope.config.settings import Settings
from invariscope.distributed.launchers import Launcher, check_launcher, find_launcher
from invariscope.errors import InputError, blaming, notify
from invariscope.io.tables import TEXT_SUFFIXES, table_text

MARK = "\x1einvariscope:"
"""Among the lines that a worker prints, comes before the name of a file with a message."""
_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "NODE_RANK", "GROUP_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


def launch(settings: Settings) -> Path | None:
    """Do the run, and send it to the user's loggers. Returns its folder, or None for a dry run."""
    run, launcher = settings.run, find_launcher()
    check_launcher(run, launcher)
    for name in (name for name in run.logger or () if isinstance(name, str) and not importlib.util.find_spec(name)):
        raise InputError(f"--logger {name} needs a package that is not installed: pip install {name}")
    folder = _compute(replace(settings, run=run.model_copy(update={"logger": None})), launcher)
    if folder and run.logger and not (launcher and launcher.rank):
        from invariscope.pipeline.logs import send_to_users_loggers

        send_to_users_loggers(folder, run)
    return folder


def _compute(settings: Settings, launcher: Launcher | None) -> Path | None:
    stimuli = settings.run.stimuli
    if isinstance(stimuli, Path) and stimuli.suffix.lower() in TEXT_SUFFIXES and stimuli.is_file():
        table_text(stimuli)  # one past the limits is refused before PyTorch takes its seconds to load
    distributed = sys.modules.get("torch.distributed")
    in_callers_group = distributed is not None and distributed.is_available() and distributed.is_initialized()
    if launcher is None and not settings.run.dry_run and (settings.run.devices not in (None, 1) or in_callers_group):
        return _in_workers(settings)
    return run_here(settings)


def run_here(settings: Settings) -> Path | None:
    """The run, or this rank's share of it. PyTorch is imported only now."""
    with ExitStack() as undo:
        # PyTorch's first import makes a million lasting objects, and each full collection would walk them all.
        if gc.isenabled() and not gc.get_freeze_count() and "torch" not in sys.modules:
            undo.callback(gc.unfreeze)
            _import_and_freeze("invariscope.pipeline.course")
        from invariscope.pipeline.course import run_course

        return run_course(settings)


def _import_and_freeze(name: str) -> None:
    gc.collect()
    gc.disable()
    try:
        importlib.import_module(name)
        gc.freeze()
    finally:
        gc.enable()


def _in_workers(settings: Settings) -> Path:
    """The workers share one standard input, and leave when it closes: so also when this process is killed."""
    if platform.system() == "Windows":
        raise InputError("Several devices need Linux or macOS; WSL will do. On Windows, pass --devices 1.")
    environment = {key: value for key, value in os.environ.items() if key not in _RANK_VARIABLES}
    environment |= {"PYTHONPATH": os.pathsep.join(entry or "." for entry in sys.path), "PYTHONIOENCODING": "utf-8"}
    kind = text = causes = ""
    with tempfile.TemporaryDirectory(prefix="invariscope-", ignore_cleanup_errors=True) as scratch:
        with blaming("The model or the stimuli cannot be sent to other processes", "Use one device, or pass files."):
            Path(scratch, "settings").write_bytes(cloudpickle.dumps(settings))
        command = [sys.executable, "-m", "invariscope.pipeline.worker", scratch]
        pipe = subprocess.PIPE
        with subprocess.Popen(
            command, stdin=pipe, stdout=pipe, env=environment, encoding="utf-8", errors="replace"
        ) as first:
            assert first.stdin and first.stdout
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
