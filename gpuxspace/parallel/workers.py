"""Share out independent pieces of work: among this process's threads, or among the workers of a Dask cluster."""

import asyncio
import concurrent.futures
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from gpuxspace.device.devices import Device, select

Result = TypeVar("Result")
Task = Callable[[Device, Any, Any], Result]  # (the device where it runs, what all pieces share, one piece)

_ROUNDS = 4
_PATIENCE = 120  # seconds to wait for a worker


@dataclass
class Shared:
    """What many pieces need. It reaches each worker once, however often it is mapped."""

    value: Any
    sent: Any = None  # Dask's handle on it


class Workers:
    """This process alone."""

    count = 1
    remote = False

    def __init__(self, device: Device) -> None:
        self.device = device

    def __str__(self) -> str:
        return "this process"

    def map(
        self, task: Task[Result], shared: Shared, pieces: Iterable[Any], *, small: bool = False
    ) -> Iterator[Result]:
        """Results in order. `small` pieces run side by side on one thread each; the others use all threads in turn."""
        if small:
            return self.device.side_by_side(lambda piece: task(self.device, shared.value, piece), pieces)
        return (task(self.device, shared.value, piece) for piece in pieces)


class DaskWorkers(Workers):
    """Each worker receives what is shared once, and a piece only when it is about to need it."""

    remote = True

    def __init__(self, device: Device, client: Any, device_name: str) -> None:
        super().__init__(device)
        self.client, self.device_name = client, device_name
        client.wait_for_workers(1, timeout=_PATIENCE)
        self.count = sum(client.nthreads().values())

    def __str__(self) -> str:
        return f"a Dask cluster with {self.count} slot{'s' * (self.count > 1)}"

    def map(
        self, task: Task[Result], shared: Shared, pieces: Iterable[Any], *, small: bool = False
    ) -> Iterator[Result]:
        from distributed import KilledWorker

        waiting: list[tuple[Any, Any]] = []
        if shared.sent is None:
            shared.sent = self._send(shared.value)

        def submit(piece: Any) -> tuple[Any, Any]:
            arguments = task, self.device_name, shared.sent, self._send(piece, False)
            return piece, self.client.submit(_run, *arguments, pure=False)

        def collect() -> Result:
            for attempt in range(_ROUNDS):
                try:
                    result = waiting[0][1].result()
                except (KilledWorker, asyncio.CancelledError, concurrent.futures.CancelledError):
                    if attempt == _ROUNDS - 1:
                        raise
                    # Data that only a dead worker held are gone, and the tasks that needed them are cancelled.
                    self.client.wait_for_workers(1, timeout=_PATIENCE)
                    shared.sent = self._send(shared.value)
                    waiting[:] = [
                        job if job[1].status == "finished" and i else submit(job[0]) for i, job in enumerate(waiting)
                    ]
                else:
                    break
            waiting.pop(0)
            return result

        for piece in pieces:
            waiting.append(submit(piece))
            if len(waiting) > 3 * self.count:
                yield collect()
        while waiting:
            yield collect()

    def _send(self, value: Any, everywhere: bool = True) -> Any:
        for _ in range(_ROUNDS - 1):
            with suppress(OSError):  # The worker that was to receive it has just died.
                return self.client.scatter([Parcel(value)], broadcast=everywhere, hash=False, timeout=_PATIENCE)[0]
            time.sleep(1)
        return self.client.scatter([Parcel(value)], broadcast=everywhere, hash=False, timeout=_PATIENCE)[0]


class Parcel:
    """Keeps Dask from looking inside, and reading a tuple as a task."""

    def __init__(self, value: Any) -> None:
        self.value = value


def worker_device(name: str) -> Device:
    from distributed import get_worker

    state = get_worker().state  # It runs a task in each of its threads, and they share its cores.
    return select(name, max(1, int(state.total_resources.get("cores", 1)) // state.nthreads))


def _run(task: Task[Result], device_name: str, shared: Parcel, piece: Parcel) -> Result:
    return task(worker_device(device_name), shared.value, piece.value)
