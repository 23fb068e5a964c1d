"""The paper's Table 1: how well known classes stand out in feature space and in explanation space."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuxspace.cluster.hierarchy import cut
from gpuxspace.cluster.prototypes import micro_tree
from gpuxspace.cohort.case_control import CaseControl
from gpuxspace.cohort.moments import imputed
from gpuxspace.device.devices import to_host
from gpuxspace.device.team import Array
from gpuxspace.embed.shared import EmbeddingSpace
from gpuxspace.engines.runner import Runner
from gpuxspace.errors import InputError, listing
from gpuxspace.linalg.space import Space
from gpuxspace.options import Settings
from gpuxspace.pipeline.design import LabelledCohort, announce
from gpuxspace.pipeline.memory import require_room
from gpuxspace.recipes.paper import explanation_space
from gpuxspace.trees.forest import Growth

SPACES = ("feature", "explanation")
REDUCTIONS = ("none", "pca", "isomap", "tsne")
COLUMNS = ("reduction", "space", "davies_bouldin", "calinski_harabasz", "silhouette", "ami")


class Evaluation(NamedTuple):
    table: pd.DataFrame
    embeddings: pd.DataFrame  # a row for each case: its id, its class, and two columns for each embedding


def evaluate_spaces(runner: Runner, cohort: LabelledCohort, settings: Settings) -> Evaluation:
    samples, diagnosis = cohort.samples, cohort.diagnosis
    _require_classes(diagnosis.case_names, np.bincount(diagnosis.classes))
    require_room(runner.device, samples, settings, evaluating=True)
    announce(cohort)
    rows = {}
    embeddings = {
        "sample_id": cohort.sample_ids[samples.cases],
        "class": np.array(diagnosis.case_names)[diagnosis.classes],
    }
    for name, whole in _spaces(runner, samples, settings):
        planes = _embed(runner, whole, settings.seed)
        rows["none", name] = _scores(runner, whole, diagnosis.classes, settings)
        del whole
        for reduction, plane in planes.items():
            rows[reduction, name] = _scores(runner, Space(runner.device, plane), diagnosis.classes, settings)
            embeddings |= {f"{name}_{reduction}_{axis}": column for axis, column in enumerate(to_host(plane).T, 1)}
    table = [(reduction, name, *rows[reduction, name]) for reduction in REDUCTIONS for name in SPACES]
    return Evaluation(pd.DataFrame(table, columns=COLUMNS), pd.DataFrame(embeddings))


def _spaces(runner: Runner, samples: CaseControl, settings: Settings) -> Iterator[tuple[str, EmbeddingSpace]]:
    """One at a time, since each can be as large as the matrix."""
    device = runner.device
    with runner.clock.stage("prepare"):
        samples = samples.loaded(device)
    growth = Growth(settings.n_trees, settings.seed)
    model = runner.train(samples.rows, samples.is_case, growth, settings.parameters.boosting)
    yield "explanation", explanation_space(device, runner.explain(model.ensemble, samples.values, samples.cases))
    cases = samples.rows.subset(samples.cases).values(device)
    del samples
    yield "feature", EmbeddingSpace(device, imputed(device, cases))


def _require_classes(names: list[str], sizes: np.ndarray) -> None:
    if len(names) < 2:
        raise InputError(f"evaluate needs two or more --case classes to tell apart, but has only {listing(names)}")
    if lonely := [name for name, size in zip(names, sizes, strict=True) if size < 2]:
        raise InputError(f"the class {listing(lonely)} has only one sample; each --case class needs two")


def _embed(runner: Runner, space: EmbeddingSpace, seed: int) -> dict[str, Array]:
    engine = runner.engine
    if engine.shares_products:
        with runner.clock.stage("gram and neighbours"):
            _ = space.neighbours
    return {
        "pca": runner.run("pca", engine.pca, space),
        "isomap": runner.run("isomap", engine.isomap, space),
        "tsne": runner.run("tsne", engine.tsne, space, seed),
    }


def _scores(runner: Runner, space: Space, classes: np.ndarray, settings: Settings) -> tuple[float, ...]:
    from sklearn.metrics import adjusted_mutual_info_score

    indices = runner.run("indices", runner.engine.indices, space, classes)  # Before Ward uses up the Gram matrix.
    labels = _cluster(runner, space, int(classes.max()) + 1, settings)
    return *indices, float(adjusted_mutual_info_score(classes, labels))


def _cluster(runner: Runner, space: Space, k: int, settings: Settings) -> np.ndarray:
    limits = settings.parameters.size
    if space.n <= limits.max_linked_cases:
        return runner.run("clustering", runner.engine.cluster, space, [k], settings.linkage)[k]
    how = f"{limits.micro_clusters:,} micro-clusters, above {limits.max_linked_cases:,} cases"
    runner.clock.approximate("clustering", how)
    with runner.clock.stage("clustering"):
        tree = micro_tree(runner.device, to_host(space.points), settings.linkage, limits.micro_clusters)
        return cut(tree.linkage, k)[tree.members]
