"""What a table holds besides samples and features: empty lines, totals, annotations and text."""

from collections import Counter

import numpy as np

from gpuxspace.cohort.features import match_features
from gpuxspace.cohort.model import as_names, kept_apart
from gpuxspace.cohort.numbers import refuse_spoilt_measurement
from gpuxspace.errors import InputError
from gpuxspace.io.table import FOOTER, GENE_ANNOTATION, SUMMARY, TOTAL, Axis, Table, matching


def without_empty(table: Table) -> Table:
    """Spreadsheets leave rows and columns with no name and no value."""
    if table.is_bare:
        return table
    rows, columns = table.row_names == "", table.column_names == ""
    if not (rows.any() or columns.any()):
        return table
    labelled = np.array([any(as_names(row)) for row in table.row_labels[rows].to_numpy()], bool)
    rows[rows] = np.isnan(table.numbers[np.flatnonzero(rows)]).all(axis=1) & ~labelled
    columns[columns] = np.isnan(table.numbers[:, np.flatnonzero(columns)]).all(axis=0)
    if rows.all() or columns.all():
        raise InputError(f"{table.source}: the table is empty")
    return table.without(rows, columns)


def not_samples(table: Table, axis: Axis, ids: np.ndarray, in_sheet: np.ndarray | None) -> np.ndarray:
    """Whatever a sheet lists is a sample."""
    spare = matching(TOTAL, ids) | matching(FOOTER if axis == "rows" else GENE_ANNOTATION, ids)
    if in_sheet is None:
        return spare if axis == "rows" else _with_text_columns(table, spare, np.ones(len(ids), bool))
    if axis == "columns":
        uses = Counter(ids)  # A heading such as `Call` can follow each sample's.
        spare |= np.array([uses[name] > 2 and name != "" for name in ids], bool)
        spare = _with_text_columns(table, spare & ~in_sheet, in_sheet, certain=in_sheet)
    return spare & ~in_sheet


def not_features(table: Table, axis: Axis, features: np.ndarray, wanted: np.ndarray | None) -> np.ndarray:
    """`axis` holds the features, and `wanted` are a model's."""
    if axis == "rows":
        return matching(SUMMARY, features) | matching(TOTAL, features)
    needed = np.ones(len(features), bool)
    if wanted is not None and table.faults:
        needed = np.isin(np.arange(len(features)), match_features(wanted, kept_apart(features)))
    return _with_text_columns(table, matching(SUMMARY, features), needed)


def _with_text_columns(
    table: Table, spare: np.ndarray, needed: np.ndarray, certain: np.ndarray | None = None
) -> np.ndarray:
    """A word among numbers is an error only where it is needed. A column of words alone is text, unless `certain`."""
    for column, fault in table.faults.items():
        only_words = not fault.has_digits and np.isnan(table.numbers[:, column]).all()
        spare[column] |= not needed[column] or (only_words and (certain is None or not certain[column]))
        if not spare[column]:
            raise fault.error()
    return spare


def refuse_spoilt_columns(table: Table, axis: Axis, headings: list[str], row_names: np.ndarray) -> None:
    """Of the text columns that are about to be left out. `axis` holds the samples."""
    for heading in headings:
        if heading not in table.undecided and not (axis == "columns" and GENE_ANNOTATION.fullmatch(heading)):
            refuse_spoilt_measurement(table.row_labels[heading], f"{table.source}, column {heading!r},", row_names)
