"""The numbers behind the report's pictures of the cases."""

import numpy as np
import pandas as pd

from gpuxspace.cohort.model import kept_apart
from gpuxspace.cohort.moments import imputed
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import to_host
from gpuxspace.engines.native import Engine, View
from gpuxspace.subtypes.assignment import SubtypeModel
from gpuxspace.subtypes.paper import explanation_space

MAX_POINTS = 3000

_HEATMAP_CASES, _HEATMAP_FEATURES = 400, 48


def picture_tables(
    engine: Engine, model: SubtypeModel, cases: Rows, calls: pd.DataFrame, seed: int
) -> dict[str, pd.DataFrame]:
    """`spaces` has PCA and t-SNE of both spaces, and `heatmap` the explanations that most mark each subtype."""
    device, n = engine.device, len(calls)
    shown = np.sort(np.random.default_rng(seed).choice(n, min(n, MAX_POINTS), replace=False))
    calls = calls.iloc[shown][["sample_id", "subtype"]].reset_index(drop=True)
    values = cases.subset(shown).values(device).copy()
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
