"""Run many jobs, in this process or on a Dask cluster."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from gpuxspace.device.workers import DaskWorkers
from gpuxspace.runs.clusters import Placement, open_workers
from gpuxspace.runs.dispatch import Dispatcher
from gpuxspace.runs.folders import check_file, new_file, writable
from gpuxspace.runs.jobs import SUMMARY_NAME, read_jobs
from gpuxspace.runs.orders import Order, Outcome, earlier_outcome, read_cohort, run_order, without_stale_results
from gpuxspace.runs.tables import write_table

_HEADER = "\t".join(Outcome._fields) + "\n"

log = logging.getLogger("gpuxspace")


def batch(
    jobs: str | Path, output: str | Path, *, overwrite: bool = False, workers: int | None = None, gpus: Any = None,
    scheduler: str | None = None, client: Any = None, **defaults: Any,
) -> pd.DataFrame:  # fmt: skip
    """Run each `[[job]]` of a TOML file into `output/NAME`, and return a row for each, as in `output/summary.tsv`.

    A finished job is skipped unless its inputs or settings have changed, or `overwrite` is set. Any other keyword of
    `discover` is a default for the jobs.
    """
    listed = read_jobs(jobs, defaults | ({} if gpus is None else {"device": "cuda"}))
    table_path = writable(output) / SUMMARY_NAME
    check_file(table_path, True, _HEADER, [jobs, *(path for job in listed for path in job.inputs)])
    digests: dict[str, str] = {}
    orders = [Order(job, table_path.parent / job.name, job.fingerprint(digests)) for job in listed]
    found = (earlier_outcome(order, overwrite) for order in orders)
    outcomes = {
        order.job.name: without_stale_results(order, earlier)
        for order, earlier in zip(orders, found, strict=True)
        if earlier
    }
    waiting = {order.job.name: order for order in orders if order.job.name not in outcomes}
    placement = Placement(defaults.get("device", "auto"), defaults.get("threads"), workers, gpus, scheduler, client)
    for ended in _run(list(waiting.values()), placement):
        outcomes[ended.name] = outcome = without_stale_results(waiting[ended.name], ended)
        detail = outcome.error or outcome.verdict
        log.info("Job %d of %d, %s: %s (%s)", len(outcomes), len(listed), outcome.name, outcome.status, detail)
    table = pd.DataFrame([outcomes[job.name] for job in listed])
    table = table.astype({"k": "Int64", "p_value": float, "seconds": float})
    with new_file(table_path, True, _HEADER) as fresh:
        write_table(table, fresh)
    return table


def _run(orders: list[Order], placement: Placement) -> Iterator[Outcome]:
    if not orders:
        return
    by_matrix = defaultdict(list)
    for order in orders:
        by_matrix[order.job.reading].append(order)
    with open_workers(placement) as pool:
        if isinstance(pool, DaskWorkers):
            yield from Dispatcher(pool, list(by_matrix.values())).run()
        else:
            for group in by_matrix.values():
                yield from _run_here(group)


def _run_here(orders: list[Order]) -> Iterator[Outcome]:
    cohort = read_cohort(orders[0].job, orders[0].job.options["threads"])
    yield from (run_order(order, cohort, None) for order in orders)
