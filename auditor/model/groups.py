"""The groups of rows that code treats differently: by a binary outcome, or by missingness pattern."""

from collections.abc import Iterator, Mapping
from itertools import product

from auditor.ir import graph, tables
from auditor.ir.draws import is_binary
from auditor.ir.evaluator import Dependence
from auditor.ir.nodes import Node
from auditor.ir.notation import format_expression
from auditor.ir.operations import BARRIERS, BOOLEANS, MISSINGNESS, Op
from auditor.model import algebra
from auditor.model.roles import RoleAnalysis, VariableRole

RowGroup = dict[Node, float]

# Each condition doubles the number of groups to check.
_MAX_CONDITION_COUNT = 4


def find_row_groups(
    roots: list[Node],
    role: VariableRole,
    roles: RoleAnalysis,
    varies: Dependence,
    known: Mapping[Node, float],
) -> list[RowGroup]:
    variables = roles.variables
    # A count or an event indicator that a generalised model explains can be 0 or 1 too.
    fits = (
        fit for fit in role.outcome_fits if fit.binary or (not fit.linear and _is_loaded_column(fit.response))
    )
    binary_outcomes = {outcome for fit in fits for outcome in roles.get_responses(fit)}
    binary_outcomes |= set(filter(is_binary, role.outcomes))

    def is_boundary(node: Node) -> bool:
        return (
            node.op in BARRIERS - {Op.SUM}
            or variables.is_version(node)
            or node in role.outcomes
            or node in known
        )

    def iter_group_conditions(part: Node) -> Iterator[Node]:
        if part in binary_outcomes:
            yield part
        elif part.op is Op.MUL or (part.op is Op.WHERE and not variables.is_version(part)):
            conditions = (
                part.args[:1] if part.op is Op.WHERE else [arg for arg in part.args if arg.op in BOOLEANS]
            )
            tests = (
                test for condition in conditions for test, _ in algebra.iter_atomic_conditions(condition)
            )
            yield from (
                condition
                for condition in tests
                if condition not in known
                and not varies(condition)
                and _is_row_condition(condition, role, roles, binary_outcomes)
            )

    tests = list(
        dict.fromkeys(
            test for part in graph.walk_nodes(roots, is_boundary) for test in iter_group_conditions(part)
        )
    )[:_MAX_CONDITION_COUNT]
    return [dict(zip(tests, values, strict=True)) for values in product((1.0, 0.0), repeat=len(tests))]


def _is_loaded_column(column: Node) -> bool:
    return column.op is Op.ITEM and column.args[0].op is Op.INPUT


def _is_row_condition(
    test: Node, role: VariableRole, roles: RoleAnalysis, binary_outcomes: set[Node]
) -> bool:
    if roles.variables.is_mask(test):
        # A row with a missing outcome has no likelihood, and the imputed variable is missing in every updated
        # row.
        outcome_masks = graph.walk_direct(*map(tables.build_missing_mask, role.outcomes - role.covariates))
        # Loaded data is known to have missing values only if it is imputed. A NaN guard is no evidence.
        has_missing_values = test.op is not Op.MISSING_MASK or any(
            roles.variables.iter_imputations(test.args[0])
        )
        return (
            has_missing_values
            and test is not tables.build_missing_mask(role.variable)
            and test not in outcome_masks
        )
    return (
        binary_outcomes.isdisjoint(graph.walk_direct(test))
        and not test.has_fit
        and (roles.depends_on_columns(test, role.outcomes) or _is_part_of_response(test, role))
    )


def _is_part_of_response(test: Node, role: VariableRole) -> bool:
    """Return whether `test` reads a column of an outcome model's response, such as an event flag."""
    columns = {node for node in graph.walk_direct(test) if _is_loaded_column(node)}
    for fit in role.outcome_fits:
        predictors = set(graph.walk_nodes([fit.design]))
        if not columns.isdisjoint(
            set(graph.walk_nodes([fit.response], predictors.__contains__)) - predictors
        ):
            return True
    return False


def describe_groups(groups: list[RowGroup]) -> str:
    """Return the conditions that all `groups` share, as a clause."""
    shared = {
        test: value for test, value in groups[0].items() if all(group[test] == value for group in groups)
    }
    return " and ".join(_describe_condition(*entry) for entry in (shared or groups[0]).items())


def _describe_condition(test: Node, value: float) -> str:
    if test.op in MISSINGNESS and not test.label:
        return f"another variable is {'missing' if value else 'observed'}"
    text = test.label or format_expression(test, lambda node: node.label if node is not test else None)
    if test.op in BOOLEANS and (test.op in MISSINGNESS or not test.label):
        return f"`{text}` {'holds' if value else 'does not hold'}"
    return f"`{text}` is {value:.0f}"
