"""Which axis of a Table holds the samples. It never comes from the shape."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from gpuxspace.cohort.model import find_name
from gpuxspace.errors import InputError, listing
from gpuxspace.io.joining import Join, best_join
from gpuxspace.io.keys import Key
from gpuxspace.io.naming import feature_keys, features_matched, keys_along
from gpuxspace.io.sheets import Sheet
from gpuxspace.io.table import Axis, Table, matching

AXES: tuple[Axis, Axis] = ("rows", "columns")

_SAMPLE_NAME = re.compile(r"TCGA[-.]\w\w[-.]\w{4}.*|GSM\d+|GTEX[-.]\w+[-.].+|[SED]RR\d+|.+\.bam")
_FEATURE_NAME = re.compile(r"ENS[A-Z]*[GT]\d{11}.*|MIMAT\d+|hsa-(miR|mir|let)-.+|cg\d{8}|\d+(_[a-z])?_at|OID\d{5}")
_FEATURE_CORNER = re.compile(r"(gene|probe|feature|transcript)s?([_ .]?(id|name|symbol))?|hugo_symbol|id_ref", re.I)
# Xena heads its column of genes `sample` or `sampleID`, so those say nothing. The last two are FreeSurfer's.
_SAMPLE_CORNER = re.compile(
    r"sample_id|(subject|patient|participant|individual|animal|mouse)[_ .]?id|Measure:\w+|[lr]h\.aparc.*", re.I
)


class Hints(NamedTuple):
    """What the caller knows."""

    samples_in: Axis | None = None
    label: str | None = None
    features: np.ndarray | None = None  # a model's, by all their names
    columns: np.ndarray | None = None  # the same by their own, in order


class Orientation(NamedTuple):
    axis: Axis
    reason: str
    join: Join | None


def other(axis: Axis) -> Axis:
    return "columns" if axis == "rows" else "rows"


def orient(table: Table, sheet: Sheet | None, hints: Hints) -> Orientation:
    axis, reason = hints.samples_in or table.samples_in, "as asked" if hints.samples_in else "by the format"
    if axis is None and hints.features is not None:
        axis, reason = _axis_from_features(table, hints.features), "by the model's features"
    if sheet is None:
        return (
            Orientation(axis, reason, None)
            if axis
            else Orientation(_axis_from_names(table, hints.label), "by their names", None)
        )
    joins = {
        each: join
        for each in AXES
        if axis in (None, each) and (join := best_join(keys_along(table, each), sheet, table.is_bare))
    }
    if not joins:
        raise _nothing_in_common(table, sheet, axis)
    chosen = _better_axis(table, sheet, joins)
    return Orientation(chosen, reason if axis else "by their ids", joins[chosen])


def _axis_from_features(table: Table, wanted: np.ndarray) -> Axis:
    in_rows, in_columns = (max(features_matched(key, wanted) for key in feature_keys(table, axis)) for axis in AXES)
    if in_rows == in_columns > 0:
        raise InputError(
            f"the model's features match both the rows and the columns of {table.source}; "
            "give --samples-in rows or --samples-in columns"
        )
    return "columns" if in_rows > in_columns else "rows"


def _better_axis(table: Table, sheet: Sheet, joins: dict[Axis, Join]) -> Axis:
    """With numbers for names, both axes can match by chance; then only a whole match against a partial one is proof."""

    def proof(axis: Axis) -> tuple[bool, bool, int]:
        join = joins[axis]
        numbered = join.key.counts_rows and axis == "rows"
        return join.matched == len(join.rows) == len(sheet.frame), not numbered, join.merit[1]

    best, *rest = sorted(joins, key=proof, reverse=True)
    if rest and proof(best)[:2] == proof(rest[0])[:2] and 2 * proof(rest[0])[2] > max(proof(best)[2], 2):
        raise InputError(
            f"the ids in {sheet.source} match both the rows and the columns of {table.source}; "
            "give --samples-in rows or --samples-in columns"
        )
    return best


def _nothing_in_common(table: Table, sheet: Sheet, axis: Axis | None) -> InputError:
    def ids(keys: list[Key]) -> str:
        return listing(next((key for key in keys if key.rank and not key.is_row_numbers), keys[0]).names, 3)

    seen = "; ".join(f"its {each} are {ids(keys_along(table, each))}" for each in AXES if axis in (None, each))
    theirs = f"the sheet's ids are {ids(sheet.keys)}" if sheet.frame.size else "the sheet is empty"
    return InputError(f"{table.source} and {sheet.source} have no sample ids in common: {seen}; {theirs}")


def _axis_from_names(table: Table, label: str | None) -> Axis:
    """Without a sheet, only names that mean something settle it."""
    rows, columns = (keys_along(table, axis) for axis in AXES)

    def mostly(pattern: re.Pattern[str], axis: Axis) -> bool:
        keys = [key for key in rows if key.leads] if axis == "rows" else columns
        return any(matching(pattern, key.names[:200]).mean() > 0.5 for key in keys)

    def has_label(*names: Iterable[object]) -> bool:
        return label is not None and any(find_name(label, group) is not None for group in names)

    corners = [key.heading for key in rows if key.leads]
    evidence = (
        (has_label(table.row_labels, table.column_names), has_label(table.column_labels.columns[1:], table.row_names)),
        (mostly(_SAMPLE_NAME, "rows"), mostly(_SAMPLE_NAME, "columns")),
        (mostly(_FEATURE_NAME, "columns"), mostly(_FEATURE_NAME, "rows")),
        (matching(_SAMPLE_CORNER, corners).any(), matching(_FEATURE_CORNER, corners).any()),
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
