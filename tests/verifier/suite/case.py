"""A labelled update, and the small models that many of them share."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import auditor

REAL_LINE = auditor.Interval()
POSITIVE = auditor.Interval(0, math.inf)
UNIT = auditor.Interval(0, 1)


@dataclass(frozen=True)
class Model:
    covariate: Callable
    likelihood: Callable
    support: object
    records: tuple
    passive: dict = field(default_factory=dict)
    column: object = None

    def compute_log_target(self, x, record):
        return self.covariate(x, record) + self.likelihood(x, record)

    def verify_update(self, update, **options):
        return auditor.verify(update, **vars(self) | options)


@dataclass(frozen=True)
class Case:
    """A labelled update.

    `cause` is `None` if it is correct, and "any" for a fault that has no standard name.
    """

    name: str
    update: Callable
    model: Model
    method: str | None
    cause: str | None

    def describe_mismatch(self, report):
        """Describe how `report` differs from the label, or return `None`."""
        if report.verdict != ("fail" if self.cause else "pass"):
            return f"verdict {report.verdict}"
        if self.cause not in (None, "any", *report.causes):
            return f"causes {report.causes}"
        return f"method {report.method}" if self.method not in (None, report.method) else None


class Cases(list):
    def register_update(self, model, method, **faults):
        """Register `update(..., fault)`: correct when `fault` is `None`, and once for each fault."""

        def register_variants(update):
            for fault, cause in {None: None, **faults}.items():
                name = f"{update.__name__}-{fault or 'right'}"
                self.append(Case(name, _bind_fault(update, fault), model, method, cause))
            return update

        return register_variants


def _bind_fault(update, fault):
    return lambda *arguments: update(*arguments, fault)


PRIOR = [0.1, 0.3, 0.25, 0.2, 0.15]
LEVELS = Model(
    lambda x, r: math.log(PRIOR[x]),
    lambda x, r: -0.5 * ((r["y"] - 0.8 * x) / 1.3) ** 2,
    range(5),
    ({"y": 2.6},),
)
COUNT = Model(
    lambda x, r: x * math.log(2.5) - math.lgamma(x + 1),
    lambda x, r: -0.5 * (r["y"] - 0.5 * x) ** 2,
    range(25),
    ({"y": 1.0},),
)
NORMAL = Model(
    lambda x, r: -0.5 * (x - 1) ** 2,
    lambda x, r: -0.5 * ((r["y"] - 0.7 * x) / 1.5) ** 2,
    REAL_LINE,
    ({"y": 2.0},),
)
GAMMA = Model(
    lambda x, r: 2 * math.log(x) - 1.5 * x,
    lambda x, r: -0.5 * (r["y"] - 0.4 * x) ** 2,
    POSITIVE,
    ({"y": 1.3},),
)
SHARE = Model(
    lambda x, r: 0.5 * math.log(x) + math.log1p(-x), lambda x, r: -2 * (r["y"] - x) ** 2, UNIT, ({"y": 0.8},)
)
