"""One job of a batch: whether it is finished already, and running it. A job that fails, fails alone."""

import json
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from gpuxspace.api.analyses import discover
from gpuxspace.api.result import Discovery
from gpuxspace.batches.jobs import READING, Job
from gpuxspace.cohort.model import Cohort
from gpuxspace.errors import InputError
from gpuxspace.io.reading import read
from gpuxspace.store.folders import check_folder, set_aside
from gpuxspace.store.outputs import RUN
from gpuxspace.store.ownership import listed

DONE, SKIPPED, FAILED = "done", "skipped", "failed"

_ESSENTIAL = ("subtypes.tsv", "markers.tsv", "report.html", "figures", "model.npz")


class JobStatus(NamedTuple):
    name: str
    status: str
    k: int | None = None
    verdict: str = ""
    p_value: float | None = None
    seconds: float | None = None
    error: str = ""


def earlier_status(job: Job, overwrite: bool) -> JobStatus | None:
    """None if the job should run. Unless asked, a batch replaces only what a batch wrote."""
    folder, name = job.folder, job.name
    summary = _summary(folder)
    if not overwrite and folder.exists():
        if summary.get("fingerprint") == job.fingerprint and all((folder / each).exists() for each in _ESSENTIAL):
            return JobStatus(name, SKIPPED, summary["k"], summary["verdict"], summary["p_value"])
        unfinished = not summary and folder.is_dir() and (listed(folder) or not any(folder.iterdir()))
        if "fingerprint" not in summary and not unfinished:
            return JobStatus(
                name, FAILED, error=f"{folder} exists and no batch wrote it; give --overwrite to replace it"
            )
    try:
        check_folder(folder, True, RUN, job.inputs)
    except InputError as error:
        return JobStatus(name, FAILED, error=describe_error(error))
    return None


def without_stale_results(job: Job, result: JobStatus) -> JobStatus:
    """After a failure, results from other inputs or settings must not pass for this job's."""
    if result.status != FAILED or _summary(job.folder).get("fingerprint", job.fingerprint) == job.fingerprint:
        return result
    try:
        remark = f"the earlier results are now in {set_aside(job.folder, job.inputs)}"
    except (InputError, OSError) as error:
        remark = f"{job.folder} still holds earlier results, which could not be moved: {describe_error(error)}"
    return result._replace(error=f"{result.error}; {remark}")


def _summary(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / "summary.json").read_text("utf-8")))
    except (OSError, ValueError, TypeError):
        return {}


def describe_error(error: BaseException) -> str:
    return " ".join((str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}").split())


def read_cohort(job: Job, threads: int | None) -> Cohort | str:
    """The cohort, or why it cannot be read."""
    matrix, samples, samples_in, layer, label = job.reading
    try:
        return replace(
            read(dict(matrix), samples, samples_in=samples_in, layer=layer, label=label, threads=threads), memo={}
        )
    except Exception as error:
        return describe_error(error)


class Analysed(NamedTuple):
    """A job whose results are not written yet."""

    job: Job
    found: Discovery | str  # or why there are none
    seconds: float = 0.0


def run_job(job: Job, cohort: Cohort | str, threads: int | None) -> JobStatus:
    return save(analyse(job, cohort, threads))


def analyse(job: Job, cohort: Cohort | str, threads: int | None) -> Analysed:
    if isinstance(cohort, str):
        return Analysed(job, cohort)
    start = time.perf_counter()
    options = {key: value for key, value in job.options.items() if key not in READING}
    options["threads"] = options["threads"] or threads
    try:
        return Analysed(job, discover(cohort, **options), time.perf_counter() - start)
    except Exception as error:
        return Analysed(job, describe_error(error))


def save(analysed: Analysed) -> JobStatus:
    job, found, seconds = analysed
    if isinstance(found, str):
        return JobStatus(job.name, FAILED, error=found)
    start = time.perf_counter()
    try:
        found.summary["fingerprint"] = job.fingerprint
        found.save(job.folder, overwrite=True)
    except Exception as error:
        return JobStatus(job.name, FAILED, error=describe_error(error))
    seconds += time.perf_counter() - start
    return JobStatus(job.name, DONE, found.k, found.verdict, found.p_value, round(seconds, 2))
