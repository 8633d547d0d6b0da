from auditor.interpreter.values import Instance, LibraryObject
from auditor.ir import graph
from auditor.ir.events import Loop, Seeding
from auditor.ir.nodes import DrawNode, IndexNode, Node
from auditor.ir.operations import Op
from auditor.model.fault import Fault
from auditor.model.multiple_imputation import describe_loop
from auditor.model.steps import ImputationStep
from auditor_rules.base import BuiltinRule, register_rule


@register_rule
class OneSeed(BuiltinRule):
    """Every imputation starts from the same seed.

    Why it is bad: The imputed data sets are identical, so the between-imputation variance is zero.

    Use instead: Create one generator outside the loop, or give each imputation its own seed. Pass
    the index of the imputation to miceforest's `complete_data`.
    """

    code, name = "FCS003", "one-seed"
    message = "every imputation {detail}"
    consequence = "The imputed data sets are identical, so intervals are too narrow."
    advice = "Seed once outside the loop, or vary the seed or the index of the data set."

    def check_multiple_imputation(self, step: ImputationStep, loop: Loop) -> Fault | None:
        """Fire if every draw behind `step` comes from a generator that each iteration seeds identically."""
        nodes = graph.walk_nodes([step.imputation.new, step.imputation.condition])
        seedings = {
            node.event.seeding for node in nodes if isinstance(node, DrawNode) and loop.contains(node.order)
        }
        if not seedings or not all(
            seeding
            and (
                _reseeds_with_same_value(seeding, loop)
                or _iterates_over_equally_seeded_objects(seeding, loop)
            )
            for seeding in seedings
        ):
            return None
        first = min(filter(None, seedings), key=lambda seeding: seeding.order)
        detail = "is the same stored data set" if first.is_dataset_index else "is drawn from the same seed"
        return Fault(first.site, step.name, detail, (*describe_loop(loop), (step.draw_site, "drawn here")))


def _reseeds_with_same_value(seeding: Seeding, loop: Loop) -> bool:
    """Return whether every iteration of `loop` seeds the generator with the same value."""
    is_seed_varying = any(
        (
            loop.contains(part.order)
            and part.op in (Op.INDEX, Op.CARRIED, Op.DRAW, Op.OPAQUE, Op.INPUT, Op.CALL)
        )
        or _varies_in_earlier_loop(part, seeding)
        for part in graph.walk_nodes([seeding.seed])
    )
    # In a loop over an array, the element is represented by the array's node.
    is_from_array = loop.iterates_rows and seeding.seed.op is not Op.CONSTANT
    return loop in seeding.context.loops and not is_seed_varying and not is_from_array


def _varies_in_earlier_loop(part: Node, seeding: Seeding) -> bool:
    """Return whether `part` of a seed varies between the iterations of an earlier loop that built a list."""
    loops = (
        [part.loop]
        if isinstance(part, IndexNode)
        else part.event.context.loops
        if isinstance(part, DrawNode)
        else ()
    )
    return any(loop not in seeding.context.loops for loop in loops)


def _iterates_over_equally_seeded_objects(seeding: Seeding, loop: Loop) -> bool:
    """Return whether `loop` iterates over objects whose generators were all created with one seed."""
    creation_loops = seeding.context.loops[-1:]
    return any(
        isinstance(element, Instance | LibraryObject)
        and creation_loop.contains(element.created_at)
        and _reseeds_with_same_value(seeding, creation_loop)
        for creation_loop in creation_loops
        for element in loop.indexed_containers
    )
