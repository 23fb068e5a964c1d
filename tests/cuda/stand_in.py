"""A strict stand-in for CuPy, for machines without a GPU.

Its arrays hold NumPy arrays but, like CuPy's, refuse to become one or to mix with one. It counts what crosses between
host and device, and offers a function or keyword only if the real CuPy, where that is installed, has it too.
"""

import inspect
import operator
import sys
from collections import Counter
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from unittest import mock

import numpy as np

from gpuxspace.device import devices
from gpuxspace.device.team import Team

try:
    import cupy as real
except ImportError:
    real = None

traffic = Counter()
launches = {}  # for each kernel, one set of arguments of each type


def wrap(value):
    if isinstance(value, np.ndarray | np.generic):
        return DeviceArray(np.asarray(value))
    return tuple(map(wrap, value)) if isinstance(value, tuple) else value


def unwrap(value, host_allowed=False):
    if isinstance(value, DeviceArray):
        return value.host
    if isinstance(value, np.ndarray) and value.ndim and not host_allowed:
        raise TypeError("a host array was given to a device operation")
    if isinstance(value, list | tuple):
        items = [unwrap(item, host_allowed) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


def forward(function, counterpart=None):
    def call(*arguments, **keywords):
        with suppress(ValueError):  # Compiled functions have no signature.
            if inspect.isfunction(counterpart):
                inspect.signature(counterpart).bind(*arguments, **keywords)
        return wrap(function(*unwrap(arguments), **{name: unwrap(value) for name, value in keywords.items()}))

    return call


class DeviceArray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, host):
        self.host = host

    @property
    def __cuda_array_interface__(self):
        return self.host.__array_interface__

    def __array__(self, *arguments, **keywords):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __getattr__(self, name):
        if name.startswith("__") or name == "host":
            raise AttributeError(name)
        counterpart = getattr(real.ndarray, name) if real else None
        value = getattr(self.host, name)
        return (
            forward(value, counterpart) if callable(value) else wrap(value) if isinstance(value, np.ndarray) else value
        )

    def get(self, order="C"):
        traffic["down"] += self.host.nbytes
        return self.host.copy(order)

    def __getitem__(self, index):
        return wrap(self.host[unwrap(index, host_allowed=True)])

    def __setitem__(self, index, value):
        self.host[unwrap(index, host_allowed=True)] = unwrap(value)

    def __iter__(self):
        return map(wrap, self.host)


for _name in ("len", "bool", "int", "float"):
    setattr(DeviceArray, f"__{_name}__", lambda self, name=_name: getattr(self.host, f"__{name}__")())
for _name in ("neg", "abs", "invert", "lt", "le", "eq", "ne", "gt", "ge"):
    setattr(DeviceArray, f"__{_name}__", forward(getattr(operator, f"__{_name}__")))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or"):
    _apply = getattr(operator, f"__{_name}__")
    setattr(DeviceArray, f"__{_name}__", forward(_apply))
    setattr(DeviceArray, f"__r{_name}__", forward(lambda a, b, apply=_apply: apply(b, a)))
    setattr(DeviceArray, f"__i{_name}__", forward(getattr(operator, f"__i{_name}__")))


class Namespace:
    def __init__(self, source, counterpart):
        self._source, self._counterpart = source, counterpart

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        counterpart = getattr(self._counterpart, name) if self._counterpart else None
        value = getattr(self._source, name)
        return Namespace(value, counterpart) if inspect.ismodule(value) else forward(value, counterpart)


class Cupy(Namespace):
    __version__ = "stand-in"
    ndarray = DeviceArray
    cuda = SimpleNamespace(
        runtime=SimpleNamespace(
            getDevice=lambda: 0,
            getDeviceCount=lambda: 1,
            getDeviceProperties=lambda ordinal: {"name": b"stand-in"},
            memGetInfo=lambda: (8 << 30, 8 << 30),
        ),
        get_current_stream=lambda: SimpleNamespace(ptr=0, synchronize=lambda: None),
    )

    def get_default_memory_pool(self):
        return SimpleNamespace(free_bytes=lambda: 0)

    def empty(self, shape, dtype=np.float64):
        """Device memory starts with old contents."""
        array = np.empty(shape, dtype)
        array.reshape(-1).view(np.uint8)[:] = 0x7F
        return DeviceArray(array)

    def asarray(self, array, dtype=None):
        if isinstance(array, DeviceArray):
            return array if dtype in (None, array.dtype) else array.astype(dtype)
        uploaded = DeviceArray(np.array(array, dtype))
        traffic["up"] += uploaded.nbytes
        return uploaded


def shape_of(value):
    if isinstance(value, tuple):
        return tuple(map(shape_of, value))
    return (value.dtype, value.ndim, value.flags.c_contiguous) if isinstance(value, np.ndarray) else type(value)


def run_on_cpu(kernel, teams, arguments):
    compiled = devices.compile_for_cpu(kernel)
    for number in range(teams):
        compiled(
            Team(number, teams, np.full(kernel.ints, -7, np.int32), np.full(kernel.floats, np.nan, np.float32)),
            *arguments,
        )


@contextmanager
def installed(run=run_on_cpu):
    """Make `device="cuda"` work, with kernels run by `run(kernel, teams, host arguments)`."""

    def launch(device, kernel, teams, *arguments):
        assert kernel.gpu_threads, "a host kernel was launched on the GPU"
        assert teams > 0
        arguments = unwrap(arguments)
        launches.setdefault(kernel, {}).setdefault(shape_of(arguments), arguments)
        run(kernel, teams, arguments)

    before, sys.modules["cupy"] = sys.modules.get("cupy"), Cupy(np, real)
    devices.gpu_fault.cache_clear()
    try:
        with mock.patch.object(devices.Gpu, "launch", launch):
            yield sys.modules["cupy"]
    finally:
        devices.gpu_fault.cache_clear()
        sys.modules.pop("cupy") if before is None else sys.modules.update(cupy=before)
