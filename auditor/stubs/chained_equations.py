"""What the library imputers have in common: a regression of each incomplete column on the others."""

from collections.abc import Callable

from auditor.catalog.signatures import NUMPY_DRAWS
from auditor.interpreter.interpreter import Interpreter
from auditor.ir import graph, tables
from auditor.ir.builder import build_not, build_opaque, build_row_selection, build_statistic
from auditor.ir.events import Seeding
from auditor.ir.graph import strip_row_selection
from auditor.ir.nodes import FALSE, ONE, Node
from auditor.ir.operations import Op
from auditor.stubs import linear_algebra, randomness, shapes


def impute_by_regression(
    interpreter: Interpreter,
    data: Node,
    seeding: Seeding | None,
    *,
    is_random: bool = True,
    original: Node | None = None,
    get_design: Callable[[Node], Node | None] | None = None,
) -> Node:
    """Return `data` with the cells that are missing in `original`, or else in `data`, imputed.

    `get_design` returns the design matrix of a column, or `None` to leave the column unchanged. By default
    the design holds all other columns. With `is_random`, the parameters and the residuals are drawn.
    """

    def impute_column(column: Node, original_column: Node) -> Node:
        mask = strip_row_selection(tables.build_missing_mask(original_column))
        if mask is FALSE or mask.op is Op.FILLED_MASK:
            return column
        design = get_design(column) if get_design else build_default_design(data, column)
        if design is None:
            return column
        estimate = linear_algebra.emit_fit(interpreter, design, build_row_selection(column, build_not(mask)))
        estimate.event.by_imputer = True
        if is_random:
            scale, size = build_statistic("scale", estimate), shapes.compute_length(column)
            parameters = randomness.emit_draw(
                interpreter, NUMPY_DRAWS["multivariate_normal"], [estimate, scale], seeding
            )
            mean = linear_algebra.multiply_matrices(interpreter, design, parameters)
            value = randomness.emit_draw(interpreter, NUMPY_DRAWS["normal"], [mean, scale], seeding, size)
        else:
            value = linear_algebra.multiply_matrices(interpreter, design, estimate)
        imputed = interpreter.build_selection(
            mask, strip_row_selection(value), strip_row_selection(column), masked_write=True
        )
        imputed.label = imputed.label or strip_row_selection(original_column).label
        return build_row_selection(imputed, graph.get_row_mask(column))

    return tables.broadcast_function(impute_column, data, original or data)


def build_default_design(data: Node, response: Node) -> Node:
    """Return an intercept and all columns of `data` but `response`."""
    if not tables.is_closed(data):
        return tables.build_positional_table("matrix", [ONE, build_opaque(data)])
    return tables.build_positional_table(
        "matrix", [ONE, *(column for column in tables.flatten_columns(data) if column is not response)]
    )
