"""What `auditor.validate` returns."""

import os
from pathlib import Path
from typing import Any

from auditor.validation.result import ValidationResult
lazy from auditor.report.outputs import VALIDATION_PAGE, open_output
lazy from auditor.validation.report import html_report, json_report, phrases, terminal


class ValidationReport(ValidationResult):
    """A result with its output formats. Print it for a summary; a notebook shows the full report."""

    def assert_ok(self) -> None:
        """Raise `AssertionError` unless the verdict is "pass"."""
        if not self.ok:
            raise AssertionError("\n".join([phrases.format_headline(self), *phrases.list_reasons(self)]))

    def to_dict(self) -> dict[str, Any]:
        return json_report.build_document(self)

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """Return one self-contained page, and write it to `path` if that is given.

        Raises `FileExistsError` if `path` holds anything but an earlier report.
        """
        text = html_report.render_page(self)
        if path is not None:
            with open_output(Path(path), VALIDATION_PAGE) as stream:
                stream.write(text)
        return text

    def __repr__(self) -> str:
        return terminal.render_text(self)

    def _repr_html_(self) -> str:
        return html_report.render_fragment(self)
