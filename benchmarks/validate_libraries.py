"""Prints what `validate` finds in library imputers, on 300 rows of the diabetes data."""

import argparse

import numpy as np
from sklearn.impute import IterativeImputer
from sklearn.utils.validation import validate_data
from statsmodels.imputation.mice import MICEData
from validate_cases import IMPUTATION_COUNT, analyze, load_data
lazy import miceforest
lazy from utrees import UnmaskingTrees
lazy from utrees.kdi_quantizer import KDIQuantizer

import auditor


def impute_with_unmasking_trees(frame, rng):
    # utrees 0.3.0 calls a method that scikit-learn has removed.
    KDIQuantizer._validate_data = validate_data
    model = UnmaskingTrees(random_state=int(rng.integers(2**31)))
    return model.fit(frame.to_numpy()).impute(n_impute=IMPUTATION_COUNT)


IMPUTER_FACTORIES = {
    "iterative": lambda data: IterativeImputer(),
    "iterative-posterior": lambda data: IterativeImputer(sample_posterior=True),
    "statsmodels": MICEData,
    "miceforest": lambda data: miceforest.ImputationKernel(data),
    "utrees": lambda data: impute_with_unmasking_trees,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("imputers", nargs="+", choices=IMPUTER_FACTORIES)
    args = parser.parse_args()
    data, _ = load_data("diabetes", np.random.default_rng(0))
    for name in args.imputers:
        report = auditor.validate(IMPUTER_FACTORIES[name](data), data, ["bmi"], analyze)
        print(f"{name}\n{report}\n", flush=True)


if __name__ == "__main__":
    main()
