"""Data sets, imputers and an analysis for the benchmarks of `validate`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import statsmodels.api as sm
from sklearn.datasets import load_breast_cancer, load_diabetes

ROW_COUNT = 300
IMPUTATION_COUNT = 5
DATA_SETS = ("normal", "skewed", "missing-at-random", "diabetes", "breast-cancer", "anes96", "randhie")


def load_data(name, rng, row_count=ROW_COUNT):
    """Return a frame whose first column is the outcome, and the columns to mask."""
    if name in ("normal", "skewed", "missing-at-random"):
        return simulate_data(name, rng, row_count)
    match name:
        case "diabetes":
            frame, masked = (
                load_diabetes(as_frame=True).frame[["target", "bmi", "bp", "s5", "age"]],
                ["bmi", "s5"],
            )
        case "breast-cancer":
            names = ["worst concavity", "mean compactness", "mean radius", "mean texture", "area error"]
            frame, masked = load_breast_cancer(as_frame=True).frame[names], ["mean compactness", "area error"]
        case "anes96":
            frame = sm.datasets.anes96.load_pandas().data[["PID", "selfLR", "income", "age", "educ"]]
            masked = ["selfLR", "income"]
        case "randhie":
            frame = sm.datasets.randhie.load_pandas().data[["lpi", "fmde", "disea", "lncoins", "idp"]]
            masked = ["fmde", "disea"]
    return frame.sample(row_count, random_state=rng).reset_index(drop=True), masked


def simulate_data(name, rng, row_count):
    z = rng.normal(size=row_count)
    noise = rng.gamma(2, size=row_count) / np.sqrt(2) if name == "skewed" else rng.normal(size=row_count)
    x = 0.5 * z + noise
    frame = pd.DataFrame({"y": 0.6 * x + 0.5 * z + rng.normal(size=row_count), "x": x, "z": z})
    if name != "missing-at-random":
        return frame, ["x"]
    frame.loc[rng.random(row_count) < 1 / (1 + np.exp(1.2 - frame.y)), "x"] = np.nan
    frame.loc[rng.random(row_count) < 0.15, "z"] = np.nan
    return frame, ["x", "z"]


def analyze(frame):
    """Regress the first column on the others."""
    values = frame.to_numpy(float)
    coefficients, inverse, residuals = fit_regression(add_intercept(values[:, 1:]), values[:, 0])
    return coefficients, residuals @ residuals / (len(values) - len(coefficients)) * inverse.diagonal()


def add_intercept(values):
    return np.column_stack([np.ones(len(values)), values])


def fit_regression(design, response):
    inverse = np.linalg.inv(design.T @ design)
    coefficients = inverse @ design.T @ response
    return coefficients, inverse, response - design @ coefficients


@dataclass(frozen=True)
class ChainedImputer:
    """Chained equations by `method`: "bayes", "bootstrap" or "matching". The other fields inject faults."""

    method: str = "bayes"
    noise_scale: float = 1
    shares_seed: bool = False
    omits_outcome: bool = False

    def __call__(self, frame, rng):
        seeds = rng.integers(2**32, size=1 if self.shares_seed else IMPUTATION_COUNT)
        for seed in np.resize(seeds, IMPUTATION_COUNT):
            values = self.run_chain(frame.to_numpy(float, copy=True), np.random.default_rng(seed))
            yield pd.DataFrame(values, frame.index, frame.columns)

    def run_chain(self, values, rng):
        missing = np.isnan(values)
        incomplete = np.flatnonzero(missing.any(axis=0))
        values = np.where(missing, np.nanmean(values, axis=0), values)
        for _ in range(5 if len(incomplete) > 1 else 1):
            for column in incomplete:
                design = add_intercept(
                    np.delete(values, [column, 0] if self.omits_outcome else column, axis=1)
                )
                rows = missing[:, column]
                values[rows, column] = self.draw_values(
                    design[~rows], values[~rows, column], design[rows], rng
                )
        return values

    def draw_values(self, design, response, target_design, rng):
        if self.method == "bootstrap":
            rows = rng.integers(len(response), size=len(response))
            coefficients, _, residuals = fit_regression(design[rows], response[rows])
            return target_design @ coefficients + rng.choice(residuals, len(target_design))
        coefficients, inverse, residuals = fit_regression(design, response)
        sigma = np.sqrt(residuals @ residuals / rng.chisquare(len(response) - len(coefficients)))
        drawn = coefficients + sigma * np.linalg.cholesky(inverse) @ rng.normal(size=len(coefficients))
        if self.method == "matching":
            distances = np.abs((target_design @ drawn)[:, np.newaxis] - design @ coefficients)
            donors = np.argpartition(distances, 5)[:, :5]
            return response[donors[np.arange(len(donors)), rng.integers(5, size=len(donors))]]
        return target_design @ drawn + self.noise_scale * sigma * rng.normal(size=len(target_design))


PROPER_IMPUTERS = {method: ChainedImputer(method) for method in ("bayes", "bootstrap", "matching")}
FAULTY_IMPUTERS = {
    "no noise": ChainedImputer(noise_scale=0),
    "noise halved": ChainedImputer(noise_scale=0.5),
    "noise doubled": ChainedImputer(noise_scale=2),
    "one seed": ChainedImputer(shares_seed=True),
    "outcome omitted": ChainedImputer(omits_outcome=True),
}
