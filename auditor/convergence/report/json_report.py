"""A diagnosis as JSON."""

import json
import math
from dataclasses import asdict
from typing import Any

from auditor.convergence.distributions import Comparison
from auditor.convergence.histogram_difference import HistogramDifference
from auditor.convergence.report import phrases
from auditor.convergence.result import RunResult, VariableResult

FORMAT_VERSION = 1


def render_json(diagnosis: RunResult) -> str:
    return json.dumps(build_document(diagnosis), indent=2, allow_nan=False) + "\n"


def render_failure(path: str | None, message: str) -> str:
    failures = [{"path": path, "message": message}]
    return json.dumps({"format_version": FORMAT_VERSION, "ok": False, "failures": failures}, indent=2) + "\n"


def build_document(diagnosis: RunResult) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "ok": diagnosis.ok,
        "settled": diagnosis.settled,
        "summary": phrases.format_headline(diagnosis),
        "variables": [_serialize_variable(variable) for variable in diagnosis.variables.values()],
        "identities": [asdict(identity) for identity in diagnosis.identities],
        "notes": list(diagnosis.notes),
        "failures": [],
    }


def _serialize_variable(variable: VariableResult) -> dict[str, Any]:
    trace = variable.trace
    return {
        "name": variable.name,
        "verdict": str(variable.verdict),
        "settled_from": variable.settled_from,
        "reason": variable.judgement.reason,
        "faults": [
            {
                "verdict": str(fault.verdict),
                "test": fault.test.name,
                "summary": fault.summary,
                "message": fault.sentence,
            }
            for fault in variable.judgement.faults
        ],
        "imputed_cells": variable.cell_count,
        "chains": list(trace.chains) if trace else None,
        "iterations": trace.iterations.tolist() if trace else None,
        "summaries": _serialize_summaries(variable),
        "distribution": _serialize_comparison(variable.comparison) if variable.comparison else None,
    }


def _serialize_summaries(variable: VariableResult) -> list[dict[str, Any]]:
    if (trace := variable.trace) is None:
        return []
    mixing = {statistics.summary: statistics for statistics in variable.judgement.mixing}
    settled_values, span = variable.settled_values, trace.iterations[-1] - trace.iterations[0]
    return [
        {
            "name": name,
            "rhat": _replace_nonfinite(mixing[name].rhat) if mixing else None,
            "autocorrelation": _replace_nonfinite(mixing[name].autocorrelation) if mixing else None,
            "ess": _replace_nonfinite(mixing[name].ess) if mixing else None,
            "settled_level": None if settled_values is None else float(settled_values[index].mean()),
            "chain_means": values.mean(axis=1).tolist(),
            "endpoint_slopes": ((values[:, -1] - values[:, 0]) / span).tolist() if span else None,
        }
        for index, (name, values) in enumerate(zip(trace.summaries, trace.values, strict=True))
    ]


def _serialize_comparison(comparison: Comparison) -> dict[str, Any]:
    return {
        "basis": comparison.basis,
        "gap": _serialize_difference(comparison.gap),
        "groups": {
            label: _serialize_difference(difference) for label, difference in comparison.groups.items()
        },
        "oddities": [asdict(anomaly) for anomaly in comparison.oddities],
    }


def _serialize_difference(difference: HistogramDifference | None) -> dict[str, Any] | None:
    if difference is None:
        return None
    return {
        "pattern": str(difference.pattern),
        "within_chance": difference.within_chance,
        "reading": difference.description,
        "bins": list(difference.bins),
        "chains": list(difference.chains),
        "iterations_pooled": difference.iterations,
        "observed_counts": difference.observed.tolist(),
        "imputed_counts": difference.imputed.tolist(),
        "mean_difference": difference.mean_difference.tolist(),
        "shared_part": difference.shared_part.tolist(),
        "chain_part": difference.chain_part.tolist(),
    }


def _replace_nonfinite(number: float) -> float | None:
    return number if math.isfinite(number) else None
