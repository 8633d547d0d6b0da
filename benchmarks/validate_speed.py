"""Compares `validate` with a plain loop of 100 replications, and measures its own share of the work.

CPU time is user plus system time, and includes the start-up of the worker processes.
"""

import argparse
import os
import time
from contextlib import contextmanager

import numpy as np
import pandas as pd
from joblib.externals.loky import get_reusable_executor
from sklearn.impute import IterativeImputer
from validate_cases import IMPUTATION_COUNT, analyze, load_data

from auditor import validate


def impute(frame, rng):
    imputers = [
        IterativeImputer(sample_posterior=True, random_state=int(seed))
        for seed in rng.integers(2**31, size=IMPUTATION_COUNT)
    ]
    return [pd.DataFrame(imputer.fit_transform(frame), columns=frame.columns) for imputer in imputers]


def run_plain_loop(data, columns):
    rng = np.random.default_rng(0)
    estimates = []
    for _ in range(100):
        incomplete = data.copy()
        incomplete[columns] = data[columns].mask(rng.random((len(data), len(columns))) < 0.2)
        estimates.append(np.mean([analyze(frame)[0] for frame in impute(incomplete, rng)], axis=0))
    return estimates


@contextmanager
def measure_time():
    """Yield a dictionary that receives the CPU time, with terminated children, and the wall time."""
    times = {}
    cpu_start, wall_start = sum(os.times()[:4]), time.perf_counter()
    yield times
    times.update(cpu=sum(os.times()[:4]) - cpu_start, wall=time.perf_counter() - wall_start)


def measure_overhead(data, columns):
    """Return the CPU time outside the imputer and the analysis, as a share of the imputer's."""
    seconds = {impute: 0.0, analyze: 0.0}

    def add_timer(function):
        def call_function(*arguments):
            start = time.process_time()
            result = function(*arguments)
            seconds[function] += time.process_time() - start
            return result

        return call_function

    with measure_time() as total:
        validate(add_timer(impute), data, columns, add_timer(analyze), progress=False)
    return (total["cpu"] - sum(seconds.values())) / seconds[impute]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="seeds on which validate is timed")
    args = parser.parse_args()
    data, columns = load_data("diabetes", np.random.default_rng(0))
    with measure_time() as loop:
        run_plain_loop(data, columns)
    print(f"plain loop: CPU {loop['cpu']:.1f} s, wall {loop['wall']:.1f} s")
    for seed in range(args.runs):
        with measure_time() as times:
            report = validate(impute, data, columns, analyze, seed=seed, n_jobs=2, progress=False)
            get_reusable_executor(reuse=True).shutdown()
        ratios = ", ".join(f"{name} {times[name]:.1f} s ({times[name] / loop[name]:.0%})" for name in times)
        print(f"validate, 2 jobs, seed {seed}: {report.verdict} at {report.replications}; {ratios}")
    print(f"own work: {measure_overhead(data, columns):.1%} of the imputer's CPU time")


if __name__ == "__main__":
    main()
