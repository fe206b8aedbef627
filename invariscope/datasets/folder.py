"""Lists the public sets, and puts one into a folder without losing anything that is there."""

import filecmp
import textwrap
from pathlib import Path

from invariscope.datasets.download import cache_folder, download, files_of
from invariscope.datasets.sets import SETS
from invariscope.errors import InputError, nearest, size_text
from invariscope.io.safe_writing import Fate, atomic_directory, check_writable


def listing() -> str:
    """Describe every public set, with its size, source and licence, as text for a terminal."""
    return "\n\n".join(
        f"{name}: {public.summary} ({size_text(sum(file.size for file in files_of(name)))})\n"
        f"  source: {public.authors}, {public.repository}\n  licence: {public.licence}"
        for name, public in SETS.items()
    )


def fetch_set(name: str, to: Path | None) -> Path:
    """Download a public set, unpack it into the folder `to` or else into the cache, and return that folder."""
    name = name.strip().lower()
    if name not in SETS:
        raise InputError(f"There is no public set {name!r}. {nearest(name, SETS)}")
    folder = to.expanduser().absolute() if to else cache_folder() / name
    check_writable(folder, "--to" if to else "INVARISCOPE_DATA")
    downloads = download(files_of(name), f"Downloading {name}")
    # In a folder that already holds this set, a changed file is kept as a backup. Any other folder is refused.
    readme = folder / "README.md"
    fate: Fate = "keep" if readme.is_file() and _first_line(name).encode() in readme.read_bytes() else "refuse"
    with atomic_directory(folder, lambda path: fate, last=readme.name, flag="--to") as staging:
        SETS[name].unpack(downloads, staging)
        (staging / "README.md").write_text(_readme(name), encoding="utf-8")
        for new in [path for path in staging.rglob("*") if path.is_file()]:
            if (old := folder / new.relative_to(staging)).is_file() and filecmp.cmp(old, new, shallow=False):
                new.unlink()  # an equal file is left alone
    return folder


def _first_line(name: str) -> str:
    """Write the heading of a set's README, which also marks its folder as one that this command wrote."""
    return f"# invariscope data {name}"


def _readme(name: str) -> str:
    """Write the README of a set's folder, with its source, licence, citation and the commands to run next."""
    public = SETS[name]
    return (
        f"{_first_line(name)}\n\nThis folder holds {public.summary}. `stimuli.csv` lists the stimuli.\n\n"
        f"- Source: {public.repository}\n- Licence: {public.licence}\n- Please cite: {public.citation}\n\n"
        f"To go on, run these commands in this folder:\n\n{textwrap.indent(public.commands, '    ')}\n"
    )
