"""Determines which version of a variable each read should see, and whether it sees an older one."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from auditor.ir import graph, tables
from auditor.ir.events import Fit, Read, Site
from auditor.ir.nodes import Node
from auditor.ir.notation import format_expression
from auditor.ir.operations import ELEMENTWISE, Op
from auditor.model import algebra
from auditor.model.definitions import find_data_columns
from auditor.model.fault import Fault, build_unknown
from auditor.model.staleness import Staleness, StalenessAnalysis
from auditor.model.steps import ImputationStep
from auditor.model.variables import ROW_WISE_OPS, VariableAnalysis

_KNOWN_KEY_OPS = (Op.CONSTANT, Op.INDEX)


@dataclass(frozen=True)
class StaleRead:
    """A read of a derived value that is not computed from the current version of `variable`."""

    event: Read
    variable: Node
    staleness: Staleness
    # The names of the derived value and of the variable.
    name: str
    source_name: str
    definition_site: Site | None
    write_site: Site | None
    # An unresolved function may have refreshed the value.
    is_escaped: bool

    @property
    def read_site(self) -> Site:
        return get_report_site(self.event)

    def build_fault(self, site: Site | None, definition_note: str = "defined here") -> Fault:
        """Build a fault at `site`, with the definition, the write and the read as evidence."""
        if self.is_escaped:
            question = f"whether `{self.name}` is refreshed after `{self.source_name}` changes"
            return build_unknown(self.event.site, f"{question} depends on unresolved code")
        action = "restored" if self.staleness.kind == "rejected" else "overwritten"
        notes = (
            (self.definition_site, definition_note),
            (self.write_site, f"its source `{self.source_name}` is {action} here"),
            (self.read_site, "read here"),
        )
        site = site or self.event.site
        evidence = tuple(note for note in notes if note[0] != site)
        values = (self.variable, self.staleness.derived, self.staleness.write)
        return Fault(
            site, self.name, self.source_name, evidence, values=values, calls=self.event.context.calls
        )


class StaleReadAnalysis:
    def __init__(
        self, variables: VariableAnalysis, steps: list[ImputationStep], escaped: frozenset[Node]
    ) -> None:
        self.variables, self._steps, self._escaped = variables, steps, escaped
        self.imputed_variables = list(
            dict.fromkeys(imputation.variable for imputation in variables.imputations)
        )
        self._candidate_versions = {step.imputation.event.choice for step in steps if writes_candidate(step)}

    def iter_stale_columns(
        self, read: Read, cells: list[Node], rows: Node, traversed_ops: frozenset[Op]
    ) -> Iterator[StaleRead]:
        """Yield, for each variable, the stale derived columns in `cells`, or else the stale copy of the
        variable.
        """
        facts = algebra.get_implied_facts(rows)
        for variable in self.imputed_variables:
            is_explained = False
            for cell in cells:
                if is_explained and self.variables.of(cell):
                    continue
                used = self.find_source_versions(cell, variable)
                current = self._find_expected_version(read, cell, cells, variable, used) if used else None
                staleness = current and StalenessAnalysis(
                    self.variables, variable, traversed_ops
                ).find_staleness(cell, current, facts)
                if staleness and not _reads_containing_matrix(staleness.derived, variable):
                    is_explained = True
                    yield self.describe_read(read, cell, variable, staleness)

    def find_source_versions(self, cell: Node, variable: Node) -> list[Node]:
        """Return the versions that `cell` is computed from, including those behind a derived column with a
        constant fill.
        """
        sources = self.variables.sources(cell)
        versions = [*sources.get(variable, ())]
        for source_variable in sources:
            is_derived = source_variable is not variable and source_variable.op in ELEMENTWISE
            if is_derived and all(
                imputation.is_constant for imputation in self.variables.iter_imputations(source_variable)
            ):
                versions += self.variables.sources(*source_variable.args).get(variable, [])
        return versions

    def find_latest_version(self, values: Iterable[Node], variable: Node) -> Node | None:
        variable_values = (value for value in values if self.variables.of(value) is variable)
        versions = (
            version
            for version in variable_values
            if self.variables.is_version(version) and version not in self._candidate_versions
        )
        return max(versions, key=lambda version: version.order, default=None)

    def _find_expected_version(
        self, read: Read, cell: Node, sibling_cells: list[Node], variable: Node, used: list[Node]
    ) -> Node | None:
        """Return the version that `cell` should be computed from, if the code determines it."""
        stored = self.find_latest_version(read.stored, variable)
        if self.variables.of(cell) is variable:
            # The raw data and the inputs of a library imputer are old by design.
            may_be_old = cell is variable or (isinstance(read, Fit) and read.by_imputer)
            return (
                stored
                if stored and not may_be_old and self._is_in_same_cycle(read, stored, variable)
                else None
            )
        # The expected version is that in the column's table, or else in the same read, or else the latest
        # stored one.
        columns = (part for part in graph.walk_through(cell, ROW_WISE_OPS) if part in read.tables)
        table = next((read.tables[part] for part in columns if self._is_derived_from(part, variable)), None)
        in_table = (
            [graph.strip_row_selection(table_cell) for table_cell in tables.flatten_columns(table)]
            if table
            else []
        )
        if latest := self.find_latest_version(in_table, variable):
            if stored and stored in used and stored.order > latest.order:
                # Only a part of `cell` comes from that earlier table.
                return stored
            return latest if latest in used or set(used).isdisjoint(in_table) else None
        latest = self.find_latest_version(sibling_cells, variable)
        if latest and latest not in used:
            return latest
        if stored and self._is_in_same_cycle(read, stored, variable):
            return stored
        if filled := self._find_version_filled_beside(read, cell, variable, used):
            return filled
        # An older version that is still bound to a name may be the intended one.
        return stored if stored in used or read.stored.isdisjoint(used) else None

    def _find_version_filled_beside(
        self, read: Read, cell: Node, variable: Node, used: list[Node]
    ) -> Node | None:
        """Return the last imputation of `variable` in a frame that held `cell`, if `read` uses that frame.

        The frame that is read has no version of `variable`, which was dropped or not selected.
        """
        steps = (step for step in self._steps if step.imputation.variable is variable and step.is_final)
        step = next((step for step in steps if step.imputation.event.order < read.order), None)
        if step is None or used != [variable] or (isinstance(read, Fit) and read.by_imputer):
            return None
        if variable in read.stored and step.completion not in read.context.loops:
            return None
        version = step.imputation.event.choice
        frames = (node for node in graph.find_dependents([version]) if tables.get_kind(node) == "frame")
        columns = set(graph.walk_through(cell, ROW_WISE_OPS))
        is_shared = any(
            version in frame.args
            and any(arg in columns and self._is_derived_from(arg, variable) for arg in frame.args)
            for frame in frames
        )
        return version if is_shared else None

    def _is_in_same_cycle(self, read: Read, version: Node, variable: Node) -> bool:
        """Return whether `read` is inside the variable's cycle and `version` is created there."""
        cycles = {step.cycle for step in self._steps if step.imputation.variable is variable}
        return any(loop in cycles and loop.contains(version.order) for loop in read.context.loops)

    def _is_derived_from(self, value: Node, variable: Node) -> bool:
        return self.variables.of(value) is not variable and bool(self.find_source_versions(value, variable))

    def describe_read(self, read: Read, cell: Node, variable: Node, staleness: Staleness) -> StaleRead:
        variables, source_name = self.variables, self.variables.name(variable)
        labelled = (
            node for node in graph.walk_through(cell, ROW_WISE_OPS) if node.label and not node.has_fit
        )
        stored = next((node for node in labelled if self._is_derived_from(node, variable)), staleness.derived)
        label = stored.label if stored.label != source_name else None
        name = label or format_expression(staleness.derived, variables.get_version_name)
        events = (imputation.event for imputation in variables.iter_imputations(variable))
        write_sites = (event.site for event in events if event.choice is staleness.write)
        return StaleRead(
            read,
            variable,
            staleness,
            f"the stored copy of {name}" if name == source_name else name,
            source_name,
            definition_site=staleness.derived.site or stored.site,
            write_site=next(write_sites, staleness.write.site),
            is_escaped=_has_unknown_identity(variable, cell)
            or _reads_instance_of_symbolic_column(cell, variable, variables)
            or any(node in self._escaped for node in graph.walk_direct(cell) if not variables.of(node)),
        )


def _reads_containing_matrix(value: Node, variable: Node) -> bool:
    """Return whether `value` reads the matrix that `variable` is a column of. Such a value is not derived
    from the column.
    """
    columns = find_data_columns(variable)
    is_matrix = any(
        column.op is Op.INPUT or (column.op is Op.ITEM and column.args[1].op is not Op.CONSTANT)
        for column in columns
    )
    if is_matrix and graph.contains_op(value, {Op.MATMUL}):
        return True  # The variable is itself a matrix, as in low-rank completion.
    containers = set()
    while variable.op is Op.ITEM:
        containers.add(variable := variable.args[0])
    return not containers.isdisjoint(graph.walk_through(value, ELEMENTWISE))


def _has_unknown_identity(variable: Node, cell: Node) -> bool:
    """Return whether it is unknown which column `variable` is, relative to those that `cell` reads."""
    if variable.op is not Op.ITEM:
        return False
    frame, key = variable.args
    if frame.op in (Op.CALL, Op.OPAQUE):
        # Unresolved code rebuilds the frame in each iteration.
        return graph.contains_op(frame, {Op.CARRIED})
    # Two unknown keys may be equal.
    masked = (node.args[0] for node in graph.walk_direct(cell) if node.op is Op.MISSING_MASK)
    return key.op not in _KNOWN_KEY_OPS and any(
        column.op is Op.ITEM and column.args[1].op not in _KNOWN_KEY_OPS and column is not variable
        for column in masked
    )


def _reads_instance_of_symbolic_column(cell: Node, variable: Node, variables: VariableAnalysis) -> bool:
    """Return whether `cell` reads a named column that was filled by the loop over the unknown key of
    `variable`. That column shares the fill value of `variable`, but may be another column.
    """
    if variable.op is not Op.ITEM or variable.args[1].op in _KNOWN_KEY_OPS:
        return False
    return any(
        node.op is Op.WHERE
        and node.args[0].op is Op.MISSING_MASK
        and node.args[0].args[0] is node.args[2] is not variable
        and variables.of(node.args[1]) is variable
        for node in graph.walk_direct(cell)
    )


def writes_candidate(step: ImputationStep) -> bool:
    """Return whether `step` writes a candidate into a copy for scoring, which never becomes the current
    version.
    """
    imputation, update = step.imputation, step.update
    if imputation.is_constant and step.cycle:
        return True
    if not (update and update.moves and imputation.new in update.proposals):
        return False
    guards = (imputation.condition, imputation.event.context.guard, *imputation.new.args[:1])
    return not any(
        test is update.acceptance_test.condition
        for guard in guards
        for test, _ in algebra.iter_atomic_conditions(guard)
    )


def get_report_site(read: Read) -> Site:
    """Return the location at which to report `read`. For a fit inside a helper function, that is the call of
    the helper.
    """
    if not isinstance(read, Fit) or read.tables or not read.context.calls:
        return read.site
    is_local_response = read.response.site is not None and read.response.site.statement is read.site.statement
    return read.site if is_local_response else read.context.calls[-1]
