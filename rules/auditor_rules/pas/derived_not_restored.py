from collections.abc import Iterator

from auditor.findings import Edit
from auditor.fixes import passives
from auditor.model.fault import Fault
from auditor.model.program import Program
from auditor_rules.base import BuiltinRule, register_rule


@register_rule
class DerivedNotRestored(BuiltinRule):
    """A rejection restores the source but not the value derived from it.

    Why it is bad: The derived value keeps the rejected proposal, and later densities and fits read it.

    Use instead: Restore both, or derive the value only after the acceptance test.
    """

    code, name = "PAS003", "derived-not-restored"
    message = "on rejection `{detail}` is restored, but `{subject}` keeps the rejected proposal"
    consequence = "Later densities and fits use a value that was never accepted."
    advice = "Restore or recompute `{subject}` together with `{detail}`."

    def check_program(self, program: Program) -> Iterator[Fault]:
        """Fire on a read of a derived value that is still computed from a rejected proposal."""
        for read in program.stale_reads:
            if read.staleness.kind == "rejected":
                yield read.build_fault(read.write_site)

    def build_patch(self, program: Program, fault: Fault) -> tuple[Edit, ...]:
        return passives.build_refresh_patch(program, fault)
