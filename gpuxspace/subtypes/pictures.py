"""The numbers behind the report's pictures of the cases."""

from typing import ClassVar
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from gpuxspace.cohort.model import kept_apart
from gpuxspace.cohort.moments import imputed
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import Device, to_host
from gpuxspace.device.team import Array
from gpuxspace.engines.native import Engine, View
from gpuxspace.subtypes.assignment import SubtypeModel
from gpuxspace.subtypes.encoder import Fit
from gpuxspace.subtypes.paper import explanation_space
from gpuxspace.subtypes.sample import Sample

MAX_POINTS = 3000

_HEATMAP_CASES, _HEATMAP_FEATURES = 400, 48


class Pictured:
    """The cases that the pictures show: a sample of those that the recipe saw.

    Their values wait on the device, so that the source is not read again. Only the latest run's do, so that results
    which nobody draws cannot fill the memory; an earlier run reads its own again.
    """

    _waiting: ClassVar[WeakKeyDictionary["Pictured", Array]] = WeakKeyDictionary()

    def __init__(self, device: Device, sample: Sample, fit: Fit, seed: int) -> None:
        among_seen = np.flatnonzero(sample.is_case[fit.seen])
        count = min(len(among_seen), MAX_POINTS)
        among_seen = among_seen[np.sort(np.random.default_rng(seed).choice(len(among_seen), count, replace=False))]
        self.cases = np.searchsorted(sample.cases, fit.seen[among_seen])
        self.rows = sample.rows.subset(fit.seen[among_seen])
        if not sample.rows.is_in_place(device):
            self._waiting[self] = Rows.ready(fit.values).subset(among_seen).values(device)

    @classmethod
    def release_all(cls) -> None:
        cls._waiting.clear()

    def take_values(self, device: Device) -> Array:
        """A matrix that the caller may overwrite."""
        held = self._waiting.pop(self, None)
        return self.rows.values(device) if held is None else device.put(held)


def picture_tables(
    engine: Engine, model: SubtypeModel, pictured: Pictured, calls: pd.DataFrame, seed: int
) -> dict[str, pd.DataFrame]:
    """`spaces` has PCA and t-SNE of both spaces, and `heatmap` the explanations that most mark each subtype."""
    device = engine.device
    calls = calls.iloc[pictured.cases][["sample_id", "subtype"]].reset_index(drop=True)
    values = pictured.take_values(device)
    shap = engine.shap(model.encoder.ensemble, values)
    views = {"feature": View(device, imputed(device, values)), "explanation": explanation_space(device, shap)}
    spaces = calls.copy()
    for name, view in views.items():
        for reduction, plane in {"tsne": engine.tsne(view, seed), "pca": engine.pca(view)}.items():
            spaces[[f"{name}_{reduction}_1", f"{name}_{reduction}_2"]] = to_host(plane)
    return {"spaces": spaces, "heatmap": _heatmap(to_host(shap.values), model.feature_names[shap.columns], calls)}


def _heatmap(explanations: np.ndarray, names: np.ndarray, calls: pd.DataFrame) -> pd.DataFrame:
    labels, subtypes = calls["subtype"].to_numpy(), np.unique(calls["subtype"])
    means = np.stack([explanations[labels == subtype].mean(axis=0) for subtype in subtypes])
    excess = means - means.mean(axis=0) * (len(subtypes) > 1)
    each = max(1, min(_HEATMAP_FEATURES // len(subtypes), 20))
    columns = pd.unique(np.argsort(-excess, axis=1, kind="stable")[:, :each].ravel())[:_HEATMAP_FEATURES]
    rows = np.lexsort((-explanations[:, columns].sum(axis=1), labels))[:: -(-len(labels) // _HEATMAP_CASES)]
    table = pd.DataFrame(explanations[np.ix_(rows, columns)], columns=kept_apart([*calls.columns, *names[columns]])[2:])
    return pd.concat([calls.iloc[rows].reset_index(drop=True), table], axis=1)
