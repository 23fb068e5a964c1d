"""The result in plain words."""

import math
from typing import Any, NamedTuple

from gpuxspace.inference.discrimination import Discrimination
from gpuxspace.inference.null_test import NullTest
from gpuxspace.options import Settings
from gpuxspace.parameters import VerdictParameters

SUPPORTED = "supported"
NO_EVIDENCE = "no evidence of subtypes"
GRADIENT = "a severity gradient"
COVARIATE = "explained by a covariate"
NO_DISCRIMINATION = "the model cannot tell cases from controls"
UNTESTED = "untested"


class Verdict(NamedTuple):
    words: str
    sentence: str
    k: int


def judge(model: Discrimination, test: NullTest, covariates: list[dict[str, Any]], settings: Settings) -> Verdict:
    """A k that was asked for is delivered whatever the verdict."""
    k = test.evidence.k
    words, sentence = _reason(model, test, covariates, settings.parameters.verdict)
    if words in (SUPPORTED, COVARIATE, UNTESTED) or k == 1:
        return Verdict(words, sentence, k)
    if settings.k.is_fixed:
        return Verdict(words, f"{sentence} The {k} clusters are given because they were asked for.", k)
    return Verdict(words, sentence, 1)


def _reason(
    model: Discrimination, test: NullTest, covariates: list[dict[str, Any]], tuning: VerdictParameters
) -> tuple[str, str]:
    evidence, gradient = test.evidence, test.gradient
    k = evidence.k
    if model.p_value > tuning.auroc_level:
        failure = f"The model cannot tell cases from controls (held-out AUROC {model.auroc:.2f})"
        return NO_DISCRIMINATION, f"{failure}, so its explanations show no subtypes."
    if k == 1:
        return UNTESTED, "One group was asked for, so subtypes were not looked for."

    culprit = max(covariates, key=lambda entry: entry["explained"], default={"explained": 0})
    if culprit["explained"] >= tuning.covariate_share and (evidence.rejects_null or not evidence.draws):
        share = f"{culprit['name']} accounts for {culprit['explained']:.0%} of the grouping"
        return COVARIATE, f"The {k} clusters are explained by a covariate: {share}."
    if not evidence.draws:
        return UNTESTED, f"The cases were cut into {k} clusters, which are untested: no null cohorts were drawn."
    if gradient.gives_the_clusters or (gradient.varies_in_severity and not evidence.rejects_null):
        return GRADIENT, "The cases form a severity gradient, not subtypes: they differ in degree along one line."

    p = f"p = {evidence.p_value:.3g}"
    if not evidence.rejects_null:
        return NO_EVIDENCE, f"There is no evidence of subtypes: one population often clusters as tightly ({p})."
    if test.shared_with_controls:
        cause = "the cases form groups, but the controls form the same ones, as they would by tissue or site"
        return NO_EVIDENCE, f"There is no evidence of subtypes: {cause}."
    needed = math.ceil(1 / tuning.loosest_level) - 1
    if evidence.draws < needed:
        beaten = f"The {k} clusters beat all {evidence.draws} null cohorts"
        return UNTESTED, f"{beaten}, but a test needs at least {needed}."
    return SUPPORTED, f"{k} subtypes are supported: they are tighter than one population would give ({p})."
