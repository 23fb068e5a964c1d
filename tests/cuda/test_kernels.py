import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from tests.cuda import stand_in, twins
from tests.cuda.conftest import HAS_GPU

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("name", twins.TWINS)
def test_kernels_equal_their_cpu_twins(name):
    if HAS_GPU:
        twins.check(name)
        return
    command = [sys.executable, "-W", "ignore", "-m", "tests.cuda.twins", name]
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    done = subprocess.run(
        command, env=environment, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=400
    )
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def launches():
    stand_in.launches.clear()
    with stand_in.installed():
        for name in twins.TWINS:
            twins.check(name)
    return dict(stand_in.launches)


def test_the_twins_launch_every_kernel(launches):
    assert set(launches) == twins.gpu_kernels()


def as_device_type(value):
    """The type that numba-cuda gives an argument at a launch, found on arrays that have no memory."""
    from numba.cuda.cudadrv.devicearray import DeviceNDArray

    if isinstance(value, tuple):
        fields = [as_device_type(field) for field in value]
        return type(value)(*fields) if hasattr(value, "_fields") else tuple(fields)
    if isinstance(value, np.ndarray):
        value = value if value.size else np.zeros([1] * value.ndim, value.dtype)  # An empty one would ask the driver.
        return DeviceNDArray(value.shape, value.strides, value.dtype, gpu_data=mock.Mock(_cuda_memsize_=value.nbytes))
    return value


@pytest.mark.parametrize(
    "kernel", sorted(twins.gpu_kernels(), key=lambda k: k.function.__name__), ids=lambda k: k.function.__name__
)
def test_kernel_compiles_for_sm_90(kernel, launches):
    pytest.importorskip("numba_cuda")
    from gpuxspace.device import cuda

    entry, hopper = cuda.compile_for_cuda(kernel), SimpleNamespace(compute_capability=(9, 0))
    assert kernel.gpu_threads.bit_count() == 1
    for arguments in launches[kernel].values():
        with mock.patch("numba.cuda.dispatcher.get_current_device", return_value=hopper):
            ptx, _ = cuda.cuda.compile_ptx(entry.py_func, (entry.typeof_pyval(as_device_type(arguments)),), cc=(9, 0))
        assert ".target sm_90" in ptx
        assert "NRT_" not in ptx, "a kernel must not allocate"
        assert not re.search(r"\b(atom|red)\.[\w.]*f(32|64)", ptx), "float atomics would make results vary"
        assert not re.search(r"div\.(approx|full)", ptx), "the CPU rounds division exactly"
        assert sum(map(int, re.findall(r"\.shared .*\[(\d+)\]", ptx))) + 8 * kernel.gpu_threads <= 48 << 10
