"""A batch's jobs file, and each job's fingerprint."""

import hashlib
import inspect
import json
import re
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

import gpuxspace
from gpuxspace.errors import InputError, listing
from gpuxspace.io.paths import existing, is_workbook, source_file, worksheet_of
from gpuxspace.runs.analyses import discover
from gpuxspace.runs.clusters import Placement
from gpuxspace.subtypes.settings import Settings

SUMMARY_NAME = "summary.tsv"
READING = ("matrix", "samples", "samples_in", "layer")  # the options that make the Cohort

_PATHS = ("matrix", "samples", "gene_sets")
_LISTS = ("case", "control", "covariate", "adjust", "survival", "k")
_KINDS: dict[str, Any] = {  # Any other is text.
    **dict.fromkeys(("null_draws", "trees", "seed", "threads"), int),
    **dict.fromkeys(("case", "control"), str | int | float),
    "k": str | int,
}
_DEFAULTS = {
    name: parameter.default
    for name, parameter in inspect.signature(discover).parameters.items()
    if parameter.kind is parameter.KEYWORD_ONLY and name not in Placement._fields[2:]
}
_WHOLE_FILE = 64 << 20


class Job(NamedTuple):
    name: str
    options: dict[str, Any]  # `matrix`, and every keyword of `discover` but the cluster's
    settings: Settings

    @property
    def reading(self) -> tuple[Any, ...]:
        """Jobs that agree in this can share one Cohort."""
        hint = self.options["label"] if self._label_guides_reading else None
        return *(self.options[name] for name in READING), hint

    @property
    def _label_guides_reading(self) -> bool:
        return not self.options["samples"] or is_workbook(source_file(self.options["samples"]))

    @property
    def inputs(self) -> list[Path]:
        return [source_file(self.options[name]) for name in _PATHS if self.options[name]]

    def fingerprint(self, digests: dict[str, str]) -> str:
        """Changes with the inputs, the settings or the release, but not with where the job runs."""
        described = {name: value for name, value in self.options.items() if name not in Placement._fields}
        for name in (name for name in _PATHS if described[name]):
            if described[name] not in digests:
                digests[described[name]] = _digest(source_file(described[name])) + worksheet_of(described[name])
            described[name] = digests[described[name]]
        return hashlib.sha256(json.dumps([gpuxspace.__version__, described], sort_keys=True).encode()).hexdigest()


def read_jobs(source: str | Path, defaults: dict[str, Any]) -> list[Job]:
    """Relative paths start at the jobs file. `defaults` apply where a job is silent."""
    path = existing(source)
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, OSError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    entries = document.get("job")
    are_tables = isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)
    if set(document) != {"job"} or not entries or not are_tables:
        raise InputError(f"{path} must hold one [[job]] table for each run, and nothing else")
    jobs: dict[str, Job] = {}
    for number, entry in enumerate(entries, 1):
        try:
            job = _job(entry, defaults, path.resolve().parent)
        except InputError as error:
            raise InputError(f"{path}, job {number}: {error}") from None
        if jobs.setdefault(job.name.casefold(), job) is not job:
            raise InputError(f"{path}, job {number}: the name {job.name!r} is taken by an earlier job")
    return list(jobs.values())


def _job(entry: dict[str, Any], defaults: dict[str, Any], folder: Path) -> Job:
    if unknown := set(entry).difference(_DEFAULTS, ("name", "matrix")):
        raise InputError(f"unknown key {listing(sorted(unknown))}; the keys are name, matrix, {', '.join(_DEFAULTS)}")
    if lacking := [key for key in ("name", "matrix", "label") if key not in entry]:
        raise InputError(f"it lacks {listing(lacking)}")
    for key, value in entry.items():
        items = value if key in _LISTS and isinstance(value, list) else [value]
        if not all(isinstance(item, _KINDS.get(key, str)) for item in items):
            raise InputError(f"{key} cannot be {value!r}")
    options = _DEFAULTS | defaults | entry
    name = options.pop("name")
    if not re.fullmatch(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]{0,99}", name) or name.casefold() == SUMMARY_NAME:
        raise InputError(f"the name {name!r} cannot be a folder's")
    options |= {key: str(folder / Path(options[key]).expanduser()) for key in _PATHS if options[key]}
    settings = Settings.checked(**{key: options[key] for key in inspect.signature(Settings.checked).parameters})
    return Job(name, options, settings)


def _digest(path: Path) -> str:
    """A small file goes by its contents. A large one goes by size and time, since hashing costs as much as a run."""
    digest = hashlib.sha256()
    files = sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]
    try:
        small = sum(file.stat().st_size for file in files) <= _WHOLE_FILE
        for file in files:
            digest.update(str(file.relative_to(path)).encode())
            digest.update(file.read_bytes() if small else f"{file.stat().st_size} {file.stat().st_mtime_ns}".encode())
    except OSError:
        return "unreadable"  # The job itself will say why.
    return digest.hexdigest()
