"""What `trace` returns."""

from dataclasses import dataclass, field
from typing import Any

from auditor.findings import Finding, Report
from auditor.report.excerpts import SourceReader
from auditor.tracer.rendering import render_json, render_text
from auditor.tracer.summaries import ImputationSummary, UpdateSummary

INCOMPLETE = 3


@dataclass(repr=False)
class TraceReport:
    report: Report
    reader: SourceReader | None = None
    updates: list[UpdateSummary] = field(default_factory=list)
    imputations: list[ImputationSummary] = field(default_factory=list)
    outcome: list[str] = field(default_factory=list)
    # What the traced function returned.
    value: Any = None

    @property
    def findings(self) -> list[Finding]:
        return self.report.findings

    @property
    def status(self) -> int:
        """0 if all was checked, 1 for a fault, 2 for a failed run, and 3 if the check is incomplete."""
        return self.report.get_exit_status() or (0 if self.report.is_complete else INCOMPLETE)

    def assert_ok(self) -> None:
        """Raise `AssertionError` unless `status` is 0."""
        __tracebackhide__ = True
        if self.status:
            raise AssertionError(repr(self))

    def to_json(self) -> str:
        return render_json(self.report, self.updates, self.imputations, self.outcome)

    def to_text(self, *, color: bool = False, width: int = 110) -> str:
        return render_text(
            self.report, self.reader, self.updates, self.imputations, self.outcome, color=color, width=width
        )

    def __repr__(self) -> str:
        return self.to_text()
