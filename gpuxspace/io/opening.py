"""Open a text file, compressed or not."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from gpuxspace.errors import InputError


class _Unpacked(io.BufferedIOBase):
    """What a file holds. `fileno` is the file's own, whose position shows the progress."""

    def __init__(self, stored: BinaryIO, unpacked: Any) -> None:
        self.stored, self.unpacked = stored, unpacked

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self.stored.fileno()

    def read(self, size: int | None = -1) -> bytes:
        try:
            return self.unpacked.read(size)
        except (EOFError, MemoryError, OSError):
            raise
        except Exception as error:  # Each codec has a class of its own for damage.
            raise OSError(error) from error

    read1 = read


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """The file's lines, whatever its line ends, with a clear error for anything that stops them being read."""
    from xopen import xopen

    try:
        with (
            path.open("rb") as file,
            # Given no name, xopen goes by the contents: a browser may unpack a download and keep its suffix.
            open(file.fileno(), "rb", closefd=False) as nameless,
            xopen(nameless, "rb", threads=0) as unpacked,
            io.TextIOWrapper(_Unpacked(file, unpacked), "utf-8-sig") as stream,  # type: ignore[type-var]
        ):
            yield stream
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8 (in Excel: CSV UTF-8)") from error
    except MemoryError as error:
        raise InputError(f"{path} is too large for the memory that is free") from error
    except EOFError as error:
        raise InputError(f"{path} is truncated: its compressed data end early; download it again") from error
    except (OSError, csv.Error) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}") from error
