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
_LEAST_SHARE = 0.5  # of the features
_VOTERS, _LEAST_LEAD = 15, 5


class Uncommon(NamedTuple):
    entries: Array  # (features, room) int32: row << 8 | code
    lengths: Array  # (features,) int32, or NOT_LISTED
    common: Array  # (features,) uint8: every other sample's code
    are_used: Array  # (1,) int32: whether enough features are listed to pay for marking each node's samples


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
        lists.are_used[0] = (lists.lengths != NOT_LISTED).mean() > _LEAST_SHARE
    return lists


@kernel(gpu_threads=WARP)
def _list(team: Team, codes: Array, lists: Uncommon) -> None:
    first, end = stretch(len(codes), team.number, team.total)
    for feature in spread(first, end):
        column, entries = codes[feature], lists.entries[feature]
        common, lead = _vote(column)
        if lead < _LEAST_LEAD:
            continue
        length = 0
        for row in range(len(column)):
            length += 1 if column[uint64(row)] != common else 0
        if length >= len(entries):
            continue
        lists.lengths[feature], lists.common[feature] = length, common
        length = 0
        for row in range(len(column)):
            entries[uint64(length)] = row << 8 | int64(column[uint64(row)])
            length += 1 if column[uint64(row)] != common else 0


@routine
def _vote(column: Array) -> tuple[int, int]:
    """Boyer and Moore's vote among a few samples. A wrong winner only leaves the feature unlisted."""
    leader = lead = 0
    for voter in range(_VOTERS):
        code = int64(column[voter * len(column) // _VOTERS])
        leader = leader if lead else code
        lead += 1 if code == leader else -1
    return leader, lead
