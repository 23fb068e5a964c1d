"""The part of the sample on which the recipe is run again and again: all of it, unless it is large."""

import numpy as np

from gpuxspace.cohort.rows import Rows
from gpuxspace.engines.native import Engine
from gpuxspace.geometry.prototypes import nearest_of
from gpuxspace.subtypes import refits
from gpuxspace.subtypes.encoder import Fit
from gpuxspace.subtypes.evidence import Evidence, weigh
from gpuxspace.subtypes.sample import Sample
from gpuxspace.subtypes.settings import Settings
from gpuxspace.subtypes.shape import Shape, describe_shape
from gpuxspace.subtypes.stability import Stability, compare_refits


class Trial:
    def __init__(self, engine: Engine, sample: Sample, fit: Fit, settings: Settings) -> None:
        self.engine, self.fit, self.settings = engine, fit, settings
        positions = sample.at_most(max(refits.rows_refitted(sample.rows.shape), 6 * settings.ks[-1]), settings.seed)
        self.is_whole = len(positions) == len(sample.is_case)
        self.cases = np.searchsorted(sample.cases, positions[sample.is_case[positions]])
        self.sample = sample.subset(positions)
        if np.isin(positions, fit.seen).all():  # They are on the device already.
            held = Rows.ready(fit.values).subset(np.searchsorted(fit.seen, positions))
            self.sample = self.sample._replace(rows=held)

    def test(self) -> tuple[Evidence, Shape | None]:
        engine, device, settings = self.engine, self.engine.device, self.settings
        if settings.ks == (1,) or (settings.k_is_fixed and not settings.null_draws):
            return weigh(settings.ks, np.array([np.nan]), np.empty((0, 1))), None
        if not settings.null_draws:
            return weigh(settings.ks, refits.tightness(device, self.fit, self.cases), np.empty((0, 1))), None
        if not self.is_whole:
            engine.clock.approximate("evidence and stability", f"from a sample of {len(self.sample.is_case):,}")
        with engine.clock.stage("null draws"):
            self.sample = sample = self.sample.loaded(device)
            own = self.fit
            if not self.is_whole:
                own = refits.RECIPES[settings.recipe](engine.quiet(device, engine.model), sample, settings)
            observed, partitions = refits.tightness(device, own), own.partitions
            sample = sample._replace(background=own.background)
            del own
            evidence = weigh(settings.ks, observed, refits.null_tightness(engine, sample, settings))
            return evidence, describe_shape(device, sample.rows.source, sample.is_case, partitions[evidence.k].labels)

    def stability(self, labels: np.ndarray, k: int) -> Stability | None:
        if k == 1 or not self.settings.null_draws:
            return None
        with self.engine.clock.stage("resamples"):
            runs = refits.resamples(self.engine, self.sample, self.settings, k)
        return compare_refits(labels[self.cases], k, runs) if runs else None

    def confidence(self, stability: Stability, labels: np.ndarray) -> np.ndarray:
        """A case outside the trial takes the votes of the nearest one in it."""
        points, nearest = self.fit.encoded.coordinates, np.arange(len(labels))
        if not self.is_whole:
            nearest = nearest_of(self.engine.device, points[self.cases], points)
            nearest[self.cases] = np.arange(len(self.cases))
        return stability.votes[nearest, labels]
