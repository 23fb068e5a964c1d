"""Admit a batch's jobs to a Dask cluster by their need for memory."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from gpuxspace.batches.jobs import Job
from gpuxspace.batches.running import FAILED, JobStatus, describe_error, read_cohort, run_job
from gpuxspace.cohort.model import Cohort
from gpuxspace.device.devices import Device
from gpuxspace.device.memory import host_memory
from gpuxspace.options import Design, chosen
from gpuxspace.parallel.workers import DaskWorkers, Parcel, worker_device
from gpuxspace.pipeline.design import label_cohort
from gpuxspace.pipeline.memory import memory_needed

_READ_EXPANSION = 4  # Memory to read a file, in multiples of its size, until its shape is known.


class _Running(NamedTuple):
    group: int  # of jobs on one matrix
    jobs: list[Job]
    need: int
    is_reading: bool
    worker: str | None


class Dispatcher:
    """Starts work while there is a free slot and the memory for it. When nothing runs, the next piece always starts."""

    def __init__(self, pool: DaskWorkers, groups: list[list[Job]]) -> None:
        from distributed import as_completed

        self.client, self.budget = pool.client, _cluster_memory(pool.client)
        self.unread, self.ready = deque(enumerate(groups)), deque[tuple[int, Job, int]]()
        self.cohorts: dict[int, Any] = {}
        self.held: dict[int, int] = {}
        self.running: dict[Any, _Running] = {}
        self.finished = as_completed(loop=self.client.loop)

    def run(self) -> Iterator[JobStatus]:
        self._admit()
        for future in self.finished:
            ended = self.running.pop(future)
            try:
                result = future.result()
            except Exception as error:  # Dask has tried other workers, and this killed each.
                yield from (JobStatus(job.name, FAILED, error=describe_error(error)) for job in ended.jobs)
            else:
                if ended.is_reading:
                    self.held[ended.group], needs = result
                    self.ready.extend((ended.group, *pair) for pair in zip(ended.jobs, needs, strict=True))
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
                group, job, need = self.ready[0]
                # Beside another job on the same matrix, this one may be on a worker that needs its own copy.
                need += self.held[group] * any(entry.group == group for entry in self.running.values())
            else:
                group, jobs = self.unread[0]
                need = sum(map(_reading_need, jobs[0].matrices))
            in_use = sum(self.held.values()) + sum(entry.need for entry in self.running.values())
            if self.running and in_use + need > self.budget:
                return
            # Left to itself, Dask would queue a matrix's jobs on the one worker that has read it.
            worker = next(iter(slots - Counter(entry.worker for entry in self.running.values())), None)
            where = {"pure": False, "workers": worker, "allow_other_workers": worker is not None}
            if self.ready:
                self.ready.popleft()
                future = self.client.submit(_run_on_worker, Parcel(job), self.cohorts[group], **where)
                self.running[future] = _Running(group, [job], need, False, worker)
            else:
                self.unread.popleft()
                self.cohorts[group] = self.client.submit(_read_on_worker, Parcel(jobs[0]), **where)
                future = self.client.submit(_measure, Parcel(jobs), self.cohorts[group], pure=False)
                self.running[future] = _Running(group, jobs, need, True, worker)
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


def _run_on_worker(job: Parcel, cohort: Cohort | str) -> JobStatus:
    return run_job(job.value, cohort, worker_device("cpu").threads)


def _measure(jobs: Parcel, cohort: Cohort | str) -> tuple[int, list[int]]:
    """The bytes that the cohort holds, and that each job needs besides."""
    if isinstance(cohort, str):
        return 0, [0] * len(jobs.value)
    return cohort.held_bytes, [_need(job, cohort) for job in jobs.value]


def _need(job: Job, cohort: Cohort) -> int:
    try:
        labelled = label_cohort(cohort, chosen(Design, job.options), job.settings.transform)
        return memory_needed(Device(1), labelled.samples, job.settings)
    except Exception:  # The job will fail at once, and say why.
        return 0
