"""Work that the runs of a batch on one matrix leave for each other."""

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

Result = TypeVar("Result")

_NOTHING: tuple[None, Any] = None, None


class Memo(NamedTuple):
    results: dict[str, tuple[str, Any]] | None = None  # by name, with their lineage; None outside a batch
    lineage: str = ""  # a digest of what was done to the matrix

    def after(self, *steps: np.ndarray | str | None) -> "Memo":
        """The same memo, for the values that these further steps give."""
        if self.results is None:
            return self
        parts = (step.tobytes() if isinstance(step, np.ndarray) else str(step).encode() for step in steps)
        digest = hashlib.sha256(b"|".join([self.lineage.encode(), *parts]))
        return Memo(self.results, digest.hexdigest())

    def remembered(self, name: str, compute: Callable[[], Result]) -> Result:
        """Reuse the last result of this name, if it came from the same values."""
        if self.results is None:
            return compute()
        lineage, result = self.results.get(name, _NOTHING)
        if lineage != self.lineage:
            result = compute()
            self.results[name] = self.lineage, result
        return result
