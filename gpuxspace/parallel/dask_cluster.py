"""Choose the device and the workers, and start a Dask cluster if one is asked for."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from gpuxspace.device.devices import Device, select
from gpuxspace.errors import InputError, whole_number
from gpuxspace.options import Placement
from gpuxspace.parallel.workers import DaskWorkers, Workers

LOOPBACK = "127.0.0.1"

_CONNECT_SECONDS = 10

log = logging.getLogger("gpuxspace")


@contextmanager
def open_workers(placement: Placement) -> Iterator[Workers]:
    asked = [name for name in ("workers", "gpus", "scheduler", "client") if getattr(placement, name) is not None]
    if len(asked) > 1:
        raise InputError(f"give only one of {' and '.join(asked)}")
    if placement.gpus is not None and placement.device == "cpu":
        raise InputError("gpus cannot be used with device 'cpu'")
    name = placement.device if placement.gpus is None else "cuda"
    device = select(name, placement.threads)
    with ExitStack() as stack:
        workers = DaskWorkers(device, _client(placement, device, stack), name) if asked else Workers(device)
        log.info("Running on %s", f"{device}, and {workers}" if asked else device)
        yield workers


def _client(placement: Placement, device: Device, stack: ExitStack) -> Any:
    if placement.client is not None:
        return placement.client
    from distributed import Client

    if placement.scheduler is None:
        return stack.enter_context(Client(stack.enter_context(start_cluster(placement, device)), set_as_default=False))
    try:
        return stack.enter_context(Client(placement.scheduler, timeout=_CONNECT_SECONDS, set_as_default=False))
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {placement.scheduler}: {error}") from error


def start_cluster(placement: Placement, device: Device) -> Any:
    import dask

    with dask.config.set({"distributed.worker.profile.enabled": False}):  # It would take a share of each worker's core.
        return _private_cluster(placement, device)


def _private_cluster(placement: Placement, device: Device) -> Any:
    """A scheduler runs whatever it is sent, so nothing here listens beyond this machine."""
    private = {
        "host": LOOPBACK,
        "dashboard_address": f"{LOOPBACK}:0",
        "worker_dashboard_address": f"{LOOPBACK}:0",
        "threads_per_worker": 1,
        "memory_limit": 0,  # Jobs are admitted by their need; Dask would stop one that takes more than an equal share.
        "silence_logs": logging.ERROR,
    }
    if placement.gpus is None:
        from distributed import LocalCluster

        count = whole_number("workers", placement.workers, 1)
        return LocalCluster(n_workers=count, resources=_cores(placement, device, count), **private)
    visible = _gpu_names(placement.gpus, device.xp.cuda.runtime.getDeviceCount())
    try:
        from dask_cuda import LocalCUDACluster
    except ImportError as error:
        raise InputError('gpus needs dask-cuda; in the gpuxspace folder, run pip install ".[rapids]"') from error
    return LocalCUDACluster(CUDA_VISIBLE_DEVICES=visible, resources=_cores(placement, device, len(visible)), **private)


def _cores(placement: Placement, device: Device, workers: int) -> dict[str, int]:
    """`threads` is for each worker; by default they share the machine."""
    return {"cores": placement.threads or max(1, device.threads // workers)}


def _gpu_names(gpus: Any, count: int) -> list[str]:
    """The user counts among the GPUs that this process may see, such as a scheduler's share; dask-cuda among all."""
    text = ",".join(map(str, gpus)) if isinstance(gpus, list | tuple) else str(gpus).replace(" ", "")
    if text != "all" and not re.fullmatch(r"\d+(,\d+)*", text):
        raise InputError(f"gpus must be 'all' or a list such as 0,1, not {gpus!r}")
    chosen = range(count) if text == "all" else dict.fromkeys(map(int, text.split(",")))
    if max(chosen) >= count:
        raise InputError(f"there is no GPU {max(chosen)}: CUDA sees {count}, numbered from 0")
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [allowed.split(",")[number].strip() if allowed else str(number) for number in chosen]
