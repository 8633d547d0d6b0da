"""The user's name for each value. Names in outer calls are preferred, since helpers serve many values."""

import libcst as cst

from auditor.ir import graph, tables
from auditor.ir.nodes import Node
from auditor.ir.operations import Op
from auditor.model.journal import Observation
from auditor.model.variables import VariableAnalysis

# A column key is preferred to a variable name, and a variable name to a position.
_KEY_RANK, _VARIABLE_RANK, _POSITION_RANK = range(3)


class UserNames:
    def __init__(self, journal: list[Observation], variables: VariableAnalysis) -> None:
        self._variables = variables
        self._ranked_names: dict[Node, tuple[tuple[int, int], str]] = {}
        for observation in journal:
            name, depth = (
                get_lvalue_name(observation.target or observation.site.syntax),
                len(observation.context.calls),
            )
            if name is None:
                continue
            self._add_candidate(observation.value, (_VARIABLE_RANK, depth), name)
            for key, column in tables.get_columns(observation.value).items():
                if isinstance(key, str):
                    self._add_candidate(graph.strip_row_selection(column), (_KEY_RANK, depth), key)
                elif type(key) is int and tables.get_kind(observation.value) == "matrix":
                    self._add_candidate(
                        graph.strip_row_selection(column), (_POSITION_RANK, depth), f"{name}[:, {key}]"
                    )

    def _add_candidate(self, value: Node, rank: tuple[int, int], name: str) -> None:
        if graph.get_numeric_constant(value) is None and (
            value not in self._ranked_names or rank < self._ranked_names[value][0]
        ):
            self._ranked_names[value] = rank, name

    def find_name(self, value: Node) -> str | None:
        variable = self._variables.of(value)
        candidate = self._ranked_names.get(variable or value)
        if variable and not (candidate and candidate[0][0] != _POSITION_RANK):
            versions = (
                self._ranked_names.get(imputation.event.choice)
                for imputation in self._variables.iter_imputations(variable)
            )
            candidate = min(filter(None, (candidate, *versions)), default=None)
        return candidate[1] if candidate else self._variables.name(value) if variable else None

    def get_display_name(self, value: Node) -> str:
        """Return the name of `value`, or a placeholder if it has none."""
        # A column that only a formula reads is stored under no name, but has its key.
        columns = (part for part in graph.walk_through(value, (Op.WHERE,)) if part.op is Op.ITEM)
        key = next(filter(None, (graph.get_string_constant(column.args[1]) for column in columns)), None)
        return self.find_name(value) or value.label or key or "an unnamed column"


def get_lvalue_name(syntax: cst.CSTNode) -> str | None:
    match syntax:
        case cst.Name(value=name) | cst.Attribute(value=cst.Name(value="self"), attr=cst.Name(value=name)):
            return name
        case cst.Subscript(
            slice=[*_, cst.SubscriptElement(slice=cst.Index(value=cst.SimpleString() as key))]
        ):
            return key.raw_value
        case cst.Subscript(
            value=cst.Name(value=name),
            slice=[cst.SubscriptElement(slice=cst.Index(value=cst.Integer() as index))],
        ):
            return f"{name}[{index.value}]"
    return None
