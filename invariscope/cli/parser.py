"""The command line. Nothing heavy is imported until the arguments have been read."""

import argparse
import gc
import sys
import traceback
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from invariscope.analysis import ANALYSES, load_analysis, usual_name
from invariscope.config.fields import Checked
from invariscope.config.options import DEBUG_HELP, ReportOptions, all_run_options
from invariscope.distributed.launchers import find_launcher
from invariscope.errors import InputError, Notice, as_command, nearest
from invariscope.io.pipes import outlive_readers
from invariscope.io.threads import cores
from invariscope.report.second_drawer import second_drawer
from invariscope.synthesis.options import OWN_HELP, SHARED_WITH_RUN, SearchOptions
from invariscope.version import VERSION

_JOBS = ("run", "metamers")
"""The commands that have --debug among their options, so that it reaches every rank."""
_LAYER_FLAGS = ("model", "weights", "state_key", "size", "mean", "std", "granularity", "layers", "layout", "config")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status: 0 for success, 2 for bad input, and 1 if a worker failed.

    Args:
        arguments: the words after `invariscope`. By default they are those of the process.

    >>> main(["run", "--size", "huge"])
    2
    """
    return _main(arguments, has_own_process=False)


def _main(arguments: Sequence[str] | None, has_own_process: bool) -> int:
    """Run one command. One that has a process of its own also starts a second, which helps to draw."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label need not fit the terminal's encoding
    arguments = sys.argv[1:] if arguments is None else arguments
    parser, subparsers = _parsers(usual_name(next(iter(arguments), "")))
    parsed, unknown = parser.parse_known_args(arguments)
    values = vars(parsed)
    command = usual_name(values.pop("command"))
    debug = values.get("debug") if command in _JOBS else values.pop("debug")
    with warnings.catch_warnings(), as_command(), ExitStack() as stack:
        warnings.simplefilter("always", Notice)
        warnings.showwarning = _show
        try:
            if unknown:
                flags = [
                    word.strip("[],") for word in subparsers[command].format_help().split() if word.startswith("--")
                ]
                raise InputError(f"There is no option {unknown[0]}. {nearest(unknown[0].partition('=')[0], flags)}")
            if has_own_process and _gains_from_second_drawer(command, values):
                stack.enter_context(second_drawer())
            from invariscope.cli import commands

            if command in ANALYSES:
                commands.analyse(command, values)
            else:
                getattr(commands, command)(values)
        except InputError as error:
            if debug:
                traceback.print_exc()
            print(f"error: {error}", file=sys.stderr)
            return 2
        except ChildProcessError as error:
            print(error, file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            print("Interrupted.", file=sys.stderr)
            return 130
    return 0


def program(*first_words: str) -> int:
    """Run `main` as a process of its own. Collecting PyTorch's objects at its exit would only cost seconds."""
    outlive_readers()
    status = _main([*first_words, *sys.argv[1:]], has_own_process=True)
    gc.freeze()
    return status


def _gains_from_second_drawer(command: str, values: Mapping[str, Any]) -> bool:
    """Say whether this process is going to draw figures, and has an idle core meanwhile."""
    draws = command not in ("layers", "export", "data") and not (values.get("no_figures") or values.get("dry_run"))
    return draws and values.get("devices") in (None, "1") and not find_launcher() and cores() > 1


def _show(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
    """Print a warning as one plain line, in place of Python's own display."""
    print(f"{'notice' if category is Notice else 'warning'}: {message}", file=sys.stderr)


def _parsers(asked: str) -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """Build the parser and each command's own. Only the analysis that is `asked` for is imported, to get its flags."""
    parser = argparse.ArgumentParser(
        "invariscope", description="How invariant a frozen vision network is, layer by layer."
    )
    parser.add_argument("--version", action="version", version=f"invariscope {VERSION}")
    group = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    jobs = {
        "run": "measure models on stimuli, and save tables, figures and a report",
        "layers": "list a model's layers and their shapes",
        **{name: listing.summary for name, listing in ANALYSES.items()},
        "metamers": "grow pictures that a layer cannot tell from the stimuli",
        "report": "make the figures and report.html again from saved runs, an analysis or metamers",
        "export": "write 1 - R, features or coordinates, for rsatoolbox, MATLAB or NumPy",
        "data": "download a public data set, or list them",
    }
    aliases = {name: listing.other_spellings for name, listing in ANALYSES.items()}
    commands = {
        name: group.add_parser(name, aliases=aliases.get(name, ()), help=job, description=job, allow_abbrev=False)
        for name, job in jobs.items()
    }
    run_options = all_run_options()
    _add_flags(commands["run"], run_options, run_options.model_fields)
    _add_flags(commands["metamers"], SearchOptions, SearchOptions.model_fields)
    _add_flags(commands["metamers"], run_options, SHARED_WITH_RUN, OWN_HELP)
    _add_flags(commands["layers"], run_options, _LAYER_FLAGS)
    commands["layers"].add_argument("--all", action="store_true", help="also list the module paths that --layers takes")
    of_saved_runs: dict[str, type[Checked]] = {"report": ReportOptions}
    if asked in ANALYSES:
        of_saved_runs[asked] = load_analysis(asked).options
    for name, options in of_saved_runs.items():
        if name in ANALYSES and load_analysis(name).takes_brain_alone:
            commands[name].add_argument(
                "runs", nargs="*", metavar="RUN", help="a finished run's folder. Without one, --brain is measured alone"
            )
        else:
            commands[name].add_argument("runs", nargs="+", metavar="RUN", help="a finished run's folder")
        _add_flags(commands[name], options, options.model_fields)
    export = commands["export"].add_argument
    export("run", metavar="RUN", help="a finished run's folder")
    export("--to", required=True, metavar="FILE", help=".h5 for rsatoolbox, .mat for MATLAB or .npz for NumPy")
    export("--what", choices=["rdms", "features", "coordinates"], default="rdms", help="default: rdms")
    export("--level", choices=["image", "category"], default="image", help="default: image")
    export("--overwrite", action="store_true", help="replace FILE if it exists")
    commands["data"].add_argument("name", nargs="?", metavar="SET", help="without it, the sets are listed")
    commands["data"].add_argument("--to", metavar="DIR", help="default: a folder in the cache")
    for name in commands.keys() - set(_JOBS):
        commands[name].add_argument("--debug", action="store_true", help=DEBUG_HELP)
    return parser, commands


def _add_flags(
    parser: argparse.ArgumentParser,
    options: type[Checked],
    names: Iterable[str],
    helps: Mapping[str, str] | None = None,
) -> None:
    """Give a command a flag for each of these fields of an options class. `helps` replaces some fields' own help."""
    for name in names:
        field = options.model_fields[name]
        if isinstance(field.json_schema_extra, dict):
            how: dict[str, Any] = {"action": "store_true"} if field.annotation is bool else field.json_schema_extra
            text = (helps or {}).get(name, field.description)
            parser.add_argument(f"--{name.replace('_', '-')}", help=text, default=argparse.SUPPRESS, **how)
