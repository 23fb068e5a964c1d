"""What a `[[job]]` table may hold."""

from functools import cache
from typing import Any

from gpuxspace.errors import InputError, listing
from gpuxspace.options import Design, Hardware, Naming, Reading, Settings, options_in

JOB_OPTIONS = options_in(Reading, Naming, Design, Settings, Hardware)


@cache
def _schema() -> Any:
    from pydantic import ConfigDict, create_model

    keys: dict[str, Any] = {"name": (str, ...), "matrix": (str | dict[str, str] | list[str], ...)}
    for option in JOB_OPTIONS:
        keys.setdefault(option.name, (option.help.written or option.help.typed, None))
    return create_model("Job", __config__=ConfigDict(extra="forbid", strict=True), **keys)


def check_entry(entry: dict[str, Any]) -> None:
    """Keys and types. The values are checked where Python's keywords are."""
    from pydantic import ValidationError

    try:
        _schema().model_validate(entry)
    except ValidationError as error:
        faults = {str(fault["loc"][0]): fault["type"] for fault in error.errors()}
        if unknown := [key for key in faults if faults[key] == "extra_forbidden"]:
            known = ", ".join(_schema().model_fields)
            raise InputError(f"unknown key {listing(unknown)}; the keys are {known}") from None
        if lacking := [key for key in faults if faults[key] == "missing"]:
            raise InputError(f"it lacks {listing(lacking)}") from None
        raise InputError("; ".join(f"{key} cannot be {entry[key]!r}" for key in faults)) from None
