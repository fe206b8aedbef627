"""Which brain areas are analysed, and in which order."""

from collections import defaultdict
from collections.abc import Sequence

from invariscope.errors import InputError, nearest, notify, some
from invariscope.io.names import composed
from invariscope.representations.recordings import Recording
from invariscope.store.records import WHOLE


def without_empty_areas(recordings: Sequence[Recording]) -> list[Recording]:
    """Leave out each area in which no unit varies, such as the background of a volume, unless no other area is left."""
    if len({each.area for each in recordings}) < 2:
        return list(recordings)
    varies = [each.varies() for each in recordings]
    kept_areas = {each.area for each, has in zip(recordings, varies, strict=True) if has}
    empty = [
        f"{each.area} of subject {each.subject}" if each.area in kept_areas else each.area
        for each, has in zip(recordings, varies, strict=True)
        if not has
    ]
    if kept_areas and empty:
        notify(f"Left out these areas, in which no unit varies: {some(dict.fromkeys(empty))}.")
    return [each for each, has in zip(recordings, varies, strict=True) if has or not any(varies)]


def in_order_of_areas(recordings: Sequence[Recording], wanted: Sequence[str] | None) -> list[Recording]:
    """Keep the areas that `--areas` names, in its order. Without it, keep all in the order of the files."""
    areas = _as_listed(recordings)
    if wanted:
        areas = list(dict.fromkeys(_area_called(name, areas) for name in wanted))
        kept = {each.subject for each in recordings if each.area in areas}
        if lacking := dict.fromkeys(each.subject for each in recordings if each.subject not in kept):
            notify(f"Left out these subjects, who have none of --areas: {some(lacking)}.")
    elif areas == list(dict.fromkeys(each.area for each in recordings)):
        return list(recordings)
    return [each for area in areas for each in recordings if each.area == area]


def _as_listed(recordings: Sequence[Recording]) -> list[str]:
    """List the areas. One that the first subjects lack stands before the area that follows it in a later subject."""
    by_subject = defaultdict(list)
    for recording in recordings:
        by_subject[recording.subject].append(recording.area)
    areas: list[str] = []
    for own in by_subject.values():
        place = len(areas)
        for area in reversed(own):
            if area not in areas:
                areas.insert(place, area)
            place = areas.index(area)
    return areas


def _area_called(name: str, areas: Sequence[str]) -> str:
    """Find the area of that name, as it is spelled or else in any letter case. Refuse an unknown name."""
    found = [area for area in areas if composed(area) == name]
    found = found or [area for area in areas if composed(area).casefold() == name.casefold()]
    if len(found) == 1:
        return found[0]
    if areas == [WHOLE]:
        raise InputError(
            f"--areas: the brain data name no areas, and so have no {name!r}.\nName those of an axis, as in --axes "
            "area=V1,LM, or those of a column or a variable, as in --roles 'NAME=area'."
        )
    raise InputError(f"--areas: the brain data have no area {name!r}, only {some(areas, 12)}. {nearest(name, areas)}")
