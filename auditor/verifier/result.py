"""The data that `verify` returns."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Verdict = Literal["pass", "fail", "inconclusive"]
Method = Literal["exact", "pointwise", "statistical"]
Array = NDArray[np.float64]


class Explanation(NamedTuple):
    cause: str
    message: str


class Step(NamedTuple):
    """The `value` of a row that describes a move. The row's log contributions are then differences."""

    current: Any
    proposed: Any


class Row(NamedTuple):
    """A value, both log contributions, and a quantity under the target and under the update."""

    value: Any
    covariate: float
    likelihood: float
    target: float
    update: float | None


@dataclass(frozen=True, eq=False)
class RecordReport:
    record: dict[Any, Any]
    verdict: Verdict
    method: Method
    # The measurement, or the reason why there is none.
    summary: str
    explanations: tuple[Explanation, ...] = ()
    notes: tuple[str, ...] = ()
    rows: tuple[Row, ...] = ()
    # The quantity in the last two columns of `rows`.
    rows_hold: str = "probability"
    calls: int = 0
    kernel: Array | None = None
    stationary: Array | None = None
    target: Array | None = None
    distance: float | None = None
    log_ratio_error: float | None = None
    false_alarm_rate: float | None = None
    detectable_error: float | None = None

    @property
    def causes(self) -> list[str]:
        return list(dict.fromkeys(explanation.cause for explanation in self.explanations))


@dataclass(frozen=True, eq=False, repr=False)
class VerifyResult:
    records: tuple[RecordReport, ...]
    tolerance: float

    @property
    def verdict(self) -> Verdict:
        order: tuple[Verdict, ...] = ("pass", "inconclusive", "fail")
        return max((record.verdict for record in self.records), key=order.index)

    @property
    def method(self) -> Method:
        """The weakest method that any record needed."""
        order: tuple[Method, ...] = ("exact", "pointwise", "statistical")
        return max((record.method for record in self.records), key=order.index)

    @property
    def causes(self) -> list[str]:
        return list(dict.fromkeys(cause for record in self.records for cause in record.causes))

    @property
    def calls(self) -> int:
        return sum(record.calls for record in self.records)
