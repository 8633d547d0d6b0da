"""The sequential decision over all checks."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from scipy.special import ndtri, stdtrit

from auditor.validation.checks import Check, Evidence
from auditor.validation.criteria import ASSOCIATION, CRITERIA, TERM_BIAS, TERM_DISPERSION, Criterion

type Verdict = Literal["pass", "fail", "inconclusive"]

LOOK_INTERVAL = 10
MIN_REPLICATIONS = 10
SIGNIFICANCE = 0.05
POWER = 0.8
_ONE_SIDED_QUANTILE = float(ndtri(1 - SIGNIFICANCE))
_FUTILITY_QUANTILE = float(ndtri(0.99))
_MIN_DUPLICATE_EVIDENCE = math.log(1e9)


@dataclass(frozen=True)
class Failure:
    """`check` is the name of a criterion, or "duplicates". `subject` is a column or a term."""

    check: str
    subject: str
    causes: tuple[str, ...]
    message: str


@dataclass(frozen=True)
class Decision:
    """`detectable_errors` are in each criterion's unit, for its least sensitive column or term."""

    verdict: Verdict
    is_final: bool
    failures: tuple[Failure, ...]
    inconclusive_reasons: tuple[str, ...]
    detectable_errors: dict[Criterion, float]


def decide_verdict(evidence: Evidence, replication_limit: int) -> Decision:
    """Decide on the replications so far.

    Half of `SIGNIFICANCE` is spent on the last look and half evenly on the earlier ones, each divided
    among all checks. A pass needs no such correction, since every check must pass.
    """
    count, checks = evidence.replication_count, evidence.checks
    final_level = SIGNIFICANCE / 2 / max(sum(check.multiplicity for check in checks), 1)
    is_last = count == replication_limit
    level = final_level if is_last else final_level / ((replication_limit - 1) // LOOK_INTERVAL)

    failed = [check for check in checks if _get_size(check) > _compute_threshold(check, count, count, level)]
    # Bias also lowers coverage. A term that has failed needs no correction for multiplicity to name it.
    undercovered = {
        check.subject for check in failed if check.criterion == TERM_DISPERSION and check.estimate < 0
    }
    failed += [
        check
        for check in checks
        if check.criterion == TERM_BIAS and check.subject in undercovered and _is_suspicious(check)
    ]
    failures = (*_report_duplicates(evidence), *map(_report_failure, _select_largest(failed)))
    reasons = [*evidence.unverifiable]
    if count < MIN_REPLICATIONS:
        reasons.append(f"A pass requires at least {MIN_REPLICATIONS} replications; {count} ran.")
    else:
        reasons += map(
            _explain_undecided, _select_largest([check for check in checks if not _is_acceptable(check)])
        )

    detectable = {}
    for criterion in CRITERIA:
        if errors := [
            _compute_detectable_error(check, count, replication_limit, final_level)
            for check in checks
            if check.criterion == criterion
        ]:
            detectable[criterion] = max(errors)
    if failures:
        return Decision("fail", True, failures, (), detectable)
    if reasons:
        return Decision("inconclusive", is_last, (), tuple(reasons), detectable)
    is_final = is_last or not any(
        _may_fail_later(check, count, replication_limit, final_level) for check in checks
    )
    return Decision("pass", is_final, (), (), detectable)


def _get_size(check: Check) -> float:
    return abs(check.estimate) if check.criterion.causes_below else check.estimate


def _get_std_error(check: Check) -> float:
    return math.sqrt(check.monte_carlo_variance + check.shared_variance)


def _compute_threshold(check: Check, count: int, future_count: int, level: float) -> float:
    """Return the size above which `check`, estimated from `count` replications, fails at `future_count`."""
    if count < 2:
        return math.inf
    monte_carlo_variance = check.monte_carlo_variance * count / future_count
    variance = monte_carlo_variance + check.shared_variance
    # Satterthwaite's approximation: only the Monte Carlo part is estimated from few values.
    df = (future_count - 1) * (variance / monte_carlo_variance) ** 2 if monte_carlo_variance else math.inf
    if count < MIN_REPLICATIONS:
        # The Monte Carlo part may be near 0 by chance, which would overstate the degrees of freedom.
        df = min(df, (count - 1) ** 2)
    return check.convert_bound(check.criterion.tolerance) - float(stdtrit(df, level / 2)) * math.sqrt(
        variance
    )


def _compute_detectable_error(check: Check, count: int, limit: int, final_level: float) -> float:
    """Return the error that `check` finds with probability `POWER`. An excess is the harder direction.

    This is the power at the last look, because a run that may still fail there does not stop with a pass.
    """
    final = replace(check, estimate=1, monte_carlo_variance=check.monte_carlo_variance * count / limit)
    threshold = _compute_threshold(final, limit, limit, final_level)
    return check.convert_to_unit(threshold + float(ndtri(POWER)) * _get_std_error(final))


def _is_suspicious(check: Check) -> bool:
    """Return whether the error exceeds its tolerance before the correction for multiplicity."""
    return _get_size(check) - _ONE_SIDED_QUANTILE * _get_std_error(check) > check.convert_bound(
        check.criterion.tolerance
    )


def _is_acceptable(check: Check) -> bool:
    upper_bound = _get_size(check) + _ONE_SIDED_QUANTILE * _get_std_error(check)
    return upper_bound < check.convert_bound(check.criterion.limit) and not _is_suspicious(check)


def _may_fail_later(check: Check, count: int, limit: int, final_level: float) -> bool:
    remaining_variance = check.monte_carlo_variance * (1 - count / limit)
    upper_bound = _get_size(check) + _FUTILITY_QUANTILE * math.sqrt(remaining_variance)
    return upper_bound > _compute_threshold(check, count, limit, final_level)


def _select_largest(checks: list[Check]) -> list[Check]:
    """Keep the largest error of each criterion and subject, which identifies an omitted predictor."""
    largest: dict[tuple[Criterion, str], Check] = {}
    for check in checks:
        key = check.criterion, check.subject
        largest[key] = max(largest.get(key, check), check, key=_get_size)
    return list(largest.values())


def _describe_check(check: Check) -> str:
    value = check.convert_to_unit(check.estimate)
    return check.criterion.template.format(subject=check.subject, predictor=check.predictor, value=value)


def _report_failure(check: Check) -> Failure:
    criterion = check.criterion
    causes = criterion.causes_above if check.estimate > 0 else criterion.causes_below
    message = f"{_describe_check(check)}."
    if criterion == ASSOCIATION:
        message += f" Check that the imputation model of {check.subject!r} includes {check.predictor!r}."
    return Failure(criterion.name, check.subject, causes, message)


def _report_duplicates(evidence: Evidence) -> list[Failure]:
    return [
        Failure(
            "duplicates",
            name,
            ("identical-imputations",),
            f"In every replication, imputed data sets have identical values of {name!r}.",
        )
        for name, strength in evidence.duplicate_evidence.items()
        if strength > _MIN_DUPLICATE_EVIDENCE
    ]


def _explain_undecided(check: Check) -> str:
    remedy = "replications" if check.monte_carlo_variance > check.shared_variance else "observed values"
    problem = (
        "suggests a fault but does not show one" if _is_suspicious(check) else "is too imprecise to pass"
    )
    return f"{_describe_check(check)}, which {problem}. A decision requires more {remedy}."
