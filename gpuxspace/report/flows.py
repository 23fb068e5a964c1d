"""Alluvial plots: how the cases of one grouping divide among another's."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.collections import PolyCollection

from gpuxspace.report.canvas import COLUMN, GREY, INK, LINE, SMALL, Canvas, colour, short_names

_GAPS = 0.12  # of the height, shared among a column's groups
_NODE = 0.035  # half a group's width, as a share of the plot's
_MAX_COLUMNS = 8

Spans = dict[Any, tuple[float, float]]  # each group's top and bottom, from 0 to 1


def nesting(table: pd.DataFrame, chosen: int) -> Canvas:
    """Each k's subtypes beside those of the next."""
    steps = [own.rename(columns={"parent": "left", "subtype": "right"}) for _, own in table.groupby("k")]
    ks = [int(steps[0]["parent_k"].iloc[0]), *sorted(table["k"].unique())]
    first = int(np.clip(ks.index(chosen) - _MAX_COLUMNS // 2, 0, max(0, len(ks) - _MAX_COLUMNS)))
    steps, ks = steps[first : first + _MAX_COLUMNS - 1], ks[first : first + _MAX_COLUMNS]
    canvas = Canvas(2.6)
    axes = canvas.axes_at(0.1, 0.2, COLUMN - 0.2, 2.35, bare=True)
    columns, places = _columns(steps), np.linspace(_NODE, 1 - _NODE, len(ks))
    for step, ends, xs in zip(steps, pairwise(columns), pairwise(places), strict=True):
        _ribbons(axes, step, ends, xs, list(map(colour, step["right"])))
    for k, spans, x in zip(ks, columns, places, strict=True):
        _nodes(axes, spans, x, coloured=True)
        canvas.write(
            0.1 + x * (COLUMN - 0.2), 0.09, f"k = {k}", ha="center", weight="bold" if k == chosen else "normal"
        )
    return canvas


def agreement(table: pd.DataFrame, scores: Mapping[str, Any]) -> Canvas:
    """The subtypes, the published classes and, if there is one, the plain clustering."""
    ours, plain = (table[table["clustering"] == name] for name in ("subtypes", "plain"))
    steps = [ours.rename(columns={"subtype": "left", "class": "right"})]
    steps += [plain.rename(columns={"class": "left", "subtype": "right"})] * bool(len(plain))
    canvas, width = Canvas(2.9), COLUMN - 0.1
    axes = canvas.axes_at(0.05, 0.2 + LINE, width, 2.52, bare=True)
    columns, places = _columns(steps), [_NODE, 0.5, 1 - _NODE] if len(plain) else [_NODE, 0.62]
    paints = list(map(colour, steps[0]["left"])), [GREY] * len(plain)
    for step, ends, xs, own in zip(steps, pairwise(columns), pairwise(places), paints, strict=False):
        _ribbons(axes, step, ends, xs, own)
    for at, (spans, x) in enumerate(zip(columns, places, strict=True)):
        _nodes(axes, spans, x, coloured=at == 0)
    last = -np.inf
    for name, (top, bottom) in zip(short_names(columns[1], 20), columns[1].values(), strict=True):
        if (middle := (top + bottom) / 2) - last > 0.036:
            backing = {"facecolor": "white", "alpha": 0.75, "pad": 0.6, "linewidth": 0}
            axes.text(places[1] + _NODE + 0.012, last := middle, name, fontsize=SMALL, va="center", bbox=backing)
    canvas.write(0.05, 0.14, f"Subtypes\n{_scores(scores)}")
    canvas.write(
        0.05 + places[1] * width,
        0.14,
        f"{short_names([scores['name']], 20)[0]}\n{scores['cases']:,} cases",
        ha="center",
    )
    if len(plain):
        canvas.write(COLUMN - 0.05, 0.14, f"Plain k-means\n{_scores(scores['plain'])}", ha="right")
    return canvas


def _scores(scores: Mapping[str, Any]) -> str:
    return f"ARI {scores['ari']:.2f}, AMI {scores['ami']:.2f}"


def _columns(steps: Sequence[pd.DataFrame]) -> list[Spans]:
    """A group goes to the mean height of what flows into it, so that few ribbons cross."""
    columns = [_stacked(steps[0].groupby("left")["cases"].sum())]
    for step in steps:
        heights = step["left"].map({name: sum(span) for name, span in columns[-1].items()})
        sizes = step.groupby("right")["cases"].sum()
        order = ((heights * step["cases"]).groupby(step["right"]).sum() / sizes).sort_values(kind="stable").index
        columns.append(_stacked(sizes[order]))
    return columns


def _stacked(sizes: pd.Series) -> Spans:
    heights, gap = (1 - _GAPS) * sizes.to_numpy() / sizes.sum(), _GAPS / max(len(sizes) - 1, 2)
    tops = np.r_[0, np.cumsum(heights + gap)[:-1]] + (_GAPS - gap * (len(sizes) - 1)) / 2
    return dict(zip(sizes.index, zip(tops, tops + heights, strict=True), strict=True))


def _ribbons(axes: Any, step: pd.DataFrame, ends: Sequence[Spans], xs: Sequence[float], paints: list[str]) -> None:
    edges = []
    for (own, spans), (other, other_spans) in pairwise([("left", ends[0]), ("right", ends[1]), ("left", ends[0])]):
        ordered = step.iloc[np.argsort([other_spans[name][0] for name in step[other]], kind="stable")]
        cases = ordered.groupby(own)["cases"]
        lower = (cases.cumsum() / cases.transform("sum"))[step.index].to_numpy()
        upper = lower - (step["cases"] / cases.transform("sum")[step.index]).to_numpy()
        top, bottom = np.array([spans[name] for name in step[own]]).T
        edges.append(top + (bottom - top) * np.stack([upper, lower]))
    along = np.linspace(0, 1, 16)
    x, blend = xs[0] + _NODE + along * (xs[1] - xs[0] - 2 * _NODE), (3 - 2 * along) * along**2
    uppers, lowers = edges[0][..., None] * (1 - blend) + edges[1][..., None] * blend
    outlines = [np.column_stack([np.r_[x, x[::-1]], np.r_[a, b[::-1]]]) for a, b in zip(uppers, lowers, strict=True)]
    axes.add_collection(PolyCollection(outlines, facecolors=paints, alpha=0.45, linewidths=0))
    axes.set(xlim=(0, 1), ylim=(1, 0))


def _nodes(axes: Any, spans: Spans, x: float, *, coloured: bool) -> None:
    boxes = [[(x - _NODE, a), (x + _NODE, a), (x + _NODE, b), (x - _NODE, b)] for a, b in spans.values()]
    axes.add_collection(PolyCollection(boxes, facecolors=list(map(colour, spans)) if coloured else INK, linewidths=0))
    for name, (top, bottom) in spans.items() if coloured else ():
        if bottom - top > 0.035:
            axes.text(
                x,
                (top + bottom) / 2 + 0.003,
                name,
                color="white",
                weight="bold",
                ha="center",
                va="center",
                fontsize=SMALL,
            )
