"""Are the clusters tighter than the recipe makes them in one population? And at which k?"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

LEVEL = 0.025  # Half the usual 5%, because the null is itself estimated from the cases.
LOOSEST_LEVEL = 0.05


class Evidence(NamedTuple):
    k: int  # the best of those tried
    p_value: float | None
    draws: int
    table: pd.DataFrame  # the silhouette at each k: observed, and in the null

    @property
    def rejects_null(self) -> bool:
        """With few draws, the cases must beat every one."""
        return self.p_value is not None and self.p_value <= max(LEVEL, 1 / (self.draws + 1))

    @property
    def is_test(self) -> bool:
        return 1 / (self.draws + 1) <= LOOSEST_LEVEL


def weigh(ks: Sequence[int], observed: np.ndarray, null: np.ndarray) -> Evidence:
    """`null` is (draws, ks). Every draw gets the same search over k as the cases, which corrects for that search."""
    table = pd.DataFrame({"k": ks, "observed": observed})
    if len(null) == 0:
        return Evidence(ks[int(np.nan_to_num(observed).argmax())], None, 0, table)
    everything = np.vstack([observed, null])
    best = ((everything - everything.mean(axis=0)) / np.maximum(everything.std(axis=0), 1e-12)).max(axis=1)
    table = table.assign(null_mean=null.mean(axis=0), null_min=null.min(axis=0), null_max=null.max(axis=0))
    # The smallest k whose lead over the null is within noise of the greatest.
    lead = observed - null.mean(axis=0)
    chosen = int(np.argmax(lead >= lead.max() - 2 * null[:, lead.argmax()].std()))
    return Evidence(ks[chosen], float((best >= best[0]).mean()), len(null), table)
