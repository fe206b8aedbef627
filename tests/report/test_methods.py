"""The methods describe the steps that ran: all of them, and no others."""

import re
from pathlib import Path

import nets
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CNN, TESTS, save_images

import invariscope
from invariscope.analysis.behaviour.task import BehaviourOptions
from invariscope.analysis.compare.options import CompareOptions
from invariscope.analysis.decode.tasks import DecodeOptions
from invariscope.analysis.encode import EncodeOptions
from invariscope.config.measures import DecisionsOptions, FeaturesOptions
from invariscope.config.options import Options
from invariscope.report.references import as_bibtex, as_text
from invariscope.synthesis.options import SearchOptions

N_IMAGES = 24
CATEGORIES = np.repeat(list("abcd"), 6)
CHANGE_NO_NUMBER = {
    *("devices", "accelerator", "num_nodes", "batch_size", "memory", "dry_run", "debug", "out", "logger"),
    *("no_figures", "matrix_range", "save_features", "save_model", "extend"),
    *("config", "models"),  # These are other ways to give the remaining options.
}
CLASSES = {
    "run": [Options, DecisionsOptions, FeaturesOptions],
    "metamers": [SearchOptions],  # Its other options are a run's, and are described by the same code.
    "compare": [CompareOptions],
    "encode": [EncodeOptions],
    "decode": [DecodeOptions],
    "behaviour": [BehaviourOptions],
}

# Each option has a value to try. Where it needs other options to mean anything, a pair gives those first.
ARRAY = {"stimuli": "images.npz", "key": "first", "categories": list("abcd")}
VIT = {"model": f"{TESTS / 'nets.py'}:vit", "layers": ["B1"], "size": 16}
OF_SELECTION = {"model": ["net"], "features": ["raw"], "layers": ["relu2"], "seed": 1}
OF_LABELS = {"labels": "labels.csv", "na": "label", "label_case": "keep", "skip_unknown": True}
OF_ANALYSIS = {**OF_SELECTION, **OF_LABELS, "against": "pixels", "against_layer": "relu1", "count_from": 0}
OF_READ_OUT = {**OF_ANALYSIS, "folds": 4, "test": "view=x", "groups": "view"}
AS_ARRAY = {"brain": "brain.npz", "key": "first", "axes": ["repeat", "stimulus", "unit"]}
OF_BRAIN = {
    "brain": "other_brain.csv",
    "key": (AS_ARRAY, "second"),
    "axes": (AS_ARRAY, ["subject", "stimulus", "unit"]),
    "ids": (AS_ARRAY, "ids.csv"),
    "subjects": ({"brain": ["brain.csv", "other_brain.csv"], "subjects": ["p", "q"]}, ["p", "p"]),
    "units": ["u0", "u1", "u2"],
    "roles": {"u0": "other"},
    "areas": (AS_ARRAY | {"axes": ["area=V1,IT", "stimulus", "unit"]}, ["IT"]),
    "window": (AS_ARRAY | {"axes": ["time", "stimulus", "unit"], "window": (0, 0)}, (0, 1)),
}
CHANGES = {
    "run": {
        "model": "pixels",
        "weights": "random",
        "label": "other",
        "features": ["raw"],
        "granularity": (VIT | {"layers": None}, "subblock"),
        "layers": ["relu1"],
        "size": 12,
        "fit": "crop",
        "no_token_norm": (VIT, True),
        "layout": (VIT | {"layers": ["blocks.0"]}, "NTC+cls"),
        "state_key": ({"weights": "both.pt", "state_key": "first"}, "second"),
        "args": {"width": 4},
        "mean": 0.5,
        "std": 0.5,
        "stimuli": "textures",
        "categories": ["a", "b"],
        "labels": (ARRAY | {"categories": None}, "array_labels.csv"),
        "label_case": "ignore",
        "key": (ARRAY, "second"),
        "image_axes": (ARRAY, "NWHC"),
        "pixel_range": (ARRAY, (0, 1000)),
        "normalised": ({"stimuli": torch.utils.data.TensorDataset(torch.rand(4, 3, 8, 8), torch.arange(4) // 2)}, True),
        "per_category": 3,
        "precision": "bf16-mixed",
        "measures": ["invariance"],
        "transforms": ({"transforms": ["shift:1"]}, ["shift:2"]),
        "fill": ({"transforms": ["shift:1"]}, "wrap"),
        "nan": "omit",
        "controls": True,
        "untrained": ({"controls": True}, 2),
        "band": "sem",
        "seed": ({"weights": "random"}, 1),
        "classes": ({"classes": "classes.csv"}, "other_classes.csv"),
        "aggregate": ({"classes": "classes.csv"}, "sum"),
    },
    "metamers": {"steps": 2, "starts": 2},
    "compare": {
        **OF_ANALYSIS,
        **OF_BRAIN,
        "kind": ({"brain": "matrix.npy", "kind": "similarity", "ignore_diagonal": True}, "distance"),
        "ignore_diagonal": ({"brain": "distances.npy", "kind": "distance"}, True),
        "by": ["view"],
        "zscore": True,
        "across": "view",
        "level": "category",
        "method": "pearson",
        "leave_out": "categories",
        "permutations": 29,
        "baselines": ["view"],
        "beyond": ["view"],
        "distance": "euclidean",
        "noise": (AS_ARRAY | {"distance": "crossnobis"}, "shrinkage"),
        "neighbours": ({"method": "knn"}, 3),
    },
    "encode": {
        **OF_READ_OUT,
        **OF_BRAIN,
        "baselines": ["view"],
        "kind": None,
        "ignore_diagonal": None,
    },  # It takes only responses.
    "decode": {
        **OF_READ_OUT,
        "baselines": ["view"],
        **OF_BRAIN,
        **dict.fromkeys(["kind", "ignore_diagonal"]),
        **{name: ({"brain": "brain.csv"}, OF_BRAIN[name]) for name in ("units", "roles")},
        "zscore": ({"brain": "brain.csv"}, True),
        "by": ["view"],
        "across": "view",
    },
    "behaviour": {
        **OF_READ_OUT,
        "trials": "fewer_trials.csv",
        "roles": {"block": "condition"},
        "responses": {"a": "b", "b": "a"},
        "only": {"block": "first"},
        "misses": "drop",
        "by": ({"trials": None}, "texture"),
        "conflict": "texture",
    },
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A folder with images, brain data and trials, in each of the forms that some option needs."""
    folder = tmp_path_factory.mktemp("methods")
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (N_IMAGES, 8, 8, 3), np.uint8)
    ids = [f"{category}/{number:02}.png" for number, category in enumerate(CATEGORIES)]
    save_images(folder, dict(zip(ids, images, strict=True)))
    labels = {"category": CATEGORIES, "view": list("xyz") * 8, "texture": np.roll(CATEGORIES, 7)}
    pd.DataFrame({"path": ids, **labels}).to_csv(folder / "s.csv", index=False)
    pd.DataFrame({"id": ids, "size": list("sl") * 12}).to_csv(folder / "labels.csv", index=False)
    pd.DataFrame({"id": ids[::-1]}).to_csv(folder / "ids.csv", index=False)
    pd.DataFrame({"category": CATEGORIES}).to_csv(folder / "array_labels.csv", index=False)
    np.savez(folder / "images.npz", first=images, second=images[::-1])
    torch.save({"first": nets.cnn().state_dict(), "second": nets.cnn().state_dict()}, folder / "both.pt")
    for name in ("classes", "other_classes"):
        pd.DataFrame({"class": list("abcd"), "index": rng.permutation(4)}).to_csv(folder / f"{name}.csv", index=False)
    for name in ("brain", "other_brain"):
        pd.DataFrame(rng.normal(size=(N_IMAGES, 6))).add_prefix("u").assign(id=ids).to_csv(
            folder / f"{name}.csv", index=False
        )
    np.savez(folder / "brain.npz", first=rng.normal(size=(2, N_IMAGES, 6)), second=rng.normal(size=(2, N_IMAGES, 6)))
    correlations = np.corrcoef(rng.normal(size=(N_IMAGES, 9)))
    np.save(folder / "matrix.npy", correlations + 1)
    np.save(folder / "distances.npy", 1 - correlations)
    trials = pd.DataFrame(
        {"subject": np.repeat(list("pq"), N_IMAGES), "image": ids * 2, "block": ["first", "second"] * 24}
    )
    trials["response"] = np.where(rng.random(2 * N_IMAGES) < 0.7, np.tile(CATEGORIES, 2), "a")
    trials.to_csv(folder / "trials.csv", index=False)
    trials[4:].to_csv(folder / "fewer_trials.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def methods(files):
    """Runs a command with its usual options and some changes, and returns its methods.txt."""
    network = {"model": CNN, "label": "net", "size": 8, "stimuli": "s.csv", "accelerator": "cpu"}
    network |= {"layers": ["relu1", "relu2"]}
    usual = {
        "run": network,
        "metamers": network | {"steps": 1, "per_category": 1},
        "compare": {"brain": "brain.csv", "kind": "responses", "permutations": 19},
        "encode": {"brain": "brain.csv"},
        "decode": {},
        "behaviour": {"trials": "trials.csv"},
    }
    found = {}

    def call(command, **changes):
        if (key := repr((command, changes))) not in found:
            with pytest.MonkeyPatch.context() as patch:
                patch.chdir(files)
                if not Path("run").exists():
                    invariscope.run(**network, classes="classes.csv", controls=True, no_figures=True, out="run")
                runs = [] if command in ("run", "metamers") else ["run"]
                options = usual[command] | changes | {"no_figures": True, "out": f"out{len(found)}"}
                path = getattr(invariscope, command)(*runs, **options).path
                found[key] = (path / "methods.txt").read_text(encoding="utf-8").partition("\nReferences\n")[0]
        return found[key]

    return call


@pytest.mark.parametrize("command", CLASSES)
def test_no_option_is_forgotten_here(command):
    options = {name for each in CLASSES[command] for name in each.model_fields}
    assert options - CHANGE_NO_NUMBER == set(CHANGES[command])


@pytest.mark.slow
@pytest.mark.parametrize("command", CLASSES)
def test_each_option_that_changes_a_number_changes_the_methods(methods, command):
    unmentioned = []
    for option, change in CHANGES[command].items():
        needs, value = change if isinstance(change, tuple) else ({}, change)
        if option == "model" and command == "run":
            needs = {"layers": None}
        if value is not None and methods(command, **needs) == methods(command, **needs | {option: value}):
            unmentioned.append(option)
    assert unmentioned == []


@pytest.mark.parametrize("command", CLASSES)
def test_no_sentence_describes_views_groups_ceilings_or_repeats_where_there_were_none(methods, command):
    assert re.findall(r"[^.]*\b(?:[Vv]iews?|groups?|ceilings?|[Rr]epeats?)\b[^.]*", methods(command)) == []


def test_they_are_described_where_there_were_some(methods):
    assert "Views were made" in methods("run", transforms=["shift:1"])
    assert "repeats, of which there were up to 2, were averaged" in methods("compare", **AS_ARRAY)
    assert "noise ceiling between subjects" in methods(
        "compare", **AS_ARRAY | {"axes": ["subject", "stimulus", "unit"]}
    )


def test_the_methods_say_what_was_split_and_how_outputs_became_classes(methods):
    assert "the categories were split into two" in methods("run")
    assert "probability was the sum of its outputs'" in methods("run", classes="classes.csv", aggregate="sum")
    assert "probability was the mean of its outputs'" in methods("behaviour")


def test_the_paragraphs_have_the_usual_headings(methods):
    headings = [paragraph.split("\n")[0] for paragraph in methods("compare").strip().split("\n\n")]
    assert headings == ["Stimuli", "Models", "Brain and behavioural data", "Measures", "Statistics"]


def test_every_work_of_the_bibliography_is_read_whole():
    text = (Path(invariscope.__file__).parent / "report" / "references.bib").read_text(encoding="utf-8")
    keys = re.findall(r"^@\w+\{(.*),$", text, re.MULTILINE)
    assert as_bibtex(keys) == text.replace("VERSION", invariscope.__version__)
    assert as_text("park2022vision") == (
        "Park, Namuk; Kim, Songkuk (2022). How Do Vision Transformers Work? "
        "International Conference on Learning Representations."
    )
    assert not any("{" in as_text(key) or "\\" in as_text(key) for key in keys)


def test_the_methods_follow_the_level_the_groups_and_the_missing_intervals(methods):
    assert "over all pairs of the categories of 24 images" in methods("compare", level="category")
    assert "jackknife over the values of view" in methods("decode", groups="view")
    assert "jackknife" not in methods("run", categories=["a", "b"])
    assert "Raw features" not in methods("metamers", features=["pooled"])
