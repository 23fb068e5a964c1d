"""Kernels on CUDA: the thread-block versions of `team.py` and `lanes.py`, and their compilation.

Only this module imports numba-cuda.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

# numba-cuda 0.30 looks this name up while compiling, and NumPy 2.5 removed it.
vars(np).setdefault("row_stack", np.vstack)

from llvmlite import ir  # noqa: E402
from numba import cuda, float64, int64, uint32  # noqa: E402
from numba.cuda.extending import intrinsic  # noqa: E402

from gpuxspace.device import lanes, team  # noqa: E402
from gpuxspace.device.kernels import WARP, Kernel, is_routine, rebind, routine, source_hash, with_cache  # noqa: E402
from gpuxspace.device.lanes import SEARCH_WIDTH  # noqa: E402
from gpuxspace.device.team import Array, Team  # noqa: E402

_WHOLE_WARP = 0xFFFFFFFF

# These are bound anew for each kernel. They are globals because Numba does not cache a closure.
_BODY: Any = None
_THREADS = _LANES = _INTS = _FLOATS = 1

_CUDA_VERSIONS: dict[int, Any] = {}


def _replaces(original: Any) -> Callable[[Any], Any]:
    return lambda function: _CUDA_VERSIONS.setdefault(id(original), routine(function))


@intrinsic
def _thread_index(typing: Any) -> Any:
    """Read anew at each use. The compiler would otherwise hold all that follows from it in registers throughout."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.asm(ir.FunctionType(ir.IntType(32), []), "mov.u32 $0, %tid.x;", "=r", [], side_effect=True)

    return uint32(), generate


@_replaces(team.rank)
def _rank() -> int:
    return int64(_thread_index()) & (_THREADS - 1)  # The mask tells the compiler how small it is.


@routine
def _lane() -> int:
    return _rank() & (_LANES - 1)


@_replaces(team.band)
def _band() -> int:
    return _rank() // _LANES


@_replaces(team.bands)
def _bands() -> int:
    return _THREADS // _LANES


@_replaces(team.spread)
def _spread(start: int, stop: int) -> range:
    return range(start + _rank(), stop, _THREADS)


@_replaces(team.own_lanes)
def _own_lanes(width: int) -> range:
    return range(_lane(), min(width, _lane() + 1))


@_replaces(team.sync)
def _sync() -> None:
    cuda.syncthreads()


@_replaces(team.team_add)
def _team_add(array: Array, index: int, amount: int) -> int:
    return cuda.atomic.add(array, index, np.int32(amount))


@routine
def _reduce(cells: Array, value: Any, smallest: bool) -> Any:
    """Within each warp by shuffles, and then across the warps through a cell for each."""
    for step in range(5):
        other = cuda.shfl_down_sync(_WHOLE_WARP, value, WARP >> (step + 1))
        value = min(value, other) if smallest else value + other
    if _rank() % WARP == 0:
        cells[_rank() // WARP] = value
    cuda.syncthreads()
    value = cells[0]
    for warp in range(1, _THREADS // WARP):
        value = min(value, cells[warp]) if smallest else value + cells[warp]
    cuda.syncthreads()
    return value


# These cells are the launch's dynamic shared memory. A static array would be defined twice, and fail to link, when
# a kernel reaches one of these functions by two routes.
@_replaces(team.team_sum)
def _team_sum(value: float) -> float:
    return _reduce(cuda.shared.array(0, float64), float64(value), False)


@_replaces(team.team_min)
def _team_min(value: int) -> int:
    return _reduce(cuda.shared.array(0, int64), int64(value), True)


@_replaces(lanes.splat)
def _splat(value: float, width: int) -> np.float32:
    return np.float32(value)


@_replaces(lanes.load)
def _load(array: Array, offset: int, width: int) -> np.float32:
    return np.float32(array[np.uint64(offset + _lane())])


@_replaces(lanes.store)
def _store(array: Array, offset: int, value: float) -> None:
    array[np.uint64(offset + _lane())] = value


@_replaces(lanes.accumulate)
def _accumulate(array: Array, offset: int, value: float) -> None:
    array[np.uint64(offset + _lane())] += value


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
        count += 1 if array[np.uint64(offset + position)] < value else 0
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


@cache
def _device_function(function: Callable[..., Any], threads: int, n_lanes: int) -> Any:
    """A block's shape is compiled in, so that no loop over its threads starts with a division."""

    def translate(value: Any) -> Any:
        value = _CUDA_VERSIONS.get(id(value), value)
        return _device_function(value, threads, n_lanes) if is_routine(value) else value

    bound = rebind(function, translate)
    if function.__module__ == __name__:
        bound.__globals__.update(_THREADS=threads, _LANES=n_lanes)
    return cuda.jit(device=True, forceinline=True)(bound)


def _entry(arguments: tuple[Any, ...]) -> None:
    ints = cuda.shared.array(_INTS, np.int32)
    floats = cuda.shared.array(_FLOATS, np.float32)
    _BODY(Team(team.int64(cuda.blockIdx.x), team.int64(cuda.gridDim.x), ints, floats), *arguments)


@cache
def _dispatcher(declared: Kernel) -> Any:
    entry, body = rebind(_entry, lambda value: value), declared.function
    entry.__globals__.update(_INTS=declared.ints, _FLOATS=declared.floats)
    entry.__globals__.update(_BODY=_device_function(body, declared.gpu_threads, declared.lanes))
    entry.__qualname__ = f"{body.__name__}_{source_hash(body)}"
    return with_cache(partial(cuda.jit, None), entry)


def compile_for_cuda(declared: Kernel, arguments: tuple[Any, ...]) -> Any:
    """numba-cuda's kernel for arguments of these types, on the current GPU."""
    dispatcher = _dispatcher(declared)
    return dispatcher.compile((dispatcher.typeof_pyval(_as_device_arrays(arguments)),))


def _as_device_arrays(value: Any) -> Any:
    if isinstance(value, tuple):
        fields = [_as_device_arrays(field) for field in value]
        return type(value)(*fields) if hasattr(value, "_fields") else tuple(fields)
    return cuda.as_cuda_array(value, sync=False) if hasattr(value, "__cuda_array_interface__") else value
