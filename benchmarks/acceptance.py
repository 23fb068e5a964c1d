"""Time, test and sanitise a GPU within ten minutes: python -m benchmarks.acceptance -o results/gpu

Each step writes a log to the folder, each timing is written as it ends, and steps.tsv says how the steps ended. The
exit is 1 if any part of gpuxspace failed or ran out of time. A peer or a tool that is missing is skipped by name.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from benchmarks.datasets import SHAPES
from gpuxspace.device.devices import select
from gpuxspace.errors import InputError

PASSED, SKIPPED = "passed", "skipped"


class Step(NamedTuple):
    name: str
    seconds: int  # It may also use what earlier steps left.
    command: list[object]
    lacks: str = ""  # a tool that it needs, and that is not installed


def steps(device: str, shape: str, folder: Path) -> list[Step]:
    """The most telling come first. On the CPU, only the timings apply."""
    python = [sys.executable, "-m"]

    def timing(seconds: int, peer_seconds: int, *stages: str) -> Step:
        what = ["--shapes", shape, "--stages", *stages, "--all-rows", "--no-floors", "--peer-seconds", peer_seconds]
        command = [*python, "benchmarks.speed", "-o", folder / stages[0], "--device", device, *what]
        return Step(" and ".join(stages), seconds, command)

    headline, default, forest = (
        timing(120, 10, "recipe", "treeshap"),
        timing(110, 0, "default"),
        timing(70, 20, "forest"),
    )
    if device == "cpu":
        return [headline, default, forest]
    twins = [*python, "tests.cuda.twins"]  # These run without CuPy's pool.
    no_sanitizer = "" if shutil.which("compute-sanitizer") else "compute-sanitizer"
    sanitizers = (
        Step(tool, 35, ["compute-sanitizer", "--tool", tool, "--error-exitcode", 1, *twins], no_sanitizer)
        for tool in ("memcheck", "racecheck", "synccheck")
    )
    tests = Step(
        "tests", 100, [*python, "pytest", "-q", "-m", "cuda", "tests/cuda"], "" if find_spec("pytest") else "pytest"
    )
    return [headline, default, Step("kernels", 70, twins), forest, *sanitizers, tests]


def run(step: Step, log: Path, seconds: float) -> str:
    if step.lacks:
        return f"{SKIPPED}: {step.lacks} is not installed"
    with log.open("w") as file:
        process = subprocess.Popen(list(map(str, step.command)), stdout=file, stderr=file, start_new_session=True)
        try:
            return PASSED if process.wait(seconds) == 0 else "failed"
        except subprocess.TimeoutExpired:
            return "out of time"
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--device", default="cuda", choices=("cpu", "cuda"))
    parser.add_argument("--shape", choices=SHAPES, help="paper on a GPU, and tiny on the CPU")
    parser.add_argument("--only", nargs="+", help="the names of some steps, which then share all the time")
    options, rows, deadline = parser.parse_args(), [], time.monotonic()
    every = steps(options.device, options.shape or ("paper" if options.device == "cuda" else "tiny"), options.output)
    if unknown := set(options.only or ()).difference(step.name for step in every):
        parser.error(f"there is no step {sorted(unknown)[0]!r}; the steps are {[step.name for step in every]}")
    chosen = [step for step in every if step.name in (options.only or [step.name])]
    deadline += sum(step.seconds for step in every if step not in chosen)
    options.output.mkdir(parents=True, exist_ok=True)
    try:
        print(select(options.device), flush=True)
    except InputError as error:  # Without a GPU this stops, where the tests would only be skipped.
        sys.exit(str(error))
    for step in chosen:
        start, log, deadline = time.monotonic(), options.output / f"{step.name}.log", deadline + step.seconds
        outcome = run(step, log, max(1, deadline - start))
        rows.append({"step": step.name, "outcome": outcome, "seconds": round(time.monotonic() - start)})
        pd.DataFrame(rows).to_csv(options.output / "steps.tsv", sep="\t", index=False)
        ending = [] if step.lacks else log.read_text(errors="replace").splitlines()[-8:]
        print("{step}: {outcome} ({seconds} s)".format_map(rows[-1]), *ending, sep="\n    ", flush=True)
    sys.exit(any(not row["outcome"].startswith((PASSED, SKIPPED)) for row in rows))


if __name__ == "__main__":
    main()
