"""What a model learns to tell the cases from: the controls or, without any, a foil.

The foil has each feature's values, shuffled apart from the other features' (Breiman; Shi and Horvath 2006). Only the
ways in which features vary together then mark a real case.
"""

import numpy as np

from gpuxspace.cohort.case_control import CaseControl
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import Device
from gpuxspace.device.team import Array

_FOIL_STREAM = 4  # of random numbers


def with_foil(device: Device, samples: CaseControl, seed: int) -> CaseControl:
    """The samples as they are if some are controls. Otherwise they are loaded, and the foil's rows follow theirs."""
    if samples.has_controls:
        return samples
    n, width = samples.rows.shape
    both = device.xp.empty((2 * n, width), np.float32)
    both[:n] = samples.values
    shuffle_apart(device, samples.values, both[n:], seed)
    groups = None if samples.groups is None else np.r_[samples.groups, samples.groups.max() + 1 + np.arange(n)]
    return CaseControl(Rows.ready(both), np.arange(2 * n) < n, groups)


def shuffle_apart(device: Device, values: Array, out: Array, seed: int) -> None:
    """Each feature reads one shuffled order of the rows, from a place of its own."""
    xp, (n, width) = device.xp, values.shape
    rng = np.random.default_rng([seed, _FOIL_STREAM])
    twice_round, starts = device.put(np.tile(rng.permutation(n), 2)), device.put(rng.permutation(max(n, width)) % n)

    def shuffle(rows: slice) -> None:
        donors = twice_round[xp.arange(rows.start, rows.stop)[:, None] + starts[:width]]
        out[rows] = xp.take_along_axis(values, donors, axis=0)

    device.map(shuffle, device.blocks(n, 20 * width))
