"""Delimited text as a Table: plain tables, GCT, GEO series matrices and Olink's wide export."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from gpuxspace.cohort.headings import is_nameless
from gpuxspace.cohort.model import as_names, kept_apart
from gpuxspace.cohort.numbers import MISSING_CELLS, NUMBER, WHOLE, cmap_nulls, decimal_mark, to_number
from gpuxspace.errors import InputError
from gpuxspace.io import geo
from gpuxspace.io.keys import is_candidate, may_be_ids
from gpuxspace.io.layout import Layout, find_layout, read_head, read_line
from gpuxspace.io.opening import open_text
from gpuxspace.io.parsing import Columns, parse_body
from gpuxspace.io.table import FOOTER, GENE_ANNOTATION, Table

MAX_COLUMNS = 2_000_000

# Chromosomes look like numbers until X, and ids need not be whole numbers.
_ALWAYS_TEXT = re.compile(r"chr|chrom|chromosome|strand|(sample|subject|patient)?[_ .]?id", re.IGNORECASE)
_FOOTER_LINE = re.compile(rf'^"?({FOOTER.pattern})"?[\t;,].*', re.IGNORECASE | re.MULTILINE)


def read_text(
    file: Path,
    threads: int,
    *,
    spool: bool = False,
    sheet_headings: Collection[str] | None = None,
    name: Path | None = None,
) -> Table:
    """With `spool`, the numbers go to an unnamed temporary file, and come back as a memory map.

    `name` is what messages call the file, if it is a copy.
    """
    path = name or file
    with open_text(file) as stream:
        head = read_head(stream, path)
        gct, geo_header = _gct_shape(head, path), geo.header_line(head)
        while gct and len(head) < gct[3] + 8 and (line := read_line(stream, path)):  # past its annotations
            head.append(line)
        layout = find_layout(head, path, header_at=2 if gct else geo_header)
        if len(layout.names) > MAX_COLUMNS:
            raise InputError(f"{path} has {len(layout.names):,} columns; the limit is {MAX_COLUMNS:,}")
        described = gct[3] if gct else _count_text_rows(layout)
        header_rows = [layout.names, *layout.rows[:described]]
        header_rows = header_rows if gct else _with_names_first(header_rows)
        body = layout._replace(names=header_rows[0], rows=layout.rows[described:])
        columns = _classify(path, body, 1 + gct[2] if gct else None, sheet_headings, described > 0 and not gct)
        if geo_header and not any(len(row) == len(layout.names) for row in layout.rows):
            raise InputError(f"{path}: the table is empty; this series keeps its values in supplementary files")
        first = layout.first_row + described
        start = "".join(head[first:])
        numbers, text, faults = parse_body(stream, columns, start, first, threads, spool=spool and not gct)

    text.columns = pd.Index(kept_apart(as_names(body.names)[columns.text]))
    if any(len(row) != len(body.names) for row in header_rows):
        raise InputError(f"{path}: a row of annotations does not have the header's {len(body.names):,} fields")
    above = pd.DataFrame(np.array(header_rows, object)[:, columns.numeric].T, dtype=object)
    above.columns = pd.Index(kept_apart([row[0] for row in header_rows]))
    table = Table(str(path), numbers, text, above, leading=columns.numeric[0], faults=faults)
    if geo_header:
        return replace(table, column_labels=geo.with_sheet(above, head), samples_in="columns", annotated=True)
    return _as_gct(table, gct) if gct else replace(table, undecided=_undecided(text, columns))


def _gct_shape(head: list[str], path: Path) -> tuple[int, ...] | None:
    """Rows, columns, and the numbers of annotations of each."""
    if len(head) < 3 or not re.fullmatch(r"#1\.[23][\s,;]*", head[0]):
        return None
    counts = tuple(map(int, re.findall(r"\d+", head[1])))
    if len(counts) not in (2, 4):
        raise InputError(f"{path}, line 2: a GCT file gives its numbers of rows and columns here")
    return (*counts, 1, 0)[:4]


def _as_gct(table: Table, shape: tuple[int, ...]) -> Table:
    if table.numbers.shape != shape[:2]:
        raise InputError(f"{table.source} declares {shape[0]:,} × {shape[1]:,} values but holds {table.numbers.shape}")
    table.numbers[cmap_nulls(table.numbers)] = np.nan
    above = table.column_labels
    above.iloc[:, 1:] = above.iloc[:, 1:].mask(above.iloc[:, 1:].isin(["-666", "-666.0"]))
    return replace(table, samples_in="columns", annotated=True)


def _count_text_rows(layout: Layout) -> int:
    """Rows of words under the header, such as a diagnosis for each column."""
    for count, row in enumerate(layout.rows[:-1]):
        words = [cell for cell in row[1:] if cell not in MISSING_CELLS]
        if len(row) != len(layout.names) or 2 * len(words) < len(row) - 1 or any(map(NUMBER.fullmatch, words)):
            return count
    return max(0, len(layout.rows) - 1) if layout.rows and any(map(NUMBER.fullmatch, layout.rows[-1][1:])) else 0


def _with_names_first(rows: list[list[str]]) -> list[list[str]]:
    """Of several header rows, the top one may only group the columns, as by panel."""
    named = next((at for at, row in enumerate(rows) if 2 * len(set(row[1:]) - {""}) > len(row) - 1), 0)
    return [rows[named], *rows[:named], *rows[named + 1 :]]


def _classify(
    path: Path, layout: Layout, n_annotations: int | None, sheet_headings: Collection[str] | None, has_footer: bool
) -> Columns:
    """A column is read as text if most of its first values are, or if it may hold ids, which must stay exact."""
    rows = [row for row in layout.rows if len(row) == len(layout.names) and any(row)]
    rows = [row for row in rows if not (has_footer and FOOTER.fullmatch(row[0]))]
    cells = list(zip(*rows, strict=True)) or [()] * len(layout.names)
    after_row_numbers = is_nameless(layout.names[0]) and all(map(WHOLE.fullmatch, cells[0]))

    def is_text(column: int) -> bool:
        if n_annotations is not None or column == 0:
            return column < (n_annotations or 1)
        present, name = [cell for cell in cells[column] if cell not in MISSING_CELLS], layout.names[column]
        words, leads = sum(not NUMBER.fullmatch(cell) for cell in present), column == 1 and after_row_numbers
        if 2 * words > len(present) or _ALWAYS_TEXT.fullmatch(name) or (words and GENE_ANNOTATION.fullmatch(name)):
            return True
        if len(cells) > 2 and (leads or is_candidate(name, sheet_headings)) and all(map(WHOLE.fullmatch, present)):
            return may_be_ids(name, np.array(present, float), leads, sheet_headings)
        return False

    text = [column for column in range(len(cells)) if is_text(column)]
    numeric = sorted(set(range(len(cells))).difference(text))
    if not numeric:
        raise InputError(f"{path} has no column of numbers")
    seen = {cell for column in numeric[:2000] for cell in cells[column] if NUMBER.fullmatch(cell)}
    mark = decimal_mark(seen, "," if layout.delimiter == ";" else ".", path)
    return Columns(path, layout, numeric, text, mark, _FOOTER_LINE if has_footer else None)


def _undecided(text: pd.DataFrame, columns: Columns) -> dict[str, tuple[int, np.ndarray]]:
    """The text columns that hold numbers alone."""
    found = {}
    for column, (heading, cells) in zip(columns.text, text.items(), strict=True):
        numbers = []
        for cell in map(str.strip, cells):
            if (number := np.nan if cell in MISSING_CELLS else to_number(cell, columns.decimal)) is None:
                break
            numbers.append(number)
        else:
            found[str(heading)] = int(np.searchsorted(columns.numeric, column)), np.array(numbers)
    return found
