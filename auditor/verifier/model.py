"""The intended model of one record: its log target and its passive variables."""

import copy
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from auditor.verifier.errors import InvalidTarget
from auditor.verifier.formatting import format_value

Record = dict[Any, Any]
RecordFunction = Callable[[Any, Record], Any]

_MUTABLE_TYPES = (list, dict, set, np.ndarray)


class LogTerms(NamedTuple):
    """The two contributions to the log target at one value."""

    covariate: float
    likelihood: float

    @property
    def total(self) -> float:
        return self.covariate + self.likelihood


class _LazyRecord(dict[Any, Any]):
    """A record that computes each passive on first access, so that passives may be listed in any order."""

    def __init__(self, record: Record, x: Any, pending: Mapping[str, RecordFunction]) -> None:
        super().__init__(record)
        self.x, self.pending = x, dict(pending)

    def __missing__(self, name: str) -> Any:
        self[name] = self.pending.pop(name)(self.x, self)
        return self[name]


class RecordModel:
    """For a data-frame sampler, `columns` are the fields that hold x or, if `is_vector`, its components."""

    def __init__(
        self,
        covariate: RecordFunction,
        likelihood: RecordFunction,
        passive: Mapping[str, RecordFunction],
        record: Record,
        columns: Sequence[Hashable] = (),
        *,
        is_vector: bool = False,
    ) -> None:
        self._columns, self._is_vector = columns, is_vector
        self.covariate, self.likelihood, self.passive = covariate, likelihood, passive
        self.record = {
            name: value for name, value in record.items() if name not in passive and name not in columns
        }
        self._mutable_fields = [
            name for name, value in self.record.items() if isinstance(value, _MUTABLE_TYPES)
        ]
        self._terms_cache: dict[Any, LogTerms] = {}

    def build_record(self, x: Any) -> Record:
        """Return a new record in which each passive has its value for `x`."""
        record = self.record.copy()
        for name in self._mutable_fields:
            record[name] = copy.copy(record[name])
        if self._columns:
            record.update(zip(self._columns, x if self._is_vector else (x,), strict=True))
        if not self.passive:
            return record
        lazy_record = _LazyRecord(record, x, self.passive)
        for name in self.passive:
            try:
                record[name] = lazy_record[name]
            except Exception as error:
                raise InvalidTarget(
                    f"The passive {name!r} raised {error!r} at x = {format_value(x)}."
                ) from error
        return record

    def compute_terms(self, x: Any) -> LogTerms:
        """Return the log covariate density and log likelihood at `x`."""
        if x not in self._terms_cache:
            self._terms_cache[x] = self.compute_terms_with_record(x, self.build_record(x))
        return self._terms_cache[x]

    def find_nonnegative_factors(self) -> list[str]:
        """Return the factors that varied but were never negative, which suggests a density instead of its
        log.
        """
        columns = zip(LogTerms._fields, zip(*self._terms_cache.values(), strict=True), strict=False)
        return [name for name, values in columns if 0 <= min(values) < max(values)]

    def compute_terms_with_record(self, x: Any, record: Record) -> LogTerms:
        covariate = _evaluate_log_density("covariate", self.covariate, x, record)
        try:
            return LogTerms(covariate, _evaluate_log_density("likelihood", self.likelihood, x, record))
        except InvalidTarget:
            # A value that the covariate model rules out need not have a likelihood.
            if covariate > -math.inf:
                raise
            return LogTerms(covariate, 0.0)


def _evaluate_log_density(name: str, function: RecordFunction, x: Any, record: Record) -> float:
    try:
        result = function(x, record)
        value = float(result if isinstance(result, float) else np.asarray(result).item())
    except Exception as error:
        raise InvalidTarget(f"`{name}` gave no log density at x = {format_value(x)}: {error!r}.") from error
    if math.isnan(value) or value == math.inf:
        raise InvalidTarget(
            f"`{name}` is {'NaN' if math.isnan(value) else 'infinite'} at x = {format_value(x)}."
        )
    return value
