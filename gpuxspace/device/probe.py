"""A trial of everything that the GPU path needs: the driver, both compilers and cuBLAS."""

from typing import TYPE_CHECKING

import numpy as np

from gpuxspace.device.kernels import kernel
from gpuxspace.device.team import Array, Team, spread

if TYPE_CHECKING:
    from gpuxspace.device.devices import Device


@kernel(gpu_threads=32)
def _count(team: Team, out: Array) -> None:
    for position in spread(0, len(out)):
        out[position] = position


def exercise(device: "Device") -> None:
    counted = device.xp.zeros(4, np.float32)
    device.run(_count, 1, counted)
    square = counted.reshape(2, 2)
    if float((square @ square).sum()) != 22:
        raise RuntimeError("a trial kernel gave the wrong result")
