"""The findings and reports that `check` and `trace` share."""

from dataclasses import dataclass, field
from typing import Literal

Severity = Literal["error", "warning"]


@dataclass(frozen=True)
class Span:
    """A source range. Lines, columns and notebook cells count from 1; `end_column` is exclusive."""

    path: str
    cell: int | None
    line: int
    column: int
    end_line: int
    end_column: int

    @property
    def sort_key(self) -> tuple[str, int, int, int, int, int]:
        return self.path, self.cell or 0, self.line, self.column, self.end_line, self.end_column


@dataclass(frozen=True)
class Note:
    """A message about a source range: evidence for a finding, or code that was not understood."""

    span: Span
    message: str


@dataclass(frozen=True)
class Edit:
    """Part of a patch: `code` replaces the expression at `span`, or is inserted after its statement."""

    span: Span
    action: Literal["replace", "insert-after"]
    code: str


@dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    message: str
    span: Span
    related: tuple[Note, ...] = ()
    consequence: str = ""
    advice: str = ""
    patch: tuple[Edit, ...] = ()
    # The variables or models concerned, if `span` has several. Each is a separate fault.
    subjects: tuple[str, ...] = ()
    # An identifier that is independent of line numbers. `check` sets it; rules leave it empty.
    fingerprint: str = ""


@dataclass(frozen=True)
class Failure:
    """A file that could not be read, parsed or run."""

    path: str
    message: str


@dataclass
class Report:
    findings: list[Finding] = field(default_factory=list)
    not_understood: list[Note] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    # The number of checked items by singular noun: {"file": 3, "update": 2}.
    checked: dict[str, int] = field(default_factory=dict)
    unused_suppressions: list[Note] = field(default_factory=list)
    # The number of items omitted on request, by reason: {"suppressed": 2}.
    left_out: dict[str, int] = field(default_factory=dict)

    @property
    def is_empty(self) -> bool:
        return not (self.findings or self.not_understood or self.failures or self.unused_suppressions)

    @property
    def is_complete(self) -> bool:
        """Whether something was checked, and nothing failed or was not understood."""
        return any(self.checked.values()) and not (self.not_understood or self.failures)

    def get_exit_status(self, *, strict: bool = False) -> int:
        """Return 2 for a failure and 1 for an error or, if `strict`, for a warning or incomplete check."""
        if self.failures:
            return 2
        if strict:
            return int(bool(self.findings) or not self.is_complete)
        return int(any(finding.severity == "error" for finding in self.findings))
