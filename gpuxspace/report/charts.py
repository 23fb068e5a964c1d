"""Lines, dots and bars."""

from typing import Any

import numpy as np
import pandas as pd

from gpuxspace.report.canvas import COLUMN, GREY, INK, LINE, PALE, Canvas, colour, short_names, text_width

_MAX_PANELS, _BARS = 12, 36


def _one_panel(height: float = 2.2, top: float = 0.1) -> tuple[Canvas, Any]:
    canvas = Canvas(height)
    return canvas, canvas.axes_at(0.45, top, COLUMN - 0.55, height - top - 0.35)


def _for_each_k(axes: Any, ks: pd.Series) -> None:
    axes.set(xlabel="Number of clusters", xticks=ks[:: 1 + len(ks) // 12], xlim=(ks.min() - 0.5, ks.max() + 0.5))


def roc(table: pd.DataFrame, auroc: float | None) -> Canvas:
    canvas, axes = _one_panel()
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.6, linestyle="--")
    axes.plot(table["false_positive_rate"], table["true_positive_rate"], color=colour(0), linewidth=1.4)
    axes.set(
        xlabel="Share of controls called cases", ylabel="Share of cases found", xticks=[0, 0.5, 1], yticks=[0, 0.5, 1]
    )
    if auroc is not None:
        axes.text(1, 0.03, f"Held-out AUROC {auroc:.2f}", ha="right")
    return canvas


def evidence(table: pd.DataFrame) -> Canvas:
    canvas, axes = _one_panel(top=0.22)
    entries = [("the cases", colour(0), "o")]
    if "null_mean" in table:
        axes.vlines(table["k"], table["null_min"], table["null_max"], color=PALE, linewidth=7)
        axes.plot(table["k"], table["null_mean"], "_", color=INK, markersize=7)
        entries.append(("one population: range and mean", PALE, "s"))
    axes.plot(table["k"], table["observed"], "o-", color=colour(0), markersize=3.5, linewidth=1)
    axes.set(ylabel="Silhouette")
    axes.locator_params("y", nbins=4)
    _for_each_k(axes, table["k"])
    canvas.key(0.45, 0.09, entries)
    return canvas


def pac(table: pd.DataFrame) -> Canvas:
    canvas, axes = _one_panel()
    axes.plot(table["k"], table["pac"], "o-", color=colour(0), markersize=3.5, linewidth=1, clip_on=False)
    axes.set(ylabel="Ambiguous pairs (PAC)", ylim=(0, max(0.1, 1.1 * table["pac"].max())))
    axes.locator_params("y", nbins=4)
    _for_each_k(axes, table["k"])
    return canvas


def stability(table: pd.DataFrame, stable: float) -> Canvas:
    canvas, axes = _one_panel()
    x = table["subtype"] + np.random.default_rng(0).uniform(-0.18, 0.18, len(table))
    means = table.groupby("subtype")["jaccard"].mean()
    axes.axhline(stable, color=GREY, linewidth=0.6, linestyle="--")
    axes.scatter(x, table["jaccard"], 8, list(map(colour, table["subtype"])), alpha=0.7, linewidths=0)
    axes.hlines(means, means.index - 0.3, means.index + 0.3, color="black", linewidth=1)
    axes.set(xlabel="Subtype", ylabel="Jaccard index with a refit", ylim=(0, 1.04), yticks=[0, 0.5, 1])
    axes.set(xticks=means.index[:: 1 + len(means) // 12])
    return canvas


def proportions(table: pd.DataFrame) -> Canvas:
    """Of each subtype, in the training cohort and in the second."""
    canvas, axes = _one_panel(top=0.22)
    colours = list(map(colour, table["subtype"]))
    axes.bar(table["subtype"] - 0.2, table["training_share"], 0.36, color=PALE)
    axes.bar(table["subtype"] + 0.2, table["share"], 0.36, color=colours)
    axes.set(xlabel="Subtype", ylabel="Share of the called cases", xticks=table["subtype"][:: 1 + len(table) // 12])
    axes.locator_params("y", nbins=4)
    canvas.key(0.45, 0.09, [("training cohort", PALE, "s"), ("second cohort, in colour", colours[0], "s")])
    return canvas


def markers(table: pd.DataFrame) -> Canvas:
    """Several assays take turns."""
    has_others = table["effect_vs_other_cases"].notna().any()
    names = table["name" if "name" in table else "feature"]
    table = table.assign(name=table["assay"] + ":" + names if "assay" in table else names)
    against = "other cases" if has_others else "controls"
    ranked = table.sort_values(["subtype", "rank"], kind="stable")
    return _bars(ranked, "name", f"effect_vs_{against.replace(' ', '_')}", f"Cohen's d against the {against}")


def gene_sets(table: pd.DataFrame) -> Canvas:
    names = table["gene_set"].str.replace(r"^(HALLMARK|KEGG|REACTOME|GOBP|WP)_", "", regex=True)
    return _bars(table.assign(gene_set=names), "gene_set", "shap_sum", "Summed SHAP value")


def _bars(table: pd.DataFrame, name: str, value: str, label: str) -> Canvas:
    """The first rows of each subtype, one below another."""
    table = table[table["subtype"] < _MAX_PANELS]
    k = table["subtype"].nunique()
    top = table.groupby("subtype").head(min(15, max(3, _BARS // k)))
    rows = np.arange(len(top)) + 0.6 * pd.factorize(top["subtype"])[0]
    names, height = short_names(top[name]), LINE * (rows[-1] + 1.4)
    left = min(0.1 + text_width(names), COLUMN - 1.2)
    canvas = Canvas(height + 0.4)
    axes = canvas.axes_at(left, 0.05, COLUMN - left - 0.25, height)
    axes.hlines(rows, 0, top[value].fillna(0), colors=list(map(colour, top["subtype"])), linewidth=5)
    axes.axvline(0, color=INK, linewidth=0.6)
    axes.set(yticks=[], ylim=(rows[-1] + 0.7, -0.7))
    axes.set_xlabel(label, loc="right")
    axes.locator_params("x", nbins=4)
    axes.spines["left"].set_visible(False)
    for row, words in zip(rows, names, strict=True):
        canvas.write(left - 0.04, 0.05 + LINE * (row + 0.7), words, ha="right")
    for subtype, middle in pd.Series(rows).groupby(top["subtype"].to_numpy()).mean().items() if k > 1 else ():
        words = f"Subtype {subtype}" if len(top) >= 5 * k else str(subtype)
        canvas.write(COLUMN - 0.12, 0.05 + LINE * (middle + 0.7), words, rotation=270, ha="center")
    return canvas
