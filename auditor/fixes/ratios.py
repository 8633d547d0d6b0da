"""The expressions from which an acceptance test is computed, and their values at given points."""

import math
from collections.abc import Callable, Iterable
from functools import cache, cached_property

from auditor.fixes.replay import Replay
from auditor.ir import graph
from auditor.ir.evaluator import Point
from auditor.ir.nodes import Node
from auditor.ir.operations import Op
from auditor.model.fault import NOT_UNDERSTOOD, Fault
from auditor.model.journal import Observation
from auditor.model.profiles import Profile, are_profiles_close

# The search for two exchanged operands is quadratic: this allows 4,950 pairs.
_MAX_EXPRESSIONS = 100


def _compute_log(value: float) -> float:
    return math.log(value) if value > 0 else math.nan


# The transform to the log scale, by the operator that adds a term to the expression.
LOG_SCALE_TRANSFORMS: dict[str, Callable[[float], float]] = {
    "+": lambda value: value,
    "-": lambda value: -value,
    "*": _compute_log,
}


class RatioExpressions:
    def __init__(self, replay: Replay, fault: Fault) -> None:
        self.replay = replay
        self.review = next(review for review in replay.program.reviews if review.update is fault.update)
        assert self.review.ratio_evaluator
        self.update, self.scoring = self.review.update, self.review.ratio_evaluator
        self._kind, self._plain = fault.kind, cache(self.update.simplify)

    @cached_property
    def expressions(self) -> list[Observation]:
        """The expressions on which the acceptance test depends, in program order."""
        update = self.update
        test = update.acceptance_test.probability or update.acceptance_test.condition
        dependencies = set(
            graph.walk_nodes(
                [test],
                lambda node: (
                    node in update.proposals or node in update.currents or node.op in (Op.DRAW, Op.FIT)
                ),
            )
        )
        end = next(
            (
                observation.order
                for observation in self.replay.journal
                if observation.value is update.acceptance_test.condition
            ),
            None,
        )
        end = end or max(
            (update.acceptance_test.condition.order, *(move.event.order for move in update.moves))
        )
        start = min(draw.order for draw in (update.acceptance_test.draw, *update.noise))
        start = min(start, update.loops[-1].start) if update.loops else start
        candidates = [
            observation
            for observation in self.replay.journal
            if start < observation.order < end and observation.value in dependencies
        ]
        # A ratio is assembled last, in the outermost calls.
        nearest = sorted(
            candidates, key=lambda observation: (len(observation.context.calls), -observation.order)
        )[:_MAX_EXPRESSIONS]
        return sorted(
            (observation for observation in nearest if self.replay.is_in_statement_scope(observation.site)),
            key=lambda observation: observation.order,
        )

    def evaluate_on_log_scale(self, node: Node, points: Iterable[Point], operator: str = "+") -> Profile:
        plain = self._plain(node)
        return [LOG_SCALE_TRANSFORMS[operator](self.scoring.evaluate(plain, point)) for point in points]

    def evaluates_to(self, node: Node, points: list[Point], operator: str, expected: Profile) -> bool:
        return all(
            are_profiles_close(self.evaluate_on_log_scale(node, points[:count], operator), expected[:count])
            for count in (1, None)
        )

    @property
    def is_shared(self) -> bool:
        """Whether the test also serves an update without this fault, which an edit would break."""
        syntax = self.update.site.syntax
        return any(
            review.fault is None or review.fault.kind not in (self._kind, NOT_UNDERSTOOD)
            for program in self.replay.programs
            if any(update.site.syntax is syntax for update in program.updates)
            for review in program.reviews
            if review.update.site.syntax is syntax
        )
