"""A batch in one process. While a small cohort has the device, the last one's report is drawn and the next is read."""

import math
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from gpuxspace.batches.jobs import Job
from gpuxspace.batches.running import Analysed, JobStatus, analyse, read_cohort, run_job, save
from gpuxspace.cohort.model import Cohort
from gpuxspace.device.devices import Device
from gpuxspace.inference.refits import SMALL_BYTES


def run_overlapped(device: Device, groups: list[list[Job]]) -> Iterator[JobStatus]:
    """Each group is on one matrix. Readers and matplotlib set global state, so they stay on this thread."""
    analyst = ThreadPoolExecutor(1, "gpuxspace-batch")
    started = deque[Future[Analysed]]()

    def finish(*, but: int) -> Iterator[JobStatus]:
        while len(started) > but:
            yield save(started.popleft().result())

    def run_group(jobs: list[Job]) -> Iterator[JobStatus]:
        cohort = read_cohort(jobs[0], jobs[0].options["threads"])
        for job in jobs:
            if _is_small(job, cohort):
                started.append(analyst.submit(device.for_any_thread(analyse), job, cohort, None))
                yield from finish(but=1)
            else:
                yield from finish(but=0)
                yield run_job(job, cohort, None)

    try:
        for group in groups:
            yield from run_group(group)
        yield from finish(but=0)
    finally:
        analyst.shutdown(wait=False, cancel_futures=True)


def _is_small(job: Job, cohort: Cohort | str) -> bool:
    """A large job needs the memory for itself, and a library's has threads of its own."""
    is_native = job.settings.engine == "native" and job.settings.model == "forest"
    return is_native and not isinstance(cohort, str) and 4 * math.prod(cohort.values.shape) <= SMALL_BYTES
