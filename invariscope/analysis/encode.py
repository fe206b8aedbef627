"""`invariscope encode`: how well each layer predicts each unit's response to held-out images."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from invariscope.analysis import ridge
from invariscope.analysis.brain.reading import read_brain
from invariscope.analysis.brain.recordings import BrainData, mean_of_present
from invariscope.analysis.brain_tables import generalises_to
from invariscope.analysis.labellings import Labelling, Labellings
from invariscope.analysis.layers import Layers
from invariscope.analysis.outputs import Outputs, Tables
from invariscope.analysis.pages import Frames, against, differences_chart, publish
from invariscope.analysis.resampling import leave_out_groups
from invariscope.analysis.tables import Findings, differences, with_interval
from invariscope.analysis.units import Scores, Subject, score_subjects
from invariscope.config.options import EncodeOptions
from invariscope.errors import InputError, counted, keeping_notices, notify
from invariscope.io import progress
from invariscope.report.answers import Question, answer, closing, number
from invariscope.report.charts import WHOLE, Chart
from invariscope.store.records import Integers, Key
from invariscope.store.saved import SavedRun
from invariscope.store.statistics import Estimate

_KEPT_BYTES = 2**28
"""Mean responses up to this size stay in memory. More are averaged anew, block by block."""
_LEAST_FOLD = 3


def encode(runs: Sequence[SavedRun], options: EncodeOptions) -> Tables:
    if not options.brain or options.kind not in (None, "responses"):
        raise InputError(
            "encode predicts responses: name them with --brain. For distances or similarities, use compare."
        )
    with keeping_notices() as notices:
        layers, found = Layers(runs), Findings()
        layers.need_matrices("encode", ridge.MAX_IMAGES)
        layers.partners(options, dict.fromkeys(layers.every, 0.0))  # a wrong name is refused before the work
        brain = read_brain(options.model_copy(update={"kind": "responses"}), layers.run)
        keep = sum(8 * len(each.stimuli) * len(each.units) for each in brain.recordings) <= _KEPT_BYTES
        subjects = [Subject(recording, keep) for recording in brain.recordings]
        used = np.isin(np.arange(len(layers.run.ids)), np.concatenate([subject.images for subject in subjects]))
        folds = ridge.make_folds(options.folds, Labellings(layers.run, options.labels), used, options.seed)
        _check_folds(subjects, folds)
        outputs = Outputs("encode", runs, options, notices)
        outputs.record["brain"] = brain.readings
        with outputs.writing(found, functools.partial(_present, found, layers, brain, options, outputs)) as staging:
            found.add("folds", ((layers.run.ids[row], folds.names[folds.codes[row]]) for row in np.flatnonzero(used)))
            with (staging / "encoding.h5").open("w+b") as raw, h5py.File(raw, "w", rdcc_nbytes=0) as file:
                scores = _score_layers(layers, subjects, folds.codes, options.seed, file)
            _tabulate(found, layers, subjects, scores, options)
    return outputs.tables


def _check_folds(subjects: Sequence[Subject], folds: Labelling) -> None:
    for subject in subjects:
        sizes = np.unique(folds.codes[subject.images], return_counts=True)[1]
        if len(sizes) < 2 or sizes.min() < _LEAST_FOLD:
            most = len(subject.images) // _LEAST_FOLD
            raise InputError(
                f"{len(subject.images)} images are too few for these folds: a correlation needs {_LEAST_FOLD} in "
                "each of "
                f"at least two.\n" + (f"Pass --folds {min(5, most)}." if most > 1 else "It takes more images.")
            )


def _score_layers(
    layers: Layers, subjects: Sequence[Subject], folds: Integers, seed: int, file: Any
) -> dict[Key, list[Scores]]:
    """Each subject's scores, which go to encoding.h5 too."""
    stays = np.full((1, len(folds)), True).repeat(
        1 + len(groups := leave_out_groups(np.flatnonzero(folds >= 0), seed)), 0
    )
    stays[1:, folds >= 0] = groups
    alike = {
        subject.images.tobytes(): [s for s in subjects if np.array_equal(s.images, subject.images)]
        for subject in subjects
    }
    work = sum(len(subject.units) * len(np.unique(folds[subject.images])) for subject in subjects)
    scores: dict[Key, list[Scores]] = {}
    with progress.bar(desc="Encoding", total=work * len(layers.all), bar_format=progress.SHARE) as bar:
        for layer in layers.all:
            if (gram := layer.centred_gram()) is None:
                bar.update(work)
                continue
            own: dict[Subject, Scores] = {}
            for same in alike.values():
                images = same[0].images
                own |= zip(
                    same,
                    score_subjects(gram[np.ix_(images, images)], same, folds[images], stays[:, images], bar.update),
                    strict=True,
                )
            for position, subject in enumerate(subjects):
                file[f"penalties/{len(scores)}/{position}"] = own[subject].penalties.astype(np.float32)
            scores[layer.key] = [own[subject]._replace(penalties=np.empty(0)) for subject in subjects]
    if not scores:
        raise InputError("No layer is left to read out: the features of each are constant or not finite.")
    file["scores"] = [np.concatenate([each.units for each in own]) for own in scores.values()]
    labels = dict(zip(Key._fields, zip(*scores, strict=True), strict=True))
    units = [
        (subject.recording.group, subject.recording.subject, unit) for subject in subjects for unit in subject.units
    ]
    for name, texts in (
        labels | dict(zip(("group", "subject", "unit"), zip(*units, strict=True), strict=True))
    ).items():
        file.create_dataset(name, data=np.array(texts, object), dtype=h5py.string_dtype())
    return scores


def _tabulate(
    found: Findings,
    layers: Layers,
    subjects: Sequence[Subject],
    scores: dict[Key, list[Scores]],
    options: EncodeOptions,
) -> None:
    for group in dict.fromkeys(subject.recording.group for subject in subjects):
        own = {position: subject for position, subject in enumerate(subjects) if subject.recording.group == group}
        ceiling = float(np.mean([mean_of_present(subject.ceilings) for subject in own.values()]))
        sizes = (
            sum(len(subject.units) for subject in own.values()),
            len(np.unique(np.concatenate([s.images for s in own.values()]))),
        )
        estimates = {}
        for key, each in scores.items():
            means = np.array([mean_of_present(each[position].units) for position in own])
            estimates[key] = Estimate(
                float(means.mean()), np.mean([each[position].left_out for position in own], 0), means
            )
            relative = (
                (None, None) if np.isnan(ceiling) else (ceiling, estimates[key].value / ceiling if ceiling else np.nan)
            )
            found.add(
                "encoding",
                [(*key, layers.every[key].depth, group, *with_interval(estimates[key], -1, 1), *relative, *sizes)],
            )
            if any(np.isnan(each[position].units).any() for position in own):
                notify(
                    "Some units vary in no fold, or only where their prediction does not. They have no score, and "
                    "are left out of the mean."
                )
        values = {key: estimate.value for key, estimate in estimates.items()}
        found.add("differences", differences(estimates, layers.partners(options, values), (group,), 2))
        question = Question(
            f"predicts {'the responses' if group == WHOLE else group} best at",
            "mean r",
            generalises_to("images", len(own)),
            (-1, 1),
        )
        found.answer += answer(question, values, estimates.__getitem__, layers.models)
        found.answer.append(
            "There is no noise ceiling: it takes repeats."
            if np.isnan(ceiling)
            else f"The noise ceiling of the {counted(sizes[0], 'unit')} is {number(ceiling)}."
        )
    found.answer += closing(layers.models)
    for position, subject in enumerate(subjects):
        names = subject.recording.group, subject.recording.subject
        ceilings = [None if np.isnan(ceiling) else ceiling for ceiling in subject.ceilings.tolist()]
        for pair in dict.fromkeys(key[:2] for key in scores):
            keys = [key for key in scores if key[:2] == pair]
            table = np.array([scores[key][position].units for key in keys])
            best = np.nan_to_num(table, nan=-2).argmax(0)
            rows = zip(subject.units, ceilings, best.tolist(), table[best, np.arange(len(best))].tolist(), strict=True)
            found.add(
                "units",
                ((*names, unit, ceiling, *pair, keys[n].layer if r == r else None, r) for unit, ceiling, n, r in rows),
            )


def _present(
    found: Findings,
    layers: Layers,
    brain: BrainData,
    options: EncodeOptions,
    outputs: Outputs,
    frames: Frames,
    folder: Path,
) -> None:
    subjects, table = max(map(len, brain.groups.values())), frames["encoding"]
    band, measure = f"95% interval for {generalises_to('images', subjects)}", "Mean r on held-out images"
    levels = {
        group: {"Noise ceiling": (ceiling, None)}
        for group, ceiling in table[["group", "ceiling"]].to_numpy()
        if ceiling is not None
    }
    note = "The correlation between each unit's predicted and measured responses, averaged over the units."
    parts = [
        Chart("Predicting the responses", note, "encoding", "score", measure, "curves", "ci", band, ("group",), levels),
        *differences_chart("differences", frames, f"Difference from {against(options)}", "mean r", band),
    ]
    methods = [
        "From each layer we predicted the mean responses of "
        f"{counted(sum(table.drop_duplicates('group')['n_units']), 'unit')} "
        f"in {counted(subjects, 'subject')} to {counted(max(table['n_images']), 'image')}, with a penalty for each "
        "unit.",
        ridge.folds_sentence(options.folds, options.seed, stratified=False),
        ridge.METHODS,
        "A unit's score was Pearson's r between its predicted and measured responses in each held-out fold, "
        "averaged over "
        f"the folds, then over units{' and then subjects' * (subjects > 1)}.",
        "The 95% intervals come from a jackknife over the images of the held-out "
        f"predictions{', plus the variance over subjects' * (subjects > 1)}.",
        *["A unit's noise ceiling was √(1 − noise variance / total variance) of its mean responses, from the repeats."]
        * bool(levels),
        *[f"Differences from {against(options)} are paired."] * ("differences" in frames),
    ]
    publish(found, layers, brain, outputs, frames, folder, parts, methods, [])
