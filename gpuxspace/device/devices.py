"""Where arrays live and kernels run."""

import logging
import math
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from gpuxspace.choices import DeviceName
from gpuxspace.device import threads as cpu_threads
from gpuxspace.device.kernels import Kernel, compile_for_cpu
from gpuxspace.device.memory import host_memory
from gpuxspace.device.team import Array, Team
from gpuxspace.errors import InputError, require_choice

Item = TypeVar("Item")
Result = TypeVar("Result")

log = logging.getLogger("gpuxspace")

_CACHE_LINE = 64
_SUM_PARTS = 8
_SMALL_UPLOAD = 2 << 20  # bytes

_team_memories: Any = threading.local()  # for each kernel
_streams: Any = threading.local()  # for each GPU


class Strided(NamedTuple):
    """A matrix in either memory order, as one type, so that a kernel compiles once and nothing is transposed."""

    flat: Array
    row_step: int
    column_step: int


class Device:
    """The CPU, with a number of threads. `Gpu` overrides what differs."""

    name = "cpu"
    ordinal = "cpu"  # as xgboost spells it
    xp: Any = np
    block_bytes = 8 << 20
    sum_jobs = 32  # A long sum is cut into about this many parts, however many threads there are.
    values_per_job = 1 << 16  # of a simple pass over a matrix; fewer are not worth a team
    values_streamed = 1 << 24  # of a matrix that passes through in blocks of rows
    tree_groups = 1  # TreeSHAP cuts the trees into about this many groups, and explains them side by side.

    def __init__(self, threads: int) -> None:
        self.threads = threads

    def __str__(self) -> str:
        return f"CPU, {self.threads} thread{'s' * (self.threads > 1)}"

    @property
    def host(self) -> "Device":
        return Device(self.threads)

    def put(self, array: Array, dtype: DTypeLike | None = None) -> Array:
        """The array on this device; it is not copied if it is there already."""
        return np.asarray(to_host(array), dtype)

    def writer(self) -> Callable[[Array, Array], None]:
        """A function `(target, values)` that fills some rows of an array on this device. Any thread may call it."""
        return np.copyto

    def scratch(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """An uninitialised array that starts a cache line, so that no vector load spans two."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        padded = np.empty(size + _CACHE_LINE, np.uint8)
        start = -padded.ctypes.data % _CACHE_LINE
        return padded[start : start + size].view(dtype).reshape(shape)

    def strided(self, matrix: Array) -> Strided:
        n_rows, n_columns = matrix.shape
        if matrix.flags.f_contiguous:
            flat, steps = matrix.T.reshape(-1), (1, n_rows)
        else:
            flat, steps = self.xp.ascontiguousarray(matrix).reshape(-1), (n_columns, 1)
        if isinstance(flat, np.ndarray):
            flat = np.asarray(flat)
            flat.flags.writeable = False  # Read-only is another type to Numba.
        return Strided(flat, *steps)

    def blocks(self, count: int, bytes_each: int) -> list[slice]:
        """Cut a range into pieces of a size that suits the device, whatever the number of threads."""
        return slices(count, max(1, self.block_bytes // max(1, bytes_each)))

    @property
    def blocks_at_once(self) -> int:
        """How many items `map` works on at a time."""
        return self.threads

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Apply a function to each item, in parallel. No result depends on `threads`."""
        return list(cpu_threads.map_items(self.threads, function, list(items)))

    @property
    def tasks_at_once(self) -> int:
        return self.threads

    def side_by_side(self, task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """For tasks that are too small to fill the device, and whose results are on the host."""
        return cpu_threads.map_items(self.tasks_at_once, task, list(items))

    def for_any_thread(self, task: Callable[..., Result]) -> Callable[..., Result]:
        """The task, such that it finds this device on whichever thread calls it."""
        return task

    def sum(self, part: Callable[[slice], Array], blocks: list[slice]) -> Array:
        """The float64 sum of a function of blocks, added in an order that does not depend on the threads."""

        def add_up(share: list[slice]) -> Array:
            total = part(share[0]).astype(np.float64, copy=False)
            for block in share[1:]:
                total += part(block)
            return total

        count = min(_SUM_PARTS, len(blocks))
        return sum(self.map(add_up, [blocks[first::count] for first in range(count)]))

    def teams(self, jobs: int, bytes_each: int = 0, *, grain: int = 1) -> int:
        """How many teams should share some jobs. Each needs `bytes_each`; fewer jobs than `grain` wake no thread."""
        return 1 if cpu_threads.in_map() else max(1, min(jobs // grain, self.threads))

    def launch(self, kernel: Kernel, teams: int, *arguments: Any) -> None:
        compiled = compile_for_cpu(kernel)

        def run(number: int) -> None:
            memories = vars(_team_memories)
            if kernel not in memories:
                memories[kernel] = self.scratch((kernel.ints,), np.int32), self.scratch((kernel.floats,), np.float32)
            compiled(Team(number, teams, *memories[kernel]), *arguments)

        others = [cpu_threads.pool(self.threads).submit(run, number) for number in range(1, teams)]
        run(0)
        for other in others:
            other.result()

    def run(self, kernel: Kernel, jobs: int, *arguments: Any) -> None:
        """Launch a kernel whose teams need no working memory."""
        self.launch(kernel, self.teams(jobs), *arguments)

    def serially(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Call a function whose BLAS calls must give the same bits on any number of threads."""
        with cpu_threads.single_threaded_blas():
            return function(*arguments)

    @property
    def fft(self) -> Any:
        import scipy.fft

        return scipy.fft

    def free_memory(self) -> int:
        return host_memory()

    def keep_pool(self) -> None:
        """After importing a library that may have replaced the allocator."""

    def make_room(self) -> None:
        """Before a call to a library that has an allocator of its own."""

    def wait(self) -> None:
        """Return when all launched work is done."""


class Gpu(Device):
    """CuPy's current GPU."""

    name = "cuda"
    block_bytes = 256 << 20
    sum_jobs = 1024
    values_per_job = 1 << 10
    values_streamed = 1 << 26
    tree_groups = 64
    blocks_at_once = 1
    scratch_bytes = 1 << 30  # for all the teams of a launch
    _MAX_TEAMS = 1 << 14
    _MAX_STREAMS = 8  # Python launches from one thread at a time, and each task holds its own arrays.

    def __init__(self, threads: int) -> None:
        import cupy

        super().__init__(threads)
        self.xp = cupy
        self.ordinal = f"cuda:{cupy.cuda.runtime.getDevice()}"
        self.keep_pool()

    def keep_pool(self) -> None:
        """Importing cuML or cuDF hands CuPy to RMM, which by default asks the driver for every array, and waits."""
        adapter = sys.modules.get("rmm.allocators.cupy")
        if adapter is not None and self.xp.cuda.get_allocator() is adapter.rmm_cupy_allocator:
            resources = sys.modules["rmm"].mr
            if type(resources.get_current_device_resource()) is resources.CudaMemoryResource:  # not the user's choice
                self.xp.cuda.set_allocator(self.xp.get_default_memory_pool().malloc)

    def __str__(self) -> str:
        properties = self.xp.cuda.runtime.getDeviceProperties(self.xp.cuda.runtime.getDevice())
        return f"GPU, {properties['name'].decode()}"

    def put(self, array: Array, dtype: DTypeLike | None = None) -> Array:
        if not isinstance(array, np.ndarray) or array.nbytes <= _SMALL_UPLOAD:
            return self.xp.asarray(array, dtype)
        if array.flags.f_contiguous and not array.flags.c_contiguous:
            return self.put(array.T, dtype).T
        out, write = self.xp.empty(array.shape, array.dtype if dtype is None else dtype), self.writer()
        self.host.map(lambda rows: write(out[rows], array[rows]), self.host.blocks(len(array), array[:1].nbytes))
        return out

    def writer(self) -> Callable[[Array, Array], None]:
        from gpuxspace.device.uploading import upload

        stream = self.xp.cuda.get_current_stream()  # Each thread has its own.
        return lambda target, values: (
            self.xp.copyto(target, values) if on_gpu(values) else upload(target, values, stream)
        )

    def scratch(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return self.xp.empty(shape, dtype)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return [function(item) for item in items]

    @property
    def tasks_at_once(self) -> int:
        return min(self.threads, self._MAX_STREAMS)

    def side_by_side(self, task: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Each host thread feeds a stream of its own, so one task's k-means overlaps the others' kernels."""

        def on_own_stream(item: Item) -> Result:
            streams = vars(_streams)  # They are kept, because CuPy pools memory for each stream apart.
            if self.ordinal not in streams:
                streams[self.ordinal] = self.xp.cuda.Stream(non_blocking=True)
            with streams[self.ordinal]:
                return task(item)

        self.wait()  # What the tasks share must be whole before another stream reads it.
        return super().side_by_side(self.for_any_thread(on_own_stream), items)

    def for_any_thread(self, task: Callable[..., Result]) -> Callable[..., Result]:
        number = self.xp.cuda.runtime.getDevice()  # CUDA's current device is each thread's own.

        def on_this_gpu(*arguments: Any) -> Result:
            with self.xp.cuda.Device(number):
                return task(*arguments)

        return on_this_gpu

    def teams(self, jobs: int, bytes_each: int = 0, *, grain: int = 1) -> int:
        return max(1, min(jobs, self._MAX_TEAMS, self.scratch_bytes // max(1, bytes_each)))

    def launch(self, kernel: Kernel, teams: int, *arguments: Any) -> None:
        _launcher()(kernel, teams, arguments)

    @property
    def fft(self) -> Any:
        return self.xp.fft

    def free_memory(self) -> int:
        return self.xp.cuda.runtime.memGetInfo()[0] + self.xp.get_default_memory_pool().free_bytes()

    def make_room(self) -> None:
        pool = self.xp.get_default_memory_pool()
        if pool.free_bytes() > self.xp.cuda.runtime.memGetInfo()[0]:
            pool.free_all_blocks()

    def wait(self) -> None:
        self.xp.cuda.get_current_stream().synchronize()


@cache
def _launcher() -> Callable[[Kernel, int, tuple[Any, ...]], None]:
    from gpuxspace.device.launching import launch

    return launch


def select(name: str = "auto", threads: int | None = None) -> Device:
    """The device that a user asked for. `auto` takes a GPU only once a kernel has run on it."""
    require_choice("device", name, DeviceName)
    if threads is None:
        threads = cpu_threads.available()
    elif threads < 1:
        raise InputError(f"threads must be at least 1, not {threads}")
    if name == "cpu":
        return Device(threads)
    fault = gpu_fault()
    if fault and name == "cuda":
        raise InputError(f"device 'cuda' was asked for, but no GPU works here: {fault}")
    return Device(threads) if fault else Gpu(threads)


@cache
def gpu_fault() -> str | None:
    """Why no GPU can be used, or None if one can."""
    try:
        gpu = Gpu(1)
        found = gpu.xp.cuda.runtime.getDeviceCount() > 0
    except ImportError:
        return 'CuPy is not installed; in the gpuxspace folder, run pip install ".[cuda]"'
    except Exception as error:  # CuPy imports without a driver, and fails here in several ways.
        return _first_line(error)
    if not found:
        return "CUDA sees no device"
    try:
        from gpuxspace.device.probe import exercise

        exercise(gpu)
    except Exception as error:
        log.warning("A GPU is present but does not work: %s", _first_line(error))
        return _first_line(error)
    return None


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]


def on_gpu(array: object) -> bool:
    return hasattr(array, "__cuda_array_interface__")


def like(given: object, result: Array, device: Device) -> Array:
    """A result on the GPU if the input was given there, and on the host otherwise."""
    return (device if device.name == "cuda" else Gpu(1)).put(result) if on_gpu(given) else to_host(result)


def to_host(array: Array) -> np.ndarray:
    return cast(Any, array).get(order="A") if on_gpu(array) else array


def all_to_host(*arrays: Array) -> list[np.ndarray]:
    """In one copy, since each copy waits for all the work before it."""
    if not any(map(on_gpu, arrays)):
        return list(arrays)
    xp = sys.modules["cupy"]
    parts = [xp.ascontiguousarray(xp.asarray(array)).reshape(-1).view(np.uint8) for array in arrays]
    contents = np.split(xp.concatenate(parts).get(), np.cumsum([len(part) for part in parts[:-1]]).astype(int))
    return [own.copy().view(array.dtype).reshape(array.shape) for own, array in zip(contents, arrays, strict=True)]


def slices(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
