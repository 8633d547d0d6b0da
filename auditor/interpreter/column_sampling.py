"""Keeps the cost of a loop over many columns linear, by visiting representatives of interchangeable ones.

Columns are interchangeable if the project's code and settings mention their names equally often. A column
that the code treats specially has further mentions, so it is always visited.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence as Items
from functools import lru_cache

from auditor.interpreter.values import Value, unpack_tuple
from auditor.ir.graph import get_string_constant
from auditor.ir.nodes import Node

# Smaller groups of interchangeable columns are visited in full.
MAX_GROUP_SIZE = 12
# Each operation on a frame costs one step for each column. The columns of a wider frame are unknown.
MAX_NAMED_COLUMNS = 2_000
_WORD_PATTERN = re.compile(r"\w+")


class ColumnSampler:
    def __init__(self) -> None:
        self._texts: list[str] = []
        # Each decision is final, so that all loops visit the same columns.
        self._is_visited: dict[str, bool] = {}

    def add_text(self, text: str) -> None:
        """Add the code of a module, or the content of a settings file."""
        self._texts.append(text)

    def select_columns(self, names: Items[str]) -> set[str]:
        """Return those of `names` that a loop over them visits."""
        groups: defaultdict[int, list[str]] = defaultdict(list)
        for name in dict.fromkeys(names):
            if name not in self._is_visited:
                # Counting reads all the code, and a short list is visited in full whatever the counts.
                groups[self._count_mentions(name) if len(names) > MAX_GROUP_SIZE else 0].append(name)
        for group in groups.values():
            self._is_visited |= dict.fromkeys(group, len(group) <= MAX_GROUP_SIZE)
        # The first, the second and the last cover each order in which two columns can be visited.
        for members in (*groups.values(), names):
            self._is_visited |= dict.fromkeys((*members[:2], members[-1]), True)
        return {name for name in names if self._is_visited[name]}

    def _count_mentions(self, name: str) -> int:
        if not _WORD_PATTERN.fullmatch(name):
            return sum(text.count(name) for text in self._texts)
        return sum(_count_words(text).get(name, 0) for text in self._texts)


@lru_cache(maxsize=256)  # The analyses of a project's files import the same modules.
def _count_words(text: str) -> Counter[str]:
    return Counter(_WORD_PATTERN.findall(text))


def get_column_name(element: Value) -> str | None:
    """Return the string that `element` is or, as for the items of `enumerate` and `dict.items`, holds."""
    names = (get_string_constant(part) for part in unpack_tuple(element) if isinstance(part, Node))
    return next(filter(None, names), None)
