"""Outputs that appear whole or not at all, and replace only what gpuxspace wrote, and only when asked."""

import os
import re
import shutil
import socket
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from gpuxspace.errors import InputError, listing
from gpuxspace.io.paths import is_zarr, source_file
from gpuxspace.store.outputs import OUTDATED, RUN, Output
from gpuxspace.store.ownership import MANIFEST, Checksums, checksum, entries, listed, unchanged, write_manifest


class Earlier(NamedTuple):
    """What a new output finds in its place."""

    folder: Path
    listed: Checksums
    replaced: list[str]


def writable(path: str | Path, *, folder: bool = True) -> Path:
    target = Path(path).expanduser().resolve()
    if target.exists() and target.is_dir() != folder:
        raise InputError(f"{path} exists and is not a {'folder' if folder else 'file'}")
    nearest = next(place for place in (target if folder else target.parent, *target.parents) if place.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"{path} cannot be written: {nearest} is not a folder that you may write to")
    return target


def check_folder(path: str | Path, overwrite: bool, output: Output, inputs: Iterable[object] = ()) -> Earlier:
    """Called before the work as well, so that nobody waits for a result that cannot be written."""
    target, inputs = writable(path), list(inputs)
    _refuse_inputs(path, [target, *(target / name for name in output.writes)], inputs)
    if not target.exists():
        return Earlier(target, {}, [])
    if not overwrite and any(target.iterdir()):
        raise InputError(f"{path} exists already; give --overwrite to replace it")
    files = listed(target)
    earlier = Earlier(target, files, unchanged(target, files, output.replaces))
    _refuse_inputs(path, [target / name for name in earlier.replaced], inputs)
    trees = (name for name in output.writes if name.endswith("/"))
    within = (tree + name for tree in trees for name in entries(target / tree) if not (target / tree / name).is_dir())
    _refuse_foreign(earlier, [*(name for name in output.writes if not name.endswith("/")), *within])
    return earlier


def check_file(path: str | Path, overwrite: bool, header: str, inputs: Iterable[object] = ()) -> Path:
    """A table is known for an earlier one of its kind by its header."""
    target = writable(path, folder=False)
    _refuse_inputs(path, [target], inputs)
    if target.exists():
        if not overwrite:
            raise InputError(f"{path} exists already; give --overwrite to replace it")
        if not target.is_file() or _beginning(target, len(header)) not in (b"", header.encode()):
            raise InputError(f"{path} is not an earlier output of this command; move it, or name another file")
    return target


def _beginning(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def _refuse_inputs(path: str | Path, written: list[Path], inputs: Iterable[object]) -> None:
    """Links of either kind do not hide an input. One that is no path, such as an array, cannot be hurt."""
    present = [each for each in written if each.exists()]
    for given in (source_file(each) for each in inputs if isinstance(each, str | Path)):
        inside_store = is_zarr(given) and any(each.is_relative_to(given.resolve()) for each in written)
        if inside_store or (given.exists() and any(map(given.samefile, present))):
            raise InputError(f"writing {path} would replace the input {given}; name another output")


def _refuse_foreign(earlier: Earlier, names: Iterable[str]) -> None:
    folder, ours, foreign = earlier.folder, set(earlier.replaced), set()
    for name in names:
        if name not in ours and os.path.lexists(folder / name):
            foreign.add(name)
        for parent in Path(name).parents[:-1]:
            if (folder / parent).is_symlink() or (folder / parent).is_file():
                foreign.add(str(parent))
    if foreign:
        raise InputError(
            f"{folder} holds {listing(sorted(foreign), 5)}, which gpuxspace did not write or which has changed since; "
            "move that away, or name another output"
        )


@contextmanager
def new_folder(path: str | Path, overwrite: bool, output: Output, inputs: Iterable[object] = ()) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `path` if all goes well.

    If anything there must stay, the files arrive one by one, and the one that marks the output as whole comes last.
    """
    inputs = list(inputs)
    earlier = check_folder(path, overwrite, output, inputs)
    target = earlier.folder
    with _staging(target if _must_stay(earlier) else target.parent, target) as staging:
        (fresh := staging / "new").mkdir()
        yield fresh
        written = {name: checksum(fresh / name) for name in entries(fresh) if name != MANIFEST}
        # Another run may have finished there meanwhile, or the user have saved a file.
        earlier = check_folder(path, overwrite or staging.parent == target, output, inputs)
        _refuse_foreign(earlier, written)
        kept = {name: digest for name, digest in earlier.listed.items() if name not in earlier.replaced}
        write_manifest(fresh, {name: kept[name] for name in kept if (target / name).exists()} | written)
        _flush(fresh)
        if _must_stay(earlier):
            _move_in(earlier, fresh, sorted(written, key=output.writes[0].__eq__), staging / "replaced")
        else:
            if target.exists():
                target.rename(staging / "old")
            fresh.rename(target)


def _must_stay(earlier: Earlier) -> bool:
    """Whether the folder itself cannot be swapped for another."""
    target, ours = earlier.folder, {*earlier.replaced, MANIFEST}
    return target.exists() and (
        Path.cwd().is_relative_to(target)
        or target.is_mount()
        or not os.access(target.parent, os.W_OK)
        or any(name not in ours for name in entries(target))
    )


def _move_in(earlier: Earlier, fresh: Path, names: list[str], aside: Path) -> None:
    """At each step the manifest covers our files in the folder, so a kill leaves none that cannot be replaced."""
    target = earlier.folder
    aside.mkdir()
    write_manifest(aside, earlier.listed)
    (aside / MANIFEST).replace(target / MANIFEST)
    leaving = sorted(earlier.replaced, key=lambda name: name not in names[-1:])
    moves = [(target / name, aside / name) for name in (*leaving, MANIFEST)]
    _move_all(moves + [(fresh / name, target / name) for name in (MANIFEST, *names)])
    _prune(target, leaving)


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    """All, or none."""
    with ExitStack() as undo:
        for source, destination in moves:
            destination.parent.mkdir(parents=True, exist_ok=True)
            source.rename(destination)
            undo.callback(destination.rename, source)
        undo.pop_all()


def _prune(folder: Path, gone: list[str]) -> None:
    """Remove the folders that held nothing else."""
    for parent in sorted({parent for name in gone for parent in Path(name).parents[:-1]}, reverse=True):
        with suppress(OSError):
            (folder / parent).rmdir()


def set_aside(folder: Path, inputs: Iterable[object]) -> Path:
    """Move a run's files down into a folder whose name says that they are not current."""
    files = listed(folder)
    names = unchanged(folder, files, lambda name: RUN.replaces(name) and not name.startswith(OUTDATED))
    _refuse_inputs(folder, [folder / name for name in names], inputs)
    _refuse_foreign(Earlier(folder, files, []), [OUTDATED + name for name in names])
    write_manifest(folder, files | {OUTDATED + name: files[name] for name in names})
    _move_all([(folder / name, folder / OUTDATED / name) for name in sorted(names, key=RUN.writes[0].__ne__)])
    _prune(folder, names)
    return folder / OUTDATED


@contextmanager
def new_file(path: str | Path, overwrite: bool, header: str, inputs: Iterable[object] = ()) -> Iterator[Path]:
    target = check_file(path, overwrite, header, inputs)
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
