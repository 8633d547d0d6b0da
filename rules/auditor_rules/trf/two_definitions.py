from collections.abc import Iterator

from auditor.model.fault import Fault
from auditor.model.program import Program
from auditor_rules.base import BuiltinRule, register_rule


@register_rule
class TwoDefinitions(BuiltinRule):
    """One term has two definitions.

    Why it is bad: Imputations that are compatible with one definition are not compatible with the other,
    and a coefficient has a different meaning under each. A shift that lower-order terms absorb in a
    separately fitted model is not reported.

    Use instead: Define the term in one function, and call it everywhere.
    """

    code, name = "TRF001", "two-definitions"
    message = "a term in `{subject}` is {detail}"
    consequence = "The imputations follow a different model from the one that is fitted."
    advice = "Define the term once and use that definition in both locations."

    def check_program(self, program: Program) -> Iterator[Fault]:
        """Fire if two definitions of a term differ at some value, except as in TRF003 and TRF004."""
        for mismatch in program.term_mismatches:
            if not (mismatch.is_recomputation or mismatch.is_change_of_scale):
                yield mismatch.build_fault(program.definitions)
