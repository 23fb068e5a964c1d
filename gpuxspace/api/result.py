"""`Discovery`: what `discover` returns and `load` opens."""

import time
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.api.keywords import takes
from gpuxspace.cluster.consensus import together
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import Device, select, to_host
from gpuxspace.embed.shared import EmbeddingSpace
from gpuxspace.engines.clock import Clock
from gpuxspace.engines.native import NativeEngine
from gpuxspace.engines.runner import Runner, open_runner
from gpuxspace.errors import InputError
from gpuxspace.io.reading import read_new_samples
from gpuxspace.io.stores import storable
from gpuxspace.options import Placement, Reading, chosen
from gpuxspace.pipeline.assignment import assign
from gpuxspace.pipeline.plotted import FIGURE_TABLES, PlottedCases, explained, figure_tables, relabelled
from gpuxspace.pipeline.results import RunResults
from gpuxspace.store import archive
from gpuxspace.store.folders import new_folder
from gpuxspace.store.outputs import RUN
from gpuxspace.store.tables import plain, write_json, write_table
from gpuxspace.trees.explanations import Explanations


class CaseData(NamedTuple):
    """The cases of the cohort that a Discovery came from. A saved run does not hold their values."""

    rows: Rows
    plotted: PlottedCases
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

    Example:
        >>> cohort = gx.simulate(200, 300, subtypes=2)
        >>> found = gx.discover(cohort, label="status", case="case", k=2, null_draws=0)
        >>> found.k, found.verdict
        (2, 'untested')
    """

    def __init__(self, results: RunResults, cases: CaseData | None = None) -> None:
        self._results, self._cases = results, cases
        self.summary = results.summary
        self.k: int = self.summary["k"]
        self.p_value: float | None = self.summary["p_value"]
        self.verdict: str = self.summary["verdict"]

    @cached_property
    def labels(self) -> np.ndarray:
        return self._table("subtypes")["subtype"].to_numpy(np.int64, copy=True)

    def __repr__(self) -> str:
        return f"<Discovery of {sum(self.summary['sizes']):,} cases: {self.summary['sentence']}>"

    def _repr_html_(self) -> str | None:
        from gpuxspace.report.page import render

        return render("notebook.html", self.summary, self._tables(), {}) if self._results.tables else None

    def at(self, k: int) -> "Discovery":
        """The result at another number of subtypes that was tried. Nothing is fitted again.

        Args:
            k: One of `summary["k_tried"]`.

        Returns:
            Its subtypes, stability, markers, verdict and model.

        Example:
            >>> gx.discover(X, is_case, k="2-4", null_draws=0).at(4).k
            4
        """
        if k == self.k:
            return self
        self._require_cases()
        results = self._results.at(k)
        tables = {name: table for name, table in results.tables.items() if name not in FIGURE_TABLES}
        if self._cases is None:
            tables |= relabelled(results.tables)
        return Discovery(results._replace(summary=plain(results.summary), tables=tables), self._cases)

    def nesting(self) -> pd.DataFrame:
        """How the subtypes at each k lie within those at the next smaller k.

        Returns:
            A row for each subtype and `parent` that share cases: `k`, `subtype`, `parent_k`, `parent`, the number of
            `cases`, and their `share` of the subtype.

        Example:
            >>> int(gx.discover(X, is_case, k="2-3", null_draws=0).nesting()["cases"].sum()) == is_case.sum()
            np.True_
        """
        self._require_cases()
        return self._results.nesting()

    def evidence(self) -> pd.DataFrame:
        """What the choice of k rests on.

        Returns:
            A row for each k: its silhouette and, after a test, the null's, its weakest split and its stability.

        Example:
            >>> gx.discover(X, is_case, k="2-4", null_draws=0).evidence()["k"].tolist()
            [2, 3, 4]
        """
        return self._table("evidence", "a range of k, or null draws")

    def consensus(self) -> pd.DataFrame:
        """The consensus matrix: the share of resamples that put each two cases in one cluster.

        Returns:
            Cases × cases, by id. In a large cohort, they are the subsample that was resampled.

        Example:
            >>> found.consensus().shape == (len(found.labels), len(found.labels))
            True
        """
        sample_ids = self._table("subtypes")["sample_id"].to_numpy()[self._results.resampled_cases]
        level = self._results.levels.get(self.k)
        if level is None or level.resamples.size == 0:
            raise InputError(f"this run has no resamples at k = {self.k}")
        return pd.DataFrame(together(level.resamples), sample_ids, sample_ids)

    def subtypes(self) -> pd.DataFrame:
        """Each case's subtype.

        Returns:
            A row for each case: `sample_id`, `subtype`, `confidence` and `p_case`.

        Example:
            >>> found.subtypes()["subtype"].nunique()
            2
        """
        return self._table("subtypes")

    def markers(self) -> pd.DataFrame:
        """The features that set each subtype apart.

        Returns:
            A row for each subtype's leading features, best first, with effect sizes.

        Example:
            >>> found.markers().groupby("subtype").size().tolist()
            [50, 50]
        """
        return self._table("markers")

    def assays(self) -> pd.DataFrame:
        """How much each of several assays carries each subtype.

        Returns:
            A row for each subtype and assay: the `cases` that have it, and its `share` of what sets the subtype apart.

        Example:
            >>> both = gx.simulate(100, 200, subtypes=2, assays=2)
            >>> gx.discover(both, label="status", case="case", k=2, null_draws=0).assays()["assay"].tolist()
            ['rna', 'protein', 'rna', 'protein']
        """
        return self._table("assays", "several assays, or has no subtypes")

    def gene_sets(self) -> pd.DataFrame:
        """Explanations summed by gene set, for a run that was given `gene_sets`.

        Returns:
            A row for each subtype and gene set.

        Example:
            >>> with open("sets.gmt", "w") as file:
            ...     print("first ten", "about", *cohort.feature_names[:10], sep="\\t", file=file)
            >>> with_sets = gx.discover(cohort, label="status", case="case", k=2, null_draws=0, gene_sets="sets.gmt")
            >>> with_sets.gene_sets()["features"].tolist()
            [10, 10]
        """
        return self._table("gene_sets")

    @takes(Reading, "transform", Placement)
    def assign(self, cohort: Any, samples: Any = None, **options: Any) -> pd.DataFrame:
        """Call subtypes for new samples. Here, the transform "auto" is the training cohort's.

        Args:
            cohort: Anything that `read` takes. Features match by name; an array without names must have the training
                columns, in order. Of several assays, give whichever the samples have.
            samples: A sample sheet, which is needed only after `adjust`.

        Returns:
            A row for each sample: `sample_id`, `subtype`, `confidence`, `p_case` and `note`. A sample unlike any
            training case has the subtype "unassigned", and `note` says why.

        Example:
            >>> calls = found.assign(X[is_case])
            >>> calls["subtype"].tolist() == found.labels.tolist()
            True
        """
        model = self._results.model
        reading, placement = chosen(Reading, options), chosen(Placement, options)
        features = {assay.name: assay.feature_names for assay in model.assays}
        cohort = read_new_samples(cohort, samples, features, reading.samples_in, reading.layer, placement.threads)
        with open_runner(placement) as runner:
            return assign(runner, model, cohort, options.get("transform", "auto"))

    def to_shap(self) -> Any:
        """The cases' explanations, for shap's plots. A loaded run does not have them.

        Returns:
            A `shap.Explanation`.

        Example:
            >>> len(found.to_shap()) == len(found.labels)
            True
        """
        return self._explanations().to_shap()

    def to_anndata(self) -> Any:
        """The cases, for scanpy. A loaded run has neither values nor explanations.

        Returns:
            An AnnData with transformed values in `X`, explanations in `layers["shap"]`, and subtypes in `obs`. `obsm`
            has the coordinates that were clustered, with their PCA and t-SNE.

        Example:
            >>> sorted(found.to_anndata().obsm)
            ['X_gpuxspace', 'X_pca', 'X_tsne']
        """
        import anndata

        calls = self.subtypes().set_index("sample_id")
        calls["subtype"] = pd.Categorical.from_codes(self.labels, [str(subtype) for subtype in range(self.k)])
        matrices = {}
        if self._cases is not None:
            sheet = self._cases.sheet.drop(columns="sample_id", errors="ignore")
            calls = calls.join(sheet.set_axis(calls.index), rsuffix="_sheet")
            found = self._explanations()
            assert found.data is not None
            shap = np.zeros(found.data.shape, np.float32)
            shap[:, found.columns] = found.values
            matrices = {"X": found.data.copy(), "layers": {"shap": shap}}
        points = self._results.coordinates
        engine = self._runner().engine
        space = EmbeddingSpace(engine.device, engine.device.put(points))
        planes = {"X_pca": engine.pca(space), "X_tsne": engine.tsne(space, self.summary["settings"]["seed"])}
        return anndata.AnnData(
            obs=storable(calls),
            var=pd.DataFrame(index=pd.Index(self._results.model.feature_names, dtype=object)),
            obsm={"X_gpuxspace": points.copy(), **{name: to_host(plane.value) for name, plane in planes.items()}},
            uns={"gpuxspace": {"verdict": self.verdict, "k": self.k}},
            **matrices,
        )

    def save(self, folder: str | Path, *, overwrite: bool = False) -> Path:
        """Write a run folder: tables, summary, report, figures and model. It appears whole or not at all.

        Args:
            folder: Where to write it.
            overwrite: Replace an earlier output there. Your own files stay.

        Returns:
            The folder's full path.

        Example:
            >>> (found.save("run") / "report.html").exists()
            True
        """
        self._require_cases()
        start, inputs = time.perf_counter(), self._cases.files if self._cases else ()
        with Clock(Device(1)).stage("report"), new_folder(folder, overwrite, RUN, inputs) as fresh:
            from gpuxspace.report.figures import draw_all
            from gpuxspace.report.page import render

            tables = self._tables() | self._tables_across_k()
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
            archive.write_run(self._results, fresh)
            write_json(self.summary, fresh / "summary.json")
        return Path(folder).expanduser().resolve()

    def _require_cases(self) -> None:
        if not self._results.tables:
            raise InputError(f"a model alone can only assign; the rest needs its run folder, with {archive.CASES_NAME}")

    def _table(self, name: str, needs: str | None = None) -> pd.DataFrame:
        self._require_cases()
        if name not in self._results.tables:
            raise InputError(f"this run was not given {needs or name}")
        return self._results.tables[name].copy()

    def _runner(self) -> Runner:
        device = select() if self._cases is None else select(self._cases.device, self._cases.threads)
        return Runner(NativeEngine(device))

    def _tables(self) -> dict[str, pd.DataFrame]:
        """The figures' tables cost more than a small run does, so they wait until someone looks."""
        tables = self._results.tables
        if "spaces" not in tables and self._cases is not None:
            plotted, seed = self._cases.plotted, self.summary["settings"]["seed"]
            tables |= figure_tables(self._runner(), self._results.model, plotted, tables["subtypes"], seed)
        return tables

    def _tables_across_k(self) -> dict[str, pd.DataFrame]:
        by_k = {f"k{k}": labels for k, labels in self._results.labels_by_k().items()}
        if len(by_k) == 1:
            return {}
        return {"subtypes_by_k": self.subtypes()[["sample_id"]].assign(**by_k), "nesting": self.nesting()}

    def _explanations(self) -> Explanations:
        if self._cases is None:
            raise InputError("a saved run does not hold its cohort's values, so they cannot be explained again")
        runner, model = self._runner(), self._results.model
        values = self._cases.rows.values(runner.device)
        found = explained(runner, model, values)
        return replace(found, values=to_host(found.values), data=to_host(values), feature_names=model.feature_names)


def load(folder: str | Path) -> Discovery:
    """Open a run folder that `discover` or `Discovery.save` wrote, on any machine; or its model.npz alone.

    Args:
        folder: The run folder, or its model.npz.

    Returns:
        The run. From a model alone, it has only `assign`, `k`, `p_value`, `verdict` and a short `summary`.

    Example:
        >>> gx.load(found.save("run")).k
        2
    """
    return Discovery(archive.read_run(folder))
