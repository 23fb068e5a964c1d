"""How the training cases vary together. It tells a stranger from a case, and is what a new cohort is aligned to."""

from typing import NamedTuple

import numpy as np

from gpuxspace.cohort.moments import Moments, Scaler
from gpuxspace.device.devices import Device, to_host
from gpuxspace.linalg.factors import Factors
from gpuxspace.parameters import Parameters, ProfileParameters
from gpuxspace.recipes.fitted import FittedAssay


class Profile(NamedTuple):
    """In the encoder's standard deviations."""

    features: np.ndarray  # the assay's columns that it describes, ascending
    means: np.ndarray  # (2, features): of the controls, and of the cases
    variances: np.ndarray  # likewise
    factors: Factors  # of the cases
    usual_strangeness: float  # the median, in held-out cases
    most_strangeness: float  # infinite where the features vary together too little to tell

    def standardised(self, scaler: Scaler, values: np.ndarray) -> np.ndarray:
        """From the values of its features. Missing ones stay so."""
        return (values - scaler.mean[self.features]) / scaler.deviation[self.features]

    def strangeness(self, standardised: np.ndarray, among: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The values are of its features, or of those `among` them."""
        factors = Factors(*(part[among] for part in self.factors))
        return factors.strangeness(standardised - self.means[1, among])


def profile_of(
    device: Device, fit: FittedAssay, moments: Moments, importance: np.ndarray, tuning: Parameters
) -> Profile:
    scaler, samples, limit = fit.encoder.scaler, fit.part.samples, tuning.views.max_score
    most = tuning.size.screened_features
    features = np.sort(np.argsort(-importance, kind="stable")[:most]) if fit.screened is None else fit.screened
    features = features[scaler.deviation[features] > 0]
    deviation, count = scaler.deviation[features], moments.count[:, features]
    means = np.where(count > 0, (moments.mean[:, features] - scaler.mean[features]) / deviation, 0).astype(np.float32)
    variances = (moments.squares[:, features] / np.maximum(count, 1) / deviation / deviation).astype(np.float32)
    profile = Profile(
        features, means, variances, Factors(np.zeros((len(features), 0), np.float32), variances[1]), 0, np.inf
    )
    if len(features) < 2:
        return profile._replace(factors=Factors.beside(*profile.factors))

    wanted = profiled_cases(len(features), tuning.profile)
    chosen = np.sort(np.random.default_rng(0).permutation(samples.cases)[:wanted])
    values = to_host(samples.rows.subset(chosen).features(features).values(device))
    centred = np.clip(profile.standardised(scaler, values), -limit, limit) - means[1]
    factors, held_out = _cross_fitted(device.host, centred, samples.patients[chosen], tuning.profile)
    most_strange = float(np.sort(held_out)[-max(1, int(tuning.profile.strange_cases * (len(held_out) + 1)))])
    usual = float(np.median(held_out))
    # Noise scores about 0. Where real cases reach far beyond that, a limit would only turn some of them away.
    can_tell = most_strange < -tuning.profile.useful_reach * usual
    return profile._replace(
        factors=factors, usual_strangeness=usual, most_strangeness=most_strange if can_tell else np.inf
    )


def profiled_cases(n_features: int, tuning: ProfileParameters) -> int:
    """The most that the factors are fitted on."""
    return tuning.side if n_features > tuning.side else tuning.most_cases


def _cross_fitted(
    host: Device, centred: np.ndarray, patients: np.ndarray, tuning: ProfileParameters
) -> tuple[Factors, np.ndarray]:
    """The factors of all the cases, and the strangeness of some cases under factors that have not seen them."""
    (n, width), filled = centred.shape, np.nan_to_num(centred)
    count = min(tuning.factors, n // tuning.cases_per_factor, width // 2)
    folds = np.unique(patients, return_inverse=True)[1] % tuning.folds
    needed = min(folds.max() + 1, -(-tuning.held_out_cases * tuning.folds // n))

    def fitted(fold: int) -> tuple[Factors, np.ndarray]:
        seen = filled[folds != fold]
        factors = Factors.of(seen, min(count, len(seen) - 1))
        return factors, factors.strangeness(centred[folds == fold])

    fits = host.map(fitted, range(-1, needed))
    return fits[0][0], np.concatenate([own for _, own in fits])
