"""What a run yields and a run folder stores: the subtypes at every k that was tried, with one of them in front."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.describe.agreement import compare_classes
from gpuxspace.describe.covariates import covariates_in
from gpuxspace.describe.features import FeatureStatistics
from gpuxspace.describe.survival import Outcomes, compare_survival
from gpuxspace.errors import InputError
from gpuxspace.pipeline.model import SubtypeModel, Subtypes
from gpuxspace.pipeline.pooling import pooled
from gpuxspace.pipeline.shown import MarkerValues

_OF_ONE_K = {"survival", "hazard_ratios", "agreement"}


class Level(NamedTuple):
    """All that depends on k."""

    summary: dict[str, Any]
    tables: dict[str, pd.DataFrame]  # `calls` has each case's subtype and confidence
    subtypes: Subtypes
    resamples: np.ndarray  # (resamples, resampled cases): their labels
    marker_features: np.ndarray  # the position of each row's feature, in the table `markers`
    statistics: FeatureStatistics


class RunResults(NamedTuple):
    summary: dict[str, Any]
    tables: dict[str, pd.DataFrame]
    coordinates: np.ndarray  # of the cases, where they were clustered
    model: SubtypeModel
    model_holds_cases: bool = False  # as one does that was stored in format 1
    levels: Mapping[int, Level] = {}  # Format 1 has none.
    resampled_cases: np.ndarray = np.zeros(0, np.int64)
    marker_values: MarkerValues | None = None

    def at(self, k: int) -> "RunResults":
        if k not in self.levels:
            known = ", ".join(map(str, self.levels or [self.summary["k"]]))
            raise InputError(f"this run has no subtypes at k = {k!r}; it has them at k = {known}")
        level = self.levels[k]
        own = dict(level.tables)
        calls = own.pop("calls")
        subtypes = self.tables["subtypes"].assign(subtype=calls["subtype"], confidence=calls["confidence"])
        of_any_level = {name for each in self.levels.values() for name in each.tables} | _OF_ONE_K
        common = {name: table for name, table in self.tables.items() if name not in of_any_level}
        summary = self.summary | level.summary
        labels = calls["subtype"].to_numpy()
        if "outcomes" in common:  # Only for the k in front, since Cox's fit takes longer than a small run does.
            outcomes = Outcomes.of_table(summary["survival"]["time"], common["outcomes"])
            named = covariates_in(common.get("covariates", pd.DataFrame()))[: len(summary["cohort"]["covariates"])]
            summary["survival"], tables = compare_survival(outcomes, labels, calls["confidence"].to_numpy(), named)
            own |= tables
        summary["compare"] = None
        if "classes" in common and k > 1:
            plain = common["plain"][f"k{k}"].to_numpy()
            summary["compare"], own["agreement"] = compare_classes(covariates_in(common["classes"])[0], labels, plain)
        return self._replace(
            summary=summary,
            tables=common | own | {"subtypes": subtypes},
            model=self.model._replace(subtypes=level.subtypes),
        )

    def shareable_model(self) -> SubtypeModel:
        if not self.model_holds_cases:
            return self.model
        labels = self.tables["subtypes"]["subtype"].to_numpy()
        classifier = pooled(self.model.subtypes.classifier, self.coordinates, labels)
        return self.model._replace(subtypes=self.model.subtypes._replace(classifier=classifier))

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
