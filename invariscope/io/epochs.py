"""MNE's `Epochs` as a labelled array. MNE itself is never imported."""

from typing import Any

import xarray as xr

from invariscope.errors import InputError, series
from invariscope.io.tables import heading

_DIMENSIONS = ("presentation", "channel", "time")


def are_epochs(value: Any) -> bool:
    return all(hasattr(value, name) for name in ("get_data", "event_id", "events", "times"))


def labelled_epochs(epochs: Any, may_mix_types: bool) -> xr.DataArray:
    """Take the good data channels of some epochs, with their times, their metadata and each trial's event name.

    Channels of different types have different units, so that one type would drown the others in a correlation.
    """
    types = epochs.get_channel_types()
    data_types = epochs.get_channel_types(unique=True, only_data_chs=True)
    picks = [n for n, name in enumerate(epochs.ch_names) if types[n] in data_types and name not in epochs.info["bads"]]
    if len(kept_types := dict.fromkeys(types[n] for n in picks)) > 1 and not may_mix_types:
        raise InputError(
            f"brain: these epochs have {series(kept_types)} channels, whose units differ. Pick one type with "
            "epochs.pick, or scale each channel with zscore=True."
        )
    if not picks:
        raise InputError("brain: these epochs have no good data channel.")
    values = epochs.get_data(picks)  # this may drop bad epochs, so it comes before their events and metadata
    event_names = {code: name for name, code in epochs.event_id.items()}
    of_trials = {"event": [event_names[code] for code in epochs.events[:, 2]]}
    if any("/" in name for name in event_names.values()):  # the last of an event's tags may name the image
        of_trials["event tag"] = [name.rpartition("/")[2] for name in of_trials["event"]]
    for name, column in ({} if epochs.metadata is None else epochs.metadata).items():
        is_taken = heading(str(name)) in (*_DIMENSIONS, "times", "event")
        of_trials[f"metadata {name}" if is_taken else str(name)] = column.to_numpy()
    coordinates = {name: (_DIMENSIONS[0], column) for name, column in of_trials.items()}
    others = {"channel": [epochs.ch_names[n] for n in picks], "time": ("time", epochs.times, {"units": "s"})}
    return xr.DataArray(values, {**coordinates, **others}, _DIMENSIONS)
