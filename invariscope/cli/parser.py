"""The command line. Nothing heavy is imported until the arguments have been read."""

import argparse
import gc
import re
import sys
import traceback
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from invariscope.analysis import ANALYSES, load_analysis, usual_name
from invariscope.cli.flags import flags_of
from invariscope.cli.purposes import by_purpose, help_of
from invariscope.config.options import DEBUG_HELP
from invariscope.distributed.launchers import find_launcher
from invariscope.errors import InputError, Notice, as_command, nearest
from invariscope.io.pipes import outlive_readers
from invariscope.io.threads import cores
from invariscope.report.second_drawer import second_drawer
from invariscope.version import VERSION

_JOBS = ("run", "metamers")
"""The commands that have --debug among their options, so that it reaches every rank."""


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
    parser, subparsers = _parsers(usual_name(next((word for word in arguments if word[:1] != "-"), "")))
    parsed, unknown = parser.parse_known_args(arguments)
    values = vars(parsed)
    command = usual_name(values.pop("command"))
    debug = values.get("debug") if command in _JOBS else values.pop("debug")
    with warnings.catch_warnings(), as_command(), ExitStack() as stack:
        warnings.simplefilter("always", Notice)
        warnings.showwarning = _show
        try:
            if unknown:
                flags = re.findall(r"^  (?:-h, )?(--[\w-]+)", subparsers[command].format_help(), re.MULTILINE)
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
    """Build the parser and each command's own. Only the command that is `asked` for gets its arguments."""
    parser = argparse.ArgumentParser(
        "invariscope",
        description="How invariant a frozen vision network is, layer by layer. First `run` measures networks and saves "
        "a folder. The analyses then put questions to that folder.",
        epilog="`invariscope COMMAND --help` has each command's examples and options.",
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
        name: group.add_parser(
            name,
            aliases=aliases.get(name, ()),
            help=job,
            description=_description(name, job),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            add_help=False,
            allow_abbrev=False,
        )
        for name, job in jobs.items()
    }
    if asked in commands:
        _add_arguments(commands[asked], asked)
    return parser, commands


def _description(command: str, job: str) -> str:
    """Say what a command does, and give its examples."""
    examples = [f"  invariscope {command} {example}" for example in help_of(command).examples]
    heading = ["", "examples:" if len(examples) > 1 else "example:"] if examples else []
    return "\n".join([f"{job[0].upper()}{job[1:]}.", *heading, *examples])


def _add_arguments(parser: argparse.ArgumentParser, command: str) -> None:
    """Give a command its arguments, and its flags under their purposes."""
    add = parser.add_argument
    usage = ""
    if command in ANALYSES and load_analysis(command).takes_brain_alone:
        usage = " [RUN ...]"
        add("runs", nargs="*", metavar="RUN", help="a finished run's folder. Without one, --brain is measured alone")
    elif command in (*ANALYSES, "report"):
        usage = " RUN [RUN ...]"
        add("runs", nargs="+", metavar="RUN", help="a finished run's folder")
    elif command == "export":
        add("run", metavar="RUN", help="a finished run's folder")
        add("--to", required=True, metavar="FILE", help=".h5 for rsatoolbox, .mat for MATLAB or .npz for NumPy")
        add("--what", choices=["rdms", "features", "coordinates"], default="rdms", help="default: rdms")
        add("--level", choices=["image", "category"], default="image", help="default: image")
        add("--overwrite", action="store_true", help="replace FILE if it exists")
    elif command == "data":
        add("name", nargs="?", metavar="SET", help="without it, the sets are listed")
        add("--to", metavar="DIR", help="default: a folder in the cache")
    flags = flags_of(command)
    for purpose, names in by_purpose(command, flags).items():
        group = parser.add_argument_group(purpose.title)
        for spelling, text, how in (flags[name] for name in names):
            group.add_argument(spelling, help=text.replace("%", "%%"), default=argparse.SUPPRESS, **how)
    if flags:
        parser.usage = f"%(prog)s{usage} [options]"
    last = parser.add_argument_group("getting help").add_argument
    if command == "layers":
        last("--all", action="store_true", help="also list the module paths that --layers takes")
    if command not in _JOBS:
        last("--debug", action="store_true", help=DEBUG_HELP)
    last("-h", "--help", action="help", help="show this help")
