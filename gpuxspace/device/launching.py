"""Launch a kernel that numba-cuda compiled, on CuPy's current stream.

numba-cuda's own launch wraps and types each argument every time, which takes longer than most kernels run. Here the
arguments are packed as Numba's calling convention has them: a tuple as its fields, and an array as two unused pointers,
its size, item size, address, shape and strides.
"""

import struct
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from cupy import ndarray
from cupy.cuda import Module, driver, get_current_stream, runtime

from gpuxspace.device.cuda import compile_for_cuda
from gpuxspace.device.kernels import WARP, Kernel

_CELL_BYTES, _MAX_PARAMETERS = 8, 512


class _Loaded(NamedTuple):
    function: Any  # CuPy's, which keeps its module loaded
    layout: struct.Struct  # of the parameters, one in each cell


class _Parameters(threading.local):
    """The driver takes a table of pointers to the parameters, and copies them before the launch returns."""

    def __init__(self) -> None:
        self.cells = np.zeros(_MAX_PARAMETERS * _CELL_BYTES, np.uint8)
        self.table = self.cells.ctypes.data + _CELL_BYTES * np.arange(_MAX_PARAMETERS, dtype=np.uintp)
        self.places = self.cells.data, self.table.ctypes.data
        runtime.setDevice(runtime.getDevice())  # A new thread has no context until then.


_parameters = _Parameters()
_loaded: dict[tuple[Any, ...], _Loaded] = {}  # for each kernel, GPU and list of argument types
_loading = threading.Lock()


def launch(declared: Kernel, teams: int, arguments: tuple[Any, ...]) -> None:
    cells, table = _parameters.places
    numbers: list[Any] = []
    kinds = [declared, runtime.getDevice()]
    _flatten(arguments, numbers, kinds)
    function, layout = _loaded.get(tuple(kinds)) or _load(declared, arguments, tuple(kinds))
    layout.pack_into(cells, 0, *numbers)
    threads, stream = declared.gpu_threads, get_current_stream().ptr
    driver.launchKernel(function.ptr, teams, 1, 1, threads, 1, 1, _CELL_BYTES * threads // WARP, stream, table, 0)


def _flatten(values: tuple[Any, ...], numbers: list[Any], kinds: list[Any]) -> None:
    for value in values:
        kind = type(value)
        if kind is int:  # Most that are not arrays are, and each test shows in the time of a launch.
            numbers.append(value)
            kinds.append(kind)
        elif isinstance(value, ndarray):
            shape = value.shape
            numbers += (value.size, value.itemsize, value.data.ptr)
            numbers += shape
            numbers += value.strides
            kinds += (value.dtype, len(shape), value._c_contiguous or 2 * value._f_contiguous)
        elif isinstance(value, tuple):
            kinds.append(kind)
            _flatten(value, numbers, kinds)
        else:
            numbers.append(value)
            kinds.append(kind)


def _formats(values: tuple[Any, ...]) -> Iterator[str]:
    for value in values:
        if isinstance(value, ndarray):
            yield f"{2 * _CELL_BYTES}x{3 + 2 * value.ndim}q"
        elif isinstance(value, tuple):
            yield from _formats(value)
        elif isinstance(value, int | float | np.number | np.bool_):
            dtype = np.dtype(type(value))
            yield f"{dtype.char}{_CELL_BYTES - dtype.itemsize}x"
        else:
            raise TypeError(f"a kernel on a GPU takes CuPy arrays, numbers and tuples, not {type(value).__name__}")


def _load(declared: Kernel, arguments: tuple[Any, ...], key: tuple[Any, ...]) -> _Loaded:
    with _loading:
        if key not in _loaded:
            layout = struct.Struct("".join(_formats(arguments)))
            compiled, module = compile_for_cuda(declared, arguments), Module()
            module.load(compiled.library.get_cubin().code)
            _loaded[key] = _Loaded(module.get_function(compiled.entry_name), layout)
        return _loaded[key]
