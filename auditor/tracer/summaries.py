"""What the worker process returns. It is plain data, and only the log holds values of the user's data."""

from dataclasses import dataclass, field
from typing import Any

from auditor.findings import Note, Severity, Span


@dataclass(frozen=True)
class Evidence:
    """A fault that an experiment showed, before its rule puts it into words."""

    code: str
    severity: Severity
    span: Span
    message: str
    subject: str
    related: tuple[Note, ...]


@dataclass(frozen=True)
class Replay:
    """The verdict on one update's own target."""

    verdict: str
    summary: str
    method: str
    causes: tuple[str, ...] = ()


@dataclass
class UpdateSummary:
    """An accept test or a weighted draw. The counts are those of the observed iterations."""

    span: Span
    kind: str
    subject: str
    checks: list[str]
    replay: Replay | None
    decisions: int = 0
    accepted: int = 0
    passes: int = 0
    watched_passes: int = 0
    # The first log entry of each logged record, without its values, and the label of its group.
    first_entries: list[tuple[dict[str, Any], str]] = field(default_factory=list)

    @property
    def acceptance_rate(self) -> float:
        return self.accepted / max(self.decisions, 1)


@dataclass(frozen=True)
class ImputationSummary:
    """A column that is imputed with neither weights nor an accept test."""

    span: Span
    kind: str
    subject: str
    checks: list[str]
    is_random: bool
    passes: int
    changes: int
    has_gaps: bool


@dataclass
class WorkerResult:
    evidence: list[Evidence] = field(default_factory=list)
    not_understood: list[Note] = field(default_factory=list)
    updates: list[UpdateSummary] = field(default_factory=list)
    imputations: list[ImputationSummary] = field(default_factory=list)
    outcome: list[str] = field(default_factory=list)
    log_entries: list[dict[str, Any]] = field(default_factory=list)
    # The file name and the first line of each draw that a re-execution reached.
    reached_draws: set[tuple[str, int]] = field(default_factory=set)
    # Why the re-execution may have missed a draw of the real run.
    divergence: str = ""
    has_failed: bool = False
