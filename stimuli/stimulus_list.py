"""Defines the record of a set of stimuli, which is the same whatever they came from."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from invariscope.errors import InputError, check_text, nearest
from invariscope.io.digests import digest
from invariscope.io.names import composed
from invariscope.io.order import natural_order
from invariscope.stimuli.pixels import DecodedImage

MAX_IMAGES = 2_000_000
MAX_CATEGORIES = 5_000


@dataclass
class Survey:
    """Collects what the first look at each image has shown. `Stimuli.content` fills it."""

    image_digests: dict[str, bytes] = field(default_factory=dict)
    """A short digest of each image, by its id. Every later reading of the image must give the same."""
    sizes: list[tuple[int, int]] = field(default_factory=list)
    costs: set[int] = field(default_factory=set)
    """The numbers of bytes that decoding the images takes."""
    deep: bool = False
    """Whether some image has more than 8 bits."""

    def note_digest(self, name: str, digest_of_image: bytes, source: object) -> bytes:
        """Remember an image's digest and return it. Refuse the image if it had another digest before."""
        if self.image_digests.setdefault(name, digest_of_image[:8]) != digest_of_image[:8]:
            raise InputError(
                f"{source} has changed since the run began, or differs between the nodes.\n"
                "Put it back to go on, or start anew with another --out."
            )
        return digest_of_image

    def note(self, size: tuple[int, int], cost: int, deep: bool) -> None:
        """Record an image's (height, width), the bytes that decoding it takes, and whether it has more than 8 bits."""
        self.sizes.append(size)
        self.costs.add(cost)
        if deep:
            self.deep = True


@dataclass(frozen=True)
class Stimuli:
    """A set of images, in the order of the matrices' rows, which are decoded only when they are asked for."""

    ids: Sequence[str]
    labels: Sequence[str]
    """Each image's category. The list is empty if the stimuli have no categories."""
    picture: Callable[[str], DecodedImage]
    """A function that decodes an image by its id. It is called from several threads."""
    content: Callable[[Sequence[str]], str]
    """A function that checks the images with these ids, as far as that is quick, and returns their digest."""
    survey: Survey = field(default_factory=Survey)
    categories: Sequence[str] = ()
    synthetic: bool = False
    columns: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The further columns of a table of stimuli. Each maps the ids to that column's values."""

    def codes(self) -> NDArray[np.int64]:
        """Return each image's position in `categories`, as (N,). It is 0 throughout if there are no categories."""
        if not self.categories:
            return np.zeros(len(self.ids), np.int64)
        position = {name: k for k, name in enumerate(self.categories)}
        return np.array([position[label] for label in self.labels], np.int64)

    def digests(self) -> dict[str, str]:
        """Compute two digests: `content`, of the images in any order, and `listing`, of their order and labels."""
        return {"content": self.content(sorted(self.ids, key=composed)), "listing": self.listing()}

    def listing(self) -> str:
        """Compute a digest of the ids, the labels and the categories, in their order."""
        return digest([json.dumps([list(self.ids), list(self.labels), list(self.categories)]).encode()])


def check_count(n_images: int) -> None:
    """Refuse a set with more images than the limit."""
    if n_images > MAX_IMAGES:
        raise InputError(f"The stimuli pass the limit of {MAX_IMAGES:,} images. Use a subset.")


def select(stimuli: Stimuli, categories: Sequence[str] | None, per_category: int | None) -> Stimuli:
    """Keep the chosen categories and the first images of each. Rows keep their order."""
    present = set(stimuli.labels)
    check_text("The category", present)
    if categories and not present:
        raise InputError("--categories was given, but these stimuli have no categories.")
    for name in categories or ():
        if name not in present:
            raise InputError(f"--categories: there is no {name!r}. {nearest(name, natural_order(present))}")
    names = list(categories or stimuli.categories or natural_order(present))
    if len(names) > MAX_CATEGORIES:
        raise InputError(
            f"{len(names):,} categories pass the limit of {MAX_CATEGORIES:,}. Choose some with --categories."
        )
    if not names:
        return replace(stimuli, ids=stimuli.ids[:per_category])
    room = dict.fromkeys(names, per_category or len(stimuli.ids))
    ids = []
    labels = []
    for image, label in zip(stimuli.ids, stimuli.labels, strict=True):
        if room.get(label, 0):
            room[label] -= 1
            ids.append(image)
            labels.append(label)
    return replace(stimuli, ids=ids, labels=labels, categories=names)
