"""Reads stimuli from a folder of category folders, a flat folder of images, or a .zip of either."""

import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from invariscope.errors import InputError, as_input_error, check_text, counted, nearest, notify, some
from invariscope.io.names import composed
from invariscope.io.order import natural_order
from invariscope.io.tables import as_text
from invariscope.stimuli.images import SUFFIXES, PixelRange, from_files
from invariscope.stimuli.stimulus_list import Stimuli, check_count

MAX_UNPACKED_BYTES = 700_000_000
"""The most that one image in a .zip may unpack to. It is the size of the largest picture, uncompressed."""
_LITTER = {"thumbs.db", "desktop.ini", "__macosx", "__pycache__"}
_UTF8_NAME = 0x800


def read_folder(folder: Path, categories: Sequence[str] | None, pixel_range: PixelRange) -> Stimuli:
    """Open a folder's images as stimuli, whose categories are its subfolders if it has any."""
    with as_input_error(f"Cannot list {folder}", "Check that you may read it and the folders in it."):
        entries = _visible(folder)
        groups = {
            entry.name: (path.relative_to(folder).as_posix() for path in _walk(entry, (folder.resolve(),)))
            for entry in entries
            if entry.is_dir()
        }
        loose = [entry.name for entry in entries if not entry.is_dir()]
        return from_files(folder, *_labelled(folder, groups, loose, categories), pixel_range)


def read_zip(path: Path, categories: Sequence[str] | None, pixel_range: PixelRange) -> Stimuli:
    """Open a .zip's images as stimuli, without unpacking it. A single folder that holds everything is skipped over."""
    with as_input_error(f"Cannot read {path}", "It must be a whole .zip."):
        archive = zipfile.ZipFile(path)
    entries = [(_name_of(entry), entry) for entry in archive.infolist()]
    entries = [(parts, entry) for parts, entry in entries if parts and all(map(_is_visible, parts))]
    while len({parts[0] for parts, _ in entries}) == 1 and any(len(parts) > 1 for parts, _ in entries):
        if entries[-1][0][0] in (categories or ()):
            break
        entries = [(parts[1:], entry) for parts, entry in entries if len(parts) > 1]
    tree: dict[str, Any] = {}
    for parts, entry in entries:
        node = tree
        for part in parts if entry.is_dir() else parts[:-1]:
            node = node.setdefault(part, {})
            if not isinstance(node, dict):
                raise InputError(f"{path} holds {part} as a file and as a folder. Pack it again.")
        if not entry.is_dir() and node.setdefault(parts[-1], entry) is not entry:
            raise InputError(f"{path} holds {'/'.join(parts)} twice. Pack it again.")

    def below(name: str, node: Any) -> Iterator[str]:
        """Yield the path of every file at or under a node of the archive's tree, in natural order."""
        if isinstance(node, dict):
            yield from (file for part in natural_order(node) for file in below(f"{name}/{part}", node[part]))
        else:
            yield name

    groups = {name: below(name, tree[name]) for name in natural_order(tree) if isinstance(tree[name], dict)}
    ids, labels = _labelled(path, groups, [name for name in natural_order(tree) if name not in groups], categories)
    files = {"/".join(parts): entry for parts, entry in entries}
    if large := [name for name in ids if files[name].file_size > MAX_UNPACKED_BYTES]:
        raise InputError(f"{path / large[0]} unpacks to more than the limit of {MAX_UNPACKED_BYTES / 1e6:g} MB.")
    return from_files(path, ids, labels, pixel_range, lambda name: archive.open(files[name]))


def _name_of(entry: zipfile.ZipInfo) -> tuple[str, ...]:
    """Split the name of a .zip's entry into its folders and file name. macOS writes UTF-8 there without saying so."""
    name = entry.filename if entry.flag_bits & _UTF8_NAME else as_text(entry.filename.encode("cp437"), "cp437")
    return PurePosixPath(name.replace("\\", "/").lstrip("/")).parts


def _labelled(
    place: Path, folders: Mapping[str, Iterable[str]], files: Iterable[str], categories: Sequence[str] | None
) -> tuple[list[str], list[str]]:
    """Return the images' ids and their categories, given the files in each folder and the files outside the folders."""
    groups: dict[str, str] = {}
    for folder in folders:
        if (twin := groups.setdefault(composed(folder), folder)) != folder:
            raise InputError(f"{place} has the folders {twin!a} and {folder!a}, which look the same. Merge or rename.")
    loose, skipped = _sort_out(place, files)
    members: dict[str, list[str]] = {}
    count = 0
    for name in categories or groups:
        if name not in groups:
            choices = nearest(name, groups) if groups else "It has no category folders."
            raise InputError(f"--categories: {place} has no folder {name!r}. {choices}")
        members[name], others = _sort_out(place, folders[groups[name]])
        skipped += others
        count += len(members[name])
        check_count(count)
    if not count and not loose:
        raise InputError(f"{place} holds no images. Put .png or .jpg files in it, one folder a category.")
    if not count and not categories:
        ids = loose
        labels = []
    elif empty := [name for name, images in members.items() if not images]:
        raise InputError(
            f"These category folders of {place} hold no images: {some(empty)}.\n"
            "Fill or remove them, or name the ones to use with --categories."
        )
    elif loose and not categories:
        raise InputError(
            f"{place} holds category folders, and images outside them: {some(loose)}.\n"
            "Move those images, or name the folders to use with --categories."
        )
    else:
        skipped += loose
        ids = [image for images in members.values() for image in images]
        labels = [name for name, images in members.items() for _ in images]
    if skipped:
        notify(f"Skipped {counted(len(skipped), 'file')} in {place}, as no stimuli: {some(skipped, 3)}.")
    return ids, labels


def _sort_out(place: Path, names: Iterable[str]) -> tuple[list[str], list[str]]:
    """Split file names into those of images and all the others, by their suffixes."""
    images: list[str] = []
    others: list[str] = []
    for name in names:
        check_text(f"In {place}, the name", [name])
        (images if PurePosixPath(name).suffix.lower() in SUFFIXES else others).append(name)
        check_count(len(images))
    return images, others


def _is_visible(name: str) -> bool:
    """Say whether a file or folder is the user's own, and neither hidden nor left behind by the operating system."""
    return not name.startswith(".") and name.lower() not in _LITTER


def _visible(folder: Path) -> list[Path]:
    """List a folder's entries in natural order, without hidden files and those that the operating system leaves."""
    return [folder / name for name in natural_order(filter(_is_visible, (entry.name for entry in folder.iterdir())))]


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Yield every visible file under a folder.

    `above` has the folders that hold it, so that a loop of links is refused.
    """
    if folder.resolve() in above:
        raise InputError(f"{folder} is a link to a folder that holds it. Remove the link.")
    for entry in _visible(folder):
        if entry.is_dir():
            yield from _walk(entry, (*above, folder.resolve()))
        else:
            yield entry
