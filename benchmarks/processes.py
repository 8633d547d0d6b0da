"""Times `verify` and `diagnose` as whole processes, on inputs from tiny to large.

    python -m benchmarks.processes [verify] [diagnose]

Times are CPU time, the minimum of two runs. Needs a Unix system.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.inputs.updates import INPUTS as UPDATES
from benchmarks.speed import measure_command

INPUTS = Path(__file__).parent / "inputs"
REPEATS = 2
# Variables, chains, iterations of a trace, and records of imputed data.
HISTORIES = [
    (3, 5, 10, 0),
    (300, 10, 50, 0),
    (1_000, 20, 100, 0),
    (2, 4, 100_000, 0),
    (4, 5, 0, 100),
    (40, 20, 0, 2_000),
    (400, 5, 0, 2_000),
    (8, 5, 0, 500_000),
]


def time_verify(directory: Path) -> None:
    for name in UPDATES:
        command = ["python", str(INPUTS / "updates.py"), name]
        subprocess.run([sys.executable, *command[1:]], capture_output=True, check=True)  # It must pass.
        cost = measure_command(command, directory, REPEATS)
        print(f"{name:40}{cost.cpu_seconds:7.2f} s{cost.megabytes:6.0f} MB", flush=True)


def time_diagnose(directory: Path) -> None:
    print(f"{'variables, chains, iterations, records':40}{'file':>9}{'report':>9}{'--html':>9}")
    for sizes in HISTORIES:
        subprocess.run([sys.executable, INPUTS / "histories.py", *map(str, sizes)], cwd=directory, check=True)
        arguments = ["long.csv", "--derived", "total=v0+v1", "--by", "site"] if sizes[-1] else ["trace.csv"]
        costs = [
            measure_command(["auditor", "diagnose", *arguments, *html_arguments], directory, REPEATS)
            for html_arguments in ([], ["--html", "report.html"])
        ]
        label = ", ".join(f"{size:,}" for size in sizes)
        seconds = "".join(f"{cost.cpu_seconds:7.2f} s" for cost in costs)
        megabytes = (directory / arguments[0]).stat().st_size / 1e6
        print(f"{label:40}{megabytes:6.0f} MB{seconds}{costs[1].megabytes:6.0f} MB", flush=True)


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"
    timers = {"verify": time_verify, "diagnose": time_diagnose}
    with tempfile.TemporaryDirectory() as scratch:
        for command in sys.argv[1:] or timers:
            timers[command](Path(scratch))
