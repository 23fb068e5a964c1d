"""The body of a text table as numbers. pyarrow parses blocks of lines in parallel."""

import csv
import logging
import os
import tempfile
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from gpuxspace.cohort.layout import NUMBER, Layout, read_line
from gpuxspace.cohort.model import MISSING_WORDS
from gpuxspace.device.memory import host_memory, size_text
from gpuxspace.errors import InputError

MAX_ROWS = 20_000_000
MAX_EXPANSION = 250  # A matrix that is 90% zeros compresses about 10 times; nothing but zeros, 1,000 times.
MISSING_CELLS = frozenset((*MISSING_WORDS, "None", "-", "#DIV/0!", "#NUM!", "#VALUE!"))

_BLOCK, _BLOCK_PER_COLUMN, _MAX_BLOCK = 4 << 20, 3072, 64 << 20  # A block is long enough to pay for its columns.
_MAX_THREADS = 8  # Each holds a block.
_FREE_EXPANSION = 128 << 20  # bytes of text before the ratio counts
_NUMERALS = b"0123456789.,;-|\t\n"

log = logging.getLogger("gpuxspace")

Parsed = tuple[np.ndarray, pa.Table]  # a block's numbers, and its text columns


class Columns(NamedTuple):
    path: Path
    layout: Layout
    numeric: list[int]
    text: list[int]  # The first holds the row names.
    decimal: str


def parse_body(
    stream: TextIO, columns: Columns, start: str, line: int, threads: int, *, spool: bool
) -> tuple[np.ndarray, pd.DataFrame]:
    """The numbers and the text. `start` has been read from the stream already, and `line` lines come before it."""
    texts: list[pa.Table] = []

    def numbers() -> Iterator[np.ndarray]:
        for part, text in _parse_ahead(columns, _blocks(stream, columns, start, line), min(threads, _MAX_THREADS)):
            texts.append(text)
            yield part
        if not any(map(len, texts)):
            raise InputError(f"{columns.path}: the table is empty")

    matrix = _spooled(numbers(), len(columns.numeric)) if spool else _stacked(numbers(), columns.path)
    pa.default_memory_pool().release_unused()
    return matrix, pa.concat_tables(texts).to_pandas()


def _blocks(stream: TextIO, columns: Columns, start: str, line: int) -> Iterator[tuple[int, bytes]]:
    """Whole lines, with the number of lines before them."""
    path, expanded = columns.path, 0
    size = min(max(_BLOCK, _BLOCK_PER_COLUMN * len(columns.layout.names)), _MAX_BLOCK)
    while block := (start + stream.read(size) + read_line(stream, path)).encode():
        yield line, block
        start, expanded = "", expanded + len(block)
        line += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
        if line > MAX_ROWS:
            raise InputError(f"{path} has more than {MAX_ROWS:,} rows, which is the limit")
        if path.is_file():  # A pipe has no position.
            position = os.lseek(stream.fileno(), 0, os.SEEK_CUR)
            log.debug("Reading %s", path.name, extra={"progress": position / path.stat().st_size})
            if expanded > max(_FREE_EXPANSION, MAX_EXPANSION * position):
                raise InputError(f"{path} expands more than {MAX_EXPANSION} times, the limit; decompress it first")


def _parse_ahead(columns: Columns, blocks: Iterator[tuple[int, bytes]], threads: int) -> Iterator[Parsed]:
    with ThreadPoolExecutor(threads) as pool:
        waiting = deque[Future[Parsed]]()
        for block in blocks:
            waiting.append(pool.submit(_parse, columns, *block))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        yield from (parsed.result() for parsed in waiting)


def _stacked(blocks: Iterator[np.ndarray], path: Path) -> np.ndarray:
    matrix, available = np.array(next(blocks), order="C"), host_memory()
    for part in blocks:
        if host_memory() < 4 * (_MAX_THREADS + 1) * part.nbytes:  # Arrow aborts if it runs out.
            held = size_text(matrix.nbytes)
            raise InputError(f"{path} is too large: its first {held} fill the {size_text(available)} free")
        filled = len(matrix)
        matrix.flags.writeable = False  # NumPy would fill the new rows with zeros, while no other thread can run.
        matrix.resize((filled + len(part), part.shape[1]), refcheck=False)  # The system moves pages, and copies none.
        matrix.flags.writeable = True
        matrix[filled:] = part
    return matrix


def _spooled(blocks: Iterator[np.ndarray], width: int) -> np.ndarray:
    with tempfile.TemporaryFile() as file:
        file.writelines(part.tobytes() for part in blocks)
        file.flush()
        return np.memmap(file, np.float32, "r", shape=(file.tell() // (4 * width), width))


def _parse(columns: Columns, line: int, block: bytes) -> Parsed:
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
                column_types=kinds, null_values=_missing_spellings(block), decimal_point=columns.decimal
            ),
        )
    except pa.ArrowInvalid as error:
        raise _locate_fault(columns, line, block, str(error)) from None
    if table.num_rows == 0:
        return np.empty((0, len(columns.numeric)), np.float32), table.select(columns.text)
    (batch,) = table.select(columns.numeric).combine_chunks().to_batches()
    numbers = np.asarray(batch.to_tensor(null_to_nan=True, row_major=False))
    if np.isinf(numbers).any():
        raise _locate_fault(columns, line, block, "a value is infinite")
    return numbers, table.select(columns.text)


def _missing_spellings(block: bytes) -> list[str]:
    """Arrow builds a large index of these for every column, so it gets only those that the block may hold."""
    words = block.translate(None, _NUMERALS)
    padded = (cell for word in MISSING_CELLS for cell in (word, f" {word}", f"{word} ", f" {word} "))
    present = {character for character in set("".join(MISSING_CELLS)) if character.encode() in words}
    letters = {cell: cell.encode().translate(None, _NUMERALS) for cell in padded}
    return [cell for cell, own in letters.items() if present.issuperset(own.decode()) and own in words]


def _is_remark(line: str) -> bool:
    return line.startswith(("#", "!")) or not line.strip(' \t,;"')


def _locate_fault(columns: Columns, first_line: int, block: bytes, reason: str) -> InputError:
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
    if cell in MISSING_CELLS:
        return None
    try:
        value = float(cell if decimal == "." else cell.translate({ord(","): ".", ord("."): "_x"}))
    except ValueError:
        return "is not a number" + (f" with {decimal!r} as its decimal mark" if NUMBER.fullmatch(cell) else "")
    return "is infinite, or too large for float32" if abs(value) > float(np.finfo(np.float32).max) else None
