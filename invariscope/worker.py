"""One of a run's several processes. See `invariscope.launch`."""

import json
import os
import pickle
import shutil
import signal
import sys
import threading
import traceback
import warnings
from pathlib import Path
from typing import Any

from invariscope.errors import InputError, Notice
from invariscope.launch import MARK


def _send(kind: str, text: object) -> None:
    print(MARK + json.dumps([kind, str(text)]), flush=True)


def _leave_when_dismissed(scratch: Path) -> None:
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


def _main(scratch: Path) -> None:
    """Never ends by itself: the others would see the connection drop, and bury the cause under their own errors."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    watch = threading.Thread(target=_leave_when_dismissed, args=(scratch,))
    watch.start()
    usual = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
        if category is Notice:
            _send("notice", message)
        else:
            usual(message, category, *where, **more)

    warnings.simplefilter("always", Notice)
    warnings.showwarning = show
    try:
        from invariscope.job import execute

        _send("finished", execute(pickle.loads((scratch / "settings").read_bytes())))
    except InputError as error:
        _send("bad input", error)
    except BaseException:
        _send("crashed", traceback.format_exc())
    watch.join()


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
