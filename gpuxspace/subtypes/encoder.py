"""The frozen map from a sample's values to the coordinates in which subtypes are told apart."""

from typing import NamedTuple

import numpy as np

from gpuxspace.cohort.moments import Scaler
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import Device, to_host
from gpuxspace.device.team import Array
from gpuxspace.engines.native import Engine
from gpuxspace.geometry.mixture import Mixture, unit_rows
from gpuxspace.geometry.products import product
from gpuxspace.geometry.prototypes import Prototypes
from gpuxspace.subtypes.background import Background
from gpuxspace.trees.ensemble import Ensemble
from gpuxspace.trees.forest import Model
from gpuxspace.trees.treeshap import Shap

Classifier = Mixture | Prototypes


class Encoded(NamedTuple):
    coordinates: np.ndarray  # (rows, d) float32
    p_case: np.ndarray


class Encoder(NamedTuple):
    ensemble: Ensemble
    log_odds: bool
    scaler: Scaler
    shap_axes: np.ndarray  # (used features, m) float32
    feature_axes: np.ndarray  # (features, further views × m), for standardised values; empty in the paper's recipe
    origin: np.ndarray  # (views × m,) float32

    def encode(self, engine: Engine, values: Array) -> Encoded:
        device, rows, shap = engine.device, np.arange(len(values)), engine.shap(self.ensemble, values)
        standardised = self.scaler.apply(device, values, rows) if self.feature_axes.size else None
        return Encoded(self.place(self.project(device, shap.values, standardised)), self.probability(shap))

    def project(self, device: Device, explanations: Array, standardised: Array | None) -> np.ndarray:
        views = [(explanations, self.shap_axes), (standardised, self.feature_axes)]
        return np.hstack([to_host(product(device, part, device.put(axes))) for part, axes in views if part is not None])

    def place(self, projected: np.ndarray) -> np.ndarray:
        """Where there are several views, each has the same say: only a case's direction from the centre counts."""
        centred = projected - self.origin
        if not self.feature_axes.size:
            return centred
        return unit_rows(centred.reshape(len(centred), -1, self.shap_axes.shape[1])).reshape(centred.shape)

    def probability(self, shap: Shap) -> np.ndarray:
        output = shap.base_value + to_host(shap.values.sum(axis=1, dtype=np.float64))
        return 0.5 + 0.5 * np.tanh(output / 2) if self.log_odds else np.clip(output, 0, 1)

    def encode_all(self, engine: Engine, rows: Rows) -> Encoded:
        """A block of rows at a time, so that neither the values nor their explanations are held whole."""
        with engine.clock.stage("treeshap", engine.explainer):
            parts = engine.map_rows(Encoder.encode, self, rows)
        return Encoded(*map(np.concatenate, zip(*parts, strict=True)))


class Partition(NamedTuple):
    labels: np.ndarray  # for each case
    confidence: np.ndarray
    classifier: Classifier


class Fit(NamedTuple):
    """What a recipe learns. The views were fitted on `seen`, which is the whole sample unless that is very large."""

    model: Model
    trained: np.ndarray  # the positions that the model was trained on
    seen: np.ndarray
    values: Array  # of `seen`, on the device
    shap: Shap  # of the cases among `seen`
    encoder: Encoder
    encoded: Encoded  # of every case
    partitions: dict[int, Partition]
    background: Background | None = None
