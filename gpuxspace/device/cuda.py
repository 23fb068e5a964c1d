"""Kernels on CUDA: the thread-block versions of `team.py` and `lanes.py`, and the launch.

Only this module imports numba-cuda.
"""

import warnings
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

# numba-cuda 0.30 looks this name up while compiling, and NumPy 2.5 removed it.
vars(np).setdefault("row_stack", np.vstack)

from numba import cuda, float64, int64  # noqa: E402

from gpuxspace.device import lanes, team  # noqa: E402
from gpuxspace.device.kernels import Kernel, is_routine, rebind, source_hash, with_cache  # noqa: E402
from gpuxspace.device.lanes import SEARCH_WIDTH  # noqa: E402
from gpuxspace.device.team import Array, Team  # noqa: E402

_CUDA_VERSIONS: dict[int, Any] = {}


def _replaces(original: Any) -> Callable[[Any], Any]:
    return lambda function: _CUDA_VERSIONS.setdefault(id(original), cuda.jit(device=True)(function))


@_replaces(team.spread)
def _spread(start: int, stop: int) -> range:
    return range(start + cuda.threadIdx.x, stop, cuda.blockDim.x)


@_replaces(team.rank)
def _rank() -> int:
    return cuda.threadIdx.x


@_replaces(team.sync)
def _sync() -> None:
    cuda.syncthreads()


@_replaces(team.team_add)
def _team_add(array: Array, index: int, amount: int) -> int:
    return cuda.atomic.add(array, index, np.int32(amount))


@cuda.jit(device=True)
def _reduce(cells: Array, value: Any, smallest: bool) -> Any:
    thread = cuda.threadIdx.x
    cells[thread] = value
    cuda.syncthreads()
    half = cuda.blockDim.x // 2
    while half > 0:
        if thread < half:
            mine, other = cells[thread], cells[thread + half]
            cells[thread] = min(mine, other) if smallest else mine + other
        cuda.syncthreads()
        half //= 2
    result = cells[0]
    cuda.syncthreads()
    return result


# These cells are the launch's dynamic shared memory. A static array would be defined twice, and fail to link, when
# a kernel reaches one of these functions by two routes.
@_replaces(team.team_sum)
def _team_sum(value: float) -> float:
    return _reduce(cuda.shared.array(0, float64), value, False)


@_replaces(team.team_min)
def _team_min(value: int) -> int:
    return _reduce(cuda.shared.array(0, int64), value, True)


@_replaces(lanes.splat)
def _splat(value: float, width: int) -> np.float32:
    return np.float32(value)


@_replaces(lanes.load)
def _load(array: Array, offset: int, width: int) -> np.float32:
    return np.float32(array[offset + cuda.threadIdx.x])


@_replaces(lanes.store)
def _store(array: Array, offset: int, value: float) -> None:
    array[offset + cuda.threadIdx.x] = value


@_replaces(lanes.accumulate)
def _accumulate(array: Array, offset: int, value: float) -> None:
    array[offset + cuda.threadIdx.x] += value


@_replaces(lanes.where)
def _where(mask: bool, chosen: float, otherwise: float) -> np.float32:
    return np.float32(chosen) if mask else np.float32(otherwise)


@_replaces(lanes.fused)
def _fused(a: float, b: float, c: float) -> np.float32:
    return cuda.fma(np.float32(a), np.float32(b), np.float32(c))


@_replaces(lanes.anywhere)
def _anywhere(mask: bool) -> bool:
    return mask


@_replaces(lanes.count_below)
def _count_below(array: Array, offset: int, value: float) -> int:
    count = 0
    for position in range(SEARCH_WIDTH):
        count += 1 if array[offset + position] < value else 0
    return count


@_replaces(lanes.prefetch)
def _prefetch(array: Array, offset: int) -> None:
    """Other warps hide the wait."""


@_replaces(lanes.float_bits)
def _float_bits(value: float) -> np.int64:
    return np.int64(np.float32(value).view(np.int32))


@_replaces(lanes.double_bits)
def _double_bits(value: float) -> np.int64:
    return np.float64(value).view(np.int64)


def _translate(value: Any) -> Any:
    if id(value) in _CUDA_VERSIONS:
        return _CUDA_VERSIONS[id(value)]
    return _device_function(value) if is_routine(value) else value


@cache
def _device_function(function: Callable[..., Any]) -> Any:
    return cuda.jit(device=True)(rebind(function, _translate))


# `compile_for_cuda` binds these for each kernel. They are globals because Numba does not cache a closure.
_BODY: Any = None
_INTS = _FLOATS = 1


def _entry(arguments: tuple[Any, ...]) -> None:
    ints = cuda.shared.array(_INTS, np.int32)
    floats = cuda.shared.array(_FLOATS, np.float32)
    _BODY(Team(team.int64(cuda.blockIdx.x), team.int64(cuda.gridDim.x), ints, floats), *arguments)


@cache
def compile_for_cuda(declared: Kernel) -> Any:
    entry = rebind(_entry, lambda value: value)
    entry.__globals__.update(_BODY=_device_function(declared.function), _INTS=declared.ints, _FLOATS=declared.floats)
    entry.__qualname__ = f"{declared.function.__name__}_{source_hash(declared.function)}"
    return with_cache(partial(cuda.jit, None), entry)


def _as_argument(value: Any) -> Any:
    if isinstance(value, tuple):
        fields = [_as_argument(field) for field in value]
        return type(value)(*fields) if hasattr(value, "_fields") else tuple(fields)
    if isinstance(value, np.ndarray):
        raise TypeError("a kernel was given a host array, which would be copied at each launch")
    # The launch is on CuPy's own stream, so there is nothing to wait for.
    return cuda.as_cuda_array(value, sync=False) if hasattr(value, "__cuda_array_interface__") else value


def launch(declared: Kernel, teams: int, arguments: tuple[Any, ...], stream: int) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Grid size")  # A small job has few teams.
        queue, cell_bytes = stream and cuda.external_stream(stream), 8 * declared.gpu_threads
        configured = compile_for_cuda(declared)[teams, declared.gpu_threads, queue, cell_bytes]
    configured(_as_argument(arguments))
