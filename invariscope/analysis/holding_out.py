"""Decides which images a read-out holds out, from `--folds`, `--test` and `--groups`, and says so in words."""

import shlex
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from invariscope.config.analyses import ReadoutOptions
from invariscope.errors import InputError, counted, nearest, notify, series, some
from invariscope.io.frames import Row
from invariscope.io.tables import MISSING, as_name
from invariscope.representations.collection import Representations
from invariscope.representations.labellings import Labelling
from invariscope.stats.arrays import Integers, Mask
from invariscope.stats.splits import Split, assign_folds, assign_sources_to_folds, can_leave_out_sources


class HoldOut(NamedTuple):
    """How the images of one read-out are held out."""

    images: Integers
    """The rows of the images that are used. The split covers only these."""
    split: Split
    fold_names: list[str]
    """The name of each fold, by its number. The last name is that of the images which only train, if there are any."""
    what: str
    """Says what was held out, such as `random images, in 5 folds`."""

    @property
    def sentence(self) -> str:
        return f"The read-out was tested on images that it had not trained on: {self.what}."

    def scoring_only(self, is_scored: Mask, seed: int, labels: Integers) -> "HoldOut":
        """Let the images that are not marked only train. Both arrays have an entry for each of `images`."""
        split = self.split
        names = self.fold_names
        split = Split.of(
            np.where(is_scored, split.folds, -1), split.pictures, seed, labels, split.sources, split.crossed_folds
        )
        return self._replace(split=split, fold_names=names if (self.split.folds < 0).any() else [*names, "train"])

    def rows(self, layers: Representations) -> list[Row]:
        """List each image's fold, for folds.csv."""
        pairs = zip(self.images, self.split.folds, strict=True)
        return [{"id": layers.stimuli.ids[row], "fold": self.fold_names[fold]} for row, fold in pairs]


def hold_out(
    layers: Representations, options: ReadoutOptions, pictures: Integers, labels: Integers | None = None
) -> HoldOut:
    """Split the images as the options ask. With `labels`, each class is spread evenly over the folds.

    `pictures` and `labels` have an entry for each image of the run. An image whose picture is −1 is not used.
    """
    images = np.flatnonzero(pictures >= 0)
    classes = None if labels is None else labels[images]
    groups = options.sources
    crossed = None
    if options.groups and not groups and "none" in layers.labellings.columns:
        raise InputError("--groups none means random images, and the stimuli have a column called none. Rename it.")
    sources = sources_of(groups, layers, images)
    apart = f", with no value of {' or '.join(groups)} on both sides" if groups else ""
    if options.test:
        if "folds" in options.model_fields_set:
            raise InputError("--test and --folds each say what is held out. Leave out one of them.")
        folds, what = _test_set(options.test, layers, images)
        names = ["test", "train"]
        what = what + apart
    elif not options.folds.lstrip("-").isdecimal():
        names, folds = _full_column("--folds", options.folds, layers, images)
        if len(np.unique(folds)) < 2:
            raise InputError(
                f"--folds: the column {options.folds!r} has one value. Name another, or a number such as --folds 2."
            )
        what = f"the images with each value of {options.folds} in turn{apart}"
    elif not groups:
        count = _fold_count(options, len(np.unique(pictures[images])), "picture")
        folds = assign_folds(count, pictures, options.seed, labels)[images]
        names = [str(fold) for fold in range(count)]
        what = f"random images, in {count} folds"
    else:
        n_values = [len(np.unique(column)) for column in sources.T]
        count = _fold_count(options, min(n_values), "group")
        assigned = np.transpose(
            [assign_sources_to_folds(count, column, options.seed + n, classes) for n, column in enumerate(sources.T)]
        )
        folds = assigned[:, 0]
        names = [str(fold) for fold in range(count)]
        what = f"all images with the same {groups[0]} together, in {count} folds"
        if len(groups) == 2:
            crossed = assigned
            folds = assigned[:, 0] * count + assigned[:, 1]
            names = [f"{first}-{second}" for first in names for second in names]
            what = f"images whose {groups[0]} and {groups[1]} were both new to the read-out, in {count} × {count} folds"
    split = Split.of(folds, pictures[images], options.seed, classes, sources, crossed)
    _check_sources(split, groups, names, bool(options.test))
    return HoldOut(images, split, names, what)


def without_read_out(layers: Representations, options: ReadoutOptions, pictures: Integers, labels: Integers) -> HoldOut:
    """Settle which images are scored, and which of them belong together, where nothing is trained. All are one fold."""
    images = np.flatnonzero(pictures >= 0)
    what = "all images"
    folds = np.zeros(len(images), int)
    if options.test:
        folds, what = _test_set(options.test, layers, images)
    sources = sources_of(options.sources, layers, images)
    return HoldOut(images, Split.of(folds, pictures[images], options.seed, labels[images], sources), ["test"], what)


def sources_of(columns: list[str], layers: Representations, images: Integers) -> Integers:
    """Read these images' values in the columns of `--groups`, as (images, columns)."""
    sources = np.array([_full_column("--groups", name, layers, images).codes for name in columns], int)
    return sources.reshape(len(columns), len(images)).T


def _full_column(flag: str, column: str, layers: Representations, images: Integers) -> Labelling:
    """Read a column for just these images, each of which must have a value in it."""
    names, codes = layers.labellings.get(flag, column, is_quiet=True)
    if lacking := [layers.stimuli.ids[row] for row in images[codes[images] < 0]]:
        raise InputError(f"{flag}: the column {column!r} is empty for these images: {some(lacking)}. Fill it.")
    return Labelling(names, codes[images])


def _fold_count(options: ReadoutOptions, most: int, noun: str) -> int:
    """Check the number of folds against the number of pictures or groups that there are to deal."""
    if most < 2 and options.sources:
        raise InputError("--groups: a column has one value, so nothing would be left to train on. Name another.")
    if most < 2:
        raise InputError("Only one picture has a label or a response, so nothing would be left to train on.")
    if options.sources and "folds" not in options.model_fields_set:
        return min(int(options.folds), most)
    if not 2 <= int(options.folds) <= most:
        raise InputError(
            f"--folds {options.folds}: {counted(most, noun)} cannot make so many folds. Pass from --folds 2 to {most}."
        )
    return int(options.folds)


def _test_set(words: list[str], layers: Representations, images: Integers) -> tuple[Integers, str]:
    """Give the images that `--test` names the fold 0, and all the others −1. Also say in words which they are.

    Further values of the column may follow the first, after spaces or commas, or each with the column's name again.
    """
    column, equals, _ = words[0].partition("=")
    if not equals:
        example = layers.labellings.get("--test", column, is_quiet=True)[0] if layers.labellings.has(column) else ()
        raise InputError(f"--test takes a column and its value, such as {column}={example[-1] if example else 'test'}.")
    names, codes = layers.labellings.get("--test", column := column.strip(), is_quiet=True)
    values = []
    for word in words:
        value = as_name(word.partition("=")[2] if word.partition("=")[0].strip() == column and "=" in word else word)
        for part in [value] if value in names else map(as_name, value.split(",")):
            if part not in names and "=" in part:
                raise InputError(
                    "--test names two columns, and could mean the images with both values or with either.\n"
                    "Mark the test images in one column of a table, and give that with --labels."
                )
            if part not in names:
                raise InputError(
                    f"--test: the test set is empty, since no {column} is {part!r}. {nearest(part, names)}"
                )
            values.append(part)
    is_tested = np.isin(codes[images], [names.index(value) for value in values])
    which = f"whose {column} is {' or '.join(dict.fromkeys(values))}"
    if not is_tested.any():
        raise InputError(f"--test: the test set is empty, since no image {which} has a label or a response to predict.")
    if is_tested.all():
        raise InputError(f"--test: every image is one {which}, so none is left to train on. Name fewer values.")
    return np.where(is_tested, 0, -1), f"the {counted(int(is_tested.sum()), 'image')} {which}"


def check_classes_are_trained(held: HoldOut, by: str, labelling: Labelling, options: ReadoutOptions) -> None:
    """Refuse folds that leave a class of the column `by` with nothing to learn from."""
    labels = labelling.codes[held.images]
    for fold in held.split.fold_numbers():
        if lacking := [labelling.names[k] for k in np.setdiff1d(labels, labels[held.split.sides(fold)[1]])]:
            without = "Without the test set" if options.test else f"Without the fold {held.fold_names[fold]}"
            flag = "--groups" if options.sources else "--test" if options.test else "--folds"
            needs = f"values of {series(options.sources)}" if options.sources else "pictures"
            raise InputError(
                f"{without}, no image is left to learn these values of {by} from: {some(lacking)}.\n"
                f"Each needs different {needs} on both sides. Choose other {flag}, or empty those labels in a table "
                "for --labels."
            )


def check_no_sources_are_shared(
    layers: Representations, held: HoldOut, by: str, labelling: Labelling, options: ReadoutOptions
) -> None:
    """Refuse random folds where another column shows that the images of a class share sources, such as photographs.

    A read-out would then recognise the sources. That may be the question, or a leak, and only the user knows which.
    """
    if options.test or options.groups or not options.folds.isdecimal():
        return
    firsts = held.images[np.unique(held.split.pictures, return_index=True)[1]]
    labels = labelling.codes[firsts]
    unfilled = {""} if options.na == "label" else MISSING
    columns = []
    for name, cells in layers.labellings.columns.items():
        filled = np.array(["" if cell.lower() in unfilled else cell for cell in cells], object)
        if _names_sources(filled[firsts], labels):
            columns.append(name)
    if columns:
        choices = " or ".join(f"--groups {shlex.quote(name)}" for name in columns)
        raise InputError(
            f"Each value of {' or of '.join(columns)} covers several images of one {by}. Random folds would put those "
            "on both sides, and a read-out could merely recognise them.\nTo ask about new values of that column, pass "
            f"{choices}. To ask about new images of these same ones, pass --groups none."
        )


def _names_sources(cells: NDArray[np.object_], labels: Integers) -> bool:
    """Say whether a column looks like the pictures' sources. A picture with an empty cell is its own source.

    Most pictures must share their value, and each class must have at least two. The values must each lie within one
    class, though a tenth of the pictures may be exceptions, so that a slip in the table does not hide the sources.
    """
    sources = pd.factorize(cells)[0]
    sources = np.where(cells == "", len(cells) + np.arange(len(cells)), sources)
    table = pd.DataFrame({"source": sources, "label": labels})
    is_shared = table.groupby("source")["label"].transform("size") > 1
    is_nested = table.groupby("source")["label"].transform("nunique") == 1
    n_values = table.groupby("label")["source"].nunique()
    return bool(n_values.min() >= 2 and is_shared.mean() >= 0.5 and is_nested[is_shared].mean() >= 0.9)


def _check_sources(split: Split, columns: list[str], fold_names: list[str], is_test: bool) -> None:
    """Refuse groups that leave a fold too little to train on. Tell of images that they keep from training."""
    if columns:
        for fold in split.fold_numbers():
            held_out, trains = split.sides(fold)
            if not trains.any() or not can_leave_out_sources(split.sources[trains]):
                without = "the test set" if is_test else f"the fold {fold_names[fold]}"
                advice = "To test the same sources, pass --groups none" if is_test else "Or pass more --folds"
                raise InputError(
                    f"--groups: too few values of {series(columns)} lie wholly outside {without} to train on, and to "
                    f"choose the penalty by leaving one out.\nName a column with more values. {advice}."
                )
            if split.crossed_folds is None and (~held_out & ~trains).any():
                notify(
                    f"Images that share their {' or '.join(columns)} with a held-out image did not train its read-out."
                )


def methods_sentences(held: HoldOut, options: ReadoutOptions, is_stratified: bool) -> list[str]:
    """Describe what was held out, for the methods paragraph."""
    is_random = not options.test and options.folds.isdecimal()
    how = ", stratified by label" if is_random and is_stratified else ""
    sentences = [f"We held out {held.what}{how}."]
    if options.sources:
        sentences.append(
            "Every step that left out an image, in the choice of the penalty and of the layer and in the intervals, "
            f"left out all images with its {' or its '.join(options.sources)}."
        )
    if len(options.sources) == 2:
        sentences.append("The two columns' variances were combined as by Cameron, Gelbach and Miller (2011).")
    return sentences


def generalises_over(options: ReadoutOptions) -> str:
    """Name what a read-out's interval takes to be new, such as `images`."""
    return f"values of {' and '.join(options.sources)}" if options.sources else "images"


def references_for(options: ReadoutOptions) -> list[str]:
    """List the keys of the works that this way of holding out rests on."""
    return ["hoerl1970ridge", *(["cameron2011robust"] if len(options.sources) == 2 else [])]
