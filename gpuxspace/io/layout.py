"""Work out from a text file's first lines where the table is and how it is written."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TextIO

from gpuxspace.cohort.headings import are_siblings, id_rank, is_nameless
from gpuxspace.cohort.numbers import NUMBER
from gpuxspace.errors import InputError

MAX_LINE = 64 << 20
MAX_PREAMBLE = 10_000  # lines above the header

_DELIMITERS = "\t;,| "  # in order of preference: a decimal comma must lose to the semicolon
_HEAD_LINES, _HEAD_CHARACTERS = 200, 2 << 20
_MAX_LINES_IN_A_CELL = 1000
_OPENING_QUOTE = re.compile(r'(^|[\t;,|] *)"')
_CORNER = re.compile(r"gene|probe|feature|transcript|symbol|protein|name|(?<![a-z])id(?![a-z])", re.IGNORECASE)

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))  # featureCounts lists every exon in one cell.


class Layout(NamedTuple):
    delimiter: str
    names: list[str]  # one for each field of a data row
    first_row: int  # how many lines come before the data
    rows: list[list[str]]  # the first data lines


def read_line(stream: TextIO, path: Path) -> str:
    line = stream.readline(MAX_LINE + 1)
    if len(line) > MAX_LINE:
        raise InputError(f"{path} has a line of more than {MAX_LINE >> 20} MiB, which is the limit")
    return line


def rest_of_cell(text: str, stream: TextIO, path: Path) -> str:
    """The further lines of a quoted cell that is still open where this text ends."""
    lines: list[str] = []
    if '"' in text and text.count('"') % 2 and _OPENING_QUOTE.search(text):
        while len(lines) < _MAX_LINES_IN_A_CELL and (line := read_line(stream, path)):
            lines.append(line)
            if line.count('"') % 2:
                break
    return "".join(lines)


def read_head(stream: TextIO, path: Path) -> list[str]:
    """Enough rows to see the table's shape. The stream is left after them."""
    head: list[str] = []
    filled = size = 0
    while filled < _HEAD_LINES and (size < _HEAD_CHARACTERS or filled < 5) and (line := read_line(stream, path)):
        head.append(line + rest_of_cell(line, stream, path) if _is_content(line) else line)
        filled += _is_content(line)
        size += len(line)
        if "\0" in line:
            raise InputError(f"{path} is not a text table in UTF-8: it holds zero bytes")
        if len(head) - filled > MAX_PREAMBLE or size > 6 * MAX_LINE:
            raise InputError(f"{path} has no table within its first {len(head):,} lines")
    return head


def find_layout(head: Sequence[str], path: Path, *, header_at: int | None = None) -> Layout:
    """The header is the first line that fills most of the table's width; titles and comments do not."""
    delimiter = _delimiter([line for line in head[header_at:] if _is_content(line)], path)
    lines = [next(csv.reader([line.rstrip("\n")], delimiter=delimiter), []) for line in head]
    lines = [[cell.strip() for cell in cells] for cells in lines]
    content = [index for index in range(header_at or 0, len(head)) if _is_content(head[index])]
    width = Counter(len(lines[index]) for index in reversed(content)).most_common(1)[0][0]
    used = max(sum(map(bool, lines[index])) for index in content if len(lines[index]) == width)
    if header_at is None:
        least = max(used // 2, used > 2)
        wide = (i for i in content if len(lines[i]) >= width - 1 and _filled(lines[i]) > least)
        header_at = next((i for i in wide if used > 2 or not _is_title(lines[i])), content[0])
        if _header_is_commented(head, lines, header_at):
            header_at -= 1
    names, rows = lines[header_at], lines[header_at + 1 :]
    names[0] = names[0].lstrip("# ") if head[header_at].startswith("#") else names[0]
    if len(names) == width - 1:
        full = [row for row in rows if len(row) == width]
        names = ["", *names] if _lacks_corner(names, full, path) else [*names, ""]
    while len(names) > width and not names[-1]:
        names.pop()
    return Layout(delimiter, names, header_at + 1, rows)


def _filled(cells: list[str]) -> int:
    """The corner counts, since a header may leave it empty."""
    return 1 + sum(map(bool, cells[1:]))


def _lacks_corner(names: list[str], rows: list[list[str]], path: Path) -> bool:
    """The header is one field short. Either R has left out the corner, or each row ends in a delimiter."""
    if any(row[-1] for row in rows):
        return True
    if is_nameless(names[0]) or id_rank(names[0]):
        return False
    if len(names) > 1 and are_siblings(names[0], names[1]):
        return not all(NUMBER.fullmatch(row[0]) for row in rows) or all(row[0].isdigit() for row in rows)
    if _CORNER.search(names[0]) or (len(names) > 2 and are_siblings(names[1], names[2])):
        return False
    raise InputError(
        f"{path}: the header is one field short, and the last column is empty. Either {names[0]!r} heads the row "
        f"names and each row ends in a delimiter, or it heads the first values, as R writes; "
        "add a delimiter to the end of the header, or to its start"
    )


def _is_content(line: str) -> bool:
    return not line.startswith(("#", "!", "sep=")) and bool(line.strip(_DELIMITERS + '\n"'))


def _is_title(cells: list[str]) -> bool:
    return not any(cells[1:])


def _header_is_commented(head: Sequence[str], lines: list[list[str]], first: int) -> bool:
    """As in `#OTU ID`: a lone full comment line stands above what is plainly data."""
    above = [i for i in range(first) if head[i].startswith("#") and len(lines[i]) == len(lines[first])]
    return above == [first - 1] and all(lines[first - 1][1:]) and any(map(NUMBER.fullmatch, lines[first][1:]))


def _delimiter(lines: list[str], path: Path) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    unquoted = [re.sub(r'"[^"]*"|[\'"]', "", line) for line in lines[:20]]
    for start in range(len(unquoted)):  # A title disagrees with the lines below it.
        header, *rows = unquoted[start : start + 3]
        if {row.count("\t") for row in rows} == {header.count("\t") + 1}:  # R's header, which is one field short
            return "\t"
        with suppress(csv.Error):
            return sniffer.sniff("".join([header, *rows]), _DELIMITERS).delimiter
    raise InputError(f"{path} holds no table with two or more columns" if lines else f"{path} is empty")
