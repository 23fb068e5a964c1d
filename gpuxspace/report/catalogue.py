"""Which figures there are. Each is drawn from the table of its name, so figures/NAME.tsv holds its numbers."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from gpuxspace.report import charts, curves, flows, heatmaps, scatters
from gpuxspace.report.canvas import Canvas, styled

Summary = Mapping[str, Any]
Drawings = Mapping[str, Callable[[pd.DataFrame, Summary], Canvas]]


def _marker_heatmap(table: pd.DataFrame, run: Summary) -> Canvas:
    n_tracks = len(run["cohort"]["covariates"]) + (run["cohort"]["compare"] is not None)
    return heatmaps.marker_heatmap(table, n_tracks, run["cohort"]["cases"], run["cohort"]["controls"])


def _stable(run: Summary) -> float:
    return run["parameters"]["stability"]["stable"] if "parameters" in run else 0.75


OF_A_RUN: Drawings = {
    "scatter": lambda table, run: scatters.scatter(table, run["cohort"]["cases"]),
    "marker_heatmap": _marker_heatmap,
    "heatmap": lambda table, run: heatmaps.heatmap(table, run["cohort"]["cases"]),
    "markers": lambda table, run: charts.markers(table),
    "gene_sets": lambda table, run: charts.gene_sets(table),
    "survival": lambda table, run: curves.survival(table, run["survival"]),
    "agreement": lambda table, run: flows.agreement(table, run["compare"]),
    "consensus": lambda table, run: heatmaps.consensus(table, run["cohort"]["cases"]),
    "pac": lambda table, run: charts.pac(table),
    "nesting": lambda table, run: flows.nesting(table, run["k"]),
    "stability": lambda table, run: charts.stability(table, _stable(run)),
    "evidence": lambda table, run: charts.evidence(table),
    "roc": lambda table, run: charts.roc(table, run["auroc"]),
    "spaces": lambda table, run: scatters.spaces(table, run["cohort"]["cases"]),
}
OF_A_VALIDATION: Drawings = {
    "proportions": lambda table, run: charts.proportions(table),
    "marker_heatmap": lambda table, run: heatmaps.two_cohorts(table, run["called"]),
    "survival": OF_A_RUN["survival"],
    "agreement": OF_A_RUN["agreement"],
}


def draw(drawings: Drawings, name: str, table: pd.DataFrame, summary: Summary) -> Canvas:
    with styled():
        return drawings[name](table, summary)
