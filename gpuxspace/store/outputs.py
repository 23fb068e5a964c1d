"""The kinds of output folder, and the files that each may hold."""

from typing import NamedTuple

from gpuxspace.choices import SIMULATED_ASSAYS

OUTDATED = "outdated/"  # where a batch puts the results of a job whose redo failed
CALLS_HEADER = "sample_id\tsubtype\tconfidence\tp_case\tnote\n"

RUN_FIGURES = (
    *("scatter", "marker_heatmap", "heatmap", "markers", "gene_sets", "survival", "agreement"),
    *("consensus", "pac", "nesting", "stability", "evidence", "roc", "spaces"),
)
VALIDATION_FIGURES = ("proportions", "marker_heatmap", "survival", "agreement")


class Output(NamedTuple):
    """Each name is a file's path within the folder or, with a final slash, a whole tree."""

    writes: tuple[str, ...]  # The first marks the output as whole.
    outdates: tuple[str, ...] = ()  # what else of an earlier output must go

    def replaces(self, name: str) -> bool:
        return any(name == own or (own.endswith("/") and name.startswith(own)) for own in self.writes + self.outdates)


def _figures(names: tuple[str, ...]) -> list[str]:
    return [f"figures/{name}.{kind}" for name in names for kind in ("pdf", "svg", "png", "tsv")]


_REPORTED = ("summary.json", "subtypes.tsv", "report.html", "hazard_ratios.tsv", "clinical.tsv")
_RUN = (
    *(*_REPORTED, "markers.tsv", "features.tsv", "gene_sets.tsv", "model.npz", "cases.npz"),
    *("subtypes_by_k.tsv", "nesting.tsv", "assays.tsv", *_figures(RUN_FIGURES)),
)
_VALIDATION = (*_REPORTED, "calls.tsv", *_figures(VALIDATION_FIGURES))
_EVALUATION = ("summary.json", "table1.tsv", *(f"figure1.{kind}" for kind in ("pdf", "svg", "png", "tsv")))
_RESULTS = (*_RUN, *_VALIDATION, *_EVALUATION, OUTDATED)

RUN = Output(_RUN, _RESULTS)
VALIDATION = Output(_VALIDATION, _RESULTS)
EVALUATION = Output(_EVALUATION, _RESULTS)
DEMO = Output((*_RUN, "calls.tsv", "data/matrix.tsv.gz", "data/samples.csv", "data/sets.gmt"), _RESULTS)
STORE = Output(
    ("zarr.json", ".zgroup", ".zattrs", ".zmetadata", "X/", "obs/", "var/"),
    tuple(f"{group}/" for group in ("uns", "obsm", "varm", "obsp", "varp", "layers", "raw")),
)


def simulation(assays: int) -> Output:
    matrices = [f"{name}.tsv.gz" for name in ("matrix", *SIMULATED_ASSAYS)]
    return Output((*(matrices[:1] if assays == 1 else matrices[1 : assays + 1]), "samples.csv"), tuple(matrices))
