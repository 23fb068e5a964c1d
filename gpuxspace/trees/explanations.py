"""What `explain` returns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuxspace.device.devices import on_gpu, to_host
from gpuxspace.device.team import Array


@dataclass(frozen=True)
class Explanations:
    """TreeSHAP values for the case class. A row's values and `base_value` add up to the model's output for it."""

    values: Array  # (rows, used features); every other feature's value is zero
    columns: np.ndarray  # the used features' positions in the matrix
    base_value: float
    data: Array = field(repr=False)  # the matrix that was explained
    feature_names: np.ndarray = field(repr=False)  # of all its columns

    def to_shap(self) -> Any:
        """A `shap.Explanation` of the used features, for shap's plots."""
        import shap

        used = self.data.take(self.columns.tolist(), axis=1) if on_gpu(self.data) else self.data[:, self.columns]
        names = self.feature_names[self.columns].tolist()
        return shap.Explanation(
            to_host(self.values), np.full(len(used), self.base_value), to_host(used), feature_names=names
        )
