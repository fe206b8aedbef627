"""The question that people and networks were asked, with its right answers and people's responses."""

from dataclasses import dataclass, field

import numpy as np

from invariscope.analysis.holding_out import HoldOut
from invariscope.config.analyses import ReadoutOptions, TrialOptions
from invariscope.config.fields import option
from invariscope.config.values import Name
from invariscope.errors import InputError, counted, notify, some
from invariscope.io.names import not_among, positions_among
from invariscope.readers.trials.people import People, read_trials
from invariscope.representations.collection import Representations
from invariscope.representations.labellings import Labelling
from invariscope.stats import agreement
from invariscope.stats.accuracy import Gain
from invariscope.stats.agreement import Tally
from invariscope.stats.arrays import Floats, Integers, Mask

_FEW_TRIALS = 10
_MOST_CELLS = 100_000


class BehaviourOptions(TrialOptions, ReadoutOptions):
    """The options of `behaviour`."""

    by: Name = option("category", "COLUMN", "the right answer for each image (default: category)")
    conflict: Name | None = option(None, "COLUMN", "a second label, such as texture, for the bias towards --by")


@dataclass
class Task:
    """The question that people and networks were asked. Every array is for the images of `held`, in that order."""

    options: BehaviourOptions
    held: HoldOut
    classes: list[str]
    """The values of `--by`, and then every other class that a label, a network or a response has."""
    right: Integers
    other: Integers
    """The class that `--conflict` gives each image. It is −1 if there is none, or if it is the right one."""
    people: People | None = None
    of_people: dict[str, Floats] = field(default_factory=dict)
    """Each subject's own value, by statistic. That of κ has one for every two subjects."""

    @property
    def is_scored(self) -> Mask:
        """Whether each image is scored, as all are unless `--test` names some, or people saw only some."""
        return self.held.split.folds >= 0

    @property
    def statistics(self) -> list[str]:
        """The statistics that the options allow."""
        allowed = {"accuracy": True, "kappa": self.people, "bias": self.options.conflict}
        return [name for name, is_allowed in allowed.items() if is_allowed]

    def tally(self, statistic: str, decisions: Integers) -> Tally:
        """Tally one of those statistics, for an observer who has decided on each image."""
        images = np.arange(len(decisions))
        is_right = decisions == self.right
        if statistic == "kappa":
            assert self.people
            return agreement.error_consistency(self.people.trials, self.were_right, is_right)
        if statistic == "bias":
            return self.bias(images, decisions)
        return agreement.share(images, self.is_scored, is_right)

    def gains(self, statistic: str, decisions: Integers) -> list[Gain]:
        """Say how κ or the bias of a read-out that made these decisions changes with each of them."""
        if statistic == "kappa":
            assert self.people
            return agreement.gains_of_kappa(self.people.trials, self.were_right, decisions, self.right)
        return agreement.gains_of_bias(self.tally("bias", decisions), self.right, self.other)

    def bias(self, images: Integers, decisions: Integers, subjects: Integers | None = None) -> Tally:
        """Tally the decisions that follow the right label, among those on conflicting images that follow either."""
        is_right = decisions == self.right[images]
        other = self.other[images]
        counts = self.is_scored[images] & (other >= 0) & (is_right | (decisions == other))
        return agreement.share(images, counts, is_right, subjects)

    @property
    def were_right(self) -> Mask:
        """Whether the response in each trial was right."""
        assert self.people
        return np.asarray(self.people.trials.response == self.right[self.people.trials.image])


def make_task(
    layers: Representations, options: BehaviourOptions, held: HoldOut, labelling: Labelling, further: list[str]
) -> Task:
    """Put the labels and people's responses into one list of classes. `further` has the networks' classes."""
    second = layers.labellings.get("--conflict", options.conflict, is_quiet=True) if options.conflict else None
    classes = list(labelling.names)
    for names in (second.names if second else [], further):
        classes += not_among(names, classes)
    right = labelling.codes[held.images]
    other = np.full(len(right), -1)
    if second:
        other = np.array([*positions_among(second.names, classes), -1])[second.codes[held.images]]
        other[other == right] = -1
        if further and (lacking := not_among(second.names, further)):
            raise InputError(
                f"--conflict: the networks have no class for these values of {options.conflict}, and so could never "
                f"follow them: {some(lacking)}.\nMake the run with --classes that has them, or correct the labels."
            )
    task = Task(options, held, classes, right, other)
    if options.trials:
        _add_people(task, layers)
    elif given := [name for name in TrialOptions.model_fields if getattr(options, name)]:
        raise InputError(f"--{given[0]} says how to read the trials. Name their files with --trials.")
    if second and not (other[task.is_scored] >= 0).any():
        raise InputError(f"--conflict: no scored image has a {options.conflict} that differs from its {options.by}.")
    return task


def _add_people(task: Task, layers: Representations) -> None:
    """Read people's trials and compute their own values. From then on, only the images that they saw are scored."""
    places = np.full(len(layers.stimuli.ids), -1)
    places[task.held.images[task.is_scored]] = np.flatnonzero(task.is_scored)
    right = np.where(places >= 0, task.right[places], -1)
    people = read_trials(task.options, layers.matcher(), task.classes, right.tolist())
    trials = people.trials._replace(image=places[people.trials.image])
    task.people = people._replace(trials=trials)
    seen = np.unique(np.c_[trials.subject, trials.condition, trials.image], axis=0)
    sizes = np.unique(seen[:, :2], axis=0, return_counts=True)[1]
    if np.median(sizes) < 2 or len(sizes) > _MOST_CELLS:
        raise InputError(
            f"--trials: κ is taken within each subject and condition, and these make {len(sizes):,} sets of about "
            f"{np.median(sizes):g} images.\nIf a column is no condition or subject, say so with --roles 'COLUMN=other'."
        )
    pairs, shared = agreement.between_people(trials, task.were_right)
    for what, counts in (("A subject saw", sizes), ("Two subjects share", shared)):
        if len(counts) and np.median(counts) < _FEW_TRIALS:
            notify(f"{what} about {np.median(counts):g} images of a condition. On so few, κ tends to be too high.")
    n_trials = np.bincount(trials.subject)
    if few := int((10 * n_trials < np.median(n_trials)).sum()):
        notify(
            f"{counted(few, 'subject')} with under a tenth of the usual number of trials count as much as any other. "
            "subjects.csv has their numbers, and --only can leave them out."
        )
    if unseen := int(task.is_scored.sum()) - len(np.unique(trials.image)):
        notify(f"Nobody saw {unseen:,} of the images, so the networks are not scored on those either.")
        task.held = task.held.scoring_only(
            np.isin(np.arange(len(task.right)), trials.image), task.options.seed, task.right
        )
    everyone = np.full(len(trials.image), True)
    task.of_people = {"accuracy": agreement.share(trials.image, everyone, task.were_right, trials.subject).values()}
    task.of_people["kappa"] = pairs
    if task.options.conflict:
        task.of_people["bias"] = task.bias(trials.image, trials.response, trials.subject).values()
