"""The frozen map from a sample's values to the coordinates in which subtypes are told apart."""

from typing import Any, NamedTuple

import numpy as np

from gpuxspace.cohort.moments import Scaler
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import Device, slices, to_host
from gpuxspace.device.team import Array
from gpuxspace.engines.native import Engine, quiet_engine
from gpuxspace.geometry.mixture import Mixture, unit_rows
from gpuxspace.geometry.products import product
from gpuxspace.geometry.prototypes import Prototypes
from gpuxspace.trees.ensemble import Ensemble
from gpuxspace.trees.forest import Model
from gpuxspace.trees.treeshap import Shap

MAX_SCORE = 5.0  # standard deviations; one wild value cannot then make a direction of its own

_BLOCK_VALUES = 1 << 24

Classifier = Mixture | Prototypes


class Encoded(NamedTuple):
    coordinates: np.ndarray  # (rows, d) float32
    p_case: np.ndarray


class Encoder(NamedTuple):
    ensemble: Ensemble
    log_odds: bool
    scaler: Scaler
    shap_axes: np.ndarray  # (used features, m) float32
    feature_axes: (
        np.ndarray
    )  # (features, further views × m) float32, for standardised values; empty in the paper's recipe
    origin: np.ndarray  # (views × m,) float32

    def encode(self, engine: Engine, values: Array) -> Encoded:
        device, rows = engine.device, np.arange(len(values))
        shap = engine.shap(self.ensemble, values, rows)
        standardised = self.scaler.apply(device, values, rows, MAX_SCORE) if self.feature_axes.size else None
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
        pieces = map(rows.subset, row_blocks(rows))
        if engine.workers.remote:
            pieces = map(Rows.portable, pieces)
        with engine.clock.stage("treeshap", engine.explainer):
            parts = list(engine.workers.map(_encode_piece, (engine.blueprint, self), pieces))
        return Encoded(*map(np.concatenate, zip(*parts, strict=True)))


def row_blocks(rows: Rows) -> list[slice]:
    n_rows, n_features = rows.shape
    return slices(n_rows, min(1 << 13, max(64, _BLOCK_VALUES // max(n_features, rows.source.shape[1]))))


def _encode_piece(device: Device, shared: tuple[Any, Encoder], piece: Rows) -> Encoded:
    return shared[1].encode(quiet_engine(device, shared[0]), piece.values(device))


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
