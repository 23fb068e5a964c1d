"""A value for each sample, given from Python, in the cohort's order."""

from typing import Any

import numpy as np
import pandas as pd

from gpuxspace.cohort.headings import is_nameless
from gpuxspace.cohort.ids import places_of
from gpuxspace.cohort.model import IdKind, as_names
from gpuxspace.device.devices import to_host
from gpuxspace.errors import InputError, listing

_IN_ORDER = "to take the values in order, give .to_numpy()"


def kind_of(index: pd.Index) -> IdKind:
    numbered = pd.api.types.is_integer_dtype(index) and is_nameless(str(index.name or ""))
    return "row numbers" if numbered else "names"


def in_cohort_order(
    ids: np.ndarray, ids_are: IdKind, given: Any, role: str, aliases: pd.DataFrame | None = None
) -> pd.Series:
    """A Series is joined by its index if both sides have ids. `aliases` may hold other names for the same samples."""
    if isinstance(given, pd.DataFrame) and given.shape[1] == 1:
        given = given.iloc[:, 0]
    name = getattr(given, "name", None) or role
    if isinstance(given, pd.Series) and ids_are != "positions":
        keys = as_names(given.index)
        others = () if aliases is None else (as_names(column) for _, column in aliases.items())
        if not np.array_equal(keys, ids) and (joined := _joined(ids, ids_are, given, keys, role)) is not None:
            return joined.rename(name)
        named = ids_are == kind_of(given.index) == "names"
        if named and not np.array_equal(keys, ids) and not any(np.array_equal(keys, other) for other in others):
            raise InputError(
                f"the index of {role} ({listing(keys, 3)}) has none of the sample ids ({listing(ids, 3)}); {_IN_ORDER}"
            )
    values = np.asarray(to_host(given))
    values = values[:, 0] if values.ndim == 2 and values.shape[1] == 1 else values
    if values.shape != ids.shape:
        raise InputError(f"there are {len(ids):,} samples, but {role} has shape {values.shape}")
    return pd.Series(values, name=name)


def _joined(ids: np.ndarray, ids_are: IdKind, given: pd.Series, keys: np.ndarray, role: str) -> pd.Series | None:
    """None if the index does not name these samples. A sample that it lacks gets a missing value."""
    places = places_of(ids.tolist(), keys.tolist())
    found = sum(map(bool, places))
    if kind_of(given.index) == "row numbers":
        counts_from_zero = np.array_equal(np.sort(given.index), np.arange(len(ids)))
        if counts_from_zero and found == len(ids):
            raise InputError(
                f"{role} has the matrix's row numbers in another order, so it could be matched by number or by "
                f"position; to match by number, reindex it, or {_IN_ORDER}"
            )
        if counts_from_zero or 2 * found <= min(len(ids), len(keys)):
            return None
    elif ids_are == "row numbers" and found < len(ids) == len(keys):
        return None
    if not found:
        return None
    if unsure := [ids[at] for at, rows in enumerate(places) if rows[1:] and given.iloc[rows].nunique(dropna=False) > 1]:
        raise InputError(f"{role} has several values for {listing(unsure)}")
    return given.reset_index(drop=True).reindex([rows[0] if rows else -1 for rows in places]).reset_index(drop=True)
