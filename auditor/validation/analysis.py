"""Runs `analyze` before and after masking."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from auditor.validation.adapters import Imputer
from auditor.validation.arrays import BoolArray, FloatArray
from auditor.validation.dataset import Dataset
from auditor.validation.errors import AnalysisError, wrap_user_errors
from auditor.validation.estimates import Estimates, extract_estimates
from auditor.validation.imputation import Imputations, run_imputer
from auditor.validation.seeding import Stream, create_generator, seed_global_generators

type Analyze = Callable[[pd.DataFrame], Any]

# A change in an estimate below this multiple of its standard error is rounding error.
NEGLIGIBLE_CHANGE = 1e-6


@dataclass(frozen=True, eq=False)
class TermStatistics:
    """For each term, the pooled estimate minus the estimate before masking, and its variance (1 + 1/m)·B."""

    differences: FloatArray
    variances: FloatArray


@dataclass(frozen=True, eq=False)
class Analysis:
    """`references` are complete versions of the data before masking, and `estimates` their analyses."""

    analyze: Analyze
    references: list[pd.DataFrame]
    estimates: list[Estimates]

    @property
    def terms(self) -> tuple[Hashable, ...]:
        return self.estimates[0].terms

    @property
    def reference_values(self) -> FloatArray:
        values: FloatArray = np.mean([estimates.values for estimates in self.estimates], axis=0)
        return values

    @property
    def std_errors(self) -> FloatArray:
        """The complete-data standard errors, which are the unit of bias."""
        variances: FloatArray = np.mean([estimates.variances for estimates in self.estimates], axis=0)
        return np.sqrt(variances)

    def compare_estimates(
        self, dataset: Dataset, imputations: Imputations, mask: BoolArray, replication: int
    ) -> TermStatistics:
        """Analyse a reference in which the rows with a hidden cell are replaced by their imputations.

        The other rows are equal on both sides, so cells that were missing before masking add no variance.
        """
        index = replication % len(self.references)
        reference = self.references[index]
        is_replaced = mask.any(axis=1)
        is_variable = (mask | ~dataset.observed).any(axis=0)
        constant = set(dataset.frame.columns[~is_variable])
        variable = [name for name in reference.columns if name not in constant]
        if reference.columns.equals(dataset.frame.columns) and (reference.dtypes == np.float64).all():
            # One array operation is several times faster than replacing each column of each frame.
            stacked = np.where(np.outer(is_replaced, is_variable), imputations.values, reference.to_numpy())
            frames = [pd.DataFrame(matrix, reference.index, reference.columns) for matrix in stacked]
        else:
            frames = [_replace_rows(reference, item, variable, is_replaced) for item in imputations.frames]
        values = [_run_analysis(self.analyze, frame).align_terms(self.terms).values for frame in frames]
        differences = np.array(values) - self.estimates[index].values
        variances = (1 + 1 / len(values)) * differences.var(axis=0, ddof=1)
        return TermStatistics(differences.mean(axis=0), variances)

    def find_relevant_columns(self, dataset: Dataset, seed: int) -> list[int]:
        """Return the columns whose association with the others affects an estimate, by permuting each."""
        reference, expected = self.references[0], self.estimates[0]
        order = create_generator(seed, Stream.PERMUTATION).permutation(len(reference))

        def affects_estimates(name: Hashable) -> bool:
            frame = reference.copy()
            frame[name] = reference[name].take(order).set_axis(reference.index)
            try:
                values = _run_analysis(self.analyze, frame).align_terms(self.terms).values
            except AnalysisError:
                return True
            return bool((np.abs(values - expected.values) > NEGLIGIBLE_CHANGE * self.std_errors).any())

        with seed_global_generators(seed, Stream.PERMUTATION):
            return [index for index, name in enumerate(dataset.frame.columns) if affects_estimates(name)]


def build_analysis(analyze: Analyze, imputer: Imputer, dataset: Dataset, seed: int) -> Analysis:
    """Analyse the data before masking. Incomplete data are imputed for this, in one call of `imputer`."""
    references = [dataset.frame]
    if not dataset.observed.all():
        imputations = run_imputer(imputer, dataset, np.zeros_like(dataset.observed), seed, Stream.REFERENCE)
        references = [_restore_dtypes(frame, dataset) for frame in imputations.frames]
    with seed_global_generators(seed, Stream.REFERENCE, 1):
        estimates = [_run_analysis(analyze, frame.copy()) for frame in references]
    analysis = Analysis(analyze, references, [item.align_terms(estimates[0].terms) for item in estimates])
    if not analysis.std_errors.all():
        term = analysis.terms[analysis.std_errors.argmin()]
        raise AnalysisError(
            f"analyze gives term {term!r} a variance of 0; bias is measured in standard errors"
        )
    return analysis


def _run_analysis(analyze: Analyze, frame: pd.DataFrame) -> Estimates:
    with wrap_user_errors(AnalysisError, "analyze"):
        return extract_estimates(analyze(frame))


def _restore_dtypes(imputed: pd.DataFrame, dataset: Dataset) -> pd.DataFrame:
    """Undo an imputer's conversion of complete and categorical columns, which term names depend on."""
    for column, (name, series) in enumerate(dataset.frame.items()):
        if not series.hasnans:
            imputed[name] = series
        elif column in dataset.levels:
            imputed[name] = imputed[name].astype(series.dtype)
    return imputed


def _replace_rows(
    reference: pd.DataFrame, imputed: pd.DataFrame, names: list[Any], is_replaced: BoolArray
) -> pd.DataFrame:
    frame = reference.copy()
    for name in names:
        if name not in imputed.columns:
            raise AnalysisError(f"only some of the imputed data sets have the column {name!r}")
        current, replacement = reference[name], imputed[name]
        if current.dtype.kind in "fiu":
            frame[name] = np.where(is_replaced, replacement.to_numpy(float), current.to_numpy(float))
        else:
            frame[name] = current.mask(is_replaced, replacement.astype(current.dtype).array)
    return frame
