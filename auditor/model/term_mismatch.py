"""Two definitions of one term that differ."""

from dataclasses import dataclass
from typing import Literal

from auditor.ir.events import Site
from auditor.ir.nodes import Node
from auditor.model.definitions import (
    DefinitionAnalysis,
    classify_nonlinearity,
    find_data_columns,
    has_constants,
    has_recomputed_constants,
)
from auditor.model.fault import Fault


@dataclass(frozen=True)
class TermUse:
    """One definition of a term, its location, and its use there."""

    term: Node
    site: Site
    verb: Literal["fitted", "applied", "first defined", "refreshed", "imputed", "analysed"]


@dataclass(frozen=True)
class TermMismatch:
    first: TermUse
    second: TermUse
    # A clause that shows a value at which the definitions differ.
    witness: str
    is_certain: bool = True

    @property
    def is_recomputation(self) -> bool:
        """Whether both definitions have constants, and only one takes them from the imputed data."""
        first, second = self.first.term, self.second.term
        is_one_recomputed = has_recomputed_constants(first) != has_recomputed_constants(second)
        return is_one_recomputed and has_constants(first) and has_constants(second)

    @property
    def is_change_of_scale(self) -> bool:
        """Whether the applied term is affine in the fitted one, or differs from it by one logarithm."""
        if self.second.verb != "applied" or self.is_recomputation:
            return False
        kinds = classify_nonlinearity(self.first.term), classify_nonlinearity(self.second.term)
        differs_by_log = not all(kinds) and kinds[0] | kinds[1] == {"log"}
        return not any(kinds) or (differs_by_log and len(find_data_columns(self.first.term)) == 1)

    def build_fault(self, definitions: DefinitionAnalysis) -> Fault:
        first, second = self.first, self.second
        clauses = [f"{use.verb} as {definitions.format_term(use.term)}" for use in (first, second)]
        columns = tuple(sorted(find_data_columns(first.term), key=lambda column: column.order))
        evidence = ((first.site, clauses[0]),) if first.site != second.site else ()
        subject = ", ".join(map(definitions.format_term, columns))
        detail = f"{' but '.join(clauses)}; {self.witness}"
        return Fault(second.site, subject, detail, evidence, self.is_certain, values=columns)
