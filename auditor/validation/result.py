"""The outcome of a validation, as plain data."""

from dataclasses import dataclass

from auditor.validation.summaries import ColumnSummary, TermSummary
from auditor.validation.verdict import Failure, Verdict


@dataclass(frozen=True, repr=False)
class ValidationResult:
    """Aggregates only, never rows.

    `detectable_errors` maps each check to the smallest error that it would find with 80% probability.
    """

    verdict: Verdict
    failures: tuple[Failure, ...]
    inconclusive_reasons: tuple[str, ...]
    detectable_errors: dict[str, float]
    columns: dict[str, ColumnSummary]
    terms: dict[str, TermSummary]
    notes: tuple[str, ...]
    replications: int
    replication_limit: int
    imputation_count: int
    row_count: int
    fraction: float
    depends_on: tuple[str, ...]
    seed: int

    @property
    def causes(self) -> list[str]:
        """The distinct causes of the failures. It is empty unless the verdict is "fail"."""
        return list(dict.fromkeys(cause for failure in self.failures for cause in failure.causes))

    @property
    def ok(self) -> bool:
        return self.verdict == "pass"
