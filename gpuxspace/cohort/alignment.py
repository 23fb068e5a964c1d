"""A value for each sample, given from Python, in the cohort's order."""

from typing import Any

import numpy as np
import pandas as pd

from gpuxspace.cohort.headings import is_nameless
from gpuxspace.cohort.ids import places_of
from gpuxspace.cohort.model import IdKind, as_names
from gpuxspace.device.devices import to_host
from gpuxspace.errors import InputError, listing

Places = list[list[int]]  # for each sample, its places in a Series

_IN_ORDER = "to take the values in order, give .to_numpy()"


def kind_of(index: pd.Index) -> IdKind:
    numbered = pd.api.types.is_integer_dtype(index) and is_nameless(str(index.name or ""))
    return "row numbers" if numbered else "names"


def in_cohort_order(
    ids: np.ndarray, ids_are: IdKind, given: Any, role: str, index: np.ndarray | None = None
) -> pd.Series:
    """A Series is joined by its index if both sides have ids. `index` is the matrix's own, if that is not the ids."""
    if isinstance(given, pd.DataFrame) and given.shape[1] == 1:
        given = given.iloc[:, 0]
    name = getattr(given, "name", None) or role
    if isinstance(given, pd.Series) and (places := _places(ids, ids_are, index, given.index, role)) is not None:
        return _taken(given, places, ids, role).rename(name)
    values = np.asarray(to_host(given))
    values = values[:, 0] if values.ndim == 2 and values.shape[1] == 1 else values
    if values.shape != ids.shape:
        raise InputError(f"there are {len(ids):,} samples, but {role} has shape {values.shape}")
    return pd.Series(values, name=name)


def _places(ids: np.ndarray, ids_are: IdKind, own: np.ndarray | None, index: pd.Index, role: str) -> Places | None:
    """None if the values go in order: the index is the matrix's, or one side has no ids."""
    keys, own = as_names(index), own if own is not None and len(own) == len(ids) else None
    if ids_are == "positions" or np.array_equal(keys, ids) or (own is not None and np.array_equal(keys, own)):
        return None
    places = places_of(ids.tolist(), keys.tolist())
    if kind_of(index) == "row numbers":
        return places if _numbers_are_ids(places, ids, ids_are, own, index, role) else None
    if ids_are == "row numbers" and len(keys) == len(ids) and 2 * sum(map(bool, places)) <= len(ids):
        return None
    if not any(places) and own is not None:
        places = places_of(own.tolist(), keys.tolist())
    if not any(places):
        raise InputError(
            f"the index of {role} ({listing(keys, 3)}) has none of the sample ids ({listing(ids, 3)}); {_IN_ORDER}"
        )
    return places


def _numbers_are_ids(
    places: Places, ids: np.ndarray, ids_are: IdKind, own: np.ndarray | None, index: pd.Index, role: str
) -> bool:
    """An index of whole numbers without a name may be ids, or what sorting and filtering left of row numbers."""
    found, as_long = sum(map(bool, places)), len(index) == len(ids)
    from_zero = np.array_equal(np.sort(index), np.arange(len(index)))
    unnumbered = ids_are == "row numbers" and ids.tolist() == list(map(str, range(len(ids))))
    if own is None or set(own) != set(as_names(index)):
        if 2 * found <= min(len(ids), len(index)) or (as_long and found < len(ids) and (from_zero or unnumbered)):
            return False
        same_ids = as_long and found == len(ids) and not from_zero
        if same_ids or (ids_are == "row numbers" and not as_long):
            return True
    raise InputError(
        f"the index of {role} is numbers without a name, so it could be matched by number or by position; to match it "
        f"with the sample ids, give .rename_axis('id'), or {_IN_ORDER}"
    )


def _taken(given: pd.Series, places: Places, ids: np.ndarray, role: str) -> pd.Series:
    """A sample that it lacks gets a missing value."""
    if torn := [ids[at] for at, rows in enumerate(places) if rows[1:] and given.iloc[rows].nunique(dropna=False) > 1]:
        raise InputError(f"{role} has several values for {listing(torn)}")
    return given.reset_index(drop=True).reindex([rows[0] if rows else -1 for rows in places]).reset_index(drop=True)
