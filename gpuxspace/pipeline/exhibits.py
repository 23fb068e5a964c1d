"""The table behind each figure and each file of a run. None is made until someone asks for it."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from gpuxspace.caching import cached_property
from gpuxspace.cluster.consensus import ambiguous_share, together
from gpuxspace.describe.clinical import clinical_table
from gpuxspace.describe.covariates import covariates_in
from gpuxspace.describe.features import feature_table
from gpuxspace.describe.subtype_shap import subtype_explanations
from gpuxspace.describe.tables import wide_table
from gpuxspace.device.devices import to_host
from gpuxspace.embed.shared import EmbeddingSpace
from gpuxspace.engines.runner import Runner
from gpuxspace.pipeline.plotted import MAX_POINTS, PlottedCases, relabelled, space_tables
from gpuxspace.pipeline.results import RunResults
from gpuxspace.pipeline.shown import CONTROL

_HEATMAP_ROWS, _ROWS_OF_A_SUBTYPE = 40, 12
_CONSENSUS_CASES, _AMBIGUITY_CASES = 300, 1000


class Exhibits:
    """Each property is a table, or None where the run has nothing to put in it."""

    def __init__(self, results: RunResults, runner: Callable[[], Runner], plotted: PlottedCases | None) -> None:
        self._results, self._runner, self._plotted = results, runner, plotted
        self._stored, self._k, self._seed = results.tables, results.summary["k"], results.summary["settings"]["seed"]
        self._level = results.levels.get(self._k)
        self._labels = results.tables["subtypes"]["subtype"].to_numpy()
        self._ids = results.tables["subtypes"]["sample_id"].to_numpy()

    def get(self, name: str) -> pd.DataFrame | None:
        return (
            getattr(self, name)
            if isinstance(getattr(Exhibits, name, None), cached_property)
            else self._stored.get(name)
        )

    @cached_property
    def markers(self) -> pd.DataFrame:
        table = self._stored["markers"]
        if self._level is None or self._k == 1:
            return table
        return table.assign(subtype_shap=self._subtype_shap[table["subtype"], self._level.marker_features])

    @cached_property
    def features(self) -> pd.DataFrame | None:
        if self._level is None:
            return None
        return feature_table(self._level.statistics, self._results.model.identities, self._subtype_shap)

    @cached_property
    def marker_heatmap(self) -> pd.DataFrame | None:
        """The controls and then each subtype's cases, with their covariates, in standard deviations of those shown."""
        shown = self._results.marker_values
        if shown is None or self._level is None or len(self._level.marker_features) == 0:
            return None
        ranks = self._stored["markers"]["rank"].to_numpy()
        features = pd.unique(self._level.marker_features[self._leading(-ranks)])
        values = pd.DataFrame(shown.of(features), dtype=np.float64)
        values = ((values - values.mean()) / values.std().replace(0, 1)).to_numpy(np.float32)
        about, rows = self._stored["shown"], self._shown_order
        subtypes = np.where(shown.cases == CONTROL, "control", self._labels[shown.cases].astype(str)).astype(object)
        tracks = {
            (f"{name} " if name == "subtype" else str(name)): column.to_numpy()[rows] for name, column in about.items()
        }
        columns = {"sample_id": tracks.pop("sample_id"), "subtype": subtypes[rows], **tracks}
        return wide_table(columns, values[rows], self._results.model.shown_names[features])

    @cached_property
    def heatmap(self) -> pd.DataFrame | None:
        """Each subtype's own explanation; where there is only one, the diagnostic model's."""
        shown = self._results.marker_values
        if shown is None or self._level is None or self._k == 1:
            table = relabelled(self._of_spaces("heatmap"), self._stored["subtypes"])
            return table.sort_values("subtype", kind="stable", ignore_index=True) if table.shape[1] > 2 else None
        chosen = self._leading(self.markers["subtype_shap"].to_numpy())
        rows = self._shown_order[shown.cases[self._shown_order] != CONTROL]
        about = {"sample_id": self._ids[shown.cases[rows]], "subtype": self._labels[shown.cases[rows]]}
        names = self._results.model.shown_names[self._level.marker_features[chosen]]
        return wide_table(about, self._explanations[np.ix_(rows, chosen)], names)

    @cached_property
    def spaces(self) -> pd.DataFrame:
        return relabelled(self._of_spaces("spaces"), self._stored["subtypes"])

    @cached_property
    def scatter(self) -> pd.DataFrame:
        """A t-SNE of the coordinates that were clustered."""
        if "plane" not in self._stored:
            n, engine = len(self._labels), self._runner().engine
            cases = np.sort(np.random.default_rng(self._seed).choice(n, min(n, MAX_POINTS), replace=False))
            space = EmbeddingSpace(engine.device, engine.device.put(self._results.coordinates[cases]))
            x, y = to_host(engine.tsne(space, self._seed).value).T
            self._stored["plane"] = pd.DataFrame({"case": cases, "tsne_1": x, "tsne_2": y})
        cases = self._stored["plane"]["case"].to_numpy()
        calls = self._stored["subtypes"][["sample_id", "subtype", "confidence"]].iloc[cases].reset_index(drop=True)
        return calls.join(self._stored["plane"].drop(columns="case"))

    @cached_property
    def colourings(self) -> pd.DataFrame:
        """For the scatter's cases: the subtype at each k, and then each covariate."""
        cases = pd.Index(self._ids).get_indexer(self.scatter["sample_id"])
        by_k = pd.DataFrame({f"k = {k}": labels for k, labels in self._results.labels_by_k().items()})
        others = [self._stored[name] for name in ("classes", "covariates") if name in self._stored]
        return pd.concat([by_k, *others], axis=1).iloc[cases].reset_index(drop=True)

    @cached_property
    def consensus(self) -> pd.DataFrame | None:
        if self._level is None or self._level.resamples.size == 0:
            return None
        chosen = self._some_resampled(_CONSENSUS_CASES)
        cases, matrix = self._results.resampled_cases[chosen], together(self._level.resamples[:, chosen])
        order = np.lexsort(
            (-(matrix * (self._labels[cases] == self._labels[cases, None])).sum(axis=1), self._labels[cases])
        )
        about = {"sample_id": self._ids[cases[order]], "subtype": self._labels[cases[order]]}
        return wide_table(about, matrix[np.ix_(order, order)], self._ids[cases[order]])

    @cached_property
    def pac(self) -> pd.DataFrame | None:
        """The proportion of ambiguous clustering, for each k."""
        chosen = self._some_resampled(_AMBIGUITY_CASES)
        levels = {k: level.resamples for k, level in self._results.levels.items() if level.resamples.size}
        rows = [(k, ambiguous_share(resamples[:, chosen]), len(chosen)) for k, resamples in levels.items()]
        return pd.DataFrame(rows, columns=["k", "pac", "cases"]) if rows else None

    @cached_property
    def nesting(self) -> pd.DataFrame | None:
        return self._results.nesting() if len(self._results.levels) > 1 else None

    @cached_property
    def subtypes_by_k(self) -> pd.DataFrame | None:
        by_k = {f"k{k}": labels for k, labels in self._results.labels_by_k().items()}
        return self._stored["subtypes"][["sample_id"]].assign(**by_k) if len(by_k) > 1 else None

    @cached_property
    def clinical(self) -> pd.DataFrame | None:
        if "covariates" not in self._stored or self._k == 1:
            return None
        return clinical_table(covariates_in(self._stored["covariates"]), self._labels, self._k)

    def _of_spaces(self, name: str) -> pd.DataFrame:
        """These two need the cohort's values, so a saved run holds them."""
        if name not in self._stored:
            assert self._plotted is not None
            self._stored |= space_tables(
                self._runner(), self._results.model, self._plotted, self._stored["subtypes"], self._seed
            )
        return self._stored[name]

    def _some_resampled(self, count: int) -> np.ndarray:
        return np.sort(np.random.default_rng(self._seed).permutation(len(self._results.resampled_cases))[:count])

    def _leading(self, merit: np.ndarray) -> np.ndarray:
        """The rows of the marker table that a heatmap has room for: each subtype's best, in turn."""
        subtypes = self._stored["markers"]["subtype"].to_numpy()
        order = np.lexsort((-merit, subtypes))
        place = np.arange(len(order)) - np.searchsorted(subtypes[order], subtypes[order])
        most = _HEATMAP_ROWS // 2 if self._k == 1 else min(_ROWS_OF_A_SUBTYPE, max(1, _HEATMAP_ROWS // self._k))
        return order[place < most][:_HEATMAP_ROWS]

    @cached_property
    def _shown_order(self) -> np.ndarray:
        """The controls, and then each subtype from its surest case."""
        assert self._results.marker_values is not None
        cases, confidence = self._results.marker_values.cases, self._stored["subtypes"]["confidence"].to_numpy()
        is_case = cases != CONTROL
        return np.lexsort((-confidence[cases] * is_case, np.where(is_case, self._labels[cases], CONTROL)))

    @cached_property
    def _explanations(self) -> np.ndarray:
        """(shown samples, rows of the marker table)"""
        shown, host = self._results.marker_values, self._runner().device.host
        assert shown is not None
        assert self._level is not None
        cases, subtypes = np.flatnonzero(shown.cases != CONTROL), self._stored["markers"]["subtype"].to_numpy()
        out = np.zeros((len(shown.cases), len(subtypes)), np.float32)
        for subtype in range(self._k):
            rows = np.flatnonzero(subtypes == subtype)
            values, is_inside = (
                shown.of(self._level.marker_features[rows])[cases],
                self._labels[shown.cases[cases]] == subtype,
            )
            out[np.ix_(cases, rows)] = subtype_explanations(host, values, is_inside, self._seed)
        return out

    @cached_property
    def _subtype_shap(self) -> np.ndarray:
        """(subtypes, features): the mean over a subtype's cases; 0 for a feature that is not among its markers."""
        shown, level = self._results.marker_values, self._level
        assert shown is not None
        assert level is not None
        means, subtypes = (
            np.zeros((self._k, level.statistics.offsets.shape[1]), np.float32),
            self._stored["markers"]["subtype"],
        )
        is_inside = (self._labels[shown.cases, None] == subtypes.to_numpy()) & (shown.cases != CONTROL)[:, None]
        sums = (self._explanations * is_inside).sum(axis=0)
        means[subtypes, level.marker_features] = sums / np.maximum(is_inside.sum(axis=0), 1)
        return means
