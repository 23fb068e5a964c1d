"""Run many jobs, in this process or on a Dask cluster. A job that fails, fails alone."""

import json
import logging
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from gpuxspace.cohort.model import Cohort
from gpuxspace.cohort.reading import read
from gpuxspace.device.devices import Device
from gpuxspace.device.memory import host_memory
from gpuxspace.device.workers import DaskWorkers, Parcel, worker_device
from gpuxspace.errors import InputError
from gpuxspace.runs.analyses import discover
from gpuxspace.runs.clusters import Placement, open_workers
from gpuxspace.runs.folders import check_target, new_file
from gpuxspace.runs.jobs import SUMMARY_NAME, Job, read_jobs
from gpuxspace.runs.result import CONTENTS
from gpuxspace.runs.tables import write_table
from gpuxspace.subtypes.budget import memory_needed
from gpuxspace.subtypes.study import Design, plan_study

DONE, SKIPPED, FAILED = "done", "skipped", "failed"

_ESSENTIAL = [name for name in CONTENTS if name != "gene_sets.tsv"]
_READ_EXPANSION = 4  # Memory to read a file, in multiples of its size, until its shape is known.

log = logging.getLogger("gpuxspace")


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


def batch(
    jobs: str | Path, output: str | Path, *, overwrite: bool = False, workers: int | None = None, gpus: Any = None,
    scheduler: str | None = None, client: Any = None, **defaults: Any,
) -> pd.DataFrame:  # fmt: skip
    """Run each `[[job]]` of a TOML file into `output/NAME`, and return a row for each, as in `output/summary.tsv`.

    A finished job is skipped unless its inputs or settings have changed, or `overwrite` is set. Any other keyword of
    `discover` is a default for the jobs.
    """
    listed, folder = (
        read_jobs(jobs, defaults | ({} if gpus is None else {"device": "cuda"})),
        check_target(output, True),
    )
    if (
        (table_path := folder / SUMMARY_NAME).exists()
        and not overwrite
        and not table_path.read_bytes().startswith(b"name\tstatus\t")
    ):
        raise InputError(f"{table_path} exists already and is not a batch's; give --overwrite to replace it")
    outcomes: dict[str, Outcome] = {}
    digests: dict[str, str] = {}
    by_matrix = defaultdict(list)
    for order in (Order(job, folder / job.name, job.fingerprint(digests)) for job in listed):
        if not overwrite and (earlier := _earlier_outcome(order)):
            outcomes[order.job.name] = earlier
        else:
            by_matrix[order.job.reading].append(order)
    if by_matrix:
        placement = Placement(defaults.get("device", "auto"), defaults.get("threads"), workers, gpus, scheduler, client)
        with open_workers(placement) as pool:
            groups = list(by_matrix.values())
            for outcome in _Dispatcher(pool, groups).run() if isinstance(pool, DaskWorkers) else _run_here(groups):
                outcomes[outcome.name] = outcome
                detail = outcome.error or outcome.verdict
                log.info("Job %d of %d, %s: %s (%s)", len(outcomes), len(listed), outcome.name, outcome.status, detail)
    table = pd.DataFrame([outcomes[job.name] for job in listed]).astype(
        {"k": "Int64", "p_value": float, "seconds": float}
    )
    with new_file(table_path, overwrite=True) as fresh:
        write_table(table, fresh)
    return table


def _earlier_outcome(order: Order) -> Outcome | None:
    """None if the job should run. A folder that no batch wrote is not ours to replace."""
    try:
        summary = json.loads((order.folder / "summary.json").read_text("utf-8"))
    except (OSError, ValueError):
        summary = (
            {} if order.folder.is_dir() and all(entry.name in CONTENTS for entry in order.folder.iterdir()) else None
        )
    if not order.folder.exists() or summary == {}:
        return None
    if not isinstance(summary, dict) or "fingerprint" not in summary:
        return Outcome(
            order.job.name, FAILED, error=f"{order.folder} exists and no batch wrote it; give --overwrite to replace it"
        )
    whole = summary["fingerprint"] == order.fingerprint and all((order.folder / name).exists() for name in _ESSENTIAL)
    return Outcome(order.job.name, SKIPPED, summary["k"], summary["verdict"], summary["p_value"]) if whole else None


def _describe(error: BaseException) -> str:
    return " ".join((str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}").split())


def _read(job: Job, threads: int | None) -> Cohort | str:
    """The cohort, or why it cannot be read."""
    matrix, samples, samples_in, label = job.reading
    try:
        return replace(read(matrix, samples, samples_in=samples_in, label=label, threads=threads), memo={})
    except Exception as error:
        return _describe(error)


def _run(order: Order, cohort: Cohort | str, threads: int | None) -> Outcome:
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
        return Outcome(order.job.name, FAILED, error=_describe(error))
    return Outcome(order.job.name, DONE, found.k, found.verdict, found.p_value, round(time.perf_counter() - start, 2))


def _run_here(groups: list[list[Order]]) -> Iterator[Outcome]:
    for orders in groups:
        cohort = _read(orders[0].job, orders[0].job.options["threads"])
        yield from (_run(order, cohort, None) for order in orders)
        del cohort


def _read_on_worker(job: Parcel) -> Cohort | str:
    return _read(job.value, worker_device("cpu").threads)


def _run_on_worker(order: Parcel, cohort: Cohort | str) -> Outcome:
    return _run(order.value, cohort, worker_device("cpu").threads)


def _measure(orders: Parcel, cohort: Cohort | str) -> tuple[int, list[int]]:
    """The bytes that the cohort holds, and that each job needs besides."""

    def need(job: Job) -> int:
        try:
            design = Design(**{name: job.options[name] for name in Design._fields})
            return memory_needed(Device(1), plan_study(cohort, design, job.settings.transform).sample, job.settings)  # type: ignore[arg-type]
        except Exception:  # The job will fail at once, and say why.
            return 0

    in_memory = not isinstance(cohort, str) and not hasattr(cohort.values, "chunks")
    return cohort.values.nbytes if in_memory else 0, [need(order.job) for order in orders.value]  # type: ignore[union-attr]


class _Running(NamedTuple):
    group: int  # of jobs on one matrix
    orders: list[Order]
    need: int
    is_reading: bool
    worker: str | None


class _Dispatcher:
    """Starts work while there is a free slot and the memory for it. When nothing runs, the next piece always starts."""

    def __init__(self, pool: DaskWorkers, groups: list[list[Order]]) -> None:
        from distributed import as_completed

        self.client, self.budget = pool.client, _cluster_memory(pool.client)
        self.unread, self.ready = deque(enumerate(groups)), deque[tuple[int, Order, int]]()
        self.cohorts: dict[int, Any] = {}
        self.held: dict[int, int] = {}
        self.running: dict[Any, _Running] = {}
        self.finished = as_completed(loop=self.client.loop)

    def run(self) -> Iterator[Outcome]:
        self._admit()
        for future in self.finished:
            ended = self.running.pop(future)
            try:
                result = future.result()
            except Exception as error:  # Dask has tried other workers, and this killed each.
                yield from (Outcome(order.job.name, FAILED, error=_describe(error)) for order in ended.orders)
            else:
                if ended.is_reading:
                    self.held[ended.group], needs = result
                    self.ready.extend((ended.group, *pair) for pair in zip(ended.orders, needs, strict=True))
                else:
                    yield result
            if all(entry[0] != ended.group for entry in (*self.ready, *self.running.values())):
                del self.cohorts[ended.group]
                self.held.pop(ended.group, None)
            self._admit()

    def _admit(self) -> None:
        slots = Counter(self.client.nthreads())  # Workers can come and go.
        while len(self.running) < max(1, slots.total()) and (self.ready or self.unread):
            if self.ready:
                group, order, need = self.ready[0]
                # Beside another job on the same matrix, this one may be on a worker that needs its own copy.
                need += self.held[group] * any(entry.group == group for entry in self.running.values())
            else:
                group, orders = self.unread[0]
                need = _reading_need(Path(orders[0].job.options["matrix"]))
            in_use = sum(self.held.values()) + sum(entry.need for entry in self.running.values())
            if self.running and in_use + need > self.budget:
                return
            # Left to itself, Dask would queue a matrix's jobs on the one worker that has read it.
            worker = next(iter(slots - Counter(entry.worker for entry in self.running.values())), None)
            where = {"pure": False, "workers": worker, "allow_other_workers": worker is not None}
            if self.ready:
                self.ready.popleft()
                future = self.client.submit(_run_on_worker, Parcel(order), self.cohorts[group], **where)
                self.running[future] = _Running(group, [order], need, False, worker)
            else:
                self.unread.popleft()
                self.cohorts[group] = self.client.submit(_read_on_worker, Parcel(orders[0].job), **where)
                future = self.client.submit(_measure, Parcel(orders), self.cohorts[group], pure=False)
                self.running[future] = _Running(group, orders, need, True, worker)
            self.finished.add(future)


def _reading_need(path: Path) -> int:
    return _READ_EXPANSION * path.stat().st_size if path.is_file() else 0


def _cluster_memory(client: Any) -> int:
    """For each machine, the less of what it has free and what its workers may use."""
    free, limits, hosts = client.run(host_memory, on_error="ignore"), defaultdict[str, float](float), Counter[str]()
    for address, worker in client.scheduler_info(n_workers=-1)["workers"].items():
        limits[worker["host"]] += worker["memory_limit"] or float("inf")
        hosts[worker["host"]] = max(hosts[worker["host"]], free.get(address, 0))
    return int(sum(min(hosts[host], limit) for host, limit in limits.items()))
