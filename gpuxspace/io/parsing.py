"""The body of a text table as numbers. pyarrow parses blocks of lines in parallel."""

import csv
import io
import logging
import os
import re
import stat
import tempfile
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from gpuxspace.cohort.numbers import MISSING_CELLS, NUMBER, to_number
from gpuxspace.device.memory import host_memory, size_text
from gpuxspace.errors import InputError
from gpuxspace.io.layout import Layout, read_line, rest_of_cell
from gpuxspace.io.table import Fault

MAX_ROWS = 20_000_000
MAX_EXPANSION = 250  # A matrix that is 90% zeros compresses about 10 times; nothing but zeros, 1,000 times.

_BLOCK, _BLOCK_PER_COLUMN, _MAX_BLOCK = 4 << 20, 3072, 64 << 20  # A block is long enough to pay for its columns.
_MAX_THREADS = 8  # Each holds a block.
_FREE_EXPANSION = 128 << 20  # bytes of text before the ratio counts
_MAX_FAULTY = 32  # columns of a block
_NUMERALS = b"0123456789.,;-|\t\n"

log = logging.getLogger("gpuxspace")

Faults = dict[int, Fault]  # by column of the numbers
Parsed = tuple[np.ndarray, pa.Table, Faults]  # a block's numbers, and its text columns


class Columns(NamedTuple):
    path: Path
    layout: Layout
    numeric: list[int]
    text: list[int]  # The first column is among them.
    decimal: str
    footer: re.Pattern[str] | None = None  # lines to pass over


def parse_body(
    stream: TextIO, columns: Columns, start: str, line: int, threads: int, *, spool: bool
) -> tuple[np.ndarray, pd.DataFrame, Faults]:
    """The numbers and the text. `start` has been read from the stream already, and `line` lines come before it.

    A word among numbers is missing, and a fault of its column, which may turn out to be neither sample nor feature.
    """
    texts: list[pa.Table] = []
    faults: Faults = {}

    def numbers() -> Iterator[np.ndarray]:
        blocks = _blocks(stream, columns, start, line)
        for part, text, found in _parse_ahead(columns, blocks, min(threads, _MAX_THREADS)):
            texts.append(text)
            faults.update(
                {
                    at: fault
                    for at, fault in found.items()
                    if at not in faults or fault.has_digits > faults[at].has_digits
                }
            )
            if len(faults) > _MAX_FAULTY:
                raise next(iter(faults.values())).error()
            yield part
        if not any(map(len, texts)):
            raise InputError(f"{columns.path}: the table is empty")

    matrix = _spooled(numbers(), len(columns.numeric)) if spool else _stacked(numbers(), columns.path)
    pa.default_memory_pool().release_unused()
    return matrix, pa.concat_tables(texts).to_pandas(), faults


def _blocks(stream: TextIO, columns: Columns, start: str, line: int) -> Iterator[tuple[int, bytes]]:
    """Whole lines, with the number of lines before them."""
    path, expanded = columns.path, 0
    size = min(max(_BLOCK, _BLOCK_PER_COLUMN * len(columns.layout.names)), _MAX_BLOCK)
    while text := start + stream.read(size) + read_line(stream, path):
        text += rest_of_cell(text, stream, path)
        block = (text if columns.footer is None else columns.footer.sub("", text)).encode() or b"\n"
        yield line, block
        start, expanded = "", expanded + len(block)
        line += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
        if line > MAX_ROWS:
            raise InputError(f"{path} has more than {MAX_ROWS:,} rows, which is the limit")
        if stat.S_ISREG((status := os.fstat(stream.fileno())).st_mode):  # A pipe has no position.
            position = os.lseek(stream.fileno(), 0, os.SEEK_CUR)
            log.debug("Reading %s", path.name, extra={"progress": position / status.st_size})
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
    table, worded = _read_block(columns, line, block)
    if table.num_rows == 0:
        return np.empty((0, len(columns.numeric)), np.float32), table.select(columns.text), {}
    has_digits = {}
    for column in worded:
        cells = [cell.strip() for cell in table.column(column).to_pylist()]
        has_digits[columns.numeric.index(column)] = any(re.search(r"\d", cell) for cell in set(cells) - MISSING_CELLS)
        converted = pa.array([to_number(cell, columns.decimal) for cell in cells], pa.float32())
        table = table.set_column(column, str(column), converted)
    (batch,) = table.select(columns.numeric).combine_chunks().to_batches()
    numbers = np.asarray(batch.to_tensor(null_to_nan=True, row_major=False))
    faults = {}
    for at, digits in (
        has_digits | dict.fromkeys(np.flatnonzero(np.isinf(numbers).any(axis=0)).tolist(), True)
    ).items():
        alone = columns._replace(numeric=[columns.numeric[at]])
        faults[at] = Fault(partial(_locate_fault, alone, line, block, "a value is no number"), digits)
    return numbers, table.select(columns.text), faults


def _read_block(columns: Columns, line: int, block: bytes) -> tuple[pa.Table, list[int]]:
    """The block, and those of its numeric columns that had to be read as text."""
    names = list(map(str, range(len(columns.layout.names))))
    reading = pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1)
    parsing = pyarrow.csv.ParseOptions(
        delimiter=columns.layout.delimiter,
        newlines_in_values=b'"' in block,
        invalid_row_handler=lambda row: "skip" if _is_remark(row.text) else "error",
    )
    missing, worded = _missing_spellings(block), list[int]()
    while True:
        kinds = dict.fromkeys(names, pa.float32()) | {names[column]: pa.string() for column in columns.text + worded}
        converting = pyarrow.csv.ConvertOptions(column_types=kinds, null_values=missing, decimal_point=columns.decimal)
        try:
            return pyarrow.csv.read_csv(pa.py_buffer(block), reading, parsing, converting), worded
        except pa.ArrowInvalid as error:
            found = re.match(r"In CSV column #(\d+)", str(error))
            if not found or len(worded) == _MAX_FAULTY:
                raise _locate_fault(columns, line, block, str(error)) from None
            worded.append(int(found[1]))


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
    reader = csv.reader(io.StringIO(block.decode()), delimiter=delimiter)
    for cells in reader:
        if len(cells) != len(names) and _is_remark(delimiter.join(cells)):
            continue
        number = first_line + reader.line_num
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
    if (value := to_number(cell, decimal)) is None:
        return "is not a number" + (f" with {decimal!r} as its decimal mark" if NUMBER.fullmatch(cell) else "")
    return "is infinite, or too large for float32" if abs(value) > float(np.finfo(np.float32).max) else None
