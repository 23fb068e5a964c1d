"""A batch's jobs file, and each job's fingerprint."""

import hashlib
import json
import re
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

import gpuxspace
from gpuxspace.batches.schema import JOB_OPTIONS, check_entry
from gpuxspace.cohort.assays import UNNAMED
from gpuxspace.errors import InputError
from gpuxspace.io.paths import existing, is_workbook, source_file, worksheet_of
from gpuxspace.io.sources import sources_of
from gpuxspace.options import Hardware, Reading, Settings, chosen, options_in

SUMMARY_NAME = "summary.tsv"
READING = ("matrix", *(option.name for option in options_in(Reading)))  # what makes the Cohort

_PATHS = ("samples", "gene_sets", "feature_names")
_WHOLE_FILE = 64 << 20


class Job(NamedTuple):
    name: str
    options: dict[str, Any]  # `matrix`, as a path for each assay, and every keyword of `discover` but the cluster's
    settings: Settings
    folder: Path
    fingerprint: str  # It changes with the inputs, the settings or the release, but not with where the job runs.

    @property
    def reading(self) -> tuple[Any, ...]:
        """Jobs that agree in this can share one Cohort. It ends with the label, if that guides the reading."""
        sheet = self.options["samples"]
        label_guides = not sheet or is_workbook(source_file(sheet))
        others = (self.options[name] for name in READING[1:])
        return tuple(self.options["matrix"].items()), *others, self.options["label"] if label_guides else None

    @property
    def matrices(self) -> list[Path]:
        return list(map(source_file, self.options["matrix"].values()))

    @property
    def inputs(self) -> list[Path]:
        return self.matrices + [source_file(self.options[name]) for name in _PATHS if self.options[name]]


def read_jobs(source: str | Path, output: Path, defaults: dict[str, Any]) -> list[Job]:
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
    digests: dict[str, str] = {}
    for number, entry in enumerate(entries, 1):
        try:
            job = _job(entry, defaults, path.resolve().parent, output, digests)
        except InputError as error:
            raise InputError(f"{path}, job {number}: {error}") from None
        if jobs.setdefault(job.name.casefold(), job) is not job:
            raise InputError(f"{path}, job {number}: the name {job.name!r} is taken by an earlier job")
    return list(jobs.values())


def _job(entry: dict[str, Any], defaults: dict[str, Any], start: Path, output: Path, digests: dict[str, str]) -> Job:
    check_entry(entry)
    options = {option.name: option.default for option in JOB_OPTIONS} | defaults | entry
    name = options.pop("name")
    if options["label"] is None and not options["no_controls"]:
        raise InputError("it lacks 'label'; if every sample is a case, give no_controls = true")
    if not re.fullmatch(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]{0,99}", name) or name.casefold() == SUMMARY_NAME:
        raise InputError(f"the name {name!r} cannot be a folder's")
    options |= {key: str(start / Path(options[key]).expanduser()) for key in _PATHS if options[key]}
    options["matrix"] = _assay_paths(options["matrix"], start)
    settings = chosen(Settings, options)
    return Job(name, options, settings, output / name, _fingerprint(options | {"k": settings.k}, digests))


def _assay_paths(matrix: str | list[str] | dict[str, str], start: Path) -> dict[str, str]:
    named = {UNNAMED: matrix} if isinstance(matrix, str) else {each.name: each.matrix for each in sources_of(matrix)}
    return {name: str(start / Path(path).expanduser()) for name, path in named.items()}


def _fingerprint(options: dict[str, Any], digests: dict[str, str]) -> str:
    """`digests` keeps each file's, since many jobs may read one."""
    described = dict(options)
    for option in options_in(Hardware):
        del described[option.name]

    def digest(path: str) -> str:
        if path not in digests:
            digests[path] = _digest(source_file(path)) + worksheet_of(path)
        return digests[path]

    described |= {name: digest(options[name]) for name in _PATHS if options[name]}
    described["matrix"] = [[name, digest(path)] for name, path in options["matrix"].items()]
    return hashlib.sha256(json.dumps([gpuxspace.__version__, described], sort_keys=True).encode()).hexdigest()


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
