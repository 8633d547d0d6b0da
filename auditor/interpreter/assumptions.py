"""What the interpreter assumes about input that it does not read, and how the code refutes that.

Data rows are never read, so every named column is first assumed to have missing values. If the code would
raise an exception for such a column, the column is complete, and the entry point is interpreted again.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from auditor.ir import tables
from auditor.ir.builder import build_constant, build_operation, replace_args
from auditor.ir.graph import get_numeric_constant, get_string_constant, is_statistic, walk_through
from auditor.ir.nodes import ONE, ZERO, Node
from auditor.ir.operations import COMPARISONS, Op

_CONNECTIVES = frozenset({Op.AND, Op.OR, Op.NOT})


@dataclass
class Assumptions:
    """The assumptions of one attempt. Those in the first group of fields are kept for the next attempt."""

    # Values of command-line options, by destination, that replace their defaults.
    option_values: dict[str, Hashable] = field(default_factory=dict)
    complete_columns: set[str] = field(default_factory=set)
    # The columns that a loop over unknown columns visits, if a settings table lists them.
    listed_columns: tuple[str, ...] = ()
    # The keys that the code reads from records whose fields are not known.
    record_fields: tuple[str, ...] = ()
    reads_headers: bool = True
    assumes_missing_values: bool = True

    # Whether this attempt found more complete or listed columns.
    has_new_columns: bool = False
    has_absent_column: bool = False
    has_open_records: bool = False
    header_columns: set[str] = field(default_factory=set)
    # The column of each missingness test that was decided, in order.
    tested_columns: list[str] = field(default_factory=list)
    # The columns of the latest such test, and the path condition under which it was decided.
    last_test: tuple[list[str], Node | None] = ([], None)
    # The default of each string option, and the other values that the code provides for, by destination.
    option_defaults: dict[str, str] = field(default_factory=dict)
    alternatives: dict[tuple[str, Hashable], None] = field(default_factory=dict)

    @property
    def is_refuted(self) -> bool:
        return self.has_new_columns or self.has_absent_column

    def create_next_attempt(self) -> Assumptions:
        return Assumptions(
            self.option_values,
            set(self.complete_columns),
            self.listed_columns,
            self.record_fields,
            # An absent column may be only a consequence of another refuted assumption.
            self.reads_headers and (self.has_new_columns or not self.has_absent_column),
            self.assumes_missing_values,
            header_columns=set(self.header_columns),
        )

    def mark_complete(self, columns: Iterable[Hashable]) -> None:
        """Record that the code would raise an exception if one of `columns` had missing values."""
        refuted = set(self.tested_columns).intersection(columns) - self.complete_columns
        self.complete_columns |= refuted
        self.has_new_columns |= bool(refuted)

    def refute_last_test(self, guard: Node) -> None:
        """Record an error that is certain under `guard`, and attribute it to the latest missingness test."""
        columns, test_guard = self.last_test
        if guard is test_guard:
            self.mark_complete(columns)

    def list_columns(self, names: Iterable[str]) -> None:
        """Record that a loop over unknown columns looks each one up in a table with the keys `names`."""
        if not self.listed_columns:
            self.listed_columns, self.has_new_columns = tuple(names), True

    def record_absent_key(self, key: Hashable) -> None:
        """Record that a dict lacks `key`, which may be a field of the records of an unread file."""
        if self.has_open_records and isinstance(key, str) and key not in self.record_fields:
            self.record_fields, self.has_new_columns = (*self.record_fields, key), True

    def complete_record_fields(self, frame: Node) -> Node:
        """Return `frame` with its unknown columns replaced by those that the code reads from its records."""
        if tables.is_closed(frame):
            return frame
        self.has_open_records = True
        names = (*tables.get_columns(frame), *self.record_fields)
        return tables.build_table("frame", {name: tables.select_column(frame, name) for name in names})

    def record_absent_column(self, frame: Node) -> None:
        """Record that the code reads a column that `frame` lacks, so that a header row may be outdated."""
        # A categorical column stands for dummy variables of unknown names.
        has_dummies = any(column.op is Op.LEVELS for column in frame.args)
        if self.reads_headers and not (
            has_dummies or self.header_columns.isdisjoint(tables.get_columns(frame))
        ):
            self.has_absent_column = True

    def resolve_condition(self, condition: Node, guard: Node) -> Node:
        """Return `condition` with each test of whether a named column has missing values decided."""
        if not self.assumes_missing_values or condition.has_draw:
            return condition
        decided, test_count = {}, len(self.tested_columns)
        for node in walk_through(condition, _CONNECTIVES):
            if node.op in COMPARISONS and 0 in map(get_numeric_constant, node.args):
                counts = [self._resolve_count(arg) or arg for arg in node.args]
                if counts != list(node.args):
                    decided[node] = build_operation(node.op, *counts)
            elif count := self._resolve_count(node):
                decided[node] = build_constant(count is ONE)
        if self.tested_columns[test_count:]:
            self.last_test = self.tested_columns[test_count:], guard
        return _replace_tests(condition, decided) if decided else condition

    def _resolve_count(self, node: Node) -> Node | None:
        """Return `ONE` or `ZERO` if `node` is positive exactly when some named columns are incomplete."""
        if is_statistic(node, "all") and node.args[0].op is Op.NOT:
            count = self._resolve_masks([node.args[0].args[0]])
            return count and (ZERO if count is ONE else ONE)
        terms = [term for term in walk_through(node, {Op.ADD}) if term.op is not Op.ADD]
        if all(term.op in (Op.SUM, Op.SIZE) or is_statistic(term, "any", "mean") for term in terms):
            return self._resolve_masks([term.args[0] for term in terms])
        return None

    def _resolve_masks(self, masks: list[Node]) -> Node | None:
        parts = [part for mask in masks for part in walk_through(mask, {Op.OR}) if part.op is not Op.OR]
        if any(part.op is Op.BLANKING_MASK for part in parts):
            return ONE
        names = list(filter(None, map(_get_masked_column, parts)))
        if len(names) < len(parts):
            return None
        self.tested_columns += names
        return ZERO if self.complete_columns.issuperset(names) else ONE


def _get_masked_column(mask: Node) -> str | None:
    is_of_column = mask.op is Op.MISSING_MASK and mask.args[0].op is Op.ITEM
    return get_string_constant(mask.args[0].args[1]) if is_of_column else None


def _replace_tests(condition: Node, replacements: dict[Node, Node]) -> Node:
    if condition not in replacements and condition.op in _CONNECTIVES:
        args = [_replace_tests(arg, replacements) for arg in condition.args]
        replacements[condition] = replace_args(condition, args)
    return replacements.get(condition, condition)
