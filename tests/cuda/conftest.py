import pytest

from gpuxspace.device.devices import gpu_fault
from tests.cuda import stand_in

HAS_GPU = gpu_fault() is None


@pytest.fixture
def cupy():
    """The real CuPy on a GPU, and the stand-in elsewhere."""
    if HAS_GPU:
        import cupy

        yield cupy
    else:
        with stand_in.installed() as fake:
            yield fake
