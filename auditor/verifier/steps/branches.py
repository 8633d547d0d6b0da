"""Enumerates the values of a kernel's selectors for fixed noise, with their probabilities."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple, Protocol

from auditor.verifier.paths.explorer import TooManyPaths
from auditor.verifier.paths.scan import scan_thresholds
from auditor.verifier.product_target import State
from auditor.verifier.steps.execution import (
    HIGHEST_FRACTION,
    LOWEST_FRACTION,
    DrawId,
    Executor,
    Run,
    Values,
)

_MAX_RUNS = 3_000
_SCAN_PRECISION = 1e-10
# Cells are found by stepping this far past the edge of their neighbour, so narrower inner cells are omitted.
_CELL_GAP = 1e-13


class Kernel(Protocol):
    """The whole update, or some of its steps."""

    executor: Executor

    def run_from(self, start: State, values: Values) -> Run: ...

    def owns_draw(self, draw: DrawId) -> bool: ...


class Branch(NamedTuple):
    run: Run
    # The probability of the choices other than acceptance tests, and of passing those tests.
    proposal: float = 1.0
    acceptance: float = 1.0
    # The relative error of the probabilities.
    error: float = 0.0
    # Identifies the choices other than acceptance tests.
    signature: tuple[Hashable, ...] = ()

    @property
    def probability(self) -> float:
        return self.proposal * self.acceptance


class _Cell(NamedTuple):
    run: Run
    width: float
    error: float


def list_branches(kernel: Kernel, start: State, values: Values) -> list[Branch]:
    """Return every branch from `start`. A branch's run has values that keep it on that branch."""
    return _BranchEnumerator(kernel, start).expand_run(kernel.run_from(start, values), frozenset())


class _BranchEnumerator:
    def __init__(self, kernel: Kernel, start: State) -> None:
        self._kernel, self._start = kernel, start
        self._run_count = 0

    def expand_run(self, run: Run, fixed: frozenset[DrawId]) -> list[Branch]:
        """Return the branches that agree with `run` on the `fixed` selectors."""
        undecided = [
            draw
            for draw, selector in run.selectors.items()
            if (selector.width < 1 or selector.is_evaluated)
            and draw not in fixed
            and self._kernel.owns_draw(draw)
        ]
        if not undecided:
            return [Branch(run)]
        draw = min(undecided, key=lambda draw: run.selectors[draw].time)
        cells = list(
            self._scan_cells(run, draw) if run.selectors[draw].is_evaluated else self._list_cells(run, draw)
        )
        children = [self.expand_run(cell.run, fixed | {draw}) for cell in cells]
        is_test = len(cells) == 2 and any(all(map(self._is_rejection, branches)) for branches in children)
        result = []
        for index, (cell, branches) in enumerate(zip(cells, children, strict=True)):
            for branch in branches:
                branch = branch._replace(error=branch.error + cell.error)
                if is_test:
                    # The extreme value still passes the test when the noise changes.
                    values = branch.run.values | {draw: (LOWEST_FRACTION, HIGHEST_FRACTION)[index]}
                    branch = branch._replace(
                        run=branch.run._replace(values=values), acceptance=branch.acceptance * cell.width
                    )
                elif len(cells) > 1:
                    branch = branch._replace(
                        proposal=branch.proposal * cell.width, signature=(draw, index, *branch.signature)
                    )
                result.append(branch)
        return result

    def _is_rejection(self, branch: Branch) -> bool:
        state = branch.run.state
        return state is None or not self._kernel.executor.space.find_changed(self._start, state)

    def _rerun_at_fraction(self, run: Run, draw: DrawId, fraction: float) -> Run:
        self._run_count += 1
        if self._run_count > _MAX_RUNS:
            raise TooManyPaths
        return self._kernel.run_from(self._start, run.values | {draw: fraction})

    def _list_cells(self, run: Run, draw: DrawId) -> Iterator[_Cell]:
        """Yield the cells of a symbolic selector in ascending order."""
        known, fraction = run.selectors[draw], LOWEST_FRACTION
        while True:
            is_known = known.low <= fraction < known.low + known.width
            current = run if is_known else self._rerun_at_fraction(run, draw, fraction)
            selector = current.selectors.get(draw)
            if selector is None:  # The other steps could not be held.
                yield _Cell(current, 1.0, 1.0)
                return
            if selector.is_evaluated:
                raise TooManyPaths
            # A probability computed as a complement has an absolute error of about two machine epsilons.
            yield _Cell(current, selector.width, 4e-16 / selector.width if selector.low else 0.0)
            if fraction == HIGHEST_FRACTION or (high := selector.low + selector.width) > 1 - 4e-16:
                return
            fraction = min(max(high, fraction) * (1 + _CELL_GAP), HIGHEST_FRACTION)

    def _scan_cells(self, run: Run, draw: DrawId) -> Iterator[_Cell]:
        """Yield the cells of a selector that is used as a plain number, found by bisection."""

        def observe_behaviour(fraction: float) -> Hashable:
            rerun = self._rerun_at_fraction(run, draw, fraction)
            others = (
                item.width
                for other, item in rerun.selectors.items()
                if other != draw and self._kernel.owns_draw(other)
            )
            return rerun.state, *others

        for option in scan_thresholds(draw[:2], observe_behaviour, [0.5], [], _SCAN_PRECISION):
            error = (
                0.0
                if option.probability == 1
                else (_SCAN_PRECISION * option.last + 1e-15) / option.probability
            )
            yield _Cell(self._rerun_at_fraction(run, draw, option.choice), option.probability, error)
