"""Times scripts with and without `auditor trace`, as whole processes.

Usage: python benchmarks/trace_speed.py [PROJECTS_DIRECTORY]

With a directory it times each `*/main.py` in it. Without one it times a chain of cheap steps.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CHAIN = """
import math, random, sys

rng, x = random.Random(0), 0.0
for _ in range(int(sys.argv[1])):
    y = x + rng.gauss()
    if math.log(rng.random()) < (x * x - y * y) / 2:
        x = y
"""
TRACE = ["-m", "auditor", "trace", "--output", os.devnull]


def measure_process(directory: Path, *arguments: str) -> tuple[float, float, float]:
    """Return the wall seconds, the CPU seconds and the peak megabytes of a process and its children."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], cwd=directory, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode == 2:
        sys.exit(f"{directory}: {' '.join(arguments)} failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def time_projects(directory: Path) -> None:
    differences = []
    for script in sorted(directory.glob("*/main.py")):
        plain, traced = (measure_process(script.parent, *prefix, script.name) for prefix in ([], TRACE))
        differences.append((traced[0] - plain[0], traced[1] - plain[1]))
        print(f"{script.parent.name}: {plain[1]:.1f} s of CPU, {traced[1]:.1f} s traced", flush=True)
    wall, cpu = (statistics.median(values) for values in zip(*differences, strict=True))
    print(f"median addition: {wall:.1f} s of wall time, {cpu:.1f} s of CPU")


def time_chain() -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "chain.py").write_text(CHAIN)
        for step_count in (2_000_000, 20_000_000):
            for label, prefix in {
                "plain": [],
                "trace": TRACE,
                "--log": [*TRACE, "--log", "log.jsonl"],
            }.items():
                wall, cpu, megabytes = measure_process(directory, *prefix, "chain.py", str(step_count))
                print(
                    f"{step_count:,} steps, {label}: {wall:.1f} s, {cpu:.1f} s of CPU, {megabytes:.0f} MB",
                    flush=True,
                )


if __name__ == "__main__":
    time_projects(Path(sys.argv[1])) if sys.argv[1:] else time_chain()
