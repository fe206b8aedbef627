"""A folder of category folders, or a flat folder of images."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from invariscope.errors import InputError, nearest, notify, some
from invariscope.io.tables import composed
from invariscope.stimuli.pixels import SUFFIXES, check_files, read_file
from invariscope.stimuli.records import Stimuli, check_count, natural_order

_LITTER = {"thumbs.db", "desktop.ini", "__macosx", "__pycache__"}


def from_files(folder: Path, ids: Sequence[str], labels: Sequence[str]) -> Stimuli:
    return Stimuli(ids, labels, lambda name: read_file(folder / name), partial(check_files, folder))


def read_folder(folder: Path, categories: Sequence[str] | None) -> Stimuli:
    entries = _visible(folder)
    groups = {composed(entry.name): entry for entry in entries if entry.is_dir()}
    loose, skipped = _sort_out(folder, (entry for entry in entries if not entry.is_dir()))
    members: dict[str, list[str]] = {}
    count = 0
    for name in categories or groups:
        if name not in groups:
            choices = nearest(name, groups) if groups else "It has no category folders."
            raise InputError(f"--categories: {folder} has no folder {name!r}. {choices}")
        members[name], others = _sort_out(folder, _walk(groups[name], (folder.resolve(),)))
        skipped += others
        count += len(members[name])
        check_count(count)
    if not count and not loose:
        raise InputError(f"{folder} holds no images. Put .png or .jpg files in it, one folder a category.")
    if not count and not categories:
        stimuli = from_files(folder, loose, [])
    elif empty := [name for name, images in members.items() if not images]:
        raise InputError(
            f"These category folders of {folder} hold no images: {some(empty)}.\n"
            "Fill or remove them, or name the ones to use with --categories."
        )
    elif loose and not categories:
        raise InputError(
            f"{folder} holds category folders, and images outside them: {some(loose)}.\n"
            "Move those images, or name the folders to use with --categories."
        )
    else:
        skipped += loose
        ids = [image for images in members.values() for image in images]
        stimuli = from_files(folder, ids, [name for name, images in members.items() for _ in images])
    if skipped:
        notify(f"Skipped {len(skipped):,} file(s) in {folder} that are not stimuli: {some(skipped, 3)}.")
    return stimuli


def _sort_out(folder: Path, files: Iterator[Path]) -> tuple[list[str], list[str]]:
    """The images and the other files, relative to the folder."""
    images: list[str] = []
    others: list[str] = []
    for path in files:
        name = path.relative_to(folder).as_posix()
        if any("\ud800" <= character <= "\udfff" for character in name):
            raise InputError(f"The name {name!a} in {folder} is not valid Unicode. Rename the file.")
        (images if path.suffix.lower() in SUFFIXES else others).append(name)
        check_count(len(images))
    return images, others


def _visible(folder: Path) -> list[Path]:
    names = (entry.name for entry in folder.iterdir())
    kept = (name for name in names if not name.startswith(".") and name.lower() not in _LITTER)
    return [folder / name for name in natural_order(kept)]


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    if folder.resolve() in above:
        raise InputError(f"{folder} is a link to a folder that holds it. Remove the link.")
    for entry in _visible(folder):
        if entry.is_dir():
            yield from _walk(entry, (*above, folder.resolve()))
        else:
            yield entry
