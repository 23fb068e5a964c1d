"""`Validation`: what `Discovery.validate` returns."""

from pathlib import Path
from typing import Any

import pandas as pd

from gpuxspace.api.plots import Plots
from gpuxspace.store.folders import new_folder
from gpuxspace.store.outputs import VALIDATION, VALIDATION_FIGURES
from gpuxspace.store.tables import write_json


class Validation:
    """Whether each subtype is there in a second cohort.

    Attributes:
        verdict: "replicated", "partly replicated" or "not replicated"; `summary["sentence"]` has the whole sentence.
        subtypes: A row for each subtype: whether it `replicates`, the `reason` if not, and each test's figures.
        calls: As from `assign`: a row for each sample, controls included.
        summary: The contents of summary.json.
        plot: A method for each figure of the report.

    Example:
        >>> checked = found.validate(2 * X + 5, is_case)
        >>> checked.verdict, checked.subtypes["replicates"].tolist()
        ('replicated', [True, True])
    """

    def __init__(self, summary: dict[str, Any], tables: dict[str, pd.DataFrame], inputs: tuple[Path, ...]) -> None:
        self._tables, self._inputs = tables, inputs
        self.summary, self.plot = summary, Plots(VALIDATION_FIGURES, tables.get, summary)
        self.verdict: str = summary["verdict"]
        self.subtypes, self.calls = tables["subtypes"].copy(), tables["calls"].copy()

    def __repr__(self) -> str:
        return f"<Validation: {self.summary['sentence']}>"

    def save(self, folder: str | Path, *, overwrite: bool = False) -> Path:
        """Write the report, its figures, the tables and the summary. The folder appears whole or not at all.

        Args:
            folder: Where to write it.
            overwrite: Replace an earlier output there. Your own files stay.

        Returns:
            The folder's full path.

        Example:
            >>> (found.validate(X, is_case).save("validation") / "report.html").exists()
            True
        """
        from gpuxspace.api.writing import write_report
        from gpuxspace.report.catalogue import OF_A_VALIDATION

        with new_folder(folder, overwrite, VALIDATION, self._inputs) as fresh:
            write_report(fresh, VALIDATION, "validation.html", OF_A_VALIDATION, self.summary, self._tables)
            write_json(self.summary, fresh / "summary.json")
        return Path(folder).expanduser().resolve()
