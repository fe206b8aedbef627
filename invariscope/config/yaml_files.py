"""A YAML config, read as its author meant it."""

import os
import re
from importlib import resources
from pathlib import Path
from typing import Any

import yaml

from invariscope.errors import InputError, nearest
from invariscope.io.tables import read_text

MAX_CONFIG_BYTES = 20_000_000


class _Loader(yaml.SafeLoader):
    """Keeps scalars as typed, so that a category `007` or `no` stays itself. Only `args` has YAML's types."""

    typed = False

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        """Build one YAML value. Outside `args`, a scalar stays the text that was typed."""
        if isinstance(node, yaml.ScalarNode) and not self.typed and not node.tag.endswith(":null"):
            return node.value
        if isinstance(node, yaml.ScalarNode) and not node.style and re.fullmatch(r"-?\d+\.?\d*e-?\d+", node.value):
            return float(node.value)  # YAML 1.1 takes 1e-5 for text
        return super().construct_object(node, deep=True)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Build a YAML mapping, and refuse one that gives a key twice."""
        names = [_spelled(key.value) for key, _ in node.value if isinstance(key, yaml.ScalarNode)]
        if len(set(names)) < len(node.value):
            twice = next((name for name in names if names.count(name) > 1), "a key")
            raise yaml.MarkedYAMLError(problem=f"{twice} is given twice", problem_mark=node.start_mark)
        self.flatten_mapping(node)
        mapping = {}
        typed = self.typed
        for key, value in node.value:
            self.typed = typed or _spelled(key.value) == "args"
            mapping[key.value] = self.construct_object(value)
        self.typed = typed
        return mapping


def find_config(name: str) -> Path:
    """Find the file that `--config` names: a path, or else one of the presets that come with the package."""
    if os.path.isfile(Path(name).expanduser()):  # noqa: PTH113 (a name that is too long must not raise)
        return Path(name).expanduser()
    presets = {path.stem: path for path in Path(str(resources.files("invariscope.configs"))).glob("*.yaml")}
    if (stem := name.removesuffix(".yaml")) in presets:
        return presets[stem]
    raise InputError(f"--config: there is no file or preset {name!r}. {nearest(name, sorted(presets))}")


def read_config(path: Path) -> dict[str, Any]:
    """Read a YAML config as a dict of options. Refuse a file that holds anything but one mapping."""
    try:
        documents = [found for found in yaml.load_all(read_text(path, MAX_CONFIG_BYTES), _Loader) if found]
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        raise InputError(
            f"{path}{place}: {getattr(error, 'problem', error)}.\n"
            "Indent with spaces, and put single quotes around text that holds * : # or a backslash."
        ) from None
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise InputError(f"{path} must hold one set of options, as lines such as `model: vgg16`.")
    return with_option_names(documents[0])


def with_option_names(mapping: dict[str, Any]) -> dict[str, Any]:
    """Respell a mapping's keys as the names of options, so that `Batch-Size` becomes `batch_size`."""
    return {_spelled(key): value for key, value in mapping.items()}


def _spelled(key: object) -> str:
    """Spell one key as an option's name: in lower case, and with underscores."""
    return str(key).strip().lower().replace("-", "_")
