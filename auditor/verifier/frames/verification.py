"""Verifies every record of a data-frame sampler, in the way that the dependence between its rows allows."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from itertools import batched, cycle, islice
from typing import Any

import numpy as np
import pandas as pd
lazy from scipy import special

from auditor.verifier.caller import create_generator
from auditor.verifier.chains import CallFailed, Chains, Target, compute_ranks
from auditor.verifier.errors import UpdateTimeout
from auditor.verifier.frames.independence import Dependence, find_dependence, find_layout
from auditor.verifier.frames.runners import EmbeddedRowRunner, FrameRunner, RowBatcher
from auditor.verifier.frames.sampler import FrameRow, FrameSampler
from auditor.verifier.methods import RecordVerifier
from auditor.verifier.model import RecordModel
from auditor.verifier.product_target import ProductTarget
from auditor.verifier.result import Explanation, RecordReport
from auditor.verifier.runner import PILOT_DRAWS
from auditor.verifier.targets import ContinuousTarget

_PROBE_ROW_COUNT = 10
# The records whose probes share calls. More would save little time and hold more coroutines in memory.
_CONCURRENT_RECORDS = 50
# Frames of this size detect a correlation between rows of about 0.01 at this level.
_JOINT_FRAME_COUNT, _JOINT_ROW_COUNT, _JOINT_STEP_COUNT, _JOINT_LEVEL = 50, 200, 5, 1e-7


def verify_frame_sampler(
    verifier: RecordVerifier,
    records: pd.DataFrame,
    columns: Sequence[Hashable],
    models: Sequence[RecordModel],
    add_report: Callable[[RecordReport], None],
) -> None:
    sampler = FrameSampler(verifier.caller, records, columns, models, verifier.support)
    targets = [verifier.build_target(model, index) for index, model in enumerate(models)]
    valid = {index: target for index, target in enumerate(targets) if not isinstance(target, RecordReport)}
    probes, companions = _select_probe_rows(valid, create_generator([verifier.seed, 2]))
    dependence, layout = Dependence.NONE, None
    try:
        if probes:
            verifier.caller.find_fixed_seeds(lambda: sampler.run_rows(probes, None, PILOT_DRAWS))
            dependence = find_dependence(sampler, probes, companions)
            layout = find_layout(sampler, probes) if dependence is Dependence.NONE else None
    except UpdateTimeout:
        for model in models:
            add_report(verifier.build_timeout_report(model))
        return
    batcher = RowBatcher(sampler, layout)
    batcher.call_counts[next(iter(valid), 0)] = verifier.caller.call_count
    context = [FrameRow(index, target.typical_value) for index, target in valid.items()]
    joint_faults: list[Explanation] = []
    if dependence is Dependence.DRAWS:
        index = probes[0].record_index
        joint_faults = _find_row_correlation(
            FrameRunner(batcher, index, verifier.support, 10**6, verifier.seed), valid[index]
        )

    def verify_row(index: int) -> RecordReport:
        if isinstance(target := targets[index], RecordReport):
            return target
        if joint_faults:
            summary = f"The rows are not independent: {dependence.value}."
            report = RecordReport(models[index].record, "fail", "statistical", summary, tuple(joint_faults))
            return replace(report, calls=batcher.call_counts[index])
        arguments = (batcher, index, verifier.support, verifier.max_calls, verifier.seed)
        if dependence in (Dependence.NONE, Dependence.DRAWS):
            runner = FrameRunner(*arguments)
        else:
            runner = EmbeddedRowRunner(*arguments, context)
        return _account_for_dependence(verifier.verify_record(runner, target), dependence)

    for indices in batched(
        range(len(models)), _CONCURRENT_RECORDS if batcher.is_batching else 1, strict=False
    ):
        for report in batcher.scheduler.map_tasks(verify_row, indices):
            add_report(report)


def _select_probe_rows(
    targets: dict[int, Target], generator: np.random.Generator
) -> tuple[list[FrameRow], list[FrameRow]]:
    """Return rows that cover different records and values, and the same records at other values."""

    def select_values(target: Target, position: int) -> Sequence[Any]:
        if isinstance(target, ProductTarget):
            return target.ensemble_states[position::_PROBE_ROW_COUNT][:2]
        if isinstance(target, ContinuousTarget):
            return list(target.compute_quantile(generator.uniform([0.05, 0.9], [0.9, 0.99])).tolist())
        likely = np.argsort(-target.probabilities)[: min(np.count_nonzero(target.probabilities), 4)]
        return [target.levels.values[level] for level in (likely[position % len(likely)], likely[-1])]

    indices = list(islice(cycle(generator.permutation(list(targets)).tolist()), _PROBE_ROW_COUNT))
    pairs = [select_values(targets[index], position) for position, index in enumerate(indices)]
    probes, companions = (
        [FrameRow(index, pair[side]) for index, pair in zip(indices, pairs, strict=True)] for side in (0, 1)
    )
    return probes, companions


def _find_row_correlation(runner: FrameRunner, target: Target) -> list[Explanation]:
    """Test whether the mean rank of a frame's rows varies more between frames than independent rows allow."""
    try:
        frames = [
            Chains(runner, target, _JOINT_ROW_COUNT).advance_to(_JOINT_STEP_COUNT)
            for _ in range(_JOINT_FRAME_COUNT)
        ]
    except CallFailed, UpdateTimeout:  # The check of each record reports these.
        return []
    ends = np.array([chains.compute_features()[1] for chains in frames])
    p_values = [1.0]
    for ranks in map(compute_ranks, np.moveaxis(ends, 2, 0)):
        if variance := ranks.var():
            statistic = _JOINT_ROW_COUNT * _JOINT_FRAME_COUNT * ranks.mean(axis=1).var() / variance
            p_values.append(float(special.chdtrc(_JOINT_FRAME_COUNT - 1, statistic)))
    if min(p_values) * len(p_values) > _JOINT_LEVEL:
        return []
    message = (
        "One random draw serves several rows, so their new values are correlated. Draw one value "
        "for each row."
    )
    return [Explanation("shared-draw", message)]


def _account_for_dependence(report: RecordReport, dependence: Dependence) -> RecordReport:
    if dependence is Dependence.NONE:
        return report
    setting = "alone" if dependence is Dependence.DRAWS else "with the other records at typical values"
    note = f"The rows are not independent: {dependence.value}. Each record was checked {setting}."
    report = replace(report, notes=(note, *report.notes))
    if report.verdict == "pass" and dependence in (Dependence.VALUES, Dependence.DRAWS):
        summary = "The row is correct on its own, but that does not show that the rows are correct jointly."
        return replace(report, verdict="inconclusive", summary=summary)
    return report
