"""A hook for MkDocs, which puts a command's options where a page has `<!-- options of COMMAND -->`."""

import html
import re

from invariscope.cli.flags import Flag, flags_of
from invariscope.cli.purposes import by_purpose


def on_page_markdown(markdown: str, **_: object) -> str:
    return re.sub(r"<!-- options of (\w+) -->", lambda found: _tables(found[1]), markdown)


def _tables(command: str) -> str:
    """Write a table for each purpose, under a link to the page that explains it."""
    flags = flags_of(command)
    lines = []
    for purpose, names in by_purpose(command, flags).items():
        lines += ["", f"**[{purpose.title.capitalize()}]({purpose.page})**", ""]
        lines += ["| keyword | flag | meaning |", "| --- | --- | --- |"]
        lines += [f"| `{name}` | `{_as_typed(flags[name])}` | {html.escape(flags[name].help)} |" for name in names]
    return "\n".join(lines)


def _as_typed(flag: Flag) -> str:
    """Spell a flag with its values, such as `--window TIME TIME`."""
    value, count = flag.how.get("metavar"), flag.how.get("nargs") or 1
    if not value:
        return flag.spelling
    return " ".join([flag.spelling, *([f"{value}…"] if count == "+" else [value] * count)])
