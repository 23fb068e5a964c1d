"""What a model learns to tell the cases from: the controls or, without any, a foil.

The foil has each feature's values, shuffled apart from the other features' (Breiman; Shi and Horvath 2006). Only the
ways in which features vary together then mark a real case.
"""

import numpy as np

from gpuxspace.cohort.case_control import CaseControl
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import Device

_FOIL_STREAM = 4  # of random numbers


def with_foil(device: Device, samples: CaseControl, seed: int) -> CaseControl:
    """The samples as they are if some are controls. Otherwise they are loaded, and the foil's rows follow theirs."""
    if samples.has_controls:
        return samples
    xp, values, (n, width) = device.xp, samples.values, samples.rows.shape
    rng = np.random.default_rng([seed, _FOIL_STREAM])
    # Each feature reads one shuffled order of the cases, from a place of its own.
    twice_round, starts = device.put(np.tile(rng.permutation(n), 2)), device.put(rng.permutation(max(n, width)) % n)
    both = xp.empty((2 * n, width), np.float32)
    both[:n] = values

    def shuffle(rows: slice) -> None:
        donors = twice_round[xp.arange(rows.start, rows.stop)[:, None] + starts[:width]]
        both[n:][rows] = xp.take_along_axis(values, donors, axis=0)

    device.map(shuffle, device.blocks(n, 20 * width))
    groups = None if samples.groups is None else np.r_[samples.groups, samples.groups.max() + 1 + np.arange(n)]
    return CaseControl(Rows.ready(both), np.arange(2 * n) < n, groups)
