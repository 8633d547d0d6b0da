"""Imputers on synthetic data, for measuring `diagnose`. Each takes a seed and returns a Recorder."""

import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
lazy import miceforest
lazy from sklearn.impute import IterativeImputer
lazy from statsmodels.imputation.mice import MICEData

from auditor.convergence import adapters
from auditor.convergence.recorder import Recorder

CHAIN_COUNT = 5
ITERATION_COUNT = 20


def generate_survey_data(rng: np.random.Generator) -> pd.DataFrame:
    """Four correlated columns, one skewed, of which three lack 5 to 40% of their values."""
    row_count = int(rng.integers(60, 400))
    correlation = rng.uniform(0.1, 0.7)
    values = rng.multivariate_normal(np.zeros(4), correlation + (1 - correlation) * np.eye(4), row_count)
    frame = pd.DataFrame(values, columns=["a", "b", "c", "d"]).assign(d=lambda data: np.exp(data.d / 2))
    for name in "bcd":
        frame.loc[rng.random(row_count) < rng.uniform(0.1, 0.8) / (1 + np.exp(-frame.a)), name] = np.nan
    return frame


def run_statsmodels(seed: int) -> Recorder:
    imputer = MICEData(generate_survey_data(np.random.default_rng(seed)))
    return adapters.record_imputers(
        [imputer], adapters.RunSettings(chains=CHAIN_COUNT, iterations=ITERATION_COUNT, seed=seed)
    )


def run_sklearn(seed: int) -> Recorder:
    imputer = IterativeImputer(sample_posterior=True, skip_complete=True)
    return adapters.record_imputers(
        [imputer],
        adapters.RunSettings(
            generate_survey_data(np.random.default_rng(seed)), CHAIN_COUNT, ITERATION_COUNT, seed
        ),
    )


def run_miceforest(seed: int) -> Recorder:
    with warnings.catch_warnings(action="ignore"):
        data = generate_survey_data(np.random.default_rng(seed))
        kernel = miceforest.ImputationKernel(data, num_datasets=CHAIN_COUNT, random_state=seed)
        kernel.mice(ITERATION_COUNT, num_iterations=16, num_threads=1)
    return adapters.record_imputers([kernel], adapters.RunSettings())


def generate_body_measurements(rng: np.random.Generator, row_count: int = 400) -> pd.DataFrame:
    """Adults with a passive BMI. A tenth lack height, a tenth weight, and a tenth both."""
    age = rng.uniform(20, 70, row_count)
    hgt = rng.normal(178 - age / 8, 8)
    wgt = rng.lognormal(np.log(22 + age / 12), 0.12) * (hgt / 100) ** 2
    frame = pd.DataFrame({"age": age, "hgt": hgt, "wgt": wgt, "waist": rng.normal(50 + wgt / 2, 8)}).round(1)
    pattern = rng.integers(10, size=row_count)
    frame.loc[np.isin(pattern, (0, 2)), "hgt"] = np.nan
    frame.loc[np.isin(pattern, (1, 2)), "wgt"] = np.nan
    frame.loc[rng.random(row_count) < 0.2, "waist"] = np.nan
    return frame.assign(bmi=frame.wgt / (frame.hgt / 100) ** 2)


def run_passive_imputation(seed: int, *, feedback: bool, matching: bool) -> Recorder:
    """Hand-written chained equations. With `feedback`, BMI predicts its own sources."""
    rng = np.random.default_rng(seed)
    incomplete = generate_body_measurements(rng)
    missing = incomplete.isna().to_numpy()
    _, hgt, wgt, waist, bmi = range(5)
    recorder = Recorder(incomplete)
    for chain in range(1, CHAIN_COUNT + 1):
        data = incomplete.to_numpy(copy=True)
        for column, missing_rows in enumerate(missing.T):
            data[missing_rows, column] = rng.choice(data[~missing_rows, column], missing_rows.sum())
        for _ in range(ITERATION_COUNT):
            for column in (hgt, wgt, waist):
                excluded_columns = [column] if feedback or column == waist else [column, bmi]
                design = np.column_stack([np.ones(len(data)), np.delete(data, excluded_columns, axis=1)])
                missing_rows = missing[:, column]
                data[missing_rows, column] = _draw_imputations(
                    design[~missing_rows], data[~missing_rows, column], design[missing_rows], rng, matching
                )
                if column == wgt:
                    data[:, bmi] = data[:, wgt] / (data[:, hgt] / 100) ** 2
            recorder.record(data, chain=chain)
    return recorder


def _draw_imputations(
    observed_design: np.ndarray,
    response: np.ndarray,
    missing_design: np.ndarray,
    rng: np.random.Generator,
    matching: bool,
) -> np.ndarray:
    """Bayesian linear regression, with normal noise or one of five donors."""
    q_factor, r_factor = np.linalg.qr(observed_design)
    coefficients = np.linalg.solve(r_factor, q_factor.T @ response)
    sigma = np.sqrt(
        np.sum((response - observed_design @ coefficients) ** 2)
        / rng.chisquare(len(observed_design) - len(coefficients))
    )
    predicted = missing_design @ (
        coefficients + sigma * np.linalg.solve(r_factor, rng.standard_normal(len(coefficients)))
    )
    if not matching:
        return np.asarray(rng.normal(predicted, sigma))
    donors = np.argpartition(np.abs(predicted[:, np.newaxis] - observed_design @ coefficients), 5, axis=1)
    return np.asarray(
        response[donors[np.arange(len(missing_design)), rng.integers(5, size=len(missing_design))]]
    )


def run_mixed_types(seed: int) -> Recorder:
    """Matching on 25 to 500 rows of up to 12 columns: skewed, binary, ordinal, some nearly complete."""
    rng = np.random.default_rng(seed)
    row_count = int(rng.choice([25, 100, 500]))
    column_count = int(rng.integers(3, 5 if row_count == 25 else 13))
    loadings = rng.uniform(0.2, 0.95, column_count)
    latent = rng.normal(size=(row_count, 1)) * loadings + rng.normal(
        size=(row_count, column_count)
    ) * np.sqrt(1 - loadings**2)
    transforms = [lambda x: x, np.exp, lambda x: 1.0 * (x > 0.5), lambda x: np.clip(np.round(x), -2, 2)]
    incomplete = np.column_stack([transforms[rng.integers(len(transforms))](column) for column in latent.T])
    missing = rng.random((row_count, column_count)) < rng.choice([0.01, 0.1, 0.3, 0.4], column_count)
    missing[0, 0] = True
    incomplete[missing] = np.nan
    recorder = Recorder(incomplete)
    for chain in range(1, CHAIN_COUNT + 1):
        data = incomplete.copy()
        for column, missing_rows in enumerate(missing.T):
            data[missing_rows, column] = rng.choice(data[~missing_rows, column], missing_rows.sum())
        for _ in range(ITERATION_COUNT):
            for column in np.flatnonzero(missing.any(axis=0)):
                # The jitter keeps a rare category from making the design singular, and breaks ties.
                predictors = np.delete(data, column, axis=1) + rng.normal(
                    0, 0.01, (row_count, column_count - 1)
                )
                design, missing_rows = np.column_stack([np.ones(row_count), predictors]), missing[:, column]
                data[missing_rows, column] = _draw_imputations(
                    design[~missing_rows], data[~missing_rows, column], design[missing_rows], rng, True
                )
            recorder.record(data, chain=chain)
    return recorder


LIBRARIES: dict[str, Callable[[int], Recorder]] = {
    "statsmodels": run_statsmodels,
    "scikit-learn": run_sklearn,
    "miceforest": run_miceforest,
}
HAND_WRITTEN: dict[str, Callable[[int], Recorder]] = {
    "passive-normal": partial(run_passive_imputation, feedback=False, matching=False),
    "passive-matching": partial(run_passive_imputation, feedback=False, matching=True),
    "mixed-types": run_mixed_types,
}
FEEDBACK: dict[str, Callable[[int], Recorder]] = {
    "feedback-normal": partial(run_passive_imputation, feedback=True, matching=False),
    "feedback-matching": partial(run_passive_imputation, feedback=True, matching=True),
}
