"""Outputs that appear whole or not at all, and never replace anything unasked."""

import os
import re
import shutil
import socket
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuxspace.errors import InputError


def check_target(path: str | Path, overwrite: bool, *, folder: bool = True) -> Path:
    """Called before the work as well, so that nobody waits for a result that cannot be written."""
    target = Path(path).expanduser().resolve()
    if target.exists() and target.is_dir() != folder:
        raise InputError(f"{path} exists and is not a {'folder' if folder else 'file'}")
    if target.exists() and not overwrite and (not folder or any(target.iterdir())):
        raise InputError(f"{path} exists already; give --overwrite to replace it")
    nearest = next(place for place in (target if folder else target.parent, *target.parents) if place.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"{path} cannot be written: {nearest} is not a folder that you may write to")
    return target


@contextmanager
def new_folder(path: str | Path, overwrite: bool, ours: Collection[str]) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `path` if all goes well.

    `ours` names what this kind of output may hold, the entry that marks it as whole first. Anything else in an
    existing folder is the user's and stays; our entries then arrive one by one, the marker last.
    """
    target = check_target(path, overwrite)
    in_place = target.exists() and (
        any(entry.name not in ours for entry in target.iterdir())
        or Path.cwd().is_relative_to(target)
        or target.is_mount()
        or not os.access(target.parent, os.W_OK)
    )
    with _staging(target if in_place else target.parent, target) as staging:
        (fresh := staging / "new").mkdir()
        yield fresh
        _flush(fresh)
        if in_place:
            for name in (name for name in ours if (target / name).exists()):
                (target / name).rename(staging / name)
            for name in (name for name in reversed(list(ours)) if (fresh / name).exists()):
                (fresh / name).rename(target / name)
        else:
            if check_target(path, overwrite).exists():  # Another run may have finished there meanwhile.
                target.rename(staging / "old")
            fresh.rename(target)


@contextmanager
def new_file(path: str | Path, overwrite: bool) -> Iterator[Path]:
    target = check_target(path, overwrite, folder=False)
    with _staging(target.parent, target) as staging:
        yield staging / target.name
        _flush(staging)
        (staging / target.name).replace(target)


@contextmanager
def _staging(parent: Path, target: Path) -> Iterator[Path]:
    parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{target.name[:100]}.partial-{socket.gethostname()}-"
    for entry in parent.iterdir():
        if (owner := re.fullmatch(re.escape(prefix) + r"(\d+)-\w+", entry.name)) and not _is_running(int(owner[1])):
            _clear(entry, target)
    (staging := parent / f"{prefix}{os.getpid()}-{os.urandom(4).hex()}").mkdir()
    try:
        yield staging
    finally:
        _clear(staging, target)


def _clear(staging: Path, target: Path) -> None:
    between_renames = (staging / "old").is_dir() and (staging / "new").is_dir()
    if between_renames and not target.exists():
        (staging / "old").rename(target)
    shutil.rmtree(staging, ignore_errors=True)


def _is_running(process: int) -> bool:
    import psutil

    return bool(psutil.pid_exists(process))


def _flush(folder: Path) -> None:
    """A rename must not reach the disk before the contents do."""
    for file in filter(Path.is_file, folder.rglob("*")):
        with file.open("rb+") as stream:
            os.fsync(stream.fileno())
