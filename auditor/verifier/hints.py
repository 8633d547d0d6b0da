"""Notes on a failure that may be caused by the arguments of `verify` rather than by the update."""

from collections.abc import Iterator
from numbers import Real

from auditor.verifier.formatting import format_value
from auditor.verifier.model import RecordModel
from auditor.verifier.outcomes import NEVER_MOVES
from auditor.verifier.result import RecordReport
from auditor.verifier.runner import UpdateRunner
from auditor.verifier.support import FiniteSupport, Product


def generate_call_hints(report: RecordReport, runner: UpdateRunner) -> Iterator[str]:
    parts = runner.support.components if isinstance(runner.support, Product) else [runner.support]
    for part in parts if "outside-support" in report.causes else ():
        levels = part.values if isinstance(part, FiniteSupport) else ()
        if len(levels) == 2 and all(isinstance(level, Real) for level in levels):
            low, high = map(format_value, sorted(levels))  # type: ignore[type-var]
            yield (
                f"`support` holds just the two values {low} and {high}. For the range between them, pass "
                f"auditor.Interval({low}, {high})."
            )
    if runner.is_single_row and NEVER_MOVES in report.explanations:
        yield (
            "With `column`, the update must redraw every row of its frame, which has no missing values there."
        )
    if "unexplained" in report.causes:
        yield from generate_density_hints(runner.model)


def generate_density_hints(model: RecordModel) -> Iterator[str]:
    for name in model.find_nonnegative_factors():
        yield f"`{name}` was never negative. If it returns a density, return the log of that instead."
