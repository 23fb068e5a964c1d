"""The frozen map from a sample's values to the coordinates in which subtypes are told apart."""

from typing import NamedTuple

import numpy as np

from gpuxspace.cohort.moments import Scaler
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import to_host
from gpuxspace.device.team import Array
from gpuxspace.engines.runner import Runner
from gpuxspace.recipes.fusion import Blend
from gpuxspace.recipes.views import Input, View, transform_views
from gpuxspace.trees.ensemble import Ensemble
from gpuxspace.trees.explanations import Explanations


class Encoded(NamedTuple):
    coordinates: np.ndarray  # (samples, the components of every view) float32
    p_case: np.ndarray

    @classmethod
    def absent(cls, n_samples: int, width: int) -> "Encoded":
        return cls(np.full((n_samples, width), np.nan, np.float32), np.full(n_samples, np.nan))

    def fill(self, samples: np.ndarray, encoded: "Encoded") -> None:
        self.coordinates[samples], self.p_case[samples] = encoded


class Encoder(NamedTuple):
    ensemble: Ensemble
    log_odds: bool
    scaler: Scaler
    max_score: float  # where standardised values are cut off
    views: list[View]
    blend: Blend | None = None  # beside other assays

    @property
    def width(self) -> int:
        return sum(view.components for view in self.views) if self.blend is None else self.blend.matrix.shape[1]

    def widened(self, columns: np.ndarray, scaler: Scaler) -> "Encoder":
        """The same map, for a wider matrix with this scaler, in which its features are these columns."""
        n_features = len(scaler.mean)
        views = [view.widened(columns, n_features) for view in self.views]
        return self._replace(ensemble=self.ensemble.widened(columns, n_features), scaler=scaler, views=views)

    def encode(self, runner: Runner, values: Array) -> Encoded:
        explanations = runner.explain(self.ensemble, values)
        inputs: dict[Input, Array] = {"explanations": explanations.values}
        if any(view.reads == "features" for view in self.views):
            inputs["features"] = self.scaler.apply(runner.device, values, np.arange(len(values)), self.max_score)
        if any(view.reads == "bounded features" for view in self.views):
            inputs["bounded features"] = runner.device.xp.tanh(inputs["features"])
        coordinates = transform_views(runner.device, self.views, inputs)
        coordinates = coordinates if self.blend is None else self.blend.apply(coordinates)
        return Encoded(coordinates, self.probability(explanations))

    def probability(self, explanations: Explanations) -> np.ndarray:
        output = explanations.base_value + to_host(explanations.values.sum(axis=1, dtype=np.float64))
        return 0.5 + 0.5 * np.tanh(output / 2) if self.log_odds else np.clip(output, 0, 1)

    def encode_all(self, runner: Runner, rows: Rows) -> Encoded:
        """A block of rows at a time, so that neither the values nor their explanations are held whole."""
        with runner.clock.stage("treeshap", runner.clock.ran_by.get("treeshap", "gpuxspace")):
            parts = runner.map_rows(Encoder.encode, self, rows)
        return Encoded(*map(np.concatenate, zip(*parts, strict=True)))

    def encode_assay(self, runner: Runner, rows: Rows, assay: str, columns: np.ndarray | None = None) -> Encoded:
        """Of rows that hold every assay. It reads only these of its own assay's columns."""
        having, span = rows.by_assay()[assay]
        encoded = Encoded.absent(rows.shape[0], self.width)
        if len(having):
            encoded.fill(having, self.encode_all(runner, rows.subset(having).within(span).features(columns)))
        return encoded
