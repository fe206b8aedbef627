"""Where some measurements come from: the stimuli, and all that the methods may say of how they were measured."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from invariscope.io.names import composed
from invariscope.stats.arrays import Integers
from invariscope.store.records import Gallery


@dataclass(frozen=True, eq=False)
class StimulusSet:
    """Some images, in the order of the rows of their matrices."""

    ids: Sequence[str]
    categories: Sequence[str]
    codes: Integers
    """The position of each image's category in `categories`, or −1 if there are none."""
    table: pd.DataFrame
    """A row for each image, with its `id`, its `category` and any further columns."""
    folder: Path = Path()
    """The folder whose stimuli.csv lists them. Messages name it."""
    read_from: str = ""
    """What `--stimuli` named."""
    were_picked: bool = False
    """Whether `--categories` picked the categories, and so gave their order."""
    digest: str = ""
    """A digest of the pictures, whatever their order."""
    is_synthetic: bool = False
    is_deep: bool = False
    """Whether some were read with more than 8 bits."""
    has_pictures: bool = False
    gallery: Callable[[], Gallery] = dict
    """Reads the thumbnails that the figure of the stimuli shows, by their images' rows."""
    icons: Callable[[], Mapping[int, bytes]] = dict
    """Reads small JPEG files of the images, by their rows."""
    listed_in: Path | None = None
    """The user's table that lists them, if they belong to no run."""

    @property
    def owner(self) -> str:
        """What a message calls the holder of these stimuli."""
        return self.listed_in.name if self.listed_in else "the run"

    @property
    def table_path(self) -> Path:
        """The file that lists them in their order."""
        return self.listed_in or self.folder / "stimuli.csv"

    @classmethod
    def of(cls, ids: Sequence[str], categories: Sequence[str], codes: Integers, is_synthetic: bool = False) -> Self:
        """Describe images of which only the ids and the categories are known."""
        labels = np.array([*categories, None], object)[codes] if len(codes) == len(ids) else None
        return cls(ids, categories, codes, pd.DataFrame({"id": ids, "category": labels}), is_synthetic=is_synthetic)

    def category_by_id(self) -> dict[str, str]:
        return dict(zip(map(composed, self.ids), self.table["category"].fillna(""), strict=True))


@dataclass(frozen=True, eq=False)
class Origin:
    """One occasion on which some models were measured, such as a run or a Trainer's loop."""

    stimuli: StimulusSet
    options: Mapping[str, Any] = field(default_factory=dict)
    """The options, as config.yaml has them. They are empty if no command did the measuring."""
    record: Mapping[str, Any] = field(default_factory=dict)
    """The libraries' versions, the date and the notices, as run.json has them. It is empty if the options are."""
    has_controls: bool = False
    parts: Sequence["Origin"] = ()
    """The origins that this one joins, if several runs measured the same model."""

    @property
    def all_parts(self) -> Sequence["Origin"]:
        """The origins that it joins, or else just itself."""
        return self.parts or [self]
