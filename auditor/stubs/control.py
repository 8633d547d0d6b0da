"""Control flow that is written as calls, as in JAX and TensorFlow."""

from auditor.interpreter import access, iteration, loops
from auditor.interpreter.values import (
    Dictionary,
    Instance,
    LibraryObject,
    Sequence,
    Value,
    box_value,
    build_sequence,
)
from auditor.ir import tables
from auditor.ir.nodes import NONE
from auditor.stubs.registry import Call, register_function


@register_function("cond")
def _run_conditional(call: Call) -> Value | None:
    if_true, if_false = (
        call.get_argument(1, "true_fun", "true_fn"),
        call.get_argument(2, "false_fun", "false_fn"),
    )
    if if_true is None or if_false is None:
        return None
    operands = call.args[3:] or [value for key, value in call.keywords.items() if key == "operand"]
    return call.interpreter.run_branches(
        call.interpreter.to_condition(call.first_argument),
        lambda: call.interpreter.call(if_true, operands),
        lambda: call.interpreter.call(if_false, operands),
    )


@register_function("scan fori_loop")
def _run_scan(call: Call) -> Value | None:
    interpreter, is_scan = call.interpreter, call.name == "scan"
    step, start = (
        (call.get_argument(0, "f"), call.get_argument(1, "init"))
        if is_scan
        else (call.get_argument(2, "body_fun"), call.get_argument(3, "init_val"))
    )
    if step is None or start is None:
        return None
    state, outputs = Dictionary({"carry": box_value(start)}), Sequence()

    def visit(index: Value) -> None:
        if is_scan:
            result = interpreter.call(step, [state.slots["carry"], call.get_argument(2, "xs") or NONE])
            carry, output = loops.unpack_value(interpreter, result, 2) or (NONE, NONE)
            access.append_element(interpreter, outputs, output, is_shared=False)
        else:
            carry = interpreter.call(step, [index, state.slots["carry"]])
        access.store_slot(interpreter, state, "carry", carry)

    loops.run_loop(
        interpreter,
        LibraryObject("iteration", iteration=iteration.Iteration(symbolic=iteration.build_counter(None))),
        visit,
    )
    final: Value = state.slots["carry"]
    return build_sequence([final, interpreter.to_node(outputs)], is_tuple=True) if is_scan else final


@register_function("tree_map map_structure map")
def _map_tree(call: Call) -> Value | None:
    def map_leaves(trees: list[Value]) -> Value:
        template = next((tree for tree in trees if isinstance(tree, Instance | Dictionary)), None)
        if template is None:
            cells = [call.interpreter.to_node(tree) for tree in trees]
            return tables.broadcast_function(
                lambda *leaves: call.interpreter.to_node(call.interpreter.call(call.first_argument, leaves)),
                *cells,
            )
        result = template.create_empty_copy()
        for key in template.slots:
            parts = [
                access.to_mapping(call.interpreter, tree).get(key)
                or tables.select_column(call.interpreter.to_node(tree), key)
                for tree in trees
            ]
            result.slots[key] = box_value(map_leaves(parts))
        return result

    return map_leaves(call.args[1:]) if len(call.args) > 1 else None
