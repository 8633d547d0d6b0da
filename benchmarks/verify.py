"""Scores `auditor.verify` on the labelled updates, beside a sequential sampling test.

    python -m benchmarks.verify [--suite finite continuous styles randomness_sources imputation
                                edge_cases multiple_records compound] [--each] [--scipy]
    python -m benchmarks.verify --suite vectors frames (--verdicts | --confirm)

The sampling test is Gandy and Scott's two-sample test at its reference sizes: 5 steps a chain, 1,000 chains,
then 4,000 for up to six more stages, and a false-alarm rate of 1e-5. Its draws from the target are free.
"""

import argparse
import importlib
import statistics
import time
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import stats

import auditor
from auditor.verifier.model import RecordModel
from auditor.verifier.support import FiniteSupport
from auditor.verifier.targets import ContinuousTarget, FiniteTarget
from tests.verifier.suite.simulation import CRITICAL_Z, measure_drift

STEPS = 5
CHAINS = (1_000, *[4_000] * 6)
FALSE_ALARM_RATE = 1e-5


class Cost(NamedTuple):
    fails: bool
    calls: int
    seconds: float


def run_sampling_test(case, record):
    case_model = case.model
    model = RecordModel(case_model.covariate, case_model.likelihood, case_model.passive, record)
    is_finite = not isinstance(case_model.support, auditor.Interval)
    target = (
        FiniteTarget(model, FiniteSupport(case_model.support))
        if is_finite
        else ContinuousTarget(model, case_model.support)
    )
    generator = np.random.default_rng(list(case.name.encode()))
    rng = add_legacy_methods(generator)
    level, calls, seconds = FALSE_ALARM_RATE / len(CHAINS), 0, 0.0
    continuation_level = level ** (1 / len(CHAINS))

    def evaluate_statistics(values):
        return (target.assign_bins(values) if is_finite else values), [
            model.compute_terms(x).total for x in values
        ]

    for count in CHAINS:
        values, reference = target.draw_values(generator, count), target.draw_values(generator, count)
        start_time = time.process_time()
        try:
            for _ in range(STEPS):
                calls += count
                values = [case.update(x, model.build_record(x), rng) for x in values]
                values = [x.item() if isinstance(x, np.ndarray) else x for x in values]
            pairs = zip(evaluate_statistics(values), evaluate_statistics(reference), strict=True)
            p_value = 2 * min(stats.ks_2samp(*pair, method="asymp").pvalue for pair in pairs)
        except Exception:  # A value outside the support.
            p_value = 0.0
        seconds += time.process_time() - start_time
        if p_value <= level or p_value > continuation_level + level:
            break
        level /= continuation_level
    return Cost(p_value <= level, calls, seconds)


def add_legacy_methods(generator):
    """Return a generator that also has the methods of `RandomState`, at numpy's own speed."""

    class DualGenerator(np.random.Generator):
        pass

    dual, legacy = DualGenerator(generator.bit_generator), np.random.RandomState(generator.bit_generator)
    dual.rand, dual.randn, dual.randint = legacy.rand, legacy.randn, legacy.randint
    return dual


def add_scipy_cost(update):
    """Return `update` with the cost of two `norm.logpdf` calls added."""

    def update_with_densities(x, record, rng):
        stats.norm.logpdf(0.1, 1, 2)
        stats.norm.logpdf(0.2, 1, 2)
        return update(x, record, rng)

    return update_with_densities


def measure_case(case):
    start_time = time.process_time()
    report = case.model.verify_update(case.update)
    verify_cost = Cost(report.verdict != "pass", report.calls, time.process_time() - start_time)
    with np.errstate(all="ignore"):
        fails, calls, seconds = zip(*(run_sampling_test(case, r) for r in case.model.records), strict=True)
    return report, verify_cost, Cost(any(fails), sum(calls), sum(seconds))


def print_summary(title, results):
    calls = statistics.median(
        sampling_cost.calls / verify_cost.calls for *_, verify_cost, sampling_cost in results
    )
    seconds = statistics.median(
        sampling_cost.seconds / verify_cost.seconds for *_, verify_cost, sampling_cost in results
    )
    print(f"{title:28}{len(results):4} cases   calls ÷ {calls:5.1f}   time ÷ {seconds:5.1f}")


def score_verdicts(cases):
    """Print each update whose report differs from its label, and the totals."""
    results = [(case, case.model.verify_update(case.update)) for case in cases]
    for case, report in results:
        if mismatch := case.describe_mismatch(report):
            print(f"{case.name}: {mismatch}")
    counts = Counter(("faulty" if case.cause else "correct", report.verdict) for case, report in results)
    print(", ".join(f"{count} {label} {verdict}" for (label, verdict), count in sorted(counts.items())))


def confirm_labels(cases):
    for case in cases:
        drift = measure_drift(case)
        remark = "" if (drift > CRITICAL_Z) == bool(case.cause) else ", not confirmed"
        print(f"{case.name}: z = {drift:.1f}{remark}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--suite", nargs="+", default=["finite", "continuous"])
    parser.add_argument("--each", action="store_true", help="print a line for each case")
    parser.add_argument("--scipy", action="store_true", help="make each call cost two `norm.logpdf`s more")
    parser.add_argument(
        "--verdicts", action="store_true", help="score `verify` alone, as vectors and frames need"
    )
    parser.add_argument("--confirm", action="store_true", help="simulate the labels of vectors and frames")
    options = parser.parse_args()

    cases = [
        case
        for name in options.suite
        for case in importlib.import_module(f"tests.verifier.suite.{name}").CASES
    ]
    if options.verdicts or options.confirm:
        (confirm_labels if options.confirm else score_verdicts)(cases)
        return
    if options.scipy:
        cases = [replace(case, update=add_scipy_cost(case.update)) for case in cases]
    measure_case(cases[0])  # Imports.
    results = [(case, *measure_case(case)) for case in cases]
    for case, report, verify_cost, sampling_cost in results:
        if options.each or case.describe_mismatch(report):
            costs = " against ".join(
                f"{c.calls:,} calls, {c.seconds:.3f} s" for c in (verify_cost, sampling_cost)
            )
            print(f"{case.name}: {case.describe_mismatch(report) or 'as labelled'}; {costs}")
    faults = sum(bool(case.cause) for case in cases)
    for name, column in (("verify", 2), ("sampling test", 3)):
        found, false_alarms = (
            sum(r[column].fails for r in results if bool(r[0].cause) == side) for side in (True, False)
        )
        print(
            f"{name}: {found} of {faults} faults found, {false_alarms} false alarms in {len(cases) - faults}"
        )
    print("Median ratios, sampling test over verify:")
    print_summary("all", results)
    groups = {}
    for result in results:
        support = "continuous" if isinstance(result[0].model.support, auditor.Interval) else "finite"
        groups.setdefault(f"{support}, {'faulty' if result[0].cause else 'right'}", []).append(result)
    for title, group in sorted(groups.items()):
        print_summary(title, group)


if __name__ == "__main__":
    main()
