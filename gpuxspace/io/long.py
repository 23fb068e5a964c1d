"""Long tables, which have a row for each sample and feature, as Olink's and the tidyverse's do."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from gpuxspace.cohort.headings import PERSON_ID, SAMPLE_ID, id_rank
from gpuxspace.cohort.ids import places_of
from gpuxspace.device.memory import require_host_memory
from gpuxspace.errors import InputError, listing
from gpuxspace.io.keys import Key, keys_of
from gpuxspace.io.sheets import Sheet
from gpuxspace.io.table import Table, labels, matching

_FEATURE = re.compile(
    r"(assay|analyte|gene|feature|protein|metabolite|probe|marker|biomarker|taxon|variable)"
    r"([_ .]?(id|name|symbol))?|symbol|olink_?id",
    re.IGNORECASE,
)
_VALUE = re.compile(
    r"npx|value|counts?|expression|abundance|intensity|concentration|conc|tpm|fpkm|level", re.IGNORECASE
)
_MAX_COLUMNS = 50  # of numbers


def widened(table: Table, sheet: Sheet | None, label: str | None) -> Table:
    """A long table with a row for each sample; any other as it is."""
    if table.samples_in or table.numbers.shape[1] > _MAX_COLUMNS or (found := _long_keys(table, sheet, label)) is None:
        return table
    sample, feature = found
    column = _value_column(table, sample, feature)
    if sheet is not None:  # A plate's control samples are measured again on each plate.
        known = dict(zip(sample.distinct, places_of(sample.distinct, _ids_in(sheet, sample)), strict=True))
        repeated = set(sample.names[_repeats(sample, feature)])
        spare = np.array([name in repeated and not known.get(name) for name in sample.names])
        if spare.any():
            return widened(table.without(spare, np.zeros(table.numbers.shape[1], bool)), sheet, label)
    if (repeats := _repeats(sample, feature)).any():
        row = int(repeats.argmax())
        raise InputError(
            f"{table.source} is a long table with several values of {feature.names[row]!r} for the sample "
            f"{sample.names[row]!r}; keep one"
        )
    (rows, ids), (columns, names) = pd.factorize(sample.names), pd.factorize(feature.names)
    require_host_memory(4 * len(ids) * len(names), f"widening {table.source}")
    values = np.full((len(ids), len(names)), np.nan, np.float32)
    values[rows, columns] = table.numbers[:, column]
    sound = [at for at in range(table.numbers.shape[1]) if at != column and at not in table.faults]
    beside = pd.concat(
        [table.row_labels, pd.DataFrame(table.numbers[:, sound], columns=table.column_names[sound])], axis=1
    )
    about = pd.concat(
        [labels(ids, sample.heading), _constant_within(beside.drop(columns=sample.heading), rows)], axis=1
    )
    note = f"a long table: {table.column_names[column]!r} by {sample.heading!r} and {feature.heading!r}"
    return Table(table.source, values, about, labels(names), "rows", annotated=True, notes=[*table.notes, note])


def _long_keys(table: Table, sheet: Sheet | None, label: str | None) -> tuple[Key, Key] | None:
    """The samples' column and the features', if both repeat, and together they tell most rows apart."""
    keys = [key for key in keys_of(table.row_labels) if not key.is_row_numbers and key.heading != label]
    if len(keys) < 2 or any(_names_samples(key) for key in keys):
        return None
    repeating = [key for key in keys if 0 < len(key.distinct) < len(key.names)]
    by_heading = sorted(
        (key for key in repeating if id_rank(key.heading) >= PERSON_ID), key=lambda key: -id_rank(key.heading)
    )
    by_sheet = [key for key in repeating if sheet is not None and not key.is_varied and _ids_in(sheet, key)]
    for sample in (*by_heading, *by_sheet):
        others = [key for key in keys if key is not sample]
        features = [key for key in others if _FEATURE.fullmatch(key.heading)]
        if not features and table.numbers.shape[1] == 1 and len(others) == 1:
            features = others
        if features and _repeats(sample, feature := _readable(features)).mean() < 0.5:
            return sample, feature
    return None


def _names_samples(key: Key) -> bool:
    """A sample with a row of its own makes the table wide, whatever else repeats. A record number does not."""
    is_name = key.leads and not key.is_whole and not _FEATURE.fullmatch(key.heading)
    return (is_name or id_rank(key.heading) == SAMPLE_ID) and key.is_unique


def _ids_in(sheet: Sheet, key: Key) -> list[str]:
    """The sheet's column of ids that shares most with this key, if one shares any."""
    shared = {column: len(key.stems & column.stems) for column in sheet.keys if column.is_varied}
    best = max(shared, key=shared.__getitem__, default=None)
    return best.distinct if best is not None and shared[best] else []


def _repeats(sample: Key, feature: Key) -> np.ndarray:
    return pd.DataFrame({"sample": sample.names, "feature": feature.names}).duplicated().to_numpy()


def _readable(features: list[Key]) -> Key:
    """The name that people read. Where one stands for several, as an assay on two panels does, its id is added."""
    exact = max(features, key=lambda key: len(key.distinct))
    plain = next((key for key in features if not key.heading.casefold().endswith("id")), exact)
    pairs = pd.DataFrame({"name": plain.names, "id": exact.names}, dtype=object)
    shared = (pairs.groupby("name")["id"].transform("nunique") > 1) | (pairs["name"] == "")
    return replace(plain, column=pairs["name"].mask(shared, (pairs["name"] + " " + pairs["id"]).str.strip()))


def _value_column(table: Table, sample: Key, feature: Key) -> int:
    names = table.column_names
    named = np.flatnonzero(matching(_VALUE, names)).tolist()
    found = [at for at in named if names[at].casefold() == "npx"] or named or list(range(len(names)))
    if len(found) > 1:
        raise InputError(
            f"{table.source} is a long table, by {sample.heading!r} and {feature.heading!r}, and its values may be "
            f"any of {listing(names[found])}; head the right column `value`, and no other"
        )
    if found[0] in table.faults:
        raise table.faults[found[0]].error()
    return int(found[0])


def _constant_within(frame: pd.DataFrame, groups: np.ndarray) -> pd.DataFrame:
    """A row for each group, of the columns that describe it."""
    grouped = frame.groupby(groups)
    return grouped.first().loc[:, (grouped.nunique() <= 1).all().to_numpy()].reset_index(drop=True)
