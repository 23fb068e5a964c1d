"""Which label names the features, and which names the samples where there is no sheet to say."""

import numpy as np
import pandas as pd

from gpuxspace.cohort.features import ABSENT, match_features
from gpuxspace.cohort.headings import PERSON_ID, id_rank
from gpuxspace.cohort.model import fold, kept_apart
from gpuxspace.errors import InputError
from gpuxspace.io.keys import Key, keys_of, rises
from gpuxspace.io.table import Axis, Table, labels, positions


def keys_along(table: Table, axis: Axis) -> list[Key]:
    """An array's positions stand in as its row numbers."""
    own, leading = (table.row_labels, table.leading) if axis == "rows" else (table.column_labels, 1)
    return keys_of(own if own.shape[1] else labels(positions(len(own))), leading)


def features_matched(key: Key, wanted: np.ndarray) -> int:
    return int((match_features(wanted, kept_apart(key.names)) != ABSENT).sum())


def feature_keys(table: Table, axis: Axis) -> list[Key]:
    """The candidates, best first. Row numbers and a column of classes name nothing, while anything else does."""
    keys = keys_along(table, axis)
    varied = [key for key in keys if key.is_varied and not key.is_row_numbers]
    if axis == "columns" or table.annotated:  # The format's own names lead, even if they are numbers.
        unnamed = keys[0].counts_rows and varied
        return varied if unnamed else [keys[0], *(key for key in varied if key is not keys[0])]
    words = [key for key in keys if not key.is_row_numbers and not key.has_decimals]
    if not varied and len(words) > 1:  # such as a chromosome and a strand
        joined = pd.Series(list(map(":".join, zip(*(key.names for key in words), strict=True))), dtype=object)
        varied = [key for key in [Key(":".join(key.heading for key in words), joined, True)] if key.is_unique]
    return sorted(varied, key=lambda key: key.has_decimals) or [max(keys, key=lambda key: len(key.distinct))]


def feature_key(table: Table, axis: Axis, wanted: np.ndarray | None) -> Key:
    """For a model, the kind of name that it knows."""
    keys = feature_keys(table, axis)
    return keys[0] if wanted is None or len(keys) == 1 else max(keys, key=lambda key: features_matched(key, wanted))


def sample_key(table: Table, axis: Axis, label: str | None) -> Key | None:
    """None if nothing names the samples."""
    if table.is_bare:
        return None
    keys = keys_along(table, axis)
    if axis == "columns" or (table.annotated and not keys[0].is_row_numbers):
        return keys[0]
    named = [key for key in keys if not key.is_row_numbers and fold(key.heading) != fold(label)]
    headed = sorted((key for key in named if id_rank(key.heading) >= PERSON_ID), key=lambda key: -id_rank(key.heading))
    leading = [key for key in named if key.leads and _leading_names_samples(table, key, key is keys[0])]
    plain = [key for key in headed if key.heading == "sample_id"]
    numbers = [key for key in keys if key.is_row_numbers and key.is_unique]
    unique = next((key for key in (*plain, *leading, *headed) if key.is_unique), None)
    # Ids that are repeated are an error. A later column may just name each sample's patient.
    return unique or next(iter([*(key for key in leading if key is keys[0] or not numbers), *numbers]), None)


def _leading_names_samples(table: Table, key: Key, is_first: bool) -> bool:
    if id_rank(key.heading) or not key.heading:
        return True
    if key.has_decimals or not key.is_varied:
        return False
    if key.heading not in table.undecided or rises(table.undecided[key.heading][1]):
        return True
    if is_first:
        raise InputError(
            f"{table.source}: its first column, {key.heading!r}, may be the sample ids or a measurement; "
            "head it sample_id, or put a column of ids before it"
        )
    return False
