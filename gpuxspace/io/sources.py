"""The matrices that a user gave: one, or several assays by name."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from gpuxspace.cohort.model import Cohort
from gpuxspace.errors import InputError, listing
from gpuxspace.io.paths import source_file, worksheet_of

_NAMED_PATH = re.compile(r"([^=/\\]+)=(.+)", re.DOTALL)


class Source(NamedTuple):
    name: str
    matrix: Any
    is_named: bool  # by the user, and not after its file


def is_path(source: Any) -> bool:
    return isinstance(source, str | Path)


def sources_of(given: Any) -> list[Source]:
    """From a matrix, a mapping of them, a MuData, or a list of `PATH` and `NAME=PATH`."""
    if isinstance(given, Cohort) and given.assays is not None:
        given = {name: given.assay(name) for name in given.assays.names}
    given = getattr(given, "mod", given) if hasattr(given, "obs_names") else given
    if isinstance(given, Mapping) and not hasattr(given, "shape"):
        sources = [Source(str(name).strip(), matrix, True) for name, matrix in given.items()]
    elif isinstance(given, list | tuple) and given and all(map(is_path, given)):
        sources = list(map(_from_path, given))
    else:
        sources = [_from_path(given) if is_path(given) else Source("", given, False)]
    _require_distinct(sources)
    return sources


def paths_of(given: Any) -> list[Path]:
    if isinstance(given, Cohort):
        return list(given.files)
    return [source_file(source.matrix) for source in sources_of(given) if is_path(source.matrix)]


def _from_path(path: str | Path) -> Source:
    """A file whose own name has an equals sign is still that file."""
    if not source_file(path).exists() and (named := _NAMED_PATH.fullmatch(str(path))):
        return Source(named[1].strip(), named[2], True)
    return Source(worksheet_of(path) or source_file(path).absolute().name.lstrip(".").split(".")[0], path, False)


def _require_distinct(sources: list[Source]) -> None:
    if not sources:
        raise InputError("no assay was given")
    if len(sources) == 1:
        return
    if not all(source.name for source in sources):
        raise InputError("each assay needs a name, as in rna=PATH")
    uses = Counter(source.name.casefold() for source in sources)
    if twice := dict.fromkeys(source.name for source in sources if uses[source.name.casefold()] > 1):
        raise InputError(f"the assay {listing(twice)} is named twice; give each its own name, as in rna=PATH")
    names_of_file: dict[tuple[Path, str], list[str]] = {}
    for name, matrix, _ in sources:
        if is_path(matrix):
            names_of_file.setdefault((source_file(matrix).resolve(), worksheet_of(matrix)), []).append(name)
    for (path, _), names in names_of_file.items():
        if len(names) > 1:
            raise InputError(f"{path} is named twice, as the assays {listing(names)}")
