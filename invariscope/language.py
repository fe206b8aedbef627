"""Messages are written with the command's flags. This puts them into the words of a caller from Python."""

import re

_NUMBER = r"-?\d[\d.]*(?<!\.)"
_AXIS = r"(?:(?:subject|repeat|time(?!=)|stimulus|unit|pair)\b|\w+=[-\w,.]*\w)"
_SWITCHES = (
    "controls normalised zscore no-token-norm no-figures dry-run debug extend skip-unknown ignore-diagonal save-model"
)
_NAME = r"(?=\S*(?:[/_\d]|[.:]\w))[\w./~][^\s,;]*(?<![.:])"
"""A path or a name from code, which is no word of the sentence."""
_WITH_NAMES = (
    "model label features layers state-key stimuli categories labels key transforms fill band matrix-range config out "
    "logger brain by against across areas test trials conflict baselines beyond"
)

# For each flag, the pattern of the values that a message may put after it. Any other word is part of the sentence.
VALUES = {
    **dict.fromkeys(_SWITCHES.split(), "(?!)"),
    **dict.fromkeys(_WITH_NAMES.split(), _NAME),
    **dict.fromkeys(["batch-size", "devices", "folds", "num-nodes", "per-category", "permutations", "seed"], r"\d+"),
    **dict.fromkeys(["starts", "steps", "neighbours", "untrained"], r"\d+"),
    **dict.fromkeys(["mean", "std"], f"{_NUMBER}(?: {_NUMBER})*"),
    "accelerator": "cpu|gpu",
    "against-layer": "best",
    "aggregate": "mean|sum|max",
    "axes": rf"[^:.\n]+(?=: )|{_AXIS}(?: {_AXIS})*",
    "classes": f"imagenet16|imagenet|{_NAME}",
    "count-from": "[01]",
    "distance": "correlation|euclidean|crossnobis",
    "fit": "crop|stretch",
    "granularity": "block|subblock|layer",
    "groups": r"'[^']*'|[^\s,;]+(?<![.:])(?=\.| or --groups)",
    "ids": f"run|natural|sorted-paths|sorted-caseless|sorted|{_NAME}",
    "image-axes": "[NHWC]{3,4}",
    "kind": "responses|similarity|distance",
    "label-case": "keep|ignore",
    "layout": r"[NHWCT]{2,4}(?:\+\w+)*",
    "leave-out": "categories|images|subjects",
    "level": "image|category",
    "measures": "correlation|invariance|decisions",
    "memory": r"\d+[kMGT]i?B",
    "method": "spearman|pearson|kendall|cka|procrustes|knn",
    "misses": "wrong|drop",
    "na": "missing|label",
    "nan": "omit",
    "noise": "diagonal|shrinkage|none",
    "only": r"'[^']*'",
    "pixel-range": f"{_NUMBER} {_NUMBER}",
    "precision": "tf32|32|bf16-mixed|16-mixed",
    "responses": r"'[^']*'(?: '[^']*')*",
    "roles": r"'[^']*'",
    "save-features": "pooled|cls",
    "size": r"\d+x\d+",
    "subjects": r"s\d+(?: s\d+)*",
    "units": "'[^']*'",
    "weights": "random|pretrained",
    "window": f"{_NUMBER} {_NUMBER}",
}
_FLAG = re.compile(
    # Whole commands, in backticks or after `invariscope`, stay as they are.
    r"`[^`\n]*`|\binvariscope [a-z]+ .*|(?<![^\s(])--(?:"
    + "|".join(rf"{flag}(?![\w-])(?: (?:{values})(?![\w-]))?" for flag, values in VALUES.items())
    + ")"
)


def in_python(message: str) -> str:
    """Replace each flag, and the value after it, by Python's argument.

    >>> in_python("Pass --nan omit, --pixel-range 0 4095, or a smaller --batch-size.")
    'Pass nan="omit", pixel_range=[0, 4095], or a smaller `batch_size`.'
    """
    return _FLAG.sub(lambda found: _argument(found[0]), message)


def arguments_in(message: str) -> list[str]:
    """List, as Python spells them, the flags that the message names. A value that it opens on is the refused one."""
    flags = [found for found in _FLAG.findall(message) if found.startswith("--")]
    if flags and message.startswith(flags[0]) and " " in flags[0]:
        flags[0] = flags[0].partition(" ")[0]
    return list(dict.fromkeys(map(_argument, flags)))


def _argument(text: str) -> str:
    """Respell one flag and its value as Python's argument. Text that is no flag stays as it is."""
    if not text.startswith("--"):
        return text
    flag, _, value = text.removeprefix("--").partition(" ")
    name = flag.replace("-", "_")
    if not value:
        return f"{name}=True" if flag in _SWITCHES.split() else f"`{name}`"
    if value.startswith("'"):
        quoted = re.findall("'[^']*'", value)
        return f"{name}={value}" if len(quoted) == 1 else f"{name}=[{', '.join(quoted)}]"
    words = [word if re.fullmatch(_NUMBER, word) else f'"{word}"' for word in value.split()]
    return f"{name}={words[0]}" if len(words) == 1 else f"{name}=[{', '.join(words)}]"
