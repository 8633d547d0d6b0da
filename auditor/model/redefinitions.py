"""Finds terms of an imputation model that no analysis of the imputed data shares."""

from collections.abc import Iterator
from dataclasses import dataclass

from auditor.ir import coefficients, graph, tables
from auditor.ir.builder import build_operation
from auditor.ir.draws import is_simulated
from auditor.ir.events import Fit, Site
from auditor.ir.nodes import NONE, TRUE, Node
from auditor.ir.operations import ELEMENTWISE, Op
from auditor.model.definitions import (
    DefinitionAnalysis,
    classify_nonlinearity,
    find_data_columns,
    has_constants,
    has_recomputed_constants,
    is_evaluable,
)
from auditor.model.factors import find_fit_set
from auditor.model.roles import RoleAnalysis
from auditor.model.stale_reads import get_report_site
from auditor.model.steps import ImputationStep
from auditor.model.term_mismatch import TermMismatch, TermUse
from auditor.model.term_samples import TermSample

# A term with fewer distinct sampled values than this is a step function, and not a hinge.
_MAX_STEP_LEVELS = 8


def iter_model_mismatches(
    steps: list[ImputationStep], roles: RoleAnalysis, definitions: DefinitionAnalysis
) -> Iterator[TermMismatch]:
    if not steps:
        return
    final_steps = [step for step in steps if step.is_final]
    roots = [
        *(root for step in final_steps for root in step.roots),
        *(update.source_test for update in steps[0].updates),
    ]
    imputation_fits = dict.fromkeys(coefficients.find_fits(*roots))
    cycles = {step.cycle for step in steps}
    other_fits = (
        fit for fit in roles.fits if fit not in imputation_fits and cycles.isdisjoint(fit.context.loops)
    )
    analyses = [fit for fit in other_fits if _uses_imputed_data(fit, roles)]
    substantive_responses = {response for fit in imputation_fits for response in roles.get_responses(fit)}
    for fit in (*imputation_fits, *filter(None, (_infer_model(step, definitions) for step in final_steps))):
        later = [analysis for analysis in analyses if analysis.order > fit.order]
        same_outcome = [
            analysis for analysis in later if roles.get_responses(analysis) & roles.get_responses(fit)
        ]
        mismatches = [
            _compare_fits(fit, analysis, definitions, same_outcome=bool(same_outcome))
            for analysis in same_outcome or later
            # An analysis whose own model is used for imputing need not share the terms of a covariate model.
            if same_outcome
            or substantive_responses.isdisjoint(roles.get_responses(analysis))
            or fit.response is NONE
            or _is_chained(fit, final_steps)
        ]
        # An imputer's default terms are not the user's definitions, but its constants are.
        if all(mismatches):
            yield from (
                first
                for first in filter(None, mismatches[:1])
                if not fit.by_imputer or first.is_recomputation
            )
        yield from _check_standardization(fit, later, definitions)
        yield from _check_spline_knots(fit, same_outcome, definitions)


def _uses_imputed_data(fit: Fit, roles: RoleAnalysis) -> bool:
    sources = roles.variables.sources(*tables.flatten_columns(fit.design), fit.response)
    return any(version is not variable for variable, versions in sources.items() for version in versions)


def _is_chained(fit: Fit, steps: list[ImputationStep]) -> bool:
    return any(step.is_chained and fit in step.fits for step in steps)


def _infer_model(step: ImputationStep, definitions: DefinitionAnalysis) -> Fit | None:
    """Build a fit from the terms that `step` multiplies by parameters or uses as indices, if it uses no
    outcome fit.
    """
    variables, variable, event = definitions.variables, step.imputation.variable, step.imputation.event
    if not event.context.loops or not find_fit_set(*step.roots).isdisjoint(
        step.roles.get_role(variable).outcome_fits
    ):
        return None

    def is_term(value: Node) -> bool:
        definition = definitions.get_definition(value)
        from_data = all(data.order < event.context.loops[0].start for data in find_data_columns(definition))
        return (
            variable in variables.sources(value)
            and is_evaluable(definition)
            and bool(classify_nonlinearity(definition))
            and from_data
        )

    terms = []
    for part in graph.walk_nodes(
        step.roots, lambda candidate: variables.is_barrier(candidate) or variables.is_version(candidate)
    ):
        if part.op is Op.ITEM and is_term(part.args[1]):
            terms.append(build_operation(Op.LEVELS, part.args[1]))
        for term, factor in (part.args, part.args[::-1]) if part.op is Op.MUL else ():
            if factor.op in (Op.ITEM, Op.CARRIED) and not variables.sources(factor) and is_term(term):
                terms.append(term)
    if not terms:
        return None
    design = tables.build_positional_table("matrix", [variable, *dict.fromkeys(terms)])
    return Fit(event.site, event.context, design, NONE, TRUE, False, False, False, order=event.order)


def _check_standardization(
    imputation_fit: Fit, analyses: list[Fit], definitions: DefinitionAnalysis
) -> Iterator[TermMismatch]:
    """Check for a variable that is imputed with fixed constants and analysed with those of each imputed data
    set.
    """
    first = definitions.get_definition(imputation_fit.response)
    if (
        not imputation_fit.linear
        or first.op not in (Op.SUB, Op.DIV, Op.ADD, Op.MUL)
        or not has_constants(first)
        or has_recomputed_constants(first)
        or not is_evaluable(first)
    ):
        return
    for cell in (cell for fit in analyses for cell in tables.flatten_columns(fit.design)):
        second = definitions.get_definition(cell)
        if (
            cell.site
            and has_recomputed_constants(second)
            and (find_data_columns(second), classify_nonlinearity(second))
            == (find_data_columns(first), classify_nonlinearity(first))
        ):
            uses = (
                TermUse(first, imputation_fit.response.site or imputation_fit.site, "imputed"),
                TermUse(second, cell.site, "analysed"),
            )
            yield TermMismatch(*uses, "the second changes with each data set")


def _check_spline_knots(
    imputation_fit: Fit, analyses: list[Fit], definitions: DefinitionAnalysis
) -> Iterator[TermMismatch]:
    """Check for a spline basis whose knots are fixed in one model and recomputed in the other."""

    def find_bases(fit: Fit) -> dict[frozenset[Node], Node]:
        terms = map(definitions.get_definition, tables.flatten_columns(fit.design))
        return {
            find_data_columns(term): term
            for term in terms
            if term.op is Op.LEVELS and graph.is_call_to(term.args[0], "bs", "cr")
        }

    imputed = find_bases(imputation_fit)
    for analysis in analyses:
        for columns, term in find_bases(analysis).items():
            if columns in imputed:
                uses = (
                    TermUse(imputed[columns], imputation_fit.site, "imputed"),
                    TermUse(term, get_report_site(analysis), "analysed"),
                )
                mismatch = TermMismatch(*uses, "the knots of one change with each data set")
                if mismatch.is_recomputation:
                    yield mismatch


def _get_evaluable_terms(fit: Fit, definitions: DefinitionAnalysis) -> dict[Node, Node]:
    """Map each evaluable term of `fit` to its design column."""
    terms = {definitions.get_definition(cell): cell for cell in tables.flatten_columns(fit.design)}
    return {term: cell for term, cell in terms.items() if find_data_columns(term) and is_evaluable(term)}


def _get_column_site(cell: Node, fit: Fit) -> Site:
    return cell.site if cell.site and cell.op is not Op.CARRIED else fit.site


def _compare_fits(
    imputation_fit: Fit, analysis: Fit, definitions: DefinitionAnalysis, *, same_outcome: bool
) -> TermMismatch | None:
    imputed, analysed = (
        _get_evaluable_terms(imputation_fit, definitions),
        _get_evaluable_terms(analysis, definitions),
    )
    for data in dict.fromkeys(map(find_data_columns, analysed)):
        imputation_terms, analysis_terms = (
            [term for term in side if find_data_columns(term) == data] for side in (imputed, analysed)
        )
        is_imputed = any(definitions.variables.sources(analysed[term]) for term in analysis_terms)
        if (
            not imputation_terms
            or set(imputation_terms) == set(analysis_terms)
            or not (is_imputed or _have_same_nonlinearity_count(imputation_terms, analysis_terms))
        ):
            continue
        lower_order_terms = [term for term in (*imputed, *analysed) if find_data_columns(term) < data]
        sample = TermSample([*imputation_terms, *analysis_terms, *lower_order_terms])
        pair = (
            _BasisComparison(
                sample, imputation_terms, analysis_terms, lower_order_terms, same_outcome
            ).find_unshared_pair()
            if sample.is_usable
            else None
        )
        if pair:
            first, second = pair
            uses = (
                TermUse(first, _get_column_site(imputed[first], imputation_fit), "imputed"),
                TermUse(second, _get_column_site(analysed[second], analysis), "analysed"),
            )
            return TermMismatch(
                *uses,
                sample.describe_difference(first, second, definitions.format_term)
                or "they group the data differently",
            )
    return None


def _have_same_nonlinearity_count(imputation_terms: list[Node], analysis_terms: list[Node]) -> bool:
    """Return whether both lists contain the same positive number of thresholds and logs."""
    sides = (
        graph.walk_nodes(side, lambda candidate: candidate.op not in ELEMENTWISE or is_simulated(candidate))
        for side in (imputation_terms, analysis_terms)
    )
    counts = {sum(part.op in (Op.LT, Op.LE, Op.LOG) for part in side) for side in sides}
    return len(counts) == 1 and counts != {0}


@dataclass(frozen=True)
class _BasisComparison:
    """The terms of two models in the same data columns, and the lower-order terms of either model."""

    sample: TermSample
    imputation_terms: list[Node]
    analysis_terms: list[Node]
    lower_order_terms: list[Node]
    same_outcome: bool

    def find_unshared_pair(self) -> tuple[Node, Node] | None:
        imputation_only, analysis_only = (
            self._find_terms_outside_span(self.imputation_terms, self.analysis_terms),
            self._find_terms_outside_span(self.analysis_terms, self.imputation_terms),
        )
        for first, second in ((a, b) for a in imputation_only for b in analysis_only):
            has_same_shape = classify_nonlinearity(first) == classify_nonlinearity(second)
            if classify_nonlinearity(first) and (
                has_same_shape or (self.same_outcome and classify_nonlinearity(second))
            ):
                return first, second
        return (
            None
            if imputation_only or analysis_only
            else next(filter(None, map(self._find_reparametrization, self.analysis_terms)), None)
        )

    def _find_terms_outside_span(self, terms: list[Node], others: list[Node]) -> list[Node]:
        spanning = [*others, *self.lower_order_terms]
        return [
            term
            for term in terms
            if not all(self.sample.is_in_span(spanning, column) for column in self.sample.get_basis(term))
        ]

    def _find_reparametrization(self, second: Node) -> tuple[Node, Node] | None:
        """Find a term whose coefficient has other units or recomputed constants, although both models span
        the same functions.
        """
        first = next(
            (
                term
                for term in self.imputation_terms
                if (classify_nonlinearity(term), _get_degree(term))
                == (classify_nonlinearity(second), _get_degree(second))
            ),
            None,
        )
        if first is None or not all(term.op in ELEMENTWISE - {Op.LEVELS} for term in (first, second)):
            return None
        if "step" in classify_nonlinearity(first) and len(set(self.sample.columns[first])) < _MAX_STEP_LEVELS:
            return None
        if has_recomputed_constants(first) or has_recomputed_constants(second):
            differ = (
                has_recomputed_constants(first) != has_recomputed_constants(second)
                and has_constants(first)
                and has_constants(second)
            )
            return (first, second) if differ else None
        shift = [a - b for a, b in zip(self.sample.columns[first], self.sample.columns[second], strict=True)]
        absorbed = self.sample.is_in_span(
            [term for term in (*self.imputation_terms, *self.lower_order_terms) if term is not first], shift
        )
        if (
            (self.same_outcome or classify_nonlinearity(first))
            and not absorbed
            and self.sample.describe_difference(first, second, str)
        ):
            return first, second
        return None


def _get_degree(term: Node) -> float:
    if term.op is Op.POW:
        return _get_degree(term.args[0]) * (graph.get_numeric_constant(term.args[1]) or 1)
    if term.op not in ELEMENTWISE:
        return len(find_data_columns(term))
    degrees = [_get_degree(arg) for arg in term.args]
    return (
        sum(degrees) if term.op is Op.MUL else degrees[0] - degrees[1] if term.op is Op.DIV else max(degrees)
    )
