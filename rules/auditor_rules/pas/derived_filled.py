from collections.abc import Iterator

from auditor.model.fault import Fault
from auditor.model.program import Program
from auditor_rules.base import BuiltinRule, register_rule


@register_rule
class DerivedFilled(BuiltinRule):
    """A derived column is filled with a constant, independently of its source.

    Why it is bad: The filled column no longer equals its definition in the imputed rows.

    Use instead: Impute the source, then derive the column again.
    """

    code, name = "PAS004", "derived-filled"
    message = "`{subject}` is filled with a constant, although it is derived from `{detail}`"
    consequence = "In imputed rows the two columns contradict each other."
    advice = "Derive `{subject}` again after `{detail}` is filled."

    def check_program(self, program: Program) -> Iterator[Fault]:
        """Fire on a read of a derived column that holds a constant where its source is imputed."""
        for read in program.stale_reads:
            if read.staleness.kind == "constant":
                yield read.build_fault(read.definition_site, definition_note="filled here")
