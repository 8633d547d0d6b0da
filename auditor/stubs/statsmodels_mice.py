"""`MICEData` and `MICE` of statsmodels."""

from collections.abc import Hashable

from auditor.interpreter import indexing, iteration, loops
from auditor.interpreter.interpreter import Interpreter
from auditor.interpreter.values import Array, Element, LibraryObject, Value
from auditor.ir import graph, tables
from auditor.ir.builder import build_opaque, build_statistic
from auditor.ir.events import Fit
from auditor.ir.graph import strip_row_selection
from auditor.ir.nodes import NONE, Node
from auditor.stubs import formulas, linear_algebra, missing_values, randomness
from auditor.stubs.chained_equations import build_default_design, impute_by_regression
from auditor.stubs.registry import Call, register_function, register_stub


@register_function("MICEData")
def _create_mice_data(call: Call) -> Value:
    interpreter, data, rng = call.interpreter, call.first_node, call.get_argument(4, "rng")
    means = tables.map_columns(data, lambda column: build_statistic("mean", column))
    imputer = LibraryObject(
        "mice",
        data=Array(missing_values.fill_missing(call, data, means)),
        original=data,
        formulas={},
        formula_sites={},
        seeding=randomness.resolve_seeding(interpreter, rng) if rng else None,
    )
    imputer.slots["iteration"] = iteration.Iteration(
        symbolic=lambda _: Element(_run_cycle(interpreter, imputer)), has_side_effects=True
    )
    return imputer


def _run_cycle(interpreter: Interpreter, imputer: LibraryObject, only_key: Hashable = None) -> Array:
    """Impute each column, or the column `only_key`, in place. Return the imputer's one frame."""
    slots = imputer.slots
    frame: Array = slots["data"]
    data = interpreter.to_node(frame)
    column_formulas = {tables.select_column(data, key): formula for key, formula in slots["formulas"].items()}

    def get_design(column: Node) -> Node | None:
        if isinstance(only_key, str) and column is not tables.select_column(data, only_key):
            return None
        if column not in column_formulas:
            return build_default_design(data, column)
        formula = column_formulas[column]
        matrices = formulas.build_design_matrices(interpreter, formula, data) if formula else None
        return matrices[1] if matrices else tables.build_positional_table("matrix", [build_opaque(data)])

    # In a frame of unknown columns, those that have a formula are imputed by name.
    for key in slots["formulas"]:
        if not tables.is_closed(data):
            data = tables.assign_column(data, key, tables.select_column(data, key))
    sites = {
        strip_row_selection(tables.select_column(data, key)): site
        for key, site in slots["formula_sites"].items()
    }
    event_count = len(interpreter.events)
    imputed = impute_by_regression(
        interpreter, data, slots["seeding"], original=slots["original"], get_design=get_design
    )
    # A model that has a formula is located where the formula was set.
    for event in interpreter.events[event_count:]:
        if isinstance(event, Fit):
            event.site = sites.get(event.response, event.site)
    indexing.replace_content(interpreter, frame, imputed)
    return frame


@register_stub("mice", "update update_all next_sample __next__")
def _update_imputations(call: Call) -> Value:
    key = call.get_constant(1, "vname") if call.name == "update" else None
    frame = _run_cycle(call.interpreter, call.receiver, key)
    return NONE if call.name.startswith("update") else frame


@register_stub("mice", "set_imputer")
def _set_imputer(call: Call) -> Value:
    name, formula = call.get_node(1, "endog_name"), call.get_node(2, "formula")
    iteration.request_unrolling(name)
    key, column_formulas = tables.convert_node_to_key(name), dict(call.receiver.slots["formulas"])
    if formula is NONE:
        column_formulas.pop(key, None)
    else:
        column_formulas[key] = graph.get_string_constant(formula)
    call.interpreter.heap.write(call.receiver, "formulas", column_formulas)
    sites = {**call.receiver.slots["formula_sites"], key: call.interpreter.site}
    call.interpreter.heap.write(call.receiver, "formula_sites", sites)
    return NONE


@register_function("MICE")
def _create_mice_analysis(call: Call) -> Value | None:
    imputer = call.get_argument(2, "data")
    if not isinstance(imputer, LibraryObject) or imputer.kind != "mice":
        return None
    return LibraryObject("mice analysis", formula=call.get_node(0, "model_formula"), imputer=imputer)


@register_stub("mice analysis", "fit")
def _fit_mice(call: Call) -> Value:
    interpreter, formula = call.interpreter, graph.get_string_constant(call.receiver.slots["formula"])

    def analyze_dataset(dataset: Value) -> None:
        matrices = (
            formulas.build_design_matrices(interpreter, formula, interpreter.to_node(dataset))
            if formula
            else None
        )
        if matrices and matrices[0]:
            linear_algebra.emit_fit(interpreter, matrices[1], matrices[0])

    loops.run_loop(interpreter, call.receiver.slots["imputer"], analyze_dataset)
    return build_opaque()
