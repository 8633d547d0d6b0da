from auditor.ir.nodes import CarriedNode
from auditor.model.fault import Fault, build_update_fault
from auditor.model.review import UpdateReview
from auditor_rules.base import BuiltinRule, register_rule


@register_rule
class ReusedDraw(BuiltinRule):
    """One uniform, drawn before the loop, decides every iteration.

    Why it is bad: The test becomes a fixed threshold on the ratio, so proposals are not accepted with
    probability min(1, r).

    Use instead: Draw a new uniform for each test.
    """

    code, name = "MH013", "reused-draw"
    message = "the same random number decides every iteration"
    consequence = "Proposals are accepted by a fixed threshold, so the chain has another target."
    advice = "Draw the uniform inside the loop."

    def check_update(self, review: UpdateReview) -> Fault | None:
        update = review.update
        draw_loops = update.event.context.loops
        chain_loops = {node.loop for node in update.currents if isinstance(node, CarriedNode)} & set(
            update.loops
        )
        is_scalar = update.event.size is None and not any(loop.iterates_rows for loop in draw_loops)
        if not review.is_metropolis or update.acceptance_test.probability or not is_scalar:
            return None
        if not chain_loops or not chain_loops.isdisjoint(draw_loops):
            return None
        return build_update_fault(update, "", (update.event.site, "drawn once, here"))
