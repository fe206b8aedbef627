"""What a network's outputs are called: the classes that `--classes` names, and the outputs that belong to each."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from invariscope.errors import InputError, some
from invariscope.io.names import without_slips
from invariscope.io.tables import as_name, cell_of, find_column, find_header, read_table

_N_IMAGENET = 1000
_IMAGENET_16 = {
    "airplane": [404],
    "bear": [*range(294, 298)],
    "bicycle": [444, 671],
    "bird": [
        8,
        *range(10, 17),
        18,
        19,
        20,
        22,
        23,
        24,
        *range(80, 84),
        *range(87, 97),
        98,
        99,
        100,
        *range(127, 134),
        *range(135, 146),
    ],
    "boat": [472, 554, 625, 814, 914],
    "bottle": [440, 720, 737, 898, 899, 901, 907],
    "car": [436, 511, 817],
    "cat": [*range(281, 287)],
    "chair": [423, 559, 765, 857],
    "clock": [409, 530, 892],
    "dog": [n for n in range(152, 269) if n not in (192, 204, 227, 242, 251, 258, 260, 264)],
    "elephant": [385, 386],
    "keyboard": [508, 878],
    "knife": [499],
    "oven": [766],
    "truck": [555, 569, 656, 675, 717, 734, 864, 867],
}
"""The ImageNet outputs of the 16 everyday classes of Geirhos et al. (2018), as those authors assigned them."""


class Classes(NamedTuple):
    """Some classes of a network's outputs."""

    outputs: Mapping[str, Sequence[int]]
    """The indices of each class's outputs, by the class's name."""
    n_outputs: int | None = None
    """How many outputs the network must have, if that is known."""

    def check_fit(self, n_outputs: int, option: object) -> None:
        """Refuse a network with so many outputs if these classes cannot be meant for it."""
        if self.n_outputs not in (None, n_outputs):
            raise InputError(
                f"--classes {option} is for a network with {self.n_outputs:,} outputs, and this one has "
                f"{n_outputs:,}.\nGive a table with the columns class and index, or leave out --classes."
            )
        if (highest := max(map(max, self.outputs.values()))) >= n_outputs:
            raise InputError(
                f"--classes: {option} names the output {highest}, and this network has {n_outputs:,}, which count from "
                f"0 to {n_outputs - 1}. Correct its column index."
            )


def read_classes(option: str | Path) -> Classes:
    """Give the classes that `--classes` names: `imagenet`, `imagenet16`, or those of a table."""
    if option == "imagenet16":
        return Classes(_IMAGENET_16, _N_IMAGENET)
    if option == "imagenet":
        from timm.data.imagenet_info import ImageNetInfo

        return Classes({name: [index] for index, name in enumerate(ImageNetInfo().label_names())}, _N_IMAGENET)
    if not Path(option).is_file():
        raise InputError(f"--classes takes imagenet, imagenet16 or a table, and there is no file {option}.")
    return Classes(_from_table(Path(option)))


def _from_table(path: Path) -> dict[str, list[int]]:
    """Read a table that has a row for each output, with its `class` and its `index`."""
    rows = read_table(path)
    found = find_header(path, rows, ("class", "classname|category|label"))
    index_column = find_column(path, found[0], ("index", "idx|output|outputindex|classindex")) if found else None
    if not found or index_column is None or not found[2]:
        raise InputError(f"--classes: {path} needs rows under the columns class and index, not {some(rows[0].cells)}.")
    header, class_column, body = found
    names = [as_name(cell_of(path, row, class_column, header)) for row in body]
    spellings = Counter(map(without_slips, set(names)))
    if twins := sorted(name for name in set(names) if len(name) > 1 and spellings[without_slips(name)] > 1):
        raise InputError(f"--classes: {path} has classes that differ only in their typing: {some(twins)}. Use one.")
    outputs = defaultdict(list)
    owners = dict[int, str]()
    for name, row in zip(names, body, strict=True):
        cell = as_name(cell_of(path, row, index_column, header)).removesuffix(".0")
        if not (cell.isascii() and cell.isdecimal()):
            raise InputError(f"--classes: {path}, line {row.line}: the index {cell!r} is no whole number from 0 up.")
        if int(cell) not in owners:
            outputs[name].append(int(cell))
        if owners.setdefault(int(cell), name) != name:
            raise InputError(
                f"--classes: {path}, line {row.line}: the output {cell} is both {owners[int(cell)]} and {name}. "
                "Give it one class."
            )
    if len(outputs) < 2:
        raise InputError(f"--classes: {path} has one class, so there is nothing to decide. List at least two.")
    return dict(outputs)
