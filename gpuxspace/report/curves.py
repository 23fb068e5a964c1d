"""Kaplan-Meier curves."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from gpuxspace.report.canvas import COLUMN, LINE, Canvas, colour, p_text, short_names

_DASHES = ("-", "-", "-", "-", (0, (4, 1)), (0, (4, 1)), (0, (1, 1)), (0, (1, 1)))
_MAX_RISK_ROWS = 12


def survival(table: pd.DataFrame, about: Mapping[str, Any]) -> Canvas:
    """With a mark where a patient is censored, and the numbers at risk. A run from release 0.1.0 has neither."""
    groups, left, width = list(table.groupby("subtype")), 0.82, COLUMN - 0.98
    canvas = Canvas(2.42 + LINE * min(len(groups), _MAX_RISK_ROWS))
    axes = canvas.axes_at(left, 0.17, width, 1.75)
    end = float(table["time"].max()) or 1
    ticks = [tick for tick in MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]).tick_values(0, end) if 0 <= tick <= end]
    axes.set(xlabel=short_names([about["time"]], 50)[0], ylabel="Share without the event", xticks=ticks)
    axes.set(ylim=(0, 1.02), yticks=[0, 0.25, 0.5, 0.75, 1], xlim=(0, 1.02 * end))
    if about["p_value"] is not None:
        canvas.write(COLUMN - 0.1, 0.08, f"Log-rank {p_text(about['p_value'])}", ha="right")
    if "at_risk" in table:
        canvas.write(0.05, 2.3, "At risk", weight="bold")
    for row, (subtype, own) in enumerate(groups):
        style = {"color": colour(subtype), "linestyle": _DASHES[subtype % len(_DASHES)], "linewidth": 1.1}
        axes.step(own["time"], own["survival"], where="post", **style)
        if "censored" in own:
            censored = own[own["censored"] > 0]
            axes.plot(censored["time"], censored["survival"], "|", color=colour(subtype), markersize=3, mew=0.4)
        if row >= _MAX_RISK_ROWS:
            continue
        top = 2.3 + LINE * (row + 1)
        canvas.line(0.03, 0.17, top, **style)
        canvas.write(0.2, top, f"Subtype {subtype}" if len(groups) > 1 or subtype else "All cases")
        if "at_risk" in own:
            at_risk = np.r_[own["at_risk"], 0][np.searchsorted(own["time"], ticks)]
            for tick, count in zip(ticks, at_risk, strict=True):
                canvas.write(left + width * tick / (1.02 * end), top, f"{count:,}", ha="center")
    return canvas
