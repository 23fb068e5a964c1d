"""A column or row of labels, as a candidate for the names of samples or features."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gpuxspace.caching import cached_property
from gpuxspace.cohort.headings import NO_ID, SOME_ID, id_rank, is_nameless
from gpuxspace.cohort.ids import stem
from gpuxspace.cohort.model import as_names
from gpuxspace.cohort.numbers import NUMBER, WHOLE
from gpuxspace.io.table import TOTAL

_RISING = 10  # So many whole numbers do not rise by chance.


@dataclass(frozen=True, eq=False)
class Key:
    heading: str
    column: pd.Series
    leads: bool  # It stands first, or after row numbers alone.

    @cached_property
    def names(self) -> np.ndarray:
        is_whole = pd.api.types.is_float_dtype(self.column) and (self.column.dropna() % 1 == 0).all()
        return as_names(self.column.map("{:.0f}".format, na_action="ignore") if is_whole else self.column)

    @cached_property
    def stems(self) -> set[str]:
        return set(map(stem, self.distinct))

    @cached_property
    def distinct(self) -> list[str]:
        """In their order. A spreadsheet's total is no name."""
        found = [name for name in dict.fromkeys(self.names) if name]
        return found[:-1] if found and TOTAL.fullmatch(found[-1]) else found

    @property
    def is_unique(self) -> bool:
        """Whether each row has a name of its own."""
        return len(self.distinct) >= len(self.names) - bool(TOTAL.fullmatch(self.names[-1] or "total"))

    @property
    def is_varied(self) -> bool:
        return 2 * len(self.distinct) > len(self.names)

    @cached_property
    def is_whole(self) -> bool:
        return bool(self.distinct) and all(map(WHOLE.fullmatch, self.distinct))

    @property
    def has_decimals(self) -> bool:
        """Whether most are numbers with a fraction, as measurements are."""
        some = self.distinct[:200]
        return 2 * sum(bool(NUMBER.fullmatch(name)) and not WHOLE.fullmatch(name) for name in some) > len(some)

    @property
    def is_row_numbers(self) -> bool:
        """They may also be ids that have lost their heading, so they serve where there is nothing better."""
        return is_nameless(self.heading) and self.is_whole

    @cached_property
    def counts_rows(self) -> bool:
        """Whether it is just the numbers of the rows, from 0 or 1, in any order."""
        if not (self.is_row_numbers and self.is_unique):
            return False
        numbers = np.array(self.distinct, float)
        return bool(numbers.min() <= 1 and np.ptp(numbers) == len(numbers) - 1)

    @cached_property
    def rank(self) -> int:
        """How much its heading and its place say that it holds ids."""
        return max(id_rank(self.heading), SOME_ID if self.leads and self.is_varied else NO_ID)


def keys_of(labels: pd.DataFrame, leading: int = 2) -> list[Key]:
    keys: list[Key] = []
    for position, (heading, column) in enumerate(labels.items()):
        keys.append(Key(str(heading), column, position < leading and all(key.is_row_numbers for key in keys)))
    return keys


def may_be_ids(heading: str, numbers: np.ndarray, leads: bool, sheet_headings: Collection[str] | None) -> bool:
    """Whether a column of numbers must be kept exact until the ids are chosen. Without a sheet, it is None."""
    known = numbers[np.isfinite(numbers)]
    if len(known) == 0 or (known % 1).any():
        return False
    unique = len(np.unique(known)) == len(numbers)
    if id_rank(heading):
        return unique or heading.casefold().endswith("id")
    if leads and (is_nameless(heading) or sheet_headings is not None or rises(known)):
        return unique
    return unique and heading in (sheet_headings or ())


def rises(numbers: np.ndarray) -> bool:
    return len(numbers) >= _RISING and bool((np.diff(numbers) > 0).all())


def is_candidate(heading: str, sheet_headings: Collection[str] | None) -> bool:
    """Whether a column that does not lead is worth a look."""
    return heading in (sheet_headings or ()) or (heading[-1:].isalpha() and id_rank(heading) > NO_ID)
