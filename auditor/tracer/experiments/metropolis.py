"""Finds the Metropolis-Hastings updates of a run, and reports the verdict on each."""

import numpy as np

from auditor.tracer.experiments.chain_survey import Survey
from auditor.tracer.experiments.chains import Chain, ChainFinder
from auditor.tracer.experiments.factors import build_record_edits, find_record_columns, has_response
from auditor.tracer.experiments.gradients import match_state
from auditor.tracer.experiments.hastings import Context, HastingsJudge, Verdict
from auditor.tracer.experiments.study import Results, Study
from auditor.tracer.experiments.terms import TermTable
from auditor.tracer.experiments.updates import METROPOLIS, REJECTION, Update
from auditor.tracer.runtime.events import Decision, Draw, Intervention
from auditor.tracer.runtime.scales import fit_scale


def find_update_chains(study: Study, finder: ChainFinder) -> list[Chain]:
    chains = []
    for update in study.updates:
        step = study.select_steps(update)[0]
        tests = [
            item
            for item in step.decisions
            if not item.is_categorical and item.location not in finder.coin_locations
        ]
        has_proposal = step.row_draws or any(
            item.location in finder.coin_locations for item in step.decisions
        )
        for location in dict.fromkeys(item.location for item in tests) if has_proposal else ():
            decisions = [item for item in tests if item.location == location]
            if not _is_rejection_sampler(study, update, decisions) and (
                chain := finder.create_chain(decisions, update)
            ):
                chain.decisions = [
                    item for other in update.steps for item in other.decisions if item.location == location
                ]
                update.kind = METROPOLIS
                chains.append(chain)
            elif update.kind == REJECTION and not _is_rejection_sampler(study, update, decisions):
                update.kind = METROPOLIS
                study.results.add_unchecked(
                    decisions[0].site,
                    "the proposal and the acceptance ratio of this test were "
                    "not checked: its step could not be "
                    "repeated with other draws. `auditor.verify` checks an update of any form",
                )
    return chains


def _is_rejection_sampler(study: Study, update: Update, decisions: list[Decision]) -> bool:
    """A rejection sampler tries again until each row has an accepted candidate, and then stops."""
    attempts: dict[int, list[list[bool]]] = {}
    for decision in decisions:
        for row in np.unique(decision.rows).tolist():
            attempts.setdefault(row, []).append(decision.outcomes[decision.rows == row].tolist())
    for outcome in (True, False):
        ends_on_acceptance = [
            outcome in groups[-1] and not any(outcome in group for group in groups[:-1])
            for groups in attempts.values()
        ]
        if (
            -1 not in attempts
            and np.mean(ends_on_acceptance) > 0.97
            and any(len(groups) > 1 or len(groups[0]) > 1 for groups in attempts.values())
        ):
            return True
    accepted = [sum(int(np.sum(item.outcomes == outcome)) for item in decisions) for outcome in (True, False)]
    loop = decisions[0].iteration
    is_open_ended = (
        loop is not None and study.executor.instrumenter.sites[study.baseline.plan.sites[loop.loop]].has_exit
    )
    return is_open_ended and update.column.missing_rows.size in accepted


def find_free_chains(decisions: list[Decision], finder: ChainFinder, results: Results) -> list[Chain]:
    """Probe the accept tests that belong to no row."""
    chains = []
    tests = [
        item for item in decisions if not item.is_categorical and item.location not in finder.coin_locations
    ]
    for location in dict.fromkeys(item.location for item in tests):
        group = [item for item in tests if item.location == location]
        if len(group) < 2 or not any(
            finder.find_proposal(item) or finder.has_reused_uniform(group) for item in group
        ):
            continue
        if chain := finder.create_chain(group, None):
            chains.append(chain)
        else:
            results.add_unchecked(
                group[0].site,
                "this accept test belongs to no imputed column, and hands no state to its next step",
            )
    return chains


def separate_likelihood(study: Study, chain: Chain, finder: ChainFinder) -> None:
    """Find the terms of the ratio that respond to the record's outcome, or to a model of it."""
    survey = next(iter(chain.complete_surveys), None)
    if survey is None or chain.update is None:
        return
    edits = build_record_edits(study, find_record_columns(study), chain.update.column.missing_rows)
    # A term such as a cumulative hazard responds to the outcome only through the model's parameters.
    intervention = Intervention(
        edits=edits,
        is_unpinned=lambda event: any(has_response(study, event, index) for index in study.outcome),
        follows_parameters=True,
        fixed_locations=study.row_draw_locations,
    )
    other = finder.survey_chain(chain, intervention, is_repeat=True, is_brief=True)[0][
        chain.surveys.index(survey)
    ]
    if (0, 3) in other.moves:
        before, after = TermTable.read_terms(survey, survey.terms), TermTable.read_terms(other, survey.terms)
        chain.likelihood_keys = {
            term.key
            for term, first, second in zip(survey.terms, before, after, strict=True)
            if (np.abs(first - second) > 1e-6).any()
        }


def _build_context(study: Study | None, chain: Chain, survey: Survey) -> Context:
    if study is None or chain.update is None:
        return Context(None, None, None, None)
    column, matches = chain.update.column, match_state(study, chain, survey)
    fit = study.find_fit(study.select_steps(chain.update)[0], {column.index})
    transform = None
    if fit and matches:
        values = column.values[~column.is_missing]
        fitted = fit.responses[column.index][1].apply(values) if column.index in fit.responses else values
        scale = fit_scale(dict(matches).get(column.index, matches[0][1]).apply(values), fitted)
        transform = scale.transform if scale else None
    table = TermTable(survey)
    has_covariate_term = None
    if chain.likelihood_keys is not None:
        has_covariate_term = any(
            table.is_varying(index) and not term.is_nested and term.key not in chain.likelihood_keys
            for index, term in enumerate(survey.terms)
        )
    levels = matches[0][1].apply(column.levels) if matches and len(matches) == 1 else None
    return Context(transform, has_covariate_term, chain.update.proposes_from_covariate_model, levels)


def judge_chain(study: Study | None, chain: Chain, finder: ChainFinder, results: Results) -> None:
    name = chain.update.column.name if chain.update else ""
    reuse = Verdict("MH013", "successive steps compare their ratios with the same uniform value")
    verdicts = [reuse if finder.has_reused_uniform(chain.decisions) else None]
    for survey in reversed(chain.complete_surveys):
        judge = HastingsJudge(survey, _build_context(study, chain, survey))
        verdicts.append(judge.judge_step())
        chain.correction_keys = {survey.terms[index].key for index in judge.correction_terms}
        chain.is_proposal_a_factor = judge.is_proposal_a_factor
    faults = [verdict for verdict in verdicts if verdict and verdict.code]
    is_explained = any(
        fault.subject == name and fault.code.startswith(("PAS", "TRF")) for fault in results.faults
    )
    proposal = [
        (event.site, "proposal drawn here")
        for event in chain.surveys[0].probe.proposal[:1]
        if isinstance(event, Draw)
    ]
    if faults and not (is_explained and faults[0].code in ("MH001", "MH002", "MH003", "PAS001")):
        code, evidence, is_certain = faults[0]
        results.add_fault(code, chain.site, evidence, name, *proposal, is_certain=is_certain)
        if not is_certain:
            results.add_unchecked(
                chain.site,
                "no fit shows on which scale this target is a density, so a "
                "merged Jacobian cannot be ruled out",
            )
    elif None in verdicts[1:]:
        chain.is_verified = True
        if chain.update:
            chain.update.checks.append("satisfies detailed balance")
    elif not is_explained:
        reason = next(
            (verdict.evidence for verdict in verdicts if verdict),
            "its proposal is no one-to-one function of its draws",
        )
        results.add_unchecked(
            chain.site, f"the acceptance ratio of this step was not checked: {reason}. Try `auditor.verify`"
        )
