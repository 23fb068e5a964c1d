"""Run many jobs, in this process or on a Dask cluster."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from gpuxspace.device.workers import DaskWorkers
from gpuxspace.errors import InputError
from gpuxspace.runs.clusters import Placement, open_workers
from gpuxspace.runs.dispatch import Dispatcher
from gpuxspace.runs.folders import check_target, new_file
from gpuxspace.runs.jobs import SUMMARY_NAME, read_jobs
from gpuxspace.runs.orders import Order, Outcome, earlier_outcome, read_cohort, run_order
from gpuxspace.runs.tables import write_table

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
    table_path = check_target(output, True) / SUMMARY_NAME
    if not overwrite and table_path.exists() and not table_path.read_bytes().startswith(b"name\tstatus\t"):
        raise InputError(f"{table_path} exists already and is not a batch's; give --overwrite to replace it")
    digests: dict[str, str] = {}
    orders = [Order(job, table_path.parent / job.name, job.fingerprint(digests)) for job in listed]
    outcomes = {} if overwrite else {earlier.name: earlier for earlier in map(earlier_outcome, orders) if earlier}
    placement = Placement(defaults.get("device", "auto"), defaults.get("threads"), workers, gpus, scheduler, client)
    for outcome in _run([order for order in orders if order.job.name not in outcomes], placement):
        outcomes[outcome.name] = outcome
        detail = outcome.error or outcome.verdict
        log.info("Job %d of %d, %s: %s (%s)", len(outcomes), len(listed), outcome.name, outcome.status, detail)
    table = pd.DataFrame([outcomes[job.name] for job in listed])
    table = table.astype({"k": "Int64", "p_value": float, "seconds": float})
    with new_file(table_path, overwrite=True) as fresh:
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
