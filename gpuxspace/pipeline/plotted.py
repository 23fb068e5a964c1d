"""The numbers behind the report's figures of the cases."""

from dataclasses import replace
from typing import ClassVar
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from gpuxspace.cohort.moments import imputed
from gpuxspace.describe.tables import wide_table
from gpuxspace.device.devices import Device, to_host
from gpuxspace.device.team import Array
from gpuxspace.embed.shared import EmbeddingSpace
from gpuxspace.engines.runner import Runner
from gpuxspace.pipeline.model import SubtypeModel
from gpuxspace.recipes.paper import explanation_space
from gpuxspace.recipes.preparation import Prepared
from gpuxspace.recipes.views import spans
from gpuxspace.trees.explanations import Explanations

MAX_POINTS, COMPARED_POINTS = 3000, 1000  # in the main scatter, and where the two spaces are compared

_HEATMAP_FEATURES = 20


class PlottedCases:
    """The cases that the figures show: a subsample of those that the recipe saw.

    Their values wait on the device, so that the source is not read again. Only the latest run's do, so that results
    which nobody draws cannot fill the memory; an earlier run reads its own again.
    """

    _waiting: ClassVar[WeakKeyDictionary["PlottedCases", Array]] = WeakKeyDictionary()

    def __init__(self, prepared: Prepared, seed: int) -> None:
        device, rows, cases = prepared.device, prepared.everyone.rows, prepared.part.cases
        chosen = np.sort(
            np.random.default_rng(seed).choice(len(cases), min(len(cases), COMPARED_POINTS), replace=False)
        )
        self.cases = prepared.cases[chosen]
        self.rows = rows.subset(prepared.positions[cases[chosen]])
        if not (rows.is_in_place(device) or prepared.part.rows.stay_sparse):
            self._waiting[self] = prepared.part.rows.subset(cases[chosen]).values(device)

    @classmethod
    def release_all(cls) -> None:
        cls._waiting.clear()

    def take_values(self, device: Device) -> Array:
        """A matrix that the caller may overwrite."""
        held = self._waiting.pop(self, None)
        return self.rows.values(device) if held is None else device.put(held)


def space_tables(
    runner: Runner, model: SubtypeModel, plotted: PlottedCases, calls: pd.DataFrame, seed: int
) -> dict[str, pd.DataFrame]:
    """`spaces` has PCA and t-SNE of both spaces, and `heatmap` the diagnostic model's leading explanations."""
    device, engine = runner.device, runner.engine
    calls = calls.iloc[plotted.cases][["sample_id", "subtype"]].reset_index(drop=True)
    values = plotted.take_values(device)
    explanations = explained(runner, model, values)
    spaces = {
        "feature": EmbeddingSpace(device, imputed(device, values)),
        "explanation": explanation_space(device, explanations),
    }
    embeddings = calls.copy()
    for name, space in spaces.items():
        for reduction, plane in {"tsne": engine.tsne(space, seed), "pca": engine.pca(space)}.items():
            embeddings[[f"{name}_{reduction}_1", f"{name}_{reduction}_2"]] = to_host(plane.value)
    heatmap = _heatmap(to_host(explanations.values), model.shown_names[explanations.columns], calls)
    return {"spaces": embeddings, "heatmap": heatmap}


def explained(runner: Runner, model: SubtypeModel, values: Array) -> Explanations:
    """By each assay's forest, side by side. A sample that lacks an assay has zeros for it."""
    if len(model.assays) == 1:
        return runner.explain(model.assays[0].encoder.ensemble, values)
    xp, parts = runner.device.xp, []
    for assay, span in zip(model.assays, spans([len(each.feature_names) for each in model.assays]), strict=True):
        own = runner.explain(assay.encoder.ensemble.widened(np.arange(span.start, span.stop), values.shape[1]), values)
        parts.append(replace(own, values=own.values * ~xp.isnan(values[:, span]).all(axis=1, keepdims=True)))
    columns, base_value = np.concatenate([own.columns for own in parts]), sum(own.base_value for own in parts)
    return Explanations(xp.hstack([own.values for own in parts]) / len(parts), columns, base_value / len(parts))


def relabelled(table: pd.DataFrame, calls: pd.DataFrame) -> pd.DataFrame:
    """With the subtypes of these calls, which may be of another k."""
    return table.assign(subtype=table["sample_id"].map(calls.set_index("sample_id")["subtype"]))


def _heatmap(explanations: np.ndarray, names: np.ndarray, calls: pd.DataFrame) -> pd.DataFrame:
    """About each feature's mean, since nearly every explanation of a case is positive."""
    offsets = explanations - explanations.mean(axis=0)
    columns = np.argsort(-np.abs(offsets).mean(axis=0), kind="stable")[:_HEATMAP_FEATURES]
    rows = np.argsort(-offsets[:, columns].sum(axis=1), kind="stable")
    return wide_table(calls.iloc[rows].to_dict("list"), offsets[np.ix_(rows, columns)], names[columns])
