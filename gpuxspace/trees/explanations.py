"""TreeSHAP values."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuxspace.device.devices import on_gpu, to_host
from gpuxspace.device.team import Array


@dataclass(frozen=True)
class Explanations:
    """TreeSHAP values for the case class. A row's values and `base_value` add up to the model's output for it.

    Attributes:
        values: (rows, used features). Every other feature's value is zero.
        columns: The used features' positions in the matrix, ascending.
        base_value: The model's mean output over its training samples.
        data: The matrix that was explained. It is left out inside the pipeline, like `feature_names`.
        feature_names: Of all that matrix's columns.
    """

    values: Array
    columns: np.ndarray
    base_value: float
    data: Array | None = field(default=None, repr=False)
    feature_names: np.ndarray | None = field(default=None, repr=False)

    def to_shap(self) -> Any:
        """Convert, for shap's plots.

        Returns:
            A `shap.Explanation` of the used features.
        """
        import shap

        assert self.data is not None
        assert self.feature_names is not None
        used = self.data.take(self.columns.tolist(), axis=1) if on_gpu(self.data) else self.data[:, self.columns]
        names = self.feature_names[self.columns].tolist()
        base_values = np.full(len(used), self.base_value)
        return shap.Explanation(to_host(self.values), base_values, to_host(used), feature_names=names)
