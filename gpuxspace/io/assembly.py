"""From a Table and a sheet to a Cohort."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.cohort.headings import are_siblings, id_rank, is_nameless
from gpuxspace.cohort.model import MISSING_WORDS, Cohort, IdKind, as_names, kept_apart, require_unique
from gpuxspace.cohort.numbers import NUMBER
from gpuxspace.errors import InputError, listing
from gpuxspace.io import leftovers, sheets
from gpuxspace.io.joining import Join, aligned, ids_among_numbers
from gpuxspace.io.keys import Key
from gpuxspace.io.long import widened
from gpuxspace.io.naming import feature_key, sample_key
from gpuxspace.io.orientation import Hints, orient, other
from gpuxspace.io.sheets import Sheet
from gpuxspace.io.table import Axis, Table, positions

_SYMBOL = re.compile(r"gene[_ .]?(name|symbol)s?|(hugo[_ .])?symbol", re.IGNORECASE)


class _Named(NamedTuple):
    """A Table, once it is known what names its samples and features."""

    table: Table
    axis: Axis  # of the samples
    reason: str
    join: Join | None
    key: Key | None  # of the samples
    ids: np.ndarray
    features: np.ndarray
    beside: list[str]  # the headings of the other row labels


def assemble(table: Table, sheet: Sheet | None, hints: Hints) -> Cohort:
    named = _named(widened(leftovers.without_empty(table), sheet, hints.label), sheet, hints)
    table, axis, join = named.table, named.axis, named.join
    not_samples = leftovers.not_samples(table, axis, named.ids, None if join is None else join.rows >= 0)
    not_features = leftovers.not_features(table, other(axis), named.features, hints.features)
    if not table.annotated and (axis == "rows" or sheet is None):
        leftovers.refuse_spoilt_columns(table, axis, named.beside, named.ids if axis == "rows" else named.features)
    about = _about_samples(named, sheet)
    ids, features = named.ids[~not_samples], named.features[~not_features]
    _require_named(table, ids, features)
    if axis == "rows":
        values = table.without(not_samples, not_features).numbers
    else:
        by_feature = table.without(not_features, not_samples).numbers
        values = (by_feature[:] if hasattr(by_feature, "chunks") else by_feature).T
    about = sheets.with_numbers(about[~not_samples].set_axis(ids), join.column.heading if join else None)
    notes = _notes(named, not_samples, not_features)
    words = tuple(
        heading for heading in _text_columns(named) if heading not in table.undecided and not id_rank(heading)
    )
    cohort = Cohort(values, ids, kept_apart(features), about, notes, ids_are=_kind_of(named), text_columns=words)
    cohort = replace(cohort, symbols=_symbols(table, other(axis), named.features, ~not_features))
    if join is not None:
        cohort = replace(cohort, sheet_rows=join.rows[~not_samples])
    ids_are_a_column = axis == "rows" and named.key is not None and named.key.heading != table.corner
    return replace(cohort, index=table.row_names[~not_samples]) if ids_are_a_column else cohort


def _named(table: Table, sheet: Sheet | None, hints: Hints) -> _Named:
    table = table.with_numbers([heading for heading in table.undecided if _is_plainly_data(table, heading, sheet)])
    if sheet is not None and hints.samples_in != "columns":  # They beat row numbers, whatever their heading.
        table = table.with_labels(ids_among_numbers(table, sheet))
    axis, reason, join = orient(table, sheet, hints)
    key = join.key if join else sample_key(table, axis, hints.label)
    if axis == "rows":
        table = table.with_numbers(
            [each for each in table.undecided if _is_a_feature(table, each, key, hints.features)]
        )
    ids = positions(table.numbers.shape[axis == "columns"]) if key is None else key.names
    features, features_heading = _feature_names(table, other(axis), hints)
    taken = features_heading if axis == "columns" else key and key.heading
    beside = [heading for heading in map(str, table.row_labels) if heading != taken and not is_nameless(heading)]
    return _Named(table, axis, reason, join, key, ids, features, beside)


def _is_plainly_data(table: Table, heading: str, sheet: Sheet | None) -> bool:
    """Whether a column of numbers is headed like the next, or by one of the sheet's ids."""
    if id_rank(heading) or is_nameless(heading) or heading.isdigit():  # The last may be a file without a header.
        return False
    neighbour = table.column_names[min(table.undecided[heading][0], table.numbers.shape[1] - 1)]
    return are_siblings(heading, neighbour) or (sheet is not None and bool(sheet.frame.isin([heading]).any(axis=None)))


def _is_a_feature(table: Table, heading: str, key: Key | None, wanted: np.ndarray | None) -> bool:
    if wanted is not None and heading and heading in wanted:
        return True
    numbers_rows = Key(heading, table.row_labels[heading], True).is_row_numbers
    return not (id_rank(heading) or numbers_rows or not heading or (key is not None and heading == key.heading))


def _feature_names(table: Table, axis: Axis, hints: Hints) -> tuple[np.ndarray, str | None]:
    """With the heading of the label that holds them. A model names the columns of a bare array."""
    own = table.row_labels if axis == "rows" else table.column_labels
    if own.shape[1] and (key := feature_key(table, axis, hints.features)).distinct:
        return key.names, key.heading
    if not table.is_bare:
        raise InputError(f"{table.source} names its samples but not its features; put the features' names first")
    if (wanted := hints.columns) is not None and len(own) != len(wanted):
        width = f"the model's {len(wanted):,} features, not {len(own):,}"
        raise InputError(f"{table.source} has no names, so it needs {width}")
    return "x" + positions(len(own)) if wanted is None else wanted, None


def _symbols(table: Table, axis: Axis, features: np.ndarray, kept: np.ndarray) -> np.ndarray | None:
    """Gene symbols that stand beside the features' ids, as in a GDC download."""
    beside = table.row_labels if axis == "rows" else table.column_labels
    columns = (as_names(column) for heading, column in beside.items() if _SYMBOL.fullmatch(str(heading)))
    symbols = next((names for names in columns if (names != features).any()), None)
    return None if symbols is None else np.where(np.isin(symbols, MISSING_WORDS), "", symbols)[kept]


def _about_samples(named: _Named, sheet: Sheet | None) -> pd.DataFrame:
    """The sheet's columns, and then the samples' other labels, but for row numbers."""
    own = named.table.row_labels if named.axis == "rows" else named.table.column_labels
    spare = [] if named.key is None else [named.key.heading]
    spare += [""] if "" in own and Key("", own[""], True).is_row_numbers else []
    about = own if named.table.is_bare else sheets.tidy(own.drop(columns=spare, errors="ignore"))
    if sheet is None or named.join is None:
        return about
    _refuse_misread_samples(named.table, named.axis, named.join)
    joined = aligned(sheet, named.join)
    return pd.concat([joined, about.drop(columns=joined.columns, errors="ignore")], axis=1)


def _refuse_misread_samples(table: Table, axis: Axis, join: Join) -> None:
    known = set(join.column.distinct)
    if axis == "columns" and (words := sorted(known.intersection(table.row_labels.columns))):
        raise InputError(f"{table.source}: the columns of these samples hold text, not numbers: {listing(words)}")
    if axis == "rows" and table.corner in known and all(map(NUMBER.fullmatch, table.column_names)):
        raise InputError(f"{table.source} has no header: its first line is the sample {table.corner!r}")


def _require_named(table: Table, ids: np.ndarray, features: np.ndarray) -> None:
    if len(ids) == 0 or len(features) == 0:
        raise InputError(f"{table.source}: the table is empty")
    if "" in ids:
        raise InputError(f"{table.source}: sample {list(ids).index('') + 1} has values but no id")
    require_unique(ids, table.source)


def _text_columns(named: _Named) -> list[str]:
    return named.beside if named.axis == "rows" and not named.table.annotated else []


def _notes(named: _Named, not_samples: np.ndarray, not_features: np.ndarray) -> tuple[str, ...]:
    notes = [*named.table.notes, f"samples are in {named.axis}, {named.reason}"]
    if named.join is not None:
        count = f"{named.join.matched:,} of {(~not_samples).sum():,}"
        notes.append(f"{count} samples are in the sheet's column {named.join.column.heading!r}")
    elif named.key is None and not named.table.is_bare:
        notes.append("no column holds sample ids, so the samples are numbered from 0")
    annotations = named.beside if named.axis == "columns" else []
    if left_out := dict.fromkeys([*annotations, *named.ids[not_samples], *named.features[not_features]]):
        notes.append(f"annotations and totals, neither samples nor features: {listing(left_out)}")
    if text_columns := _text_columns(named):
        notes.append(f"text and id columns, which are not features: {listing(text_columns)}")
    features = named.features[~not_features]
    if len(renamed := (unique := kept_apart(features))[unique != features]):
        notes.append(f"repeated feature names are kept apart: {listing(renamed)}")
    return tuple(notes)


def _kind_of(named: _Named) -> IdKind:
    if named.key is None or named.table.is_bare:
        return "positions"
    return "row numbers" if named.key.is_row_numbers else "names"
