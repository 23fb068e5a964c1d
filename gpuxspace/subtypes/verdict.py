"""The result in plain words."""

from typing import Any, NamedTuple

from gpuxspace.subtypes.evidence import Evidence
from gpuxspace.subtypes.shape import Shape
from gpuxspace.subtypes.signal import Signal

SUPPORTED = "supported"
NO_EVIDENCE = "no evidence of subtypes"
GRADIENT = "a severity gradient"
COVARIATE = "explained by a covariate"
NO_SIGNAL = "the model cannot tell cases from controls"
UNTESTED = "untested"

_SIGNAL_LEVEL = 0.01
_EXPLAINED = 0.5


class Verdict(NamedTuple):
    words: str
    sentence: str
    k: int


def judge(
    signal: Signal, evidence: Evidence, shape: Shape | None, covariates: list[dict[str, Any]], fixed: bool
) -> Verdict:
    """`shape` is None where there were no null draws. A k that was asked for is delivered whatever the verdict."""
    words, sentence = _reason(signal, evidence, shape, covariates)
    if words in (SUPPORTED, COVARIATE, UNTESTED) or evidence.k == 1:
        return Verdict(words, sentence, evidence.k)
    if fixed:
        sentence += f" The {evidence.k} clusters are given because they were asked for."
    return Verdict(words, sentence, evidence.k if fixed else 1)


def _reason(
    signal: Signal, evidence: Evidence, shape: Shape | None, covariates: list[dict[str, Any]]
) -> tuple[str, str]:
    k, p = evidence.k, f"p = {evidence.p_value:.3g}" if evidence.p_value else ""
    culprit = max(covariates, key=lambda entry: entry["explained"], default={"explained": 0})
    confounded = culprit["explained"] >= _EXPLAINED
    if signal.p_value > _SIGNAL_LEVEL:
        area = f"held-out AUROC {signal.auroc:.2f}"
        return NO_SIGNAL, f"The model cannot tell cases from controls ({area}), so its explanations show no subtypes."
    if k == 1:
        return UNTESTED, "One group was asked for, so subtypes were not looked for."
    if confounded and (shape is None or evidence.rejects_null):
        share = f"{culprit['name']} accounts for {culprit['explained']:.0%} of the grouping"
        return COVARIATE, f"The {k} clusters are explained by a covariate: {share}."
    if shape is None:
        return UNTESTED, f"The cases were cut into {k} clusters, which are untested: no null cohorts were drawn."
    if shape.cut_from_gradient or (shape.varies_in_severity and not evidence.rejects_null):
        return GRADIENT, "The cases form a severity gradient, not subtypes: they differ in degree along one line."
    if not evidence.rejects_null:
        return NO_EVIDENCE, f"There is no evidence of subtypes: one population often clusters as tightly ({p})."
    if shape.shared_with_controls:
        cause = "the cases form groups, but the controls form the same ones, as they would by tissue or site"
        return NO_EVIDENCE, f"There is no evidence of subtypes: {cause}."
    if not evidence.is_test:
        return UNTESTED, f"The {k} clusters beat all {evidence.draws} null cohorts, but a test needs at least 19."
    return SUPPORTED, f"{k} subtypes are supported: they are tighter than one population would give ({p})."
