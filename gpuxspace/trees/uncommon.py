"""For a feature that is nearly always one value, as a sparse matrix's are zero, list the samples that differ.

A large node then tallies that short list, and not all of its samples. The histogram is the same.
"""

from typing import NamedTuple

import numpy as np

from gpuxspace.device.devices import Device
from gpuxspace.device.kernels import WARP, kernel, routine
from gpuxspace.device.team import Array, Team, int64, spread, stretch, uint64

NOT_LISTED = (1 << 31) - 1

_SAMPLES_PER_ENTRY = 8  # A feature that needs more entries than this allows is not listed.
_MIN_SAMPLES, _MAX_SAMPLES = 512, 1 << 23  # Fewer gain nothing, and more do not fit in an entry.
_VOTERS = 15


class Uncommon(NamedTuple):
    entries: Array  # (features, room) int32: row << 8 | code
    lengths: Array  # (features,) int32, or NOT_LISTED
    common: Array  # (features,) uint8: every other sample's code
    any_listed: Array  # (1,) int32


def room_for_entries(n_samples: int) -> int:
    return n_samples // _SAMPLES_PER_ENTRY if _MIN_SAMPLES <= n_samples <= _MAX_SAMPLES else 0


def list_uncommon(device: Device, codes: Array) -> Uncommon:
    xp, (n_features, n_samples) = device.xp, codes.shape
    lists = Uncommon(
        xp.empty((n_features, room_for_entries(n_samples)), np.int32),
        xp.full(n_features, NOT_LISTED, np.int32),
        xp.empty(n_features, np.uint8),
        xp.zeros(1, np.int32),
    )
    if lists.entries.size:
        device.run(_list, -(-n_features // WARP), codes, lists)
    return lists


@kernel(gpu_threads=WARP)
def _list(team: Team, codes: Array, lists: Uncommon) -> None:
    first, end = stretch(len(codes), team.number, team.total)
    for feature in spread(first, end):
        column, entries = codes[feature], lists.entries[feature]
        common, length = _majority(column), 0
        for row in range(len(column)):
            length += 1 if column[uint64(row)] != common else 0
        if length >= len(entries):
            continue
        lists.lengths[feature], lists.common[feature], lists.any_listed[0] = length, common, 1
        length = 0
        for row in range(len(column)):
            entries[uint64(length)] = row << 8 | int64(column[uint64(row)])
            length += 1 if column[uint64(row)] != common else 0


@routine
def _majority(column: Array) -> int:
    """Boyer and Moore's vote among a few samples. A wrong winner only leaves the feature unlisted."""
    leader = lead = 0
    for voter in range(_VOTERS):
        code = int64(column[voter * len(column) // _VOTERS])
        leader = leader if lead else code
        lead += 1 if code == leader else -1
    return leader
