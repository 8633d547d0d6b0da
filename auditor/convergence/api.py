"""`auditor.diagnose`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from auditor.convergence import adapters, cells, distributions, fixed_point, formulas, identities, verdicts
from auditor.convergence.bins import choose_group_bins
from auditor.convergence.diagnosis import Diagnosis
from auditor.convergence.result import VariableResult
from auditor.convergence.run import Imputations
from auditor.convergence.sources import load_run
from auditor.tables.errors import InputError

_DETERMINISTIC_NOTE = (
    "The imputer draws no noise, so it is judged by whether its changes shrink. Its result is a single "
    "imputation: pooling several of them would understate standard errors."
)


def diagnose(
    *sources: Any,
    derived: str | Iterable[str] | Mapping[str, str] = (),
    by: str | None = None,
    bins: Mapping[str, Sequence[float]] | None = None,
    data: Any = None,
    chains: int = 5,
    iterations: int | None = None,
    seed: int = 0,
    deterministic: bool = False,
) -> Diagnosis:
    """Judge whether the chains of one run have settled, and compare what they imputed with what was observed.

    Args:
        sources: A `Recorder`; files or data frames; a chain × iteration (× variable) array, or a dict of
            them; ArviZ data; or imputers: `MICEData`, `IterativeImputer` or miceforest's `ImputationKernel`.
        derived: Identities to check, such as `"bmi = wgt / (hgt / 100) ** 2"`.
        by: A column within whose groups the distributions are also compared.
        bins: The edges of the bins, by variable, in place of the automatic ones.
        data: The incomplete data, for an `IterativeImputer`.
        chains, iterations, seed: How to run copies of a `MICEData` or an `IterativeImputer`. Several
            imputers are one chain each, and keep their own seeds.
        deterministic: Judge a `Recorder` by whether its changes shrink, for an imputer that draws no noise.

    Raises:
        ValueError: The input cannot be read, or its parts do not belong together.
    """
    run = load_run(sources, adapters.RunSettings(data, chains, iterations, seed))
    definitions = _list_definitions(derived)
    if run.imputations is None and (definitions or by is not None or bins):
        raise InputError("identities, groups and bins need the completed data, and only traces were given")
    # A run of traces alone is treated as imputed data with no columns.
    imputations = run.imputations or Imputations((), None, {})
    parsed_formulas = [formulas.parse_formula(text, imputations) for text in definitions]
    derived_names = {formula.target for formula in parsed_formulas}
    cells.require_observed_unchanged(imputations, derived_names)
    by_column = None if by is None else imputations.get_column(by)
    grouping = None if by_column is None else distributions.Grouping(by_column, choose_group_bins(by_column))
    edges = {imputations.get_column(name).name: bin_edges for name, bin_edges in (bins or {}).items()}

    notes = cells.describe_unimputed_cells(imputations) + cells.describe_similar_labels(imputations)
    if deterministic and imputations.iterations is None:
        raise InputError("deterministic=True needs the imputed cells of each iteration: use a Recorder")
    if deterministic or run.is_deterministic:
        check_duplicates = run.has_own_chains and not deterministic
        judgements = fixed_point.judge_variables(imputations, check_duplicates=check_duplicates)
        notes.append(_DETERMINISTIC_NOTE)
    else:
        judgements = verdicts.judge_variables(run.traces, run.imputations)
    if not judgements:
        raise InputError("there are no imputed values to diagnose")
    traces = {trace.variable: trace for trace in run.traces}
    columns = {column.name: column for column in imputations.imputed_columns}
    variables = {}
    for name, judgement in judgements.items():
        cell_count, comparison = None, None
        if column := columns.get(name):
            cell_count = len(column.rows)
            comparison = distributions.compare_distributions(
                column, imputations, judgement, grouping, edges.get(name)
            )
        is_derived = name in derived_names
        if is_derived and traces and name not in traces and not judgement.verdict.is_fault:
            judgement = replace(
                judgement, reason="It is derived and has no trace: see the verdicts of its sources."
            )
        variables[name] = VariableResult(
            name, judgement, traces.get(name), cell_count, comparison, is_derived
        )
    identity_results = tuple(identities.check_identity(formula, imputations) for formula in parsed_formulas)
    return Diagnosis(variables, identity_results, tuple(notes))


def _list_definitions(derived: str | Iterable[str] | Mapping[str, str]) -> list[str]:
    if isinstance(derived, Mapping):
        return [f"{name} = {formula}" for name, formula in derived.items()]
    return [derived] if isinstance(derived, str) else list(derived)
