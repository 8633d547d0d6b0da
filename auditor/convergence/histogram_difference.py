"""Decomposes the difference between imputed and observed histograms into shared and chain-specific parts."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np
from scipy.special import chdtri

from auditor.convergence.run import FloatArray, IntArray

# Histograms are close if their total variation distance is below this.
_NEGLIGIBLE_DISTANCE = 0.05
# One chain dominates if its distance is this multiple of every other chain's.
_DOMINANCE_RATIO = 2


class Pattern(StrEnum):
    CLOSE = "close"
    SHARED = "shared"
    OPPOSING = "opposing"
    ONE_CHAIN = "one chain"


@dataclass(frozen=True, eq=False)
class HistogramDifference:
    """Counts by bin. `imputed` is chain × bin, summed over `iterations` iterations."""

    bins: tuple[str, ...]
    chains: tuple[str, ...]
    observed: IntArray
    imputed: IntArray
    iterations: int = 1

    @property
    def observed_shares(self) -> FloatArray:
        return np.asarray(self.observed / self.observed.sum())

    @property
    def imputed_shares(self) -> FloatArray:
        return np.asarray(self.imputed / self.imputed.sum(axis=1, keepdims=True))

    @property
    def cell_counts(self) -> FloatArray:
        """The number of cells that each chain imputes in one iteration."""
        return np.asarray(self.imputed.sum(axis=1) / self.iterations)

    @cached_property
    def differences(self) -> FloatArray:
        return self.imputed_shares - self.observed_shares

    @property
    def mean_difference(self) -> FloatArray:
        return np.asarray(self.differences.mean(axis=0))

    @property
    def shared_part(self) -> FloatArray:
        """The squared mean difference by bin. With `chain_part` it sums to the mean squared difference."""
        return self.mean_difference**2

    @property
    def chain_part(self) -> FloatArray:
        return np.asarray(self.differences.var(axis=0))

    @property
    def pattern(self) -> Pattern:
        *others, largest = np.sort(self._total_variation_distances)
        if largest < _NEGLIGIBLE_DISTANCE:
            return Pattern.CLOSE
        if others and largest > _DOMINANCE_RATIO * others[-1]:
            return Pattern.ONE_CHAIN
        return Pattern.SHARED if self.shared_part.sum() >= self.chain_part.sum() else Pattern.OPPOSING

    @property
    def within_chance(self) -> bool:
        """Whether sampling noise explains the difference. This selects wording, and never a verdict.

        The chains' mean chi-squared statistic must be below its 90% quantile, and the largest below its 99.9%
        quantile, which allows for 100 chains.
        """
        counts = self.observed + self.imputed.mean(axis=0) / self.iterations
        is_nonempty = counts > 0
        variances = (
            counts[is_nonempty]
            / counts.sum()
            * (1 / self.observed.sum() + 1 / self.cell_counts[:, np.newaxis])
        )
        chi_squared = (self.differences[:, is_nonempty] ** 2 / variances).sum(axis=1)
        degrees_of_freedom = max(is_nonempty.sum() - 1, 1)
        return bool(
            chi_squared.mean() < chdtri(degrees_of_freedom, 0.1)
            and chi_squared.max() < chdtri(degrees_of_freedom, 0.001)
        )

    @property
    def description(self) -> str:
        match self.pattern:
            case Pattern.CLOSE:
                return "Imputed and observed values are spread alike."
            case Pattern.SHARED:
                subject = "The chains share a gap" if len(self.chains) > 1 else "There is a gap"
                detail = self._describe_largest_difference(self.imputed_shares.mean(axis=0))
            case Pattern.ONE_CHAIN:
                chain = self._total_variation_distances.argmax()
                subject = f"Chain {self.chains[chain]} drives the gap"
                detail = self._describe_largest_difference(self.imputed_shares[chain])
            case Pattern.OPPOSING:
                bin_index = self.chain_part.argmax()
                shares = self.imputed_shares[:, bin_index]
                subject = "The chains depart in opposing ways"
                detail = self._describe_bin(bin_index, f"{shares.min():.0%} to {shares.max():.0%}")
        return f"{subject}: {detail}." + " Samples this small often differ as much." * self.within_chance

    @property
    def _total_variation_distances(self) -> FloatArray:
        return np.asarray(np.abs(self.differences).sum(axis=1) / 2)

    def _describe_largest_difference(self, shares: FloatArray) -> str:
        bin_index = np.abs(shares - self.observed_shares).argmax()
        return self._describe_bin(bin_index, f"{shares[bin_index]:.0%}")

    def _describe_bin(self, bin_index: np.intp, imputed: str) -> str:
        observed = self.observed_shares[bin_index]
        return (
            f"'{self.bins[bin_index]}' holds {imputed} of imputed values and {observed:.0%} of observed ones"
        )
