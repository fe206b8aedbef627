"""Which image or category of a run each row of a user's file is about."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from invariscope.config.analyses import AnalysisOptions
from invariscope.errors import InputError, counted, nearest, notify, some
from invariscope.io.frames import cell
from invariscope.io.names import composed
from invariscope.representations.orders import ORDERS, check_order_is_plain
from invariscope.representations.origins import StimulusSet
from invariscope.stats.arrays import Integers


class MatchedRows(NamedTuple):
    """Which image or category each row of a user's file is about."""

    rows_are: str
    """Says what the rows are about: an `image` or a `category`."""
    positions: Integers
    """The place of each row's stimulus in the run, or −1 to leave the row out. Rows that share one are repeats."""


@dataclass(frozen=True)
class Matcher:
    """Matches rows to a set of stimuli. `level` is what an analysis compares: `image` or `category`."""

    stimuli: StimulusSet
    """The images and the categories, in the order that the positions refer to."""
    options: AnalysisOptions
    level: str = "image"
    as_listed: Sequence[StimulusSet] = ()
    """The same stimuli as each run lists them, perhaps in another order and with other columns."""
    _indexes: dict[object, dict[str, set[int]]] = field(default_factory=dict, init=False, repr=False)

    def by_name(self, names: Sequence[str], source: object, as_categories: bool = False) -> MatchedRows:
        """Match rows by their names, which must all be of one sort: ids, file names, stems, numbers, or categories.

        `source` is the file that they came from, for messages. Unknown names are refused, unless `--skip-unknown` is
        given.
        """
        # Numbers can be both an array's ids and its categories. They are categories if there is one for each.
        as_categories |= self.level == "category"
        as_categories = as_categories and set(map(_loosely, names)) <= set(map(_loosely, self.stimuli.categories))
        numbered = None if as_categories else self._by_number(names, source)
        attempts = [numbered] if numbered else self._attempts(names, source, as_categories)
        best = MatchedRows("image", np.full(len(names), -1))
        for rows in attempts:
            if (rows.positions >= 0).all():
                return rows
            best = max(best, rows, key=lambda rows: int((rows.positions >= 0).sum()))
        unknown = list(dict.fromkeys(name for name, place in zip(names, best.positions, strict=True) if place < 0))
        if (can_skip := len(set(best.positions) - {-1}) > 2) and self.options.skip_unknown:
            return best
        advice = "\nTo leave out such rows, as of blank trials, pass --skip-unknown." if can_skip else ""
        if self.options.count_from is None and not numbered and unknown[0].isdecimal() and not self._numbers:
            listing = self.stimuli.table_path.name
            advice += f"\nIf these are places in {listing}, pass --count-from 0 or --count-from 1."
        raise InputError(
            f"{source}: {self.stimuli.owner} has no stimulus or category {some(map(repr, unknown))}. "
            f"{nearest(unknown[0], [*self.stimuli.ids[:10_000], *self.stimuli.categories])}{advice}"
        )

    def in_order(self, word: str, shape: Sequence[int], source: object) -> list[str]:
        """List the run's images in one of the `ORDERS`, or its categories if data of this shape are about those."""
        stimuli = self.stimuli
        by_category = (
            self.level == "category" and len(stimuli.ids) not in shape and not _has_pairs(shape, len(stimuli.ids))
        )
        if word == "run":
            self._need_one_order("category" if by_category else "image", source)
        return ORDERS[word][1](stimuli.categories if by_category else stimuli.ids)

    def by_order(self, count: int, source: object) -> MatchedRows:
        """Match `count` rows that have no names to the run's images, or its categories, in their order."""
        stimuli = self.stimuli
        if count == len(stimuli.ids) or (count == len(stimuli.categories) and self.level == "category"):
            rows_are = "image" if count == len(stimuli.ids) else "category"
            self._need_one_order(rows_are, source)
            check_order_is_plain(stimuli, rows_are, source)
            return MatchedRows(rows_are, np.arange(count))
        groups = f" in {len(stimuli.categories):,} categories" if stimuli.categories else ""
        raise InputError(
            f"{source} has {count:,} rows, and {stimuli.owner} {len(stimuli.ids):,} stimuli{groups}.\n"
            "Name the rows with --ids, or in a column called 'id'. Rows of categories need --level category."
        )

    def _attempts(self, names: Sequence[str], source: object, as_categories: bool) -> Iterator[MatchedRows]:
        """Yield the match for each sort of name in turn, first as spelled and then in any letter case.

        A name that could mean several images is refused.
        """
        stimuli = self.stimuli
        for fold in (_spelled, _loosely):
            for number, (rows_are, labels) in enumerate(self._sorts):
                if as_categories and rows_are == "image":
                    continue
                places = self._places(fold, number)
                found = [places.get(fold(name), {-1}) for name in names]
                vague = next((n for n, fitting in enumerate(found) if len(fitting) > 1), None)
                if vague is not None and ({-1} not in found or self.options.skip_unknown):
                    meant = some(sorted((stimuli.ids if rows_are == "image" else labels)[i] for i in found[vague]), 3)
                    raise InputError(
                        f"{source}: the id {names[vague]!r} could be any of {meant}. Give whole ids, as in stimuli.csv."
                    )
                yield MatchedRows(rows_are, np.array([min(fitting) for fitting in found]))

    @cached_property
    def _sorts(self) -> list[tuple[str, Sequence[str]]]:
        """Each sort of name that a row may have: what it names, and that name for each image or category."""
        stimuli = self.stimuli
        paths = [PurePosixPath(name) for name in self.stimuli.ids]
        without_suffix = [name.removesuffix(path.suffix) for name, path in zip(stimuli.ids, paths, strict=True)]
        by_image = (stimuli.ids, without_suffix, [path.name for path in paths], [path.stem for path in paths])
        return [*(("image", labels) for labels in by_image), ("category", stimuli.categories)]

    def _places(self, fold: Callable[[str], str], sort: int) -> dict[str, set[int]]:
        """Index one sort of names by their folded spellings. Each index is made once, however many files are read."""
        if (fold, sort) not in self._indexes:
            places = self._indexes[fold, sort] = defaultdict(set)
            for position, label in enumerate(self._sorts[sort][1]):
                for spelling in (label, cell(label)):
                    places[fold(spelling)].add(position)
        return self._indexes[fold, sort]

    def _by_number(self, names: Sequence[str], source: object) -> MatchedRows | None:
        """Match whole numbers that may count from 0 or, as in MATLAB and R, from 1. None for any other names."""
        numbers = [int(name) if re.fullmatch(r"0|[1-9]\d*", name) else None for name in map(_loosely, names)]
        given = {number for number in numbers if number is not None}
        by_number = self._numbers
        start = self.options.count_from
        if 2 * len(given) <= len(set(names)) or (start is None and not by_number):
            return None
        if start is None and given == {number + 1 for number in by_number}:
            start = 1
        elif start is None and (given == set(by_number) or (0 in given and max(by_number) + 1 not in given)):
            start = 0
        elif start is None:
            raise InputError(
                f"{source} numbers the images {min(given)} to {max(given)}, and {self.stimuli.owner} counts them from "
                f"0, up to {max(by_number)}.\nIf its first image is number 1, as in MATLAB and R, pass --count-from "
                "1. If it is number 0, pass --count-from 0."
            )
        if not by_number:
            self._need_one_order("image", source)
        places = by_number or dict(enumerate(range(len(self.stimuli.ids))))
        return MatchedRows("image", np.array([-1 if n is None else places.get(n - start, -1) for n in numbers]))

    @cached_property
    def _numbers(self) -> dict[int, int]:
        """Each image's place by its own number, if the ids count from 0 as an array's do.

        Otherwise it is empty.
        """
        stems = [PurePosixPath(name).stem for name in self.stimuli.ids]
        places = {int(stem): place for place, stem in enumerate(stems) if stem.isdecimal()}
        return places if len(places) == len(stems) and (0 in places or stems == self.stimuli.ids) else {}

    def _need_one_order(self, rows_are: str, source: object) -> None:
        """Refuse to match rows by their order if the runs have their stimuli in different orders."""

        def order_of(stimuli: StimulusSet) -> list[str]:
            return list(map(composed, stimuli.ids if rows_are == "image" else stimuli.categories))

        if other := next((each for each in self.as_listed if order_of(each) != order_of(self.stimuli)), None):
            advice = f"--ids {self.stimuli.folder / 'stimuli.csv'} or --ids {other.folder / 'stimuli.csv'}"
            raise InputError(
                f"{source} does not name its rows, and {self.stimuli.folder} and {other.folder} have their stimuli in "
                f"two orders.\nName the rows with {advice if rows_are == 'image' else '--ids'}"
            )


def notify_of_skipped(rows: MatchedRows, source: object) -> None:
    """Give a notice that counts the rows which were left out for naming no image of the run."""
    if skipped := int((rows.positions < 0).sum()):
        notify(f"{source}: left out {counted(skipped, 'row')} whose id is not among the stimuli.")


def _has_pairs(shape: Sequence[int], count: int) -> bool:
    """Say whether some axis is as long as the list of pairs of so many stimuli."""
    return count * (count - 1) // 2 in shape


def _spelled(name: str) -> str:
    """Respell a name with joined accents and forward slashes, and without a leading `./`."""
    return composed(name).replace("\\", "/").removeprefix("./")


def _loosely(name: str) -> str:
    """Respell a name so that its letter case does not count, and so that pandas' `3.0` is `3`."""
    return re.sub(r"^(\d+)\.0$", r"\1", _spelled(name).casefold())
