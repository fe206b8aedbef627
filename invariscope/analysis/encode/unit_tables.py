"""The tables and arrays of `encode` that have each unit's or each subject's own scores."""

from collections.abc import Mapping, Sequence

import numpy as np

from invariscope.io.frames import Row
from invariscope.representations.collection import Representations
from invariscope.representations.units import Subject
from invariscope.stats.arrays import Arrays, Floats
from invariscope.stats.predictivity import SubjectScores, mean_over_subjects
from invariscope.store.records import Key

Fitted = Mapping[Key, Sequence[SubjectScores]]
"""Holds, for each layer, the scores of each subject."""
ByUnit = Mapping[tuple[str, str], Sequence[Floats]]
"""Holds, for each model and kind of features, each subject's units' scores when each unit chooses its own layer."""


def unit_rows(
    subjects: Sequence[Subject], ceilings: Sequence[Floats], fitted: Fitted, by_unit: ByUnit, layers: Representations
) -> list[Row]:
    """List each unit's held-out score, and its best layer on all the data, for each model and kind of features."""
    rows: list[Row] = []
    for position, subject in enumerate(subjects):
        for (model, kind), held_out in by_unit.items():
            keys = [key for key in fitted if key[:2] == (model, kind)]
            scores = np.array([fitted[key][position].units for key in keys])
            for unit, best in enumerate(np.nan_to_num(scores, nan=-2).argmax(0)):
                ceiling = float(ceilings[position][unit])
                best_layer = None if np.isnan(scores[best, unit]) else keys[best].layer
                rows.append(
                    {
                        "group": subject.recording.area,
                        "subject": subject.recording.subject,
                        "unit": subject.units[unit],
                        "ceiling": None if np.isnan(ceiling) else ceiling,
                        "model": model,
                        "features": kind,
                        "best_layer": best_layer,
                        "score": float(held_out[position][unit]),
                        "depth": best_layer and layers.depths[model, best_layer],
                        "best_score": float(scores[best, unit]),
                    }
                )
    return rows


def subject_rows(subjects: Sequence[Subject], fitted: Fitted, layers: Representations) -> list[Row]:
    """List each layer's score in each subject, with its interval for new images in that subject."""
    rows: list[Row] = []
    for key, by_subject in fitted.items():
        for subject, scores in zip(subjects, by_subject, strict=True):
            score, low, high = mean_over_subjects([scores.mean]).with_interval(-1, 1)
            whose = {"group": subject.recording.area, "subject": subject.recording.subject}
            cells = {"score": score, "n_units": len(subject.units), "depth": layers.by_key[key].depth}
            rows.append(key._asdict() | whose | cells | {"ci_low": low, "ci_high": high})
    return rows


def unit_arrays(subjects: Sequence[Subject], fitted: Fitted) -> Arrays:
    """Gather the datasets of encoding.h5: every unit's score and penalties for each layer, and the labels of both."""
    arrays: Arrays = {
        "scores": np.array([np.concatenate([of_subject.units for of_subject in each]) for each in fitted.values()])
    }
    for layer, each in enumerate(fitted.values()):
        arrays |= {f"penalties/{layer}/{subject}": of_subject.penalties for subject, of_subject in enumerate(each)}
    units = [(each.recording.area, each.recording.subject, unit) for each in subjects for unit in each.units]
    for names, labels in ((Key._fields, list(fitted)), (("group", "subject", "unit"), units)):
        arrays |= dict(zip(names, np.array(labels, object).T, strict=True))
    return arrays
