"""One job of a batch: whether it is finished already, and running it. A job that fails, fails alone."""

import json
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gpuxspace.cohort.model import Cohort
from gpuxspace.cohort.reading import read
from gpuxspace.errors import InputError
from gpuxspace.runs.analyses import discover
from gpuxspace.runs.jobs import Job
from gpuxspace.runs.result import CONTENTS

DONE, SKIPPED, FAILED = "done", "skipped", "failed"

_ESSENTIAL = [name for name in CONTENTS if name != "gene_sets.tsv"]


class Outcome(NamedTuple):
    name: str
    status: str
    k: int | None = None
    verdict: str = ""
    p_value: float | None = None
    seconds: float | None = None
    error: str = ""


class Order(NamedTuple):
    job: Job
    folder: Path
    fingerprint: str


def earlier_outcome(order: Order) -> Outcome | None:
    """None if the job should run. A folder that no batch wrote is not ours to replace."""
    folder, name = order.folder, order.job.name
    foreign = Outcome(name, FAILED, error=f"{folder} exists and no batch wrote it; give --overwrite to replace it")
    if not folder.exists():
        return None
    try:
        summary = json.loads((folder / "summary.json").read_text("utf-8"))
    except (OSError, ValueError):
        return None if folder.is_dir() and all(entry.name in CONTENTS for entry in folder.iterdir()) else foreign
    if not isinstance(summary, dict) or "fingerprint" not in summary:
        return foreign
    whole = summary["fingerprint"] == order.fingerprint and all((folder / entry).exists() for entry in _ESSENTIAL)
    return Outcome(name, SKIPPED, summary["k"], summary["verdict"], summary["p_value"]) if whole else None


def describe_error(error: BaseException) -> str:
    return " ".join((str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}").split())


def read_cohort(job: Job, threads: int | None) -> Cohort | str:
    """The cohort, or why it cannot be read."""
    matrix, samples, samples_in, label = job.reading
    try:
        return replace(read(matrix, samples, samples_in=samples_in, label=label, threads=threads), memo={})
    except Exception as error:
        return describe_error(error)


def run_order(order: Order, cohort: Cohort | str, threads: int | None) -> Outcome:
    if isinstance(cohort, str):
        return Outcome(order.job.name, FAILED, error=cohort)
    start = time.perf_counter()
    options = {key: value for key, value in order.job.options.items() if key != "matrix"}
    options["threads"] = options["threads"] or threads
    try:
        found = discover(cohort, **options)
        found.summary["fingerprint"] = order.fingerprint
        found.save(order.folder, overwrite=True)
    except Exception as error:
        return Outcome(order.job.name, FAILED, error=describe_error(error))
    return Outcome(order.job.name, DONE, found.k, found.verdict, found.p_value, round(time.perf_counter() - start, 2))
