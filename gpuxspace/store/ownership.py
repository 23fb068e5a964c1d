"""Which files in a folder gpuxspace provably wrote. No other is ever replaced.

Each output folder has a manifest of its files' checksums, so a file that was edited since counts as the user's.
"""

import hashlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

from gpuxspace.errors import InputError
from gpuxspace.store.unlisted import recognised

MANIFEST = ".gpuxspace-manifest.json"
MANIFEST_VERSION = 1

Checksums = dict[str, str]  # SHA-256, by path within the folder


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def entries(folder: Path) -> Iterator[str]:
    """Each file, link and empty folder, at any depth."""
    for path in folder.rglob("*"):
        if path.is_symlink() or not path.is_dir() or not any(path.iterdir()):
            yield path.relative_to(folder).as_posix()


def listed(folder: Path) -> Checksums:
    """The manifest. Release 0.1.0 wrote none, so there the files are recognised by what they hold."""
    try:
        manifest = json.loads((folder / MANIFEST).read_text("utf-8"))
        version, files = int(manifest["format_version"]), dict(manifest["sha256"])
    except (OSError, ValueError, LookupError, TypeError):
        return {name: checksum(folder / name) for name in recognised(folder) if _is_own_file(folder, name)}
    if version > MANIFEST_VERSION:
        raise InputError(f"{folder} was written by a newer gpuxspace; upgrade, or name another folder")
    return files


def unchanged(folder: Path, files: Checksums, among: Callable[[str], bool]) -> list[str]:
    candidates = (name for name in files if among(name) and _is_own_file(folder, name))
    return [name for name in candidates if checksum(folder / name) == files[name]]


def _is_own_file(folder: Path, name: str) -> bool:
    """A plain file within the folder, to which no link leads."""
    path = folder / name
    return not PurePosixPath(name).is_absolute() and path.is_file() and path.resolve() == path


def write_manifest(folder: Path, files: Checksums) -> None:
    manifest = {"format_version": MANIFEST_VERSION, "sha256": dict(sorted(files.items()))}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n", "utf-8")
