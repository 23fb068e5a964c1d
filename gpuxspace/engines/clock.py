"""Time each stage, say what ran it, and report progress."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gpuxspace.device.devices import Device

log = logging.getLogger("gpuxspace")


@dataclass
class Stage:
    by: str  # what runs it; that may change while it runs


class Clock:
    def __init__(self, device: Device, *, quiet: bool = False) -> None:
        self.device = device
        self.seconds: dict[str, float] = {}
        self.ran_by: dict[str, str] = {}
        self.approximations: dict[str, str] = {}
        self.quiet = quiet
        self._depth = 0

    @contextmanager
    def stage(self, name: str, by: str = "gpuxspace") -> Iterator[Stage]:
        """A stage inside another counts towards the outer one."""
        stage = Stage(by)
        if self._depth or self.quiet:
            yield stage
            return
        log.debug(name, extra={"progress": None})
        start, self._depth = time.perf_counter(), 1
        try:
            yield stage
            self.device.wait()
        finally:
            self._depth = 0
        elapsed = time.perf_counter() - start
        self.seconds[name] = self.seconds.get(name, 0.0) + elapsed
        everyone = f"{self.ran_by.get(name, stage.by)} + {stage.by}".split(" + ")
        self.ran_by[name] = " + ".join(dict.fromkeys(everyone))
        log.info("%s: %.2f s", name, elapsed)

    def approximate(self, stage: str, how: str) -> None:
        if not self.quiet and self.approximations.get(stage) != how:
            self.approximations[stage] = how
            log.info("%s: %s", stage, how)
