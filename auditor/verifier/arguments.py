"""Validates the arguments of `verify`. Each error names the parameter and says what to pass."""

from collections.abc import Hashable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

from auditor.verifier.formatting import format_list, format_value
from auditor.verifier.model import Record
from auditor.verifier.support import FiniteSupport, Interval, Product, Support


def validate_functions(update: object, covariate: object, likelihood: object, passive: object) -> None:
    if not isinstance(passive, Mapping):
        raise TypeError(
            f"`passive` must be a dict of {{name: function(x, record)}}, not {format_value(passive)}"
        )
    functions = {"update": update, "covariate": covariate, "likelihood": likelihood}
    for name, function in (functions | {f"passive[{key!r}]": item for key, item in passive.items()}).items():
        if not callable(function):
            raise TypeError(f"`{name}` must be a function, not {type(function).__name__}")


def validate_limits(tolerance: Any, max_calls: Any, timeout: Any, seed: Any) -> None:
    for name, limit in {"tolerance": tolerance, "max_calls": max_calls, "timeout": timeout}.items():
        if not isinstance(limit, Real):
            raise TypeError(f"`{name}` must be a positive number, not {format_value(limit)}")
        if not float(limit) > 0:
            raise ValueError(f"`{name}` must be positive, not {limit!r}")
    if not isinstance(seed, Integral):
        raise TypeError(f"`seed` must be a non-negative integer, not {format_value(seed)}")
    if seed < 0:
        raise ValueError(f"`seed` must be a non-negative integer, not {seed}")


def convert_support(support: Any) -> Support:
    return support if isinstance(support, Interval | Product) else FiniteSupport(support)


def convert_records(records: Any) -> list[Record]:
    if hasattr(records, "columns"):
        if not records.columns.is_unique:
            repeated = format_list(list(records.columns[records.columns.duplicated()]))
            raise ValueError(f"`records` has more than one column named {repeated}; rename or drop one")
        rows = records.to_dict("records") if len(records.columns) else [{}] * len(records)
    elif hasattr(records, "keys"):
        rows = [records]
    elif isinstance(records, Iterable) and not isinstance(records, str):
        rows = list(records)
    else:
        raise TypeError(f"`records` must be a data frame or a list of dicts, not {format_value(records)}")
    if not rows:
        raise ValueError("`records` is empty, so nothing would be checked")
    for row in rows:
        if not hasattr(row, "keys"):
            raise TypeError(f"each of `records` must be a mapping, such as a dict, not {type(row).__name__}")
    return [dict(row) for row in rows]


def convert_columns(column: Any, support: Support, passive: Mapping[str, Any]) -> list[Hashable]:
    """Return the names of the columns that a data-frame sampler redraws, or none if `column` is `None`."""
    if column is None:
        return []
    names = list(column) if isinstance(column, list | tuple) else [column]
    if not all(isinstance(name, Hashable) for name in names):
        raise TypeError(f"`column` must be a column name or a list of names, not {type(column).__name__}")
    expected_count = len(support.components) if isinstance(support, Product) else 1
    if not len(names) == len(set(names)) == expected_count:
        raise ValueError(
            f"`column` must name {expected_count} distinct column{'s' * (expected_count > 1)}, one for each "
            f"component of `support`, not {format_value(column)}. Several columns need an auditor.Product."
        )
    if overlap := [name for name in names if name in passive]:
        raise ValueError(f"`column` names {format_list(overlap)}, which must not also be in `passive`")
    return names
