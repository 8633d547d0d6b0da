"""Finds terms whose definition differs between where they are fitted, applied, stored and analysed."""

from collections.abc import Iterator
from itertools import combinations

from auditor.ir import graph, tables
from auditor.ir.builder import substitute_nodes
from auditor.ir.draws import is_simulated
from auditor.ir.evaluator import is_close
from auditor.ir.events import Event, Overwrite
from auditor.ir.nodes import Node
from auditor.ir.operations import ELEMENTWISE, REDUCTIONS, Op
from auditor.model import redefinitions
from auditor.model.definitions import (
    DefinitionAnalysis,
    classify_nonlinearity,
    find_data_columns,
    is_evaluable,
)
from auditor.model.linear_predictors import (
    LinearPredictor,
    build_negation,
    find_intercept_index,
    iter_linear_predictors,
)
from auditor.model.roles import RoleAnalysis
from auditor.model.steps import ImputationStep
from auditor.model.term_mismatch import TermMismatch, TermUse
from auditor.model.term_samples import TermSample

# All pairs of the latest formulas of a column are compared, so this bounds the work.
_MAX_FORMULA_COUNT = 4


def find_term_mismatches(
    steps: list[ImputationStep], roles: RoleAnalysis, events: list[Event], definitions: DefinitionAnalysis
) -> list[TermMismatch]:
    """Return the results of the first comparison that has any, since one cause usually shows in several."""
    return (
        list(filter(None, (_check_linear_predictors(step, definitions) for step in steps)))
        or list(_iter_redefined_columns(roles, events, definitions))
        or list(redefinitions.iter_model_mismatches(steps, roles, definitions))
    )


def _check_linear_predictors(step: ImputationStep, definitions: DefinitionAnalysis) -> TermMismatch | None:
    mismatches = (
        _compare_multiplier(predictor, index, definitions)
        for predictor in iter_linear_predictors(step, definitions)
        for index in predictor.multipliers
    )
    return next(filter(None, mismatches), None)


def _compare_multiplier(
    predictor: LinearPredictor, index: int, definitions: DefinitionAnalysis
) -> TermMismatch | None:
    """Compare the design column at `index` with the value that its coefficient is multiplied by."""
    fit, multiplier = predictor.fit, predictor.multipliers[index]
    fitted = definitions.get_definition(fit.design.args[index])
    applied = _substitute_same_column(definitions.get_definition(multiplier), fitted)
    if not _are_comparable(fitted, applied):
        return None
    sample = TermSample([fitted, applied, build_negation(applied)])
    # A multiplier is constant if the term is subtracted for a partial residual or is set to one level.
    values = sample.columns[applied]
    is_varying = sample.is_usable and not all(is_close(value, values[0], 1e-9) for value in values)
    witness = sample.describe_difference(fitted, applied, definitions.format_term) if is_varying else None
    # Without an intercept, the sign of the whole predictor is unknown.
    if not witness or (
        find_intercept_index(fit) is None
        and not sample.describe_difference(fitted, build_negation(applied), str)
    ):
        return None
    written = multiplier.args[0] if multiplier.op is Op.NEG else multiplier
    site = written.site if written.op in ELEMENTWISE and not is_simulated(written) else None
    first = TermUse(fitted, fit.design.args[index].site or fit.site, "fitted")
    second = TermUse(applied, site or predictor.value.site or fit.site, "applied")
    return TermMismatch(first, second, witness)


def _are_comparable(first: Node, second: Node) -> bool:
    same_data = find_data_columns(first) and find_data_columns(first) == find_data_columns(second)
    return first is not second and bool(same_data) and is_evaluable(first) and is_evaluable(second)


def _substitute_same_column(applied: Node, fitted: Node) -> Node:
    """Rewrite `applied` in the data column of `fitted`, if it reads the column of the same name in another
    table.
    """
    fitted_columns, applied_columns = find_data_columns(fitted), find_data_columns(applied)
    if len(fitted_columns) != 1 or len(applied_columns) != 1 or fitted_columns == applied_columns:
        return applied
    (first,), (second,) = fitted_columns, applied_columns
    if (
        first.op == second.op == Op.ITEM
        and first.args[1] is second.args[1]
        and graph.get_string_constant(first.args[1])
    ):
        statistics = {part: part for part in graph.walk_direct(applied) if part.op in REDUCTIONS}
        return substitute_nodes(applied, {**statistics, second: first})
    return applied


def _iter_redefined_columns(
    roles: RoleAnalysis, events: list[Event], definitions: DefinitionAnalysis
) -> Iterator[TermMismatch]:
    """Check each stored column that is assigned two formulas."""
    variables = roles.variables
    cells = [cell for fit in roles.fits for cell in tables.flatten_columns(fit.design)]
    read = list(
        graph.walk_nodes(
            cells, lambda candidate: candidate.op not in ELEMENTWISE or variables.of(candidate) is not None
        )
    )
    # If a column is recomputed before every read, its first formula appears only in the overwritten value.
    replaced = (event.old for event in events if isinstance(event, Overwrite) and event.new in read)
    for part in dict.fromkeys((*read, *(old for old in replaced if old.op is Op.CARRIED))):
        is_stored = part.op is Op.CARRIED or (part.op is Op.WHERE and variables.is_version_choice(part))
        formulas = definitions.find_formulas(part) if is_stored and not variables.of(part) else []
        for later, earlier in combinations(formulas[:_MAX_FORMULA_COUNT], 2):
            first, second = definitions.get_definition(earlier), definitions.get_definition(later)
            sample = TermSample([first, second]) if _are_comparable(first, second) else None
            witness = (
                sample
                and sample.is_usable
                and sample.describe_difference(first, second, definitions.format_term)
            )
            if witness and earlier.site and later.site:
                uses = TermUse(first, earlier.site, "first defined"), TermUse(second, later.site, "refreshed")
                # If no fit reads the first formula, it only suggests what was intended.
                mismatch = TermMismatch(*uses, witness, is_certain=part in read)
                has_same_form = classify_nonlinearity(first) == classify_nonlinearity(second) != frozenset()
                if mismatch.is_certain or (has_same_form and not mismatch.is_recomputation):
                    yield mismatch
