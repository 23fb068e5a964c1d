"""Explanation space as a scikit-learn transformer."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import ClassifierTags
from sklearn.utils.validation import _check_feature_names_in, check_is_fitted, validate_data

from gpuxspace.choices import DeviceName, EngineName, ModelName
from gpuxspace.cohort.alignment import in_cohort_order, kind_of
from gpuxspace.cohort.arrays import as_matrix, as_pandas, is_anndata
from gpuxspace.cohort.labels import diagnose
from gpuxspace.cohort.model import as_names
from gpuxspace.cohort.rows import Rows, finite_values
from gpuxspace.device.devices import like, on_gpu, select, to_host
from gpuxspace.device.team import Array
from gpuxspace.engines.runner import ENGINES, Runner
from gpuxspace.errors import InputError, listing, require_choice, whole_number
from gpuxspace.inference.discrimination import auroc
from gpuxspace.parameters import DEFAULTS
from gpuxspace.trees.contribs import to_booster
from gpuxspace.trees.forest import Growth
from gpuxspace.trees.treeshap import tree_shap

_NO_ROWS = np.empty((0, 0), np.float32)


def _as_frame(X: Any) -> Any:
    """Whatever has names, in the form whose names scikit-learn checks."""
    return X.to_df() if is_anndata(X) else as_pandas(X)


class ExplanationSpace(TransformerMixin, BaseEstimator):
    """Train a case/control model, and map samples to its TreeSHAP values. The defaults are the paper's forest.

    The output has a column for each feature that the model uses. Values are taken as given, with no transform.

    Args:
        trees: The model's size.
        case: The labels that mean a case. By default `y` must have two values, and the greater is the case.
        min_leaf: The fewest bootstrap draws in a leaf of the forest.
        model: "forest" or "xgboost".
        engine: "library" is cuML or scikit-learn, with xgboost's TreeSHAP.
        seed: One seed gives one model.
        device: "auto" takes a working GPU.
        threads: All cores by default.

    Attributes:
        columns_: The used features' positions in `X`.
        base_value_: What a row's values must be added to, to give the model's output.
        oob_decision_function_: For the native forest, P(case) from the trees that did not see each sample.
        oob_auroc_: Its area under the ROC curve.

    Example:
        >>> space = gx.ExplanationSpace(trees=20).fit(X, is_case)
        >>> space.transform(X).shape == (len(X), len(space.columns_))
        True
    """

    def __init__(
        self,
        trees: int = 100,
        *,
        min_leaf: int = 1,
        case: Any = None,
        model: ModelName = "forest",
        engine: EngineName = "native",
        seed: int = 0,
        device: DeviceName = "auto",
        threads: int | None = None,
    ) -> None:
        self.trees, self.min_leaf, self.case, self.model = trees, min_leaf, case, model
        self.engine, self.seed, self.device, self.threads = engine, seed, device, threads

    def fit(self, X: Any, y: Any) -> "ExplanationSpace":
        """Train the model on `X` (samples × features) and a label for each sample, and return this transformer."""
        runner, values = self._runner(), self._validated(X := _as_frame(X), reset=True)
        if y is None:
            raise InputError("ExplanationSpace requires y to be passed, but the target y is None")
        if isinstance(X, pd.DataFrame) and isinstance(y, pd.Series):
            y = in_cohort_order(as_names(X.index), kind_of(X.index), y, "y")
        diagnosis = diagnose(y, len(values), self._case(y))
        trees, min_leaf = whole_number("trees", self.trees, 1), whole_number("min_leaf", self.min_leaf, 1)
        growth = Growth(trees, whole_number("seed", self.seed, 0), min_leaf)
        rows = Rows.of_array(values).subset(diagnosis.rows).loaded(runner.device)
        fitted = runner.train(rows, diagnosis.is_case, growth, DEFAULTS.boosting)
        self.ensemble_, self.columns_ = fitted.ensemble, fitted.ensemble.used_features()
        self.base_value_ = tree_shap(runner.device.host, fitted.ensemble, _NO_ROWS, np.arange(0)).base_value
        if (scores := fitted.out_of_bag) is not None:
            known = ~np.isnan(scores)
            self.oob_decision_function_ = np.full(len(values), np.nan)
            self.oob_decision_function_[diagnosis.rows] = scores
            both = 0 < diagnosis.is_case[known].sum() < known.sum()
            self.oob_auroc_ = auroc(scores[known], diagnosis.is_case[known]) if both else np.nan
        return self

    def transform(self, X: Any) -> Array:
        """Return the TreeSHAP values of `X`, as samples × used features."""
        check_is_fitted(self)
        runner, values = self._runner(), self._validated(X, reset=False)
        shap = runner.explain(self.ensemble_, finite_values(runner.device, values))
        return like(values, shap.values, runner.device)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the used features."""
        check_is_fitted(self)
        return _check_feature_names_in(self, input_features)[self.columns_]

    def to_xgboost(self) -> Any:
        """The model as an `xgboost.Booster` over all of `X`'s columns. It predicts what the explanations add up to."""
        check_is_fitted(self)
        booster = to_booster(self.ensemble_)
        names = getattr(self, "feature_names_in_", None)
        if names is not None and set("[]<").isdisjoint("".join(names)):  # xgboost refuses names with these.
            booster.feature_names = list(names)
        return booster

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        tags.classifier_tags = ClassifierTags(multi_class=False)
        return tags

    def _runner(self) -> Runner:
        require_choice("engine", self.engine, EngineName)
        require_choice("model", self.model, ModelName)
        return Runner(ENGINES[self.engine](select(self.device, self.threads)), self.model)

    def _validated(self, X: Any, *, reset: bool) -> Array:
        X = _as_frame(X)
        checks = {
            "dtype": np.float32,
            "ensure_all_finite": False,
            "accept_sparse": True,
            "ensure_min_samples": 1 + reset,
        }
        return as_matrix(validate_data(self, X, reset=reset, skip_check_array=on_gpu(X), **checks))

    def _case(self, y: Any) -> Any:
        if self.case is not None:
            return self.case
        labels = np.asarray(to_host(y))
        classes = np.unique(labels[labels == labels])
        if len(classes) > 2:
            raise InputError(f"y must have two classes, or `case` must say which are cases; it has {listing(classes)}")
        return classes[-1:]
