"""What a run yields and a run folder stores: the subtypes at every k that was tried, with one of them in front."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.describe.survival import Outcomes, compare_survival
from gpuxspace.errors import InputError
from gpuxspace.pipeline.model import SubtypeModel
from gpuxspace.pipeline.pooling import pooled
from gpuxspace.recipes.fitted import Classifier


class Level(NamedTuple):
    """All that depends on k."""

    summary: dict[str, Any]
    tables: dict[str, pd.DataFrame]  # `calls` has each case's subtype and confidence
    classifier: Classifier
    resamples: np.ndarray  # (resamples, resampled cases): their labels


class RunResults(NamedTuple):
    summary: dict[str, Any]
    tables: dict[str, pd.DataFrame]
    coordinates: np.ndarray  # of the cases, where they were clustered
    model: SubtypeModel
    model_holds_cases: bool = False  # as one does that was stored in format 1
    levels: Mapping[int, Level] = {}  # Format 1 has none.
    resampled_cases: np.ndarray = np.zeros(0, np.int64)

    def at(self, k: int) -> "RunResults":
        if k not in self.levels:
            known = ", ".join(map(str, self.levels or [self.summary["k"]]))
            raise InputError(f"this run has no subtypes at k = {k!r}; it has them at k = {known}")
        level = self.levels[k]
        own = dict(level.tables)
        calls = own.pop("calls")
        subtypes = self.tables["subtypes"].assign(subtype=calls["subtype"], confidence=calls["confidence"])
        of_any_level = {name for each in self.levels.values() for name in each.tables}
        common = {name: table for name, table in self.tables.items() if name not in of_any_level}
        summary = self.summary | level.summary
        if "outcomes" in common:  # Only for the k in front, since Cox's fit takes longer than a small run does.
            outcomes = Outcomes.of_table(summary["survival"]["time"], common["outcomes"])
            labels, confidence = calls["subtype"].to_numpy(), calls["confidence"].to_numpy()
            summary["survival"], own["survival"] = compare_survival(outcomes, labels, confidence)
        return self._replace(
            summary=summary,
            tables=common | own | {"subtypes": subtypes},
            model=self.model._replace(classifier=level.classifier),
        )

    def shareable_model(self) -> SubtypeModel:
        if not self.model_holds_cases:
            return self.model
        labels = self.tables["subtypes"]["subtype"].to_numpy()
        return self.model._replace(classifier=pooled(self.model.classifier, self.coordinates, labels))

    def labels_by_k(self) -> dict[int, np.ndarray]:
        tables = {k: level.tables["calls"] for k, level in self.levels.items()}
        return {
            k: table["subtype"].to_numpy()
            for k, table in (tables or {self.summary["k"]: self.tables["subtypes"]}).items()
        }

    def nesting(self) -> pd.DataFrame:
        """How the cases of each subtype divide among those at the next smaller k."""
        rows = []
        for (parent_k, parents), (k, labels) in pairwise(self.labels_by_k().items()):
            cells, counts = np.unique(labels * parent_k + parents, return_counts=True)
            subtype, parent = np.divmod(cells, parent_k)
            shares = counts / np.bincount(labels)[subtype]
            rows += [(k, one, parent_k, *rest) for one, *rest in zip(subtype, parent, counts, shares, strict=True)]
        return pd.DataFrame(rows, columns=["k", "subtype", "parent_k", "parent", "cases", "share"])
