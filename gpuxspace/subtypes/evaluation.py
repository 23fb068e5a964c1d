"""The paper's Table 1: how well known classes stand out in feature space and in explanation space."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.cohort.moments import imputed
from gpuxspace.device.devices import to_host
from gpuxspace.engines.native import Engine, View
from gpuxspace.errors import InputError, listing
from gpuxspace.geometry.hierarchy import cut
from gpuxspace.geometry.prototypes import MICRO_CLUSTERS, micro_tree
from gpuxspace.geometry.space import Space
from gpuxspace.subtypes.budget import require_room
from gpuxspace.subtypes.paper import MAX_EXACT_CASES, explanation_space
from gpuxspace.subtypes.sample import Sample
from gpuxspace.subtypes.settings import Settings
from gpuxspace.subtypes.study import Study, announce
from gpuxspace.trees.forest import Growth

SPACES = ("feature", "explanation")
REDUCTIONS = ("none", "pca", "isomap", "tsne")
COLUMNS = ("reduction", "space", "davies_bouldin", "calinski_harabasz", "silhouette", "ami")


class Evaluation(NamedTuple):
    table: pd.DataFrame
    embeddings: pd.DataFrame  # a row for each case: its id, its class, and two columns for each embedding


def evaluate_spaces(engine: Engine, study: Study, settings: Settings) -> Evaluation:
    device, sample, diagnosis = engine.device, study.sample, study.diagnosis
    _require_classes(diagnosis.case_names, np.bincount(diagnosis.classes))
    require_room(device, sample, settings, evaluating=True)
    announce(study)
    rows = {}
    embeddings = {
        "sample_id": study.sample_ids[sample.cases],
        "class": np.array(diagnosis.case_names)[diagnosis.classes],
    }
    for name, view in _spaces(engine, study.sample, settings):
        for reduction, (scores, plane) in _score_space(engine, view, diagnosis.classes, settings).items():
            rows[reduction, name] = (reduction, name, *scores)
            if plane is not None:
                embeddings |= {f"{name}_{reduction}_{axis + 1}": plane[:, axis] for axis in range(2)}
        del view
    table = pd.DataFrame([rows[reduction, name] for reduction in REDUCTIONS for name in SPACES], columns=COLUMNS)
    return Evaluation(table, pd.DataFrame(embeddings))


def _spaces(engine: Engine, sample: Sample, settings: Settings) -> Iterator[tuple[str, View]]:
    """One at a time, since each can be as large as the matrix."""
    device = engine.device
    with engine.clock.stage("prepare"):
        sample = sample.loaded(device)
    model = engine.fit(sample.rows, sample.is_case, Growth(settings.trees, settings.seed))
    yield "explanation", explanation_space(device, engine.explain(model.ensemble, sample.rows.source, sample.cases))
    cases = sample.rows.subset(sample.cases).values(device)
    del sample
    yield "feature", View(device, imputed(device, cases))


def _require_classes(names: list[str], sizes: np.ndarray) -> None:
    if len(names) < 2:
        raise InputError(f"evaluate needs two or more --case classes to tell apart, but has only {listing(names)}")
    if lonely := [name for name, size in zip(names, sizes, strict=True) if size < 2]:
        raise InputError(f"the class {listing(lonely)} has only one sample; each --case class needs two")


def _score_space(
    engine: Engine, view: View, classes: np.ndarray, settings: Settings
) -> dict[str, tuple[tuple[float, ...], np.ndarray | None]]:
    from sklearn.metrics import adjusted_mutual_info_score

    if engine.name == "native":
        with engine.clock.stage("gram and neighbours"):
            _ = view.neighbours
    planes = {"pca": engine.pca(view), "isomap": engine.isomap(view), "tsne": engine.tsne(view, settings.seed)}
    results: dict[str, tuple[tuple[float, ...], np.ndarray | None]] = {}
    for reduction in REDUCTIONS:
        space = view if reduction == "none" else Space(engine.device, planes[reduction])
        indices = engine.indices(space, classes)  # Before Ward, which uses up the Gram matrix.
        labels = _cluster(engine, space, int(classes.max()) + 1, settings.linkage)
        plane = None if space is view else to_host(space.points)
        results[reduction] = (*indices, float(adjusted_mutual_info_score(classes, labels))), plane
    return results


def _cluster(engine: Engine, space: Space, k: int, linkage: str) -> np.ndarray:
    if space.n <= MAX_EXACT_CASES:
        return engine.cluster(space, [k], linkage)[k]
    engine.clock.approximate("clustering", f"{MICRO_CLUSTERS:,} micro-clusters, above {MAX_EXACT_CASES:,} cases")
    with engine.clock.stage("clustering"):
        tree = micro_tree(engine.device, to_host(space.points), linkage)
        return cut(tree.linkage, k)[tree.members]
