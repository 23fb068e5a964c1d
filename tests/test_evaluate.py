import json

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification
from sklearn.metrics import adjusted_mutual_info_score

import gpuxspace as gx
from tests.cohorts import planted, write_cohort

LOOKS_AT_PICTURES = True


@pytest.fixture(scope="module")
def hypercube():
    values, classes = make_classification(
        1000, 50, n_informative=3, n_redundant=0, n_classes=8, n_clusters_per_class=1, class_sep=2, random_state=42
    )
    return (values - values.mean(axis=0)) / values.std(axis=0), classes


@pytest.mark.parametrize("engine", ["native", "library"])
def test_reproduces_the_papers_synthetic_rows(hypercube, engine):
    table = gx.evaluate(*hypercube, case=[0, 1, 2], engine=engine, device="cpu")
    assert list(table.columns) == ["reduction", "space", "davies_bouldin", "calinski_harabasz", "silhouette", "ami"]
    assert table.attrs["ran_by"]["pca"] == {"native": "gpuxspace", "library": "scikit-learn"}[engine]
    table = table.set_index(["reduction", "space"])
    assert len(table) == 8
    np.testing.assert_allclose(table.loc["none", "feature"][:3], [6.9956, 6.5175, 0.0158], atol=1e-4)
    assert (table.xs("explanation", level="space")["ami"] > table.xs("feature", level="space")["ami"] + 0.3).all()
    assert table.loc[("tsne", "explanation"), "ami"] > 0.85


@pytest.mark.parametrize("linkage", ["ward", "average", "complete", "single"])
def test_the_engines_agree_in_feature_space(linkage):
    values, is_case, truth = planted(120, 100, effect=3.0, missing=0.02)
    classes = np.full(120, 9)
    classes[is_case] = truth
    tables = [
        gx.evaluate(values, classes, case=[0, 1, 2], linkage=linkage, engine=name, trees=10, device="cpu")
        for name in ("native", "library")
    ]
    np.testing.assert_allclose(*(table.iloc[[0, 2, 4], 2:] for table in tables), rtol=2e-3)


@pytest.mark.parametrize("recipe", ["default", "paper"])
@pytest.mark.parametrize(("engine", "model"), [("native", "xgboost"), ("library", "forest"), ("library", "xgboost")])
def test_every_engine_and_model_finds_the_subtypes(engine, model, recipe, tune):
    tune(boosting={"max_features": 60})
    values, is_case, truth = planted(effect=2.5)
    found = gx.discover(
        values[:, ::-1], is_case, k=3, engine=engine, model=model, recipe=recipe, null_draws=2, trees=30, device="cpu"
    )
    assert adjusted_mutual_info_score(truth, found.labels) > 0.8
    assert found.summary["auroc"] > 0.95
    assert found.summary["ran_by"]["treeshap"] == {"native": "gpuxspace", "library": "xgboost"}[engine]
    assert found.assign(values[is_case][:, ::-1])["subtype"].tolist() == found.labels.tolist()


def test_the_command_writes_the_table_and_figure(cli, tmp_path):
    cohort = [*write_cohort(tmp_path), "--label", "subtype", "-o", tmp_path / "out"]
    result = cli("evaluate", *cohort, "--case", "A", "--case", "B", "--case", "C")
    assert result.stdout == (tmp_path / "out/table1.tsv").read_text()
    assert pd.read_csv(tmp_path / "out/table1.tsv", sep="\t")["ami"].min() > 0.7
    assert (tmp_path / "out/figure1.png").read_bytes().startswith(b"\x89PNG")
    assert "Explanation space, t-SNE" in (tmp_path / "out/figure1.svg").read_text()
    assert json.loads((tmp_path / "out/summary.json").read_text())["settings"]["k"] == 3


@pytest.mark.parametrize(
    ("case", "message"), [(["a"], "two or more .* only 'a'"), (["a", "c"], "class 'c' has only one sample")]
)
def test_classes_that_cannot_be_scored_are_named(case, message):
    with pytest.raises(gx.InputError, match=message):
        gx.evaluate(np.eye(8), list("aaabbbcd"), case=case)
