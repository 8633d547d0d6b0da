"""Verdicts, and the test results that support them."""

from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
    """The state of a variable's chains, in decreasing order of severity."""

    IDENTICAL = "identical"
    STUCK = "stuck"
    SLOW = "slow"
    DRIFTING = "drifting"
    SEPARATED = "separated"
    TOO_SHORT = "too short"
    UNKNOWN = "unknown"
    SETTLED = "settled"

    @property
    def is_fault(self) -> bool:
        return self not in (Verdict.TOO_SHORT, Verdict.UNKNOWN, Verdict.SETTLED)

    @property
    def rank(self) -> int:
        return list(Verdict).index(self)


@dataclass(frozen=True)
class ConvergenceTest:
    """A test's name in the JSON, and its fraction of a series' significance level.

    The fractions sum to 1, which is a weighted Bonferroni correction. The autocorrelation test has the
    largest because it detects passive feedback, the commonest fault.
    """

    name: str
    alpha_fraction: float


AUTOCORRELATION = ConvergenceTest("persistence", 0.48)
TREND = ConvergenceTest("trend", 0.14)
SEPARATION = ConvergenceTest("separation", 0.11)
LEVEL_SHIFT = ConvergenceTest("switch", 0.05)
CROSS_CORRELATION = ConvergenceTest("unison", 0.03)
VARIANCE_SHIFT = ConvergenceTest("variability", 0.06)
LATE_SEPARATION = ConvergenceTest("departure", 0.04)
UNEQUAL_VARIANCE = ConvergenceTest("restlessness", 0.04)
CONSTANT_CHAIN = ConvergenceTest("rest", 0.02)
DUPLICATE_CHAINS = ConvergenceTest("copy", 0.03)


@dataclass(frozen=True)
class Evidence:
    """The result of one test on one variable, or on one of its summaries."""

    test: ConvergenceTest
    verdict: Verdict
    summary: str | None
    p_value: float
    message: str
    # Whether it takes precedence over a more severe verdict, because its effect is larger.
    is_dominant: bool = False

    def is_significant(self, alpha: float) -> bool:
        return self.p_value < alpha * self.test.alpha_fraction

    @property
    def sentence(self) -> str:
        return f"The {self.summary} {self.message}." if self.summary else f"It {self.message}."
