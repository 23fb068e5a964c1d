"""Draw each figure from its table alone, so that figures/NAME.tsv holds all of its numbers."""

import io
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from gpuxspace.pipeline.evaluation import SPACES

# Okabe and Ito's colours, then Paul Tol's; both sets stay distinct under colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#332288", "#999933", "#882255", "#000000")
_GREY = "#8a8f98"
REDUCTION_NAMES = {"pca": "PCA", "isomap": "Isomap", "tsne": "t-SNE"}

_PALE = "#d3d6db"
_MAX_PANELS = 12
_STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titley": 1.0,
    "axes.edgecolor": "#555555",
    "legend.frameon": False,
    "text.parse_math": False,  # A dollar sign in a name is only a dollar sign.
    "svg.fonttype": "none",
    "svg.hashsalt": "gpuxspace",
}


class Picture(NamedTuple):
    svg: bytes
    png: bytes


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The SVG keeps the text, and a browser has the font.
        yield


def render(draw: Callable[..., Figure], *arguments: Any) -> Picture:
    svg, png = io.BytesIO(), io.BytesIO()
    with styled():
        figure = draw(*arguments)
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None, "Format": None, "Type": None})
        figure.savefig(png, format="png", dpi=150, pil_kwargs={"compress_level": 1})
    return Picture(svg.getvalue(), png.getvalue())


def _canvas(width: float, height: float, rows: int = 1, columns: int = 1, **inches: float) -> tuple[Figure, Any]:
    """Margins are given, not solved for: automatic layout would double the time that a report takes."""
    margin = {"left": 0.65, "right": 0.15, "bottom": 0.5, "top": 0.15, "wspace": 0.1, "hspace": 0.2} | inches
    figure = Figure((width, height))
    edges = {"left": margin["left"] / width, "right": 1 - margin["right"] / width}
    edges |= {"bottom": margin["bottom"] / height, "top": 1 - margin["top"] / height}
    grid = edges | {"wspace": margin["wspace"], "hspace": margin["hspace"]}
    return figure, figure.subplots(rows, columns, squeeze=False, gridspec_kw=grid).ravel()


def _short(name: object, limit: int = 22) -> str:
    text = "".join(character if character.isprintable() else " " for character in str(name))
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def roc(table: pd.DataFrame) -> Figure:
    figure, (axes,) = _canvas(3.3, 3.0)
    axes.plot([0, 1], [0, 1], color=_GREY, linewidth=0.8, linestyle="--")
    axes.plot(table["false_positive_rate"], table["true_positive_rate"], color=colour(0), linewidth=2)
    axes.set(
        xlabel="Share of controls called cases", ylabel="Share of cases found", xticks=[0, 0.5, 1], yticks=[0, 0.5, 1]
    )
    return figure


def evidence(table: pd.DataFrame) -> Figure:
    figure, (axes,) = _canvas(4.4, 3.0, top=0.35)
    if "null_mean" in table:
        axes.vlines(table["k"], table["null_min"], table["null_max"], color=_PALE, linewidth=9, label="null: range")
        axes.plot(table["k"], table["null_mean"], "_", color="#555555", markersize=9, label="null: mean")
    axes.plot(table["k"], table["observed"], "o-", color=colour(0), label="the cases")
    axes.set(xlabel="Number of clusters", ylabel="Silhouette", xticks=table["k"][:: 1 + len(table) // 12])
    axes.set_xlim(table["k"].min() - 0.5, table["k"].max() + 0.5)
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, columnspacing=1, handlelength=1.2)
    return figure


def stability(table: pd.DataFrame) -> Figure:
    figure, (axes,) = _canvas(4.4, 3.0)
    spread = np.random.default_rng(0).uniform(-0.18, 0.18, len(table))
    means = table.groupby("subtype")["jaccard"].mean()
    axes.axhline(0.75, color=_GREY, linewidth=0.8, linestyle="--")
    axes.scatter(
        table["subtype"] + spread, table["jaccard"], 14, list(map(colour, table["subtype"])), alpha=0.7, linewidths=0
    )
    axes.hlines(means, means.index - 0.3, means.index + 0.3, color="black")
    axes.set(
        xlabel="Subtype",
        ylabel="Jaccard index with a refit",
        ylim=(0, 1.04),
        xticks=means.index[:: 1 + len(means) // 12],
    )
    return figure


def spaces(table: pd.DataFrame, by: str = "subtype", reductions: Sequence[str] = ("pca", "tsne")) -> Figure:
    """Feature space beside explanation space, with a row for each embedding."""
    codes, classes = pd.factorize(table[by], sort=True)
    names = [_short(name, 36) if by == "class" else f"Subtype {name}" for name in classes[: 2 * _MAX_PANELS]]
    across = max(1, min(6, 84 // (6 + max(map(len, names)))))
    legend = 0.15 + 0.2 * -(-len(names) // across)
    margins = {"left": 0.15, "bottom": legend, "top": 0.3, "wspace": 0.04, "hspace": 0.12}
    figure, panels = _canvas(7.6, 3.2 * len(reductions) + legend + 0.3, len(reductions), 2, **margins)
    size = float(np.clip(9000 / len(table), 1.5, 22)) ** 0.5
    dots = {"markersize": size, "markeredgewidth": 0, "alpha": 0.8, "rasterized": len(table) > 5000}
    layers = 1 if len(table) < 500 else 4  # Interleaved, so that no class is drawn over all the others.
    for axes, (reduction, space) in zip(panels, itertools.product(reductions, SPACES), strict=True):
        x, y = (table[f"{space}_{reduction}_{axis}"].to_numpy() for axis in (1, 2))
        for layer, code in itertools.product(range(layers), range(len(classes))):
            own = np.flatnonzero(codes == code)[layer::layers]
            axes.plot(x[own], y[own], "o", color=colour(code), **dots)
        axes.set(title=f"{space.capitalize()} space, {REDUCTION_NAMES[reduction]}", xticks=[], yticks=[])
        axes.spines[:].set(visible=True, color=_PALE)
    handles = panels[0].lines[: len(names)]
    figure.legend(handles, names, loc="lower center", ncols=across, markerscale=6 / size, handletextpad=0.1)
    return figure


def heatmap(table: pd.DataFrame) -> Figure:
    values = table.iloc[:, 2:].to_numpy().T
    height = 1.0 + 0.135 * max(len(values), 8)
    figure, (axes,) = _canvas(7.6, height, left=1.5, right=0.95, top=0.3, bottom=0.15)
    limit = float(np.quantile(np.abs(values), 0.99)) or 1.0
    image = axes.imshow(values, "RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="none")
    _label_rows(axes, table.columns[2:], 7)
    strip = {"transform": axes.get_xaxis_transform(), "clip_on": False}
    low, middle, high = 1 + np.array([0.03, 0.13, 0.25]) / height
    for subtype, own in table.groupby("subtype").groups.items():
        ends = np.array([own[0] - 0.5, own[-1] + 0.5])
        axes.fill_between(ends, low, high, color=colour(subtype), linewidth=0, **strip)
        axes.text(ends.mean(), middle, subtype, ha="center", va="center", color="white", weight="bold", **strip)
    axes.set(xticks=[])
    axes.spines[:].set_visible(False)
    bar = figure.colorbar(image, figure.add_axes((0.885, 0.3, 0.015, 0.4)), ticks=[-limit, 0, limit], format="%.1g")
    bar.ax.set_title("SHAP", fontsize=8)
    return figure


def _label_rows(axes: Any, names: Sequence[object], size: float) -> None:
    """Plain text, which costs a fraction of what tick labels do."""
    axes.set_yticks([])
    for row, name in enumerate(names):
        axes.text(
            -0.015, row, _short(name), transform=axes.get_yaxis_transform(), ha="right", va="center", fontsize=size
        )


def _bars(
    table: pd.DataFrame, name: str, value: str, label: str, count: int, columns: int, names_width: float
) -> Figure:
    """The first rows of each subtype."""
    groups = list(table.groupby("subtype"))[:_MAX_PANELS]
    columns = min(columns, len(groups))
    rows, panel = -(-len(groups) // columns), 7.6 / max(columns, 2) - names_width - 0.1
    width, gap = columns * (panel + names_width + 0.1), (names_width + 0.1) / panel
    margins = {"left": names_width, "right": 0.1, "top": 0.3, "wspace": gap, "hspace": 5 / count}
    figure, panels = _canvas(width, rows * (0.16 * count + 0.8), rows, columns, **margins)
    for axes, (subtype, own) in zip(panels, groups, strict=False):
        top = own.head(count)
        axes.hlines(range(len(top)), 0, top[value], color=colour(subtype), linewidth=7)
        axes.axvline(0, color="#555555", linewidth=0.8)
        axes.set(title=f"Subtype {subtype}", xlabel=label, ylim=(count - 0.4, -0.6))
        axes.locator_params("x", nbins=3)
        axes.spines["left"].set_visible(False)
        _label_rows(axes, top[name], 7.5)
    for axes in panels[len(groups) :]:
        axes.set_visible(False)
    return figure


def markers(table: pd.DataFrame) -> Figure:
    columns = 2 if table["subtype"].nunique() == 4 else 3
    against = "controls" if "effect_vs_controls" in table else "other_cases"
    return _bars(table, "feature", f"effect_vs_{against}", f"d against {against.replace('_', ' ')}", 10, columns, 1.35)


def gene_sets(table: pd.DataFrame) -> Figure:
    names = table["gene_set"].str.replace(r"^(HALLMARK|KEGG|REACTOME|GOBP|WP)_", "", regex=True)
    return _bars(table.assign(gene_set=names), "gene_set", "shap_sum", "summed SHAP", 8, 2, 1.7)


def survival(table: pd.DataFrame) -> Figure:
    figure, (axes,) = _canvas(5.6, 3.2, right=1.25)
    for subtype, own in table.groupby("subtype"):
        axes.step(
            own["time"], own["survival"], where="post", color=colour(subtype), linewidth=1.8, label=f"Subtype {subtype}"
        )
    axes.set(xlabel="Time", ylabel="Share without the event", ylim=(0, 1.02), xlim=(0, None))
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return figure


DRAWINGS: dict[str, Callable[[pd.DataFrame], Figure]] = {
    draw.__name__: draw for draw in (roc, evidence, stability, spaces, heatmap, markers, gene_sets, survival)
}


def draw_all(tables: dict[str, pd.DataFrame]) -> dict[str, Picture]:
    """One group of cases alone has no markers, and a model without a split leaves the heatmap without a feature."""
    filled = (name for name in DRAWINGS if name in tables and len(tables[name]))
    drawable = (name for name in filled if name != "heatmap" or tables[name].shape[1] > 2)
    return {name: render(DRAWINGS[name], tables[name]) for name in drawable}
