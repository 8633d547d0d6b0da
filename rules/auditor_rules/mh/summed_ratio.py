from auditor.ir import graph
from auditor.ir.operations import MISSINGNESS
from auditor.model.fault import Fault, build_update_fault
from auditor.model.review import UpdateReview
from auditor_rules.base import BuiltinRule, register_rule


@register_rule
class SummedRatio(BuiltinRule):
    """One ratio, summed over all cells, decides each cell separately.

    Why it is bad: That is neither a joint update nor a cell-wise one.

    Use instead: Keep one ratio for each cell, or accept all cells together with one uniform.
    """

    code, name = "MH012", "summed-ratio"
    message = "one ratio summed over all cells is used to accept each cell separately"
    consequence = "The acceptance of each cell depends on the proposals for all the others."
    advice = "Remove the sum, or use one uniform for the whole proposal."

    def check_update(self, review: UpdateReview) -> Fault | None:
        update, size, terms = review.update, review.update.event.size, review.ratio.terms
        if (
            size is None
            or graph.get_numeric_constant(size) == 1
            or update.event.context.loops != update.loops
        ):
            return None
        nodes = graph.walk_nodes(
            [size, *update.accept_conditions], lambda node: node is update.acceptance_test.condition
        )
        is_per_cell = any(node.op in MISSINGNESS for node in nodes)
        if not (review.is_metropolis and is_per_cell and terms and all(term.is_summed for term in terms)):
            return None
        return build_update_fault(update, "", (update.event.site, "one uniform is drawn for each cell"))
