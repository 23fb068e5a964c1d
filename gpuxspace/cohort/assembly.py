"""From a Table and a sheet to a Cohort: which axis holds the samples, and what is neither sample nor feature."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from gpuxspace.cohort import sheets
from gpuxspace.cohort.adjustment import as_numbers
from gpuxspace.cohort.layout import NUMBER
from gpuxspace.cohort.model import MISSING_WORDS, Cohort, as_names, find_name, kept_apart, require_unique
from gpuxspace.cohort.table import GENE_ANNOTATION, SUMMARY, TOTAL, Axis, Table
from gpuxspace.device.team import Array
from gpuxspace.errors import InputError, listing

_SAMPLE_NAME = re.compile(r"TCGA[-.]\w\w[-.]\w{4}.*|GSM\d+|GTEX[-.]\w+[-.].+|[SED]RR\d+|.+\.bam")
_FEATURE_NAME = re.compile(r"ENS[A-Z]*[GT]\d{11}.*|MIMAT\d+|hsa-(miR|mir|let)-.+|cg\d{8}|\d+(_[a-z])?_at")
_FEATURE_CORNER = re.compile(r"(gene|probe|feature|transcript)s?([_ .]?(id|name|symbol))?|hugo_symbol|id_ref", re.I)
# Xena heads its column of genes `sample` or `sampleID`, so those say nothing. The last two are FreeSurfer's.
_SAMPLE_CORNER = re.compile(
    r"sample_id|(subject|patient|participant|individual|animal|mouse)[_ .]?id|Measure:\w+|[lr]h\.aparc.*", re.I
)
_ID_WORD = re.compile(r"(?i:\b(id|no|number|index|patient|subject|sample)\b|_id$)|I[Dd]$")
_ID_COLUMN = re.compile(r"((sample|subject|patient)[_ .]?)?id|sample", re.I)


def assemble(
    table: Table, sheet: pd.DataFrame | None, sheet_name: str, samples_in: Axis | None, label: str | None
) -> Cohort:
    _drop_empty(table)
    axis, found, reason = samples_in or table.samples_in, None, "as asked" if samples_in else "by the format"
    if sheet is not None:
        matched, found = _match(table, sheet, sheet_name, axis)
        axis, reason = matched, reason if axis else "by their ids"
    elif axis is None:
        axis, reason = _axis_from_names(table, label), "by their names"
    if axis == "rows" and sheet is None:
        _skip_row_numbers(table)

    if axis == "rows":
        values, ids, features, about = table.numbers, table.row_names, table.column_names, table.about_rows
        not_samples = _matching(TOTAL, ids)
        not_features = _matching(SUMMARY, features)
    else:
        values, ids, features, about = table.numbers[:].T, table.column_names, table.row_names, table.about_columns
        not_samples = _matching(GENE_ANNOTATION, ids) | _matching(TOTAL, ids)
        not_features = _matching(SUMMARY, features) | _matching(TOTAL, features)
    about = sheets.tidy(about.reindex(range(len(ids))))
    notes = [*table.notes, f"samples are in {axis}, {reason}"]
    if found is not None and sheet is not None:
        not_samples &= found.rows < 0
        _refuse_misread_samples(table, sheet, axis, found)
        joined = sheets.aligned(sheet, found, sheet_name)
        about = pd.concat([joined, about.drop(columns=joined.columns, errors="ignore")], axis=1)
        notes.append(
            f"{found.matched:,} of {(~not_samples).sum():,} samples are in the sheet's column {found.column!r}"
        )
    words = table.about_rows.columns if axis == "columns" else []
    if left_out := [*words, *ids[not_samples], *features[not_features]]:
        notes.append(f"annotations and totals, neither samples nor features: {listing(left_out)}")
    if axis == "rows" and table.about_rows.shape[1]:
        notes.append(f"text columns, which are not features: {listing(table.about_rows.columns)}")

    ids, features = ids[~not_samples], features[~not_features]
    if len(ids) == 0 or len(features) == 0:
        raise InputError(f"{table.source}: the table is empty")
    if "" in ids:
        raise InputError(f"{table.source}: sample {list(ids).index('') + 1} has values but no id")
    require_unique(ids, table.source)
    if (unique := kept_apart(features)) is not features and (renamed := unique[unique != features]).size:
        notes.append(f"repeated feature names are kept apart: {listing(renamed)}")
    about = sheets.with_numbers(about[~not_samples].set_axis(ids), found.column if found else None)
    return Cohort(_without(values, not_samples, not_features), ids, unique, about, tuple(notes))


def _matching(pattern: re.Pattern[str], names: Iterable[str]) -> np.ndarray:
    return np.array([bool(pattern.fullmatch(name)) for name in names], bool)


def _without(values: Array, rows: np.ndarray, columns: np.ndarray) -> Array:
    """A view, with no copy, where only the first or last rows and columns go."""
    for axis, dropped in enumerate((rows, columns)):
        if dropped.any():
            values = values[:] if hasattr(values, "chunks") else values
            kept = np.flatnonzero(~dropped)
            chosen = slice(kept[0], kept[-1] + 1) if kept[-1] - kept[0] == len(kept) - 1 else kept
            values = values[chosen] if axis == 0 else values[:, chosen]
    return values


def _drop_empty(table: Table) -> None:
    """Spreadsheets leave rows and columns with no name and no value."""
    rows, columns = table.row_names == "", table.column_names == ""
    if not (rows.any() or columns.any()):
        return
    rows[rows] = np.isnan(table.numbers[rows]).all(axis=1)
    columns[columns] = np.isnan(table.numbers[:, columns]).all(axis=0)
    if rows.all() or columns.all():
        raise InputError(f"{table.source}: the table is empty")
    table.numbers = _without(table.numbers, rows, columns)
    table.row_names, table.column_names = table.row_names[~rows], table.column_names[~columns]
    about_rows = table.about_rows.reindex(range(len(rows)))[~rows]
    table.about_rows = about_rows.reset_index(drop=True)
    table.about_columns = table.about_columns.reindex(range(len(columns)))[~columns].reset_index(drop=True)


def _match(table: Table, sheet: pd.DataFrame, sheet_name: str, axis: Axis | None) -> tuple[Axis, sheets.Match]:
    across = None if axis == "rows" else sheets.match(table.column_names, sheet)
    down = None if axis == "columns" else _match_rows(table, sheet)
    in_columns, in_rows = (found.matched if found else 0 for found in (across, down))
    if in_columns == in_rows == 0:
        shown = {"columns": table.column_names, "rows": table.row_names}
        seen = "; ".join(f"its {a} are {listing(names, 3)}" for a, names in shown.items() if axis in (None, a))
        raise InputError(
            f"{table.source} and {sheet_name} have no sample ids in common: {seen}; "
            f"the sheet's ids begin {listing(sheet.iloc[:3, 0])}"
        )
    # With numbers for names, both axes can match by chance; then only a whole match against a partial one is proof.
    whole = (in_columns == len(table.column_names) == len(sheet), in_rows == len(table.row_names) == len(sheet))
    if in_columns and in_rows and whole[0] == whole[1] and min(in_columns, in_rows) > 1:
        raise InputError(
            f"the ids in {sheet_name} match both the rows and the columns of {table.source}; "
            "give --samples-in rows or --samples-in columns"
        )
    chosen = across if (whole[0], in_columns) > (whole[1], in_rows) else down
    assert chosen is not None
    return "columns" if chosen is across else "rows", chosen


def _match_rows(table: Table, sheet: pd.DataFrame) -> sheets.Match:
    """The ids are usually the first column, but a table saved with its row numbers has them further on."""
    best = sheets.match(table.row_names, sheet)
    if best.matched == len(table.row_names) and not _are_row_numbers(table):
        return best
    for name in list(table.about_rows.columns):
        names = as_names(table.about_rows[name])
        if len(set(names)) == len(names) and (found := sheets.match(names, sheet)).matched >= max(best.matched, 2):
            _take_row_names(table, name)
            return found
    return best


def _are_row_numbers(table: Table) -> bool:
    numbers = np.arange(len(table.row_names))
    return any((table.row_names == (numbers + first).astype(str)).all() for first in (0, 1))


def _skip_row_numbers(table: Table) -> None:
    named = [name for name in table.about_rows.columns if _ID_COLUMN.fullmatch(name)]
    if named and not _ID_COLUMN.fullmatch(table.corner) and (_are_row_numbers(table) or "sample_id" in named):
        _take_row_names(table, "sample_id" if "sample_id" in named else named[0])


def _take_row_names(table: Table, name: str) -> None:
    first = table.row_names if table.corner and not _are_row_numbers(table) else None
    table.row_names, table.about_rows = as_names(table.about_rows[name]), table.about_rows.drop(columns=name)
    is_id = first is None or _ID_WORD.search(table.corner)
    numbers = None if is_id else as_numbers(pd.Series(first).replace(MISSING_WORDS, None))
    if numbers is not None:  # It was a feature all along.
        table.numbers = np.column_stack([numbers.astype(np.float32), table.numbers])
        table.column_names = np.r_[[table.corner], table.column_names]
    elif first is not None:
        table.about_rows[table.corner] = first
    table.corner = name


def _refuse_misread_samples(table: Table, sheet: pd.DataFrame, axis: Axis, found: sheets.Match) -> None:
    known = set(as_names(sheet[found.column])) - {""}
    if axis == "columns" and (words := known.intersection(table.about_rows.columns)):
        raise InputError(f"{table.source}: the columns of these samples hold text, not numbers: {listing(words)}")
    if axis == "columns" and table.corner in known:
        raise InputError(
            f"{table.source}: its first column is the sample {table.corner!r}; put the feature names first"
        )
    if axis == "rows" and table.corner in known and all(map(NUMBER.fullmatch, table.column_names)):
        raise InputError(f"{table.source} has no header: its first line is the sample {table.corner!r}")


def _axis_from_names(table: Table, label: str | None) -> Axis:
    """Without a sheet, only names that mean something settle it."""

    def mostly(pattern: re.Pattern[str], names: np.ndarray) -> bool:
        return bool(_matching(pattern, names[:200]).mean() > 0.5)

    def has_label(*names: Iterable[object]) -> bool:
        return label is not None and any(find_name(label, group) is not None for group in names)

    rows, columns = table.row_names, table.column_names
    evidence = (
        (has_label(table.about_rows.columns, columns, [table.corner]), has_label(table.about_columns.columns, rows)),
        (mostly(_SAMPLE_NAME, rows), mostly(_SAMPLE_NAME, columns)),
        (mostly(_FEATURE_NAME, columns), mostly(_FEATURE_NAME, rows)),
        (bool(_SAMPLE_CORNER.fullmatch(table.corner)), bool(_FEATURE_CORNER.fullmatch(table.corner))),
    )
    for in_rows, in_columns in evidence:
        if in_rows != in_columns:
            return "rows" if in_rows else "columns"
    if label is not None and not any(evidence[0]):
        raise InputError(f"{table.source} has no column {label!r}; if the labels are in another file, give --samples")
    raise InputError(
        f"nothing in {table.source} says whether samples are its rows or its columns; "
        "give a sample sheet, --samples-in rows or --samples-in columns"
    )
