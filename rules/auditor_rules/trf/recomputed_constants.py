from collections.abc import Iterator

from auditor.model.fault import Fault
from auditor.model.program import Program
from auditor_rules.base import BuiltinRule, register_rule


@register_rule
class RecomputedConstants(BuiltinRule):
    """Centring or scaling constants are fixed in one location and recomputed in another.

    Why it is bad: Constants that vary between imputed data sets change what each coefficient means, so the
    pooled one has no single meaning.

    Use instead: Fix the constants once, from reference values or the observed data.
    """

    code, name = "TRF003", "recomputed-constants"
    message = "a term in `{subject}` is {detail}"
    consequence = "Each imputed data set gives the coefficient a different meaning."
    advice = "Use the same fixed constants in both locations."

    def check_program(self, program: Program) -> Iterator[Fault]:
        """Fire if exactly one of two definitions of a term takes its constants from the imputed data."""
        for mismatch in program.term_mismatches:
            if mismatch.is_recomputation:
                yield mismatch.build_fault(program.definitions)
