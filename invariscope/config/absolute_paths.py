"""Makes the paths among the options absolute. A config's paths start from its folder, and those of flags from here."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from invariscope.config.fields import given
from invariscope.config.options import BUILT_IN, BUILT_IN_MARK, StimulusOptions
from invariscope.config.sources import folder_of
from invariscope.errors import InputError, as_input_error, check_text

_LONGEST_NAME = 255
StimulusOptionsT = TypeVar("StimulusOptionsT", bound=StimulusOptions)


@dataclass(frozen=True)
class BaseFolder:
    """A folder from which relative paths are taken. It notes the absolute path of each."""

    folder: Path
    typed_relative: set[Path] = field(default_factory=set)

    def absolute(self, path: str | os.PathLike[str]) -> Path:
        """Make a path absolute. Backslashes count as separators, as in a config from Windows."""
        if not (text := os.fspath(path)):
            raise InputError("A path among the options is empty.")
        with as_input_error(f"The path {text[:80]!a} cannot be used", "Choose another."):
            check_text("The path", [text])
            typed = Path(text).expanduser()
            if any(len(os.fsencode(part)) > _LONGEST_NAME for part in (self.folder / typed).parts):
                raise OSError(f"a name in it is too long: the limit is {_LONGEST_NAME} bytes")
            typed = typed if (self.folder / typed).exists() else Path(text.replace("\\", "/")).expanduser()
        if not typed.is_absolute():
            self.typed_relative.add(self.folder / typed)
        return self.folder / typed


def with_absolute_paths(options: StimulusOptionsT) -> StimulusOptionsT:
    """Make the paths of the stimuli and their labels absolute, as a run's are."""
    return options.model_copy(update=anchored_options(given(options, StimulusOptions), BaseFolder(Path.cwd())))


def absolute_model(model: Any) -> Any:
    """Spell the path within a model's name in one way, so that two names can be compared. Anything else is kept."""
    anchored = anchored_model(model, BaseFolder(Path.cwd()))
    return os.path.normpath(anchored) if isinstance(anchored, str) else anchored


def anchored_options(values: dict[str, Any], base: BaseFolder) -> dict[str, Any]:
    """Make the paths among some options absolute, taking relative ones from the folder `base`."""
    for key in ("stimuli", "labels", "out"):
        value = values.get(key)
        if key == "stimuli" and isinstance(value, str) and value.removeprefix(BUILT_IN_MARK) in BUILT_IN:
            values[key] = _built_in(value, base)
        elif isinstance(value, str | os.PathLike):
            values[key] = base.absolute(value)
        elif key == "labels" and isinstance(value, Mapping | set):
            raise InputError("--labels must be a file, or a sequence with one label for each image, in their order.")
        elif key == "labels" and value is not None:
            values[key] = value.tolist() if hasattr(value, "tolist") else list(value)
    if isinstance(values.get("classes"), Path):
        values["classes"] = base.absolute(values["classes"])
    if values.get("transforms"):
        values["transforms"] = [_anchored_function(spec, base) for spec in values["transforms"]]
    return values


def _built_in(name: str, base: BaseFolder) -> str:
    """Give the plain name of a built-in set of stimuli. Refuse it if a folder in `base` has the same name."""
    if name in BUILT_IN and (base.folder / name).is_dir():
        raise InputError(
            f"{name} is a built-in set of stimuli, and also a folder here.\n"
            f"For the folder, pass --stimuli ./{name}. For the built-in set, pass --stimuli {BUILT_IN_MARK}{name}."
        )
    return name.removeprefix(BUILT_IN_MARK)


def anchored_model(model: Any, base: BaseFolder) -> Any:
    """Make a model's folder absolute, or the path in `FILE.py:FUNCTION` or `hf/FOLDER`. Anything else is kept."""
    if folder_of(model, base.folder):
        return str(base.absolute(model))
    if isinstance(model, str) and model.startswith("hf/") and (folder := base.absolute(model[3:])).is_dir():
        return f"hf/{folder}"
    return _anchored_function(model, base)


def _anchored_function(name: Any, base: BaseFolder) -> Any:
    """Make the path within `FILE.py:FUNCTION` absolute. Anything else stays as it is."""
    if isinstance(name, str) and ".py:" in name:
        file, _, function = name.rpartition(":")
        return f"{base.absolute(file)}:{function}"
    return name
