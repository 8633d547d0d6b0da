"""Times the verdicts beside arviz-stats.

    python benchmarks/diagnose_speed.py

Needs the `test` extra.
"""

import time
from collections.abc import Callable

import numpy as np
from arviz_stats.base import array_stats

import auditor

SHAPE = (20, 100, 500)


def measure_cpu_time(function: Callable[[], object]) -> float:
    start = time.process_time()
    function()
    return time.process_time() - start


def time_verdicts(rng: np.random.Generator) -> None:
    values = rng.normal(size=SHAPE)

    def run_arviz() -> None:
        array_stats.rhat(values, chain_axis=0, draw_axis=1)
        array_stats.ess(values, chain_axis=0, draw_axis=1)

    timings = [
        [measure_cpu_time(lambda: auditor.diagnose(values)), measure_cpu_time(run_arviz)] for _ in range(7)
    ]
    diagnose_time, arviz_time = np.median(timings, axis=0)
    print(
        f"{SHAPE}: diagnose {diagnose_time:.3f} s, "
        f"arviz-stats R-hat and ESS {arviz_time:.3f} s, ratio {diagnose_time / arviz_time:.2f}"
    )


if __name__ == "__main__":
    time_verdicts(np.random.default_rng(0))
