"""The works that invariscope's methods and some well-known networks come from. `references.bib` lists them."""

import re
from collections.abc import Iterable
from functools import cache
from importlib import resources

from invariscope.version import VERSION

_NETWORKS = {
    r"\balexnet": "krizhevsky2014one",
    r"\bvgg\d": "simonyan2014very",
    r"\bresnet-?\d": "he2015deep",
    r"\bvit(\b|_)|\bdinov1": "dosovitskiy2021image",
    r"\bdino(v1|\b)": "caron2021emerging",
    r"dinov2": "oquab2023dinov2",
    r"dinov3": "simeoni2025dinov3",
    r"\bswin[-_]": "liu2021swin",
    r"\bconvnext[-_]": "liu2022convnet",
    r"^timm/": "wightman2019timm",
    r"-cifar$": "park2022vision",
}
"""The work to cite for a network whose name has this pattern."""


def works_of_networks(names: Iterable[str]) -> list[str]:
    """List the keys of the works that these networks come from, as far as their names show it.

    The name of a user's own function says nothing of its network.
    """
    known = [name.lower() for name in names if ".py:" not in name]
    return [key for name in known for pattern, key in _NETWORKS.items() if re.search(pattern, name)]


@cache
def _entries() -> dict[str, str]:
    """Read each entry of the bibliography by its key. The file has an empty line between two, and a field a line."""
    text = resources.files("invariscope.report").joinpath("references.bib").read_text("utf-8")
    entries = text.replace("version VERSION", f"version {VERSION}").strip().split("\n\n")
    return {entry[entry.index("{") + 1 : entry.index(",")]: f"{entry}\n" for entry in entries}


def as_bibtex(keys: Iterable[str]) -> str:
    return "\n".join(_entries()[key] for key in keys)


def as_text(key: str) -> str:
    """Write one work as an entry in a list of references. A long list of authors ends in `others`, as in BibTeX."""
    lines = re.findall(r"^  (\w+) = \{(.*)\},$", _entries()[key].replace("\\&", "&"), re.MULTILINE)
    fields = {name: value.strip("{}") for name, value in lines}
    authors = fields.pop("author").replace(" and others", " et al.").replace(" and ", "; ")
    year = fields.pop("year", "")
    parts = [f"{authors} ({year})" if year else authors, *fields.values()]
    return " ".join(f"{part.rstrip('.')}.".replace("?.", "?") for part in parts)
