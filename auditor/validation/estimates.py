"""Extracts estimates and variances from the results of an analysis."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from auditor.validation.arrays import FloatArray
from auditor.validation.errors import AnalysisError


@dataclass(frozen=True, eq=False)
class Estimates:
    terms: tuple[Hashable, ...]
    values: FloatArray
    variances: FloatArray

    def align_terms(self, terms: tuple[Hashable, ...]) -> Estimates:
        """Return the same estimates in the order of `terms`."""
        if terms == self.terms:
            return self
        order = _match_terms(self.terms, terms, "the results")
        return Estimates(terms, self.values[order], self.variances[order])


def extract_estimates(result: Any) -> Estimates:
    """Read a statsmodels result or a pair `(estimates, variances)`."""
    if hasattr(result, "params") and hasattr(result, "bse"):
        estimates, variances = _flatten_equations(result.params), _flatten_equations(result.bse) ** 2
    elif isinstance(result, tuple | list) and len(result) == 2:
        estimates, variances = result
    else:
        raise AnalysisError(
            f"expected a statsmodels result or a pair (estimates, variances), got {type(result).__name__}"
        )
    labels, values = _convert_vector(estimates, "estimates")
    variance_labels, variance_values = _convert_vector(variances, "variances")
    if len(values) != len(variance_values):
        raise AnalysisError(f"a result has {len(values)} estimates but {len(variance_values)} variances")
    terms = labels or variance_labels or tuple(range(len(values)))
    if len(set(terms)) < len(terms):
        raise AnalysisError(f"a result has duplicate terms: {list(terms)}")
    if variance_labels and variance_labels != terms:
        variance_values = variance_values[_match_terms(variance_labels, terms, "estimates and variances")]
    is_valid = np.isfinite(values) & np.isfinite(variance_values) & (variance_values >= 0)
    if not is_valid.all():
        index = int(is_valid.argmin())
        raise AnalysisError(
            f"term {terms[index]!r} has estimate {values[index]} and variance {variance_values[index]}: "
            "both must be finite, and the variance must not be negative"
        )
    return Estimates(terms, values, variance_values)


def _flatten_equations(values: Any) -> Any:
    """Flatten the term × equation table of a multinomial model to one vector."""
    if isinstance(values, pd.DataFrame):
        labels = [f"{term}[{equation}]" for term in values.index for equation in values.columns]
        return pd.Series(values.to_numpy().ravel(), labels)
    return values if isinstance(values, pd.Series) else np.ravel(values)


def _convert_vector(source: Any, role: str) -> tuple[tuple[Hashable, ...], FloatArray]:
    """Return the labels, if any, and the values. A covariance matrix is reduced to its diagonal."""
    labels: tuple[Hashable, ...] = ()
    if isinstance(source, Mapping):
        labels, source = tuple(source), list(source.values())
    elif isinstance(source, pd.Series | pd.DataFrame):
        labels = tuple(source.index)
    try:
        values = np.array(source, dtype=float, ndmin=1)
    except (TypeError, ValueError) as error:
        raise AnalysisError(f"the {role} are not numeric: {error}") from error
    if role == "variances" and values.shape == (len(values), len(values)):
        values = values.diagonal()
    if values.ndim != 1 or not values.size:
        raise AnalysisError(f"the {role} have shape {values.shape}; expected one value for each term")
    return labels, values


def _match_terms(actual: Sequence[Hashable], expected: Sequence[Hashable], subject: str) -> list[int]:
    if differing := set(actual) ^ set(expected):
        raise AnalysisError(f"{subject} differ in their terms: {sorted(map(str, differing))}")
    indices = {term: index for index, term in enumerate(actual)}
    return [indices[term] for term in expected]
