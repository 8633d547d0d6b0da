"""A derived term: its definition, its sources, and where it is computed and read."""

from collections.abc import Iterator

import libcst as cst

from auditor.explain.entry import Entry, Row, get_locations, merge_rows
from auditor.explain.formulas import format_formula, format_names
from auditor.explain.names import UserNames, get_lvalue_name
from auditor.ir import graph, tables
from auditor.ir.nodes import Node
from auditor.ir.operations import BARRIERS, Op
from auditor.model.definitions import DefinitionAnalysis, find_data_columns, is_evaluable
from auditor.model.journal import Observation
from auditor.model.program import Program
from auditor.model.variables import VariableAnalysis


def is_derived(value: Node, variables: VariableAnalysis) -> bool:
    """Return whether `value` is a function of incomplete variables, and not a version of one."""
    return not variables.of(value) and bool(variables.sources(value))


class DerivedTerms:
    """The functions of incomplete variables that a fit reads, or that are stored in a column or attribute."""

    def __init__(self, program: Program, journal: list[Observation], names: UserNames) -> None:
        self.program, self.variables, self.names = program, program.variables, names
        self._definitions = DefinitionAnalysis(program.variables)
        # The assignments that compute and store each term, with the stored column.
        self._stores: dict[Node, list[tuple[Observation, Node]]] = {}
        visited: set[Node] = set()
        unstored: set[Node] = set()
        for observation in journal:
            for column in filter(
                self._is_term, map(graph.strip_row_selection, tables.flatten_columns(observation.value))
            ):
                # A table that merely contains a column does not compute it.
                if not observation.is_lookup and (column is observation.value or column not in visited):
                    unstored.add(column)
                visited.add(column)
                if observation.target and column in unstored:
                    unstored.remove(column)
                    self._stores.setdefault(self._definitions.get_definition(column), []).append(
                        (observation, column)
                    )

    def _is_term(self, value: Node) -> bool:
        parts = graph.walk_nodes([value], lambda node: bool(self.variables.of(node)) or node.op in BARRIERS)
        return is_derived(value, self.variables) and not any(
            part.op in (Op.FIT, Op.DENSITY) and not self.variables.of(part) for part in parts
        )

    def format_column(self, column: Node) -> str:
        """Return the name of `column` or, if it has none, its formula."""
        if not self._is_term(column):
            return self._format_formula(column)
        term = self._definitions.get_definition(column)
        return self._find_name(term) or self._format_formula(term)

    def _find_name(self, term: Node) -> str | None:
        for observation, column in self._stores.get(term, []):
            keys = [
                key
                for key, entry in tables.get_columns(observation.value).items()
                if graph.strip_row_selection(entry) is column
            ]
            name = (
                get_lvalue_name(observation.target)
                if observation.target and column is observation.value
                else next(iter(keys), None)
            )
            if isinstance(name, str):
                return name
        return None

    def _format_formula(self, term: Node) -> str:
        return format_formula(term, lambda part: None if self._is_term(part) else self.names.find_name(part))

    def build_entries(self) -> Iterator[Entry]:
        reads: dict[Node, list[Row]] = {
            term: []
            for term, stores in self._stores.items()
            if is_evaluable(term)
            and any(
                column is observation.value
                and not isinstance(observation.target, cst.Name)
                and observation.target
                and get_lvalue_name(observation.target)
                for observation, column in stores
            )
        }
        for fit in self.program.fits:
            for column in filter(
                self._is_term,
                map(
                    graph.strip_row_selection,
                    [*tables.flatten_columns(fit.design), *[fit.response] * fit.linear],
                ),
            ):
                row = Row("read", "by a fit", get_locations(fit.site, fit.context))
                reads.setdefault(self._definitions.get_definition(column), []).append(row)
        for term, rows in reads.items():
            writes = list(self._describe_writes(term))
            first_span = next(row.locations[0].span for row in (*writes, *rows) if row.locations)
            formula = self._format_formula(term)
            definition_rows = (Row("definition", f"`{formula}`"), Row("sources", self._format_sources(term)))
            yield Entry(
                "derived term",
                f"`{self._find_name(term) or formula}`",
                first_span,
                merge_rows((*definition_rows, *writes, *rows)),
            )

    def _format_sources(self, term: Node) -> str:
        imputed = sorted(
            f"`{self.names.get_display_name(variable)}` (imputed)"
            for variable in self.variables.sources(term)
        )
        complete = sorted(
            self.names.get_display_name(data)
            for data in find_data_columns(term)
            if not self.variables.of(data)
        )
        return ", ".join(filter(None, (*imputed, format_names(complete))))

    def _describe_writes(self, term: Node) -> Iterator[Row]:
        rows = [
            Row(*self._classify_write(column), get_locations(observation.site, observation.context))
            for observation, column in self._stores.get(term, [])
        ]
        yield from rows
        if not rows:
            yield Row("computed", "where it is read")
        elif not any(row.label == "refreshed" for row in rows):
            yield Row("refreshed", "no assignment computes it from the imputed values")

    def _classify_write(self, column: Node) -> tuple[str, str]:
        """Return the label and text that say which versions of its sources `column` was computed from."""
        sources = self.variables.sources(column)
        versions = [
            (variable, version)
            for variable, versions_of_variable in sources.items()
            for version in versions_of_variable
        ]
        proposals = {proposal for update in self.program.updates for proposal in update.proposals}
        starting_values = {step.imputation.event.choice for step in self.program.steps if not step.is_final}
        if any(version in proposals for _, version in versions):
            return "computed", "from the proposal"
        if all(version is variable for variable, version in versions):
            return "computed", "before any imputation"
        if all(version is variable or version in starting_values for variable, version in versions):
            return "computed", "from the starting values"
        return "refreshed", "from the imputed values"
