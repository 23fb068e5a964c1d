"""Run an engine's stages: each is timed by the clock, and shared among the workers where it divides."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from gpuxspace.choices import EngineName, ModelName
from gpuxspace.cohort.rows import Rows
from gpuxspace.device.devices import Device, slices, to_host
from gpuxspace.device.progress import tracked
from gpuxspace.device.team import Array
from gpuxspace.engines.clock import Clock
from gpuxspace.engines.library import LibraryEngine
from gpuxspace.engines.native import NativeEngine
from gpuxspace.engines.protocol import Computed, Engine
from gpuxspace.options import Placement
from gpuxspace.parallel.dask_cluster import open_workers
from gpuxspace.parallel.shipping import portable
from gpuxspace.parallel.workers import Shared, Workers
from gpuxspace.parameters import BoostingParameters
from gpuxspace.trees.boosting import boost
from gpuxspace.trees.contribs import require_xgboost
from gpuxspace.trees.ensemble import Ensemble
from gpuxspace.trees.explanations import Explanations
from gpuxspace.trees.forest import Growth, Model

ENGINES: dict[EngineName, type[Engine]] = {"native": NativeEngine, "library": LibraryEngine}

Result = TypeVar("Result")
Task = Callable[[Any, "Runner", Any], Result]  # (what all pieces share, the runner where it runs, one piece)

_PIECE_VALUES = 1 << 24


class Runner:
    """Without workers, it serves one piece of a larger stage, which it neither times nor announces."""

    def __init__(self, engine: Engine, model: ModelName = "forest", workers: Workers | None = None) -> None:
        self.engine, self.model = engine, model
        self.device = engine.device
        self.workers = workers or Workers(self.device)
        self.clock = Clock(self.device, quiet=workers is None)
        if model == "xgboost":
            require_xgboost(self.device)

    @property
    def fits_side_by_side(self) -> bool:
        return self.model == "forest" and not self.engine.has_own_threads

    def run(self, stage: str, compute: Callable[..., Computed[Result]], *arguments: Any) -> Result:
        """Time a stage, and record what ran it and any change of method."""
        with self.clock.stage(stage) as timed:
            computed = compute(*arguments)
            timed.by = computed.by
        for name, how in computed.approximations.items():
            self.clock.approximate(name, how)
        return computed.value

    def mapper(
        self, task: Task[Result], shared: Any, *, small: bool = False
    ) -> Callable[[Iterable[Any]], Iterator[Result]]:
        """For any pieces, call `task(shared, runner, piece)` among the workers, each with a quiet runner like this."""
        call = Shared((type(self.engine), self.model, task, shared))
        return lambda pieces: self.workers.map(_with_runner, call, pieces, small=small)

    def map_rows(self, task: Task[Result], shared: Any, rows: Rows) -> list[Result]:
        """The same, for each block of rows as a matrix on the device."""
        positions = rows.blocks(self.device.values_streamed)
        blocks = map(rows.subset, positions)
        if self.workers.remote:
            blocks = map(portable, blocks)
        results = self.mapper(_with_values, (task, shared))(blocks)
        return list(tracked(results, "explaining", len(positions), are_results=True))

    def train(self, rows: Rows, is_case: np.ndarray, growth: Growth, boosting: BoostingParameters) -> Model:
        if self.model == "forest":
            return self.run("forest", self.engine.forest, rows, is_case, growth, self.workers)
        if rows.shape[1] > boosting.max_features:
            self.clock.approximate("boosting", f"on at most {boosting.max_features:,} features, which a forest picked")
        with self.clock.stage("boosting", "xgboost"):
            return boost(self.device, rows.values(self.device), is_case, growth, boosting)

    def explain(self, ensemble: Ensemble, values: Array, rows: np.ndarray | None = None) -> Explanations:
        """TreeSHAP of some rows, or of all."""
        rows = np.arange(len(values)) if rows is None else rows
        explain = self._explain_on_workers if self.workers.remote else self.engine.explain
        return self.run("treeshap", explain, ensemble, values, rows)

    def _explain_on_workers(self, ensemble: Ensemble, values: Array, rows: np.ndarray) -> Computed[Explanations]:
        device, columns = self.device, ensemble.used_features()
        sent = columns if len(columns) else np.array([0])
        share = math.ceil(len(rows) / self.workers.count)
        blocks = slices(len(rows), max(32, min(share, _PIECE_VALUES // len(sent))))
        on_device = device.put(sent)
        pieces = (to_host(values[device.put(rows[block])[:, None], on_device]) for block in blocks)
        out = device.xp.empty((len(rows), len(columns)), np.float32)
        explained = self.mapper(_explain_piece, ensemble.restricted_to(sent))(pieces)
        for block, part in zip(blocks, explained, strict=True):
            out[block] = device.put(part.value.values)
        return part._replace(value=Explanations(out, columns, part.value.base_value))


@contextmanager
def open_runner(placement: Placement, engine: EngineName = "native", model: ModelName = "forest") -> Iterator[Runner]:
    with open_workers(placement) as workers:
        yield Runner(ENGINES[engine](workers.device), model, workers)


def _with_runner(device: Device, call: tuple[type[Engine], ModelName, Task[Result], Any], piece: Any) -> Result:
    engine, model, task, shared = call
    return task(shared, Runner(engine(device), model), piece)


def _with_values(call: tuple[Task[Result], Any], runner: Runner, rows: Rows) -> Result:
    task, shared = call
    return task(shared, runner, rows.values(runner.device))


def _explain_piece(ensemble: Ensemble, runner: Runner, values: np.ndarray) -> Computed[Explanations]:
    computed = runner.engine.explain(ensemble, runner.device.put(values), np.arange(len(values)))
    on_host = replace(computed.value, values=to_host(computed.value.values))
    return computed._replace(value=on_host)
