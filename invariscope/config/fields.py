"""How an option is declared once, to serve as a flag, as a key of a config and as an argument in Python."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from invariscope.errors import InputError, nearest


def option(default: Any, metavar: str, description: str, nargs: str | int | None = None) -> Any:
    """Declare a field that is also a flag. `metavar`, `description` and `nargs` are as argparse takes them."""
    return Field(default, description=description, json_schema_extra={"metavar": metavar, "nargs": nargs})


class Checked(BaseModel):
    """The base of all options classes. It refuses unknown keys and infinite numbers, and cannot be changed."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


CheckedT = TypeVar("CheckedT", bound=Checked)


def check(kind: type[CheckedT], values: Mapping[str, Any], where: str = "") -> CheckedT:
    """Validate values against an options class, and raise an InputError that names the first bad one.

    A value of None counts as not given. `where` names the file that they came from; without it, messages name flags.
    """
    for key in values:
        if key not in kind.model_fields:
            raise InputError(f"{where or 'Options'}: unknown key {key!r}. {nearest(str(key), kind.model_fields)}")
    try:
        return kind.model_validate({key: value for key, value in values.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        key = str(problem["loc"][0])
        name = f"{where}: {key}" if where else f"--{key.replace('_', '-')}"
        reason = problem["msg"].removeprefix("Value error, ")
        raise InputError(f"{name} cannot be {repr(values[key])[:80]}: {reason[0].lower()}{reason[1:]}.") from None


def given(options: Checked, kind: type[Checked]) -> dict[str, Any]:
    """Pick out those fields of `kind` that the user set, as opposed to those left at their default."""
    return {key: getattr(options, key) for key in kind.model_fields if key in options.model_fields_set}
