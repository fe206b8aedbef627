"""Which options each command has, from the classes that declare them, and how each is spelled as a flag."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from invariscope.analysis import ANALYSES, load_analysis
from invariscope.config.fields import Checked
from invariscope.config.options import ReportOptions, all_run_options
from invariscope.synthesis.options import OWN_HELP, SHARED_WITH_RUN, SearchOptions

_OF_LAYERS = ("model", "weights", "state_key", "size", "mean", "std", "granularity", "layers", "layout", "config")


class Flag(NamedTuple):
    """One option, as the command line has it."""

    spelling: str
    help: str
    how: Mapping[str, Any]
    """The further arguments of argparse's `add_argument`."""


def flags_of(command: str) -> dict[str, Flag]:
    """Give a command's flags by the options' names. Only an analysis that is asked for gets imported."""
    if command in ANALYSES:
        return _flags(load_analysis(command).options)
    if command == "run":
        return _flags(all_run_options())
    if command == "layers":
        return _flags(all_run_options(), _OF_LAYERS)
    if command == "metamers":
        return _flags(SearchOptions) | _flags(all_run_options(), SHARED_WITH_RUN, OWN_HELP)
    return _flags(ReportOptions) if command == "report" else {}


def _flags(
    options: type[Checked], names: Iterable[str] | None = None, helps: Mapping[str, str] | None = None
) -> dict[str, Flag]:
    """Make a flag of some or all fields of an options class. `helps` replaces some fields' own help."""
    flags = {}
    for name in names or options.model_fields:
        field = options.model_fields[name]
        if isinstance(field.json_schema_extra, dict):
            how: dict[str, Any] = {"action": "store_true"} if field.annotation is bool else field.json_schema_extra
            flags[name] = Flag(f"--{name.replace('_', '-')}", (helps or {}).get(name, field.description or ""), how)
    return flags
