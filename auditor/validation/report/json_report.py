"""The JSON document of a validation report."""

import json
import math
from dataclasses import asdict
from typing import Any

from auditor.validation.result import ValidationResult

FORMAT_VERSION = 1


def build_document(report: ValidationResult) -> dict[str, Any]:
    fields = asdict(report)
    for name in ("columns", "terms"):
        fields[name] = list(fields[name].values())
    document = {"format_version": FORMAT_VERSION, "verdict": report.verdict, "causes": report.causes} | fields
    return {key: _convert_value(value) for key, value in document.items()}


def render_json(report: ValidationResult) -> str:
    return json.dumps(build_document(report), indent=2, allow_nan=False)


def render_error(message: str) -> str:
    return json.dumps({"format_version": FORMAT_VERSION, "verdict": None, "error": message}, indent=2)


def _convert_value(value: Any) -> Any:
    """Return `value` in JSON's types. A figure that one replication cannot estimate becomes `None`."""
    match value:
        case dict():
            return {key: _convert_value(item) for key, item in value.items()}
        case list() | tuple():
            return [_convert_value(item) for item in value]
        case float():
            return float(value) if math.isfinite(value) else None
    return value
