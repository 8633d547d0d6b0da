"""Formats values for messages."""

from collections.abc import Sequence

import numpy as np

_MAX_COMPONENTS = 10


def format_value(value: object) -> str:
    value = value.item() if isinstance(value, np.generic) else value
    if type(value) is tuple:
        items = [*map(format_value, value[:_MAX_COMPONENTS]), *["…"] * (len(value) > _MAX_COMPONENTS)]
        return f"({', '.join(items)})"
    text = f"{value:.6g}" if isinstance(value, float) else repr(value)
    return text if len(text) <= 60 else text[:59] + "…"


def format_list(values: Sequence[object], conjunction: str = "and", max_count: int = 6) -> str:
    words = [format_value(value) for value in values[:max_count]]
    if len(values) > max_count:
        words.append(f"{len(values) - max_count} more")
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} {conjunction} {words[-1]}"
