"""What a path that the user gave stands for. `book.xlsx#name` is one worksheet."""

import re
from pathlib import Path

from gpuxspace.errors import InputError

_WORKSHEET = re.compile(r"(.+?\.xls[xm])#(.+)", re.IGNORECASE)


def _parts(source: str | Path) -> tuple[Path, str]:
    path = Path(source).expanduser()
    found = None if path.exists() else _WORKSHEET.fullmatch(path.name)
    return (path.with_name(found[1]), found[2]) if found else (path, "")


def source_file(source: str | Path) -> Path:
    return _parts(source)[0]


def worksheet_of(source: str | Path) -> str:
    return _parts(source)[1]


def existing(source: str | Path) -> Path:
    if not (path := source_file(source)).exists():
        raise InputError(f"{path}: no such file or folder")
    return path


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm")


def is_zarr(path: Path) -> bool:
    return (path / "zarr.json").exists() or (path / ".zgroup").exists()
