"""A view is one way of looking at a sample: a few coordinates, from its explanations or from its features."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from gpuxspace.device.devices import Device, to_host
from gpuxspace.device.team import Array
from gpuxspace.linalg.products import product
from gpuxspace.linalg.space import unit_rows
from gpuxspace.linalg.weighted import Weighting, projection

# TreeSHAP values of the used features; all features, standardised; or the hyperbolic tangent of those.
Input = Literal["explanations", "features", "bounded features"]
Inputs = Mapping[Input, Array]


class View(NamedTuple):
    name: str
    reads: Input
    axes: np.ndarray  # (its input's columns, components) float32
    origin: np.ndarray  # (components,) float32
    unit_length: bool  # Only the direction from the origin counts, so that no case or view can drown the others.
    weight: float = 1.0  # of its coordinates

    @classmethod
    def fit(cls, name: str, reads: Input, device: Device, inputs: Inputs, weighting: Weighting, count: int) -> "View":
        """The leading principal components of the weighted input. `centre_views` then sets the origin."""
        axes = projection(device, inputs[reads], weighting, count)
        return cls(name, reads, axes, np.zeros(count, np.float32), unit_length=True)

    @property
    def components(self) -> int:
        return len(self.origin)

    def widened(self, columns: np.ndarray, n_features: int) -> "View":
        """The same view, for a wider matrix in which its features are these columns."""
        if self.reads == "explanations":
            return self
        axes = np.zeros((n_features, self.components), np.float32)
        axes[columns] = self.axes
        return self._replace(axes=axes)

    def transform(self, scores: np.ndarray) -> np.ndarray:
        """From scores along the axes to coordinates."""
        centred = scores - self.origin
        return self.weight * unit_rows(centred) if self.unit_length else centred


def transform_views(device: Device, views: Sequence[View], inputs: Inputs) -> np.ndarray:
    """The views' coordinates, side by side."""
    return side_by_side(views, _scores(device, views, inputs))


def centre_views(device: Device, views: Sequence[View], inputs: Inputs) -> tuple[list[View], dict[str, np.ndarray]]:
    """The views with their origins at the mean of these inputs, and the inputs' scores in each."""
    scores = _scores(device, views, inputs)
    return [view._replace(origin=scores[view.name].mean(axis=0)) for view in views], scores


def side_by_side(views: Sequence[View], scores: Mapping[str, np.ndarray]) -> np.ndarray:
    return np.hstack([view.transform(scores[view.name]) for view in views])


def columns_of(views: Sequence[View]) -> dict[str, slice]:
    """Where each view lies, when these stand side by side."""
    ends = np.cumsum([view.components for view in views]).tolist()
    return {view.name: slice(end - view.components, end) for view, end in zip(views, ends, strict=True)}


def _scores(device: Device, views: Sequence[View], inputs: Inputs) -> dict[str, np.ndarray]:
    """The views that read one input share a single pass over it."""
    scores: dict[str, np.ndarray] = {}
    for reads, values in inputs.items():
        readers = [view for view in views if view.reads == reads]
        axes = device.put(np.hstack([view.axes for view in readers]))
        together = to_host(product(device, values, axes))
        scores |= {name: together[:, columns] for name, columns in columns_of(readers).items()}
    return scores
