"""Measures how often `validate` fails proper imputers and catches faulty ones, with default settings.

Each run draws a new sample of 300 rows. Every second run also passes `analyze`.
"""

import argparse

import numpy as np
import pandas as pd
from validate_cases import DATA_SETS, FAULTY_IMPUTERS, PROPER_IMPUTERS, analyze, load_data

import auditor

EXPECTED_CAUSES = {
    "no noise": "underdispersed",
    "noise halved": "underdispersed",
    "noise doubled": "overdispersed",
    "one seed": "identical-imputations",
    "outcome omitted": "biased",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10, help="runs for each imputer and data set")
    parser.add_argument("--seed", type=int, default=1000)
    args = parser.parse_args()
    records = []
    for imputer_index, (imputer_name, imputer) in enumerate((PROPER_IMPUTERS | FAULTY_IMPUTERS).items()):
        for data_index, data_name in enumerate(DATA_SETS):
            for run in range(args.runs):
                rng = np.random.default_rng([args.seed, imputer_index, data_index, run])
                data, columns = load_data(data_name, rng)
                report = auditor.validate(
                    imputer,
                    data,
                    columns,
                    analyze if run % 2 else None,
                    seed=int(rng.integers(2**32)),
                    progress=False,
                )
                is_named = EXPECTED_CAUSES.get(imputer_name) in report.causes
                records.append((imputer_name, report.verdict, report.replications, is_named))
                if report.verdict != ("pass" if imputer_name in PROPER_IMPUTERS else "fail"):
                    reasons = [
                        *(failure.message for failure in report.failures),
                        *report.inconclusive_reasons,
                    ]
                    print(f"{imputer_name}, {data_name}, run {run}: {report.verdict}.", *reasons, flush=True)
    results = pd.DataFrame(records, columns=["imputer", "verdict", "replications", "is_named"])
    table = pd.crosstab(results.imputer, results.verdict)
    groups = results.groupby("imputer")
    table = table.assign(cause_named=groups.is_named.sum(), replications=groups.replications.mean().round())
    print(table.to_string())


if __name__ == "__main__":
    main()
