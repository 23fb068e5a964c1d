"""Admit a batch's jobs to a Dask cluster by their need for memory."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from gpuxspace.cohort.model import Cohort
from gpuxspace.device.devices import Device
from gpuxspace.device.memory import host_memory
from gpuxspace.device.workers import DaskWorkers, Parcel, worker_device
from gpuxspace.runs.jobs import Job
from gpuxspace.runs.orders import FAILED, Order, Outcome, describe_error, read_cohort, run_order
from gpuxspace.subtypes.budget import memory_needed
from gpuxspace.subtypes.study import Design, plan_study

_READ_EXPANSION = 4  # Memory to read a file, in multiples of its size, until its shape is known.


class _Running(NamedTuple):
    group: int  # of jobs on one matrix
    orders: list[Order]
    need: int
    is_reading: bool
    worker: str | None


class Dispatcher:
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
                yield from (Outcome(order.job.name, FAILED, error=describe_error(error)) for order in ended.orders)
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
                need = _reading_need(orders[0].job.inputs[0])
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


def _read_on_worker(job: Parcel) -> Cohort | str:
    return read_cohort(job.value, worker_device("cpu").threads)


def _run_on_worker(order: Parcel, cohort: Cohort | str) -> Outcome:
    return run_order(order.value, cohort, worker_device("cpu").threads)


def _measure(orders: Parcel, cohort: Cohort | str) -> tuple[int, list[int]]:
    """The bytes that the cohort holds, and that each job needs besides."""
    if isinstance(cohort, str):
        return 0, [0] * len(orders.value)
    return cohort.held_bytes, [_need(order.job, cohort) for order in orders.value]


def _need(job: Job, cohort: Cohort) -> int:
    try:
        design = Design(**{name: job.options[name] for name in Design._fields})
        return memory_needed(Device(1), plan_study(cohort, design, job.settings.transform).sample, job.settings)
    except Exception:  # The job will fail at once, and say why.
        return 0
