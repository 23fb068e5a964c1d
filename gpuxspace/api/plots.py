"""`found.plot`: each figure of a report, for matplotlib."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import pandas as pd

from gpuxspace.errors import InputError


class Plots:
    """Each method, such as `marker_heatmap()`, returns a matplotlib Figure. `dir()` lists them."""

    def __init__(
        self, names: tuple[str, ...], table: Callable[[str], pd.DataFrame | None], summary: Mapping[str, Any]
    ) -> None:
        self._table, self._summary, self._names = table, summary, names

    def __dir__(self) -> list[str]:
        return list(self._names)

    def __repr__(self) -> str:
        return f"<Plots: {', '.join(self._names)}>"

    def __getattr__(self, name: str) -> Callable[[], Any]:
        if name.startswith("_") or name not in self._names:
            raise AttributeError(f"there is no figure {name!r}")
        return partial(self._draw, name)

    def _draw(self, name: str) -> Any:
        from gpuxspace.report.catalogue import OF_A_RUN, OF_A_VALIDATION, draw

        if (table := self._table(name)) is None or len(table) == 0:
            raise InputError(f"this run has nothing to draw as {name!r}: it needs {_NEEDS.get(name, 'subtypes')}")
        return draw(OF_A_VALIDATION if "proportions" in self._names else OF_A_RUN, name, table, self._summary)


_NEEDS = {
    "survival": "survival=",
    "agreement": "compare=, and subtypes",
    "gene_sets": "gene_sets=",
    "roc": "controls",
    "stability": "subtypes, and null draws",
    "evidence": "a range of k, or null draws",
    "nesting": "a range of k",
    "marker_heatmap": "markers, from a release after 0.1.0",
}
