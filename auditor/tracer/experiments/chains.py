"""Finds the Metropolis-Hastings updates of a baseline, by probing each accept test."""

import itertools
import math
from dataclasses import dataclass, field, replace

import numpy as np

from auditor.tracer.experiments.chain_probe import ChainProbe
from auditor.tracer.experiments.chain_survey import Survey, Surveyor
from auditor.tracer.experiments.updates import Update
from auditor.tracer.runtime.events import Decision, Draw, Event, Intervention, Reduction
from auditor.tracer.runtime.executor import Execution, Executor
from auditor.tracer.runtime.probing import ProbeTarget
from auditor.tracer.runtime.tape import TapeKey

# A row-by-row sampler is probed in this many rows. A vectorised one is probed in all rows at once.
_PROBED_ROW_COUNT = 4


@dataclass(eq=False)
class Chain:
    """One accept test. `update` is None for a chain that belongs to no row, such as one of parameters."""

    decisions: list[Decision]
    probed: list[Decision]
    update: Update | None
    surveys: list[Survey] = field(default_factory=list)
    advances: bool = False
    execution: Execution | None = None
    # The terms that make up the likelihood and the correction.
    likelihood_keys: set[TapeKey] | None = None
    correction_keys: set[TapeKey] = field(default_factory=set)
    is_proposal_a_factor: bool = False
    is_verified: bool = False

    @property
    def site(self) -> int:
        return self.decisions[0].site

    @property
    def complete_surveys(self) -> list[Survey]:
        return [survey for survey in self.surveys if survey.is_complete]


def is_coin(decisions: list[Decision]) -> bool:
    """Return whether every decision has the same probability, like one that picks a direction."""
    first = decisions[0].log_probabilities.flat[:1]
    return (
        bool(first.size)
        and first[0] < 0
        and all((decision.log_probabilities == first).all() for decision in decisions)
    )


class ChainFinder:
    def __init__(self, executor: Executor, baseline: Execution) -> None:
        self._executor, self._baseline, self._events = executor, baseline, baseline.log.events
        self.decisions_by_location: dict[int, list[Decision]] = {}
        for event in self._events:
            if isinstance(event, Decision):
                self.decisions_by_location.setdefault(event.location, []).append(event)
        self.coin_locations = {
            location for location, group in self.decisions_by_location.items() if is_coin(group)
        }

    def _list_preceding(self, decision: Decision) -> list[Event]:
        """Return the events of the decision's iteration since the last fit or other test, the latest
        first.
        """
        start = self._baseline.plan.get_start_time(decision)
        preceding = []
        for event in reversed(self._events[start : decision.time]):
            is_test = isinstance(event, Decision) and event.location not in self.coin_locations
            if is_test or (isinstance(event, Reduction) and event.is_reducing and _is_fit_operation(event)):
                break
            preceding.append(event)
        return preceding

    def find_proposal(self, decision: Decision) -> list[Draw | Decision]:
        preceding = self._list_preceding(decision)
        consumed = {event.uniform for event in [decision, *preceding] if isinstance(event, Decision)}
        shape = decision.outcomes.shape
        found = {
            event.location: event
            for event in preceding
            if isinstance(event, Draw | Decision)
            and event not in consumed
            and (decision.outcomes.size == 1 or event.rows.shape[: len(shape)] == shape)
        }
        return list(found.values())[::-1]

    def has_reused_uniform(self, decisions: list[Decision]) -> bool:
        """Return whether successive iterations of a loop test against one draw."""
        return any(
            first.uniform is not None
            and first.uniform is second.uniform
            and first.uniform.rows.size == first.outcomes.size
            and first.iteration != second.iteration
            for first, second in itertools.pairwise(decisions)
        )

    def create_chain(self, decisions: list[Decision], update: Update | None) -> Chain | None:
        """Probe the test of `decisions`, and return None if no acceptance hands a state to the next step."""
        probed: dict[object, Decision] = {}
        for decision in decisions:
            if decision.iteration and self.find_proposal(decision):
                row = int(decision.rows.flat[0])
                probed.setdefault((decision.iteration.loop, row), decision)
            if len(probed) == (_PROBED_ROW_COUNT if decision.outcomes.size == 1 and update else 1):
                break
        chain = Chain(decisions, list(probed.values()), update)
        for advances in (False, True) if probed else ():
            chain.advances = advances
            chain.surveys, chain.execution = self.survey_chain(chain, Intervention())
            if any(survey.is_chain for survey in chain.surveys):
                return chain
            loop = chain.probed[0].iteration.loop  # type: ignore[union-attr]
            site = self._executor.instrumenter.sites[self._baseline.plan.sites[loop]]
            if site.ignores_variable or site.has_exit:
                break
        return None

    def survey_chain(
        self, chain: Chain, intervention: Intervention, *, is_repeat: bool = False, is_brief: bool = False
    ) -> tuple[list[Survey], Execution]:
        """Survey each probed decision. A repeat visits the points of the chain's own surveys."""
        surveys, targets = [], {}
        for index, decision in enumerate(chain.probed):
            surveys.append(Survey(ChainProbe(decision, self.find_proposal(decision))))
            reference = chain.surveys[index] if is_repeat else None
            if decision.iteration and (reference is None or reference.is_complete):
                script = Surveyor(surveys[-1], reference).run_survey(is_brief=is_brief)
                targets[decision.iteration] = ProbeTarget(
                    decision.location, script, chain.advances, self._find_guards(decision)
                )
        # A sum over the rows inside a step is a part of its ratio, and not a fit.
        inner = {
            event.site
            for decision in chain.probed
            for event in self._list_preceding(decision)
            if isinstance(event, Reduction) and decision.outcomes.size == 1
        }
        columns = (
            {write.column for step in chain.update.steps[:2] for write in step.writes}
            if chain.update
            else set()
        )
        is_refitted = intervention.is_unpinned
        intervention = replace(
            intervention,
            is_unpinned=lambda event: event.site in inner or is_refitted(event),
            unpinned_columns=frozenset(columns),
        )
        return surveys, self._executor.reexecute(self._baseline, intervention, targets)

    def _find_guards(self, decision: Decision) -> dict[int, bool]:
        """Return the comparisons of the ratio with 1, or of its logarithm with 0, that precede the test."""
        if decision.outcomes.size > 1:
            return {}
        log_ratio = float(decision.log_probabilities.flat[0])
        sizes = (abs(log_ratio), abs(math.expm1(min(log_ratio, 1))))
        return {
            location: result
            for location, difference, result in self._baseline.hooks.comparisons.get(decision.iteration, ())
            if any(math.isclose(abs(difference), size, rel_tol=1e-9) for size in sizes)
        }


def _is_fit_operation(event: Reduction) -> bool:
    return event.response_index is not None or (
        any(operand.shape[1] > 1 for operand in event.operands) and np.size(event.result) > 1
    )
