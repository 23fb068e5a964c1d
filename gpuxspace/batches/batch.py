"""Run many jobs, in this process or on a Dask cluster."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from gpuxspace.api.keywords import takes
from gpuxspace.batches.dispatch import Dispatcher
from gpuxspace.batches.jobs import SUMMARY_NAME, Job, read_jobs
from gpuxspace.batches.overlapping import run_overlapped
from gpuxspace.batches.running import JobStatus, earlier_status, without_stale_results
from gpuxspace.batches.schema import JOB_OPTIONS
from gpuxspace.device.progress import duration
from gpuxspace.options import Design, Placement, Reading, Settings, chosen
from gpuxspace.parallel.dask_cluster import open_workers
from gpuxspace.parallel.workers import DaskWorkers
from gpuxspace.store.folders import check_file, new_file, writable
from gpuxspace.store.tables import write_table

_HEADER = "\t".join(JobStatus._fields) + "\n"

log = logging.getLogger("gpuxspace")


@takes(Reading, Design, Settings, Placement)
def batch(jobs: str | Path, output: str | Path, *, overwrite: bool = False, **options: Any) -> pd.DataFrame:
    """Run each `[[job]]` of a TOML file into `output/NAME`. The options of `discover` apply where a job is silent.

    Args:
        jobs: The TOML file.
        output: The folder to write.
        overwrite: Redo every job. Otherwise a finished one is skipped, unless its inputs or settings have changed.

    Returns:
        A row for each job, as in `output/summary.tsv`.

    Example:
        >>> pd.DataFrame(X, columns=cohort.feature_names).assign(ill=is_case).to_csv("cohort.csv", index=False)
        >>> with open("jobs.toml", "w") as file:
        ...     print("[[job]]", "name = 'first'", "matrix = 'cohort.csv'", "label = 'ill'", sep="\\n", file=file)
        >>> gx.batch("jobs.toml", "out", k=2, null_draws=0)["status"].tolist()
        ['done']
    """
    placement = chosen(Placement, options)
    defaults = {option.name: options[option.name] for option in JOB_OPTIONS if option.name in options}
    if placement.gpus is not None:
        defaults["device"] = "cuda"
    table_path = writable(output) / SUMMARY_NAME
    listed = read_jobs(jobs, table_path.parent, defaults)
    check_file(table_path, True, _HEADER, [jobs, *(path for job in listed for path in job.inputs)])

    statuses, waiting = {}, {}
    for job in listed:
        if earlier := earlier_status(job, overwrite):
            statuses[job.name] = without_stale_results(job, earlier)
        else:
            waiting[job.name] = job
    start = time.monotonic()
    for done, ended in enumerate(_run(list(waiting.values()), placement), 1):
        result = statuses[ended.name] = without_stale_results(waiting[ended.name], ended)
        detail = result.error or result.verdict
        left = (time.monotonic() - start) / done * (len(waiting) - done)
        to_go = f"; about {duration(left)} left" if left else ""
        log.info("Job %d of %d, %s: %s (%s)%s", len(statuses), len(listed), result.name, result.status, detail, to_go)
    table = pd.DataFrame([statuses[job.name] for job in listed])
    table = table.astype({"k": "Int64", "p_value": float, "seconds": float})
    with new_file(table_path, True, _HEADER) as fresh:
        write_table(table, fresh)
    return table


def _run(jobs: list[Job], placement: Placement) -> Iterator[JobStatus]:
    if not jobs:
        return
    by_matrix = defaultdict(list)
    for job in jobs:
        by_matrix[job.reading].append(job)
    with open_workers(placement) as pool:
        if isinstance(pool, DaskWorkers):
            yield from Dispatcher(pool, list(by_matrix.values())).run()
        else:
            yield from run_overlapped(pool.device, list(by_matrix.values()))
