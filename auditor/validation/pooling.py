"""Rubin's rules."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri, stdtr, stdtrit

from auditor.validation.arrays import FloatArray, IntArray
from auditor.validation.errors import ValidationError
from auditor.validation.estimates import extract_estimates

# The coefficient of variation at which a standard error counts as stable.
_STD_ERROR_VARIATION = 0.05
_FRAME_COLUMNS = ("estimate", "std_error", "df", "ci_lower", "ci_upper", "fmi", "monte_carlo_error")


@dataclass(frozen=True, eq=False, repr=False)
class PooledEstimates:
    """The result of `pool`. Each array has one value for each of `terms`."""

    terms: tuple[Hashable, ...]
    imputation_count: int
    estimate: FloatArray
    within_variance: FloatArray
    between_variance: FloatArray
    complete_df: float
    confidence: float

    @property
    def total_variance(self) -> FloatArray:
        return self.within_variance + (1 + 1 / self.imputation_count) * self.between_variance

    @property
    def std_error(self) -> FloatArray:
        return np.sqrt(self.total_variance)

    @property
    def missing_variance_share(self) -> FloatArray:
        """λ, the share of the total variance that is due to missing values."""
        added = (1 + 1 / self.imputation_count) * self.between_variance
        return added / np.where(added > 0, self.total_variance, 1)

    @property
    def df(self) -> FloatArray:
        """Barnard and Rubin's degrees of freedom, which are Rubin's when `complete_df` is infinite."""
        share = self.missing_variance_share
        reciprocal = share**2 / (self.imputation_count - 1)
        with np.errstate(divide="ignore"):
            if math.isfinite(self.complete_df):
                observed_df = (self.complete_df + 1) / (self.complete_df + 3) * self.complete_df * (1 - share)
                reciprocal = reciprocal + 1 / observed_df
            return 1 / reciprocal

    @property
    def fmi(self) -> FloatArray:
        """The fraction of missing information."""
        share = self.missing_variance_share
        return share + (1 - share) * 2 / (self.df + 3)

    @property
    def ci_lower(self) -> FloatArray:
        return self.estimate - self._compute_half_width()

    @property
    def ci_upper(self) -> FloatArray:
        return self.estimate + self._compute_half_width()

    @property
    def p_value(self) -> FloatArray:
        with np.errstate(divide="ignore", invalid="ignore"):
            return 2 * stdtr(self.df, -np.abs(self.estimate) / self.std_error)

    @property
    def monte_carlo_error(self) -> FloatArray:
        return np.sqrt(self.between_variance / self.imputation_count)

    @property
    def required_imputations(self) -> IntArray:
        """The number of imputations for a stable standard error, by von Hippel's quadratic rule.

        The rule takes the upper 95% limit of λ, because few imputations estimate λ imprecisely.
        """
        margin = ndtri(0.975) * math.sqrt(2 / self.imputation_count)
        upper_share = expit(logit(self.missing_variance_share) + margin)
        counts: FloatArray = np.ceil(1 + (upper_share / _STD_ERROR_VARIATION) ** 2 / 2)
        return np.maximum(counts, 2).astype(np.intp)

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each term."""
        columns = {name: getattr(self, name) for name in (*_FRAME_COLUMNS, "p_value", "required_imputations")}
        return pd.DataFrame(columns, index=pd.Index(self.terms, name="term", tupleize_cols=False))

    def _compute_half_width(self) -> FloatArray:
        quantile = np.where(self.df > 0, stdtrit(self.df, (1 + self.confidence) / 2), np.inf)
        return quantile * self.std_error

    def __repr__(self) -> str:
        table = self.to_frame().to_string(float_format="{:.4g}".format)
        return f"Pooled over {self.imputation_count} imputed data sets\n{table}"


def pool(
    results: Iterable[Any], complete_df: float | None = None, *, confidence: float = 0.95
) -> PooledEstimates:
    """Combine the analyses of several imputed data sets by Rubin's rules.

    Args:
        results: for each imputed data set, a statsmodels result or a pair `(estimates, variances)`.
        complete_df: the residual degrees of freedom of the analysis on complete data, which select
            Barnard and Rubin's small-sample formula. `None` assumes a large sample.
        confidence: the level of the confidence intervals.
    """
    if complete_df is not None and not (isinstance(complete_df, Real) and complete_df > 0):
        raise ValidationError(f"complete_df must be a positive number or None, got {complete_df!r}")
    if not 0 < confidence < 1:
        raise ValidationError(f"confidence must be between 0 and 1, got {confidence!r}")
    if not isinstance(results, Iterable):
        raise ValidationError(
            f"results must hold one result for each imputed data set, got a single {type(results).__name__}"
        )
    extracted = [extract_estimates(result) for result in results]
    if len(extracted) < 2:
        raise ValidationError(f"pooling requires at least 2 results, got {len(extracted)}")
    aligned = [estimates.align_terms(extracted[0].terms) for estimates in extracted]
    values = np.array([estimates.values for estimates in aligned])
    return PooledEstimates(
        terms=extracted[0].terms,
        imputation_count=len(aligned),
        estimate=values.mean(axis=0),
        within_variance=np.mean([estimates.variances for estimates in aligned], axis=0),
        # Centred on the first result, so that equal estimates give exactly zero.
        between_variance=(values - values[0]).var(axis=0, ddof=1),
        complete_df=math.inf if complete_df is None else float(complete_df),
        confidence=confidence,
    )
