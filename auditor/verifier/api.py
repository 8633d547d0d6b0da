"""`auditor.verify`."""

import sys
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
lazy import pandas as pd

from auditor.interception import intercept
from auditor.verifier import arguments
from auditor.verifier.caller import UpdateCaller, get_generator_state, set_generator_state
from auditor.verifier.methods import RecordVerifier
from auditor.verifier.model import RecordFunction, RecordModel
from auditor.verifier.progress import ProgressDisplay
from auditor.verifier.report import VerifyReport
from auditor.verifier.result import RecordReport
from auditor.verifier.runner import PILOT_DRAWS, UpdateRunner
from auditor.verifier.scripting.symbolic import MATH_PATCHES
from auditor.verifier.support import Interval, Product
from auditor.verifier.timeout import enforce_timeout
lazy from auditor.verifier.frames.verification import verify_frame_sampler


def verify(
    update: Callable[..., Any],
    *,
    covariate: RecordFunction,
    likelihood: RecordFunction,
    support: Iterable[Hashable] | Interval | Product,
    records: Any = ({},),
    column: Hashable | Sequence[Hashable] | None = None,
    passive: Mapping[str, RecordFunction] | None = None,
    tolerance: float = 1e-6,
    max_calls: int = 400_000,
    timeout: float = 10.0,
    seed: int = 0,
) -> VerifyReport:
    """Check whether `update` leaves f(x | z) f(y | x, z) unchanged, and name the cause if it does not.

    Args:
        update: `update(x, record, rng)` returns the new x. It may draw from `rng` or from any usual source.
        covariate: `covariate(x, record)` is log f(x | z), up to a constant.
        likelihood: `likelihood(x, record)` is log f(y | x, z), up to a constant.
        support: The values that x can take, an `Interval`, or a `Product` of these if x is a tuple.
        records: Mappings, or a data frame with one record in each row. Each is checked on its own.
        column: If given, the update is `update(frame, rng)` and redraws this column, or these columns, in
            every row. It returns the new values or the frame, or changes the frame in place.
        passive: Derived variables, each as `function(x, record)`. The update must keep them current.
        tolerance: The error allowed in total variation or, on a continuous support, in the log ratio.
        max_calls: The budget of each record. When it runs out, the verdict is "inconclusive".
        timeout: The seconds after which one call of the update is interrupted.
        seed: Seeds the probes and the statistical method.
    """
    passive = {} if passive is None else passive
    arguments.validate_functions(update, covariate, likelihood, passive)
    arguments.validate_limits(tolerance, max_calls, timeout, seed)
    values = arguments.convert_support(support)
    rows = arguments.convert_records(records)
    columns = arguments.convert_columns(column, values, passive)
    models = (
        RecordModel(covariate, likelihood, passive, row, columns, is_vector=isinstance(values, Product))
        for row in rows
    )
    caller = UpdateCaller(update, int(seed))
    reports: list[RecordReport] = []
    progress = ProgressDisplay(sys.stderr, len(rows))

    def get_current_call() -> tuple[int, float] | None:
        return (caller.call_count, timeout * caller.timeout_factor) if caller.is_running else None

    def show_progress() -> None:
        progress.show_progress(len(reports), caller.call_count)

    if columns:
        # The lazy imports are resolved first, because a module imported later would bind patched names.
        verify_frame = verify_frame_sampler
        frame = records if isinstance(records, pd.DataFrame) else pd.DataFrame(rows)
    with (
        _isolate_randomness(caller, [update, rows]) as generators,
        progress,
        enforce_timeout(get_current_call, timeout, show_progress),
    ):
        verifier = RecordVerifier(
            caller, generators, values, tolerance, int(min(max_calls, sys.maxsize)), timeout, int(seed)
        )
        if columns:
            verify_frame(verifier, frame, columns, list(models), reports.append)
        else:
            for index, model in enumerate(models):
                reports.append(_verify_single_record(verifier, model, index))
    return VerifyReport(tuple(reports), tolerance)


def _verify_single_record(verifier: RecordVerifier, model: RecordModel, index: int) -> RecordReport:
    if isinstance(target := verifier.build_target(model, index), RecordReport):
        return target
    runner = UpdateRunner(
        verifier.caller, model, verifier.support, verifier.max_calls, (verifier.seed, index)
    )
    return verifier.verify_record(
        runner, target, partial(runner.run_update, target.typical_value, None, PILOT_DRAWS)
    )


@contextmanager
def _isolate_randomness(caller: UpdateCaller, roots: list[object]) -> Iterator[list[Any]]:
    """Intercept draws, suppress the warnings that extreme probes cause, and restore every random stream."""
    with (
        intercept(caller.handle_call, roots, MATH_PATCHES) as generators,
        np.errstate(all="ignore"),
        warnings.catch_warnings(action="ignore"),
    ):
        states = [get_generator_state(generator) for generator in generators]
        try:
            yield generators
        finally:
            for generator, state in zip(generators, states, strict=True):
                set_generator_state(generator, state)
