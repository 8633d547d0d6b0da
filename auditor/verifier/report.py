"""The public report: a `VerifyResult` with its text, HTML and JSON views."""

from typing import Any

from auditor.verifier.result import VerifyResult

# Lazy, so that a passing test never loads rich.
lazy from auditor.verifier.rendering import (
    build_dict,
    build_renderable,
    render_html,
    render_json,
    render_text,
)


class VerifyReport(VerifyResult):
    def assert_ok(self) -> None:
        """Raise `AssertionError`, with the report as its message, unless the verdict is "pass"."""
        __tracebackhide__ = True
        if self.verdict != "pass":
            raise AssertionError(str(self))

    def to_dict(self) -> dict[str, Any]:
        return build_dict(self)

    def to_json(self) -> str:
        return render_json(self)

    def __repr__(self) -> str:
        return render_text(self)

    def __rich__(self) -> Any:
        return build_renderable(self)

    def _repr_html_(self) -> str:
        return render_html(self)
