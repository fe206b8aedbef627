"""How `--help` and the manual's reference arrange a command: some examples, its common options, and then the others."""

from collections.abc import Iterable
from typing import NamedTuple


class Purpose(NamedTuple):
    """Some options that serve one end. An option that two purposes list goes to the first."""

    title: str
    page: str
    """The page of the manual that explains them."""
    names: str
    """The options' names, with spaces between them."""


class CommandHelp(NamedTuple):
    """What the help of one command begins with, and the purposes of its other options."""

    examples: tuple[str, ...]
    common: Purpose
    purposes: tuple[Purpose, ...] = ()


def _common(page: str, names: str) -> Purpose:
    return Purpose("common options", page, names)


_NETWORKS = Purpose(
    "networks and their layers", "models.md", "model weights label state_key features granularity layers layout"
)
_PREPROCESSING = Purpose("preprocessing", "method.md", "size fit mean std no_token_norm")
_STIMULI = Purpose(
    "stimuli", "stimuli.md", "stimuli categories per_category labels label_case key image_axes pixel_range normalised"
)
_MEASURES = Purpose("what is measured", "method.md", "measures transforms fill classes aggregate save_features nan")
_CONTROLS = Purpose("controls and simple models", "baselines.md", "controls untrained baselines beyond")
_DEVICES = Purpose("devices and memory", "scale.md", "devices accelerator memory num_nodes precision batch_size")
_OUTPUTS = Purpose("outputs", "outputs.md", "out no_figures band matrix_range logger")
_COMMAND = Purpose("the command itself", "options.md", "config extend seed dry_run debug")

_BRAIN = Purpose(
    "reading brain data",
    "brain.md",
    "brain kind axes key ids count_from skip_unknown roles units subjects areas window ignore_diagonal zscore",
)
_TRIALS = Purpose("reading people's trials", "behaviour.md", "trials roles responses only misses")
_LABELS = Purpose(
    "labels of the stimuli", "stimuli.md", "by across conflict labels na label_case count_from skip_unknown"
)
_SIMILARITY = Purpose("how likeness is scored", "compare.md", "method neighbours distance noise level")
_HELD_OUT = Purpose("what is held out", "conclusions.md", "folds test groups")
_STATISTICS = Purpose("statistics", "compare.md", "against against_layer leave_out permutations seed")
_SELECTION = Purpose("narrowing to a part of the runs", "conclusions.md", "model features layers")
_FITTED = Purpose("a model of the units", "channels.md", "save_model")
_OF_JOBS = (_NETWORKS, _PREPROCESSING, _STIMULI, _MEASURES, _CONTROLS, _DEVICES, _OUTPUTS, _COMMAND)
_OF_ANALYSES = (_LABELS, _SIMILARITY, _HELD_OUT, _CONTROLS, _STATISTICS, _SELECTION, _FITTED, _DEVICES, _OUTPUTS)

HELP = {
    "run": CommandHelp(
        (
            "--model timm/resnet18.a1_in1k --stimuli images/ --controls --out runs/a",
            "--model vit --stimuli images/ --transforms shift rotate",
        ),
        _common("options.md", "model stimuli controls transforms features out"),
        _OF_JOBS,
    ),
    "layers": CommandHelp(("--model timm/resnet18.a1_in1k",), _common("models.md", "model granularity"), _OF_JOBS),
    "metamers": CommandHelp(
        ("--model timm/resnet18.a1_in1k --stimuli images/ --per-category 1",),
        _common("metamers.md", "model stimuli per_category layers steps starts out"),
        _OF_JOBS,
    ),
    "compare": CommandHelp(
        (
            "runs/a --brain rdms.npy --kind distance",
            "runs/a --brain eeg.npy --axes subject stimulus unit time=-100..890ms",
            "runs/a runs/b --method cka",
        ),
        _common("compare.md", "brain kind axes method against out"),
        (_BRAIN, *_OF_ANALYSES),
    ),
    "encode": CommandHelp(
        ("runs/a --brain responses.npy --axes unit stimulus repeat",),
        _common("readout.md", "brain axes folds out"),
        (_BRAIN, *_OF_ANALYSES),
    ),
    "decode": CommandHelp(
        ("runs/a --by category", "runs/a --by object --across position --brain responses.npy --axes stimulus unit"),
        _common("readout.md", "by folds groups out"),
        (_BRAIN, *_OF_ANALYSES),
    ),
    "behaviour": CommandHelp(
        ("runs/a --trials trials/",), _common("behaviour.md", "trials by conflict out"), (_TRIALS, *_OF_ANALYSES)
    ),
    "report": CommandHelp(("runs/a runs/b --out reports/both",), _common("outputs.md", "out"), (_SELECTION, _OUTPUTS)),
    "export": CommandHelp(("runs/a --to rdms.h5",), _common("outputs.md", "")),
    "data": CommandHelp(("it92 --to it92",), _common("data.md", "")),
}
"""By command. An analysis that is not listed here has no examples, and the purposes that all analyses share."""
_OF_ANY_ANALYSIS = CommandHelp((), _common("", ""), (_BRAIN, *_OF_ANALYSES))


def help_of(command: str) -> CommandHelp:
    return HELP.get(command, _OF_ANY_ANALYSIS)


def by_purpose(command: str, names: Iterable[str]) -> dict[Purpose, list[str]]:
    """Sort a command's options under their purposes. Those that none lists count as common ones."""
    _, common, purposes = help_of(command)
    left = list(names)
    found = {}
    for purpose in (common, *purposes):
        found[purpose] = [name for name in purpose.names.split() if name in left]
        left = [name for name in left if name not in found[purpose]]
    found[common] += left
    return {purpose: own for purpose, own in found.items() if own}
