"""Tables whose columns are features."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from gpuxspace.cohort.model import kept_apart


def wide_table(about: Mapping[str, Any], values: np.ndarray, names: np.ndarray) -> pd.DataFrame:
    """What is known `about` each row, and then its values. A feature may be named like any of those columns."""
    headings = kept_apart([*about, *names])[len(about) :]
    return pd.concat([pd.DataFrame(about).reset_index(drop=True), pd.DataFrame(values, columns=headings)], axis=1)
