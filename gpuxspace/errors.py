"""The error that a user can correct."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, get_args


class InputError(ValueError):
    """The data or the options are wrong. The message names the cause; the command line exits with 2.

    Example:
        >>> gx.discover(X, is_case, k=0)
        Traceback (most recent call last):
        gpuxspace.errors.InputError: k must be a whole number from 1 to 4,294,967,295, not 0
    """


def listing(items: Iterable[object], limit: int = 12) -> str:
    """Quote the first few items for a message."""
    quoted = [repr(str(item)) for item in items]
    more = f" and {len(quoted) - limit:,} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + more


def sentence_case(text: str) -> str:
    return text[:1].upper() + text[1:]


def require_choice(name: str, value: object, choices: Any) -> None:
    """`choices` is a `Literal`."""
    allowed = get_args(choices)
    if value not in allowed:
        raise InputError(f"{name} must be one of {listing(allowed)}, not {value!r}")


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) < 2**32:
        raise InputError(f"{name} must be a whole number from {least} to {2**32 - 1:,}, not {value!r}")
    return int(value)
