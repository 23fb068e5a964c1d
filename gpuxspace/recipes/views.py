"""A view is one way of looking at a sample: a few coordinates, from its explanations or from its features."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from gpuxspace.device.devices import Device, all_to_host
from gpuxspace.device.team import Array
from gpuxspace.linalg.products import product
from gpuxspace.linalg.space import unit_rows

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
    return side_by_side(views, view_scores(device, views, inputs))


def side_by_side(views: Sequence[View], scores: Mapping[str, np.ndarray]) -> np.ndarray:
    return np.hstack([view.transform(scores[view.name]) for view in views])


def columns_of(views: Sequence[View]) -> dict[str, slice]:
    """Where each view lies, when these stand side by side."""
    return dict(zip((view.name for view in views), spans([view.components for view in views]), strict=True))


def spans(widths: Sequence[int]) -> list[slice]:
    ends = np.cumsum(widths).tolist()
    return [slice(end - width, end) for width, end in zip(widths, ends, strict=True)]


def view_scores(device: Device, views: Sequence[View], inputs: Inputs) -> dict[str, np.ndarray]:
    """Along each view's axes. The views that read one input share a single pass over it."""
    readers = {reads: [view for view in views if view.reads == reads] for reads in inputs}
    axes = {reads: device.put(np.hstack([view.axes for view in own])) for reads, own in readers.items()}
    scores = all_to_host(*(product(device, inputs[reads], axes[reads]) for reads in inputs))
    return {
        name: together[:, columns]
        for together, own in zip(scores, readers.values(), strict=True)
        for name, columns in columns_of(own).items()
    }
