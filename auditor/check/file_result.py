"""The result of analyzing one file, before configuration and suppressions are applied."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field, replace
from typing import Any

from auditor.findings import Edit, Finding, Note, Span


@dataclass
class FileResult:
    findings: list[Finding] = field(default_factory=list)
    not_understood: list[Note] = field(default_factory=list)
    checked: dict[str, int] = field(default_factory=dict)
    # Error messages by the code of the rule that raised, or by "" outside a rule.
    failures: dict[str, str] = field(default_factory=dict)
    # The error message of each imported file that could not be read, by path.
    import_errors: dict[str, str] = field(default_factory=dict)
    # The versions of the files and directories that the result depends on, and of the rules if they ran.
    dependency_versions: dict[str, str] = field(default_factory=dict)
    rules_version: str = ""
    # The settings files and tables that the interpreter tried to read.
    data_paths: list[str] = field(default_factory=list)
    # The functions that this script calls, if it samples or imputes and is fully understood.
    covered_functions: list[str] = field(default_factory=list)
    # The result of each function that was checked with unknown arguments, by `Function.qualified_name`.
    function_results: dict[str, FileResult] = field(default_factory=dict)

    def to_json(self) -> list[Any]:
        findings, notes = [*map(astuple, self.findings)], [*map(astuple, self.not_understood)]
        return [
            findings,
            notes,
            self.checked,
            self.failures,
            self.import_errors,
            self.dependency_versions,
            self.rules_version,
            self.data_paths,
            self.covered_functions,
            {name: result.to_json() for name, result in self.function_results.items()},
        ]

    @classmethod
    def from_json(cls, value: list[Any]) -> FileResult:
        findings, notes, *rest, functions = value
        result = cls([*map(_deserialize_finding, findings)], [*map(_deserialize_note, notes)], *rest)
        result.function_results = {name: cls.from_json(function) for name, function in functions.items()}
        return result


def merge_function_results[Key](results: Mapping[Key, FileResult]) -> dict[Key, FileResult]:
    """Add its functions' results to each of `results`, except those that a script covers."""
    covered = {name for result in results.values() for name in result.covered_functions}
    merged = {}
    for key, result in results.items():
        parts = [result, *(part for name, part in result.function_results.items() if name not in covered)]
        merged[key] = replace(
            result,
            findings=[finding for part in parts for finding in part.findings],
            not_understood=[note for part in parts for note in part.not_understood],
            checked=dict(sum((Counter(part.checked) for part in parts), Counter[str]())),
            function_results={},
        )
    return merged


def _deserialize_finding(value: list[Any]) -> Finding:
    code, severity, message, span, related, consequence, advice, patch, subjects, _ = value
    edits = tuple(Edit(Span(*edit_span), action, text) for edit_span, action, text in patch)
    notes = tuple(map(_deserialize_note, related))
    return Finding(code, severity, message, Span(*span), notes, consequence, advice, edits, tuple(subjects))


def _deserialize_note(value: list[Any]) -> Note:
    return Note(Span(*value[0]), value[1])
