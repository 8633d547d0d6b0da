"""Measures the CPU time of `auditor check` beside flake8 and Fixit, as whole processes with one job each.

    pip install . flake8 pandas-vet fixit
    pip install --no-deps --target trees pints
    python benchmarks/speed.py trees/pints [--case library file edit sampler scaling] [--skip Fixit]

Needs a Unix system. The package is copied, so nothing is written to it.
"""

import argparse
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

FIXTURES = Path(__file__).parents[1] / "fixtures"
CHECK = ["auditor", "check", "--jobs", "1"]
LINTERS = {"flake8": ["flake8", "--isolated", "--jobs", "1"], "Fixit": ["fixit", "lint"]}
CASES = ("library", "file", "edit", "sampler", "scaling")
SAMPLER_LINES = 200
SAMPLED_FILE_COUNT = 5
COPY_COUNT = 10


class ResourceUsage(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    megabytes: float


class Measurement(NamedTuple):
    label: str
    # One for each run. The table shows the median and the maximum.
    usages: list[ResourceUsage]
    # The path that the other linters check for comparison, if any.
    linted_path: Path | None = None


def measure_command(command: list[str], directory: Path, repeats: int) -> ResourceUsage:
    """Return the minimum over `repeats` runs, which is the least affected by other processes."""
    program = shutil.which(command[0], path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    if program is None:
        sys.exit(f"{command[0]} is not installed")
    usages = []
    for _ in range(repeats):
        start = time.perf_counter()
        process = subprocess.Popen(
            [program, *command[1:]], cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if command[0] == "auditor" and process.returncode not in (0, 1):
            print(f"`{' '.join(command)}` exited with {process.returncode}, so its time is for a failed run")
        megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        usages.append(ResourceUsage(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, megabytes))
    return ResourceUsage(*(min(values) for values in zip(*usages, strict=True)))


def build_sampler() -> str:
    """Concatenate fixtures, each wrapped in a function, up to `SAMPLER_LINES` lines of sampler code."""
    lines: list[str] = []
    for index, path in enumerate([FIXTURES / "MH001/faulty.py", *sorted(FIXTURES.glob("*/right.py"))[::4]]):
        if len(lines) < SAMPLER_LINES:
            body = path.read_text("utf-8").splitlines()
            lines += [f"def study_{index}():", *(f"    {line}".rstrip() for line in body), "", ""]
    return "\n".join(lines)


def create_repository(root: Path, package: Path | None, subdirectories: list[str]) -> Path:
    subprocess.run(["git", "init", "--quiet", root], check=True)
    for name in subdirectories if package else ():
        ignore = shutil.ignore_patterns("__pycache__", "*.so")
        shutil.copytree(package, root / name / package.name, ignore=ignore)
    return root


def run_cases(package: Path, directory: Path, cases: list[str], repeats: int) -> Iterator[Measurement]:
    root = create_repository(directory / "single", package, ["."])
    copy = root / package.name
    paths = sorted(
        path for path in copy.rglob("*.py") if path.stem != "__init__" and "tests" not in path.parts
    )
    # Files at evenly spaced positions, so that the sample is not chosen by hand.
    sample = [paths[len(paths) * (2 * i + 1) // (2 * SAMPLED_FILE_COUNT)] for i in range(SAMPLED_FILE_COUNT)]

    def measure_check(path: Path, *options: str, cwd: Path = root, repeats: int = repeats) -> ResourceUsage:
        return measure_command([*CHECK, *options, str(path)], cwd, repeats)

    if "library" in cases:
        yield Measurement(f"{package.name}, no cache", [measure_check(copy, "--no-cache")], copy)
    if "file" in cases:
        usages = [measure_check(path, "--no-cache") for path in sample]
        yield Measurement(f"One file of {package.name} with its importers, no cache", usages, copy)
    if "edit" in cases:
        usages = []
        for path in sample:
            measure_check(path, repeats=1)
            path.write_bytes(path.read_bytes() + b"\nEDITED = True\n")
            usages.append(measure_check(path, repeats=1))
        yield Measurement("The same after an edit, with the cache", usages)
    if "sampler" in cases:
        small = create_repository(directory / "small", None, [])
        (path := small / "sampler.py").write_text(build_sampler(), "utf-8")
        usage = measure_check(path, "--no-cache", cwd=small)
        yield Measurement(f"One {SAMPLER_LINES}-line sampler, no cache", [usage], path)
    if "scaling" in cases:
        large = create_repository(directory / "large", package, [f"copy{i}" for i in range(COPY_COUNT)])
        usage = measure_check(large, "--no-cache", cwd=large, repeats=1)
        yield Measurement(f"{COPY_COUNT} copies of {package.name}, no cache", [usage])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("package", type=Path, help="the directory of a package")
    parser.add_argument("--case", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--skip", action="append", default=[], choices=LINTERS)
    parser.add_argument("--repeats", type=int, default=1)
    args = parser.parse_args()

    @cache
    def measure_linter(name: str, path: Path) -> float:
        return measure_command([*LINTERS[name], path.name], path.parent, args.repeats).cpu_seconds

    print(f"Python {platform.python_version()}; CPU seconds; a ratio above 1 means that `check` is faster\n")
    print(f"| Work | Median | Maximum | Peak MB | {' | '.join(LINTERS)} |\n{'| --- ' * (4 + len(LINTERS))}|")
    with tempfile.TemporaryDirectory() as directory:
        for label, usages, path in run_cases(
            args.package.resolve(), Path(directory), args.case, args.repeats
        ):
            seconds = [usage.cpu_seconds for usage in usages]
            median, megabytes = statistics.median(seconds), max(usage.megabytes for usage in usages)
            cells = [label, f"{median:.2f}", f"{max(seconds):.2f}", f"{megabytes:.0f}"]
            for name in LINTERS:
                reference = measure_linter(name, path) if path and name not in args.skip else None
                cells.append(f"{reference:.2f} ({reference / median:.1f}×)" if reference else "")
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
