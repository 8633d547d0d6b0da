"""The options of one traced run."""

from dataclasses import dataclass
from pathlib import Path

from auditor.report import outputs
from auditor.source.errors import UsageError

DEFAULT_RECORD_COUNT = 6
BACKENDS = ("fork", "spawn")


@dataclass(frozen=True)
class Options:
    record_count: int = DEFAULT_RECORD_COUNT
    log_path: Path | None = None
    test_path: Path | None = None
    replay: bool = False
    outcome: str | None = None
    # With None, a process is forked wherever that is safe.
    backend: str | None = None

    def __post_init__(self) -> None:
        """Refuse bad options before the run, which may be long."""
        if self.record_count < 1:
            raise UsageError(f"the number of records must be at least 1, not {self.record_count}")
        if self.backend not in (None, *BACKENDS):
            raise UsageError(f"the backend must be one of {', '.join(BACKENDS)}, not {self.backend!r}")
        if self.log_path:
            with outputs.writing(self.log_path):
                outputs.require_replaceable(self.log_path, outputs.TRACE_LOG)
        if self.test_path:
            with outputs.writing(self.test_path):
                outputs.require_unedited(self.test_path)
