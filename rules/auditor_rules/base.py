"""Turns a detector class, with its documentation, wording and fix, into a registered rule."""

from collections.abc import Iterator

from auditor.findings import Edit, Finding, Severity
from auditor.model.detector import Detector
from auditor.model.fault import Fault
from auditor.model.program import Program
from auditor.registry import Rule
from auditor_rules import precedence


class BuiltinRule(Detector):
    """The base class of the rules. The docstring of a subclass is the rule's documentation."""

    code: str
    # Templates, in which `{subject}` and `{detail}` are the fields of the fault.
    message: str
    consequence: str
    advice: str
    # Whether one location can have faults with different subjects, so that the finding must list them.
    lists_subjects = False

    def build_patch(self, program: Program, fault: Fault) -> tuple[Edit, ...]:
        """Return the edits that fix `fault`, or none if the fix is not determined."""
        return ()

    def build_finding(self, program: Program, fault: Fault) -> Finding:
        message, consequence, advice = (
            template.format(subject=fault.subject, detail=fault.detail)
            for template in (self.message, self.consequence, self.advice)
        )
        related = tuple(dict.fromkeys(site.note(text) for site, text in fault.evidence if site))
        merged = (fault, *fault.duplicates) if self.lists_subjects else ()
        subjects = tuple(dict.fromkeys(duplicate.subject for duplicate in merged))
        if others := ", ".join(f"`{subject}`" for subject in subjects[1:]):
            message += f"; the same holds for {others}"
        severity: Severity = "error" if fault.is_certain else "warning"
        patch = self.build_patch(program, fault)
        return Finding(
            self.code, severity, message, fault.site.span, related, consequence, advice, patch, subjects
        )


def register_rule(rule_class: type[BuiltinRule]) -> Rule:
    detector = rule_class()
    detector.rank = precedence.get_rank(detector.name)
    detector.supersedes = frozenset(precedence.SUPERSEDES.get(detector.name, ()))

    def query(program: Program) -> Iterator[Finding]:
        return (detector.build_finding(program, fault) for fault in program.faults(detector.name))

    query.__doc__, query.__module__ = rule_class.__doc__, rule_class.__module__
    return Rule(detector.code, detector.name, query, detector)
