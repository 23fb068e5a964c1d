import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_mutual_info_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpuxspace as gx
from tests.cohorts import planted


@parametrize_with_checks([gx.ExplanationSpace(5)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_works_in_a_pipeline_clones_and_pickles():
    values, is_case, truth = planted()
    pipeline = clone(make_pipeline(gx.ExplanationSpace(), KMeans(4, n_init=5, random_state=0))).fit(values, is_case)
    labels = pickle.loads(pickle.dumps(pipeline)).predict(values)
    assert adjusted_mutual_info_score(truth, labels[is_case]) > 0.85


def test_names_follow_the_used_columns_and_words_can_be_labels():
    values, is_case, _ = planted(100, 12)
    frame = pd.DataFrame(values, columns=[f"g{column}" for column in range(12)]).assign(constant=1.0)
    space = (
        gx.ExplanationSpace(case=["AML"]).set_output(transform="pandas").fit(frame, np.where(is_case, "AML", "healthy"))
    )
    explained = space.transform(frame)
    assert list(explained.columns) == list(space.get_feature_names_out()) == list(frame.columns[:12])
    assert (explained.sum(axis=1)[is_case] > 0).all()


def test_three_classes_need_the_cases_named():
    with pytest.raises(gx.InputError, match="two classes"):
        gx.ExplanationSpace().fit(np.eye(6), [0, 1, 2] * 2)
