"""Describes each public set, and how its downloaded files become a folder that the commands take."""

import csv
import re
import shutil
import warnings
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from invariscope.io.order import natural_order

Downloads = Mapping[PurePosixPath, Path]
"""Maps the published path of each of a set's files to its checked copy in the cache."""
_V4_OBJECTS = ("bear", "elephant", "face", "car", "dog", "apple", "chair", "plane")
"""What each block of 80 pictures shows. The source does not say, so these are model-labelled, from the pictures."""


class PublicSet(NamedTuple):
    """What a user is told about a public set, and how it is unpacked."""

    summary: str
    authors: str
    citation: str
    repository: str
    licence: str
    commands: str
    """The commands to run next, from inside the set's folder."""
    unpack: Callable[[Downloads, Path], None]
    """A function that writes the set's files into an empty folder."""


def _unpack_it92(downloads: Downloads, folder: Path) -> None:
    """Write the 92 pictures of the study's supplement as PNG files, in the order of the brain data."""
    import scipy.io
    from PIL import Image

    by_name = {path.name: copy for path, copy in downloads.items()}
    shutil.copyfile(by_name["92_brainRDMs.mat"], folder / "92_brainRDMs.mat")
    supplement = scipy.io.loadmat(by_name["Kriegeskorte_Neuron2008_supplementalData.mat"], simplify_cells=True)
    (folder / "images").mkdir()
    rows = []
    for number, stimulus in enumerate(supplement["stimuli_92objs"], 1):
        Image.fromarray(stimulus["image"]).save(folder / f"images/{number}.png")
        rows.append((f"images/{number}.png", stimulus["category"]))
    _write_table(folder / "stimuli.csv", ("path", "category"), rows)


def _unpack_v4(downloads: Downloads, folder: Path) -> None:
    """Write the pictures in the order of the responses, with their objects, and deal them in turn into five folds."""
    by_suffix = {path.suffix: copy for path, copy in downloads.items()}
    shutil.copyfile(by_suffix[".npy"], folder / "responses.npy")
    with zipfile.ZipFile(by_suffix[".zip"]) as archive:
        archive.extractall(folder / "images")
        paths = [f"images/{name}" for name in natural_order(archive.namelist())]
    rows = [(path, _V4_OBJECTS[n // 80]) for n, path in enumerate(paths)]
    _write_table(folder / "stimuli.csv", ("path", "category"), rows)
    _write_table(folder / "folds.csv", ("id", "fold"), [(path, n % 5) for n, path in enumerate(paths)])


def _unpack_it_positions(downloads: Downloads, folder: Path) -> None:
    """Write the neurons' responses in one window and over time, and a table of the stimuli, which have no pictures."""
    import numpy as np

    by_name = {path.name: copy for path, copy in downloads.items()}
    ids, _, in_window = _spike_rates(by_name["ZD_400bins_400sampled_start100_end500.Rda"])
    np.savez_compressed(folder / "responses.npz", responses=in_window[..., 0], id=ids)
    ids, times, over_time = _spike_rates(by_name["ZD_150bins_50sampled.Rda"])
    np.savez_compressed(folder / "over-time.npz", responses=over_time, id=ids, time=times)
    _write_table(folder / "stimuli.csv", ("id", "object", "position"), [(name, *name.split("_")) for name in ids])


def _spike_rates(path: Path) -> tuple[list[str], list[int], Any]:
    """Read one of NeuroDecodeR's tables, which has a row for each neuron and trial, and a column for each bin of time.

    Returns:
        The stimuli's ids; the middle of each bin, in milliseconds; and the spikes a second, as (neurons, stimuli,
        repeats, bins), padded with NaN. A repeat is each neuron's nth trial of a stimulus.
    """
    import numpy as np
    import rdata

    with warnings.catch_warnings(action="ignore"):  # that the table's own class is read as a plain table
        trials = rdata.read_rda(path)["binned_data"]
    bins = [name for name in trials.columns if name.startswith("time.")]
    middles = [sum(map(int, name.removeprefix("time.").split("_"))) // 2 for name in bins]
    ids, stimuli = np.unique(trials["labels.combined_ID_position"].to_numpy(str), return_inverse=True)
    neurons = np.unique(trials["siteID"].to_numpy(int), return_inverse=True)[1]
    repeats = trials.groupby([neurons, stimuli]).cumcount().to_numpy()
    rates = np.full((neurons.max() + 1, len(ids), repeats.max() + 1, len(bins)), np.nan, np.float32)
    rates[neurons, stimuli, repeats] = 1000 * trials[bins].to_numpy(float)
    return ids.tolist(), middles, rates


def _unpack_silhouettes(downloads: Downloads, folder: Path) -> None:
    """Write the silhouettes, whose folders are their categories, and the observers' trials."""
    paths = _copy_pictures_and_trials(downloads, folder)
    _write_table(folder / "stimuli.csv", ("path", "category"), [(path, path.parent.name) for path in paths])


def _unpack_cue_conflict(downloads: Downloads, folder: Path) -> None:
    """Write the cue-conflict pictures and the trials. A name such as `cat1-oven2` gives a picture's two sources."""
    rows = []
    for path in _copy_pictures_and_trials(downloads, folder):
        sources = path.stem.split("-")
        shape, texture = (re.sub(r"\d+$", "", source) for source in sources)
        rows.append((path, shape, texture, *sources))
    _write_table(folder / "stimuli.csv", ("path", "shape", "texture", "shape_source", "texture_source"), rows)


def _copy_pictures_and_trials(downloads: Downloads, folder: Path) -> list[PurePosixPath]:
    """Copy tables into `trials/` and pictures into `images/CLASS/`. Return the pictures' paths in natural order."""
    pictures = []
    for path, copy in downloads.items():
        if path.suffix == ".csv":
            place = f"trials/{path.name}"
        else:
            place = f"images/{path.parent.name}/{path.name}"
            pictures.append(place)
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(copy, folder / place)
    return [PurePosixPath(place) for place in natural_order(pictures)]


def _write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV file with a header."""
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


_GEIRHOS = (
    "Geirhos et al. (2019)",
    "Geirhos, Rubisch, Michaelis, Bethge, Wichmann and Brendel (2019). ImageNet-trained CNNs are biased towards "
    "texture; increasing shape bias improves accuracy and robustness. ICLR.",
    "https://github.com/rgeirhos/texture-vs-shape",
    "CC BY 4.0 (pictures)",
)
SETS = {
    "it92": PublicSet(
        "92 objects, with fMRI distances in human IT",
        "Kriegeskorte et al. (2008)",
        "Kriegeskorte, Mur, Ruff, Kiani, Bodurka, Esteky, Tanaka and Bandettini (2008). Matching categorical object "
        "representations in inferior temporal cortex of man and monkey. Neuron 60(6), 1126–1141.",
        "https://github.com/rsagroup/rsatoolbox",
        "none stated for the data",
        "invariscope run --model timm/resnet18.a1_in1k --stimuli stimuli.csv --controls --out runs/it92\n"
        "invariscope compare runs/it92 --brain 92_brainRDMs.mat --kind distance --axes subject repeat",
        _unpack_it92,
    ),
    "v4": PublicSet(
        "8 objects in 80 poses each, with 50 neurons of monkey V4",
        "Cowley et al. (2026)",
        "Cowley, Stan, Pillow and Smith (2026). Compact deep neural network models of the visual cortex. Nature 652, "
        "947–954. This is their recording 210325. The pictures are rendered objects on grey scenes, from Bashivan, Kar "
        "and DiCarlo (2019). Neural population control via deep image synthesis. Science 364(6439), eaav9436. The "
        "categories in stimuli.csv are not theirs: they are model-labelled, from the pictures.",
        "https://github.com/cowleygroup/V4_compact_models",
        "GPL-3.0",
        "invariscope run --model timm/resnet18.a1_in1k --stimuli stimuli.csv --size 112 --controls --out runs/v4\n"
        "invariscope encode runs/v4 --brain responses.npy --axes unit stimulus repeat --labels folds.csv --folds fold",
        _unpack_v4,
    ),
    "it-positions": PublicSet(
        "7 objects at 3 positions, with 132 neurons of monkey IT, and no pictures",
        "Zhang et al. (2011)",
        "Zhang, Meyers, Bichot, Serre, Poggio and Desimone (2011). Object decoding with attention in inferior temporal "
        "cortex. PNAS 108(21), 8850–8855. The data are as distributed with NeuroDecodeR.",
        "https://github.com/emeyers/NeuroDecodeR",
        "GPL-3.0",
        "invariscope compare --brain responses.npz --axes unit stimulus repeat --labels stimuli.csv --by object "
        "--across position\n"
        "invariscope decode --brain responses.npz --axes unit stimulus repeat --labels stimuli.csv --by object "
        "--across position",
        _unpack_it_positions,
    ),
    "silhouettes": PublicSet(
        "160 silhouettes, with ten people's trials",
        *_GEIRHOS,
        "invariscope run --model timm/resnet18.a1_in1k --stimuli stimuli.csv --classes imagenet16 "
        "--out runs/silhouettes\n"
        "invariscope behaviour runs/silhouettes --trials trials",
        _unpack_silhouettes,
    ),
    "cue-conflict": PublicSet(
        "1,280 shapes in other textures, with ten people's trials",
        *_GEIRHOS,
        "invariscope run --model timm/resnet18.a1_in1k --stimuli stimuli.csv --classes imagenet16 --out runs/conflict\n"
        "invariscope behaviour runs/conflict --trials trials --by shape --conflict texture "
        "--groups shape_source texture_source",
        _unpack_cue_conflict,
    ),
}
"""Every public set, by the name that `invariscope data` takes."""
