"""`Discovery`: what `discover` returns and `load` opens."""

import time
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import Device, select, to_host
from gpuxspace.engines.clock import Clock
from gpuxspace.engines.native import Engine, View
from gpuxspace.errors import InputError
from gpuxspace.io.reading import read_new_samples
from gpuxspace.io.stores import storable
from gpuxspace.runs import archive
from gpuxspace.runs.clusters import Placement, open_engine
from gpuxspace.runs.folders import new_folder
from gpuxspace.runs.outputs import RUN
from gpuxspace.runs.tables import write_json, write_table
from gpuxspace.subtypes.assignment import assign
from gpuxspace.subtypes.discovery import Findings
from gpuxspace.subtypes.pictures import Pictured, picture_tables
from gpuxspace.trees.explanations import Explanations


class Source(NamedTuple):
    """The cases of the cohort that a Discovery came from. A saved run does not hold their values."""

    cases: Rows
    pictured: Pictured
    sheet: pd.DataFrame
    files: tuple[Path, ...]
    device: str
    threads: int


class Discovery:
    """Subtypes, the evidence for them, and the model that calls them in new samples.

    Attributes:
        labels: An integer for each case, in row order. Subtypes count from 0, largest first.
        k: The number of subtypes; 1 where there is no evidence of any.
        p_value: Against one population; None without null draws.
        verdict: A few fixed words; `summary["sentence"]` has the whole sentence.
        summary: The contents of summary.json.
    """

    def __init__(self, findings: Findings, source: Source | None = None) -> None:
        self._findings, self._source = findings, source
        self.summary = findings.summary
        self.k: int = self.summary["k"]
        self.p_value: float | None = self.summary["p_value"]
        self.verdict: str = self.summary["verdict"]

    @cached_property
    def labels(self) -> np.ndarray:
        return self._table("subtypes")["subtype"].to_numpy(np.int64, copy=True)

    def __repr__(self) -> str:
        return f"<Discovery of {sum(self.summary['sizes']):,} cases: {self.summary['sentence']}>"

    def _repr_html_(self) -> str | None:
        from gpuxspace.runs.report import render

        return render("notebook.html", self.summary, self._tables(), {}) if self._findings.tables else None

    def subtypes(self) -> pd.DataFrame:
        """A row for each case: `sample_id`, `subtype`, `confidence` and `p_case`."""
        return self._table("subtypes")

    def markers(self) -> pd.DataFrame:
        """Each subtype's leading features, best first."""
        return self._table("markers")

    def gene_sets(self) -> pd.DataFrame:
        """Explanations summed by gene set, for each subtype."""
        return self._table("gene_sets")

    def assign(
        self, cohort: Any, samples: Any = None, *, samples_in: str | None = None, layer: str | None = None,
        transform: str = "auto", device: str = "auto", threads: int | None = None, workers: int | None = None,
        gpus: Any = None, scheduler: str | None = None, client: Any = None,
    ) -> pd.DataFrame:  # fmt: skip
        """Call subtypes for new samples: `sample_id`, `subtype`, `confidence`, `p_case` and `note`.

        Features match by name; an array without names must have the training columns, in order. A sample unlike any
        training case has the subtype "unassigned", and `note` says why. `samples` is needed only after `adjust`.
        """
        model = self._findings.model
        cohort = read_new_samples(cohort, samples, model.feature_names, samples_in, layer, threads)
        with open_engine(Placement(device, threads, workers, gpus, scheduler, client)) as engine:
            return assign(engine, model, cohort, transform)

    def to_shap(self) -> Any:
        """The cases' explanations as a `shap.Explanation`."""
        return self._explanations().to_shap()

    def to_anndata(self) -> Any:
        """The cases, for scanpy: transformed values in `X`, explanations in `layers["shap"]`, and subtypes in `obs`.

        `obsm` has the coordinates that were clustered, with their PCA and t-SNE. A loaded run has no `X`.
        """
        import anndata

        calls, engine = self.subtypes().set_index("sample_id"), self._engine()
        calls["subtype"] = pd.Categorical.from_codes(self.labels, [str(subtype) for subtype in range(self.k)])
        matrices = {}
        if self._source is not None:
            sheet = self._source.sheet.drop(columns="sample_id", errors="ignore")
            calls = calls.join(sheet.set_axis(calls.index), rsuffix="_sheet")
            explained = self._explanations()
            shap = np.zeros(explained.data.shape, np.float32)
            shap[:, explained.columns] = explained.values
            matrices = {"X": explained.data.copy(), "layers": {"shap": shap}}
        points = self._findings.coordinates
        view = View(engine.device, engine.device.put(points))
        planes = {"X_pca": engine.pca(view), "X_tsne": engine.tsne(view, self.summary["settings"]["seed"])}
        return anndata.AnnData(
            obs=storable(calls),
            var=pd.DataFrame(index=pd.Index(self._findings.model.feature_names, dtype=object)),
            obsm={"X_gpuxspace": points.copy(), **{name: to_host(plane) for name, plane in planes.items()}},
            uns={"gpuxspace": {"verdict": self.verdict, "k": self.k}},
            **matrices,
        )

    def save(self, folder: str | Path, *, overwrite: bool = False) -> Path:
        """Write a run folder: tables, summary, report, figures and model. It appears whole or not at all."""
        from gpuxspace.runs.figures import draw_all
        from gpuxspace.runs.report import render

        self._require_cases()
        start, inputs = time.perf_counter(), self._source.files if self._source else ()
        with Clock(Device(1)).stage("report"), new_folder(folder, overwrite, RUN, inputs) as fresh:
            tables = self._tables()
            pictures = draw_all(tables)
            (fresh / "figures").mkdir()
            for name, picture in pictures.items():
                (fresh / "figures" / f"{name}.svg").write_bytes(picture.svg)
                (fresh / "figures" / f"{name}.png").write_bytes(picture.png)
                write_table(tables[name], fresh / "figures" / f"{name}.tsv")
            for name in (name for name in tables if f"{name}.tsv" in RUN.writes):
                write_table(tables[name], fresh / f"{name}.tsv")
            (fresh / "report.html").write_text(render("report.html", self.summary, tables, pictures), "utf-8")
            self.summary["seconds"].setdefault("report", round(time.perf_counter() - start, 4))
            archive.write_run(self._findings, fresh)
            write_json(self.summary, fresh / "summary.json")
        return Path(folder).expanduser().resolve()

    def _require_cases(self) -> None:
        if not self._findings.tables:
            raise InputError(f"a model alone can only assign; the rest needs its run folder, with {archive.CASES_NAME}")

    def _table(self, name: str) -> pd.DataFrame:
        self._require_cases()
        if name not in self._findings.tables:
            raise InputError(f"this run was not given {name}")
        return self._findings.tables[name].copy()

    def _engine(self) -> Engine:
        device = select() if self._source is None else select(self._source.device, self._source.threads)
        return Engine.quiet(device)

    def _tables(self) -> dict[str, pd.DataFrame]:
        """The pictures' tables cost more than a small run does, so they wait until someone looks."""
        tables = self._findings.tables
        if "spaces" not in tables and self._source is not None:
            pictured, seed = self._source.pictured, self.summary["settings"]["seed"]
            tables |= picture_tables(self._engine(), self._findings.model, pictured, tables["subtypes"], seed)
        return tables

    def _explanations(self) -> Explanations:
        if self._source is None:
            raise InputError("a saved run does not hold its cohort's values, so they cannot be explained again")
        engine, model = self._engine(), self._findings.model
        values = self._source.cases.values(engine.device)
        shap = engine.shap(model.encoder.ensemble, values)
        return Explanations(to_host(shap.values), shap.columns, shap.base_value, to_host(values), model.feature_names)


def load(folder: str | Path) -> Discovery:
    """Open a run folder that `discover` or `Discovery.save` wrote, on any machine; or its model.npz alone."""
    return Discovery(archive.read_run(folder))
