"""Delimited text as a Table: plain tables, GCT and GEO series matrices."""

import csv
import re
from pathlib import Path

import numpy as np
import pandas as pd

from gpuxspace.cohort.layout import NUMBER, Layout, find_layout, open_text, read_head
from gpuxspace.cohort.model import as_names, kept_apart
from gpuxspace.cohort.parsing import MISSING_CELLS, Columns, parse_body
from gpuxspace.cohort.table import GENE_ANNOTATION, Table
from gpuxspace.errors import InputError

MAX_COLUMNS = 2_000_000

_GROUPED = r"[-+]?[1-9]\d{{0,2}}([{0}]\d{{3}})+"  # as in 1,234
# Chromosomes look like numbers until X, and an id column may follow a column of row numbers.
_ALWAYS_TEXT = re.compile(r"chr|chrom|chromosome|strand|(sample|subject|patient)?[_ .]?id", re.IGNORECASE)


def read_text(path: Path, threads: int, *, spool: bool = False) -> Table:
    """With `spool`, the numbers go to an unnamed temporary file, and come back as a memory map."""
    with open_text(path) as stream:
        head = read_head(stream, path)
        gct = _gct_shape(head, path)
        geo = next((i + 1 for i, line in enumerate(head) if line.startswith("!series_matrix_table_begin")), None)
        layout = find_layout(head, path, header_at=2 if gct else geo)
        if len(layout.names) > MAX_COLUMNS:
            raise InputError(f"{path} has {len(layout.names):,} columns; the limit is {MAX_COLUMNS:,}")
        described = gct[3] if gct else _count_text_rows(layout)
        columns = _classify(path, layout._replace(rows=layout.rows[described:]), 1 + gct[2] if gct else None)
        if geo and not any(len(row) == len(layout.names) for row in layout.rows):
            raise InputError(f"{path}: the table is empty; this series keeps its values in supplementary files")
        first = layout.first_row + described
        numbers, text = parse_body(stream, columns, "".join(head[first:]), first, threads, spool=spool)

    names = as_names(layout.names)
    text.columns = pd.Index(kept_apart(names[columns.text]))
    table = Table(str(path), numbers, as_names(text.iloc[:, 0]), names[columns.numeric], names[0], text.iloc[:, 1:])
    table.about_columns = pd.DataFrame({row[0]: np.array(row)[columns.numeric] for row in layout.rows[:described]})
    if geo:
        table.about_columns, table.samples_in = _geo_sheet(head), "columns"
    if gct:
        table.samples_in = "columns"
        if numbers.shape != gct[:2]:
            raise InputError(f"{path} declares {gct[0]:,} × {gct[1]:,} values but holds {numbers.shape}")
    return table


def _gct_shape(head: list[str], path: Path) -> tuple[int, ...] | None:
    """Rows, columns, and the numbers of annotations of each."""
    if len(head) < 3 or not re.fullmatch(r"#1\.[23][\s,;]*", head[0]):
        return None
    counts = tuple(map(int, re.findall(r"\d+", head[1])))
    if len(counts) not in (2, 4):
        raise InputError(f"{path}, line 2: a GCT file gives its numbers of rows and columns here")
    return (*counts, 1, 0)[:4]


def _geo_sheet(head: list[str]) -> pd.DataFrame:
    """A characteristic is written `name: value`, and its line can hold another name for another sample."""
    columns: dict[str, dict[int, str]] = {}
    for key, *cells in csv.reader((line for line in head if line.startswith("!Sample_")), delimiter="\t"):
        for sample, cell in enumerate(cells):
            named = key.startswith("!Sample_characteristics") and ":" in cell
            name, value = cell.split(":", 1) if named else (key.removeprefix("!Sample_"), cell)
            columns.setdefault(name.strip(), {}).setdefault(sample, value.strip())
    return pd.DataFrame(columns).sort_index()


def _count_text_rows(layout: Layout) -> int:
    """Rows of words under the header, such as a diagnosis for each column."""
    for count, row in enumerate(layout.rows[:-1]):
        words = [cell for cell in row[1:] if cell not in MISSING_CELLS]
        if len(row) != len(layout.names) or 2 * len(words) < len(row) - 1 or any(map(NUMBER.fullmatch, words)):
            return count
    return max(0, len(layout.rows) - 1) if layout.rows and any(map(NUMBER.fullmatch, layout.rows[-1][1:])) else 0


def _classify(path: Path, layout: Layout, n_annotations: int | None) -> Columns:
    """A column is text if most of its first values are. A stray word in any other column is an error later."""
    rows = [row for row in layout.rows if len(row) == len(layout.names)]
    cells = list(zip(*rows, strict=True)) or [()] * len(layout.names)

    def is_text(column: int) -> bool:
        if n_annotations is not None or column == 0:
            return column < (n_annotations or 1)
        present = [cell for cell in cells[column] if cell not in MISSING_CELLS]
        words = sum(not NUMBER.fullmatch(cell) for cell in present)
        name = layout.names[column]
        named = _ALWAYS_TEXT.fullmatch(name) or (words and GENE_ANNOTATION.fullmatch(name))
        return 2 * words > len(present) or bool(named)

    text = [column for column in range(len(cells)) if is_text(column)]
    numeric = sorted(set(range(len(cells))).difference(text))
    if not numeric:
        raise InputError(f"{path} has no column of numbers")
    seen = {cell for column in numeric[:2000] for cell in cells[column] if NUMBER.fullmatch(cell)}
    return Columns(path, layout, numeric, text, _decimal_mark(path, layout.delimiter, seen))


def _decimal_mark(path: Path, delimiter: str, cells: set[str]) -> str:
    usual, other = ",." if delimiter == ";" else ".,"
    marked = sorted(cell for cell in cells if other in cell)
    if any(usual in cell for cell in cells) or not marked:
        return usual if any(usual in cell for cell in cells) else "."
    if all(re.fullmatch(_GROUPED.format(other), cell) for cell in marked):
        raise InputError(
            f"{path}: in {marked[0]!r}, {other!r} may be a decimal mark or separate thousands; "
            "save the numbers without thousands separators"
        )
    return other
