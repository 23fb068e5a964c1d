"""The kinds of output folder, and the files that each may hold."""

from typing import NamedTuple

from gpuxspace.choices import SIMULATED_ASSAYS

OUTDATED = "outdated/"  # where a batch puts the results of a job whose redo failed
CALLS_HEADER = "sample_id\tsubtype\tconfidence\tp_case\tnote\n"

_FIGURES = ("roc", "evidence", "stability", "spaces", "heatmap", "markers", "gene_sets", "survival")


class Output(NamedTuple):
    """Each name is a file's path within the folder or, with a final slash, a whole tree."""

    writes: tuple[str, ...]  # The first marks the output as whole.
    outdates: tuple[str, ...] = ()  # what else of an earlier output must go

    def replaces(self, name: str) -> bool:
        return any(name == own or (own.endswith("/") and name.startswith(own)) for own in self.writes + self.outdates)


_RUN = (
    *("summary.json", "subtypes.tsv", "markers.tsv", "gene_sets.tsv", "report.html", "model.npz", "cases.npz"),
    *("subtypes_by_k.tsv", "nesting.tsv", "assays.tsv"),
    *(f"figures/{name}.{kind}" for name in _FIGURES for kind in ("svg", "png", "tsv")),
)
_EVALUATION = ("summary.json", "table1.tsv", "figure1.png", "figure1.svg", "figure1.tsv")
_RESULTS = (*_RUN, *_EVALUATION, "calls.tsv", OUTDATED)

RUN = Output(_RUN, _RESULTS)
EVALUATION = Output(_EVALUATION, _RESULTS)
DEMO = Output((*_RUN, "calls.tsv", "data/matrix.tsv.gz", "data/samples.csv", "data/sets.gmt"), _RESULTS)
STORE = Output(
    ("zarr.json", ".zgroup", ".zattrs", ".zmetadata", "X/", "obs/", "var/"),
    tuple(f"{group}/" for group in ("uns", "obsm", "varm", "obsp", "varp", "layers", "raw")),
)


def simulation(assays: int) -> Output:
    matrices = [f"{name}.tsv.gz" for name in ("matrix", *SIMULATED_ASSAYS)]
    return Output((*(matrices[:1] if assays == 1 else matrices[1 : assays + 1]), "samples.csv"), tuple(matrices))
