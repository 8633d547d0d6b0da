"""Reduces one replication's hidden cells of one column to sums."""

import math
from dataclasses import dataclass

import numpy as np

from auditor.validation import scores
from auditor.validation.arrays import BoolArray, FloatArray, IntArray
from auditor.validation.dataset import Dataset
from auditor.validation.features import Features, Predictors


@dataclass(frozen=True, eq=False)
class CellStatistics:
    """Sums over the hidden cells. The fields from `errors` on are in standardised features.

    Attributes:
        errors: imputed minus true value for each feature, then the same for each product of a feature
            and a predictor.
        dispersion: the squared error of the mean imputation, and its expectation (1 + 1/m)·s².
        dispersion_products: the 2 × 2 cross-products of those two.
        total_variance: (1 + 1/m)·s² for the total of the hidden cells.
        duplicate_evidence: minus the log of an upper bound on the probability of the duplicate
            imputations under proper imputation; `None` if there are no duplicates.
    """

    cell_count: int
    rank_counts: IntArray
    score: float
    baseline_score: float
    baseline_squared_error: float
    errors: FloatArray
    squared_errors: FloatArray
    dispersion: FloatArray
    dispersion_products: FloatArray
    total_variance: float
    duplicate_evidence: float | None


class ColumnEvaluator:
    """Holds what all replications share for one masked column."""

    def __init__(self, dataset: Dataset, column: int, features: Features, predictors: Predictors) -> None:
        self.column = column
        self.predictors = predictors
        self.is_categorical = column in dataset.levels
        self.feature_indices = np.flatnonzero(features.columns == column)
        observed = dataset.get_observed_values(column)
        self._baseline_scores = np.zeros(len(dataset.values))
        self._baseline_scores[dataset.observed[:, column]] = scores.compute_marginal_scores(
            observed, self.is_categorical
        )
        self._features = features

    def summarize_cells(
        self, values: FloatArray, imputed: FloatArray, mask: BoolArray, rng: np.random.Generator
    ) -> CellStatistics:
        """Compare `imputed` (imputation × row × column) with the data's `values` in the cells of `mask`."""
        rows = np.flatnonzero(mask[:, self.column])
        true_rows = values[rows]
        # Cells that are missing in the data have no true value, so they are left out on both sides.
        imputed_rows = np.where(np.isnan(true_rows), np.nan, imputed[:, rows])
        truth, draws = true_rows[:, self.column], imputed_rows[..., self.column]
        encoded = self._features.encode_rows(np.concatenate([true_rows[np.newaxis], imputed_rows]))
        own = encoded[..., self.feature_indices]
        products = own[..., np.newaxis] * (encoded @ self.predictors.weights)[..., np.newaxis, :]
        moments = np.concatenate([own, products.reshape(*own.shape[:2], -1)], axis=-1)
        errors = (moments[1:] - moments[0]).mean(axis=0)
        dispersion = _compute_dispersion(own)
        return CellStatistics(
            cell_count=len(rows),
            rank_counts=scores.count_ranks(truth, draws, rng),
            score=float(scores.compute_scores(truth, draws, self.is_categorical).sum()),
            baseline_score=float(self._baseline_scores[rows].sum()),
            baseline_squared_error=float((own[0] ** 2).sum()),
            errors=errors.sum(axis=0),
            squared_errors=(errors**2).sum(axis=0),
            dispersion=dispersion.sum(axis=1),
            dispersion_products=dispersion @ dispersion.T,
            total_variance=float(_compute_dispersion(own.sum(axis=1))[1]),
            duplicate_evidence=_measure_duplicates(truth, draws),
        )


def _compute_dispersion(values: FloatArray) -> FloatArray:
    """Return the squared error and its expectation. `values[0]` is the truth; the last axis is summed."""
    differences = values[1:] - values[0]
    expected = (1 + 1 / len(differences)) * differences.var(axis=0, ddof=1)
    return np.array([differences.mean(axis=0) ** 2, expected]).sum(axis=-1)


def _measure_duplicates(truth: FloatArray, draws: FloatArray) -> float | None:
    """The truth and two draws are exchangeable, so the truth alone differs with probability at most 1/3."""
    first_indices: dict[bytes, int] = {}
    for index, draw in enumerate(draws):
        if first_indices.setdefault(draw.tobytes(), index) != index:
            return float((draw != truth).sum() * math.log(3) - math.log(math.comb(len(draws), 2)))
    return None
