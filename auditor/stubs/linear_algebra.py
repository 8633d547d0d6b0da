"""Matrix products, and regressions written by hand."""

import re

from auditor.interpreter.interpreter import Interpreter
from auditor.interpreter.values import Value, build_sequence
from auditor.ir import coefficients, graph, tables
from auditor.ir.builder import (
    build_and,
    build_call,
    build_constant,
    build_fit,
    build_node,
    build_opaque,
    build_operation,
    build_row_selection,
    build_statistic,
    build_sum,
    build_table_node,
    reduce_terms,
    substitute_nodes,
)
from auditor.ir.draws import is_simulated
from auditor.ir.events import Fit
from auditor.ir.graph import strip_row_selection
from auditor.ir.nodes import ONE, TRUE, CallNode, CarriedNode, DrawNode, FitNode, Node, TableNode
from auditor.ir.operations import ELEMENTWISE, Op
from auditor.stubs.registry import Call, register_function

# The search stops at selections, because a random donor for an imputation is not a bootstrap sample.
_ELEMENTWISE_WITHOUT_WHERE = ELEMENTWISE - {Op.WHERE}


def emit_fit(
    interpreter: Interpreter,
    design: Node,
    response: Node,
    *,
    linear: bool = True,
    binary: bool = False,
    weighted: bool = False,
) -> FitNode:
    """Emit a `Fit` of `response` on `design`, and return its coefficients."""
    if design.op is not Op.TABLE:
        design = (
            tables.build_positional_table("matrix", [design])
            if design.op not in (Op.INPUT, Op.CALL, Op.OPAQUE)
            else design
        )
    cells = [*tables.flatten_columns(response)[:1], *tables.flatten_columns(design)]
    mask = build_and(*(graph.get_row_mask(cell) for cell in cells))
    resampled = any(_contains_resampling(strip_row_selection(cell)) for cell in cells) or weighted
    design = tables.map_columns(design, lambda cell: _strip_resampling(strip_row_selection(cell)))
    response = (
        _strip_resampling(strip_row_selection(cells[0])) if tables.flatten_columns(response) else response
    )
    event = interpreter.emit_read(Fit, design, response, mask, linear, binary, resampled)
    return build_fit(event, design, response)


def is_bootstrap(*values: Node) -> bool:
    """Return whether the weights `values` are redrawn for each fit."""
    parts = graph.walk_nodes(
        values, lambda current: current.op in (Op.DRAW, Op.FIT, Op.CARRIED, Op.INCOMPLETE, Op.WHERE)
    )
    return any(
        isinstance(part, DrawNode)
        and part.event.context.loops
        and not part.has_fit
        and not part.event.context.loops[-1].iterates_rows
        for part in parts
    )


def _contains_resampling(cell: Node) -> bool:
    return any(
        _is_resample(part)
        for part in graph.walk_nodes([cell], lambda current: current.op not in _ELEMENTWISE_WITHOUT_WHERE)
    )


def _is_resample(part: Node) -> bool:
    return part.op is Op.ITEM and part.args[1].has_draw


def _strip_resampling(cell: Node) -> Node:
    parts = graph.walk_nodes([cell], lambda current: current.op not in _ELEMENTWISE_WITHOUT_WHERE)
    replacements = {
        part: part.args[0] if _is_resample(part) else part for part in parts if part.op not in ELEMENTWISE
    }
    return substitute_nodes(cell, replacements)


def _strip_common_weight(design: Node) -> Node:
    """Return `design` without a factor that all its columns share."""
    cells = [strip_row_selection(cell) for cell in design.args]
    for weight in cells[-1].args if len(cells) > 1 and cells[-1].op is Op.MUL else ():
        if all(cell.op is Op.MUL and weight in cell.args for cell in cells):
            unweighted = [
                build_row_selection(cell.args[cell.args[0] is weight], graph.get_row_mask(column))
                for cell, column in zip(cells, design.args, strict=True)
            ]
            return build_table_node(design.narrow(TableNode).layout, *unweighted)
    return design


def _find_predictors_of_jacobian(design: Node) -> Node | None:
    """Return the columns that the current coefficients multiply, if `design` is computed from those."""
    predictors = {
        coefficient: column
        for node in graph.walk_through(design, _ELEMENTWISE_WITHOUT_WHERE | {Op.TABLE, Op.ROWS})
        if node.op is Op.MUL
        for coefficient, column in (node.args, node.args[::-1])
        if _is_iterated_coefficient(coefficient)
    }
    columns = [predictors[coefficient] for coefficient in sorted(predictors, key=lambda node: node.order)]
    return (
        tables.select_rows(
            tables.build_positional_table("matrix", columns), graph.get_row_mask(design.args[-1])
        )
        if columns
        else None
    )


def _is_iterated_coefficient(node: Node) -> bool:
    """Return whether `node` is one entry of a vector that a loop updates from constant values."""
    vector = (
        node.args[0] if node.op is Op.ITEM and graph.get_integer_constant(node.args[1]) is not None else node
    )
    return vector is not node and isinstance(vector, CarriedNode) and vector.initial.op is Op.FILL


def _build_cross_product(interpreter: Interpreter, design: Node, other: Node) -> Node:
    """Return `design.T @ other`, which occurs in the normal equations and in each Newton step."""
    diagonal = [
        part
        for part in (other, *other.args[: 2 * (other.op is Op.MUL)])
        if isinstance(part, CallNode) and part.function in ("diag", "eye")
    ]
    if diagonal:
        weights = substitute_nodes(
            other, {part: part.args[0] if part.function == "diag" else ONE for part in diagonal}
        )
        return tables.convert_kind(tables.broadcast_operation(Op.MUL, design, weights), "transposed")
    if tables.get_kind(other) in ("matrix", "frame") and (len(other.args) > 1 or len(design.args) == 1):
        return build_statistic("gram", design, other)
    if (
        len(design.args) == 1
        and strip_row_selection(other).op is Op.INPUT
        and design.args[0].op in (Op.DRAW, Op.CARRIED)
    ):
        # A row vector times a matrix, as in a quadratic form.
        return build_node(Op.MATMUL, strip_row_selection(design.args[0]), strip_row_selection(other))
    unweighted = _strip_common_weight(design)
    weighted = unweighted is not design and is_bootstrap(design.args[0])
    if (
        strip_row_selection(other).op is Op.MUL
        and len(resamples := [arg for arg in strip_row_selection(other).args if is_bootstrap(arg)]) == 1
        and not resamples[0].has_fit
    ):
        weighted, other = (
            True,
            build_row_selection(
                strip_row_selection(other).args[strip_row_selection(other).args[0] is resamples[0]],
                graph.get_row_mask(other),
            ),
        )
    design = unweighted
    if predictors := _find_predictors_of_jacobian(design):
        return emit_fit(interpreter, predictors, other, linear=False, weighted=weighted)
    operands = set(
        graph.walk_nodes(
            tables.flatten_columns(other),
            lambda current: current.op not in ELEMENTWISE - {Op.WHERE} | {Op.ROWS} or is_simulated(current),
        )
    )
    is_newton_step = any(
        part.op is Op.ITEM and (part.has_fit or part.args[0].op in (Op.CARRIED, Op.FILL)) for part in operands
    ) or any(
        part.op in (Op.EXP, Op.EXPIT)
        and any(inner.op in (Op.CARRIED, Op.FILL) for inner in graph.walk_direct(part))
        for part in operands
    )
    contains_prediction = any(
        part.op is Op.MUL
        and not any(arg.op is Op.CONSTANT for arg in part.args)
        and any(arg in design.args and arg.op not in (Op.CONSTANT, Op.FILL) for arg in part.args)
        for part in operands
    )
    return emit_fit(
        interpreter,
        tables.convert_kind(design, "matrix"),
        other,
        linear=not (is_newton_step or contains_prediction),
        weighted=weighted,
    )


def multiply_matrices(interpreter: Interpreter, left: Node, right: Node) -> Node:
    kinds = tables.get_kind(left), tables.get_kind(right)
    if kinds[1] == "vector" and (diagonal := _get_diagonal(left)):
        return tables.broadcast_operation(Op.MUL, diagonal, right)
    if kinds[0] == "transposed":
        return _build_cross_product(interpreter, left, right)
    if left.op is Op.MATMUL and (
        tables.get_kind(left.args[1]) == "transposed" or left.args[1].op is Op.TRANSPOSE
    ):
        return multiply_matrices(
            interpreter, left.args[0], multiply_matrices(interpreter, left.args[1], right)
        )
    if isinstance(left, CallNode) and left.function == "pinv" and left.args[0].op is not Op.STATISTIC:
        return emit_fit(interpreter, left.args[0], right)
    if isinstance(left, CallNode) and left.function == "inverse":
        return _multiply_by_inverse(interpreter, left, right)
    if kinds[0] and tables.is_closed(left) and kinds[1] in (None, "vector"):
        return _build_linear_combination(left, right)
    if (
        kinds[1] == "transposed"
        and (kinds[0] == "vector" or tables.is_coefficient_vector(left))
        and tables.is_closed(right)
    ):
        return _build_linear_combination(right, left)
    if kinds == (None, "vector") and tables.is_coefficient_vector(left):
        return _build_linear_combination(right, left)
    if (
        kinds[1] in ("matrix", "frame")
        and kinds[0] is None
        and left.op not in (Op.CALL, Op.MATMUL, Op.STATISTIC)
    ):
        return _build_cross_product(interpreter, right, left)
    if left is right or (kinds == (None, None) and _is_column(left) and _is_column(right)):
        return build_sum(build_operation(Op.MUL, left, right))
    mask = graph.get_row_mask(next(iter(tables.flatten_columns(left)), TRUE))
    return build_row_selection(
        build_node(
            Op.MATMUL,
            tables.map_columns(left, strip_row_selection),
            tables.map_columns(right, strip_row_selection),
        ),
        mask,
    )


def _get_diagonal(matrix: Node) -> Node | None:
    """Return the diagonal of `matrix`, as a scalar or a vector, if all its other entries are 0."""
    match matrix:
        case CallNode(function="eye"):
            return ONE
        case CallNode(function="diag", args=(vector,)) if tables.get_kind(vector) == "vector":
            return vector
        case CallNode(function="cholesky", args=(covariance,)) if variances := _get_diagonal(covariance):
            return tables.broadcast_operation(Op.SQRT, variances)
        case Node(Op.MUL, (first, second)):
            for factor, other in ((first, second), (second, first)):
                is_scalar = not graph.contains_op(factor, (Op.CALL, Op.INPUT, Op.OPAQUE, Op.MATMUL))
                if is_scalar and (diagonal := _get_diagonal(other)):
                    return tables.broadcast_operation(Op.MUL, factor, diagonal)
    return None


def _is_column(value: Node) -> bool:
    return (
        strip_row_selection(value).op in ELEMENTWISE | {Op.INCOMPLETE}
        and not tables.is_coefficient_vector(value)
        and not any(
            part.op in (Op.STATISTIC, Op.CALL, Op.INPUT) and part.payload != "mean"
            for part in graph.walk_direct(value)
        )
    )


def _build_linear_combination(table: Node, weights: Node) -> Node:
    if tables.is_closed(weights) and len(weights.args) != len(table.args):
        return build_opaque(table, weights)
    if tables.get_kind(table) == "vector" and any(cell.op is Op.TABLE for cell in table.args):
        return build_node(Op.MATMUL, table, strip_row_selection(weights))
    if not tables.is_closed(weights) and any(
        strip_row_selection(cell).op is Op.LEVELS for cell in table.args
    ):
        return build_row_selection(
            build_node(
                Op.MATMUL, tables.map_columns(table, strip_row_selection), strip_row_selection(weights)
            ),
            graph.get_row_mask(table.args[-1]),
        )
    by_name = isinstance(weights, TableNode) and set(weights.layout.keys) == set(tables.get_columns(table))
    return reduce_terms(
        build_operation(
            Op.MUL,
            cell,
            tables.select_column(weights, key) if by_name else tables.select_entry(weights, current),
        )
        for current, (key, cell) in enumerate(tables.get_columns(table).items())
    )


def _multiply_by_inverse(interpreter: Interpreter, inverse: Node, right: Node) -> Node:
    """Return `inverse @ right`, where `right` may be `A.T @ t` with unknown columns in `A`."""
    if right.op is Op.MATMUL and right.args[0].op is Op.TRANSPOSE:
        right = emit_fit(
            interpreter, right.args[0].args[0], right.args[1], linear=not _is_working_response(right.args[1])
        )
    if tables.get_kind(right) == "vector" and isinstance(score := tables.get_remainder(right), FitNode):
        # A score vector with some entries adjusted, such as that of a shape parameter.
        right = score
    right = _find_fit_in_score(right) or right
    grams = [part for part in graph.walk_direct(inverse) if part.payload == "gram"]
    if isinstance(right, FitNode) and len(grams) == 1:
        right.event.gram = tuple(map(strip_row_selection, tables.flatten_columns(grams[0].args[0])))
    return build_node(Op.MATMUL, inverse, tables.map_columns(right, strip_row_selection))


def _find_fit_in_score(score: Node) -> FitNode | None:
    """Return the non-linear fit behind a score that sums columns less their expectations, as in Cox."""
    if (
        tables.get_kind(score) != "vector"
        or not score.args
        or any(entry.op is not Op.SUM for entry in score.args)
    ):
        return None
    fits = set(coefficients.find_fits(*(entry.args[0] for entry in score.args)))
    fit = fits.pop() if len(fits) == 1 else None
    if fit is None or fit.linear or len(fit.design.args) != len(score.args):
        return None
    return build_fit(fit, fit.design, fit.response)


def _is_working_response(response: Node) -> bool:
    """Return whether `response` applies an inverse link to a linear predictor that a loop updates."""
    links = (
        node
        for node in graph.walk_through(response, _ELEMENTWISE_WITHOUT_WHERE | {Op.ROWS})
        if node.op in (Op.EXP, Op.EXPIT)
    )
    return any(
        link is not strip_row_selection(response) and graph.contains_op(link, (Op.CARRIED,)) for link in links
    )


def match_regression_slope(interpreter: Interpreter, numerator: Node, denominator: Node) -> Node | None:
    """Return a regression's slope, if the arguments are a sum of cross products and a sum of squares."""
    if numerator.op is not Op.SUM or denominator.op is not Op.SUM:
        return None
    product, square = strip_row_selection(numerator.args[0]), strip_row_selection(denominator.args[0])
    is_square = (square.op is Op.POW and graph.get_numeric_constant(square.args[1]) == 2) or (
        square.op is Op.MUL and square.args[0] is square.args[1]
    )
    if (
        product.op is not Op.MUL
        or not is_square
        or square.args[0] not in product.args
        or product.args[0] is product.args[1]
    ):
        return None
    centred = square.args[0]
    unweighted = [
        part.args[0] if part.op is Op.SUB and part.args[1].op in (Op.STATISTIC, Op.DIV) else part
        for part in (centred, product.args[product.args[0] is centred])
    ]
    response = build_row_selection(unweighted[1], graph.get_row_mask(numerator.args[0]))
    return tables.build_item(
        emit_fit(interpreter, tables.build_positional_table("matrix", [ONE, unweighted[0]]), response),
        build_constant(1),
    )


@register_function("matmul dot mm mv inner sumprod vecdot")
def _compute_product(call: Call) -> Node:
    return multiply_matrices(call.interpreter, call.first_node, call.get_node(1, "b"))


@register_function("einsum")
def _contract_operands(call: Call) -> Node | None:
    """Model the row-wise inner product, and the quadratic form of a matrix that is evaluated as a scalar."""
    subscripts = str(call.get_constant(0)).replace(" ", "")
    operands = [call.get_node(index) for index in range(1, len(call.args))]
    if not re.fullmatch(r"(\w)(\w),(?:\1\2|\2(\w),\1\3)->\1", subscripts):
        return None
    product = operands[0]
    for operand in operands[1:]:
        product = tables.broadcast_operation(Op.MUL, product, operand)
    if tables.is_closed(product):
        return reduce_terms(product.args)
    return None if product.op is Op.TABLE else product


@register_function("inv inverse pinv cholesky cho_factor")
def _invert_matrix(call: Call) -> Node:
    name = "cholesky" if call.name.startswith("cho") else "inverse"
    if call.name == "pinv" and tables.get_kind(call.first_node) in ("matrix", "frame"):
        name = "pinv"
    result = build_call(name, call.first_node)
    # SciPy returns the upper factor by default, and the other libraries the lower one.
    is_upper = (
        not call.get_constant(1, "lower") if call.package == "scipy" else call.get_constant(None, "upper")
    )
    return tables.build_transpose(result) if call.name == "cholesky" and is_upper else result


@register_function("det slogdet")
def _compute_determinant(call: Call) -> Value:
    value = build_call("variance", strip_row_selection(call.first_node))
    return (
        value if call.name == "det" else build_sequence([ONE, build_operation(Op.LOG, value)], is_tuple=True)
    )


@register_function("solve cho_solve solve_triangular")
def _solve_system(call: Call) -> Node:
    return _multiply_by_inverse(
        call.interpreter, build_call("inverse", strip_row_selection(call.first_node)), call.get_node(1, "b")
    )


@register_function("qr")
def _decompose_qr(call: Call) -> Value:
    # Q spans the same columns, and `solve(R, Q.T @ t)` gives their coefficients.
    return build_sequence([call.first_node, build_statistic("triangle", call.first_node)], is_tuple=True)


@register_function("lstsq")
def _solve_least_squares(call: Call) -> Value:
    design, response = call.first_node, call.get_node(1, "b")
    unweighted = _strip_common_weight(design) if design.op is Op.TABLE else design
    weight = next(
        (
            arg
            for arg in strip_row_selection(response).args
            if unweighted is not design
            and strip_row_selection(response).op is Op.MUL
            and arg in strip_row_selection(design.args[0]).args
        ),
        None,
    )
    if weight:
        design, response = (
            unweighted,
            build_row_selection(
                strip_row_selection(response).args[strip_row_selection(response).args[0] is weight],
                graph.get_row_mask(response),
            ),
        )
    estimates = emit_fit(
        call.interpreter, design, response, weighted=weight is not None and is_bootstrap(weight)
    )
    return build_sequence(
        [estimates, *(build_statistic(name, estimates) for name in ("rss", "rank", "singular"))],
        is_tuple=True,
    )
