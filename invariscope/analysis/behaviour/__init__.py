"""`invariscope behaviour`: whether a network decides as people do, at its output and at each layer's read-out."""

from collections.abc import Sequence

import numpy as np

from invariscope.analysis import holding_out
from invariscope.analysis.against import partners
from invariscope.analysis.base import Analysis, Findings
from invariscope.analysis.behaviour.answer import answer_of
from invariscope.analysis.behaviour.charts import bias_section
from invariscope.analysis.behaviour.details import bias_by_class, condition_rows, disagreements, subject_rows
from invariscope.analysis.behaviour.scores import scores_of_outputs, scores_of_read_outs
from invariscope.analysis.behaviour.task import BehaviourOptions, Task, make_task
from invariscope.analysis.holding_out import HoldOut
from invariscope.analysis.readouts import find_pictures
from invariscope.errors import InputError, notify, some
from invariscope.io.names import not_among, positions_among
from invariscope.measures.decisions.decided import (
    citations_of_classes,
    decisions_in_words,
    decisions_of,
    has_decisions,
    has_named_classes,
    why_numbers_name_no_outputs,
)
from invariscope.representations.collection import Representations
from invariscope.representations.labellings import Labelling
from invariscope.representations.models import MeasuredModel
from invariscope.scores.ranking import WITHIN_FOLDS, by_halves_in_words
from invariscope.scores.scores import Scores
from invariscope.stats import ridge
from invariscope.stats.arrays import Integers
from invariscope.stats.estimates import LEAST_SUBJECTS
from invariscope.store.records import Key


def behaviour(layers: Representations, options: BehaviourOptions) -> Findings:
    """Score the networks' own decisions and their layers' read-outs, beside people's."""
    labelling = layers.labellings.get("--by", options.by)
    held, has_read_outs = _hold_out(layers, options, labelling)
    own = _own_decisions(layers, options, labelling.names, has_read_outs)
    task = make_task(
        layers, options, held, labelling, list(dict.fromkeys(n for names, _ in own.values() for n in names))
    )
    decided = {
        key: np.array(positions_among(classes, task.classes))[chosen][held.images]
        for key, (classes, chosen) in own.items()
    }
    scores = scores_of_outputs(task, decided) if decided else []
    of_read_outs, predicted = scores_of_read_outs(task, layers) if has_read_outs else ([], {})
    scores += of_read_outs
    by_class = bias_by_class(task, decided) if options.conflict else []
    deciding = [layers.model_of(key) for key in decided]
    return Findings(
        scores,
        contrasts=[each for each in scores if _can_be_paired(each, layers.models, options)] or scores,
        tables={
            "subjects": subject_rows(task),
            "conditions": condition_rows(task, {**decided, **predicted}, layers),
            "bias_by_class": by_class,
            "folds": task.held.rows(layers) if has_read_outs else [],
        },
        sections=lambda _: [bias_section(by_class, layers.models, options.by), *disagreements(task, decided, layers)],
        answer=answer_of(scores, layers.models, task),
        describes_scores=True,
        data_methods=task.people.methods if task.people else (),
        methods=[*decisions_in_words(deciding), *_methods(task, has_read_outs)],
        statistics_methods=_statistics_methods(task, of_read_outs),
        citations=[
            *citations_of_classes(deciding),
            *(["geirhos2020beyond"] if task.people else []),
            *(["geirhos2019imagenet"] if options.conflict else []),
            *(holding_out.references_for(options) if has_read_outs else []),
        ],
        private={"subjects": "subject"} if task.people else {},
        facts=task.people.facts if task.people else (),
    )


def _hold_out(layers: Representations, options: BehaviourOptions, labelling: Labelling) -> tuple[HoldOut, bool]:
    """Settle which images are scored and how they are held out, and say whether the layers can be read out.

    Where they cannot, the networks' own decisions are still scored.
    """
    has_own = any(map(has_decisions, layers.models))
    images = np.arange(len(layers.stimuli.ids))
    plain = holding_out.without_read_out(layers, options, np.where(labelling.codes >= 0, images, -1), labelling.codes)
    if not (layers.with_matrices and layers.have_image_matrices):
        if not has_own:
            raise InputError(
                "behaviour needs a network's decisions, or its layers' N×N matrices. Make the runs with --measures "
                "decisions, or with --measures correlation."
            )
        if any(layer.has_image_matrix for layer in layers):
            notify("The layers are left out, since only some of the runs have N×N matrices.")
        return plain, False
    try:
        if len(labelling.names) < 2:
            raise InputError(f"--by {options.by} has one value, so there is nothing to read out. Choose another.")
        pictures = np.where(labelling.codes >= 0, find_pictures(layers, "a read-out"), -1)
        held = holding_out.hold_out(layers, options, pictures, labelling.codes)
        holding_out.check_classes_are_trained(held, options.by, labelling, options)
        holding_out.check_no_sources_are_shared(layers, held, options.by, labelling, options)
    except InputError as error:
        if not has_own or "folds" in options.model_fields_set:
            raise
        notify(f"The layers are left out, and only the networks' own decisions are scored. {error}")
        return plain, False
    return held, True


def _own_decisions(
    layers: Representations, options: BehaviourOptions, labels: Sequence[str], has_read_outs: bool
) -> dict[Key, tuple[list[str], Integers]]:
    """Read each network's classes, and the position among them of its decision on each image of the first run."""
    found = {}
    reasons = []
    for model in filter(has_decisions, layers.models):
        key, classes, chosen = decisions_of(model, layers.stimuli.ids)
        if lacking := not_among(labels, classes):
            reasons.append(
                f"{model.label} has no class for these values of {options.by}: {some(lacking)}. Its classes are "
                f"{some(classes)}. Make the run with --classes that has them."
            )
        elif len(labels) != len(classes) and not has_named_classes(model):
            reasons.append(f"For {model.label}, {why_numbers_name_no_outputs(labels, classes)}")
        elif (chosen < 0).any():
            reasons.append(f"{model.label} has no decision on some images, since its outputs are not finite.")
        else:
            found[key] = classes, chosen
    if not found and not has_read_outs:
        raise InputError(reasons[0])
    for reason in reasons:
        notify(f"A network's own decisions are left out: {reason}")
    return found


def _can_be_paired(scores: Scores, models: Sequence[MeasuredModel], options: BehaviourOptions) -> bool:
    """Say whether `--against` and `--against-layer` name a partner for any of these scores."""
    try:
        return bool(partners(scores.signed_scores, models, options))
    except InputError:
        return False


def _methods(task: Task, has_read_outs: bool) -> list[str]:
    """Describe the statistics and the read-outs for the methods."""
    options = task.options
    sentences = [f"Accuracy was the share of images whose decision was their {options.by}."]
    if task.people:
        conditions = len(task.people.conditions)
        within = f"within each of {conditions} conditions, and " if conditions > 1 else ""
        sentences.append(
            "Error consistency was Cohen's κ between the right and wrong answers of a network and of each subject "
            f"(Geirhos, Meding and Wichmann, 2020). It was taken {within}on the images that the subject saw, and then "
            "averaged. Where neither of two observers erred, their κ was undefined and left out. The networks were "
            "scored on the images that any subject saw."
        )
    if options.conflict:
        sentences.append(
            f"Among images whose {options.by} and {options.conflict} differed, the bias was the share of decisions "
            f"that followed {options.by}, of those that followed either (Geirhos et al., 2019)."
        )
    if has_read_outs:
        sentences += [
            f"A layer's decisions were the held-out predictions of a linear read-out of {options.by}, in which every "
            "class weighed the same.",
            *holding_out.methods_sentences(task.held, options, is_stratified=True),
            ridge.METHODS,
        ]
    elif options.test:
        sentences.append(f"We scored {task.held.what}.")
    return sentences


def _statistics_methods(task: Task, of_read_outs: Sequence[Scores]) -> list[str]:
    """Describe the intervals, and how the read-outs' layers were chosen."""
    cases = holding_out.generalises_over(task.options)
    shares = "accuracy and bias" if task.options.conflict else "accuracy"
    sentences = [f"The 95% intervals came from a jackknife over the {cases}, in the form of Wilson's for {shares}."]
    if task.people and len(task.people.subjects) >= LEAST_SUBJECTS:
        sentences.append("Those of κ added the variance between subjects, as a two-way random-effects model does.")
    if of_read_outs:
        sentences.append(
            "A layer's intervals added the variance from its training images, by the ridge's leave-one-out formula."
        )
    with_choice = [scores for scores in of_read_outs if scores.has_choice]
    if with_choice:
        sentences.append(WITHIN_FOLDS.replace("each model's score", "each model's accuracy"))
    if further := [scores.statistic.name for scores in with_choice[1:]]:
        sentences.extend(by_halves_in_words(cases, " and ".join(further)))
    return sentences


BEHAVIOUR = Analysis("behaviour", BehaviourOptions, behaviour, files=["behaviour.csv", "subjects.csv"])
