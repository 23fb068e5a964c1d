"""The numbers behind the report's figures of the cases."""

import math
from dataclasses import replace
from typing import ClassVar
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from gpuxspace.cohort.model import kept_apart
from gpuxspace.cohort.moments import imputed
from gpuxspace.device.devices import Device, to_host
from gpuxspace.device.team import Array
from gpuxspace.embed.shared import EmbeddingSpace
from gpuxspace.engines.runner import Runner
from gpuxspace.pipeline.model import SubtypeModel
from gpuxspace.recipes.paper import explanation_space
from gpuxspace.recipes.preparation import Prepared
from gpuxspace.recipes.views import spans
from gpuxspace.trees.explanations import Explanations

MAX_POINTS = 3000
FIGURE_TABLES = "spaces", "heatmap"

_HEATMAP_CASES, _HEATMAP_FEATURES = 400, 48


class PlottedCases:
    """The cases that the figures show: a subsample of those that the recipe saw.

    Their values wait on the device, so that the source is not read again. Only the latest run's do, so that results
    which nobody draws cannot fill the memory; an earlier run reads its own again.
    """

    _waiting: ClassVar[WeakKeyDictionary["PlottedCases", Array]] = WeakKeyDictionary()

    def __init__(self, prepared: Prepared, seed: int) -> None:
        device, rows, cases = prepared.device, prepared.everyone.rows, prepared.part.cases
        chosen = np.sort(np.random.default_rng(seed).choice(len(cases), min(len(cases), MAX_POINTS), replace=False))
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


def figure_tables(
    runner: Runner, model: SubtypeModel, plotted: PlottedCases, calls: pd.DataFrame, seed: int
) -> dict[str, pd.DataFrame]:
    """`spaces` has PCA and t-SNE of both spaces, and `heatmap` the explanations that most mark each subtype."""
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
    heatmap = _heatmap(to_host(explanations.values), model.feature_names[explanations.columns], calls)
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


def relabelled(tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """The figures' tables with the subtypes of another k. The heatmap keeps its features."""
    subtype_of = dict(zip(tables["subtypes"]["sample_id"], tables["subtypes"]["subtype"], strict=True))
    changed = {name: tables[name].assign(subtype=tables[name]["sample_id"].map(subtype_of)) for name in FIGURE_TABLES}
    return changed | {"heatmap": changed["heatmap"].sort_values("subtype", kind="stable", ignore_index=True)}


def _heatmap(explanations: np.ndarray, names: np.ndarray, calls: pd.DataFrame) -> pd.DataFrame:
    labels = calls["subtype"].to_numpy()
    subtypes = np.unique(labels)
    excess = np.stack([explanations[labels == subtype].mean(axis=0) for subtype in subtypes])
    if len(subtypes) > 1:
        excess -= excess.mean(axis=0)
    per_subtype = max(1, min(_HEATMAP_FEATURES // len(subtypes), 20))
    leading = np.argsort(-excess, axis=1, kind="stable")[:, :per_subtype]
    columns = pd.unique(leading.ravel())[:_HEATMAP_FEATURES]

    in_order = np.lexsort((-explanations[:, columns].sum(axis=1), labels))
    rows = in_order[:: math.ceil(len(labels) / _HEATMAP_CASES)]
    headings = kept_apart([*calls.columns, *names[columns]])[len(calls.columns) :]
    table = pd.DataFrame(explanations[np.ix_(rows, columns)], columns=headings)
    return pd.concat([calls.iloc[rows].reset_index(drop=True), table], axis=1)
