"""The error that a user can correct."""

from collections.abc import Iterable


class InputError(ValueError):
    """The data or the options are wrong. The message names the cause; the command line exits with 2."""


def listing(items: Iterable[object], limit: int = 12) -> str:
    """Quote the first few items for a message."""
    quoted = [repr(str(item)) for item in items]
    more = f" and {len(quoted) - limit:,} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + more


def require_choice(name: str, value: object, choices: Iterable[str]) -> None:
    allowed = list(choices)
    if value not in allowed:
        raise InputError(f"{name} must be one of {listing(allowed)}, not {value!r}")
