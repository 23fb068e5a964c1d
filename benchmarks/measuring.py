"""Time a function in a process of its own, with its peak memory; and describe the machine."""

import json
import multiprocessing
import os
import platform
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_info

from gpuxspace.device.devices import Device, select
from gpuxspace.errors import InputError

_PACKAGES = (
    "gpuxspace",
    "numpy",
    "numba",
    "scipy",
    "pandas",
    "pyarrow",
    "distributed",
    "cupy-cuda13x",
    "numba-cuda",
    "cuml-cu13",
    "scikit-learn",
    "scikit-learn-intelex",
    "shap",
    "xgboost",
    "xgboost-cpu",
    "lightgbm",
    "ydf",
    "fastcluster",
    "openTSNE",
)
_ENOUGH_SECONDS, _MAX_REPEATS = 0.8, 99
_LONG = 5  # seconds; anything quicker is run at least three times


class Timing(NamedTuple):
    seconds: float = np.nan  # the median of up to `_MAX_REPEATS` runs
    warm_up: float = np.nan  # imports, and compiling or loading kernels, on a tiny input
    peak_bytes: float = np.nan  # of the process, its inputs included
    result: Any = None
    note: str = ""


def time_apart(
    prepare: Callable[..., tuple[Callable[[], Any], Callable[[], Any]]], arguments: tuple[Any, ...], limit: float | None
) -> Timing:
    """`prepare` returns a warm-up and the work; the work may return a function that gives its result, untimed."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_child, args=(sender, prepare, arguments))
    child.start()
    sender.close()
    try:
        if isinstance(message := receiver.recv(), Timing):
            return message
        if not receiver.poll(limit):
            return Timing(note=f"stopped after {limit:.1f} s")
        return message if isinstance(message := receiver.recv(), Timing) else receiver.recv()
    except EOFError:
        return Timing(note="crashed or ran out of memory")
    finally:
        child.kill()
        child.join()


def _child(pipe: Any, prepare: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    try:
        warm_up, work = prepare(*arguments)
        warming = _timed(warm_up)[0]
        pipe.send("started")
        with peak_memory() as peak:
            seconds, result = _timed(work)
        pipe.send("ran once")
        runs = [seconds]
        while (sum(runs) < _ENOUGH_SECONDS and len(runs) < _MAX_REPEATS) or (len(runs) < 3 and seconds < _LONG):
            runs.append(_timed(work)[0])
        pipe.send(Timing(float(np.median(runs)), warming, peak["host"], result() if callable(result) else result))
    except ImportError as error:
        pipe.send(Timing(note=f"skipped: {error.name} is not installed"))
    except Exception as error:
        if not isinstance(error, InputError):
            traceback.print_exc()
        pipe.send(Timing(note=f"{type(error).__name__}: {error}".splitlines()[0][:100]))


def apart(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def run_python(*arguments: object, repeats: int = 1, **environment: str) -> dict[str, float]:
    """The median time of a whole process, and its peak memory."""
    import psutil

    command, seconds = [sys.executable, *map(str, arguments)], []
    for _ in range(repeats):
        mine = psutil.Process().memory_info().rss
        with peak_memory() as peak:
            start = time.perf_counter()
            subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
            seconds.append(time.perf_counter() - start)
    return {"seconds": float(np.median(seconds)), "peak_gib": (peak["host"] - mine) / 2**30}


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


@contextmanager
def peak_memory(device: Device | None = None) -> Iterator[dict[str, float]]:
    """Sample the resident memory of this process and its children, and what is taken on the current GPU."""
    if not find_spec("psutil"):  # The time is still worth having.
        yield {"host": np.nan, "device": np.nan}
        return
    import psutil

    peak, done, me = {"host": 0, "device": 0}, threading.Event(), psutil.Process()

    def watch() -> None:
        children, turn = [], 0
        while True:
            with suppress(psutil.Error):
                children = children if turn % 10 else me.children(recursive=True)
                peak["host"] = max(peak["host"], sum(each.memory_info().rss for each in (me, *children)))
            if device is not None and device.name == "cuda":
                free, total = device.xp.cuda.runtime.memGetInfo()
                peak["device"] = max(peak["device"], total - free)
            turn += 1
            if done.wait(0.02):
                return

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield peak
    finally:
        done.set()
        watcher.join()


def ceilings(device: Device) -> tuple[float, float]:
    """Bytes read a second, and float32 operations a second in a matrix product."""
    size = 2048 if device.name == "cpu" else 8192
    square = device.put(np.random.default_rng(0).random((size, size), np.float32))
    long = [device.xp.ones(1 << 27, np.float32) for _ in range(device.threads if device.name == "cpu" else 4)]

    def best(work: Callable[[], Any]) -> float:
        return min(_timed(lambda: (work(), device.wait()))[0] for _ in range(4))

    reading, multiplying = best(lambda: device.map(device.xp.max, long)), best(lambda: square @ square)
    return len(long) * long[0].nbytes / reading, 2 * size**3 / multiplying


def write_machine(folder: Path, device_name: str, **more: Any) -> None:
    versions = {}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    info = Path("/proc/cpuinfo").read_text().splitlines() if Path("/proc/cpuinfo").exists() else []
    models = (line.split(": ")[1] for line in info if line.startswith("model name"))
    pools = (pool for pool in threadpool_info() if pool["user_api"] == "blas")
    machine = {
        "device": str(select(device_name)),
        "processor": next(models, platform.processor()),
        "memory_gib": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30, 1),
        "blas": sorted({f"{pool['internal_api']} {pool.get('architecture')}" for pool in pools}),
        "python": platform.python_version(),
        "versions": versions,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "machine.json").write_text(json.dumps(machine | more, indent=2) + "\n")
