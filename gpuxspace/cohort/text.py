"""Delimited text as a Table: plain tables, GCT and GEO series matrices. pyarrow parses blocks of lines in parallel."""

import csv
import os
import re
import tempfile
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from gpuxspace.cohort.layout import NUMBER, Layout, find_layout, open_text, read_head, read_line
from gpuxspace.cohort.model import MISSING_WORDS, as_names, kept_apart
from gpuxspace.cohort.table import GENE_ANNOTATION, Table
from gpuxspace.device.memory import host_memory, size_text
from gpuxspace.errors import InputError

MAX_COLUMNS = 2_000_000
MAX_ROWS = 20_000_000
MAX_EXPANSION = 250  # A matrix that is 90% zeros compresses about 10 times; nothing but zeros, 1,000 times.

_MISSING = frozenset((*MISSING_WORDS, "None", "-", "#DIV/0!", "#NUM!", "#VALUE!"))
_GROUPED = r"[-+]?[1-9]\d{{0,2}}([{0}]\d{{3}})+"  # as in 1,234
_BLOCK = 8 << 20
_FREE_EXPANSION = 128 << 20  # bytes of text before the ratio counts
_POOL = pa.system_memory_pool()  # The default one keeps what is freed.


class _Columns(NamedTuple):
    path: Path
    layout: Layout
    numeric: list[int]
    text: list[int]  # The first holds the row names.
    decimal: str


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
        blocks = _blocks(stream, path, head[first:], first, len(layout.names))
        numbers, text = (_spool_all if spool else _parse_all)(columns, blocks, threads)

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
        words = [cell for cell in row[1:] if cell not in _MISSING]
        if len(row) != len(layout.names) or 2 * len(words) < len(row) - 1 or any(map(NUMBER.fullmatch, words)):
            return count
    return max(0, len(layout.rows) - 1) if layout.rows and any(map(NUMBER.fullmatch, layout.rows[-1][1:])) else 0


def _classify(path: Path, layout: Layout, n_annotations: int | None) -> _Columns:
    """A column is text if most of its first values are. A stray word in any other column is an error later."""
    rows = [row for row in layout.rows if len(row) == len(layout.names)]
    cells = list(zip(*rows, strict=True)) or [()] * len(layout.names)

    def is_text(column: int) -> bool:
        if n_annotations is not None or column == 0:
            return column < (n_annotations or 1)
        present = [cell for cell in cells[column] if cell not in _MISSING]
        words = sum(not NUMBER.fullmatch(cell) for cell in present)
        # Chromosomes look like numbers until X, and an id column may follow a column of row numbers.
        named = re.fullmatch(
            r"chr|chrom|chromosome|strand|(sample|subject|patient)?[_ .]?id", layout.names[column], re.I
        )
        return 2 * words > len(present) or bool(named or (words and GENE_ANNOTATION.fullmatch(layout.names[column])))

    text = [column for column in range(len(cells)) if is_text(column)]
    numeric = sorted(set(range(len(cells))).difference(text))
    if not numeric:
        raise InputError(f"{path} has no column of numbers")
    seen = {cell for column in numeric[:2000] for cell in cells[column] if NUMBER.fullmatch(cell)}
    return _Columns(path, layout, numeric, text, _decimal_mark(path, layout.delimiter, seen))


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


def _blocks(stream: TextIO, path: Path, head: list[str], line: int, width: int) -> Iterator[tuple[int, bytes]]:
    """Whole lines, with the number of lines before them. A block is long enough to pay for its columns."""
    size, total = min(max(_BLOCK, 2048 * width), 32 * _BLOCK), 0
    start = "".join(head)
    while block := (start + stream.read(size) + read_line(stream, path)).encode():
        yield line, block
        start, total = "", total + len(block)
        line += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
        if line > MAX_ROWS:
            raise InputError(f"{path} has more than {MAX_ROWS:,} rows, which is the limit")
        if (
            total > _FREE_EXPANSION
            and path.is_file()
            and total > MAX_EXPANSION * os.lseek(stream.fileno(), 0, os.SEEK_CUR)
        ):
            raise InputError(f"{path} expands more than {MAX_EXPANSION} times, which is the limit; decompress it first")


def _parse_all(columns: _Columns, blocks: Iterator[tuple[int, bytes]], threads: int) -> tuple[np.ndarray, pd.DataFrame]:
    parts, texts = deque[np.ndarray](), []
    held, available = 0, host_memory()
    for numbers, text in _parse_ahead(columns, blocks, threads):
        parts.append(numbers)
        texts.append(text)
        held += numbers.nbytes + text.nbytes
        if host_memory() < 4 * (min(threads, 8) + 1) * numbers.nbytes:  # Arrow aborts if it runs out.
            raise InputError(
                f"{columns.path} is too large: its first {size_text(held)} fill the {size_text(available)} free"
            )
    if not sum(map(len, parts)):
        raise InputError(f"{columns.path}: the table is empty")
    matrix, filled = np.empty((sum(map(len, parts)), len(columns.numeric)), np.float32), 0
    while parts:  # Each block is freed as soon as it is copied.
        matrix[filled : filled + len(parts[0])] = parts[0]
        filled += len(parts.popleft())
        _POOL.release_unused()
    return matrix, pa.concat_tables(texts).to_pandas()


def _spool_all(columns: _Columns, blocks: Iterator[tuple[int, bytes]], threads: int) -> tuple[np.ndarray, pd.DataFrame]:
    with tempfile.TemporaryFile() as file:
        texts = []
        for numbers, text in _parse_ahead(columns, blocks, threads):
            file.write(numbers.tobytes())
            texts.append(text)
        if not (n_rows := sum(map(len, texts))):
            raise InputError(f"{columns.path}: the table is empty")
        file.flush()
        return np.memmap(file, np.float32, "r", shape=(n_rows, len(columns.numeric))), pa.concat_tables(
            texts
        ).to_pandas()


def _parse_ahead(
    columns: _Columns, blocks: Iterator[tuple[int, bytes]], threads: int
) -> Iterator[tuple[np.ndarray, pa.Table]]:
    with ThreadPoolExecutor(threads) as pool:
        waiting = deque([pool.submit(_parse, columns, *next(blocks, (0, b"\n")))])
        for block in blocks:
            waiting.append(pool.submit(_parse, columns, *block))
            if len(waiting) > min(threads, 8):
                yield waiting.popleft().result()
        yield from (parsed.result() for parsed in waiting)


def _parse(columns: _Columns, line: int, block: bytes) -> tuple[np.ndarray, pa.Table]:
    names = list(map(str, range(len(columns.layout.names))))
    kinds = dict.fromkeys(names, pa.float32()) | {names[column]: pa.string() for column in columns.text}
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(block),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1),
            pyarrow.csv.ParseOptions(
                delimiter=columns.layout.delimiter,
                invalid_row_handler=lambda row: "skip" if _is_remark(row.text) else "error",
            ),
            pyarrow.csv.ConvertOptions(
                column_types=kinds,
                null_values=[spelling for word in _MISSING for spelling in (word, f" {word}", f"{word} ", f" {word} ")],
                decimal_point=columns.decimal,
            ),
            memory_pool=_POOL,
        )
    except pa.ArrowInvalid as error:
        raise _locate_fault(columns, line, block, str(error)) from None
    if table.num_rows == 0:
        return np.empty((0, len(columns.numeric)), np.float32), table.select(columns.text)
    (batch,) = table.select(columns.numeric).combine_chunks().to_batches()
    numbers = np.asarray(batch.to_tensor(null_to_nan=True, row_major=False, memory_pool=_POOL))
    if np.isinf(numbers).any():
        raise _locate_fault(columns, line, block, "a value is infinite")
    return numbers, table.select(columns.text)


def _is_remark(line: str) -> bool:
    return line.startswith(("#", "!")) or not line.strip(' \t,;"')


def _locate_fault(columns: _Columns, first_line: int, block: bytes, reason: str) -> InputError:
    names, delimiter = columns.layout.names, columns.layout.delimiter
    for number, line in enumerate(block.decode().split("\n"), first_line + 1):
        cells = next(csv.reader([line], delimiter=delimiter), [])
        if len(cells) != len(names) and _is_remark(line):
            continue
        place = f"{columns.path}, line {number} (row {cells[0][:60]!r})"
        if len(cells) != len(names):
            return InputError(f"{place} has {len(cells):,} fields, but the header has {len(names):,}")
        for column in columns.numeric:
            if fault := _cell_fault(cells[column].strip(), columns.decimal):
                return InputError(f"{place}, column {names[column]!r}: {cells[column][:60]!r} {fault}")
    return InputError(f"{columns.path}, after line {first_line}: {reason}")


def _cell_fault(cell: str, decimal: str) -> str | None:
    if cell in _MISSING:
        return None
    try:
        value = float(cell if decimal == "." else cell.translate({ord(","): ".", ord("."): "_x"}))
    except ValueError:
        return "is not a number" + (f" with {decimal!r} as its decimal mark" if NUMBER.fullmatch(cell) else "")
    return "is infinite, or too large for float32" if abs(value) > float(np.finfo(np.float32).max) else None
