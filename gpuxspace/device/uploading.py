"""Copy host memory to a GPU through a few small pinned buffers, which any number of threads share.

CuPy would pin a second copy of the whole array, and keep it. Here one piece travels while the next is filled.
"""

from queue import SimpleQueue
from typing import Any

import cupy
import cupyx
import numpy as np

PIECE_BYTES, BUFFERS = 2 << 20, 16

# Each is a buffer, or None until it is needed, and the event after which it is free. The oldest is taken first.
_buffers: SimpleQueue[tuple[np.ndarray | None, Any]] = SimpleQueue()
for _ in range(BUFFERS):
    _buffers.put((None, None))


def upload(target: cupy.ndarray, source: np.ndarray, stream: Any) -> None:
    """Fill a C-contiguous array. The source may be changed as soon as this returns."""
    content = np.ascontiguousarray(source, target.dtype).reshape(-1).view(np.uint8)
    with cupy.cuda.Device(target.device.id):
        for start in range(0, len(content), PIECE_BYTES):
            _send(target.data + start, content[start : start + PIECE_BYTES], stream)


def _send(address: Any, piece: np.ndarray, stream: Any) -> None:
    buffer, sent = _buffers.get()
    try:
        if buffer is None:
            buffer = cupyx.empty_pinned(PIECE_BYTES, np.uint8)
        if sent is not None:
            sent.synchronize()
        buffer[: len(piece)] = piece
        address.copy_from_host_async(buffer.ctypes.data, len(piece), stream)
        sent = stream.record()
    finally:
        _buffers.put((buffer, sent))
