"""The cases in a plane."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gpuxspace.pipeline.evaluation import SPACES
from gpuxspace.report.canvas import COLUMN, PALE, Canvas, colour, key_height, of_how_many, shape, short_names

REDUCTION_NAMES = {"pca": "PCA", "isomap": "Isomap", "tsne": "t-SNE"}

_KEYED = 24


def scatter(table: pd.DataFrame, n_cases: int) -> Canvas:
    """The space that was clustered."""
    codes, names = _classes(table, "subtype")
    canvas = Canvas(3.25 + key_height(names, 0.2))
    axes = canvas.axes_at(0.2, 0.05, COLUMN - 0.25, 2.9)
    _dots(axes, table["tsne_1"], table["tsne_2"], codes, 4500)
    axes.set(xlabel=f"t-SNE 1, of {of_how_many(len(table), n_cases)}", ylabel="t-SNE 2")
    _key(canvas, 0.2, 3.24, codes, names)
    return canvas


def spaces(
    table: pd.DataFrame, n_cases: int, by: str = "subtype", reductions: Sequence[str] = ("pca", "tsne")
) -> Canvas:
    """Feature space beside explanation space, with a row for each embedding."""
    (codes, names), side, pitch = _classes(table, by), 1.67, 1.75
    bottom = pitch * len(reductions) + 0.08
    canvas = Canvas(bottom + 0.12 + key_height(names, 0.05))
    for (row, reduction), (column, space) in itertools.product(enumerate(reductions), enumerate(SPACES)):
        axes = canvas.axes_at(0.05 + column * (side + 0.06), 0.17 + row * pitch, side, pitch - 0.2)
        _dots(axes, table[f"{space}_{reduction}_1"], table[f"{space}_{reduction}_2"], codes, 1500)
        axes.set_title(f"{space.capitalize()} space, {REDUCTION_NAMES[reduction]}")
    canvas.write(COLUMN - 0.05, bottom - 0.02, of_how_many(len(table), n_cases), ha="right")
    _key(canvas, 0.05, bottom + 0.1, codes, names)
    return canvas


def _classes(table: pd.DataFrame, by: str) -> tuple[np.ndarray, list[str]]:
    """A subtype keeps its own colour, even if the picture lacks another."""
    if by == "subtype":
        codes = table[by].to_numpy()
        return codes, [f"Subtype {code}" for code in np.unique(codes)[:_KEYED]] * bool(codes.any())
    codes, classes = pd.factorize(table[by], sort=True)
    return codes, short_names(classes[:_KEYED], 40)


def _key(canvas: Canvas, left: float, top: float, codes: np.ndarray, names: list[str]) -> None:
    canvas.key(
        left, top, [(name, colour(code), shape(code)) for name, code in zip(names, np.unique(codes), strict=False)]
    )


def _dots(axes: Any, x: pd.Series, y: pd.Series, codes: np.ndarray, ink: float) -> None:
    size = float(np.clip(ink / len(codes), 1, ink / 350)) ** 0.5
    style = {"markersize": size, "markeredgewidth": 0, "alpha": 0.85, "rasterized": len(codes) > 5000, "linestyle": ""}
    layers = 1 if len(codes) < 1200 else 3  # Interleaved, so that no class is drawn over all the others.
    for layer, code in itertools.product(range(layers), np.unique(codes)):
        own = np.flatnonzero(codes == code)[layer::layers]
        axes.plot(x.to_numpy()[own], y.to_numpy()[own], marker=shape(code), color=colour(code), **style)
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color=PALE)
