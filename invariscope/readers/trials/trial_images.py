"""Which image of a run each trial showed. Experiments name their images more freely than tables of brain data do."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from urllib.parse import unquote

from invariscope.errors import InputError, some
from invariscope.io.names import composed
from invariscope.representations.matching import Matcher

_SUFFIX = re.compile(r"\.(png|jpe?g|bmp|gif|tiff?|webp|ppm|pgm)$")
_WITH_QUERY = re.compile(_SUFFIX.pattern.removesuffix("$") + r"\?", re.IGNORECASE)
_PUBLISHED = re.compile(r"\d+_[^_]+_[^_]+_(?P<condition>[^_]+)_[^_]+_\d+_(?P<ending>.+)")
"""A name in model-vs-human: its trial, experiment, subject, condition and category, a number, and the image."""
_IN_HTML = re.compile(r"""<img[^>]*?\ssrc\s*=\s*["']?([^"'>]+?)(?:["']|\s|/?>)""", re.IGNORECASE)
_OTHER_COLUMN = "If another column names the images, pass --roles 'COLUMN=stimulus'."

Parts = tuple[str, ...]


class ImageFinder:
    """Finds the images that tables of trials name. It indexes the run's ids once for all tables."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = replace(matcher, options=matcher.options.model_copy(update={"skip_unknown": True}))
        self._ids = set(matcher.stimuli.ids)
        parts = {name: _parts(name) for name in matcher.stimuli.ids}
        self._by_parts = _index(parts, lambda parts: parts)
        self._by_stem = _index(parts, lambda parts: parts[-1])
        self._by_published_key = _index(parts, lambda parts: _condition_and_ending(parts[-1]))
        self._folders = {each[-2:-1] for each in parts.values()} - {()}

    def positions(self, names: Sequence[str], source: str) -> list[int]:
        """Give the position in the run of each trial's image, or −1 if the run lacks it. Refuse if it lacks all."""
        parts = {name: _parts(name) for name in dict.fromkeys(names)}
        renamed = self._by_published_name(parts, source) or self._by_path(parts, source)
        try:
            rows_are, positions = self._matcher.by_name([renamed.get(name, name) for name in parts], source)
        except InputError as error:
            raise InputError(
                f"--trials: the images of this table do not match the run's.\n{error}\n{_OTHER_COLUMN}"
            ) from None
        if rows_are != "image":
            raise InputError(f"--trials: {source} names categories, and not images. {_OTHER_COLUMN}")
        by_name = dict(zip(parts, positions.tolist(), strict=True))
        return [by_name[name] for name in names]

    def _by_published_name(self, trials: dict[str, Parts], source: str) -> dict[str, str]:
        """Find the ids for names in model-vs-human's form.

        A stimulus has such a name itself, or it is called by the name's ending. Several that are called so must lie in
        folders that are named for their conditions.
        """
        published = {name: key for name, parts in trials.items() if (key := _condition_and_ending(parts[-1]))}
        if not published:
            return {}
        by_key = self._by_published_key
        by_stem = self._by_stem
        conditions = {condition for condition, _ in published.values()} - {"0"}
        renamed = dict[str, str]()
        for name, (condition, ending) in published.items():
            fitting = by_stem.get(trials[name][-1]) or by_key.get((condition, ending)) or by_stem.get(ending, [])
            fitting = [each for each in fitting if not (conditions - {condition}) & set(_parts(each)[:-1])]
            if len(fitting) > 1:
                raise InputError(f"--trials: the image {name!r} in {source} could be any of {some(fitting, 3)}.")
            renamed |= {name: fitting[0]} if fitting else {}
        return renamed

    def _by_path(self, trials: dict[str, Parts], source: str) -> dict[str, str]:
        """Find the ids for paths that begin with the experiment's own folders, or that have another suffix.

        A path that ends in no whole id is matched by its file's name, unless its folder is another one of the run's.
        """
        by_parts = self._by_parts
        by_stem = self._by_stem
        folders = self._folders
        known = self._ids
        whole = dict[str, str]()
        by_file = dict[str, str]()
        for name, parts in trials.items():
            tails = (by_parts[parts[start:]] for start in range(len(parts)) if parts[start:] in by_parts)
            if name in known or name.isdecimal():  # a bare number may count from 0 or from 1, which the matcher settles
                whole |= {name: name} if name in known else {}
            elif len(fitting := next(tails, [])) == 1:
                whole[name] = fitting[0]
            elif len(fitting := by_stem.get(parts[-1], [])) == 1 and parts[-2:-1] not in folders:
                by_file[name] = fitting[0]
        taken = set(whole.values())
        renamed = whole | {name: each for name, each in by_file.items() if each not in taken}
        first = dict[str, str]()
        for name, each in renamed.items():
            if trials[first.setdefault(each, name)] != trials[name]:
                raise InputError(
                    f"--trials: both {first[each]!r} and {name!r} in {source} could be the run's {each}.\n"
                    "Give the run's own ids, as in stimuli.csv, or name the rows that count with --only 'COLUMN=VALUE'."
                )
        return renamed


def is_marked_as_networks(name: str) -> bool:
    """Say whether an image's name has model-vs-human's form, with `dnn` in the place of the subject."""
    return bool(re.match(r"\d+_[^_]+_dnn_", name))


def _parts(name: str) -> Parts:
    """Split a path, or that in an HTML image, into its folders and its stem.

    Letter case, a suffix and a query do not count.
    """
    sources = _IN_HTML.findall(name)
    path = sources[0] if len(sources) == 1 else name
    if sources or "://" in path or _WITH_QUERY.search(path):
        path = unquote(re.split("[?#]", path)[0])
    path = composed(path).replace("\\", "/").casefold()
    return tuple(_SUFFIX.sub("", path).split("/"))


def _index(ids: dict[str, Parts], key: Callable[[Parts], Hashable]) -> dict[Hashable, list[str]]:
    """Group the run's ids by something that follows from their parts."""
    groups = defaultdict(list)
    for name, parts in ids.items():
        groups[key(parts)].append(name)
    return dict(groups)


def _condition_and_ending(stem: str) -> tuple[str, str] | None:
    """Take from a name in model-vs-human's form the two things that a trial's name shares with its stimulus's."""
    if found := _PUBLISHED.fullmatch(stem):
        return found["condition"], found["ending"]
    found = re.fullmatch(r"\d+_[^_]+_[^_]+_([^_]+)_.*_(n\d{8}_\d+)", stem)
    return (found[1], found[2]) if found else None
