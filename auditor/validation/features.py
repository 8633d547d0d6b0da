"""Standardised numeric features of the columns, on which the moment checks are defined."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from auditor.validation.arrays import FloatArray, IntArray
from auditor.validation.dataset import Dataset

_MAX_LEVELS = 10
_MIN_LEVEL_COUNT = 5
_MAX_PREDICTORS = 10
# Keeps the covariance matrix invertible when columns are collinear or outnumber the rows.
_RIDGE = 0.05


@dataclass(frozen=True, eq=False)
class Features:
    """One feature for a numeric column, and one indicator for each frequent level of a categorical one.

    `levels` is NaN for a numeric feature. The features of one column have a total variance of 1.
    """

    columns: IntArray
    levels: FloatArray
    centers: FloatArray
    scales: FloatArray

    def encode_rows(self, values: FloatArray) -> FloatArray:
        """Map the last axis of `values` from columns to features. A missing value becomes 0, the mean."""
        selected = values[..., self.columns]
        raw = np.where(np.isnan(self.levels), selected, selected == self.levels)
        return np.where(np.isnan(selected), 0, (raw - self.centers) / self.scales)


@dataclass(frozen=True, eq=False)
class Predictors:
    """The other columns, each adjusted for the rest, with which a masked column's association is checked.

    `weights` is feature × predictor and gives predictors of variance 1. `candidate_count` is the
    number from which they were selected, which the multiplicity correction uses.
    """

    columns: IntArray
    weights: FloatArray
    candidate_count: int


def build_features(dataset: Dataset) -> Features:
    entries = [
        (column, *feature)
        for column in range(dataset.values.shape[1])
        for feature in _describe_features(dataset, column)
    ]
    columns, levels, centers, scales = np.array(entries).T
    return Features(columns.astype(np.intp), levels, centers, scales)


def _describe_features(dataset: Dataset, column: int) -> list[tuple[float, float, float]]:
    values = dataset.get_observed_values(column)
    if not values.size or values.min() == values.max():
        return []
    if column not in dataset.levels:
        return [(np.nan, float(values.mean()), float(values.std()))]
    counts = np.bincount(values.astype(np.intp))
    levels = np.argsort(-counts, kind="stable")[: 1 if np.count_nonzero(counts) == 2 else _MAX_LEVELS]
    frequent = levels[counts[levels] >= _MIN_LEVEL_COUNT]
    if not frequent.size and column in dataset.masked_columns:
        frequent = levels[:1]
    shares = counts[frequent] / len(values)
    scale = float(np.sqrt((shares * (1 - shares)).sum()))
    return [(float(level), float(share), scale) for level, share in zip(frequent, shares, strict=True)]


def select_predictors(
    dataset: Dataset, features: Features, relevant_columns: Collection[int]
) -> dict[int, Predictors]:
    """Return, for each masked column, the predictors that have the largest partial association with it.

    Only associations between two of `relevant_columns` are checked.
    """
    relevant = np.flatnonzero(np.isin(features.columns, list(relevant_columns)))
    encoded = features.encode_rows(dataset.values)[:, relevant]
    covariance = encoded.T @ encoded / len(encoded)
    precision = np.linalg.inv(covariance + _RIDGE * np.eye(len(relevant)))
    result = {}
    for column in dataset.masked_columns:
        is_own = features.columns[relevant] == column
        # The Schur complement is the precision matrix of the other features. Its columns give residuals.
        own_rows = precision[is_own]
        residuals = precision - own_rows.T @ np.linalg.solve(own_rows[:, is_own], own_rows)
        candidates = np.flatnonzero(~is_own & is_own.any())
        residuals = residuals[:, candidates]
        products = covariance @ residuals
        deviations = np.sqrt((residuals * products).sum(axis=0))
        strengths = np.abs(products[is_own] / deviations).max(axis=0, initial=0)
        strongest = np.argsort(-strengths, kind="stable")[:_MAX_PREDICTORS]
        weights = np.zeros((len(features.columns), len(strongest)))
        weights[relevant] = (residuals / deviations)[:, strongest]
        result[column] = Predictors(
            features.columns[relevant[candidates[strongest]]], weights, len(candidates)
        )
    return result
