"""Simulated data and small imputers."""

import numpy as np
import pandas as pd
import pytest


def _fit_regression(predictors, response):
    design = np.column_stack([np.ones(len(predictors)), predictors])
    inverse = np.linalg.inv(design.T @ design)
    coefficients = inverse @ design.T @ response
    return coefficients, inverse, np.sum((response - design @ coefficients) ** 2)


@pytest.fixture
def make_data():
    def simulate_data(row_count=300, seed=0, missing_share=0.0):
        rng = np.random.default_rng(seed)
        z = rng.normal(size=row_count)
        x = 0.5 * z + rng.normal(size=row_count)
        y = 0.8 * x + 0.5 * z + rng.normal(size=row_count)
        is_missing = rng.random(row_count) < 2 * missing_share / (1 + np.exp(-y))
        return pd.DataFrame({"x": np.where(is_missing, np.nan, x), "y": y, "z": z})

    return simulate_data


@pytest.fixture
def data(make_data):
    return make_data(missing_share=0.25)


@pytest.fixture
def make_imputer():
    """Bayesian linear regression of `x` on `predictors`, which is proper with the default arguments."""

    def build_imputer(
        noise_scale=1.0, predictors=("y", "z"), shift=0.0, seeds=None, shares_noise=False, count=5
    ):
        def impute(frame, rng):
            x, others = frame["x"].to_numpy(float), frame[list(predictors)].to_numpy(float)
            missing = np.isnan(x)
            coefficients, inverse, residual_sum = _fit_regression(others[~missing], x[~missing])
            for generator in map(np.random.default_rng, seeds or [rng] * count):
                sigma = np.sqrt(residual_sum / generator.chisquare((~missing).sum() - len(coefficients)))
                drawn = coefficients + sigma * np.linalg.cholesky(inverse) @ generator.normal(
                    size=len(inverse)
                )
                noise = noise_scale * sigma * generator.normal(size=1 if shares_noise else len(x))
                yield frame.assign(x=np.where(missing, drawn[0] + others @ drawn[1:] + noise + shift, x))

        return impute

    return build_imputer


@pytest.fixture
def impute(make_imputer):
    return make_imputer()


@pytest.fixture
def analyze():
    def regress_outcome(frame):
        coefficients, inverse, residual_sum = _fit_regression(
            frame[["x", "z"]].to_numpy(), frame["y"].to_numpy()
        )
        return pd.Series(coefficients, ["intercept", "x", "z"]), residual_sum / (len(frame) - 3) * inverse

    return regress_outcome
