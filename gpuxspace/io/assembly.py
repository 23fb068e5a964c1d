"""From a Table and a sheet to a Cohort: the names, the join, and what is neither sample nor feature."""

from collections import Counter

import numpy as np
import pandas as pd

from gpuxspace.cohort.features import match_features
from gpuxspace.cohort.headings import are_siblings, id_rank, is_nameless
from gpuxspace.cohort.model import Cohort, IdKind, as_names, kept_apart, require_unique
from gpuxspace.cohort.numbers import NUMBER, refuse_spoilt_measurement
from gpuxspace.errors import InputError, listing
from gpuxspace.io import sheets
from gpuxspace.io.joining import Join, aligned, ids_among_numbers
from gpuxspace.io.keys import Key
from gpuxspace.io.long import widened
from gpuxspace.io.naming import feature_key, sample_key
from gpuxspace.io.orientation import Hints, Orientation, orient, other
from gpuxspace.io.sheets import Sheet
from gpuxspace.io.table import FOOTER, GENE_ANNOTATION, SUMMARY, TOTAL, Axis, Table, matching, positions


def assemble(table: Table, sheet: Sheet | None, hints: Hints) -> Cohort:
    table = widened(_without_empty(table), sheet)
    table = table.with_numbers([heading for heading in table.undecided if _is_plainly_data(table, heading, sheet)])
    table, (axis, reason, join) = _oriented(table, sheet, hints)
    key = join.key if join else sample_key(table, axis, hints.label)
    if axis == "rows":
        table = table.with_numbers([heading for heading in table.undecided if _is_a_feature(table, heading, key)])
    ids = positions(table.numbers.shape[axis == "columns"]) if key is None else key.names
    features, names_heading = _feature_names(table, other(axis), hints.features)
    in_sheet = np.zeros(len(ids), bool) if join is None else join.rows >= 0
    notes = [*table.notes, f"samples are in {axis}, {reason}"]

    not_samples, not_features = _spare(table, axis, ids, features, None if join is None else in_sheet, hints.features)
    taken = names_heading if axis == "columns" else key and key.heading
    beside = [str(heading) for heading in table.row_labels if heading != taken and not is_nameless(str(heading))]
    if sheet is not None and join is not None:
        _refuse_misread_samples(table, axis, join)
    if not table.annotated and (axis == "rows" or sheet is None):
        _refuse_spoilt_columns(table, axis, beside, ids if axis == "rows" else features)
    about = _annotations(table, axis, key)
    if sheet is not None and join is not None:
        joined = aligned(sheet, join)
        about = pd.concat([joined, about.drop(columns=joined.columns, errors="ignore")], axis=1)
        count = f"{join.matched:,} of {(~not_samples).sum():,}"
        notes.append(f"{count} samples are in the sheet's column {join.column.heading!r}")
    elif key is None:
        notes.append("no column holds sample ids, so the samples are numbered from 0")
    text_columns = beside if axis == "rows" and not table.annotated else []
    if left_out := [*(beside if axis == "columns" else []), *ids[not_samples], *features[not_features]]:
        notes.append(f"annotations and totals, neither samples nor features: {listing(dict.fromkeys(left_out))}")
    if text_columns:
        notes.append(f"text and id columns, which are not features: {listing(text_columns)}")

    ids, features = ids[~not_samples], features[~not_features]
    _require_named(table, ids, features)
    if len(renamed := (unique := kept_apart(features))[unique != features]):
        notes.append(f"repeated feature names are kept apart: {listing(renamed)}")
    dropped = (not_samples, not_features) if axis == "rows" else (not_features, not_samples)
    values = table.without(*dropped).numbers
    about = sheets.with_numbers(about[~not_samples].set_axis(ids), join.column.heading if join else None)
    words = tuple(heading for heading in text_columns if heading not in table.undecided and not id_rank(heading))
    oriented = values if axis == "rows" else values[:].T
    return Cohort(oriented, ids, unique, about, tuple(notes), ids_are=_kind_of(table, key), text_columns=words)


def _oriented(table: Table, sheet: Sheet | None, hints: Hints) -> tuple[Table, Orientation]:
    """Ids that stand among the numbers, under any heading, still beat row numbers."""
    if sheet is not None and hints.samples_in != "columns":
        table = table.with_labels(ids_among_numbers(table, sheet))
    return table, orient(table, sheet, hints)


def _without_empty(table: Table) -> Table:
    """Spreadsheets leave rows and columns with no name and no value."""
    rows, columns = table.row_names == "", table.column_names == ""
    if not (rows.any() or columns.any()):
        return table
    labelled = np.array([any(as_names(row)) for row in table.row_labels[rows].to_numpy()], bool)
    rows[rows] = np.isnan(table.numbers[np.flatnonzero(rows)]).all(axis=1) & ~labelled
    columns[columns] = np.isnan(table.numbers[:, np.flatnonzero(columns)]).all(axis=0)
    if rows.all() or columns.all():
        raise InputError(f"{table.source}: the table is empty")
    return table.without(rows, columns)


def _is_plainly_data(table: Table, heading: str, sheet: Sheet | None) -> bool:
    """Whether a column of numbers is headed like the next, or by one of the sheet's ids."""
    if id_rank(heading) or is_nameless(heading):
        return False
    neighbour = table.column_names[min(table.undecided[heading][0], table.numbers.shape[1] - 1)]
    if heading.isdigit():  # It may as well be the first id of a file without a header.
        return False
    return are_siblings(heading, neighbour) or (sheet is not None and bool(sheet.frame.isin([heading]).any(axis=None)))


def _is_a_feature(table: Table, heading: str, key: Key | None) -> bool:
    numbers_rows = Key(heading, table.row_labels[heading], True).is_row_numbers
    return not (id_rank(heading) or numbers_rows or not heading or (key is not None and heading == key.heading))


def _feature_names(table: Table, axis: Axis, wanted: np.ndarray | None) -> tuple[np.ndarray, str | None]:
    """With the heading of the label that holds them. A model names the columns of a bare array."""
    own = table.row_labels if axis == "rows" else table.column_labels
    if own.shape[1] and (key := feature_key(table, axis, wanted)).distinct:
        return key.names, key.heading
    if table.column_labels.shape[1]:
        raise InputError(f"{table.source} names its samples but not its features; put the features' names first")
    if wanted is not None and len(own) != len(wanted):
        raise InputError(
            f"{table.source} has no names, so it needs the model's {len(wanted):,} features, not {len(own):,}"
        )
    return "x" + positions(len(own)) if wanted is None else wanted, None


def _spare(
    table: Table,
    axis: Axis,
    ids: np.ndarray,
    features: np.ndarray,
    in_sheet: np.ndarray | None,
    wanted: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """What is not a sample, and what is not a feature. A word is an error only in a column that is one of them."""
    not_samples = matching(TOTAL, ids) | matching(FOOTER if axis == "rows" else GENE_ANNOTATION, ids)
    not_features = matching(SUMMARY, features) | (matching(TOTAL, features) & (axis == "columns"))
    if in_sheet is not None and axis == "columns":  # A heading such as `Detection` can follow each sample's.
        uses = Counter(ids)
        not_samples |= np.array([uses[name] > 2 and name != "" for name in ids], bool)
    needed = np.ones(table.numbers.shape[1], bool)
    if axis == "columns" and in_sheet is not None:
        needed = in_sheet
    elif axis == "rows" and wanted is not None and table.faults:
        needed = np.isin(np.arange(len(features)), match_features(wanted, kept_apart(features)))
    for column, fault in table.faults.items():
        only_words = not fault.has_digits and np.isnan(table.numbers[:, column]).all()
        (not_features if axis == "rows" else not_samples)[column] |= only_words or not needed[column]
    if in_sheet is not None:
        not_samples &= ~in_sheet
    for column, fault in table.faults.items():
        if not (not_features if axis == "rows" else not_samples)[column]:
            raise fault.error()
    return not_samples, not_features


def _refuse_misread_samples(table: Table, axis: Axis, join: Join) -> None:
    known = set(join.column.distinct)
    if axis == "columns" and (words := known.intersection(table.row_labels.columns)):
        raise InputError(
            f"{table.source}: the columns of these samples hold text, not numbers: {listing(sorted(words))}"
        )
    if axis == "rows" and table.corner in known and all(map(NUMBER.fullmatch, table.column_names)):
        raise InputError(f"{table.source} has no header: its first line is the sample {table.corner!r}")


def _refuse_spoilt_columns(table: Table, axis: Axis, headings: list[str], row_names: np.ndarray) -> None:
    for heading in headings:
        if heading not in table.undecided and not (axis == "columns" and GENE_ANNOTATION.fullmatch(heading)):
            refuse_spoilt_measurement(table.row_labels[heading], f"{table.source}, column {heading!r},", row_names)


def _annotations(table: Table, axis: Axis, key: Key | None) -> pd.DataFrame:
    """The samples' other labels, but for row numbers."""
    own = table.row_labels if axis == "rows" else table.column_labels
    spare = [key.heading] if key is not None else []
    spare += [heading for heading in own if heading == "" and Key("", own[heading], True).is_row_numbers]
    return sheets.tidy(own.drop(columns=spare, errors="ignore"))


def _require_named(table: Table, ids: np.ndarray, features: np.ndarray) -> None:
    if len(ids) == 0 or len(features) == 0:
        raise InputError(f"{table.source}: the table is empty")
    if "" in ids:
        raise InputError(f"{table.source}: sample {list(ids).index('') + 1} has values but no id")
    require_unique(ids, table.source)


def _kind_of(table: Table, key: Key | None) -> IdKind:
    if key is None or not table.row_labels.shape[1] + table.column_labels.shape[1]:
        return "positions"
    return "row numbers" if key.is_row_numbers else "names"
