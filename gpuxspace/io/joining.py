"""Which of a matrix's labels, and which column of a sheet, are the same samples' ids."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.cohort.headings import NO_ID, PERSON_ID, id_rank, is_nameless
from gpuxspace.cohort.ids import is_patient_of, places_of
from gpuxspace.cohort.model import fold
from gpuxspace.errors import InputError, listing
from gpuxspace.io.keys import Key, keys_of
from gpuxspace.io.sheets import Sheet
from gpuxspace.io.table import Table

_ROWS_PROBED = 50


class Join(NamedTuple):
    key: Key  # the matrix's
    column: Key  # the sheet's
    rows: np.ndarray  # for each sample, its row of the sheet, or -1
    sure: np.ndarray  # whether that is the sample's own row, and no other disagrees; not only its TCGA patient's
    conflicts: list[str]  # ids with several rows that disagree
    rival: "Join | None" = None  # another that is as good, and gives other rows

    @property
    def matched(self) -> int:
        return int((self.rows >= 0).sum())

    @property
    def merit(self) -> tuple[int, int]:
        return int(self.sure.sum()), self.matched - len(self.conflicts)

    @property
    def standing(self) -> tuple[bool, int]:
        return _standing(self.key, self.column)

    def __str__(self) -> str:
        return f"its column {self.column.heading!r} ({self.matched:,} of the matrix's {self.key.heading or 'ids'!r})"


def ids_among_numbers(table: Table, sheet: Sheet) -> list[int]:
    """Where no label tells the rows apart, the columns of numbers that do so with the sheet's ids."""
    if table.samples_in or any(key.is_unique and not key.is_row_numbers for key in keys_of(table.row_labels)):
        return []
    known = [np.array(column.distinct, float) for column in sheet.keys if column.rank and column.is_whole]
    top = np.asarray(table.numbers[:_ROWS_PROBED])
    exact = np.abs(top) < 2**24  # A larger id may have been rounded to another's.
    likely = np.flatnonzero(
        (np.isin(top, np.concatenate([[], *known])).mean(axis=0) > 0.5) & exact.all(axis=0)
    ).tolist()
    names = table.column_names
    unique = (at for at in likely if len(set(top[:, at])) == len(top) and pd.Index(table.numbers[:, at]).is_unique)
    found = [at for at in unique if (names == names[at]).sum() == 1 and names[at] not in table.row_labels]
    found = [at for at in found if not sheet.frame.isin([names[at]]).any(axis=None)]  # That is a sample's column.
    return found if len(top) > 2 and len(found) < len(names) else []


def best_join(keys: list[Key], sheet: Sheet, is_bare: bool) -> Join | None:
    """Row numbers are tried only when no ids match: first the matrix's, then the sheet's, then both.

    Beside an id column they are not tried at all, unless the matrix is a bare array, which has nothing else.
    """
    keys = [key for key in keys if key.leads or key is keys[0] or key.is_unique]
    for numbered in ((False, False), (True, False), (False, True), (True, True)):
        ours, theirs = (
            [key for key in side if key.is_row_numbers == wanted]
            for side, wanted in zip((keys, sheet.keys), numbered, strict=True)
        )
        ours = [key for key in ours if not _yields_to_ids(key, keys)]
        theirs = [column for column in theirs if is_bare or not _yields_to_ids(column, sheet.keys)]
        if joins := _joins([(key, column) for key in ours for column in theirs], sheet):
            return _chosen(joins)
    return None


def _yields_to_ids(key: Key, side: list[Key]) -> bool:
    """Whether these are row numbers beside an id column."""

    def holds_ids(other: Key) -> bool:
        unheaded = key.counts_rows and other.leads and other.is_unique and not other.has_decimals
        return (id_rank(other.heading) >= PERSON_ID and other.is_varied) or unheaded

    return key.is_row_numbers and any(holds_ids(other) for other in side if not other.is_row_numbers)


def _standing(key: Key, column: Key) -> tuple[bool, int]:
    """What the headings say: that they are the same, or else that they are ids'."""
    return fold(key.heading) == fold(column.heading) and not is_nameless(key.heading), key.rank + column.rank


def _joins(pairs: list[tuple[Key, Key]], sheet: Sheet) -> list[Join]:
    found: list[Join] = []
    for key, column in sorted(pairs, key=lambda pair: _standing(*pair), reverse=True):
        if any(join.sure.all() and join.standing > _standing(key, column) for join in found):
            break
        too_few = 2 * len(column.distinct) < max((join.merit[0] for join in found), default=0)
        plainly = key.distinct[:1] and key.distinct[0] in column.distinct
        if too_few or not (plainly or not key.stems.isdisjoint(column.stems)):
            continue
        if (join := _join(key, column, sheet)).matched and not _is_chance(join):
            found.append(join)
    return found


def _join(key: Key, column: Key, sheet: Sheet) -> Join:
    ids, names = key.names.tolist(), column.names.tolist()
    places = places_of(ids, names)
    rows = np.array([found[0] if found else -1 for found in places], int)
    torn = np.array([len(found) > 1 and len(set(sheet.facts[found])) > 1 for found in places], bool)
    by_patient = np.array([is_patient_of(names[row], name) for name, row in zip(ids, rows, strict=True)], bool)
    return Join(key, column, rows, (rows >= 0) & ~torn & ~by_patient, key.names[torn].tolist())


def _is_chance(join: Join) -> bool:
    """Small whole numbers meet by chance: an age equals an id, or rows counted from 0 meet ids counted from 1."""
    if not join.key.is_whole:
        return False
    one_within_the_other = join.matched >= min(len(join.key.distinct), len(join.column.distinct))
    if join.column.rank == NO_ID and not join.standing[0] and not join.column.is_row_numbers:
        return not (one_within_the_other and join.column.is_unique)
    return (join.key.counts_rows or join.column.counts_rows) and not one_within_the_other


def _chosen(joins: list[Join]) -> Join:
    """The one that places most samples, unless another places many of them elsewhere."""
    best = max(joins, key=lambda join: join.merit)
    rivals = [join for join in joins if 2 * join.merit[0] >= best.merit[0] and _differ(join, best)]
    if not rivals:
        return best
    first, second = sorted([best, *rivals], key=lambda join: (join.standing, join.merit), reverse=True)[:2]
    # Many equal texts are better evidence than a heading, and many equal numbers are not.
    by_heading = first.standing > second.standing and (
        first.merit == best.merit or first.standing[0] or best.key.is_whole
    )
    alone_complete = first is best and best.sure.all() and not best.key.is_whole and second.merit < best.merit
    return first if by_heading or alone_complete else first._replace(rival=second)


def _differ(one: Join, other: Join) -> bool:
    return bool((one.sure & other.sure & (one.rows != other.rows)).any())


def aligned(sheet: Sheet, join: Join) -> pd.DataFrame:
    """The sheet's row for each sample."""
    if join.rival is not None:
        raise InputError(
            f"{sheet.source} can be joined by {join}, or by {join.rival}, and they give samples different rows; "
            "give the right column one heading, such as sample_id, in both files, or remove the other"
        )
    if join.conflicts:
        raise InputError(
            f"{sheet.source}: these sample ids are repeated in column {join.column.heading!r}, or fit several of its "
            f"rows, and the rows differ: {listing(join.conflicts)}"
        )
    return sheet.frame.reindex(join.rows).reset_index(drop=True)
