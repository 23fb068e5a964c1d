"""Test, sanitise and time one device within ten minutes: python -m benchmarks.acceptance -o results/gpu

Each step writes a log to the folder, and steps.tsv says how each ended. `--device cpu` runs the same steps, small.
"""

import argparse
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil

from gpuxspace.device.devices import select

BUDGET_SECONDS = 570


def steps(device: str, folder: Path) -> dict[str, tuple[list[object], int]]:
    """Each step's command, and the seconds that it may take."""
    python, on_gpu = [sys.executable, "-m"], device == "cuda"

    def speed(name: str, shape: str, *stages: str) -> list[object]:
        what = ["--shapes", shape if on_gpu else "tiny", "--stages", *stages, "--all-rows"]
        return [*python, "benchmarks.speed", "-o", folder / name, "--device", device, *what]

    twins = [*python, "pytest", "-q", "tests/cuda/test_kernels.py", "-k", "twins" if on_gpu else "launch_every"]
    sanitisers = {
        tool: ["compute-sanitizer", "--tool", tool, "--error-exitcode", 1] if on_gpu else []
        for tool in ("memcheck", "racecheck", "synccheck")
    }
    sweeps = ["--sweeps", "biobank", "strong", "--workers", 1, "--shrink", 1 if on_gpu else 100]
    return {
        "tests": ([*python, "pytest", "-q", "-m", "cuda", "-k", "not sm_90" if on_gpu else "pipeline"], 150),
        "recipe and treeshap": (speed("recipe", "paper", "recipe", "treeshap"), 90),
        "ward": (speed("ward", "long", "ward"), 30),
        **{tool: ([*prefix, *twins], 40) for tool, prefix in sanitisers.items()},
        "forest": (speed("forest", "paper", "forest"), 100),
        "scaling": ([*python, "benchmarks.scaling", "-o", folder / "scaling", "--device", device, *sweeps], 150),
    }


def run(command: list[object], log: Path, seconds: float) -> str:
    if not shutil.which(str(command[0])):
        return f"{command[0]} is not installed"
    with log.open("w") as file:
        process = psutil.Popen(list(map(str, command)), stdout=file, stderr=subprocess.STDOUT)
        try:
            return "passed" if process.wait(seconds) == 0 else "failed"
        except psutil.TimeoutExpired:
            for each in (*process.children(recursive=True), process):
                each.kill()
            return "out of time"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--device", default="cuda", choices=("cpu", "cuda"))
    parser.add_argument("--only", nargs="+", help="the names of some steps")
    options, rows, deadline = parser.parse_args(), [], time.monotonic() + BUDGET_SECONDS
    options.output.mkdir(parents=True, exist_ok=True)
    print(select(options.device), flush=True)  # Without a GPU, the tests would pass on their stand-in.
    for name, (command, seconds) in steps(options.device, options.output).items():
        if options.only is None or name in options.only:
            start = time.monotonic()
            allowed = min(BUDGET_SECONDS if options.only else seconds, deadline - start)
            outcome = run(command, options.output / f"{name}.log", max(1, allowed))
            rows.append({"step": name, "outcome": outcome, "seconds": round(time.monotonic() - start)})
            print(rows[-1], flush=True)
            pd.DataFrame(rows).to_csv(options.output / "steps.tsv", sep="\t", index=False)
    sys.exit(any(row["outcome"] != "passed" for row in rows))


if __name__ == "__main__":
    main()
