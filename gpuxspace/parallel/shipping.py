"""Make rows fit to send to another process."""

from dataclasses import replace

import numpy as np

from gpuxspace.cohort.memo import Memo
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import to_host


def portable(rows: Rows) -> Rows:
    """A store travels as its address. Of an array, only these rows do."""
    stored = replace(rows.stored, memo=Memo(), assays=None)
    if not (stored.in_memory or stored.is_sparse):
        return replace(rows, stored=replace(stored, sample_ids=None))
    ids = None if stored.sample_ids is None else stored.sample_ids[rows.chosen]
    values = stored.values.part(rows.chosen) if stored.is_sparse else np.asarray(to_host(stored.read(rows.chosen)))
    return replace(rows, stored=replace(stored, values=values, sample_ids=ids), chosen=np.arange(len(values)))
