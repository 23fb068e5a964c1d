import pytest

from gpuxspace.device.devices import Gpu


def _sees_a_gpu():
    """A GPU that is there but fails its trial kernel must fail the tests, not skip them."""
    try:
        import cupy

        return cupy.cuda.runtime.getDeviceCount() > 0
    except Exception:
        return False


HAS_GPU = _sees_a_gpu()


@pytest.fixture(scope="session")
def cupy():
    if not HAS_GPU:
        pytest.skip("needs a GPU, or a CUDA emulator")
    import cupy

    return cupy


@pytest.fixture
def launches(cupy, monkeypatch):
    """Each launch on the GPU, as (kernel, teams)."""
    made, launch = [], Gpu.launch

    def record(device, kernel, teams, *arguments):
        made.append((kernel, teams))
        launch(device, kernel, teams, *arguments)

    monkeypatch.setattr(Gpu, "launch", record)
    return made
