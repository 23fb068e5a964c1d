"""`Discovery`: what `discover` returns and `load` opens."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.api.keywords import takes
from gpuxspace.api.plots import Plots
from gpuxspace.api.second_cohort import call_subtypes, validate_subtypes
from gpuxspace.api.validation import Validation
from gpuxspace.caching import cached_property
from gpuxspace.cluster.consensus import together
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import Device, select, to_host
from gpuxspace.embed.shared import EmbeddingSpace
from gpuxspace.engines.clock import Clock
from gpuxspace.engines.native import NativeEngine
from gpuxspace.engines.runner import Runner
from gpuxspace.errors import InputError
from gpuxspace.io.stores import storable
from gpuxspace.options import VALIDATION_OPTIONS, Calling, Labels, Naming, Placement, Reading
from gpuxspace.pipeline.exhibits import Exhibits
from gpuxspace.pipeline.plotted import PlottedCases, explained
from gpuxspace.pipeline.results import RunResults
from gpuxspace.store import archive
from gpuxspace.store.folders import new_folder
from gpuxspace.store.outputs import RUN, RUN_FIGURES
from gpuxspace.store.tables import plain, write_json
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
        plot: A method for each figure of the report, such as `plot.marker_heatmap()`. It returns a Figure.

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

        if not self._results.tables:
            return None
        return render("notebook.html", self.summary, self._tables("scatter", "colourings"), {})

    @property
    def plot(self) -> Plots:
        return Plots(RUN_FIGURES, self._exhibits.get, self.summary)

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
        return Discovery(results._replace(summary=plain(results.summary)), self._cases)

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

    def features(self) -> pd.DataFrame:
        """Every feature's effect in every subtype, ranked for gene set enrichment.

        Returns:
            A row for each subtype and feature, from the most raised to the most lowered.

        Example:
            >>> found.features().groupby("subtype").size().tolist()
            [300, 300]
        """
        return self._table("features", "its features' effects, which release 0.1.0 did not keep")

    def hazard_ratios(self) -> pd.DataFrame:
        """Cox's ratios against subtype 0, for a run that was given `survival`.

        Returns:
            A row for each subtype, with its ratio and 95% interval, and the same adjusted for the covariates.

        Example:
            >>> options = {"survival": "months,event", "covariate": "age", "k": 2, "null_draws": 0}
            >>> float(gx.discover(cohort, label="status", case="case", **options).hazard_ratios()["hazard_ratio"][0])
            1.0
        """
        return self._table("hazard_ratios", "survival")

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

    @takes(Reading, Naming, "transform", Calling, Labels, Placement)
    def assign(self, cohort: Any, samples: Any = None, **options: Any) -> pd.DataFrame:
        """Call subtypes for new samples. The transform "auto" is the training cohort's, unless they are aligned.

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
        return call_subtypes(self._results.model, cohort, options | {"samples": samples})

    @takes(Reading, Naming, Labels, *VALIDATION_OPTIONS, Placement)
    def validate(self, cohort: Any, is_case: Any = None, **options: Any) -> Validation:
        """Align a second cohort, call its samples, and test whether each subtype replicates. A model alone will do.

        Args:
            cohort: Anything that `read` takes, from any platform.
            is_case: A label for each sample; or give a column as `label`. With neither, every sample is a case.

        Returns:
            The verdict, each subtype's tests, and the calls.

        Example:
            >>> found.validate(X, is_case).verdict
            'replicated'
        """
        return validate_subtypes(self._results.model, self.summary, cohort, is_case, options)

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
            calls = calls.merge(sheet.set_axis(calls.index), left_index=True, right_index=True, suffixes=("", "_sheet"))
            found = self._explanations()
            assert found.data is not None
            shap = np.zeros(found.data.shape, np.float32)
            shap[:, found.columns] = found.values
            matrices = {"X": found.data.copy(), "layers": {"shap": shap}}
        points = self._results.coordinates
        engine = _runner_for(self._cases).engine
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
            from gpuxspace.api.writing import write_report
            from gpuxspace.report.catalogue import OF_A_RUN

            files = (name.removesuffix(".tsv") for name in RUN.writes if name.endswith(".tsv") and "/" not in name)
            write_report(
                fresh, RUN, "report.html", OF_A_RUN, self.summary, self._tables(*RUN_FIGURES, *files, "colourings")
            )
            self.summary["seconds"].setdefault("report", round(time.perf_counter() - start, 4))
            archive.write_run(self._results, fresh)
            write_json(self.summary, fresh / "summary.json")
        return Path(folder).expanduser().resolve()

    def _require_cases(self) -> None:
        if not self._results.tables:
            raise InputError(
                f"a model alone can only assign and validate; the rest needs its run folder, with {archive.CASES_NAME}"
            )

    def _table(self, name: str, needs: str | None = None) -> pd.DataFrame:
        if (table := self._exhibits.get(name)) is None:
            raise InputError(f"this run was not given {needs or name}")
        return table.copy()

    @cached_property
    def _exhibits(self) -> Exhibits:
        self._require_cases()
        return Exhibits(self._results, partial(_runner_for, self._cases), self._cases and self._cases.plotted)

    def _tables(self, *names: str) -> dict[str, pd.DataFrame]:
        return {name: table for name in names if (table := self._exhibits.get(name)) is not None}

    def _explanations(self) -> Explanations:
        if self._cases is None:
            raise InputError("a saved run does not hold its cohort's values, so they cannot be explained again")
        runner, model = _runner_for(self._cases), self._results.model
        values = self._cases.rows.values(runner.device)
        found = explained(runner, model, values)
        return replace(found, values=to_host(found.values), data=to_host(values), feature_names=model.feature_names)


def _runner_for(cases: CaseData | None) -> Runner:
    return Runner(NativeEngine(select() if cases is None else select(cases.device, cases.threads)))


def load(folder: str | Path) -> Discovery:
    """Open a run folder that `discover` or `Discovery.save` wrote, on any machine; or its model.npz alone.

    Args:
        folder: The run folder, or its model.npz.

    Returns:
        The run. From a model alone, it has only `assign`, `validate`, `k`, `p_value`, `verdict` and a short `summary`.

    Example:
        >>> gx.load(found.save("run")).k
        2
    """
    return Discovery(archive.read_run(folder))
