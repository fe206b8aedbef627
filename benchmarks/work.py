"""What the benchmarks share: images to work on, and a whole command's time and memory. Linux only."""

import contextlib
import os
import platform
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

import invariscope
from invariscope.stimuli.textures import FAMILIES, draw

VGG16 = {"model": "vgg16", "weights": "random", "features": "raw", "granularity": "layer"}


def texture_folder(root, count):
    """`count` PNG files in eight category folders."""
    paths = [Path(root, f"{count}", name, f"{n}.png") for name in FAMILIES for n in range(-(-count // 8))][:count]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        draw(path.parent.name, int(path.stem), seed=0).save(path)
    return Path(root, f"{count}")


def photo_folder(root, count):
    """JPEGs of 500 × 375 in ten folders. Each is a mosaic of the V4 study's pictures, at their own resolution."""
    photos = [Image.open(path).convert("RGB") for path in sorted((invariscope.data("v4") / "images").iterdir())]
    folder, rng = Path(root, f"photos{count}"), np.random.default_rng(0)
    for n in range(count):
        mosaic = Image.new("RGB", (500, 375))
        for row, column in np.ndindex(4, 5):
            mosaic.paste(photos[rng.integers(64) * 10 + n % 10], (112 * column, 112 * row))
        (folder / f"c{n % 10}").mkdir(parents=True, exist_ok=True)
        mosaic.save(folder / f"c{n % 10}/{n:05}.jpg", quality=92)
    return folder


def checkout_at(text):
    """The folder of another release. Without a package in it, Python would silently run the installed one."""
    if not Path(text, "invariscope/__init__.py").is_file():
        raise SystemExit(f"{text} is no checkout of invariscope.")
    return Path(text).absolute()


def command(name, *words, **options):
    """The arguments of an invariscope command."""
    flags = [
        (f"--{key.replace('_', '-')}", *(value if isinstance(value, list) else [value]))
        for key, value in options.items()
    ]
    return ["-m", "invariscope", name, *words, *(word for flag in flags for word in flag)]


# A child's peak memory starts at its parent's, so a small process stands between.
_STARTER = """
import resource, subprocess, sys
try:
    status = subprocess.run([sys.executable, *sys.argv[2:]], timeout=float(sys.argv[1])).returncode
except subprocess.TimeoutExpired:
    status = print("stopped")
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


def timed(name, arguments, most=10**5, **environment):
    """Seconds from start to exit, the peak memory in GiB, and what it printed: `stopped`, after `most` seconds."""
    start, words = time.perf_counter(), [sys.executable, "-c", _STARTER, *map(str, [most, *arguments])]
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode:
        raise SystemExit(done.stderr)
    printed, _, kilobytes = done.stdout.strip().rpartition("\n")
    seconds, peak = time.perf_counter() - start, int(kilobytes) / 2**20
    print(f"  {name}: {seconds:.1f} s, {peak:.2f} GiB", flush=True)
    return seconds, peak, printed


def signal_all(process, number):
    """Signal a command and the processes that it has started, so that none of them works in another's turn."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, number)


def in_turns(contenders, seconds=0.4, peaks=None):
    """Each command's running time, when they take turns in short slices. A shared machine's swings then hit all alike.

    `contenders` has, by name, the arguments of Python and optionally the folder to run in. If the first argument is
    another Python, that one runs. `peaks` gets each command's peak memory in GiB.
    """
    running, spent, peaks = {}, dict.fromkeys(contenders, 0.0), {} if peaks is None else peaks
    try:
        for name, (arguments, *folder) in contenders.items():
            how = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": next(iter(folder), None)}
            python = [] if Path(arguments[0]).name.startswith("python") else [sys.executable]
            running[name] = subprocess.Popen([*python, *map(str, arguments)], start_new_session=True, **how)
            signal_all(running[name], signal.SIGSTOP)
        while running:
            for name, process in list(running.items()):
                start = time.perf_counter()
                signal_all(process, signal.SIGCONT)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(seconds)
                signal_all(process, signal.SIGSTOP)
                spent[name] += time.perf_counter() - start
                with contextlib.suppress(OSError, TypeError):  # it has ended
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peaks[name] = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 2**20
                if process.poll() is not None and running.pop(name).returncode:
                    raise SystemExit(f"{name} failed: {process.args}")
    finally:
        for process in running.values():
            signal_all(process, signal.SIGKILL)
    print(" ", ", ".join(f"{name} {value:.1f} s" for name, value in spent.items()), flush=True)
    return spent


def spread(values, digits=2):
    """The median, and for several rounds their range."""
    ends = f" ({min(values):.{digits}f} to {max(values):.{digits}f})" if len(values) > 1 else ""
    return f"{np.median(values):.{digits}f}{ends}"


def machine():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.partition(":")[2].strip() for line in lines if "model name" in line), platform.processor())
    return f"{os.cpu_count()} cores of {name}"
